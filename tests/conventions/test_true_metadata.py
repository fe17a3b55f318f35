"""Attributes that a cut, a join or a pad would make false."""

import netCDF4
import numpy as np
import pytest
from xarray.testing import assert_identical

from tests.conventions.climate import month, opened, write
from tests.support import load, refused, run, save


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
    warning = run(f"split in.{suffix} -a time -n 2").err
    assert all(key in warning for key in ("time:actual_range", "time_coverage_end", "num_samples"))
    part = opened(f"in-parts/in-00001.{suffix}")
    assert set(part.attrs) == {"num_classes", "geospatial_lat_max"}
    assert [set(part[name].attrs) for name in ("time", "lat", "crs")] == [
        *(set(), {"actual_range"}, {"GeoTransform"})
    ]
    run("verify in-parts")
    run(f"join in-parts -o back.{suffix}")
    assert_identical(opened(f"back.{suffix}"), opened(f"in.{suffix}"))


@pytest.mark.parametrize("line", ["join in.nc --select lat=2", "pad in.nc -a lat --width 1"])
def test_another_extent_in_space_drops_what_describes_it(line):
    raster("in.nc", 0)
    assert "crs:GeoTransform" in run(f"{line} -o out.nc").err
    out = opened("out.nc")
    assert not out.crs.attrs and not out.lat.attrs and "geospatial_lat_max" not in out.attrs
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
    assert "reads as 271.0" in run(f"pad {source} -a lon --width 1 -o zeros.nc").err
    assert not run(f"pad {source} -a lon --width 1 --mode fill -o out.nc --json").json["warnings"]
    np.testing.assert_array_equal(opened("out.nc").tas, opened(source).tas.pad(lon=1))
    run(f"split {source} -a lon --size 3 --pad fill -o parts")
    assert opened("parts/m01-00001.nc").tas[..., 2].isnull().all()
    run("verify parts")


def test_the_mode_fill_needs_a_missing_value():
    run(f"pad {save('f.npy', np.ones(1))} --width 1 --mode fill -o out.npy")
    np.testing.assert_array_equal(load("out.npy"), [np.nan, 1, np.nan])
    line = f"pad {save('i.npy', np.arange(2))} --width 1 --mode fill -o x.npy"
    assert "no missing value" in refused(line)


def test_a_dimension_that_is_gathered_cannot_be_cut():
    land = ("land", [0, 3], {"compress": "lat lon"})
    grid = {"lat": ("lat", [0.0, 1]), "lon": ("lon", [0.0, 1])}
    write("in.nc", grid | {"land": land, "v": ("land", [1.0, 2])})
    assert "Cut along land" in refused("split in.nc -a lat -n 2")
    run("split in.nc -a land -n 2")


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
