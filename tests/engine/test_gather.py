"""Reading chosen indices of a stored array."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli import formats
from arraysplit_cli.lazy import gather
from tests.strategies import arrays, stored
from tests.support import assert_same, load, new_folder, numbered, run, save


@given(arrays(least=1), st.data(), st.sampled_from([0, 16, 2**14]), st.sampled_from("CF"))
def test_gathering_equals_numpys_open_mesh(values, data, call_bytes, order):
    def pick(length):
        index = st.integers(0, length - 1)
        ranges = st.tuples(index, index).map(lambda ends: range(min(ends), max(ends) + 1))
        return data.draw(ranges | st.lists(index, min_size=1, max_size=12).map(np.array))

    picks = list(map(pick, values.shape))
    small = {"_LEAST_ROOM_BYTES": 0, "CALL_BYTES": call_bytes, "SEEK_BYTES": call_bytes}
    with new_folder(), mock.patch.multiple(gather, **small):
        format = formats.load(formats.detect(path := stored(data, values)))
        (variable,) = format.describe(path).arrays
        out = np.empty(tuple(map(len, picks)), variable.dtype, order)
        with format.open(path) as store:
            gather.gather(store.array(variable.name), picks, out)
    assert_same(out.view(values.dtype) if out.dtype.kind == "V" else out, values[np.ix_(*picks)])


@pytest.mark.parametrize("shape", [(1, 33000), (3, 33000), (40, 32768), (3, 524788)])
@pytest.mark.parametrize("order", "CF")
def test_nearly_whole_lines_are_picked_whether_or_not_they_fit_the_buffer(shape, order):
    values = numbered(*shape, dtype="f8")
    source, axis = save("in.npy", values if order == "C" else values.T), int(order == "C")
    run(f"join {source} --slice {axis}=600::2 -o out.npy")
    assert_same(load("out.npy"), values[:, 600::2] if order == "C" else values.T[600::2])
