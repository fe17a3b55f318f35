"""The manifest's record of how the array that was split came from its source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.manifest.ties import TiedSplit
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Contents, RawLayout, Variable, no_warning
from arraysplit_cli.model.elements import dtype_from_json, dtype_to_json
from arraysplit_cli.model.index_map import BLOCK, IndexMap, index_dtype
from arraysplit_cli.model.layout import DType, Layout
from arraysplit_cli.partition.names import is_plain

_ROW = np.dtype("<i8")


class Origin(NamedTuple):
    """What one array was in the source."""

    shape: Shape
    dtype: DType
    slices: Mapping[int, IndexMap]


class RowFile(NamedTuple):
    path: str
    checksum: str


class Joined(NamedTuple):
    """Several sources, or a manifest's parts, were taken as one array with these options."""

    axes: Sequence[int | str]
    by_coords: bool
    duplicates: str | None
    tolerance: float
    casts: Sequence[tuple[str | None, DType]]
    stack: bool = False
    copies: tuple[str, ...] = ()
    sort: bool | None = False
    """The user asked for this order. The manifest lists the sources in the one that came of it."""
    unshuffled: bool = True

    def to_json(self) -> dict[str, Any]:
        return {
            "axes": self.axes,
            "by_coords": self.by_coords,
            "duplicates": self.duplicates,
            "tolerance": self.tolerance,
            "cast": [[pattern, dtype_to_json(dtype)] for pattern, dtype in self.casts],
            "stack": self.stack,
            "copy": self.copies,
            "sort": self.sort,
            "unshuffled": self.unshuffled,
        }

    @staticmethod
    def from_json(entry: dict[str, Any]) -> "Joined":
        casts = [(pattern, dtype_from_json(dtype)) for pattern, dtype in entry["cast"]]
        joined = Joined(
            entry["axes"], entry["by_coords"], entry["duplicates"], entry["tolerance"], casts
        )
        if "sort" not in entry:  # Version 2 had none of the other keys.
            return joined
        more = entry["stack"], tuple(entry["copy"]), entry["sort"], entry["unshuffled"]
        return Joined(*joined[:5], *more)


class Derivation(NamedTuple):
    origins: Mapping[str, Origin]
    choice: ArrayChoice
    """The sources were opened with this."""
    unpack: bool = False
    joined: Joined | None = None
    rows: RowFile | None = None
    """This lists the source's row for each row of the parts."""
    is_dealt: bool = False
    """Whether a join has to put the rows back in order."""
    order: RowFile | None = None
    """Where sorting by the source's rows would not do that, sorting by these numbers does."""
    ties: TiedSplit | None = None

    @property
    def files(self) -> list[RowFile]:
        return [file for file in (self.rows, self.order) if file]

    def to_json(self) -> dict[str, Any]:
        choice = self.choice
        arrays = {
            name: {
                "shape": origin.shape,
                "dtype": dtype_to_json(origin.dtype),
                "slices": [
                    [axis, *run] for axis, rows in origin.slices.items() for run in runs_of(rows)
                ],
            }
            for name, origin in self.origins.items()
        }
        rows, order = (
            file and {"path": file.path, "xxh3_128": file.checksum}
            for file in (self.rows, self.order)
        )
        return {
            "arrays": arrays,
            "dataset": choice.datasets,
            "exclude": choice.excludes,
            "copy": choice.copies,
            "raw": choice.raw and _raw_to_json(choice.raw),
            "unpack": self.unpack,
            "joined": self.joined and self.joined.to_json(),
            "rows": rows,
            "dealt": self.is_dealt,
            "order": order,
            "offsets": choice.offsets,
            "members": choice.members,
            "ties": self.ties and self.ties.to_json(),
        }

    @staticmethod
    def from_json(entry: dict[str, Any]) -> "Derivation":
        origins = {
            name: Origin(tuple(a["shape"]), dtype_from_json(a["dtype"]), _maps(a["slices"]))
            for name, a in entry["arrays"].items()
        }
        choice = ArrayChoice(
            tuple(entry["dataset"]),
            tuple(entry["exclude"]),
            tuple(entry["copy"]),
            entry["raw"] and _raw_from_json(entry["raw"]),
            tuple(map(tuple, entry["offsets"])),
            entry["members"],
        )
        rows, order = (
            e and RowFile(e["path"], e["xxh3_128"]) for e in (entry["rows"], entry["order"])
        )
        steps = (step for file in (rows, order) if file for step in file.path.split("/", 1))
        if not all(map(is_plain, steps)):
            raise ValueError("its list of rows lies outside its folder")
        joined = entry["joined"] and Joined.from_json(entry["joined"])
        ties = entry["ties"] and TiedSplit.from_json(entry["ties"])
        return Derivation(
            origins, choice, entry["unpack"], joined, rows, entry["dealt"], order, ties
        )


def _raw_to_json(raw: RawLayout) -> dict[str, Any]:
    return {"dtype": dtype_to_json(raw.dtype), "shape": raw.shape, "offset": raw.offset}


def _raw_from_json(entry: dict[str, Any]) -> RawLayout:
    return RawLayout(dtype_from_json(entry["dtype"]), tuple(entry["shape"]), entry["offset"])


def runs_of(rows: IndexMap) -> list[list[int]]:
    """Return the start, stop and step of each of the ranges that make up a map."""
    if isinstance(indices := rows.indices, range):
        return [[indices.start, indices.stop, indices.step]]
    runs = np.split(indices, np.flatnonzero(np.diff(indices.astype(np.int64)) != 1) + 1)
    return [[int(run[0]), int(run[-1]) + 1, 1] for run in runs]


def _maps(slices: list[list[int]]) -> dict[int, IndexMap]:
    ranges: dict[int, list[list[int]]] = {}
    for axis, *bounds in slices:
        ranges.setdefault(axis, []).append(bounds)
    return {axis: map_of(own) for axis, own in ranges.items()}


def map_of(runs: Sequence[Sequence[int]]) -> IndexMap:
    """This is the inverse of `runs_of`."""
    ranges = [range(*bounds) for bounds in runs]
    return IndexMap(np.concatenate(ranges) if len(ranges) > 1 else ranges[0])


def write_rows(path: str, rows: IndexMap) -> None:
    npy, shape = formats.load("npy"), (len(rows),)
    wanted = Contents("npy", (Variable("", shape, Layout(_ROW, flat=True)),))
    with npy.create_open(path, npy.adapt(wanted, "", no_warning), [shape], False) as file:
        for box, block in zip(Box.of(shape).tiles((BLOCK,)), rows.blocks(), strict=True):
            file.array("").write(box, block.astype(_ROW))


def read_rows(path: str, file: RowFile, length: int) -> IndexMap:
    """Read a list of rows below `length`, and refuse one that the manifest did not record."""
    wrong = Refusal(f"{path} is not the list of rows that its split wrote.")
    with naming(path, "read"), formats.load("npy").open(path) as store:
        array = store.array("")
        is_list = array.layout.dtype == _ROW and len(array.shape) == 1
        if not is_list or array.shape[0] > length:
            raise wrong
        rows = np.empty(array.shape, index_dtype(length))
        for box in Box.of(array.shape).tiles((BLOCK,)):
            array.read(box, block := np.empty(box.shape, _ROW))
            (narrow := rows[box.start[0] : box.stop[0]])[...] = block
            # The hash is taken of the narrower numbers, which would hide damage to the high bytes.
            if (narrow != block).any():
                raise wrong
    if (found := IndexMap(rows)).checksum != file.checksum:
        raise wrong
    return found
