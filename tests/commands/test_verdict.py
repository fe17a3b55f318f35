"""`verify` claims no more than it checked, and says what of the source is in no part."""

import os
import shutil
import zipfile

import h5py
import netCDF4
import numpy as np
import pytest

from tests.conventions.cells import cells, write
from tests.support import ROOT, numbered, refused, run, save


@pytest.fixture(autouse=True)
def sources(in_own_folder):
    save("in.npy", numbered(10, 3, dtype="f8"))
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("x", "f8", ("x",))[:] = range(4)
        for name in "vw":
            variable = file.createVariable(name, "f4", ("x",), fill_value=-9999)
            variable.setncatts({"units": "K", "valid_max": np.float32(400), "positive": "up"})
            variable[:] = np.ma.masked_equal([1, 2, 3, 4], 2)
        file.createGroup("subject").donor = "a"


def left_out(line):
    result = run(f"verify {line} --json")
    assert result.json["whole"] == (not result.json["left_out"])
    assert all(each in result.err for each in result.json["left_out"])
    return result.json["left_out"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("in.npy", []),
        ("in.npy --shuffle --slice 1=::-1", []),
        ("in.npy --overlap 1 --pad edge", []),
        ("in.npy in.npy --concat", []),
        (
            "in.npy --slice 2:,1=::2",
            ["2 of the 10 indices of axis 0", "1 of the 3 indices of axis 1"],
        ),
        ("in.npy --take rows.npy --shuffle", ["8 of the 10 indices of axis 0"]),
        ("in.npy --drop-last", ["1 of the 10 indices of axis 0"]),
        ("in.npy --drop-last --shuffle", ["1 of the 10 indices of axis 0"]),
        ("in.npy --cast f4", ["the digits that the cast took from the array"]),
        ("in.nc --cast f8 -f zarr", []),
        ("in.nc --select x=0..2", ["1 of the 4 indices of x"]),
        ("in.nc -d v", ["w", "the group subject"]),
        ("in.nc -d v -f npy", ["w", "the group subject"]),
        (
            "in.nc in.nc --concat --exclude w --duplicates last",
            ["w", "the records that --duplicates dropped"],
        ),
        ("in.bin --dtype u1 --offset 2", []),
        ("in.bin --dtype u1 --offset 2 --cast u2", ["the header of 2 bytes"]),
        ("more.npy", []),
        ("in.npz", []),
        ("in.npz -d x", ["the member notes.txt"]),
        ("in.npz -f hdf5", []),
    ],
)
def test_the_verdict_says_what_is_in_no_part(options, expected):
    save("rows.npy", np.array([3, 3, 7] * 4)), numbered(9, dtype="u1").tofile("in.bin")
    with open(shutil.copy("in.npy", "more.npy"), "ab") as file:
        file.write(bytes(9))
    np.savez("in.npz", x=numbered(6))
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("notes.txt", "mine")
    run(f"split {options} -n 3 -o out")
    assert left_out("out") == expected


def test_the_verdict_on_tied_arrays():
    shutil.copy(ROOT / "sample_data/episodes.h5", ".")
    run("split episodes.h5 --members data/demo_* --size 3 --drop-last -o some")
    assert "2 of the 8 indices of members" in left_out("some")
    write(cells(), "in.h5ad")
    run("split in.h5ad -n 2 -o halves")
    assert left_out("halves") == []
    run("split in.h5ad -n 1 --shuffle -o all")
    assert left_out("all") == []


def test_the_verdict_on_a_file():
    run("join in.nc -o out.zarr")
    assert left_out("out.zarr --source in.nc") == []
    run("join in.nc -d v --slice 1: -o out.npy")
    *things, attributes = left_out("out.npy --source in.nc -d v --slice 1:")
    assert things == ["x", "1 of the 4 indices of x", "w", "the group subject"]
    assert "units" in attributes
    with netCDF4.Dataset(shutil.copy("in.nc", "copy.nc"), "a") as file:
        file["subject"].delncattr("donor")
    assert left_out("copy.nc --source in.nc") == ["attributes (donor)"]


def test_without_the_source_nothing_is_claimed_of_it():
    run("split in.npy -n 2 --slice 2: --checksum -o out")
    assert run("verify out --structure-only --json").json["whole"] is None
    os.remove("in.npy")
    assert run("verify out --json").json["whole"] is None


def without(key):
    return lambda file: file["v"].attrs.__delitem__(key)


def setting(key, value):
    return lambda file: file["v"].attrs.modify(key, value)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (without("_FillValue"), "missing value"),
        (setting("missing_value", np.float32(3)), "missing value"),
        (setting("valid_max", np.float32(3)), "valid range"),
        (without("units"), "units"),
        (without("positive"), "positive"),
        (lambda file: file.move("x", "y"), "name of axis 0"),
    ],
)
def test_what_the_numbers_mean_is_compared(change, what):
    run("split in.nc -n 2 --exclude x -o out")
    run("split in.nc -n 2 -o intact")
    for path in ("out/in-00000.nc", shutil.copy("in.nc", "copy.nc")):
        with h5py.File(path, "r+") as file:
            change(file)
    assert f"the {what} of v" in refused("verify out")
    assert f"another {what}" in refused("verify copy.nc --source in.nc --exclude x")
    if what not in ("positive", "name of axis 0"):  # Parts may say more than their source.
        assert what in refused("verify intact --source copy.nc")


def test_the_attributes_of_a_convention_are_compared():
    shutil.copy(ROOT / "sample_data/cells.h5ad", ".")
    run("split cells.h5ad -n 3 -o out")
    with h5py.File("out/cells-00001.h5ad", "r+") as file:
        file["X"].attrs["encoding-type"] = "csc_matrix"
    assert "encoding-type of /X" in refused("verify out")


@pytest.mark.parametrize("change", [2**32, -(2**32), 2**8, 2**62])
def test_every_byte_of_the_list_of_rows_counts(change):
    path = run("split in.npy -n 2 --shuffle -o out --json").json["rows"]
    np.load(path, "r+")[3] += change
    assert "is not the list of rows" in refused("verify out")
    assert "is not the list of rows" in refused("join out -o back.npy")
