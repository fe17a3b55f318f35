"""Arrays that take turns in their files, copied as the one array that their records make.

One array at a time would take a system call for each record of each array, or many passes.
"""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.layout import RECORD_BYTE, Layout
from arraysplit_cli.model.tiling import Spans, Tiling
from arraysplit_cli.plan import Plan


def with_whole_records(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Put one plan in the place of those of the interleaved arrays, if all of them only copy the
    same whole records between files whose records are alike. Otherwise return `plans` itself."""
    members = [plan for plan in plans if plan.outputs.layouts[0].records]
    first = members[0]
    if any(plan.source.maps for plan in plans) or not all(_copies_like(p, first) for p in members):
        return plans
    records = first.outputs.layouts[0].records
    assert records is not None

    def as_bytes(side: Tiling) -> Tiling:
        return replace(
            side,
            spans=(side.spans[0], Spans.whole(records.nbytes)),
            strides=(side.strides[0], 0),
            layouts=[Layout(RECORD_BYTE, flat=True)],
        )

    shape, number = (first.shape[0], records.nbytes), first.source.number
    source = Stored(shape, RECORD_BYTE, as_bytes(first.sources), number)
    whole = Plan(source, as_bytes(first.outputs), array=first.array)
    return [*(plan for plan in plans if not plan.outputs.layouts[0].records), whole]


def _copies_like(plan: Plan, first: Plan) -> bool:
    records = plan.outputs.layouts[0].records
    inner = tuple(map(Spans.whole, plan.shape[1:]))
    return (plan.may_move and not plan.boundary) and all(
        all(layout.records == records for layout in side.distinct_layouts)
        and not side.dropped
        and list(map(_bounds, side.spans)) == list(map(_bounds, (theirs.spans[0], *inner)))
        and (side.strides[0], side.copies) == (theirs.strides[0], theirs.copies)
        for side, theirs in ((plan.sources, first.sources), (plan.outputs, first.outputs))
    )


def _bounds(spans: Spans) -> list[list[int]]:
    return [list(spans.edges), list(spans.starts), list(spans.stops)]
