"""Attributes that a cut, a join or a pad would make false."""

import h5py
import netCDF4
import numpy as np
import pytest
import zarr
from xarray.testing import assert_identical

from tests.conventions.climate import month, opened, write
from tests.support import left_out, load, refused, run, save


def raster(path, day):
    time = {"units": "days since 2000-01-01", "actual_range": np.array([day, day + 1.0])}
    variables = {
        "time": ("time", [day, day + 1.0], time),
        "lat": ("lat", [1.0, 2.0], {"actual_range": np.array([1.0, 2.0])}),
        "crs": ("", 0, {"GeoTransform": "0 1 0 0 0 1"}),
        "v": ("time lat lon", np.ones((2, 2, 3)), {"grid_mapping": "crs"}),
    }
    ends = {
        "time_coverage_start": f"2000-01-0{day + 1}",
        "time_coverage_end": f"2000-01-0{day + 2}",
    }
    counts = {"num_samples": np.int32(2), "num_classes": np.int32(2), "geospatial_lat_max": 2.0}
    return write(path, variables, **ends, **counts)


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_parts_lose_only_the_extent_that_is_cut_and_a_join_brings_it_back(format):
    suffix = {"hdf5": "nc", "zarr": "zarr"}[format]
    run(f"join {raster('source.nc', 0)} -o in.{suffix}")
    lost = left_out(f"split in.{suffix} -a time -n 2")
    assert "time:actual_range" in lost and "time_coverage_end" in lost
    part = opened(f"in-parts/in-00001.{suffix}")
    assert part.attrs == {"num_samples": 1, "num_classes": 2, "geospatial_lat_max": 2}
    assert [set(part[name].attrs) for name in ("time", "lat", "crs")] == [
        *(set(), {"actual_range"}, {"GeoTransform"})
    ]
    run("verify in-parts")
    run(f"join in-parts -o back.{suffix}")
    assert_identical(opened(f"back.{suffix}"), opened(f"in.{suffix}"))


@pytest.mark.parametrize("line", ["join in.nc --select lat=2", "pad in.nc -a lat --width 1"])
def test_another_extent_in_space_drops_what_describes_it(line):
    raster("in.nc", 0)
    assert "Warning" not in run(f"{line} -o out.nc").err
    out = opened("out.nc")
    assert not out.lat.attrs and "geospatial_lat_max" not in out.attrs
    assert out.time_coverage_end == "2000-01-02"


def test_a_join_works_its_extent_out_from_those_of_its_inputs():
    line = f"join {raster('a.nc', 0)} {raster('b.nc', 2)} -a time -o out.nc --json"
    assert not run(line).json["warnings"]
    with netCDF4.Dataset("out.nc") as file:
        assert (file.time_coverage_start, file.time_coverage_end) == ("2000-01-01", "2000-01-04")
        assert (file.num_samples, file.num_classes) == (4, 2)
        assert file["time"].actual_range.tolist() == [0, 3]


def test_a_packed_array_is_padded_with_its_missing_value():
    source = month(1)
    assert not run(f"pad {source} -a lon --width 1 -o out.nc --json").json["warnings"]
    np.testing.assert_array_equal(opened("out.nc").tas, opened(source).tas.pad(lon=1))
    run(f"split {source} -a lon --size 3 --pad fill -o parts")
    assert opened("parts/m01-00001.nc").tas[..., 2].isnull().all()
    run("verify parts")


def test_the_mode_fill_needs_a_missing_value():
    run(f"pad {save('f.npy', np.ones(1))} --width 1 --mode fill -o out.npy")
    np.testing.assert_array_equal(load("out.npy"), [np.nan, 1, np.nan])
    line = f"pad {save('i.npy', np.arange(2))} --width 1 --mode fill -o x.npy"
    assert "no missing value" in refused(line)


def test_the_grid_of_grib_changes_only_where_it_changes():
    grib = {"GRIB_Nx": 2, "GRIB_Ny": 2, "GRIB_numberOfPoints": 4}
    grib |= {"GRIB_latitudeOfFirstGridPointInDegrees": 60.0, "GRIB_paramId": 167}
    variables = {"lat": ("lat", [60.0, 50.0]), "t2m": ("time lat lon", np.ones((2, 2, 2)), grib)}
    write("in.nc", variables)
    run("join in.nc --select lat=50 -o south.nc")
    sizes = {"GRIB_Nx": 2, "GRIB_Ny": 1, "GRIB_numberOfPoints": 2}
    assert opened("south.nc").t2m.attrs == {"GRIB_paramId": 167, **sizes}
    run("join in.nc --slice time=1: -o late.nc")
    assert opened("late.nc").t2m.attrs == grib


