"""Stores that netCDF-C wrote, and what netCDF-C makes of their parts and joins."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import load, numbered, run

netCDF4 = pytest.importorskip("netCDF4")
TOP, INNER = numbered(6, 4, dtype="f4"), numbered(6, 2, dtype="i2")


def url(path):
    return f"file://{os.path.abspath(path)}#mode=nczarr,file"


def write(path, unlimited=True, **storage):
    with netCDF4.Dataset(path, "w") as file:
        file.title, file.count = "survey", np.int16(3)
        file.createDimension("t", None if unlimited else 6)
        file.createDimension("x", 4)
        file.createVariable("t", "i4", ("t",))[:] = numbered(6)
        top = file.createVariable("top", "f4", ("t", "x"), chunksizes=(2, 4), **storage)
        top[:], top.weight = TOP, np.float32(0.5)
        file.createVariable("scalar", "i4")[...] = 5
        file.createVariable("letters", "S1", ("x",))[:] = np.array(list("abcd"), "S1")
        group = file.createGroup("group")
        group.createDimension("y", 2)
        group.createVariable("inner", "i2", ("t", "y"))[:] = INNER


@pytest.fixture
def source():
    write(url("in.zarr"), zlib=True, shuffle=True)


def seen(path):
    """Each variable's dimensions and values, and each dimension's length."""
    with netCDF4.Dataset(url(path)) as file:
        assert (file.title, file.count.dtype) == ("survey", "i2")
        groups = [file, *file.groups.values()]
        variables = {
            n: (v.dimensions, v[...].tolist()) for g in groups for n, v in g.variables.items()
        }
        return variables, {n: len(d) for g in groups for n, d in g.dimensions.items()}


def expected(rows):
    variables = {
        "t": (("t",), numbered(6)[rows].tolist()),
        "top": (("t", "x"), TOP[rows].tolist()),
        "scalar": ((), 5),
        "letters": (("x",), [b"a", b"b", b"c", b"d"]),
        "inner": (("t", "y"), INNER[rows].tolist()),
    }
    return variables, {"t": len(TOP[rows]), "x": 4, "y": 2}


def test_shuffled_values_are_read_as_netcdf_reads_them(source):
    run("join in.zarr -d top --exclude t -o out.npy")
    assert load("out.npy").tolist() == TOP.tolist()


def test_a_part_may_be_shorter_than_a_chunk_of_a_fixed_dimension():
    write(url("in.zarr"), unlimited=False)
    run("split in.zarr -a t --indices 1")
    assert seen("in-parts/in-00000.zarr") == expected(slice(1))


@pytest.mark.parametrize("cut", [1, 2])
def test_parts_and_joins_open_in_netcdf(source, cut):
    run(f"split in.zarr -a t --indices {cut}")
    parts = ["in-parts/in-00000.zarr", "in-parts/in-00001.zarr"]
    assert list(map(seen, parts)) == [expected(slice(cut)), expected(slice(cut, 6))]
    assert load(parts[1], "top").tolist() == TOP[cut:].tolist()
    run("join -a t -o listed.zarr", *parts)
    assert seen("listed.zarr") == seen("in.zarr") == expected(slice(6))
    with netCDF4.Dataset(url("listed.zarr")) as file:
        assert file.dimensions["t"].isunlimited() and file["top"].weight.dtype == "f4"
        assert list(file.variables) == ["t", "top", "scalar", "letters"]


@pytest.mark.parametrize(
    "options", ["-n 2", "-n 2 -f hdf5", "-n 2 --zarr-format 3", "--size 1 --squeeze"]
)
def test_a_manifest_brings_the_store_back(source, options):
    run(f"split in.zarr -a t {options}")
    run("verify in-parts")
    run("join in-parts -o out.zarr")
    assert seen("out.zarr") == expected(slice(6))


def test_squeezed_parts_lose_the_dimension_and_a_stack_brings_it_back(source):
    parts = [p["path"] for p in run("split in.zarr -a t --size 1 --squeeze --json").json["parts"]]
    variables, lengths = seen(parts[2])
    assert (variables["t"], variables["top"]) == (((), 3), (("x",), TOP[2].tolist()))
    assert lengths == {"x": 4, "y": 2}
    run("join --stack -a t --copy letters --copy scalar -o out.zarr", *parts)
    assert seen("out.zarr") == expected(slice(6))


def test_a_padded_choice_of_arrays_opens_in_netcdf(source):
    run("pad in.zarr -a t --width 1 --mode edge -d top -o out.zarr")
    variables, lengths = seen("out.zarr")
    assert variables.keys() == {"t", "top"} and lengths["t"] == 8
    assert variables["top"][1] == np.pad(TOP, [(1, 1), (0, 0)], "edge").tolist()


def test_other_formats_do_not_get_nczarrs_keys(source):
    run("join in.zarr -o out.h5")
    with h5py.File("out.h5") as file:
        assert not [key for node in (file, file["top"]) for key in node.attrs if "nczarr" in key]


def test_the_keys_of_older_releases_follow_the_shape():
    """netCDF-C 4.9.0 wrote this. It names no dimensions for xarray below the root."""
    documents = {
        ".zgroup": {
            "_NCZARR_SUPERBLOCK": {"version": "2.0.0"},
            "_NCZARR_GROUP": {"dims": {"t": 4}, "vars": [], "groups": ["g"]},
        },
        "g/.zgroup": {"_NCZARR_GROUP": {"dims": {}, "vars": ["v"], "groups": []}},
        "g/v/.zarray": {
            "shape": [4],
            "chunks": [3],
            "dtype": "<U1",
            "compressor": None,
            "_NCZARR_ARRAY": {"dimrefs": ["/t"], "storage": "chunked"},
        },
    }
    os.makedirs("in.zarr/g/v")
    for key, document in documents.items():
        Path("in.zarr", key).write_text(json.dumps(document | {"zarr_format": 2}))
    Path("in.zarr/g/v/0").write_bytes(b"abc")
    Path("in.zarr/g/v/1").write_bytes(b"d--")
    run("split in.zarr -a t --indices 3")
    part = Path("in-parts/in-00001.zarr")
    root = json.loads((part / ".zgroup").read_text())
    assert root["_NCZARR_GROUP"] == {"dims": {"t": 1}, "vars": [], "groups": ["g"]}
    assert "_NCZARR_SUPERBLOCK" in root and (part / "g/v/0").read_bytes() == b"d"
    assert json.loads((part / "g/v/.zarray").read_text())["chunks"] == [1]
    run("verify in-parts")
    run("join in-parts -o out.npy")
    assert load("out.npy").tobytes() == b"abcd"


@pytest.mark.skipif(not shutil.which("nccopy"), reason="netCDF's programs are not installed")
def test_ncdump_reads_the_parts_of_what_nccopy_wrote():
    def dump(path):
        text = subprocess.check_output(["ncdump", url(path)], text=True)
        return text.split("{", 1)[1]

    write("in.nc", unlimited=False)
    # ncdump 4.9.0 crashes on the scalars that its own nccopy writes.
    subprocess.run(
        ["nccopy", "-V", "t,top,letters,/group/inner", "in.nc", url("in.zarr")], check=True
    )
    run("split in.zarr -a t --indices 1")
    part = dump("in-parts/in-00001.zarr")
    assert "t = 5 ;" in part and "t = 2, 3, 4, 5, 6 ;" in part and "short inner(t, y)" in part
    run("join in-parts -o out.zarr")
    assert dump("out.zarr") == dump("in.zarr")
