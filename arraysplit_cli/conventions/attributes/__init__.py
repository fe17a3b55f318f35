"""Keeping attributes true by one table, in each output and in each join."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.attribute_values import like, numbers_in
from arraysplit_cli.conventions.attributes.axes import Attribute, Axes, FileAxes
from arraysplit_cli.conventions.attributes.edits import STILL, AxisChange
from arraysplit_cli.conventions.attributes.table import TABLE, Meaning, Row
from arraysplit_cli.conventions.cf.coordinates import is_coordinate
from arraysplit_cli.conventions.georeference import GDAL_TRANSFORM, affine_in
from arraysplit_cli.conventions.interface import Change, Convention, Read
from arraysplit_cli.model.box import Shape, permuted
from arraysplit_cli.model.contents import Attributes, Contents, Variable, base_of, parent_of
from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.model.layout import Values

Address = tuple[str, str]
"""This is the owner of an attribute, and its name."""
Edits = Mapping[Address, Any]
"""These are new values of attributes. None leaves one out."""


class Statement(NamedTuple):
    """An attribute or a scalar that a row of the table knows, with the axes that it speaks of."""

    owner: str
    """This is the name of an array, or a slash and the path of a group."""
    key: str
    value: Any
    beside: Attributes
    """These are all the attributes of its owner."""
    number: int
    """This is the number of its row, as a row cannot be pickled."""
    axes: Sequence[Axes]

    @property
    def row(self) -> Row:
        return TABLE[self.number]

    @property
    def address(self) -> Address:
        return self.owner, self.key

    def moves(self, move_of: Callable[[str, int], AxisChange | None]) -> list[AxisChange] | None:
        """Return how each of its axes changes, or None if none does."""
        each = [next(filter(None, (move_of(*axis) for axis in own)), None) for own in self.axes]
        return [move or STILL for move in each] if any(each) else None

    def after(self, moves: Sequence[AxisChange]) -> Any:
        """Return the value that is true then, or None if that is not known."""
        new = self.row.edit(self.value, moves, self.beside)
        if isinstance(new, list) and isinstance(self.value, list) and len(new) != len(self.value):
            return new  # NumPy would convert a list of all bands anew for each band's part.
        return self.value if new is not None and np.array_equal(new, self.value) else new


def label_of(owner: str, key: str) -> str:
    return f"{owner}:{key}".lstrip("/:")


@lru_cache(maxsize=4096)
def rows_named(key: str) -> list[int]:
    return [number for number, row in enumerate(TABLE) if row.knows(key)]


def by_owner(contents: Contents) -> dict[str, Attributes]:
    """A group's name begins with a slash, since a lone array and the root have no other."""
    groups = {f"/{path}": attributes for path, attributes in contents.groups.items()}
    return groups | {variable.name: variable.attributes for variable in contents.variables}


def statements(contents: Contents) -> Iterator[Statement]:
    """A convention answers for its own attributes, and nothing within a member changes."""
    file, own = FileAxes(contents), contents.schema.own_keys
    for owner, attributes in () if contents.schema.members else by_owner(contents).items():
        for key in (key for key in attributes if rows_named(key) and key not in own):
            yield from _statement(Attribute(owner, key, attributes[key], attributes, file))


def scalar_statements(contents: Contents, read: Read) -> Iterator[tuple[Variable, Statement]]:
    """An array of one number may say what an attribute of its group would."""
    file, known = FileAxes(contents), contents.schema.known
    for variable in () if contents.schema.members else contents.arrays:
        if variable.shape or variable.dtype.kind not in "iuf" or variable.name in known:
            continue
        key = base_of(variable.name)
        if any(TABLE[number].fits_scalars for number in rows_named(key)):
            group, value = f"/{parent_of(variable.name)}", read(variable.name)[()]
            for found in _statement(Attribute(group, key, value, variable.attributes, file)):
                yield from [(variable, found)] if found.row.fits_scalars else ()


def _statement(it: Attribute) -> Iterator[Statement]:
    for number in rows_named(it.key):
        if any(axes := TABLE[number].axes(it)):
            yield Statement(it.owner, it.key, it.value, it.beside, number, axes)
            return


def with_edits(contents: Contents, edits: Edits) -> Contents:
    """Apply the edits, and keep the list of what is left out in step with them."""
    if not edits:
        return contents
    held, left_out = by_owner(contents), dict.fromkeys(contents.left_out)
    changes: dict[str, dict[str, Any]] = {}
    for (owner, key), value in edits.items():
        changes.setdefault(owner, {})[key] = value
        words = f"the attribute {label_of(owner, key)}"
        if value is not None:
            left_out.pop(words, None)
        elif key in held.get(owner, ()):
            left_out[words] = None
    return replace(
        contents.with_changes({g: changes.get(f"/{g}", {}) for g in contents.groups}),
        variables=tuple(v.with_attributes(changes.get(v.name, {})) for v in contents.variables),
        left_out=tuple(left_out),
    )


