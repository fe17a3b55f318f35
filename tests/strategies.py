"""Arrays, and the ways in which they can be stored."""

import h5py
import hdf5plugin
import numpy as np
from hypothesis import strategies as st

from tests.support import save

PADDED = np.dtype([("flag", "u1"), ("value", "<f8")], align=True)
DTYPES = [
    *("?", "u1", "<i2", ">i4", "<u8", "<f2", "<f4", ">f8", "<c8", ">c16"),
    *("S3", "<U2", "<M8[s]", "<m8[ms]", "V5"),
    [("id", "<i2"), ("name", "S3")],
    PADDED,
]
HDF5_FILTERS = [
    {},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf", "fletcher32": True},
    hdf5plugin.Zstd(),
]


def noise(shape, dtype, seed=0):
    """Random bits, so with NaN payloads and junk in the padding of structs."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "U":
        return random.choice(["", "a", "é", "漢z"], shape).astype(dtype)
    most = 2 if dtype.kind == "b" else 256
    data = random.integers(0, most, int(np.prod(shape)) * dtype.itemsize, "u1")
    return np.ndarray(shape, dtype, data)


def shapes(least=0, most=9, ranks=3):
    return st.lists(st.integers(least, most), min_size=1, max_size=ranks).map(tuple)


@st.composite
def arrays(draw, dtypes=DTYPES, least=0):
    return noise(draw(shapes(least)), draw(st.sampled_from(dtypes)), draw(st.integers(0, 99)))


@st.composite
def storages(draw, values):
    """A file name and keywords for `save`."""
    kind = draw(st.sampled_from(["C", "F", "npz", "flat", "chunked", "v2", "v3", "sharded"]))
    chunks = tuple(draw(st.integers(1, 4)) for _ in values.shape)
    dtype = values.dtype
    if kind == "npz":
        return "in.npz", {"compressed": draw(st.booleans())}
    if kind in ("flat", "chunked") and dtype.kind != "U":
        storage = {"dtype": h5py.opaque_dtype(dtype)} if dtype.kind in "Mm" else {}
        if kind == "chunked":
            storage |= {"chunks": chunks, "maxshape": (None,) * len(chunks)}
            storage |= draw(st.sampled_from(HDF5_FILTERS))
        return "in.h5", storage
    if kind in ("v2", "v3", "sharded") and dtype != PADDED:
        storage = {"chunks": chunks}
        if kind == "v2":
            storage |= {"zarr_format": 2, "order": draw(st.sampled_from("CF"))}
        if kind == "sharded" and dtype.kind != "V":  # zarr fails to write those in shards.
            storage["shards"] = tuple(n * draw(st.integers(1, 3)) for n in chunks)
        return "in.zarr", storage
    return "in.npy", {"order": "F" if kind == "F" else "C"}


def stored(data, values):
    """Draw a way to store `values`, and store them."""
    name, storage = data.draw(storages(values))
    if name == "in.npy":
        return save(name, np.asarray(values, order=storage["order"]))
    if name == "in.h5" and "dtype" in storage:
        values = values.view(storage.pop("dtype"))
    return save(name, values, **storage)
