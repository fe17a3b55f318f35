"""Jobs that the tests of clusters and of shares both hold against a local run."""

import os
import time
from pathlib import Path
from unittest import mock

from arraysplit_cli.engine import memory
from arraysplit_cli.plan import stages
from tests.support import ROOT, assert_same, load, numbered, run, save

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


def make_sources(values=VALUES):
    save("in.npy", values)
    save("in.h5", values, chunks=(8, 8), compression="gzip")
    save("in.zarr", values, chunks=(5, 5), shards=(10, 15), overwrite=True)


def in_stages(count, choose=None):
    """Give every plan that can have them so many stages, with slabs as small as they come."""

    def slabs(model, room):
        plan = model.plan
        if not stages.may_have_stages(plan):
            return []
        first, last = (end.smallest() for end in stages._end_models(plan, 0))
        if choose:
            first, last = (tuple(n * choose.randint(1, 3) for n in end) for end in (first, last))
            first, last = (tuple(map(min, end, plan.outputs.extent.shape)) for end in (first, last))
        return stages._between(first, last, count)

    return mock.patch.object(memory, "choose_slabs", slabs)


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
