"""How outputs are stored: as the source is, unless an option or their shape says otherwise."""

import shlex
from collections.abc import Mapping, Sequence
from math import prod
from operator import mod
from typing import Literal, NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.errors import Refusal, UsageError, list_text, suggestion
from arraysplit_cli.model.box import Shape, halved_to
from arraysplit_cli.model.contents import (
    UNLIMITED,
    Compression,
    Contents,
    Storage,
    Variable,
    ancestors,
    base_of,
)
from arraysplit_cli.model.small_floats import is_small_float

Grid = Shape | Mapping[str, int] | Literal["auto", "none"]
"""A grid has lengths by position or by dimension, where -1 is the whole axis."""

_NEW_CHUNK_BYTES = 2 * 2**20


class Target(NamedTuple):
    format: str | None = None
    zarr_format: int | None = None
    chunks: Grid | None = None
    shards: Grid | None = None
    compression: tuple[str, int | None] | None = None
    name: str = ""
    """The name of the output, or the template for those of parts, was typed so."""

    @property
    def is_ome(self) -> bool:
        return bool(formats.OME_SUFFIX.search(self.name))

    def format_for(self, source_format: str, name: str | None = None) -> str:
        """The suffix of `name`, which is by default the target's own, may choose the format."""
        name = self.name if name is None else name
        implied = "zarr" if self.zarr_format else source_format
        return self.format or formats.by_suffix(name, source_format) or implied

    def version_for(self, format: str, source: Contents) -> int | None:
        """With None, the format chooses. To ask for netCDF-3 allows it a later variant."""
        own = source.version if source.format == format else None
        if format != "zarr":
            return None if self.format else own
        return self.zarr_format or (3 if self.shards not in (None, "none") else own)


def check_options(wanted: Contents, target: Target, format: str) -> None:
    row = formats.FORMATS[format]
    for option, given, possible in (
        ("--chunks", target.chunks not in (None, "none"), row.chunked),
        ("--shards", target.shards not in (None, "none"), row.sharded),
        ("--zarr-format", target.zarr_format, row.sharded),
        (
            "--compression",
            target.compression and (target.compression[0] != "none" or row.is_table),
            row.compressed,
        ),
    ):
        if given and not possible:
            way_out = "A table keeps its storage" if row.is_table else "Choose another --format"
            raise UsageError(f"{option} does not apply to {format} files. {way_out}.")
    allowed = row.only_compressions
    if allowed and target.compression and target.compression[0] not in ("none", *allowed):
        raise UsageError(f"{format} files have only --compression {', '.join(allowed)} or none.")
    for option, grid in (("--chunks", target.chunks), ("--shards", target.shards)):
        if isinstance(grid, tuple) and all(len(v.shape) != len(grid) for v in wanted.arrays):
            shape = max((variable.shape for variable in wanted.arrays), key=len)
            raise UsageError(
                f"{option} has {len(grid)} lengths, but the output has the shape {shape}."
            )
        dims = {base_of(dim) for variable in wanted.arrays for dim in variable.dims if dim}
        if isinstance(grid, Mapping) and (unknown := sorted(grid.keys() - dims)):
            name, known = unknown[0], sorted(dims)
            has = f"It has {list_text(known)}." if known else "Its axes have no names."
            raise UsageError(
                f"{option} names {name}, which is no dimension.{suggestion(name, known)} {has}"
            )


def check_small_floats(wanted: Contents, format: str) -> None:
    small = [variable for variable in wanted.arrays if is_small_float(variable.dtype)]
    if small and not formats.FORMATS[format].small_floats:
        is_all = len(small) == len(wanted.arrays)
        # In a checkpoint, a bare cast takes all floats and only those.
        is_all |= wanted.is_checkpoint and all(v.dtype != "f8" for v in wanted.arrays)
        cast = "float32" if is_all else ",".join(f"{v.name}=float32" for v in small)
        raise Refusal(
            f"{small[0].label} would be {small[0].dtype}, for which {format} has no type. Give "
            f"--cast {shlex.quote(cast)}, which holds every such value, or --format zarr."
        )


