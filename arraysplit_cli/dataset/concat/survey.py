"""Going through the listed inputs of a join, and making them mean the same by their values."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli import formats, room
from arraysplit_cli.conventions.array_choice import ArrayChoice, matching, present_and_absent
from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.agreement import Agreement, disagreement, form_of
from arraysplit_cli.conventions.cf.casts import cast_dtypes, casted
from arraysplit_cli.conventions.cf.coordinates import bounds_of, counts_time, is_duration
from arraysplit_cli.conventions.cf.packing import Recoded
from arraysplit_cli.conventions.cf.reconciling import widened, with_one_mask
from arraysplit_cli.conventions.dimensions import may_be_short
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset, is_bare, updated
from arraysplit_cli.dataset.cast import cast_checks
from arraysplit_cli.dataset.concat import Grid
from arraysplit_cli.dataset.concat.counterparts import DescribedInput, counterparts
from arraysplit_cli.dataset.files import choose, describe
from arraysplit_cli.errors import Refusal, about, naming
from arraysplit_cli.formats import fetched_ahead
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import Box, Shape, halved_to, resized
from arraysplit_cli.model.contents import Attachment, Contents, Variable, Warn
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.layout import DType, Order, Values, has_order
from arraysplit_cli.model.transforms import Transform, transform
from arraysplit_cli.partition import Partition

_BLOCK = 2**16


class _Form(NamedTuple):
    """One way in which the inputs store an array."""

    path: str
    """This is the first input that stores it so."""
    variable: Variable
    steps: Transform = ()

    def then(self, recoded: Recoded) -> "_Form":
        return _Form(self.path, recoded[0], self.steps + recoded[1])


def _described(paths: Sequence[str], choice: ArrayChoice, warn: Warn) -> Iterator[Contents]:
    """Yield the chosen arrays of each file. An array may be left out as only some have it, so a
    pattern of --exclude need match in only one."""
    plain = ArrayChoice(raw=choice.raw, offsets=choice.offsets, members=choice.members)
    first, facts, unmatched = None, None, None
    for path in room.measured(fetched_ahead(paths), len(paths), f"a join of {len(paths):,} inputs"):
        contents = describe(path, choice.raw)
        is_lone = len(contents.variables) == 1 and not contents.variables[0].name
        own = (plain if is_lone else choice)._replace(facts=facts or {}, dims=choice.dims)
        if own.excludes:
            present, absent = present_and_absent(contents, own.excludes)
            unmatched = absent if unmatched is None else absent & unmatched
            own = own._replace(excludes=present)
        if paths[1:] or choice.datasets:
            contents = replace(contents, is_share=False)
        contents = choose(path, contents, own, warn)
        first = first or contents
        facts = contents.schema.facts if facts is None and contents.schema else facts
        yield contents
    if first and unmatched:
        with about(paths[0]):
            matching(first, sorted(unmatched), "--exclude")


class Survey:
    """What is known of all inputs. Those that are alike share it, as there may be a million."""

    def __init__(
        self, paths: Sequence[str], recipe: Recipe, warn: Warn, described: Sequence[Contents] = ()
    ) -> None:
        """The files are looked at, unless they are `described` already."""
        self.recipe, self.joining, self.warn = recipe, recipe.joining or Joining(), warn
        self.declared: list[tuple[str, Contents]] = []
        """These inputs have a schema. Only files of members keep their variables here."""
        self.choice = recipe.choice._replace(
            may_lack_members=bool(recipe.choice.members and paths[1:]),
            has_axis=recipe.choice.has_axis or bool(self.joining.axes),
        )
        self.gaps: set[str] = set()
        """No input has some of the values of these elements."""
        self.lacking: dict[str, set[int]] = {}
        """The inputs with these numbers have nothing for this array."""
        self._blank: dict[str, set[int]] = {}
        """These inputs do not store this mask, as none of their values is missing."""
        self._longest: dict[str, int] = {}
        inputs = self._inputs(paths, iter(described or _described(paths, self.choice, warn)))
        self.contents = self.first = first = (start := next(inputs)).contents
        """This is the first input without any members, as it is reconciled and as it was."""
        if first.schema.problem and (self.joining.stack or paths[1:]):
            raise Refusal(f"{paths[0]}: {first.schema.problem}")
        self._depends, self._unread = list[str](), dict[str, None]()
        self.grid = Grid([variable.name for variable in first.variables])
        self.paths, self.numbers = self.grid.paths, self.grid.numbers
        self.shapes: list[tuple[Shape, ...]] = []
        """Each input has a shape for each variable."""
        self._form_numbers: list[tuple[int, ...]] = []
        self._forms: list[list[_Form]] = [[] for _ in first.variables]
        self._orders: dict[int, Order] = {}
        self._formats: set[str] = set()
        self._attachments: list[Attachment] = []
        self.lost_ranges: set[str] = set()
        """The inputs give these arrays' ranges in different terms, or some of them is left out."""
        self.attributes = None
        if not is_bare(first):
            from arraysplit_cli.conventions.attributes.joined import JoinedAttributes

            self.attributes = JoinedAttributes(first)
        self._bounds = {
            index: [self.numbers[name] for name in bounds_of(variable, self.numbers.keys())]
            for index, variable in enumerate(first.variables)
            if counts_time(variable) or is_duration(variable)
        }
        known: list[dict[Hashable, int]] = [{} for _ in first.variables]
        for path, own in zip(paths, chain([start], inputs), strict=True):
            self._add(path, own, known)

    def _inputs(
        self, paths: Sequence[str], described: Iterator[Contents]
    ) -> Iterator[DescribedInput]:
        first = next(described)
        inputs: Iterable[DescribedInput] = map(DescribedInput, chain([first], described))
        if paths[1:] and "--match" in first.schema.allows:  # Any input may change a column's form.
            from arraysplit_cli.dataset.concat.anndata.uneven import made_alike

            recipe = self.recipe._replace(choice=self.choice)
            inputs, self.gaps = made_alike(paths, [first, *described], recipe, self.warn)
        for path, own in zip(paths, inputs, strict=True):
            contents = own.contents
            if contents.schema:
                kept = contents if self.choice.members else replace(contents, variables=())
                self.declared.append((path, kept))
            if self.choice.members:
                from arraysplit_cli.conventions.members import with_members

                own = DescribedInput(with_members(contents, ()))
            yield own

    def _add(self, path: str, own: DescribedInput, known: list[dict[Hashable, int]]) -> None:
        contents, first_path = own.contents, self.paths[0] if self.paths else path
        found, masks = counterparts(first_path, self.first, path, own, self.choice)
        for mask in masks:
            self._blank.setdefault(mask, set()).add(len(self.paths))
        for index, name in enumerate(self.numbers) if own.lacking or own.stored else ():
            if (theirs := found[index].name) in own.lacking:
                self.lacking.setdefault(name, set()).add(len(self.paths))
            elif stored := own.stored.get(theirs, theirs):
                found[index] = replace(found[index], name=stored)
            else:
                self._blank.setdefault(name, set()).add(len(self.paths))
        keys, numbers = list(map(form_of, found)), []
        in_file, steps = list(found), dict[int, Transform]()
        for index, variable in enumerate(found) if own.decoded else ():
            if variable.name in own.decoded:
                in_file[index], step, longest = own.decoded[variable.name]
                self._longest[variable.name] = max(self._longest.get(variable.name, 0), longest)
                keys[index], steps[index] = (keys[index], step), (step,)
        for time, bounds in self._bounds.items():
            for index in bounds:  # Bounds take the units of their time.
                keys[index] = keys[index], keys[time]
        for index, (variable, key) in enumerate(zip(found, keys, strict=True)):
            if key not in known[index]:
                known[index][key] = len(known[index])
                self._forms[index].append(_Form(path, variable, steps.get(index, ())))
            numbers.append(number := known[index][key])
            if variable.name in own.lacking:  # Messages name the input that lent it this form.
                lender = own.lacking[variable.name]
                self._forms[index][number] = self._forms[index][number]._replace(path=lender)
            if has_order(variable.shape):
                self._orders.setdefault(index, variable.storage.order)
        self.grid.add(path, contents.format, dict(zip(self.numbers, in_file, strict=True)))
        self.shapes.append(self.grid.shared(tuple(variable.shape for variable in found)))
        self._form_numbers.append(self.grid.shared(tuple(numbers)))
        if self.attributes:
            self.attributes.add(path, contents, found)
        self._depends += contents.depends
        self._attachments += contents.attachments
        self._formats.add(contents.format)
        self._unread |= dict.fromkeys(contents.unread)
        # Only the first input lends its links and the like.
        self._unread |= dict.fromkeys(e for e in contents.extras if e not in self.contents.extras)

    def check_shapes(
        self, dimensions: Sequence[Dimension], more: Mapping[str, Sequence[int]] = {}
    ) -> None:
        """Refuse inputs that differ on any axis but those of the dimensions, and `more` by name."""
        variables, paths = self.contents.variables, self.paths
        for shapes in dict.fromkeys(self.shapes):
            for ours, shape in zip(variables, shapes, strict=True):
                free = {*(d.axis(ours.name) for d in dimensions), *more.get(ours.name, ())}
                pairs = enumerate(zip(ours.shape, shape, strict=False))
                differs = any(a != b and axis not in free for axis, (a, b) in pairs)
                if ours.has_values and (differs or len(shape) != len(ours.shape)):
                    path = paths[self.shapes.index(shapes)]
                    raise disagreement(paths[0], path, ours, "shape", ours.shape, shape)

    def lengths(self, dimension: Dimension, axis: object) -> list[int]:
        """Return each input's length on a dimension, which the user called `axis`."""
        variables, found = self.contents.variables, {}
        members = [(self.numbers[name], own.axis) for name, own in dimension.bindings.items()]
        members = [member for member in members if variables[member[0]].has_values] or members
        for shapes in dict.fromkeys(self.shapes):
            lengths = {shapes[index][place] for index, place in members}
            found[shapes] = longest = max(lengths)
            if any(
                shapes[i][a] < longest and not may_be_short(variables[i], a) for i, a in members
            ):
                raise Refusal(
                    f"{self.paths[self.shapes.index(shapes)]}: its arrays disagree on the "
                    f"length of axis {axis}: {sorted(lengths)}."
                )
        return [found[shapes] for shapes in self.shapes]

    def advances(self, lengths: Sequence[int]) -> list[int]:
        """Return how far the next input begins after each, and then the last one's length."""
        return [length - 2 * self.joining.trim for length in lengths[:-1]] + [lengths[-1]]

    def lengths_of(self, name: str, axis: int) -> list[int]:
        return [shapes[self.numbers[name]][axis] for shapes in self.shapes]

    @contextmanager
    def opened(self, number: int) -> Iterator[Callable[[int], Iterator[Values]]]:
        """Give what yields one input's values of a variable, as far as they are reconciled."""
        path, kind = self.paths[number], self.grid.cells[number]
        assert kind is not None

        def blocks(index: int) -> Iterator[Values]:
            form, shape = self._form_of(number, index), self.shapes[number][index]
            block = (*halved_to(shape, _BLOCK)[:1], *(max(n, 1) for n in shape[1:]))
            array = store.array(kind.names[index])
            for box in Box.of(shape).tiles(block):
                array.read(box, values := np.empty(box.shape, array.layout.dtype))
                if steps := form.steps:
                    transform(steps, values, values := np.empty(values.shape, form.variable.dtype))
                yield values

        with naming(path, "read"), formats.load(kind.format).open(path) as store:
            yield blocks

    def holders(self, name: str) -> list[int]:
        return [n for n in range(len(self.paths)) if n not in self.lacking.get(name, ())]

    def blocks(self, number: int, index: int) -> Iterator[Values]:
        with self.opened(number) as blocks:
            yield from blocks(index)

    def items(self, number: int, name: str) -> Iterator[Any]:
        """Yield the elements of an input's array, with text as text."""
        is_lacking = number in self.lacking.get(name, ())
        for block in () if is_lacking else self.blocks(number, self.numbers[name]):
            yield from (
                map(string_text, block.tolist()) if block.dtype.kind in "OS" else block.tolist()
            )

    def _form_of(self, number: int, index: int) -> _Form:
        return self._forms[index][self._form_numbers[number][index]]

    def reconcile(self, skipped: Container[str] = ()) -> None:
        """Make all forms of each array one, or refuse by the attribute in which they differ."""
        with about(self.paths[0]):
            dtypes = cast_dtypes(
                self.contents, () if self.recipe.choice.members else self.recipe.subset.casts
            )
        variables = list(self.contents.variables)
        varied = [i for i, forms in enumerate(self._forms) if forms[1:] and variables[i].has_values]
        varied = [index for index in varied if variables[index].name not in skipped]
        for time in set(varied) & self._bounds.keys():
            self._put_on_one_clock([time, *self._bounds[time]])
        for index in varied:
            self._reconcile(index, dtypes.get(variables[index].name))
            # The first input may store the array under another name.
            variables[index] = replace(self._forms[index][0].variable, name=variables[index].name)
        for index, order in self._orders.items():
            storage = variables[index].storage._replace(order=order)
            variables[index] = replace(variables[index], storage=storage)
        self.contents = replace(self.contents, variables=tuple(variables))

    def _reconcile(self, index: int, dtype: DType | None) -> None:
        forms, unpacks = self._forms[index], bool(self.recipe.subset.unpack)
        checks = cast_checks(self.recipe)
        if unpacks:
            forms = [form.then(packing.unpacked(form.variable)) for form in forms]
        if dtype is not None:
            forms = [form.then(casted(form.variable, dtype, checks)) for form in forms]
        # netCDF-3 is big-endian whether its user likes it or not.
        wide = widened([f.variable for f in forms], unpacks, "netcdf3" in self._formats)
        masked = with_one_mask(wide, refills=unpacks or dtype is not None)
        forms = [form.then(recoded) for form, recoded in zip(forms, masked, strict=True)]
        agreed = Agreement(advises=True)
        for form in forms:
            agreed.add(form.path, form.variable)
        if any(form.steps for form in forms):
            self.lost_ranges.add(self.contents.variables[index].name)
        self._forms[index] = forms

    def _put_on_one_clock(self, indices: Sequence[int]) -> None:
        """`indices` are those of a time and its bounds."""
        from arraysplit_cli.conventions.cf import rebasing

        forms = self._forms[indices[0]]
        if not (clocks := rebasing.differing_clocks([form.variable for form in forms])):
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
                clock = rebasing.clock_or_none(form.variable)
                clock = clock or clocks[self._form_numbers[numbers[0]][indices[0]]]
                timed.append(
                    rebasing.Timed(form.variable, clock, partial(self._all_blocks, numbers, index))
                )
            arrays.append(timed)
        for index, recoded in zip(indices, rebasing.rebased(arrays, self.warn), strict=True):
            self._forms[index] = list(map(_Form.then, self._forms[index], recoded))

    def _all_blocks(self, numbers: Sequence[int], index: int) -> Iterator[Values]:
        return (block for number in numbers for block in self.blocks(number, index))

    def concat(
        self, contents: Contents, partition: Partition, order: Sequence[int | None] | None = None
    ) -> Dataset:
        transforms = {
            name: [self._form_of(number, index).steps for number in range(len(self.paths))]
            for name, index in self.numbers.items()
            if any(form.steps for form in self._forms[index])
        }
        contents = replace(
            contents, unread=tuple(self._unread), attachments=tuple(self._attachments)
        )
        depends = self._depends if order is None else [*self._depends, *self.paths]
        dataset = self.grid.concat(contents, partition, order, transforms)
        arrays = dict(dataset.arrays)
        for name in self.lacking.keys() | self._blank.keys():
            lacking, blank = (own.get(name, set()) for own in (self.lacking, self._blank))
            arrays[name] = arrays[name].with_tiles(lacking=lacking, blank=blank, is_plain=False)
        for name, longest in self._longest.items():
            arrays[name] = arrays[name].with_tiles(longest_decoded=longest)
        return replace(dataset, arrays=arrays, recipe=self.recipe, depends=depends)

    def tiled(self, partition: Partition, cells: Sequence[int | None]) -> Dataset:
        """Return the inputs in the cells of a grid. They get back any axes that it squeezed."""

        def whole(variable: Variable) -> Variable:
            if dropped := partition.dropped(variable):
                kept, rank = count(), len(variable.shape) + len(dropped)
                order = tuple(None if axis in dropped else next(kept) for axis in range(rank))
                variable = variable.with_axes(order)
            axes, lengths = partition.axes[variable.name], (cut.length for cut in partition.cuts)
            return replace(variable, shape=resized(variable.shape, axes, lengths))

        variables = tuple(map(whole, self.contents.variables))
        return self.concat(replace(self.contents, variables=variables), partition, cells)

    def _advances_of(self, name: str, axis: int) -> list[int]:
        return self.advances(self.lengths_of(name, axis))

    def change(self, dimensions: Sequence[Dimension]) -> Change:
        """Return the change that the first input goes through."""
        whole = self.declared[0][1] if self.choice.members else self.first
        first = replace(Dataset.of_file(self.paths[0], whole), recipe=self.recipe)
        return first.change(dimensions, self.warn)

    def with_true_attributes(
        self, dataset: Dataset, change: Change, cells: Sequence[int | None] | None = None
    ) -> Dataset:
        """Return the joined dataset, with attributes that hold for all of it."""
        change = change._replace(inputs=self.declared, choice=self.choice)
        change = change if self.paths[1:] else change._replace(dimensions=())
        with about(self.paths[0]) if not self.declared else nullcontext():
            contents = updated(dataset.contents, change)
        if self.attributes:
            self.attributes.forget_ranges(self.lost_ranges)
            contents = self.attributes.settled(contents, change, self._advances_of, cells)
        return replace(dataset, contents=contents).as_opened()
