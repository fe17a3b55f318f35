from fractions import Fraction

import numpy as np
import pytest

from arraysplit_cli.model.casting import UnfitElement, cast
from arraysplit_cli.model.transforms import Cast, transform

WHOLE = ["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", ">u8"]
FLOATS = ["f2", "f4", ">f8"]
NUMBERS = [
    *(sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)
      for step in (-1, 0, 1)),
    *(0.5, -0.0, 65519.0, 65520.0, 1e-30, 1e39, np.inf, -np.inf, np.nan),
]  # fmt: skip


def casted(values, dtype):
    cast(values := np.asarray(values), out := np.empty(values.shape, dtype))
    return out


def samples(dtype):
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return np.array([float(n) for n in NUMBERS]).astype(dtype)
    return np.array([n for n in NUMBERS if isinstance(n, int) and holds(dtype, n)], dtype)


def holds(dtype, number):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(np.isfinite(float(number))) and low <= Fraction(number) <= high and number % 1 == 0


@pytest.mark.parametrize("source", WHOLE + FLOATS)
@pytest.mark.parametrize("target", WHOLE + FLOATS)
def test_a_number_is_cast_as_numpy_does_unless_that_would_change_it(source, target):
    for value in samples(source):
        with np.errstate(all="ignore"):
            expected = np.array([value]).astype(target)
        if target in FLOATS:
            fits = np.isinf(expected[0]) == np.isinf(value)
        else:
            fits = holds(target, value.item())
        if fits:
            assert casted(np.array([value], source), target).tobytes() == expected.tobytes()
        else:
            with pytest.raises(UnfitElement):
                casted(np.array([value], source), target)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1 + 0j, 2], "u1", [1, 2]),
        ([1 + 0j, 1j], "f4", None),
        ([1e300j], "c8", None),
        (["ab", "é"], "U2", ["ab", "é"]),
        (["abc"], "U2", None),
        (["é"], "S2", ["é".encode()]),
        (["éa"], "S2", None),
        (["é".encode()], "U1", ["é"]),
        ([b"\xff"], "U4", None),
        (np.array(["2000-01-02", "NaT"], "M8[s]"), "M8[D]", np.array(["2000-01-02", "NaT"], "M8")),
        (np.array(["2000-01-02T01"], "M8[s]"), "M8[D]", None),
        (np.array(["3000-01-02"], "M8[s]"), "M8[ns]", None),
    ],
)
def test_other_kinds_are_cast_exactly_or_not_at_all(values, dtype, expected):
    if expected is None:
        with pytest.raises(UnfitElement):
            casted(values, dtype)
    else:
        np.testing.assert_array_equal(casted(values, dtype), expected)


def test_the_first_unfit_element_is_first_in_row_major_order():
    values = np.zeros((400, 900), order="F")
    values[3, 890] = values[5, 2] = 0.5
    with pytest.raises(UnfitElement, match=r"is 0\.5, which int8") as caught:
        transform((Cast(np.dtype("i1")),), values, np.empty(values.shape, "i1"))
    assert caught.value.position == (3, 890)


def test_the_first_time_that_overflows_is_named():
    years = np.array([["2000", "2001", "2002"], ["2003", "3000", "3001"]], "M8[s]")
    with pytest.raises(UnfitElement, match="3000") as error:
        casted(years, "M8[ns]")
    assert error.value.position == (1, 1)
