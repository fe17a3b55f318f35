"""What a manifest records of a file whose arrays are tied."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import OwnCuts


class TiedSplit(NamedTuple):
    convention: str
    lengths: Mapping[str, int]
    """The dimensions had these lengths in the array that was split."""
    source_lengths: Mapping[str, int]
    slices: Mapping[str, list[list[int]]]
    """By dimension, the ranges with these starts, stops and steps were picked from the source."""
    dropped_pairs: Mapping[str, int]
    members: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "convention": self.convention,
            "lengths": self.lengths,
            "source_lengths": self.source_lengths,
            "slices": self.slices,
            "dropped_pairs": self.dropped_pairs,
            "members": self.members,
        }

    @staticmethod
    def from_json(entry: dict[str, Any]) -> "TiedSplit":
        keys = "convention", "lengths", "source_lengths", "slices", "dropped_pairs", "members"
        return TiedSplit(*(entry[key] for key in keys))


def own_cuts_to_json(own: OwnCuts) -> dict[str, Any]:
    if own.home is not None:
        return {"part": own.home}
    cuts = []
    for spans, axis in zip(own.spans, own.axes, strict=True):
        edges, starts, stops = map(list, (spans.edges, spans.starts, spans.stops))
        cuts.append({"axis": axis, "edges": edges, "left_out": spans.left_out})
        if (starts, stops) != (edges[:-1], edges[1:]):
            cuts[-1] |= {"starts": starts, "stops": stops}
    return {"cuts": cuts, "squeezed": own.dropped, "diagonal": own.is_diagonal}


def own_cuts_from_json(entry: dict[str, Any]) -> OwnCuts:
    if "part" in entry:
        return OwnCuts(home=entry["part"])
    spans = [
        Spans(
            edges := cut["edges"],
            cut.get("starts", edges[:-1]),
            cut.get("stops", edges[1:]),
            cut["left_out"],
        )
        for cut in entry["cuts"]
    ]
    axes = tuple(cut["axis"] for cut in entry["cuts"])
    return OwnCuts(spans, axes, tuple(entry["squeezed"]), entry["diagonal"])