def test_an_attribute_that_names_an_excluded_array_goes_with_it():
    run(f"join {month(1)} --exclude bnds -o out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert "bounds" not in file["time"].ncattrs()


def test_a_join_says_nothing_of_all_that_held_only_of_the_first():
    for n, more in enumerate([{"note": "redone"}, {}]):
        own = {"comment": f"batch {n}", "weights": [0.5, np.nan], "long_name": "label"}
        made = {"history": f"run {n}", "date_created": str(n), "seed": 100 + n, "site": "Oslo"}
        write(f"{n}.nc", {"y": ("row", [0, 1], own | more)}, tracking_id="same", **made)
    assert "y:comment" in left_out("join 0.nc 1.nc -o out.nc")
    out = opened("out.nc")
    assert out.attrs == {"history": "run 0", "date_created": "0", "site": "Oslo"}
    assert set(out.y.attrs) == {"weights", "long_name"}
    run("join 0.nc 1.nc -o first.nc --attributes first")
    assert (opened("first.nc").seed, opened("first.nc").y.comment) == (100, "batch 0")


@pytest.mark.parametrize(
    ("owner", "key", "first", "second", "outcome"),
    [
        ("/", "n_events", 7, 8, None),
        ("/", "units", "GeV", "MeV", "refused"),
        ("/", "table", np.zeros(2, [("a", "i4")]), np.zeros(2, [("b", "i4")]), None),
        ("/", "num_samples", 2, 3, 5),
        ("/", "processing_date", "2020", "2021", "2020"),
        ("/", "gain", np.float32(0.5), 0.5, 0.5),
        ("/", "sampling_rate", 250, 1000, "refused"),
        ("data", "cross_section", 1.5, 2.5, "refused"),
        ("data", "channel_names", ["a", "b"], ["b", "a"], "refused"),
        ("data", "operator", "A", "B", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_join_does_with_an_attribute_that_differs(owner, key, first, second, outcome):
    for length, value in ((2, first), (3, second)):
        with h5py.File(save(f"{length}.h5", np.arange(length)), "r+") as file:
            file[owner].attrs[key] = value
    line = "join 2.h5 3.h5 -o out.h5"
    if outcome == "refused":
        assert key in (said := refused(line)) and "--attributes" in said
        line, outcome = f"{line} --attributes drop", None
    assert "Warning" not in run(line).err
    with h5py.File("out.h5") as file:
        assert file[owner].attrs.get(key) == outcome


def test_lone_arrays_of_other_names_are_not_joined_unasked():
    for name in ("temperature", "pressure", "temperature_2"):
        with h5py.File(f"{name}.h5", "w") as file:
            file[name] = np.ones(3)
    assert "holds pressure" in refused("join temperature.h5 pressure.h5 -o out.h5")
    run("join temperature.h5 temperature_2.h5 -o out.h5")
    assert load("out.h5", "temperature").shape == (6,)


def test_a_cast_of_all_leaves_durations_alone():
    span = {"units": "hours", "dtype": "timedelta64[ns]"}
    write("in.nc", {"span": ("x", [1, 2049], span), "v": ("x", [1.0, 2.0])})
    run("join in.nc --cast float32 -o out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert (file["span"].dtype, file["v"].dtype) == ("i8", "f4")


def test_a_chosen_array_keeps_its_formula_terms_and_measures():
    variables = {
        "lev": ("lev", [0.1, 0.9], {"formula_terms": "sigma: lev ps: ps ptop: ptop"}),
        "t": ("time lev x", np.ones((4, 2, 3)), {"cell_measures": "area: cells"}),
        "ps": ("time x", np.ones((4, 3))),
        "ptop": ("", 1.0),
        "cells": ("x", np.ones(3)),
        "area": ("x", np.ones(3)),
    }
    run(f"split {write('in.nc', variables)} -d t -n 2")
    assert set(opened("in-parts/in-00000.nc").variables) == {"lev", "t", "ps", "ptop", "cells"}
    run("join in.nc -d t -o t.npy")
    assert load("t.npy").shape == (4, 2, 3)


@pytest.mark.parametrize("dim", ["c", "band", "channel", "Bands"])
def test_joined_channels_keep_their_names_whatever_their_axis_is_called(dim):
    for path, names in (("a.zarr", ["DAPI", "GFP"]), ("b.zarr", ["RFP"])):
        described = {"dimension_names": (dim, "y", "x"), "attributes": {"band:description": names}}
        zarr.create_array(path, data=np.ones((len(names), 2, 2), "u1"), **described)
    run(f"join a.zarr b.zarr -a {dim} -o out.zarr")
    assert zarr.open_array("out.zarr").attrs["band:description"] == ["DAPI", "GFP", "RFP"]


@pytest.mark.parametrize("scaled", ["a.h5", "b.h5"])
def test_a_gain_that_only_one_input_has_is_refused_wherever_that_lies(scaled):
    for path in ("a.h5", "b.h5"):
        with h5py.File(path, "w") as file:
            gain = {"gain": 2.0} if path == scaled else {}
            file.create_dataset("v", data=np.arange(3.0)).attrs.update(probe="left", **gain)
    assert "differ in v:gain" in refused("join a.h5 b.h5 -o out.h5")
    run("join a.h5 b.h5 -o out.h5 --attributes drop")
    with h5py.File("out.h5") as file:
        assert dict(file["v"].attrs) == {"probe": "left"}
