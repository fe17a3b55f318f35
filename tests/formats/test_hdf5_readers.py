"""HDF5 outputs open in ordinary readers, whichever plugins those or the command can find."""

import json
import os
import shutil
import subprocess
import sys

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from tests.support import (
    assert_all_same,
    assert_same,
    left_out,
    load,
    numbered,
    parts_of,
    run,
    save,
    spawn,
)

VALUES = numbered(40, 100)
ZARR_STORAGES = {
    "default 3": {},
    "default 2": {"zarr_format": 2},
    "blosc": {"compressors": codecs.BloscCodec()},
    "bzip2": {"zarr_format": 2, "compressors": numcodecs.BZ2()},
    "lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
}


def without_plugins(*command):
    environment = os.environ | {"HDF5_PLUGIN_PRELOAD": "::"}  # This value turns plugins off.
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def filter_ids(path):
    with h5py.File(path) as file:
        creation = file["data"].id.get_create_plist()
        return [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]


@pytest.mark.parametrize("name", ZARR_STORAGES)
def test_a_conversion_opens_in_readers_that_have_no_plugins(name):
    save("in.zarr", VALUES, chunks=(10, 100), **ZARR_STORAGES[name])
    run("join in.zarr -o out.nc")
    run("split in.zarr -n 2 -f hdf5")
    for path in ("out.nc", "in-parts/in-00001.h5"):
        assert filter_ids(path)[-1] == h5py.h5z.FILTER_DEFLATE
    script = "import h5py; print(h5py.File('out.nc')['data'][...].sum())"
    assert int(without_plugins(sys.executable, "-c", script)) == VALUES.sum()
    if shutil.which("ncdump"):
        assert "3999, 4000 ;" in " ".join(without_plugins("ncdump", "out.nc").split())
    run("join in-parts -o back.zarr")
    assert zarr.open_array("back.zarr").compressors == zarr.open_array("in.zarr").compressors


def test_a_conversion_takes_the_compression_that_is_asked_for():
    run(f"join {save('in.zarr', VALUES)} -o out.h5 --compression zstd")
    assert filter_ids("out.h5") == [hdf5plugin.ZSTD_ID]


def test_hdf5_keeps_its_own_filters_also_through_parts_of_another_format():
    save("in.h5", VALUES, chunks=(10, 100), **hdf5plugin.Zstd())
    run("join in.h5 -o out.nc")
    run("split in.h5 -n 2 -f zarr")
    run("join in-parts -o back.h5")
    assert filter_ids("out.nc") == filter_ids("back.h5") == [hdf5plugin.ZSTD_ID]


@pytest.mark.parametrize("source", ["in.npy --compression blosc", "in.h5"])
def test_blosc_is_written_beside_the_plugins_of_netcdf4(source, monkeypatch):
    folder = os.path.join(pytest.importorskip("netCDF4").__path__[0], "plugins")
    monkeypatch.setenv("HDF5_PLUGIN_PATH", folder)
    save("in.npy", VALUES)
    save("in.h5", VALUES, chunks=(10, 100), **hdf5plugin.Blosc("snappy"))
    result = spawn(f"split {source} -f hdf5 --indices 15 --json")
    assert result.status == 0 and "HDF5-DIAG" not in result.err, result.err
    assert filter_ids("in-parts/in-00000.h5") == [hdf5plugin.BLOSC_ID]
    assert_all_same(parts_of(result), [VALUES[:15], VALUES[15:]])


def test_an_h5py_that_lacks_in_memory_files_is_enough(monkeypatch):
    """h5py 3.12, the oldest that is supported, has no `File.in_memory`."""
    monkeypatch.delattr(h5py.File, "in_memory", raising=False)
    run(f"join {save('in.npy', VALUES)} -o out.h5")
    assert_same(load("out.h5"), VALUES)


@pytest.mark.parametrize("text", ["a\0b", "a\ud800b"])
def test_text_that_hdf5_cannot_hold_is_named_and_does_not_stop_the_job(text):
    attributes = {"one": text, "two": [text, "c"], text: 1}
    zarr.create_array("in.zarr", data=np.arange(4), attributes=attributes)
    lost = left_out("convert in.zarr -o out.h5")
    assert repr(text) in lost and lost.count("JSON text") == 2
    with h5py.File("out.h5") as file:
        found = {key: json.loads(value) for key, value in file["data"].attrs.items()}
    assert found == {"one": text, "two": [text, "c"]}
