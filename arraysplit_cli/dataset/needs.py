"""What a job on a source may need, for the advice of a refusal that comes before it is planned."""

from functools import partial

from arraysplit_cli import room
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan import Plan

_ARRAY_BYTES = 11 * 2**10
"""Each array of a source takes up to this much memory to plan and to copy."""
_FEW_ARRAYS = 1000


def check_arrays(dataset: Dataset) -> None:
    room.expect(f"copying {dataset.label}", partial(_copying_bytes, dataset))
    if (count := len(dataset.contents.variables)) > _FEW_ARRAYS:
        room.check_room(f"a job on {count:,} arrays", count * _ARRAY_BYTES)


def _copying_bytes(dataset: Dataset) -> int:
    """This is twice what a plain copy needs, since the outputs may have other chunks."""
    from arraysplit_cli.engine.element_sizes import with_element_sizes
    from arraysplit_cli.engine.memory import least_need

    arrays = ((dataset.arrays[v.name], v) for v in dataset.contents.arrays if 0 not in v.shape)
    plans = [Plan(array, Tiling.single(v.shape, v.layout), direct=False) for array, v in arrays]
    return 2 * least_need(with_element_sizes(plans, dataset.files))
