"""A value that a user typed, as one element of a dtype that holds it exactly."""

import warnings
from decimal import Decimal
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.elements import dtype_text, is_string
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.small_floats import is_small_float, kind_of


class UnfitValue(Refusal):
    pass


def zero(dtype: DType) -> Values:
    if dtype.kind == "O" and is_string(dtype):
        return np.array("", dtype)
    if dtype.hasobject:
        raise Refusal(f"no constant can be given for {dtype_text(dtype)}. Use a mode that copies.")
    return np.zeros((), dtype)


def element(text: str, dtype: DType, name: str) -> Values:
    """Return `text` as a 0-d array. Unlike NumPy, refuses a value that `dtype` would change."""
    value = zero(dtype)
    try:
        with warnings.catch_warnings(action="error"):
            _assign(value, text)
    except (ArithmeticError, TypeError, ValueError, Warning):
        of, way_out = (f" of {name}", " See --dataset and --exclude.") if name else ("", "")
        raise UnfitValue(
            f"the dtype {dtype_text(dtype)}{of} cannot hold the value {text}.{way_out}"
        ) from None
    return value


def _assign(target: Values, text: str) -> None:
    dtype, word = target.dtype, text.strip().lower()
    if dtype.names is not None:
        for name in dtype.names:
            _assign(target[name], text)
    elif dtype.kind in "OUS":
        value = text.encode() if dtype.kind == "S" else text
        target[...] = value
        _require(bool((target == value).all()))
    elif kind_of(dtype) in "fc":
        # Rounding to the nearest float is what 0.1 means; turning into 0 or infinity is not.
        number: Any = complex(word) if dtype.kind == "c" else Decimal(word)
        extended = dtype.kind == "f" and dtype.itemsize > 8
        number_type = float if is_small_float(dtype) else dtype.type
        target[...] = np.longdouble(str(number)) if extended else number_type(number)
        _require(bool((target != 0).all()) == (number != 0))
        _require(bool(np.isinf(target).all()) == ("inf" in word))
        _require(bool(np.isnan(target).all()) == ("nan" in word))
    elif dtype.kind in "Mm" and word == "nat":
        target[...] = np.array("NaT", dtype)
    elif dtype.kind == "M" and word != "0":
        target[...] = moment = np.datetime64(text.strip())
        _require(bool((target == moment).all()))
    else:
        whole = Decimal({"true": "1", "false": "0"}.get(word, word))
        _require(abs(whole) < 2**64 and whole == int(whole))
        if dtype.kind == "V":
            _require(whole == 0)
        else:
            target[...] = np.array(int(whole), np.int64 if dtype.kind in "Mm" else dtype)
            _require(dtype.kind != "b" or whole in (0, 1))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
