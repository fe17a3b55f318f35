"""How the dataset of a job is made of its files. Options fill it in, and a manifest keeps it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.model.bindings import Axis, Binding, Dimension
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import RawLayout
from arraysplit_cli.model.documents import record
from arraysplit_cli.model.elements import dtype_from_json, dtype_to_json
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import DType, Values

_OF_JOINING = "axes", "stack", "sort", "by_coords", "duplicates", "tolerance", "unshuffles"

Mask = tuple[Values, Callable[[int], str]]
"""A table keeps these rows, and can say why their number may not be that of an array."""


class Label(NamedTuple):
    name: str
    values: Sequence[str] = ()
    """Each listed file has one, or else their names tell."""
    archive: str = ""
    """The inputs are to follow this file, so a name that it has is a repeat too."""


class Joining(NamedTuple):
    """How some files are to be taken as one."""

    axes: Sequence[Axis] = ()
    stack: bool = False
    sort: bool | None = None
    """True orders the files by their names, False leaves them, and None goes by coordinates."""
    by_coords: bool = False
    duplicates: str | None = None
    """Where coordinates repeat, the "first" or the "last" input wins."""
    tolerance: float = 0
    fills_parts: bool = False
    """Whether parts of a manifest, or tiles of a mosaic, may be missing."""
    fills_chunks: bool = False
    renumber: bool = False
    check: bool | None = None
    """Parts must match any checksums, unless this is False. With True, they must have some."""
    trusts_parts: bool = False
    """Whether one part may stand for all of a manifest, as whoever reads the others checks them."""
    unshuffles: bool = True
    """Whether the rows of a split's parts are put back in the order of its source."""
    predictions: str | None = None
    """The files in this folder have the values, in the place of the parts of the same stems."""
    outputs: Sequence[str] = ()
    """These resolved paths are what the job writes or checks, and so are no predictions."""
    blend: str | None = None
    """Where files overlap, they give their "mean", or a "linear" fade."""
    trim: int = 0
    """Each file loses so many elements on each side that faces another."""
    may_have_gaps: bool = False
    """Whether more records will join these, so that it is too early to warn of a gap."""
    merges: bool = False
    """Whether the files hold different arrays, which are put side by side."""
    label: Label | None = None
    match: str | None = None
    """The other axis gets the "union" or the "intersection" of the names that the files have."""

    @property
    def uses_coordinates(self) -> bool:
        return self.by_coords or self.duplicates is not None


class Subset(NamedTuple):
    """These options say which array is worked on, and apply in this order."""

    slices: Sequence[tuple[Axis | None, slice]] = ()
    """A slice without an axis is for the one that is cut."""
    selects: Sequence[tuple[str, str]] = ()
    """Each is a coordinate's name, and its values or ranges as typed."""
    ignores_bounds: bool = False
    """Whether a record is dated by its time, even if it has bounds."""
    take: str | None = None
    is_nearest: bool = False
    """Whether a single value that no index has selects the nearest one."""
    shuffle: bool = False
    """Only a job with one output shuffles here. A split deals its rows out after the casts."""
    seed: int = 0
    unpack: bool | None = None
    """With None, values are unpacked only for a format that cannot say how they are packed."""
    casts: Sequence[tuple[str | None, DType]] = ()
    """A cast without a pattern is for all the data."""
    transpose: Sequence[Axis] = ()
    masks: Mapping[tuple[str, str], Mask] = {}
    """For each select that names a column of a table, these are the rows that it keeps."""


class Pick(NamedTuple):
    """The indices that are taken of a dimension, which has its length from before."""

    dimension: Dimension
    rows: IndexMap


class Wrap(NamedTuple):
    """A longitude that was made to rise."""

    coordinate: str
    west: float | None
    """Its values move by whole turns into the 360 degrees from here. With None they stay."""


class RowFile(NamedTuple):
    path: str
    checksum: str


class RowList(NamedTuple):
    """A last pick, of the dimension that is cut, whose indices lie in the sidecar."""

    dimension: Dimension
    files: Sequence[RowFile]
    """The first has the source's row for each row of the parts."""
    is_dealt: bool
    """Whether a join puts the rows back in order, which it does by sorting the last file."""


class Recipe(NamedTuple):
    """The steps apply in this order."""

    choice: ArrayChoice = ArrayChoice()
    joining: Joining | None = None
    """One file that is read as it is has none."""
    picks: Sequence[Pick] = ()
    """These are what slices, selections and shuffles came to."""
    rows: RowList | None = None
    subset: Subset = Subset()
    """A manifest keeps the picks in the place of the options that chose them."""
    dtypes: Mapping[str, DType] = {}
    """A recipe that is run again casts the arrays to these, which its casts came to."""
    may_round_integers: bool = False
    wraps: Sequence[Wrap] = ()
    """These apply with the picks."""
    orders: Mapping[str, Shape] = {}
    """These arrays are transposed so. The picks count their axes in the new order."""
    for_readers: Mapping[str, Shape] = {}
    """These arrays were transposed so unasked, for the readers of the outputs. A join undoes it."""
    for_ome: bool = False
    """Whether the outputs are made images of OME."""

    def with_rows_as_they_lie(self) -> "Recipe":
        """Only `join` undoes a split. Every other command takes the rows of its parts in turn."""
        return self._replace(joining=(self.joining or Joining())._replace(unshuffles=False))


