"""The attributes of a join, which must hold for all its inputs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import cache
from typing import Any

import numpy as np

from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.attribute_values import are_equal, numbers_in
from arraysplit_cli.conventions.attributes import (
    Address,
    Edits,
    Statement,
    by_owner,
    label_of,
    statements,
    with_edits,
)
from arraysplit_cli.conventions.attributes.edits import AxisChange
from arraysplit_cli.conventions.attributes.table import MEANING, OF_THE_FIRST, Meaning
from arraysplit_cli.conventions.cf.agreement import is_compared
from arraysplit_cli.conventions.cf.coordinates import coordinate_of
from arraysplit_cli.conventions.georeference import BAND, BAND_PACKING, TRANSFORM, affine_in
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import STACK_DIMENSION, Attributes, Contents, Variable

_LEAST = re.compile(r".*(min|start)|start_time|(south|west)ernmost.*", re.IGNORECASE)
_MOST = re.compile(r".*(max|end)|stop_time|(north|east)ernmost.*", re.IGNORECASE)
_WAY_OUT = "To join them all the same, give --attributes first or --attributes drop."
_MUST_AGREE, _LEFT_OUT = (
    (Meaning.ORIGIN, Meaning.START, Meaning.STEP),
    (Meaning.COUNT, Meaning.IDENTITY),
)
_VARYING = (Meaning.ORIGIN, Meaning.START, Meaning.COUNT)
"""On the joined axis, the inputs are bound to differ in these."""
Lengths = Callable[[str, int], Sequence[int]]
"""Given an array and an axis, it returns how much each input adds to that."""

AxisLengths = Mapping[tuple[str, int], Sequence[int]]
"""By an array and an axis, each input adds so much to that."""


class JoinedAttributes:
    """It notes in what the inputs differ, and keeps all values only of their origins."""

    def __init__(self, first: Contents) -> None:
        self._first, self._names = by_owner(first), list(first.by_name)
        self._of_convention = (*first.schema.own_keys, *first.schema.marks)
        self._known = {found.address: found for found in statements(first)}
        known = self._known.values()
        self._extents = {own.address: own.value for own in known if own.row.role is Meaning.EXTENT}
        """Each covers all inputs so far, or is None if that is not known."""
        self._origins = {
            own.address: list[Any]() for own in known if own.row.role is Meaning.ORIGIN
        }
        self._positions = {
            (variable.name, letter): list[float | None]()
            for variable in first.variables
            for letter, keys in calibration.KEYS.items()
            if keys.origin in variable.attributes
        }
        """Each image of a microscope lies here, on an axis that it may lack."""
        self._differing: dict[Address, tuple[str, Any]] = {}
        """Each has an input with another value than the first, or else one that lacks it."""
        self._lacking: dict[Address, tuple[str, Any]] = {}
        """The first input lacks these numbers, by which another says what its values mean."""
        self._paths: list[str] = []
        self._settled: dict[Address, Any] = {}
        self._bands: dict[Address, dict[int, tuple[str, ...]]] = {}
        """By their numbers, the inputs have these texts for their bands."""
        self._shared: Any = cache(lambda value: value)

    def add(self, path: str, contents: Contents, found: Sequence[Variable]) -> None:
        """`found` are an input's counterparts of the first one's variables."""
        self._paths.append(path)
        owners = {f"/{group}": attributes for group, attributes in contents.groups.items()}
        owners |= {name: v.attributes for name, v in zip(self._names, found, strict=True)}
        for name in self._names:
            for key, value in owners[name].items():
                if key.startswith(BAND) and isinstance(value, list):
                    texts = self._shared(tuple(map(str, value)))
                    self._bands.setdefault((name, key), {})[len(self._paths) - 1] = texts
        for (owner, key), values in self._origins.items():
            values.append(owners.get(owner, {}).get(key))
        for (name, letter), places in self._positions.items():
            places.append(calibration.number_in(owners[name], calibration.KEYS[letter].origin))
        for (owner, key), known in self._extents.items():
            self._extents[owner, key] = _wider(key, known, owners.get(owner, {}).get(key))
        # A .npy among other files says nothing, and so contradicts nothing.
        if self._paths[1:] and any(owners.values()) and any(self._first.values()):
            for owner, ours in self._first.items():
                self._compare(owner, ours, path, owners.get(owner, {}))

    def _compare(self, owner: str, ours: Attributes, path: str, theirs: Attributes) -> None:
        for key in (key for key in ours if not are_equal(ours[key], theirs.get(key))):
            if self._differing.get((owner, key), (path, None))[1] is None:
                self._differing[owner, key] = path, theirs.get(key)
        for key in (key for key in theirs if key not in ours and re.fullmatch(MEANING, key)):
            if numbers_in(theirs[key]) and not self._is_left_alone(owner, key):
                self._lacking.setdefault((owner, key), (path, theirs[key]))

    def origins(self, owner: str, key: str) -> Sequence[Any]:
        """Return the value that each input has, if the first has an origin there."""
        return self._origins.get((owner, key), ())

    def other_than_first(self, owner: str, key: str) -> str | None:
        """Return an input that differs from the first in an attribute."""
        return self._differing.get((owner, key), (None,))[0]

    def settle(self, owner: str, key: str, value: Any) -> None:
        """The caller knows what holds of the whole."""
        self._settled[owner, key] = value

    def forget_ranges(self, arrays: Set[str]) -> None:
        self._extents |= {address: None for address in self._extents if address[0] in arrays}

    def settled(
        self,
        joined: Contents,
        change: Change,
        lengths_of: Lengths,
        cells: Sequence[int | None] | None,
    ) -> Contents:
        """If coordinates placed the inputs, they lie in these `cells`."""
        held = by_owner(joined)
        edits = {
            (owner, key): value
            for (owner, key), value in self._extents.items()
            if owner in held and (key not in held[owner] or (owner, key) in self._differing)
        }
        edits |= self._band_texts(joined, change, lengths_of)
        edits |= self._settled | self._calibration(change)
        self._check_band_packing(change, edits)
        for address, (path, theirs) in self._lacking.items():
            if any(address[0] in dimension.bindings for dimension in change.dimensions):
                self._refuse(change, address, path, theirs, "which may tell what values mean")
        doubts = dict(self._differing)
        for address, values in self._origins.items():
            # Rasters in one place cannot lie end to end either.
            if address[1] == TRANSFORM and _lengths(self._known[address], change, lengths_of):
                doubts.setdefault(address, (self._paths[-1], values[-1]))
        for address, (path, theirs) in doubts.items():
            owner, key = address
            ours, known = self._first[owner][key], self._known.get(address)
            is_rewritten = held.get(owner, {}).get(key) is not ours or address in edits
            if is_rewritten or address in self._extents or self._is_left_alone(owner, key):
                continue
            lengths = _lengths(known, change, lengths_of) if known else {}
            if not (known and lengths and known.row.role in _VARYING):
                self._check_meaning(change, address, path, theirs)
            elif known.row.role is Meaning.ORIGIN and cells is not None:
                if cells and cells[0] is not None:
                    edits[address] = self._origins[address][cells[0]]
            elif self._lie_end_to_end(known, lengths, joined, change):
                continue
            if edits.get(address) is None:
                edits[address] = ours if change.choice.attributes == "first" else None
        return with_edits(joined, edits)

    def _is_left_alone(self, owner: str, key: str) -> bool:
        """Whether other code reconciles an attribute, or the first input's is kept in any case."""
        is_reconciled = key in self._of_convention or (owner[:1] != "/" and is_compared(key))
        return is_reconciled or bool(re.fullmatch(OF_THE_FIRST, key))

    def _lie_end_to_end(
        self, known: Statement, lengths: AxisLengths, joined: Contents, change: Change
    ) -> bool:
        """Inputs that do not are refused, unless coordinates place their values."""
        values = self._origins.get(known.address)
        if not values or (stray := out_of_place(known, values, lengths)) is None:
            return True
        if not all(coordinate_of(joined, dimension) for dimension in change.dimensions):
            path, theirs = self._paths[stray], values[stray]
            self._refuse(change, known.address, path, theirs, "and do not lie end to end")
        return False

    def _check_meaning(self, change: Change, address: Address, path: str, theirs: Any) -> None:
        """Refuse a difference that may make the inputs mean other things by their values."""
        owner, key = address
        role = self._known[address].row.role if address in self._known else None
        is_joined = any(owner in dimension.bindings for dimension in change.dimensions)
        if theirs is not None and (re.fullmatch(MEANING, key) or role in _MUST_AGREE):
            self._refuse(change, address, path, theirs, "which tells what values mean")
        elif is_joined and numbers_in(self._first[owner][key]) and role not in _LEFT_OUT:
            self._refuse(change, address, path, theirs, "which may tell what values mean")

    def _calibration(self, change: Change) -> dict[Address, Any]:
        """The places of stacked planes calibrate the new axis. Tiles must lie end to end, but the
        stage may drift between frames or channels, and then no position holds of all."""
        found, is_stack = dict[Address, Any](), not change.read
        along = {calibration.letter_of(dimension.name) for dimension in change.dimensions}
        are_tiles = not is_stack and not along.isdisjoint(calibration.SPACE)
        for (name, letter), places in self._positions.items():
            keys, own = calibration.KEYS[letter], dict[str, Any]()
            if is_stack and letter in along and (name, keys.unit) not in self._differing:
                step = calibration.number_in(self._first[name], keys.step)
                own = calibration.of_places(keys, places, step)
                if (name, keys.step) in self._differing or own[keys.step] == step:
                    del own[keys.step]
            elif len(set(places)) > 1 and not (are_tiles if letter != "t" else letter in along):
                own = {keys.origin: None}
            found |= {(name, key): value for key, value in own.items()}
        return found

    def _band_texts(
        self, joined: Contents, change: Change, lengths_of: Lengths
    ) -> Iterator[tuple[Address, list[str]]]:
        """Where the inputs are bands of one image, their lists of texts follow each other."""
        arrays = joined.arrays_by_name
        for (owner, key), lists in self._bands.items() if len(change.dimensions) == 1 else ():
            if (axis := change.dimensions[0].axis(owner)) is None or owner not in arrays:
                continue
            if (dim := arrays[owner].dim(axis)) == STACK_DIMENSION or calibration.letter_of(
                dim
            ) == "c":
                counts = lengths_of(owner, axis) if change.read else [1] * len(self._paths)
                texts = [t for i, n in enumerate(counts) for t in lists.get(i, [""] * n)]
                if len(texts) == arrays[owner].shape[axis]:
                    yield (owner, key), texts

    def _check_band_packing(self, change: Change, edits: Edits) -> None:
        """An input that states no scale has the scale 1, and so contradicts one that does."""
        for address, lists in self._bands.items():
            if address[1] in BAND_PACKING and address not in edits:
                odd = (n for n in range(len(self._paths)) if (n in lists) != (0 in lists))
                if number := next(odd, None):
                    path, theirs = self._paths[number], lists.get(number)
                    self._refuse(change, address, path, theirs, "which tells what values mean")

    def _refuse(
        self, change: Change, address: Address, path: str, theirs: Any, reason: str
    ) -> None:
        """What an earlier release joined must still be verified."""
        if not change.choice.attributes and change.choice.earlier is None:
            owner, key = address
            verb = "agree" if are_equal(ours := self._first[owner].get(key), theirs) else "differ"
            ours, theirs = _text(ours), _text(theirs)
            is_tile = key == TRANSFORM and change.read and verb == "differ"
            advice = "To place tiles by that, give --by-coords. " if is_tile else ""
            raise Refusal(
                f"{self._paths[0]} and {path} {verb} in {label_of(owner, key)}, {reason}: "
                f"{ours} and {theirs}. {advice}{_WAY_OUT}"
            )


