""".npz archives. One is written as a folder of .npy files, and packed when they are complete."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.formats.base import Access, Array, Format, Store
from arraysplit_cli.formats.conversion import named, plainly_named, warn_of_losses
from arraysplit_cli.formats.flat import FlatArray, SerialArray
from arraysplit_cli.formats.npy import adapt_npy, create_npy, describe_npy, open_npy, read_header
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Compression, Contents, Variable, Warn
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import AnyPath, Location, locate
from arraysplit_cli.storage.local import replace_folder
from arraysplit_cli.storage.zip import Archive, pack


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


class _Unpacked(Store):
    """An archive that is being written. A member's file is open only during a write to it."""

    def __init__(self, path: Location) -> None:
        self.path = path

    def array(self, name: str) -> Array:
        return _UnpackedArray(_member_path(self.path, name))

    def close(self) -> None:
        return


class _UnpackedArray(Array):
    def __init__(self, path: Location) -> None:
        self.path = path
        with open_npy(path, Access.READ) as store:
            array = store.array("")
        self.shape, self.layout = array.shape, array.layout

    def write(self, box: Box, values: Values) -> None:
        with open_npy(self.path, Access.SOLE_WRITE) as store:
            store.array("").write(box, values)

    def move(self, box: Box, source: Array, source_box: Box) -> None:
        with open_npy(self.path, Access.SOLE_WRITE) as store:
            store.array("").move(box, source, source_box)


class Npz(Format):
    def describe(self, path: AnyPath) -> Contents:
        with NpzStore(locate(path)) as store:
            return store.describe()

    def open(self, path: AnyPath, access: Access = Access.READ) -> Store:
        return NpzStore(locate(path)) if access is Access.READ else _Unpacked(locate(path))

    def check_whole(self, path: AnyPath, names: Sequence[str], reads_all: bool = True) -> None:
        """A checksum covers a whole member, so the reads of a single task cannot check it."""
        with NpzStore(locate(path)) as store:
            for name in names:
                if f"{name}.npy" in store.archive.members:  # An array without values has none.
                    store.check(name, reads_all)

    def adapt(self, wanted: Contents, suffix: str, warn: Warn) -> Contents:
        variables = []
        for array in wanted.arrays if wanted.format == "npz" else plainly_named(wanted.arrays):
            compression = array.storage.compression
            if compression.name != "none":
                level = compression.level if compression.name == "gzip" else None
                compression = Compression("gzip", level and min(int(level), 9))
            variable = adapt_npy(named(array), warn)
            variables.append(
                replace(variable, storage=variable.storage._replace(compression=compression))
            )
        warn_of_losses(wanted, "npz", warn)
        template = wanted.template if wanted.format == "npz" and wanted.extras else None
        return Contents("npz", tuple(variables), template=template)

    def create(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], sparse: bool
    ) -> None:
        locate(path).make_folder()
        for variable, shape in zip(contents.variables, shapes, strict=True):
            create_npy(_member_path(path, variable.name), variable, shape, sparse).close()

    def needs_sole_writer(self, contents: Contents) -> bool:
        return True

    def finish(self, path: AnyPath, contents: Contents) -> None:
        members = (
            (f"{v.name}.npy", _member_path(path, v.name), v.storage.compression)
            for v in contents.variables
        )
        template = locate(contents.template) if contents.template else None
        pack(locate(path) / "packed", members, template)
        replace_folder(locate(path), "packed")


def _member_path(folder: AnyPath, name: str) -> Location:
    """A member's name may be no valid file name, so its file is named by a hash."""
    return locate(folder) / hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


FORMAT = Npz()
