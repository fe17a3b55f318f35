"""Running the command, and saving and loading arrays with each format's own library."""

import io
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import cycle, islice, product
from pathlib import Path
from unittest import mock

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import tifffile
import zarr

from arraysplit_cli.cli.main import main
from arraysplit_cli.plan import slabs

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "arraysplit_cli"]
SUFFIXES = {"npy": ".npy", "npz": ".npz", "hdf5": ".h5", "zarr": ".zarr"}


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def quick_only(cases, *quick):
    """Return the cases as parameters, of which all but the quick ones are heavy."""
    return [c if c in quick else pytest.param(c, marks=pytest.mark.heavy) for c in cases]


def quick_pairs(firsts, seconds):
    """Return all pairs as parameters. The quick ones are the fewest that use every value."""
    quick = set(islice(zip(cycle(firsts), cycle(seconds)), max(len(firsts), len(seconds))))
    return [
        pytest.param(*pair, marks=() if pair in quick else pytest.mark.heavy)
        for pair in product(firsts, seconds)
    ]


def arguments(line, more):
    return [*shlex.split(line), *map(str, more)]


def attempt(line, *more):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([*arguments(line, more), "--debug"])
    unexpected = "Error: unexpected" in err.getvalue()
    assert not unexpected, err.getvalue()
    lines = err.getvalue().splitlines(keepends=True)
    if "Traceback (most recent call last):\n" in lines:
        first = lines.index("Traceback (most recent call last):\n")
        last = max(i for i, text in enumerate(lines) if text.startswith("Error: "))
        del lines[first:last]
    return Result(status, out.getvalue(), "".join(lines))


def run(line, *more):
    result = attempt(line, *more)
    assert result.status == 0, result.err
    return result


def left_out(line, *more):
    """What a job says that its outputs lack, which must be no warning."""
    report = run(line, *more, "--json").json
    assert not set(report["left_out"]) & set(report["warnings"])
    return "; ".join(report["left_out"])


def refused(line, *more, status=1):
    """The message of a command that must fail and leave the folder as it was."""
    before = snapshot()
    result = attempt(line, *more)
    assert result.status == status, result.err
    assert snapshot() == before
    return result.err


def spawn(line, *more, limits=None, command=COMMAND):
    """Run the command as a process, under resource limits."""

    def limit():
        for kind, most in (limits or {}).items():
            resource.setrlimit(kind, (most, most))

    done = subprocess.run(
        [*command, *arguments(line, more)],
        capture_output=True,
        text=True,
        preexec_fn=limit if limits else None,
        timeout=600,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def snapshot(folder="."):
    """Every name below `folder`, with the bytes of those that are small files."""
    return {
        str(path): path.read_bytes() if path.is_file() and path.stat().st_size < 2**24 else None
        for path in Path(folder).rglob("*")
    }


@contextmanager
def new_folder():
    """For each example of a property test."""
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder, chdir(folder):
        yield


@contextmanager
def slabs_of(nbytes):
    with mock.patch.multiple(slabs, SLAB_BYTES=nbytes, LARGE_SLAB_BYTES=nbytes):
        yield


def short_seeks():
    """Make the planner take rows of 64 bytes for long ones."""
    return mock.patch("arraysplit_cli.plan.slabs.SEEK_BYTES", 64)


def slow_route():
    return mock.patch("arraysplit_cli.backends.may_be_bypassed", return_value=False)


def slice_text(part):
    return ":".join("" if n is None else str(n) for n in (part.start, part.stop, part.step))


def numbered(*shape, dtype="i4"):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def save(path, values, **storage):
    """By suffix. In HDF5 and .npz the array is called data."""
    suffix = Path(path).suffix
    if suffix == ".npy":
        np.save(path, values)
    elif suffix == ".npz":
        (np.savez_compressed if storage.get("compressed") else np.savez)(path, data=values)
    elif suffix == ".tif":
        tifffile.imwrite(path, values, **storage)
    elif suffix == ".zarr":
        storage.setdefault("config", {"write_empty_chunks": True})
        storage.setdefault("dtype", values.dtype)
        zarr.create_array(path, shape=values.shape, **storage)[...] = values
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, **storage)
    return str(path)


def load(path, name="data"):
    suffix = Path(path).suffix
    if suffix == ".npy":
        return np.load(path, max_header_size=10**7)
    if suffix == ".npz":
        with np.load(path) as members:
            return members[name]
    if suffix == ".tif":
        return tifffile.imread(path)
    if suffix == ".zarr":
        return np.asarray(zarr_array(path, name)[...])
    with h5py.File(path) as file:
        return file[name][...]


def zarr_array(path, name="data"):
    node = zarr.open(path, mode="r")
    return node[name] if isinstance(node, zarr.Group) else node


def parts_of(result, name="data"):
    return [load(part["path"], name) for part in result.json["parts"]]


def assert_same(found, expected):
    """Bit for bit. Only Zarr's way of handing back native byte order is forgiven."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    if expected.dtype.names:
        assert found.dtype.names == expected.dtype.names
        for name in expected.dtype.names:
            assert_same(found[name], expected[name])
    elif found.dtype.kind in "OT" or expected.dtype.kind in "OT":
        assert [_plain(item) for item in found.flat] == [_plain(item) for item in expected.flat]
    else:
        assert found.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
        assert found.astype(expected.dtype, copy=False).tobytes() == expected.tobytes()


def assert_all_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)


def _plain(item):
    if isinstance(item, np.ndarray):
        return item.tolist()
    return item.decode() if isinstance(item, bytes) else item