def _lengths(known: Statement, change: Change, lengths_of: Lengths) -> AxisLengths:
    """Return each input's length on those axes of a statement along which they are joined."""
    return {
        (name, axis): lengths_of(name, axis)
        for axes in known.axes
        for name, axis in axes
        if change.read and any(d.axis(name) == axis for d in change.dimensions)
    }


def out_of_place(known: Statement, values: Sequence[Any], lengths: AxisLengths) -> int | None:
    """Return the first input whose origin is not where those before it end, within a hundredth
    of a step."""
    starts = {axis: np.cumsum([0, *own]).tolist() for axis, own in lengths.items()}

    def origin_at(number: int, further: int) -> list[float]:
        def move_of(name: str, axis: int) -> AxisChange | None:
            own = starts.get((name, axis))
            return (
                None
                if own is None
                else AxisChange(1, 1, range(at := own[number] + further, at + 1))
            )

        return affine_in(known.after(known.moves(move_of) or ()))

    for number, value in enumerate(values):
        expected, found = origin_at(number, 0), affine_in(value)
        if len(found) != len(expected):
            return number
        slack = abs(np.subtract(origin_at(number, 1), expected)) / 100
        if not np.allclose(found, expected, rtol=1e-14, atol=slack):
            return number
    return None


def _text(value: Any) -> str:
    text = "none" if value is None else repr(np.asarray(value).tolist())
    return text if len(text) <= 60 else f"{text[:57]}..."


def _wider(key: str, first: Any, second: Any) -> Any:
    """Return the extent that covers both, or None if that is not known."""
    if key == "actual_range" and len(numbers_in(first)) == len(numbers_in(second)) == 2:
        ends = [min(*first, *second), max(*first, *second)]
        return ends if isinstance(first, list) else np.array(ends)
    if isinstance(first, str) and isinstance(second, str) and "time" in key:
        # Dates sort as text if they begin with the year, and have their digits in the same places.
        forms = {re.sub(r"\d", "0", text) for text in (first, second)}
        are_ordered = len(forms) == 1 and forms.pop().startswith("0000")
    else:
        are_ordered = len(numbers_in(first)) == len(numbers_in(second)) == 1
    choose = min if _LEAST.fullmatch(key) else max if _MOST.fullmatch(key) else None
    return choose(first, second) if choose and are_ordered else None