def moves_of(contents: Contents, change: Change) -> Callable[[str, int], AxisChange | None]:
    """Return what tells how an axis of an array has changed. If the outputs differ, it tells only
    whether they keep the order."""
    before, after = change.before.by_name, contents.by_name
    ragged = {n for each in contents.schema.ragged for n in (each.offsets, *each.entries)}
    as_range = cache(lambda number: _as_range(change.indices[number]))

    def move_of(name: str, axis: int) -> AxisChange | None:
        if name not in after:
            return None
        for number, dimension in enumerate(change.dimensions):
            if (own := dimension.bindings.get(name)) and axis in own.axes:
                old = before[name].shape[axis]
                new = after[name].shape[axis] if change.is_uniform else old
                indices = None if own.scale else as_range(number) if change.indices else range(new)
                if not change.is_uniform:  # Each part counts from the order that the source had.
                    return AxisChange(old, new, indices if indices == range(new) else None)
                return AxisChange(
                    old, new, indices, change.indices[number] if change.indices else None
                )
        # The rows of a join are ragged already, but those of a pick only once the cuts are known.
        if not axis and name in ragged and before[name].shape != after[name].shape:
            return AxisChange(before[name].shape[0], after[name].shape[0], None)
        return None

    return move_of


def _as_range(indices: range | Values) -> range | None:
    """Return the indices as a range, if they are evenly spaced."""
    if isinstance(indices, range):
        return indices
    first = int(indices[0]) if len(indices) else 0
    step = (int(indices[1]) - first if len(indices) > 1 else 1) or 1
    guess = range(first, first + step * len(indices), step)
    blocks = (slice(start, start + BLOCK) for start in range(0, len(guess), BLOCK))
    return guess if all(np.array_equal(indices[rows], guess[rows]) for rows in blocks) else None


def _update(contents: Contents, change: Change) -> Contents:
    if not (change.dimensions or change.orders):
        return contents
    edits: dict[Address, Any] = {}
    move_of, held, file = moves_of(contents, change), by_owner(contents), FileAxes(contents)
    for found in statements(change.before):
        is_moved = change.dimensions and found.key in held.get(found.owner, ())
        if is_moved and (moves := found.moves(move_of)):
            new = None if _is_upside_down(found, moves[0], change) else found.after(moves)
            if new is not found.value:
                edits[found.address] = new
        if change.orders and (new := _transposed(found, file, change.orders)) is not found.value:
            edits[found.address] = new
    return with_edits(contents, edits)


def _is_upside_down(found: Statement, rows: AxisChange, change: Change) -> bool:
    """GDAL writes rows from the bottom up, under a transform that counts them from the top."""
    if found.key != GDAL_TRANSFORM or rows is STILL or not change.read:
        return False
    dims = {change.before.by_name[name].dim(axis) for name, axis in found.axes[0]}
    for variable in (v for v in change.before.arrays if is_coordinate(v) and v.dim(0) in dims):
        if variable.dtype.kind in "iuf" and len(two := change.read(variable.name, slice(2))) == 2:
            return bool((two[1] > two[0]) != (affine_in(found.value)[5] > 0))
    return False


def with_ragged_rows(contents: Contents, before: Contents, is_picked: bool) -> Contents:
    """Return the contents with attributes that fit the new lengths of their ragged arrays. Unless
    rows were picked, the arrays hold what they held, and only a count can have changed."""
    edits: dict[Address, Any] = {}
    move_of = moves_of(contents, Change(before))
    for found in statements(before):
        if (is_picked or found.row.role is Meaning.COUNT) and (moves := found.moves(move_of)):
            edits[found.address] = found.after(moves)
    return with_edits(contents, edits)


def _transposed(found: Statement, file: FileAxes, orders: Mapping[str, Shape]) -> Any:
    """Return a value of which readers will find the same axes as before, or else None."""
    axes = [{(n, orders[n].index(a) if n in orders else a) for n, a in own} for own in found.axes]
    numbers, role = numbers_in(found.value), found.row.role
    if role in (Meaning.EXTENT, Meaning.IDENTITY) or (role is Meaning.COUNT and len(numbers) == 1):
        return found.value
    candidates = [(found.value, axes)]
    if len(numbers) == len(axes) and all(axes):
        order = tuple(sorted(range(len(axes)), key=lambda number: min(axes[number])))
        candidates.append((like(found.value, permuted(numbers, order)), [*permuted(axes, order)]))
    for value, meant in candidates:
        moved = Attribute(found.owner, found.key, value, found.beside, file)
        if list(map(set, found.row.axes(moved))) == meant:
            return value
    return None


ATTRIBUTES = Convention(update=_update)
