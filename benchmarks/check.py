"""Holds the folder `out` against its source, with NumPy, h5py and tensorstore.

python check.py split SOURCE AXIS COUNT, or shuffle SOURCE AXIS COUNT, or whole SOURCE, or
pad SOURCE WIDTH MODE.
"""

import sys
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import tensorstore
from peers import parts

_STEP_BYTES = 2**28


def arrays(path):
    if str(path).endswith(".npy"):
        return [np.load(path, "r")]
    if str(path).endswith(".zarr"):
        driver = "zarr" if Path(path, ".zarray").exists() else "zarr3"
        spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(path)}}
        return [tensorstore.open(spec).result().read().result()]
    file = h5py.File(path)
    return [file[name] for name in sorted(file) if not file[name].is_scale]


def require_same(found, expected):
    assert found.shape == expected.shape, (found.shape, expected.shape)
    rows = max(_STEP_BYTES // expected[:1].nbytes, 1)
    for start in range(0, len(expected), rows):
        ours, theirs = found[start : start + rows], expected[start : start + rows]
        assert (
            ours.tolist() == theirs.tolist()
            if ours.dtype.hasobject
            else np.array_equal(ours, theirs)
        )


def main(kind, source, *arguments):
    outputs = sorted(p for p in Path("out").iterdir() if not p.name.endswith((".json", "rows.npy")))
    sources = [array if isinstance(array, np.ndarray) else array[...] for array in arrays(source)]
    if kind == "pad":
        (found,) = arrays(outputs[0])
        np.testing.assert_allclose(found, np.pad(sources[0], int(arguments[0]), arguments[1]), 1e-4)
        return
    axis, count = map(int, arguments) if arguments else (0, 1)
    order = np.random.RandomState(0).permutation(len(sources[0]))
    for path, (_, index, _) in zip(outputs, parts(sources[0].shape, axis, count, ""), strict=True):
        for found, expected in zip(arrays(path), sources, strict=True):
            require_same(found, expected[order[index] if kind == "shuffle" else index])


if __name__ == "__main__":
    main(*sys.argv[1:])
