"""bfloat16 and the 8-bit floats, which ml_dtypes adds to NumPy.

NumPy gives most of them the kind "V", and a type string that reads back as opaque bytes. So they
are known by their names, and ml_dtypes is imported only once one is met.
"""

from functools import cache

import numpy as np

from arraysplit_cli.model.layout import DType, Values

SMALL_FLOATS = (
    "bfloat16",
    *(f"float8_{bits}" for bits in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")),
    *(f"float8_{bits}" for bits in ("e3m4", "e4m3b11fnuz")),
)


def is_small_float(dtype: DType) -> bool:
    return dtype.type.__name__ in SMALL_FLOATS


def kind_of(dtype: DType) -> str:
    return "f" if is_small_float(dtype) else dtype.kind


def dtype_named(name: str) -> DType:
    """Return `numpy.dtype(name)`, which may be a small float."""
    if name not in SMALL_FLOATS:
        return np.dtype(name)
    import ml_dtypes

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    return dtype


def for_arithmetic(values: Values) -> Values:
    """Return small floats as float32, which holds them all, and other values as they are."""
    return values.astype(np.float32) if is_small_float(values.dtype) else values


@cache
def can_cast(source: DType, target: DType) -> bool:
    """Do `numpy.can_cast`, which is wrong about small floats: it lets int8 into all of them."""
    if not (is_small_float(source) or is_small_float(target)):
        return np.can_cast(source, target)
    if source.itemsize > 2 or kind_of(source) not in "biuf" or kind_of(target) not in "fc":
        return False
    count = 2 if source.kind == "b" else 256**source.itemsize
    with np.errstate(all="ignore"):
        every = np.arange(count).astype(f"u{source.itemsize}").view(source).astype(np.float32)
        return np.array_equal(for_arithmetic(every.astype(target)), every, equal_nan=True)
