"""Jobs that the tests of clusters and of shares both hold against a local run."""

import os
import time
from functools import cache
from pathlib import Path
from unittest import mock

from arraysplit_cli.engine.driver import Driver
from tests.support import ROOT, assert_same, load, new_folder, numbered, run, save, snapshot

VALUES = numbered(60, 48)
SPLITS = {
    "npy": "split in.npy -n 5 -a 1",
    "flat hdf5 with empty parts": "split in.npy --indices 0,7,7,99 -f hdf5",
    "chunked hdf5": "split in.h5 -n 3,2 -a 0,1 --overlap 3 --pad mean",
    "npz": "split in.npy -n 5 -a 1 -f npz --compression gzip",
    "sharded zarr": "split in.zarr -n 5 -a 1 --checksum",
    "shuffled": "split in.zarr -n 3 -a 1 --shuffle --slice 0=3: --cast f4 -f npy",
    "netcdf": f"split {ROOT / 'sample_data/climate.nc'} -n 4 -a time",
}


@cache
def _source_files(sign):
    with new_folder():
        save("in.npy", values := sign * VALUES)
        save("in.h5", values, chunks=(8, 8), compression="gzip")
        save("in.zarr", values, chunks=(5, 5), shards=(10, 15))
        return {Path(path): data for path, data in snapshot().items() if data}


def make_sources(sign=1):
    """Store VALUES, or their negatives, in three formats. zarr is slow, so it runs only once."""
    for path, data in _source_files(sign).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def during_writing(action):
    real = Driver.write

    def write(*arguments):
        with mock.patch.object(Driver, "write", real):
            action()
        return real(*arguments)

    return mock.patch.object(Driver, "write", write)


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def assert_as_local(line, folder="out"):
    """The same names and the same manifest, checksums included, and the source's values."""
    run(f"{line} -o local --force")
    assert sorted(os.listdir(folder)) == sorted(os.listdir("local"))
    for ours in Path(folder).iterdir():
        theirs = Path("local", ours.name)
        if ours.suffix in (".json", ".npy"):
            assert ours.read_bytes() == theirs.read_bytes()
        elif ours.suffix == ".sidecar":
            assert (ours / "rows.npy").read_bytes() == (theirs / "rows.npy").read_bytes()
        elif ours.suffix != ".nc":
            assert_same(load(ours), load(theirs))
    run(f"verify {folder}")
