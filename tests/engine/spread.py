"""Jobs that the tests of clusters and of shares both hold against a local run."""

import os
import time
from pathlib import Path

from tests.support import ROOT, assert_same, load, numbered, run, save

VALUES = numbered(60, 48)
SPLITS = {
    "npy": "split in.npy -n 5 -a 1",
    "flat hdf5 with empty parts": "split in.npy --indices 0,7,7,99 -f hdf5",
    "chunked hdf5": "split in.h5 -n 3,2 -a 0,1 --overlap 3 --pad mean",
    "npz": "split in.npy -n 5 -a 1 -f npz --compression gzip",
    "sharded zarr": "split in.zarr -n 5 -a 1 --checksum",
    "netcdf": f"split {ROOT / 'sample_data/climate.nc'} -n 4 -a time",
}


def make_sources(values=VALUES):
    save("in.npy", values)
    save("in.h5", values, chunks=(8, 8), compression="gzip")
    save("in.zarr", values, chunks=(5, 5), shards=(10, 15), overwrite=True)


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
        elif ours.suffix != ".nc":
            assert_same(load(ours), load(theirs))
    run(f"verify {folder}")
