"""Going through the listed inputs of a join, and making them mean the same by their values."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import (
    ArrayChoice,
    cast_dtypes,
    matching,
    present_and_absent,
)
from arraysplit_cli.conventions.attributes import DifferingAttributes
from arraysplit_cli.conventions.cf import agreement, packing
from arraysplit_cli.conventions.cf.agreement import Agreement, disagreement, form_of
from arraysplit_cli.conventions.cf.coordinates import bounds_of, counts_time
from arraysplit_cli.conventions.cf.extent import JoinedExtent
from arraysplit_cli.conventions.cf.packing import Recoded
from arraysplit_cli.conventions.dimensions import may_be_short
from arraysplit_cli.errors import Refusal, about, list_text, naming
from arraysplit_cli.formats import fetched_ahead
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.probe import blocks_of
from arraysplit_cli.jobs.settings import Joining, Subset
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.box import Shape, halved_to
from arraysplit_cli.model.contents import LONE_NAME, Contents, Variable, Warn
from arraysplit_cli.model.layout import DType, Order, Values, has_order
from arraysplit_cli.model.transforms import Transform, transform
from arraysplit_cli.partition import Dimension, Partition

if TYPE_CHECKING:
    from arraysplit_cli.model.ties import TiedInput

_BLOCK = 2**16


class _Form(NamedTuple):
    """One way in which the inputs store an array."""

    path: str
    """This is the first input that stores it so."""
    variable: Variable
    steps: Transform = ()

    def then(self, recoded: Recoded) -> "_Form":
        return _Form(self.path, recoded[0], self.steps + recoded[1])


class Survey:
    """What is known of all inputs. Those that are alike share it, as there may be a million."""

    def __init__(self, paths: Sequence[str], stack: bool, choice: ArrayChoice, warn: Warn) -> None:
        self.tied: list[TiedInput] = []
        self.with_members: list[Contents] = []
        """The survey itself is of what these inputs have outside their members."""
        choice = choice._replace(may_lack_members=bool(choice.members and paths[1:]))
        self._choice, self._unread = choice, dict[str, None]()
        self._absent: set[str] | None = None
        """So far, no input has an array for these patterns of --exclude."""
        self.contents = first = self._describe(paths[0], choice, warn)
        if first.ties and first.ties.problem and (stack or paths[1:]):
            raise Refusal(f"{paths[0]}: {first.ties.problem}")
        self.warn, self.depends, self.extent = warn, list[str](), JoinedExtent()
        self.inputs = Inputs([variable.name for variable in first.variables])
        self.shapes: list[tuple[Shape, ...]] = []
        """Each input has a shape for each variable."""
        self._form_numbers: list[tuple[int, ...]] = []
        self._forms: list[list[_Form]] = [[] for _ in first.variables]
        self._orders: dict[int, Order] = {}
        self._formats: set[str] = set()
        self._differing = DifferingAttributes(first)
        places = {name: index for index, name in enumerate(self.inputs.names)}
        self._bounds = {
            index: [places[name] for name in bounds_of(variable, places.keys())]
            for index, variable in enumerate(first.variables)
            if counts_time(variable)
        }
        known: list[dict[Hashable, int]] = [{} for _ in first.variables]
        for number, path in enumerate(fetched_ahead(paths)):
            self._add(path, self._describe(path, choice, warn) if number else first, known)
        if self._absent:
            with about(paths[0]):
                matching(first, sorted(self._absent), "--exclude")

    def _describe(self, path: str, choice: ArrayChoice, warn: Warn) -> Contents:
        sources.check_raw(choice, path, contents := sources.describe(path, choice.raw))
        is_lone = len(contents.variables) == 1 and not contents.variables[0].name
        plain = ArrayChoice(offsets=choice.offsets, members=choice.members)
        if choice.excludes and not is_lone:  # An array may be left out as only some have it.
            present, absent = present_and_absent(contents, choice.excludes)
            self._absent = absent if self._absent is None else absent & self._absent
            choice = choice._replace(excludes=present)
        contents = sources.choose(path, contents, plain if is_lone else choice, warn)
        if contents.ties:
            from arraysplit_cli.conventions.members import with_members
            from arraysplit_cli.model.ties import TiedInput

            self.tied.append(TiedInput(path, contents.ties, contents.groups))
            if choice.members:
                self.with_members.append(contents)
                contents = with_members(contents, contents.ties.members, ())
        return contents

    def _add(self, path: str, contents: Contents, known: list[dict[Hashable, int]]) -> None:
        first_path = self.inputs.paths[0] if self.inputs.paths else path
        found = _counterparts(first_path, self.contents, path, contents, self.warn)
        keys, numbers = list(map(form_of, found)), []
        for time, bounds in self._bounds.items():
            for index in bounds:  # Bounds take the units of their time.
                keys[index] = keys[index], keys[time]
        for index, (variable, key) in enumerate(zip(found, keys, strict=True)):
            if key not in known[index]:
                known[index][key] = len(known[index])
                self._forms[index].append(_Form(path, variable))
            numbers.append(known[index][key])
            if has_order(variable.shape):
                self._orders.setdefault(index, variable.storage.order)
        self.inputs.add(path, contents.format, found)
        self.shapes.append(self.inputs.shared(tuple(variable.shape for variable in found)))
        self._form_numbers.append(self.inputs.shared(tuple(numbers)))
        self.extent.add(contents, self.inputs.names, found)
        if contents is not self.contents:
            self._differing.add(contents, found)
        self.depends += contents.depends
        self._formats.add(contents.format)
        self._unread |= dict.fromkeys(contents.unread)
        # Only the first input lends its links and the like.
        self._unread |= dict.fromkeys(e for e in contents.extras if e not in self.contents.extras)

    def check_shapes(
        self, dimensions: Sequence[Dimension], more: Mapping[str, Sequence[int]] = {}
    ) -> None:
        """Refuse inputs that differ on any axis but those of the dimensions, and `more` by name."""
        variables, paths = self.contents.variables, self.inputs.paths
        for shapes in dict.fromkeys(self.shapes):
            for index, (ours, shape) in enumerate(zip(variables, shapes, strict=True)):
                free = {*(d.axes[index] for d in dimensions), *more.get(ours.name, ())}
                pairs = enumerate(zip(ours.shape, shape, strict=False))
                differs = any(a != b and axis not in free for axis, (a, b) in pairs)
                if ours.has_values and (differs or len(shape) != len(ours.shape)):
                    path = paths[self.shapes.index(shapes)]
                    raise disagreement(paths[0], path, ours, "shape", ours.shape, shape)

    def lengths(self, members: Sequence[tuple[int, int]], axis: object) -> list[int]:
        """Return each input's length on the dimension that these variables have on these axes."""
        variables, found = self.contents.variables, {}
        members = [member for member in members if variables[member[0]].has_values] or members
        for shapes in dict.fromkeys(self.shapes):
            lengths = {shapes[index][place] for index, place in members}
            found[shapes] = longest = max(lengths)
            if any(
                shapes[i][a] < longest and not may_be_short(variables[i], a) for i, a in members
            ):
                raise Refusal(
                    f"{self.inputs.paths[self.shapes.index(shapes)]}: its arrays disagree on the "
                    f"length of axis {axis}: {sorted(lengths)}."
                )
        return [found[shapes] for shapes in self.shapes]

    @contextmanager
    def opened(self, number: int) -> Iterator[Callable[[int], Iterator[Values]]]:
        """Give what yields one input's values of a variable, as far as they are reconciled."""
        path, kind = self.inputs.paths[number], self.inputs.kinds[number]
        assert kind is not None

        def blocks(index: int) -> Iterator[Values]:
            form, shape = self._form_of(number, index), self.shapes[number][index]
            block = (*halved_to(shape, _BLOCK)[:1], *(max(n, 1) for n in shape[1:]))
            for values in blocks_of(store.array(kind.names[index]), block):
                if steps := form.steps:
                    transform(steps, values, values := np.empty(values.shape, form.variable.dtype))
                yield values

        with naming(path, "read"), formats.load(kind.format).open(path) as store:
            yield blocks

    def blocks(self, number: int, index: int) -> Iterator[Values]:
        with self.opened(number) as blocks:
            yield from blocks(index)

    def _form_of(self, number: int, index: int) -> _Form:
        return self._forms[index][self._form_numbers[number][index]]

    def reconciled(self, subset: Subset, skipped: Container[str] = ()) -> Self:
        """Make all forms of each array one, or refuse by the attribute in which they differ."""
        with about(self.inputs.paths[0]):
            dtypes = cast_dtypes(self.contents, () if self.with_members else subset.casts)
        variables = list(self.contents.variables)
        varied = [i for i, forms in enumerate(self._forms) if forms[1:] and variables[i].has_values]
        varied = [index for index in varied if variables[index].name not in skipped]
        for time in set(varied) & self._bounds.keys():
            self._put_on_one_clock([time, *self._bounds[time]])
        for index in varied:
            self._reconcile(index, subset, dtypes.get(variables[index].name))
            variables[index] = self._forms[index][0].variable
        for index, order in self._orders.items():
            storage = variables[index].storage._replace(order=order)
            variables[index] = replace(variables[index], storage=storage)
        self.contents = replace(self.contents, variables=tuple(variables))
        return self

    def _reconcile(self, index: int, subset: Subset, dtype: DType | None) -> None:
        forms, unpacks = self._forms[index], subset.unpack
        checks = subset.cast_checks(self._choice)
        if unpacks:
            forms = [form.then(packing.unpacked(form.variable)) for form in forms]
        if dtype is not None:
            forms = [
                form.then(packing.casted(form.variable, dtype, checks, self.warn)) for form in forms
            ]
        # netCDF-3 is big-endian whether its user likes it or not.
        wide = agreement.widened([f.variable for f in forms], unpacks, "netcdf3" in self._formats)
        masked = agreement.with_one_mask(wide, refills=unpacks or dtype is not None)
        forms = [form.then(recoded) for form, recoded in zip(forms, masked, strict=True)]
        agreed = Agreement(advises=True)
        for form in forms:
            agreed.add(form.path, form.variable)
        if any(form.steps for form in forms):
            self.extent.forget(self.inputs.names[index])
        self._forms[index] = forms

    def _put_on_one_clock(self, indices: Sequence[int]) -> None:
        """`indices` are those of a time and its bounds."""
        from arraysplit_cli.conventions.cf import rebasing

        clocks = [rebasing.clock_or_none(form.variable) for form in self._forms[indices[0]]]
        first = clocks[0]
        if not first or not all(
            clock and rebasing.are_convertible(first, clock) for clock in clocks
        ):
            return  # The check of their agreement says in what they differ.
        forms = self._forms[indices[0]]
        dtypes = {form.variable.dtype.newbyteorder("<") for form in forms}
        if len(set(map(repr, clocks))) == len(dtypes) == 1:
            return
        arrays = []
        for index in indices:
            users: dict[int, list[int]] = {}
            for number, own in enumerate(self._form_numbers):
                users.setdefault(own[index], []).append(number)
            forms = self._forms[index] = [
                f.then(packing.unpacked(f.variable)) for f in self._forms[index]
            ]
            timed = []
            for form, numbers in zip(forms, users.values(), strict=True):
                clock = (
                    rebasing.clock_or_none(form.variable) if counts_time(form.variable) else None
                )
                clock = clock or clocks[self._form_numbers[numbers[0]][indices[0]]]
                assert clock is not None
                timed.append(
                    rebasing.Timed(form.variable, clock, partial(self._all_blocks, numbers, index))
                )
            arrays.append(timed)
        for index, recoded in zip(indices, rebasing.rebased(arrays, self.warn), strict=True):
            self._forms[index] = list(map(_Form.then, self._forms[index], recoded))

    def _all_blocks(self, numbers: Sequence[int], index: int) -> Iterator[Values]:
        return (block for number in numbers for block in self.blocks(number, index))

    def source(
        self,
        contents: Contents,
        partition: Partition,
        joining: Joining,
        cells: Sequence[int | None] | None = None,
    ) -> Source:
        """`cells` has the input that lies in each cell of the grid, if not as they are listed."""
        if names := list_text(self._differing.kept_in(contents)):
            self.warn(f"the inputs differ in these attributes, which are as in the first: {names}.")
        numbers = range(len(self.shapes)) if cells is None else cells
        transforms = {
            name: [() if n is None else self._form_of(n, index).steps for n in numbers]
            for index, name in enumerate(self.inputs.names)
            if any(form.steps for form in self._forms[index])
        }
        inputs = self.inputs if cells is None else self.inputs.rearranged(cells)
        depends = self.depends if cells is None else [*self.depends, *self.inputs.paths]
        contents = replace(contents, unread=tuple(self._unread))
        source = Source(self.inputs.paths[0], contents, depends, inputs, partition)
        return replace(source, transforms=transforms, tolerance=joining.tolerance)


