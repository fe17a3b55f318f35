"""HDF5, and so netCDF-4 and MATLAB 7.3.

h5py runs one call at a time, so values avoid it where they can: contiguous data is a flat file,
and chunks with common filters are fetched raw and decoded on the calling thread.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.formats.base import Access, Format, Store
from arraysplit_cli.formats.conversion import groups_above, named, out_of_netcdf3, warn_of_losses
from arraysplit_cli.formats.hdf5 import builder, filters, types
from arraysplit_cli.formats.hdf5.attributes import storable
from arraysplit_cli.formats.hdf5.description import describe
from arraysplit_cli.formats.hdf5.library import (
    LOCK,
    METADATA_CACHE_BYTES,
    create_file,
    memory_file,
    open_file,
    translated,
)
from arraysplit_cli.formats.hdf5.scales import (
    with_current_axes,
    with_dimension_ids,
    with_new_scales,
)
from arraysplit_cli.formats.hdf5.store import Hdf5Store
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attributes, Contents, Variable, Warn
from arraysplit_cli.storage import AnyPath, File, is_url, locate

_MAX_KEPT_FILES = 3
_MAX_FILE_BYTES, _MAX_KEPT_BYTES = 2**24, 2**20
_BLOCK_BYTES = 4096


class _EmptyFile(NamedTuple):
    """The bytes of a new file, before its values are written."""

    size: int
    blocks: dict[int, bytearray]
    """The keys are offsets. Blocks of zeros are left out."""


_EMPTY_FILES: WeakKeyDictionary[Contents, dict[tuple[Shape, ...], _EmptyFile | None]]
_EMPTY_FILES = WeakKeyDictionary()


class Hdf5(Format):
    footprint = METADATA_CACHE_BYTES

    def open(self, path: AnyPath, access: Access = Access.READ) -> Store:
        return Hdf5Store(_name(path), access)

    def describe(self, path: AnyPath) -> Contents:
        path = _name(path)
        with translated(f"cannot read {path}"), open_file(path) as file:
            return describe(path, file)

    def adapt(self, wanted: Contents, suffix: str, warn: Warn) -> Contents:
        template = wanted.template if wanted.format == "hdf5" else None
        variables = [named(variable) for variable in out_of_netcdf3(wanted).variables]
        netcdf = suffix.lower().startswith(".nc") or any(v.native.get("netcdf") for v in variables)
        if any(variable.native_to("hdf5") for variable in variables):
            variables = list(map(with_current_axes, variables))
            _warn_of_foreign_types([v for v in variables if netcdf and v.is_retyped], warn)
        else:
            variables = with_new_scales(variables, netcdf)
            if wanted.format == "netcdf3":
                variables = with_dimension_ids(variables, wanted.native["dimensions"])
            if netcdf:
                _warn_of_foreign_types(variables, warn)
        if netcdf:
            _warn_of_foreign_filters(variables, warn)
        groups = groups_above(variables) | dict(wanted.groups)

        def stored(plain: Attributes, keys: Collection[str], dtype: Any, owner: str) -> Attributes:
            """The template lends all attributes but those that were rewritten."""
            own = {key: plain[key] for key in plain if template is None or key in keys}
            return {**(plain if template else {}), **storable(own, dtype, netcdf, owner, warn)}

        groups = {
            g: stored(a, wanted.rewritten.get(g, ()), None, f"the group /{g}")
            for g, a in groups.items()
        }
        variables = [
            replace(v, attributes=stored(v.attributes, v.rewritten, v.dtype, v.name))
            for v in variables
        ]
        if template is None:
            warn_of_losses(replace(wanted, variables=()), "hdf5", warn)
        native = wanted.native if wanted.format == "hdf5" else {}
        with _template(template, native) as tree, memory_file() as scratch:
            adapted = list(map(builder.StoragePredictor(tree, scratch).adapted, variables))
        return Contents(
            "hdf5",
            tuple(adapted),
            groups,
            template=template,
            native=native,
            rewritten=wanted.rewritten,
        )

    def create(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], sparse: bool
    ) -> None:
        """Parts of one shape start as the same bytes, and copying those beats building them."""
        with LOCK:
            known, key = _EMPTY_FILES.setdefault(contents, {}), tuple(shapes)
            if (empty := known.get(key)) is None:
                _build(locate(path).path, contents, shapes)
            with locate(path).open("create") as file:
                if key not in known and len(known) < _MAX_KEPT_FILES:
                    known[key] = _read_empty_file(file)
                file.grow(empty.size if empty else file.size, sparse)
                for offset, block in empty.blocks.items() if empty else ():
                    file.write(block, offset)

    def needs_sole_writer(self, contents: Contents) -> bool:
        return any(array.nbytes and not array.layout.flat for array in contents.arrays)


FORMAT = Hdf5()


def _name(path: AnyPath) -> str:
    return str(path) if is_url(path) else locate(path).path


def _read_empty_file(file: File) -> _EmptyFile | None:
    """Return None for a file that is too large to keep in memory."""
    if file.size > _MAX_FILE_BYTES:
        return None
    blocks = {}
    for offset in range(0, file.size, _BLOCK_BYTES):
        block = file.read(offset, min(_BLOCK_BYTES, file.size - offset))
        if block != bytes(len(block)):
            blocks[offset] = block
        if len(blocks) * _BLOCK_BYTES > _MAX_KEPT_BYTES:
            return None
    return _EmptyFile(file.size, blocks)


def _build(path: str, contents: Contents, shapes: Sequence[Shape]) -> None:
    problem = f"cannot copy {contents.template}" if contents.template else "cannot create HDF5"
    with _template(contents.template, contents.native) as tree, translated(problem):
        with create_file(path, builder.file_creation(tree)) as file:
            builder.Builder(file, contents, shapes, tree).build()
        block_bytes = tree.file.userblock_size if tree else 0
    if block_bytes and contents.template:
        with locate(path).open("update") as raw, locate(contents.template).open() as original:
            raw.write(original.read(0, block_bytes), 0)


@contextmanager
def _template(path: str | None, native: Mapping[str, Any]) -> Iterator[Tree | None]:
    """Open the file that outputs are modelled on. Links that the job did not follow stay links."""
    if path is None:
        yield None
        return
    with translated(f"cannot read {path}"):
        tree = Tree(open_file(path), set(native.get("followed", ())))
    with tree.file:
        yield tree


def _warn_of_foreign_types(variables: Sequence[Variable], warn: Warn) -> None:
    for half in (v for v in variables if v.is_retyped and v.dtype.str.endswith("f2")):
        raise Refusal(
            f"{half.name} would be float16, on which netCDF's readers crash. Cast it to float32, "
            "or use --format zarr."
        )
    if foreign := [f"{v.name} ({v.dtype})" for v in variables if not types.is_netcdf(v.dtype)]:
        warn(f"netCDF has no type for {list_text(foreign)}: only HDF5's own readers may show it.")


def _warn_of_foreign_filters(variables: Sequence[Variable], warn: Warn) -> None:
    for variable in variables:
        name = variable.storage.compression.name
        is_new = filters.compression_of(filters.recorded(variable)).name != name
        if name in ("lzf", "lz4") and variable.storage.chunks and is_new:
            warn(f"netCDF's own library cannot read {name}. Every netCDF-4 reader has gzip.")
