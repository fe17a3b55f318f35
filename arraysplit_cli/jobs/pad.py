"""`pad`: one source, and one output that overhangs it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.cf.coordinates import dependents
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.probe import warn_of_suspicions
from arraysplit_cli.jobs.settings import Report, Settings
from arraysplit_cli.jobs.single_output import output_place, write_single_output
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.suffixes import check_suffix
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.tiling import Spans, Tiling
from arraysplit_cli.partition import Axis, Dimension, check_complete
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Pair
from arraysplit_cli.plan.padding import Padding

if TYPE_CHECKING:
    from arraysplit_cli.model.ties import Ties

_MAX_BYTES = 2**63 - 2**32


class Amount(NamedTuple):
    """Exactly one is given, with one entry for all axes or one for each."""

    widths: Sequence[Pair] = ()
    to: Sequence[int] = ()
    multiple_of: Sequence[int] = ()

    def for_lengths(self, lengths: Sequence[int]) -> list[Pair]:
        given = len(self.widths or self.to or self.multiple_of)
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
    output: str,
    axes: Sequence[Axis] | None,
    amount: Amount,
    padding: Padding,
    settings: Settings,
    observer: Observer,
) -> Report:
    folder, name = output_place(output)
    source = Source.of_file(path, settings.choice._replace(needs=("pad",)), observer.warn)
    contents, planner = source.contents, SourcePlanner(source, padding, observer.warn)
    with about(path):
        copies = settings.choice.copies
        axes = _all_axes(contents, copies) if axes is None else axes
        dimensions = find_dimensions(contents, axes, copies) if axes else []
        widths = amount.for_lengths([d.length for d in dimensions]) if dimensions else []
        places = {v.name: [d.axes[i] for d in dimensions] for i, v in enumerate(contents.variables)}

        grows = [d for d, width in zip(dimensions, widths, strict=True) if any(width)]
        warn_of_suspicions(source, grows, any(before for before, _ in widths), observer.warn)

        def padded(name: str, layout: Layout) -> Tiling:
            pads = zip(places[name], widths, dimensions, strict=True)
            return _padded(planner.variables[name], layout, pads, contents.ties)

        def make_plan(wanted: Variable, stored: Variable) -> Plan:
            outputs = padded(wanted.name, stored.layout)
            return planner.plan(wanted.name, outputs, places[wanted.name])

        def grown(variable: Variable) -> Variable:
            return replace(variable, shape=padded(variable.name, variable.layout).extent.shape)

        changed = {
            name: [a for a, width in zip(own, widths, strict=True) if a is not None and any(width)]
            for name, own in places.items()
        }
        wanted = planner.with_true_metadata(changed, lambda v, axis: grown(v).shape[axis])
        wanted = replace(wanted, variables=tuple(map(grown, wanted.variables)))
        if contents.ties:
            wanted = _with_new_origin(wanted, contents.ties, dimensions, widths)
        suffix = os.path.splitext(name)[1]
        format = settings.target.format_for(name, contents.format)
        check_suffix(name, format, bool(settings.target.format), source, observer.warn)
        design = plan_outputs(wanted, settings, format, suffix, make_plan, observer.warn)
    job = design.job(source.files(design.names), folder, [name], depends=contents.depends)
    report = write_single_output(job, settings, Driver(settings.resources, observer, job.folder))
    return report._replace(convention=source.convention)


def _with_new_origin(
    wanted: Contents, ties: "Ties", dimensions: Sequence[Dimension], widths: Sequence[Pair]
) -> Contents:
    from arraysplit_cli.conventions.picking import check_multiples

    pairs = zip(dimensions, widths, strict=True)
    held = {str(d.name): range(-width[0], d.length + width[1]) for d, width in pairs if any(width)}
    for name, indices in held.items():
        check_multiples(ties, name, [indices.start], "the pad's start", "Give such a --width")
    return wanted.with_changes(ties.part_attributes(wanted.groups, held))


def _padded(
    variable: Variable,
    layout: Layout,
    pads: Iterable[tuple[int | None, Pair, Dimension]],
    ties: "Ties | None",
) -> Tiling:
    spans = list(map(Spans.whole, variable.shape))
    for axis, width, dimension in pads:
        factor = ties.factors.get(str(dimension.name), {}).get(variable.name) if ties else None
        if axis is not None and factor:
            spans[axis] = Spans.whole(dimension.length, *width).scaled(factor, variable.shape[axis])
        elif axis is not None and any(width):
            if variable.has_values:
                check_complete(variable, axis, dimension.length)
            spans[axis] = Spans.whole(variable.shape[axis], *width)
    tiling = Tiling(tuple(spans), (0,) * len(spans), [layout])
    if max(tiling.size * layout.dtype.itemsize, *tiling.extent.shape, 0) > _MAX_BYTES:
        raise Refusal(f"the shape {tiling.extent.shape} is past the limit of 2^63 bytes.")
    return tiling


def _all_axes(contents: Contents, copies: Sequence[str]) -> list[Axis]:
    if contents.ties:
        return list(range(len(contents.ties.dimensions) or 1))
    silent = dependents(contents) | matching(contents, copies, "--copy")
    voters = [array for array in contents.arrays if array.name not in silent] or contents.arrays
    return list(range(max(len(variable.shape) for variable in voters)))
