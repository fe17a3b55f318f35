"""How outputs are stored: as the source is, unless an option or their shape says otherwise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Literal, NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.errors import UsageError, list_text
from arraysplit_cli.plan.box import Shape, halved_to
from arraysplit_cli.plan.contents import Compression, Contents, Storage, Variable, Warn, base_of
from arraysplit_cli.plan.groups import followers, principals, with_scalar_coordinates
from arraysplit_cli.plan.plan import Plan
from arraysplit_cli.plan.routes import Route, survey

Grid = Shape | Mapping[str, int] | Literal["auto", "none"]
"""Lengths by position or by dimension; -1 is the whole axis."""

_NEW_CHUNK_BYTES = 2 * 2**20
_TRIM_BYTES = 256 * 1024
"""A smaller chunk is kept even where outputs fill little of it."""


class Target(NamedTuple):
    format: str | None = None
    zarr_format: int | None = None
    chunks: Grid | None = None
    shards: Grid | None = None
    compression: tuple[str, int | None] | None = None

    def format_for(self, name: str, source_format: str) -> str:
        implied = "zarr" if self.zarr_format else source_format
        return self.format or formats.by_suffix(name) or implied


def plan_outputs(
    wanted: Contents,
    target: Target,
    format: str,
    suffix: str,
    make_plan: Callable[[Variable, Variable], Plan],
    warn: Warn,
) -> tuple[Contents, list[Plan], tuple[str, ...]]:
    """`wanted` has the shapes of the largest output. `make_plan` is given each wanted variable
    with what the format made of it. Also returns the wanted name of each plan's variable."""
    wanted = (
        _lone(wanted, warn) if formats.FORMATS[format].lone else with_scalar_coordinates(wanted)
    )
    _check_options(wanted, target, format)
    if target.format and formats.by_suffix(suffix) not in (None, format):
        warn(f"the output is {format}, though its name ends in {suffix}.")
    silent = followers(wanted)
    variables = [
        replace(v, storage=_storage(v, target, format, v.name in silent)) if v.has_values else v
        for v in wanted.variables
    ]
    version = target.zarr_format or (3 if target.shards not in (None, "none") else wanted.version)

    def attempt() -> tuple[list[Variable], Contents, list[Plan]]:
        contents = replace(wanted, variables=tuple(variables), version=version)
        adapted = formats.load(format).adapt(contents, suffix, warn)
        kept = variables if len(variables) == len(adapted.variables) else contents.arrays
        plans = [make_plan(*pair) for pair in zip(kept, adapted.variables, strict=True)]
        return kept, adapted, [plan._replace(array=number) for number, plan in enumerate(plans)]

    kept, adapted, plans = attempt()
    spoiled = [
        variable
        for variable, stored, plan in zip(kept, adapted.variables, plans, strict=True)
        if stored.storage.lossy and survey(plan)[Route.VALUES]
    ]
    if spoiled:
        variables = [
            replace(v, storage=v.storage._replace(lossy=False)) if v in spoiled else v
            for v in variables
        ]
        _, adapted, plans = attempt()
    lossy = [
        v.label
        for v, new in zip(kept, adapted.variables, strict=True)
        if v.storage.lossy > new.storage.lossy
    ]
    if lossy and formats.FORMATS[format].chunked:
        warn(
            f"the lossy filter of {list_text(lossy)} is dropped, "
            "as applying it again could change values."
        )
    return adapted, plans, tuple(variable.name for variable in kept)


