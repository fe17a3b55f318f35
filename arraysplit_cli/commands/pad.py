"""`pad`: one source, and one output that overhangs it."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from arraysplit_cli.commands.outputs import for_target, lay_out
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.single_output import plan_file, write_file
from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.cf.coordinates import dependents
from arraysplit_cli.conventions.dimensions import check_multiples, find_dimensions
from arraysplit_cli.dataset.source import open_one, with_place
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.partition import Cut, Partition, largest_shape
from arraysplit_cli.plan.boundary import Pair
from arraysplit_cli.plan.padding import Padding

_MAX_BYTES = 2**63 - 2**32


class Amount(NamedTuple):
    """Exactly one is given, with one entry for all axes or one for each."""

    widths: Sequence[Pair] = ()
    to: Sequence[int] = ()
    multiple_of: Sequence[int] = ()

    @property
    def given(self) -> int:
        return len(self.widths or self.to or self.multiple_of)

    def for_lengths(self, lengths: Sequence[int]) -> list[Pair]:
        given = self.given
        if given not in (1, len(lengths)):
            raise UsageError(
                f"{given} amounts were given for the {len(lengths)} axes {tuple(lengths)}. "
                "Give one, or one for each, or choose axes with --axis."
            )
        times = len(lengths) // given
        if self.widths:
            return list(self.widths) * times
        if self.multiple_of:
            return [
                (0, -n % step)
                for n, step in zip(lengths, list(self.multiple_of) * times, strict=True)
            ]
        targets = [
            n if to == -1 else to for n, to in zip(lengths, list(self.to) * times, strict=True)
        ]
        if any(to < n for n, to in zip(lengths, targets, strict=True)):
            raise Refusal(
                f"--to {tuple(targets)} is smaller than {tuple(lengths)}, and pad never crops."
            )
        return [(0, to - n) for n, to in zip(lengths, targets, strict=True)]


def pad(
    path: str,
    axes: Sequence[Axis] | None,
    amount: Amount,
    padding: Padding,
    settings: Settings,
    observer: Observer,
) -> Report:
    choice, warn = settings.recipe.choice._replace(needs=("pad",)), observer.warn
    dataset = open_one(
        path, settings.recipe._replace(choice=choice), axes or (), warn, are_new=bool(axes)
    )
    with about(dataset.label):
        format = settings.target.format_for(dataset.contents.format)
        dataset = dataset if settings.target.is_ome else with_place(dataset, format)
        contents = dataset.contents
        if axes is None:
            axes = _all_axes(contents, choice.copies)
            if contents.format == "tiff" and amount.given == 1:  # Nobody means to add bands.
                dims = max((image.dims for image in contents.arrays), key=len)
                axes = [dim or n for n, dim in enumerate(dims) if dim not in ("c", "s")] or axes
        dimensions = find_dimensions(contents, axes, choice.copies) if axes else []
        widths = amount.for_lengths([d.length for d in dimensions]) if dimensions else []
    dataset, ordered = for_target(dataset, dimensions, settings.target)
    with about(dataset.label):
        contents, pads = dataset.contents, list(zip(ordered, widths, strict=True))
        for dimension, (before, _) in pads:
            check_multiples(dimension, [-before], "the pad's start", "Give such a --width")
        cuts = [Cut(d.name, [0, d.length], own, d.length if any(own) else None) for d, own in pads]
        (partition := Partition.of(contents, ordered, cuts)).check(contents)
        laid = lay_out(dataset, partition, padding)
        for variable in laid.dataset.contents.variables:
            shape = largest_shape(laid.partition.tiling(variable, [variable.layout]))
            if max(prod(shape) * variable.dtype.itemsize, *shape, 0) > _MAX_BYTES:
                raise Refusal(f"the shape {shape} is past the limit of 2^63 bytes.")
    padded = [dimension for dimension, own in pads if any(own)]
    indices = [range(-own[0], d.length + own[1]) for d, own in pads if any(own)]
    held = {str(d.name): own for d, own in zip(padded, indices, strict=True)}
    change = dataset.change(padded, warn)._replace(held=held, indices=indices)
    job = plan_file(laid, change, settings, dataset.label)
    return write_file(job, dataset, settings, observer)


def _all_axes(contents: Contents, copies: Sequence[str]) -> list[Axis]:
    if contents.schema:
        return list(range(len(contents.schema.axes) or 1))
    silent = dependents(contents) | matching(contents, copies, "--copy")
    voters = [array for array in contents.arrays if array.name not in silent] or contents.arrays
    return list(range(max(len(variable.shape) for variable in voters)))
