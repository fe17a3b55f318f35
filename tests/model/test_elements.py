import numpy as np
import pytest

from arraysplit_cli.model.elements import convert, new_array, packed


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">f8", "V3", "u1,f4"])
def test_large_arrays_start_on_a_cache_line(dtype, order):
    arrays = [new_array((n, 70), np.dtype(dtype), order) for n in range(60, 80)]
    for n, array in enumerate(arrays, 60):
        assert (array.shape, array.dtype) == ((n, 70), np.dtype(dtype))
        assert array.flags.writeable and array.flags[f"{order}_CONTIGUOUS"]
        assert array.ctypes.data % 64 == 0


@pytest.mark.parametrize("order", "CF")
def test_converted_structs_have_zeros_between_their_fields(order):
    padded = np.dtype([("a", "u1"), ("b", [("c", "u1"), ("d", "f8")])], align=True)
    values = np.zeros((4, 5), packed(padded), order)
    np.full(values.size * padded.itemsize, 255, "u1")  # NumPy reuses this memory next.
    converted = convert(values, padded)
    assert converted.flags[f"{order}_CONTIGUOUS"]
    assert not converted.view(f"V{padded.itemsize}").tobytes().strip(b"\0")
