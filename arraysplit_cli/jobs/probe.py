"""What planning has to know that metadata does not tell."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.job import FileSet, Job
from arraysplit_cli.errors import naming
from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.model.elements import object_bytes
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Plan

_SAMPLES = 8
_OBJECT_BYTES = 100
"""Python and the format's library add this much to each variable-length element."""


def read_blocks(path: str, format: str, name: str, block: Shape) -> Iterator[Values]:
    with naming(path, "read"), formats.load(format).open(path) as store:
        array = store.array(name)
        for box in Box.of(array.shape).tiles(block):
            array.read(box, values := np.empty(box.shape, array.layout.dtype))
            yield values


@contextmanager
def skeleton(job: Job) -> Iterator[str]:
    """Give the path of a scratch copy of the job's first output, with no values in it."""
    format = formats.load(job.contents.format)
    with naming(tempfile.gettempdir(), "write to"), tempfile.TemporaryDirectory() as folder:
        format.create(
            path := os.path.join(folder, "part"), job.contents, job.shapes(0), sparse=True
        )
        format.finish(path, job.contents)
        yield path


def with_element_sizes(plans: list[Plan], files: FileSet) -> list[Plan]:
    """Metadata does not tell how long variable-length elements are, so a few are measured."""
    with OpenFiles(files) as pool:
        return [
            p._replace(element_bytes=_element_bytes(p, pool)) if p.dtype.hasobject else p
            for p in plans
        ]


def _element_bytes(plan: Plan, pool: OpenFiles) -> int:
    sizes = [0]
    window = halved_to(plan.shape, 16)
    for sample in range(_SAMPLES if plan.nbytes and 0 not in plan.shape else 0):
        start = tuple(n * sample // _SAMPLES for n in plan.shape)
        box = Box.of(window).moved_by(start)
        pieces = (piece for piece in plan.sources.owning(box) if not piece.core.meet(box).is_empty)
        for piece in islice(pieces, 1):
            local = piece.local(piece.core.meet(box))
            with pool.lease(plan.array, piece) as array:
                array.read(local, values := np.empty(local.shape, piece.layout.dtype))
            sizes.append(object_bytes(values) // values.size)
    return 2 * max(sizes) + _OBJECT_BYTES
