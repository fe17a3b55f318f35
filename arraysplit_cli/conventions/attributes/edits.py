"""The new value of each kind of attribute, once its axes have changed. None leaves it out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.attribute_values import like, numbers_in
from arraysplit_cli.conventions.calibration import AxisKeys, number_in, rounded, symbol_of
from arraysplit_cli.conventions.georeference import REGISTRATION, affine_in, from_gdal, to_gdal
from arraysplit_cli.model.contents import Attributes

VOXEL_SIZES = ("gridSpacing", "resolution", "voxel_size")
_DAY = 86400


class AxisChange(NamedTuple):
    """How one axis changes."""

    old: int
    new: int
    indices: range | None
    """The output holds these indices, unless they are uneven. A pad passes the ends."""
    picks: Any = None
    """These are the indices even if they are uneven, as long as all outputs have the same."""

    @property
    def start(self) -> int:
        return 0 if self.indices is None else self.indices.start

    @property
    def step(self) -> int:
        return self.indices.step if self.indices and len(self.indices) > 1 else 1

    @property
    def ascends(self) -> bool:
        return self.indices is not None and self.step > 0

    def then(self, other: "AxisChange") -> "AxisChange":
        if self.indices is None or other.indices is None:
            return AxisChange(self.old, other.new, None)
        start, step = self.start + other.start * self.step, self.step * other.step
        return AxisChange(
            self.old, other.new, range(start, start + step * len(other.indices), step)
        )


STILL = AxisChange(0, 0, range(0))
"""This stands for an axis that stays as it is, whatever its length."""
Moves = Sequence[AxisChange]


# Each edit is given the old value, the move of each of its axes, and all its owner's attributes.


def left_out(value: Any, moves: Moves, beside: Attributes) -> None:
    return None


def kept_without_steps(value: Any, moves: Moves, beside: Attributes) -> Any:
    return value if all(move.ascends and move.step == 1 for move in moves) else None


def kept_from_the_start(value: Any, moves: Moves, beside: Attributes) -> Any:
    return value if all(move.ascends and move.start == 0 for move in moves) else None


def lengths(value: Any, moves: Moves, beside: Attributes) -> Any:
    pairs = zip(numbers_in(value), moves, strict=True)
    return like(value, [number + move.new - move.old for number, move in pairs])


def product(value: Any, moves: Moves, beside: Attributes) -> Any:
    (number,) = numbers_in(value)
    for move in (move for move in moves if move.old):
        number = number // move.old * move.new
    return like(value, [number])


def steps(value: Any, moves: Moves, beside: Attributes) -> Any:
    if all(move.ascends for move in moves):
        return like(value, [n * m.step for n, m in zip(numbers_in(value), moves, strict=True)])
    return None


def unit(value: Any, moves: Moves, beside: Attributes) -> Any:
    return symbol_of(value)


def pixel_size(value: Any, moves: Moves, beside: Attributes) -> Any:
    if moves[0].indices is None:
        return None
    factor = abs(moves[0].step)
    return value if factor == 1 else like(value, [rounded(numbers_in(value)[0] * factor)])


def position(keys: AxisKeys, value: Any, moves: Moves, beside: Attributes) -> Any:
    (move,), step = moves, number_in(beside, keys.step)
    if step is None and keys.unit not in beside and move.step == 1:
        step = 1
    if not move.ascends or (step is None and (move.start or keys.unit not in beside)):
        return None
    moved = numbers_in(value)[0] + move.start * (step or 0)
    return like(value, [rounded(moved)]) if move.start else value


def signed_step(value: Any, moves: Moves, beside: Attributes) -> Any:
    return None if moves[0].indices is None else like(value, [numbers_in(value)[0] * moves[0].step])


def rate(value: Any, moves: Moves, beside: Attributes) -> Any:
    return like(value, [numbers_in(value)[0] / moves[0].step]) if moves[0].ascends else None


def even_rate(value: Any, moves: Moves, beside: Attributes) -> Any:
    """A column of a training set may be shuffled, and its rate is that of something else."""
    return rate(value, moves, beside) if moves[0].ascends else value


def start_by(value: Any, moves: Moves, beside: Attributes, step: str, unit: float = 1) -> Any:
    """The attribute called `step` holds the distance of two indices, in such a unit."""
    if moves[0].indices is None:
        return None
    return like(value, [numbers_in(value)[0] + moves[0].start * numbers_in(beside[step])[0] * unit])


def start_in_days(value: Any, moves: Moves, beside: Attributes) -> Any:
    return start_by(value, moves, beside, "tsamp", 1 / _DAY) if moves[0].ascends else None


def start_by_rate(value: Any, moves: Moves, beside: Attributes) -> Any:
    if moves[0].ascends and (per_second := numbers_in(beside["rate"])[0]):
        return like(value, [numbers_in(value)[0] + moves[0].start / per_second])
    return None


def offsets(value: Any, moves: Moves, beside: Attributes) -> Any:
    if not all(move.ascends for move in moves):
        return None
    sizes = numbers_in(next(beside[key] for key in VOXEL_SIZES if key in beside))
    each = zip(numbers_in(value), moves, sizes, strict=True)
    return like(value, [number + move.start * size for number, move, size in each])


def _corner(move: AxisChange, beside: Attributes) -> float:
    """Return where the new first pixel begins. Its middle must stay where it was."""
    half = 0 if beside.get(REGISTRATION) == "node" else 0.5
    return move.start + half * (1 - move.step)


def affine(value: Any, moves: Moves, beside: Attributes) -> Any:
    """As in rasterio, x and then y each have a column's step, a row's, and the origin."""
    numbers, (rows, columns) = list(affine_in(value)), moves
    if rows.indices is None or columns.indices is None:
        return None
    for first in (0, 3):
        across, down, origin = numbers[first : first + 3]
        origin += across * _corner(columns, beside) + down * _corner(rows, beside)
        numbers[first : first + 3] = across * columns.step, down * rows.step, origin
    return like(value, numbers)


def gdal_affine(value: Any, moves: Moves, beside: Attributes) -> Any:
    old = from_gdal(affine_in(value))
    new = affine(old, moves, {})
    return value if new == old else new and like(value, to_gdal(new))


def control_points(value: Any, moves: Moves, beside: Attributes) -> Any:
    """Each is six numbers, of which the first two are its column and its row."""
    if any(move.indices is None for move in moves) or np.size(value) % 6:
        return None
    points = np.array(value, float).reshape(-1, 6)
    for place, move in enumerate(moves[::-1]):
        points[:, place] = (points[:, place] - _corner(move, beside)) / move.step
    return like(value, points.ravel().tolist())


def polynomials(value: Any, moves: Moves, beside: Attributes) -> Any:
    """RPCs have the offsets of rows and columns at 2 and 3, and their scales at 7 and 8."""
    if any(move.indices is None for move in moves) or np.size(value) != 92:
        return None
    numbers = np.ravel(value).tolist()
    for place, move in enumerate(moves, 2):
        numbers[place] = (numbers[place] - move.start) / move.step
        numbers[place + 5] /= move.step
    return like(value, numbers)


def fraction_per_unit(value: Any, moves: Moves, beside: Attributes) -> Any:
    """So many pixels lie in so many units."""
    pixels, units = numbers_in(value)
    return None if moves[0].indices is None else like(value, [pixels, units * abs(moves[0].step)])


def picked(value: Any, moves: Moves, beside: Attributes) -> Any:
    """There is a text for each index, and a pad gets an empty one."""
    if (indices := moves[0].indices or moves[0].picks) is None:
        return None
    texts = [value[index] if 0 <= index < len(value) else "" for index in indices]
    return texts if isinstance(value, list) else np.array(texts, value.dtype)
