"""Keeping attributes true by one table, in each output and in each join."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.attributes.axes import Axes, FileAxes, Owner, is_upside_down
from arraysplit_cli.conventions.attributes.edits import STILL, Move, like, numbers_in
from arraysplit_cli.conventions.attributes.table import TABLE, Role, Row
from arraysplit_cli.conventions.interface import Change, Convention, Read
from arraysplit_cli.model.box import Shape, permuted
from arraysplit_cli.model.contents import Attributes, Contents, Variable, base_of, parent_of
from arraysplit_cli.model.index_map import BLOCK

Edits = Mapping[str, Mapping[str, Any]]
"""By owner and name, these are new values of attributes. None leaves one out."""


class Statement(NamedTuple):
    """An attribute or a scalar that a row of the table knows, with the axes that it speaks of."""

    owner: str
    """This is the name of an array, or a slash and the path of a group."""
    key: str
    value: Any
    beside: Attributes
    """These are all the attributes of its owner."""
    number: int
    axes: Sequence[Axes]

    @property
    def row(self) -> Row:
        return TABLE[self.number]

    @property
    def label(self) -> str:
        return label_of(self.owner, self.key)

    def moves(self, move_of: Callable[[str, int], Move | None]) -> list[Move] | None:
        """Return how each of its axes changes, or None if none does."""
        each = [next(filter(None, (move_of(*axis) for axis in own)), None) for own in self.axes]
        return [move or STILL for move in each] if any(each) else None

    def after(self, moves: Sequence[Move]) -> Any:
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
            yield from _statement(Owner(owner, attributes, file), key, attributes[key])


def scalar_statements(contents: Contents, read: Read) -> Iterator[tuple[Variable, Statement]]:
    """An array of one number may say what an attribute of its group would."""
    file, known = FileAxes(contents), contents.schema.known
    for variable in () if contents.schema.members else contents.arrays:
        if variable.shape or variable.dtype.kind not in "iuf" or variable.name in known:
            continue
        key = base_of(variable.name)
        if any(TABLE[number].fits_scalars for number in rows_named(key)):
            owner = Owner(f"/{parent_of(variable.name)}", variable.attributes, file)
            for found in _statement(owner, key, read(variable.name)[()]):
                yield from [(variable, found)] if found.row.fits_scalars else ()


def _statement(owner: Owner, key: str, value: Any) -> Iterator[Statement]:
    for number in rows_named(key):
        if (axes := TABLE[number].axes(owner, key, value)) and any(axes):
            yield Statement(owner.name, key, value, owner.attributes, number, axes)
            return


def with_edits(contents: Contents, edits: Edits) -> Contents:
    if not any(edits.values()):
        return contents
    held = by_owner(contents)
    lost = (
        label_of(owner, key)
        for owner, own in edits.items()
        for key, value in own.items()
        if value is None and key in held.get(owner, ())
    )
    return replace(
        contents.with_changes({g: edits.get(f"/{g}", {}) for g in contents.groups}),
        variables=tuple(v.with_attributes(edits.get(v.name, {})) for v in contents.variables),
        left_out=(*contents.left_out, *(f"the attribute {label}" for label in lost)),
    )


def moves_of(contents: Contents, change: Change) -> Callable[[str, int], Move | None]:
    """If the outputs differ, this tells only whether they keep the order."""
    before, after = (
        {v.name: v.shape for v in each.variables} for each in (change.before, contents)
    )
    ragged = {n for each in contents.schema.ragged for n in (each.offsets, *each.entries)}

    @cache
    def even(number: int, length: int) -> range | None:
        indices = change.indices[number] if change.indices else range(length)
        if isinstance(indices, range):
            return indices
        first, step = (
            int(np.sum(each)) for each in (indices[:1], np.diff(indices[:2].astype(int)))
        )
        guess = range(first, first + (step or 1) * len(indices), step or 1)
        blocks = (
            (indices[n : n + BLOCK], guess[n : n + BLOCK]) for n in range(0, len(guess), BLOCK)
        )
        return guess if all(np.array_equal(*pair) for pair in blocks) else None

    def move_of(name: str, axis: int) -> Move | None:
        for number, dimension in enumerate(change.dimensions):
            if name in after and (own := dimension.bindings.get(name)) and axis in own.axes:
                old = before[name][axis]
                new = after[name][axis] if change.is_uniform else old
                indices = None if own.scale else even(number, new)
                if not change.is_uniform:  # Each part counts from the order that the source had.
                    return Move(old, new, indices if indices == range(new) else None)
                return Move(old, new, indices, change.indices[number] if change.indices else None)
        # The rows of a join are ragged already, but those of a pick only once the cuts are known.
        is_resized = not axis and name in ragged and name in after and before[name] != after[name]
        return Move(before[name][0], after[name][0], None) if is_resized else None

    return move_of


def _update(contents: Contents, change: Change) -> Contents:
    edits: dict[str, dict[str, Any]] = {}
    move_of, held = moves_of(contents, change), by_owner(contents)
    for found in statements(change.before) if change.dimensions else ():
        if found.key in held.get(found.owner, ()) and (moves := found.moves(move_of)):
            new = found.after(moves)
            is_placed = found.row.role is Role.ORIGIN and change.read
            if is_placed and is_upside_down(change, found.key, found.value, found.axes, moves):
                new = None
            if new is not found.value:
                edits.setdefault(found.owner, {})[found.key] = new
    file = FileAxes(contents)
    for found in statements(change.before) if change.orders else ():
        owner = Owner(found.owner, found.beside, file)
        if (new := _transposed(found, owner, change.orders)) is not found.value:
            edits.setdefault(found.owner, {})[found.key] = new
    return with_edits(contents, edits)


def with_ragged_rows(contents: Contents, before: Contents, is_picked: bool) -> Contents:
    """Return the contents with attributes that fit the new lengths of their ragged arrays. Unless
    rows were picked, the arrays hold what they held, and only a count can have changed."""
    edits: dict[str, dict[str, Any]] = {}
    move_of = moves_of(contents, Change(before))
    for found in statements(before):
        if (is_picked or found.row.role is Role.COUNT) and (moves := found.moves(move_of)):
            edits.setdefault(found.owner, {})[found.key] = found.after(moves)
    return with_edits(contents, edits)


def _transposed(found: Statement, owner: Owner, orders: Mapping[str, Shape]) -> Any:
    """Return a value of which readers will find the same axes as before, or else None."""
    axes = [{(n, orders[n].index(a) if n in orders else a) for n, a in own} for own in found.axes]
    numbers, role = numbers_in(found.value), found.row.role
    if role in (Role.EXTENT, Role.IDENTITY) or (role is Role.COUNT and len(numbers) == 1):
        return found.value
    candidates = [(found.value, axes)]
    if len(numbers) == len(axes) and all(axes):
        order = tuple(sorted(range(len(axes)), key=lambda number: min(axes[number])))
        candidates.append((like(found.value, permuted(numbers, order)), [*permuted(axes, order)]))
    for value, meant in candidates:
        if list(map(set, found.row.axes(owner, found.key, value))) == meant:
            return value
    return None


ATTRIBUTES = Convention(update=_update)
