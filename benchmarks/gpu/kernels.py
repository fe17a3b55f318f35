"""Each kernel's bandwidth, against a device-to-device copy and against CuPy's own functions."""

import argparse
import sys
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, NamedTuple

import cupy
import numpy as np

from arraysplit_cli.backends.gpu import launches
from arraysplit_cli.backends.gpu.card import Card
from arraysplit_cli.model.box import Box
from arraysplit_cli.plan.boundary import Fold
from benchmarks.gpu import cuts

SHARE_OF_COPY = 0.7
ROUNDS, CALLS = 5, 4


class Contest(NamedTuple):
    launch: launches.Launch
    source: Any
    expected: Any
    """The bytes that the kernel must leave in a target of zeros."""
    rival: Callable[[], object]


def as_bytes(array: Any) -> Any:
    return array.ravel().view(np.uint8)


def contests(cut: cuts.Cut, mib: int) -> Iterator[Contest]:
    (rows, columns), itemsize = cut.shape(mib), np.dtype(cut.dtype).itemsize
    noise = np.frombuffer(np.random.default_rng(0).bytes(rows * columns * itemsize), cut.dtype)
    slab, width = cupy.asarray(noise.reshape(rows, columns)), columns // cut.parts
    boxes = [Box((0, start), (rows, start + width)) for start in range(0, columns, width)]
    *places, total = launches.packing(boxes, itemsize)

    def split() -> list[Any]:
        return [cupy.ascontiguousarray(part) for part in cupy.split(slab, cut.parts, 1)]

    def move(kind: launches.Direction) -> launches.Launch:
        return launches.move_parts(kind, slab.shape, itemsize, "C", boxes, places)

    def pad() -> Any:
        return cupy.pad(slab, 2, "reflect")

    parts, packed = split(), cupy.zeros(total, np.uint8)
    for part, place in zip(parts, places, strict=True):
        packed[place : place + part.nbytes] = as_bytes(part)
    yield Contest(move("scatter"), slab, packed, split)
    yield Contest(move("gather"), packed, as_bytes(slab), lambda: cupy.concatenate(parts, 1))
    if cut.name != "many":  # A pad has no parts.
        folds = [Fold("reflect", n, -2, n + 2) for n in slab.shape]
        yield Contest(launches.pad(folds, itemsize, "C"), slab, as_bytes(pad()), pad)


def seconds(work: Callable[[], object]) -> float:
    """On the device's clock. Calls are queued back to back, to hide the first one's latency."""
    work()
    times = []
    for _ in range(ROUNDS):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for _ in range(CALLS):
            work()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) / 1000 / CALLS)
    return median(times)


def judge(card: Card, cut: cuts.Cut, contest: Contest, timed: bool) -> str:
    """A row of the table. Wrong values end the program: a missed target only shows."""
    launch, source, expected, rival = contest
    table, target = cupy.asarray(launch.table), cupy.zeros(expected.size, np.uint8)

    def ours() -> None:
        card.launch(launch, source.data.ptr, target.data.ptr, table.data.ptr)

    def copy() -> None:
        target.data.copy_from_device_async(expected.data, target.nbytes, cupy.cuda.Stream.ptds)

    ours()
    if not np.array_equal(cupy.asnumpy(target), cupy.asnumpy(expected)):
        sys.exit(f"{launch.kernel} gave wrong values for {cut}")
    if not timed:
        return f"{launch.kernel} is right for {cut}"
    took, copying, theirs = map(seconds, (ours, copy, rival))
    met = took <= theirs and (cut.name != "wide" or copying / took >= SHARE_OF_COPY)
    return (
        f"| {cut} | {launch.kernel} | {2 * target.nbytes / took / 1e9:,.0f} "
        f"| {copying / took:.0%} | {theirs / took:.2f} | {'met' if met else 'MISSED'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--mib", type=int, default=512)
    parser.add_argument("--check-only", action="store_true", help="for compute-sanitizer")
    options = parser.parse_args()
    card = Card(options.device)
    if options.check_only:
        cupy.cuda.set_allocator(None)  # An overrun within a pool's block would go unseen.
    else:
        print(f"Arrays of {options.mib:,} MiB. GB/s counts bytes read and written.\n")
        print("| Cut | Kernel | GB/s | Of a copy | Times CuPy's speed | Target |")
        print("|---|---|--:|--:|--:|---|")
    with card.selected():
        for cut in cuts.ALL:
            for contest in contests(cut, options.mib):
                print(judge(card, cut, contest, not options.check_only), flush=True)


if __name__ == "__main__":
    main()
