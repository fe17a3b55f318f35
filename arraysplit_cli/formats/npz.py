""".npz archives. One is written with its members stored, and deflated after that if need be."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from arraysplit_cli.formats.base import Access, Count, FileStore, Format, NewFile, Store, no_count
from arraysplit_cli.formats.conversion import check_utf8, name_losses, named, plainly_named
from arraysplit_cli.formats.flat import FlatArray, SerialArray
from arraysplit_cli.formats.npy import adapt_npy, describe_npy, header_for, read_header
from arraysplit_cli.model.contents import Compression, Contents, LeaveOut, Variable
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import AnyPath, Location, locate
from arraysplit_cli.storage.zip import Archive
from arraysplit_cli.storage.zip_writing import NewMember, complete


class NpzStore(Store):
    def __init__(self, path: Location) -> None:
        self.archive = Archive(path)

    def array(self, name: str) -> Array:
        return self.open(name)[1]

    def open(self, name: str) -> tuple[Variable, Array]:
        header = read_header(data := self.archive.open(member := f"{name}.npy"))
        variable = describe_npy(name, header, data.size, data.path)
        if self.archive.is_stored(member):  # The kernel can copy it from the archive's own file.
            return variable, header.array_in(self.archive.file, self.archive.offset(member))
        layout = variable.layout._replace(flat=False)
        storage = variable.storage._replace(compression=Compression("gzip"))
        array = SerialArray(data, len(header.raw), header.shape, layout)
        return replace(variable, layout=layout, storage=storage), array

    def close(self) -> None:
        self.archive.close()


def _members(new: NewFile) -> list[NewMember]:
    members, offset = [], 0
    for variable, shape in new.shaped:
        name, header = f"{variable.name}.npy", header_for(variable, shape)
        members.append(
            NewMember(name, offset, header.raw, header.end, variable.storage.compression)
        )
        offset = members[-1].stop
    return members


class Npz(Format):
    def describe(self, path: AnyPath) -> Contents:
        with NpzStore(locate(path)) as store:
            store.archive.check_directory()
            members = store.archive.members
            variables = [store.open(name[:-4])[0] for name in members if name.endswith(".npy")]
        extras = tuple(f"the member {name}" for name in members if not name.endswith(".npy"))
        return Contents("npz", tuple(variables), template=str(path), extras=extras)

    def open(self, path: AnyPath) -> Store:
        return NpzStore(locate(path))

    def open_output(self, new: NewFile, access: Access) -> Store:
        """The archive has neither headers nor a directory until it is finished."""
        file, arrays = new.location.open("update"), {}
        for (variable, shape), member in zip(new.shaped, _members(new), strict=True):
            offset = member.start + len(member.head)
            arrays[variable.name] = FlatArray(file, offset, shape, variable.layout)
        return FileStore(file, arrays)

    def check_whole(self, path: AnyPath, names: Sequence[str], reads_all: bool = True) -> None:
        """A checksum covers a whole member, so the reads of a single task cannot check it."""
        with closing(Archive(locate(path))) as archive:
            # An array without values has no member.
            for member in filter(archive.members.__contains__, (f"{name}.npy" for name in names)):
                # Inflating an array checks its member, unless more bytes follow in that.
                is_inflated = reads_all and not archive.is_stored(member)
                if not is_inflated or read_header(data := archive.open(member)).end < data.size:
                    archive.check(member)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        variables = []
        for array in wanted.arrays if wanted.format == "npz" else plainly_named(wanted.arrays):
            compression = array.storage.compression
            if compression.name != "none":
                level = compression.level if compression.name == "gzip" else None
                compression = Compression("gzip", level and min(int(level), 9))
            variable = adapt_npy(named(array))
            variables.append(
                replace(variable, storage=variable.storage._replace(compression=compression))
            )
        check_utf8(variables, "a .npz file")
        name_losses(wanted, "npz", leave_out)
        template = wanted.template if wanted.format == "npz" and wanted.extras else None
        return Contents("npz", tuple(variables), template=template)

    def create(self, new: NewFile, sparse: bool) -> None:
        with new.location.open("create") as file:
            file.grow(max((member.stop for member in _members(new)), default=0), sparse)

    def create_skeleton(self, path: AnyPath, contents: Contents) -> None:
        self.create(new := NewFile(locate(path), replace(contents, variables=()), ()), sparse=True)
        self.finish(new)

    def needs_sole_writer(self, contents: Contents) -> bool:
        return True

    def compresses_at_finish(self, contents: Contents) -> bool:
        return any(variable.storage.compression.name != "none" for variable in contents.variables)

    def finish(self, new: NewFile, count: Count = no_count) -> None:
        template = locate(new.contents.template) if new.contents.template else None
        complete(new.location, _members(new), template, count)


FORMAT = Npz()