def _counterparts(
    first_path: str, first: Contents, path: str, contents: Contents, warn: Warn
) -> list[Variable]:
    """Lone arrays match whatever their names; others must have the same."""
    if len(first.variables) == len(contents.variables) == 1:
        ours, theirs = first.variables[0].name, contents.variables[0].name
        if ours != theirs and {ours, theirs}.isdisjoint(("", LONE_NAME)):
            warn(f"an array called {theirs} is joined to {ours} of {first_path}, under that name.")
        return list(contents.variables)
    indexes = (each.ties.indexes.values() if each.ties else () for each in (contents, first))
    renamed = dict(zip(*indexes, strict=False))  # An index may go by any name.
    by_name = {renamed.get(v.name, v.name): v for v in contents.variables}
    if odd := {v.name for v in first.arrays} ^ {n for n, v in by_name.items() if v.has_values}:
        for name in sorted(odd & {*first.groups, *contents.groups}):
            array, group = (path, first_path) if name in first.groups else (first_path, path)
            raise Refusal(
                f"{name} is one array in {array} and a group in {group}, as a sparse matrix or a "
                f"column with categories is. Save both alike, or use --exclude {name}."
            )
        raise Refusal(
            f"of {first_path} and {path}, only one has {list_text(sorted(odd))}. "
            "Choose with --dataset or --exclude."
        )
    return [by_name.get(variable.name, variable) for variable in first.variables]