def resized(variable: Variable, shape: Shape) -> Variable:
    """A chunk that this shape would leave mostly empty is cut down to it, unless all is small."""
    storage = variable.storage
    chunk_bytes = prod(storage.chunks or ()) * variable.dtype.itemsize
    if storage.chunks and max(chunk_bytes, variable.nbytes // 4) > _TRIM_BYTES:
        waste = 2 if storage.compression.name == "none" else 4
        sizes = zip(storage.chunks, shape, variable.shape, strict=True)
        chunks = tuple(
            max(n, 1) if waste * n <= chunk and n < whole else chunk for chunk, n, whole in sizes
        )
        shards = storage.shards and _refitted(storage.shards, chunks, storage.chunks, shape)
        storage = storage._replace(chunks=chunks, shards=shards)
    return replace(variable, shape=shape, storage=storage)


def _lone(wanted: Contents, warn: Warn) -> Contents:
    """For a file of one array, the coordinates that came with it are left behind."""
    chosen = principals(wanted)
    if len(chosen) != 1 or len(wanted.arrays) == 1:
        return wanted
    left = [array.name for array in wanted.arrays if array not in chosen]
    warn(f"the output holds only {chosen[0].name}, without its coordinates: {list_text(left)}.")
    return replace(wanted, variables=tuple(chosen))


def _check_options(wanted: Contents, target: Target, format: str) -> None:
    row = formats.FORMATS[format]
    for option, given, possible in (
        ("--chunks", target.chunks not in (None, "none"), row.chunked),
        ("--shards", target.shards not in (None, "none"), row.sharded),
        ("--zarr-format", target.zarr_format, row.sharded),
        ("--compression", target.compression and target.compression[0] != "none", row.compressed),
    ):
        if given and not possible:
            raise UsageError(f"{option} does not apply to {format} files. Choose another --format.")
    if format == "npz" and target.compression and target.compression[0] not in ("none", "gzip"):
        raise UsageError("npz files have only --compression gzip or none.")
    for option, grid in (("--chunks", target.chunks), ("--shards", target.shards)):
        if isinstance(grid, tuple) and all(len(v.shape) != len(grid) for v in wanted.arrays):
            shape = max((variable.shape for variable in wanted.arrays), key=len)
            raise UsageError(
                f"{option} has {len(grid)} lengths, but the output has the shape {shape}."
            )
        dims = {base_of(dim) for variable in wanted.arrays for dim in variable.dims if dim}
        if isinstance(grid, Mapping) and (unknown := sorted(grid.keys() - dims)):
            raise UsageError(f"{option} names {unknown[0]}, and the dimensions are {sorted(dims)}.")


def _storage(variable: Variable, target: Target, format: str, is_follower: bool) -> Storage:
    row, storage, shape = formats.FORMATS[format], variable.storage, variable.shape
    if target.compression:
        name, level = target.compression
        earlier = storage.compression
        shuffle = name.startswith("blosc") or (earlier.shuffle and name != "none")
        checksum = earlier.checksum and name != "none"
        storage = storage._replace(
            compression=Compression(name, level, shuffle, checksum), lossy=False
        )
    if not row.chunked or not shape:
        return storage._replace(chunks=None, shards=None)

    def asked(grid: Grid | None, earlier: Shape | None) -> Shape | None:
        if isinstance(grid, tuple) and (len(grid) != len(shape) or (is_follower and len(grid) > 1)):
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
    needed = row.sharded or target.chunks == "auto" or storage.compression != Compression()
    if chunks is None and needed:
        chunks = _new_chunks(shards or shape, variable, dividing=shards is not None)
    if (
        shards
        and chunks
        and any(shard % chunk for shard, chunk in zip(shards, chunks, strict=True))
    ):
        raise UsageError(
            f"--shards {shards} must be a multiple of the chunks, {chunks}. See --chunks."
        )
    if (
        shards is None
        and storage.shards
        and chunks
        and target.shards != "none"
        and target.zarr_format != 2
    ):
        shards = _refitted(storage.shards, chunks, storage.chunks or chunks, shape)
    return storage._replace(chunks=chunks, shards=shards if row.sharded else None)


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


def _refitted(shards: Shape, chunks: Shape, earlier: Shape, shape: Shape) -> Shape:
    """Where a chunk changed, the fewest new ones that cover the shard or the output."""
    return tuple(
        shard if chunk == old else -(-min(shard, max(n, 1)) // chunk) * chunk
        for shard, chunk, old, n in zip(shards, chunks, earlier, shape, strict=True)
    )
