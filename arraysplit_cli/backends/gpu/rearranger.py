"""One worker's trips to the device: upload, gather, pad, scatter, download."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraysplit_cli.backends import Slab
from arraysplit_cli.backends.cpu import CpuRearranger
from arraysplit_cli.backends.gpu import launches
from arraysplit_cli.backends.gpu.card import Card
from arraysplit_cli.backends.gpu.launches import ALIGNMENT, Launch
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import from_bytes
from arraysplit_cli.model.layout import DType, Values


def stays_on_cpu(dtype: DType) -> bool:
    """Objects point into the host's memory, and an element of no bytes has nothing to send."""
    return dtype.hasobject or dtype.itemsize == 0


class Buffers:
    """A buffer of pinned bytes on the host, and `copies` buffers of its length on the device."""

    def __init__(self, card: Card, nbytes: int, copies: int) -> None:
        # Slabs differ a little, and freeing stalls every stream, so there is room to grow.
        length = -(-(nbytes + nbytes // 8) // 4096) * 4096
        self.host = card.pinned(length)
        self._memory = card.allocate(copies * length)
        self.device = [self._memory.address + copy * length for copy in range(copies)]


class GpuRearranger:
    """Inputs are read straight into pinned memory, and outputs written straight from it.

    One pinned buffer serves both ways, because the stream keeps the upload before the download.
    On the device each kernel reads one of two buffers and writes the other. Nothing is in flight
    while the caller has control; the overlap comes from the other workers' streams.
    """

    def __init__(self, card: Card) -> None:
        self.device_bytes = 0
        self._card = card
        self._buffers: dict[str, Buffers] = {}

    def rearrange(self, slab: Slab) -> Iterator[Values]:
        if stays_on_cpu(slab.dtype):
            self._buffers.clear()  # The budget counts the CPU's buffers or ours, not both.
            return CpuRearranger().rearrange(slab)
        return self._through_device(slab)

    def _through_device(self, slab: Slab) -> Iterator[Values]:
        card, itemsize = self._card, slab.dtype.itemsize
        shape = tuple(f.stop - f.start for f in slab.folds) if slab.folds else slab.shape
        places = launches.packing([box for box, _ in slab.inputs], itemsize)
        # Outputs that do not overlap always fit, so they take one launch.
        room = Box.of(shape).size * itemsize + ALIGNMENT * len(slab.outputs)
        with card.selected():
            values = self._reserved("values", max(room, places[-1]), copies=2)
        for (box, fill), place in zip(slab.inputs, places, strict=False):
            fill(from_bytes(values.host[place:], slab.dtype, box.shape, slab.order))

        unsent, steps = places[-1], _assembly(slab, places)
        current, spare = values.device
        for boxes in _batches(slab.outputs, itemsize, room):
            places = launches.packing(boxes, itemsize)
            scatter = _moves("scatter", slab, shape, boxes, places)
            with card.selected():
                tables = self._send_tables([*steps, *scatter])
                if unsent:
                    card.upload(current, values.host[:unsent])
                for step in steps:
                    card.launch(step, current, spare, tables.pop(0))
                    current, spare = spare, current
                for step in scatter:
                    card.launch(step, current, spare, tables.pop(0))
                card.download(values.host[: places[-1]], spare if scatter else current)
                card.wait()
            unsent, steps = 0, []  # The slab stays on the device for the batches that follow.
            for box, place in zip(boxes, places, strict=False):
                self.device_bytes += box.size * itemsize
                yield from_bytes(values.host[place:], slab.dtype, box.shape, slab.order)

    def _send_tables(self, steps: Sequence[Launch]) -> list[int]:
        """Upload the tables of these launches in one copy, and return their device addresses."""
        if not steps:
            return []
        joined = np.concatenate([step.table for step in steps]).view(np.uint8)
        tables = self._reserved("tables", joined.nbytes, copies=1)
        tables.host[: joined.nbytes] = joined
        self._card.upload(tables.device[0], tables.host[: joined.nbytes])
        return [
            tables.device[0] + sum(step.table.nbytes for step in steps[:number])
            for number in range(len(steps))
        ]

    def _reserved(self, purpose: str, nbytes: int, copies: int) -> Buffers:
        if purpose not in self._buffers or len(self._buffers[purpose].host) < nbytes:
            self._buffers.pop(purpose, None)  # Free it before its successor is made.
            self._buffers[purpose] = Buffers(self._card, nbytes, copies)
        return self._buffers[purpose]


def _assembly(slab: Slab, places: Sequence[int]) -> list[Launch]:
    """Return the launches that turn the packed inputs into the slab."""
    steps = _moves("gather", slab, slab.shape, [box for box, _ in slab.inputs], places)
    if slab.folds and any(map(launches.overhangs, slab.folds)):
        steps.append(launches.pad(slab.folds, slab.dtype.itemsize, slab.order))
    return steps


def _moves(
    kind: launches.Direction, slab: Slab, shape: Shape, boxes: list[Box], places: Sequence[int]
) -> list[Launch]:
    """Return the launch that moves `boxes`, or none if one box is the whole slab."""
    if boxes == [Box.of(shape)]:
        return []
    return [launches.move_parts(kind, shape, slab.dtype.itemsize, slab.order, boxes, places[:-1])]


def _batches(boxes: Sequence[Box], itemsize: int, room: int) -> Iterator[list[Box]]:
    """Yield the outputs in batches that fit `room`, as overlapping ones may fill many slabs."""
    batch: list[Box] = []
    used = 0
    for box in boxes:
        nbytes = launches.aligned(box.size * itemsize)
        if used + nbytes > room:
            yield batch
            batch, used = [], 0
        batch.append(box)
        used += nbytes
    if batch:
        yield batch
