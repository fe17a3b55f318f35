import numpy as np
import pytest

from arraysplit_cli.plan.elements import new_array


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">f8", "V3", "u1,f4"])
def test_large_arrays_start_on_a_cache_line(dtype, order):
    arrays = [new_array((n, 70), np.dtype(dtype), order) for n in range(60, 80)]
    for n, array in enumerate(arrays, 60):
        assert (array.shape, array.dtype) == ((n, 70), np.dtype(dtype))
        assert array.flags.writeable and array.flags[f"{order}_CONTIGUOUS"]
        assert array.ctypes.data % 64 == 0
