"""Rearranging slabs on a CUDA device, through CuPy."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from arraysplit_cli.backends import Backend, Input, Rearranger, Slab
from arraysplit_cli.backends.cpu import CpuRearranger
from arraysplit_cli.backends.gpu.card import Card
from arraysplit_cli.backends.gpu.rearranger import GpuRearranger
from arraysplit_cli.errors import Refusal, count_text
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import copy_elements, view_of
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Fold


class GpuBackend:
    workers = 4
    """While one thread reads, others upload, download and write."""
    copies = 0
    """The one pinned buffer is smaller than the CPU backend's block and scratch."""
    room = 256 * 2**20

    def __init__(self, card: Card) -> None:
        self.card = card

    def notes(self, plans: Sequence[Plan]) -> Iterator[str]:
        if count := sum(plan.dtype.hasobject for plan in plans):
            yield (
                "a GPU cannot hold variable-length elements or references, so the CPU moves "
                f"{count_text(count, 'array')}."
            )
        pads = [plan.boundary for plan in plans if plan.boundary and not plan.dtype.hasobject]
        modes = {f"odd {pad.mode}" if pad.odd else pad.mode for pad in pads if not pad.folds}
        # A continued coordinate is no mode that the user chose, and a constant needs no computing.
        for mode in sorted(modes - {"constant", "continue"}):
            yield f"the {mode} pad is computed on the CPU; the GPU puts it in place."

    def rearranger(self) -> Rearranger:
        return GpuRearranger(self.card)


def open_backend(device: int) -> Backend:
    """Make the context, compile and launch now, so that a failure comes before any writing,
    and so that the memory budget sees what CUDA itself takes."""
    backend = GpuBackend(Card(device))
    found, expected = (
        [part.tobytes() for part in rearranger.rearrange(_trial_slab())]
        for rearranger in (backend.rearranger(), CpuRearranger())
    )
    if found != expected:
        raise Refusal(
            f"GPU {device} gave wrong values in a trial run. Use --backend cpu, and please "
            "report it with the output of nvidia-smi."
        )
    return backend


def _trial_slab() -> Slab:
    """Return a small slab that needs a gather, a pad and a scatter."""
    values = np.arange(35, dtype=np.uint32).reshape(5, 7)
    halves = [Box((0, 0), (5, 3)), Box((0, 3), (5, 7))]
    inputs = [Input(box, partial(copy_elements, source=view_of(values, box))) for box in halves]
    folds = [Fold("reflect", 5, -2, 6), Fold("reflect", 7, -1, 9)]
    outputs = [Box((0, 0), (8, 4)), Box((0, 4), (8, 10))]
    return Slab(values.dtype, "C", values.shape, inputs, folds, outputs)
