""".npz archives. One is written with its members stored, and deflated after that if need be."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.formats.base import Access, Count, Format, Store, no_count
from arraysplit_cli.formats.conversion import check_utf8, name_losses, named, plainly_named
from arraysplit_cli.formats.flat import FlatArray, SerialArray, flat_bytes
from arraysplit_cli.formats.npy import Header, adapt_npy, describe_npy, header_for, read_header
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Compression, Contents, LeaveOut, Variable
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import AnyPath, Location, locate
from arraysplit_cli.storage.zip import Archive
from arraysplit_cli.storage.zip_writing import NewMember, complete


class NpzStore(Store):
    def __init__(self, path: Location) -> None:
        self.path, self.archive = path, Archive(path)

    def describe(self) -> Contents:
        self.archive.check_directory()
        members = self.archive.members
        variables = [self._open(name[:-4])[0] for name in members if name.endswith(".npy")]
        extras = tuple(f"the member {name}" for name in members if not name.endswith(".npy"))
        return Contents("npz", tuple(variables), template=str(self.path), extras=extras)

    def array(self, name: str) -> Array:
        return self._open(name)[1]

    def check(self, name: str, reads_all: bool) -> None:
        """Compare a member with its checksum, unless reading all its array does that anyway."""
        member = f"{name}.npy"
        if not reads_all or self.archive.is_stored(member) or self._has_bytes_after_its_array(name):
            self.archive.check(member)

    def _has_bytes_after_its_array(self, name: str) -> bool:
        variable, array = self._open(name)
        return array.offset + variable.nbytes < self.archive.members[f"{name}.npy"].file_size

    def _open(self, name: str) -> tuple[Variable, SerialArray]:
        member = f"{name}.npy"
        size, where = self.archive.members[member].file_size, self.archive.where(member)
        data = self.archive.open(member)
        header = read_header(data, 0, size, where)
        variable = describe_npy(name, header, size, where)
        offset = len(header.raw)
        if self.archive.is_stored(member):  # The kernel can copy it from the archive's own file.
            offset += self.archive.offset(member)
            return variable, FlatArray(self.archive.file, offset, header.shape, variable.layout)
        layout = variable.layout._replace(flat=False)
        storage = variable.storage._replace(compression=Compression("gzip"))
        array = SerialArray(data, offset, header.shape, layout)
        return replace(variable, layout=layout, storage=storage), array

    def close(self) -> None:
        self.archive.close()


class _Unfinished(Store):
    """An archive that is being written, which has neither headers nor a directory yet."""

    def __init__(self, path: AnyPath, contents: Contents, shapes: Sequence[Shape]) -> None:
        self.headers, self.members = _planned(contents, shapes)
        self.file = locate(path).open("update")

    def array(self, name: str) -> Array:
        header, start = self.headers[name], self.members[name].start
        return FlatArray(self.file, start + len(header.raw), header.shape, header.layout)

    def close(self) -> None:
        self.file.close()


def _planned(
    contents: Contents, shapes: Sequence[Shape]
) -> tuple[dict[str, Header], dict[str, NewMember]]:
    headers, members, end = {}, {}, 0
    for variable, shape in zip(contents.variables, shapes, strict=True):
        name, compression = variable.name, variable.storage.compression
        header = headers[name] = header_for(variable, shape)
        size = len(header.raw) + flat_bytes(shape, variable.layout)
        members[name] = NewMember(f"{name}.npy", end, header.raw, size, compression)
        end = members[name].start + size
    return headers, members


class Npz(Format):
    def describe(self, path: AnyPath) -> Contents:
        with NpzStore(locate(path)) as store:
            return store.describe()

    def open(self, path: AnyPath, access: Access = Access.READ) -> Store:
        assert access is Access.READ, "only `open_output` knows where new members lie"
        return NpzStore(locate(path))

    def open_output(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], access: Access
    ) -> Store:
        return _Unfinished(path, contents, shapes)

    def check_whole(self, path: AnyPath, names: Sequence[str], reads_all: bool = True) -> None:
        """A checksum covers a whole member, so the reads of a single task cannot check it."""
        with NpzStore(locate(path)) as store:
            for name in names:
                if f"{name}.npy" in store.archive.members:  # An array without values has none.
                    store.check(name, reads_all)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        variables = []
        for array in wanted.arrays if wanted.format == "npz" else plainly_named(wanted.arrays):
            compression = array.storage.compression
            if compression.name != "none":
                level = compression.level if compression.name == "gzip" else None
                compression = Compression("gzip", level and min(int(level), 9))
            variable = adapt_npy(named(array), leave_out)
            variables.append(
                replace(variable, storage=variable.storage._replace(compression=compression))
            )
        check_utf8(variables, "a .npz file")
        name_losses(wanted, "npz", leave_out)
        template = wanted.template if wanted.format == "npz" and wanted.extras else None
        return Contents("npz", tuple(variables), template=template)

    def create(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], sparse: bool
    ) -> None:
        members = _planned(contents, shapes)[1].values()
        with locate(path).open("create") as file:
            file.grow(max((member.start + member.size for member in members), default=0), sparse)

    def create_skeleton(self, path: AnyPath, contents: Contents) -> None:
        self.create(path, empty := replace(contents, variables=()), (), sparse=True)
        self.finish(path, empty, ())

    def needs_sole_writer(self, contents: Contents) -> bool:
        return True

    def compresses_at_finish(self, contents: Contents) -> bool:
        return any(variable.storage.compression.name != "none" for variable in contents.variables)

    def finish(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], count: Count = no_count
    ) -> None:
        template = locate(contents.template) if contents.template else None
        complete(locate(path), _planned(contents, shapes)[1].values(), template, count)


FORMAT = Npz()
