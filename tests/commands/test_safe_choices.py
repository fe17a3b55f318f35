"""--cast, --take, --drop-last and --dataset give what the user meant, or refuse."""

import zipfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

from tests.support import assert_all_same, assert_same, load, numbered, parts_of, refused, run, save


def netcdf(values, **more):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", len(values))
        variable = file.createVariable("v", values.dtype, ("x",), **more)
        variable.set_auto_mask(False)
        variable[:] = values


@pytest.mark.parametrize(
    ("dtype", "exact", "rounded"),
    [
        ("f2", np.int16([2048, -2050, 4096]), 2049),
        (">f4", np.array([2**24, 2**30], ">i4"), -(2**24) - 1),
        ("f8", np.int64([2**53, -(2**63)]), 2**63 - 1),
        ("c8", np.uint64([0, 2**63]), 2**64 - 1),
    ],
)
def test_an_integer_is_never_rounded(dtype, exact, rounded):
    assert not run(f"join {save('a.npy', exact)} --cast {dtype} -o out.npy --json").json["warnings"]
    assert_same(load("out.npy"), exact.astype(dtype))
    save("b.npy", np.array([*exact, rounded], exact.dtype))
    assert f"is {rounded}, which" in refused(f"split b.npy -n 2 --cast {dtype}")


def test_the_other_arrays_can_be_cast_by_name():
    np.savez("in.npz", x=(x := numbered(4) / 7), y=(y := np.arange(2048, 2052)))
    assert "--cast NAME=DTYPE" in refused("join in.npz --cast float16 -o out.npz")
    run("join in.npz --cast x=float16 -o out.npz")
    assert_all_same([load("out.npz", name) for name in "xy"], [x.astype("f2"), y])


@pytest.mark.parametrize(
    ("values", "fill", "dtype"),
    [
        (np.array([1, -9999.0001]), -9999.0, "f4"),
        (np.array([1, 1e-60]), 0.0, "f4"),
        (np.int32([1, 65535]), None, "u2"),
    ],
)
def test_a_valid_value_never_becomes_missing(values, fill, dtype):
    netcdf(values, fill_value=fill)
    assert "into the missing value" in refused(f"join in.nc --cast {dtype} -o out.nc")


def test_missing_values_stay_missing_though_they_are_rounded():
    netcdf(np.int32([5, 1 - 2**31]), fill_value=1 - 2**31)
    run("join in.nc --cast f4 -o out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert file["v"][:].tolist() == [5, None]
    netcdf(np.int32([1, 65535]))
    run("join in.nc -d v --cast u2 -o out.npy")
    assert_same(load("out.npy"), np.uint16([1, 65535]))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_a_mask_of_numbers_is_not_taken_for_indices(dtype):
    save("in.npy", values := numbered(4)), save("mask.npy", np.array([0, 1, 1, 0], dtype))
    assert "Write indices as -4 and -3" in refused("join in.npy --take mask.npy -o out.npy")
    run(f"join in.npy --take {save('rows.npy', np.array([-4, -3, -3, -4]))} -o out.npy")
    assert_same(load("out.npy"), values[[0, 1, 1, 0]])


@pytest.mark.parametrize(
    ("options", "starts", "width"),
    [
        ("--size 4 --overlap 0:1", [0, 4], 5),
        ("--size 2 --overlap 0:5", [0, 2, 4], 7),
        ("--size 3 --overlap 1", [2, 5], 5),
        ("-n 5", [0, 2, 4, 6, 8], 2),
        ("-n 4", [0, 3, 6, 9], 3),
        ("-n 7", range(7), 1),
        ("-n 3 --overlap 1:1", [0, 3, 6], 5),
    ],
)
@pytest.mark.parametrize("format", ["npy", "zarr"])
def test_drop_last_leaves_only_whole_windows(options, starts, width, format):
    save("in.npy", values := numbered(12, 2))
    result = run(f"split in.npy {options} --drop-last -f {format} --checksum --json")
    assert_all_same(parts_of(result), [values[start : start + width] for start in starts])
    assert [part["start"] for part in result.json["parts"]] == [[start] for start in starts]
    assert not result.json["warnings"]
    assert run("verify in-parts --json").json["whole"] == (
        starts[0] == 0 == starts[-1] + width - 12
    )
    run("join in-parts -o back.npy")
    assert_same(load("back.npy"), values[starts[0] : starts[-1] + width])


def test_drop_last_with_a_shuffle_a_grid_or_too_few_rows():
    save("in.npy", values := numbered(7, 5))
    rows = np.random.RandomState(0).permutation(7)[:6]
    result = run("split in.npy -n 3 --drop-last --shuffle -o dealt --json")
    assert_all_same(parts_of(result), np.split(values[rows], 3))
    tiles = parts_of(run("split in.npy -n 2 -a 0,1 --drop-last -o grid --json"))
    assert_same(np.block([tiles[:2], tiles[2:]]), values[:6, :4])
    for rule in ("-n 8", "--size 7 --overlap 0:1"):
        assert "leaves nothing" in refused(f"split in.npy {rule} --drop-last")


def test_drop_last_leaves_only_whole_windows_of_ragged_rows():
    offsets = np.array([0, 1, 3, 3, 6, 7, 9, 12, 13])
    np.savez("in.npz", offsets=offsets, tokens=(tokens := numbered(13)))
    result = run("split in.npz --offsets offsets:tokens --size 2 --overlap 1 --drop-last --json")
    assert_all_same(parts_of(result, "tokens"), [tokens[1:7], tokens[3:12]])
    run("verify in-parts")
    run("join in-parts -o back.npz")
    assert_same(load("back.npz", "tokens"), tokens[1:12])
    assert_same(load("back.npz", "offsets"), offsets[1:8] - 1)


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ("-d a/x", {"a"}),
        ("-d a", {"a", "a/notes"}),
        ("-d a/x,subject", {"a", "subject"}),
        ("-d a/x --copy subject", {"a", "subject"}),
        ("--exclude subject", {"a", "a/notes"}),
        ("--exclude y", {"a", "a/notes", "subject"}),
    ],
)
def test_groups_that_hold_nothing_chosen_stay_behind(options, groups):
    with h5py.File("in.h5", "w") as file:
        file["a/x"] = file["y"] = numbered(4)
        file.create_group("a/notes"), file.create_group("subject").attrs.create("name", "donor")
        file["who"] = h5py.SoftLink("/subject")
    run(f"split in.h5 -n 2 {options} -o out")
    with h5py.File("out/in-00000.h5") as file:
        assert {group for group in ("a", "a/notes", "subject") if group in file} == groups
        assert ("who" in file) == ("subject" in groups)
    assert any(b"donor" in path.read_bytes() for path in Path("out").iterdir()) == (
        "subject" in groups
    )
    run("verify out")


def test_other_members_of_an_archive_stay_behind():
    np.savez("in.npz", x=numbered(4), y=numbered(4))
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("patients.txt", "donor")
    run("split in.npz -n 1 --names all -o whole")
    for source in ("in.npz", "whole"):
        run(f"join {source} -d x -o out.npz --force")
        assert zipfile.ZipFile("out.npz").namelist() == ["x.npy"]
    run("join in.npz --exclude y -o out.npz --force")
    assert zipfile.ZipFile("out.npz").namelist() == ["x.npy", "patients.txt"]