def with_pick(picks: Sequence[Pick], new: Pick) -> Sequence[Pick]:
    """Return the picks and then a new one, which becomes a part of the last on its dimension."""
    last = max((n for n, old in enumerate(picks) if old.dimension.meets(new.dimension)), default=-1)
    if last < 0 or picks[last].dimension.bindings != new.dimension.bindings:
        return [*picks, new]
    dimension, rows = picks[last]
    return [*picks[:last], Pick(dimension, rows.then(new.rows)), *picks[last + 1 :]]


def recipe_to_json(recipe: Recipe) -> dict[str, Any]:
    choice, joining, rows = recipe.choice, recipe.joining, recipe.rows
    files = [{"path": file.path, "xxh3_128": file.checksum} for file in rows.files] if rows else []
    return {
        "dataset": choice.datasets,
        "exclude": choice.excludes,
        "copy": choice.copies,
        "raw": choice.raw and choice.raw._asdict() | {"dtype": dtype_to_json(choice.raw.dtype)},
        "offsets": choice.offsets,
        "members": choice.members,
        "dims": choice.dims,
        "transpose": recipe.orders,
        "for_readers": recipe.for_readers,
        "for_ome": recipe.for_ome,
        "joined": joining and {key: getattr(joining, key) for key in _OF_JOINING},
        "picks": [_dimension_to_json(d) | {"runs": _runs(own)} for d, own in recipe.picks],
        "rows": rows
        and _dimension_to_json(rows.dimension) | {"files": files, "dealt": rows.is_dealt},
        "wraps": [wrap._asdict() for wrap in recipe.wraps],
        "unpack": recipe.subset.unpack,
        "cast": [[pattern, dtype_to_json(dtype)] for pattern, dtype in recipe.subset.casts],
    }


def recipe_from_json(entry: dict[str, Any]) -> Recipe:
    raw, joined, rows = entry["raw"], entry["joined"], entry["rows"]
    files = [RowFile(each["path"], each["xxh3_128"]) for each in rows["files"]] if rows else []
    choice = ArrayChoice(
        tuple(entry["dataset"]),
        tuple(entry["exclude"]),
        tuple(entry["copy"]),
        raw and RawLayout(dtype_from_json(raw["dtype"]), tuple(raw["shape"]), raw["offset"]),
        tuple(map(tuple, entry["offsets"])),
        entry["members"],
        dims=tuple(entry.get("dims", ())),
    )
    casts = [(pattern, dtype_from_json(dtype)) for pattern, dtype in entry["cast"]]
    return Recipe(
        choice,
        joined and Joining(**{key: joined[key] for key in _OF_JOINING}, check=False),
        [Pick(_dimension_from_json(pick), _map(pick["runs"])) for pick in entry["picks"]],
        rows and RowList(_dimension_from_json(rows), files, rows["dealt"]),
        Subset(unpack=entry["unpack"], casts=casts),
        may_round_integers=entry.get("may_round_integers", False),
        wraps=[record(Wrap, each) for each in entry["wraps"]],
        orders=_orders(entry.get("transpose", {})),
        for_readers=_orders(entry.get("for_readers", {})),
        for_ome=bool(entry.get("for_ome")),
    )


def _orders(entry: dict[str, Any]) -> dict[str, Shape]:
    return {name: tuple(order) for name, order in entry.items()}


def _dimension_to_json(dimension: Dimension) -> dict[str, Any]:
    axes = {array: binding.axis for array, binding in dimension.bindings.items()}
    return {"name": dimension.name, "length": dimension.length, "axes": axes}


def _dimension_from_json(entry: dict[str, Any]) -> Dimension:
    bindings = {array: Binding(axis) for array, axis in entry["axes"].items()}
    return Dimension(entry["name"], entry["length"], bindings)


def _runs(rows: IndexMap) -> list[list[int]]:
    """Return the start, stop and step of each of the ranges that make up a map."""
    if isinstance(indices := rows.indices, range):
        return [[indices.start, indices.stop, indices.step]]
    runs = np.split(indices, np.flatnonzero(np.diff(indices.astype(np.int64)) != 1) + 1)
    return [[int(run[0]), int(run[-1]) + 1, 1] for run in runs]


def _map(runs: Sequence[Sequence[int]]) -> IndexMap:
    ranges = [range(*bounds) for bounds in runs]
    return IndexMap(np.concatenate(ranges) if len(ranges) > 1 else ranges[0])