def check_tensor_names(wanted: Contents, format: str) -> None:
    """A tensor's name may be any text, but other formats take it as a path."""
    if not wanted.is_checkpoint or format == wanted.format or formats.FORMATS[format].lone:
        return
    groups = {group for variable in wanted.arrays for group in ancestors(variable.name)}
    for name in (variable.name for variable in wanted.arrays):
        if name in groups or "\0" in name or {"", ".", ".."} & set(name.split("/")):
            raise UsageError(
                f"{format} cannot hold the name {name!r}. Leave it out with --exclude."
            )


def storage_for(variable: Variable, target: Target, format: str, is_auxiliary: bool) -> Storage:
    row, storage, shape = formats.FORMATS[format], variable.storage, variable.shape
    if target.compression:
        name, level = target.compression
        earlier = storage.compression
        shuffle = name.startswith("blosc") or (earlier.shuffle and name != "none")
        checksum = earlier.checksum and name != "none"
        storage = storage._replace(
            compression=Compression(name, level, shuffle, checksum), lossy=False
        )
    elif row.has_plugins and not variable.native_to(format):
        storage = storage._replace(compression=_without_plugins(storage.compression))
    if not row.chunked or not shape:
        return storage._replace(chunks=None, shards=None)

    def asked(grid: Grid | None, earlier: Shape | None) -> Shape | None:
        if isinstance(grid, tuple) and (
            len(grid) != len(shape) or (is_auxiliary and len(grid) > 1)
        ):
            return None
        return _lengths(grid, variable, earlier)

    chunks, shards = asked(target.chunks, storage.chunks), asked(target.shards, storage.shards)
    if target.chunks == "none" and not row.sharded:
        if target.compression and target.compression[0] != "none":
            raise UsageError("compression needs chunks, so it cannot go with --chunks none.")
        return Storage(storage.order)
    if target.chunks == "none":
        chunks = tuple(max(n, 1) for n in shape)
    if chunks is None and storage.chunks and target.chunks != "auto":
        chunks = storage.chunks
    grows = (storage.limits or (None,))[0] == UNLIMITED and variable.native_to("netcdf3")
    if chunks is None and shards is None and grows:  # Only a chunked HDF5 array can grow.
        chunks = _record_chunks(variable)
    needed = row.sharded or target.chunks == "auto" or storage.compression != Compression()
    if chunks is None and needed:
        chunks = _new_chunks(shards or shape, variable, dividing=shards is not None)
    if shards and chunks and any(map(mod, shards, chunks)):
        raise UsageError(
            f"--shards {shards} must be a multiple of the chunks, {chunks}. See --chunks."
        )
    keeps_shards = storage.shards and target.shards != "none" and target.zarr_format != 2
    if shards is None and chunks and keeps_shards:
        shards = storage.shards_for(chunks, shape)
    return storage._replace(chunks=chunks, shards=shards if row.sharded else None)


def _without_plugins(compression: Compression) -> Compression:
    """gzip is the only compressor that ncdump, h5py, ImageJ and all other readers have."""
    if compression.name in ("none", "gzip"):
        return compression
    return compression._replace(name="gzip", level=None)


def _lengths(grid: Grid | None, variable: Variable, earlier: Shape | None) -> Shape | None:
    lengths: Sequence[int]
    if grid is None or isinstance(grid, str):
        return None
    if isinstance(grid, Mapping):
        dims = [base_of(variable.dim(axis) or "") for axis in range(len(variable.shape))]
        if grid.keys().isdisjoint(dims):
            return None
        lengths = [grid.get(dim, earlier[axis] if earlier else -1) for axis, dim in enumerate(dims)]
    else:
        lengths = grid
    return tuple(
        max(whole, 1) if n == -1 else n for n, whole in zip(lengths, variable.shape, strict=True)
    )


def _new_chunks(shape: Shape, variable: Variable, dividing: bool) -> Shape:
    itemsize = 256 if variable.dtype.hasobject else max(variable.dtype.itemsize, 1)
    chunks = halved_to(shape, _NEW_CHUNK_BYTES // itemsize)
    if not dividing:
        return chunks
    return tuple(
        next(d for d in range(n, whole + 1) if whole % d == 0)
        for n, whole in zip(chunks, shape, strict=True)
    )


def _record_chunks(variable: Variable) -> Shape:
    """Return chunks of whole records, which is how such files are written and mostly read."""
    most = _NEW_CHUNK_BYTES // variable.dtype.itemsize
    inner = halved_to(variable.shape[1:], most)
    return (*halved_to(variable.shape[:1], most // prod(inner)), *inner)
