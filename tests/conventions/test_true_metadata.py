"""Attributes that a cut, a join or a pad would make false."""

import h5py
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


def test_a_mesh_may_be_cut_by_faces_and_warns_where_its_nodes_are_cut():
    mesh = {
        "cf_role": "mesh_topology",
        "node_coordinates": "x",
        "face_node_connectivity": "corners",
    }
    variables = {
        "mesh": ("", 0, mesh),
        "x": ("node", np.arange(4.0)),
        "corners": ("face three", [[0, 1, 2], [1, 2, 3]]),
    }
    write("in.nc", variables)
    assert "corners goes by positions on the dimension node" in run("split in.nc -a node -n 2").err
    assert "Warning" not in run("split in.nc -a face -n 2 -o faces").err


@pytest.mark.parametrize("dimension", ["line", "node"])
def test_a_cut_through_geometries_draws_a_warning(dimension):
    container = {"geometry_type": "line", "node_count": "counts", "node_coordinates": "x"}
    variables = {"lines": ("", 0, container), "x": ("node", np.arange(5.0))}
    write("in.nc", variables | {"counts": ("line", [3, 2])})
    assert "counts goes by positions" in run(f"split in.nc -a {dimension} -n 2").err


def test_the_grid_of_grib_is_dropped_only_where_it_changes():
    grib = {"GRIB_Nx": 2, "GRIB_latitudeOfFirstGridPointInDegrees": 60.0, "GRIB_paramId": 167}
    variables = {"lat": ("lat", [60.0, 50.0]), "t2m": ("time lat lon", np.ones((2, 2, 2)), grib)}
    write("in.nc", variables)
    assert "t2m:GRIB_Nx" in run("join in.nc --select lat=50 -o south.nc").err
    assert opened("south.nc").t2m.attrs == {"GRIB_paramId": 167}
    run("join in.nc --slice time=1: -o late.nc")
    assert opened("late.nc").t2m.attrs == grib


def test_an_attribute_that_names_an_excluded_array_draws_a_warning():
    assert "left out: time:bounds" in run(f"join {month(1)} --exclude bnds -o out.nc").err


def test_a_join_names_the_attributes_that_it_takes_from_the_first_input_alone():
    for n, (classes, more) in enumerate([("cat dog", {}), ("dog fox", {"note": "redone"})]):
        own = {"classes": classes, "weights": [0.5, np.nan], "long_name": "label"}
        made = {"history": f"run {n}", "date_created": str(n), "rate": 100 + n, "site": "Oslo"}
        write(f"{n}.nc", {"y": ("row", [0, 1], own | more)}, **made)
    assert "as in the first: rate, y:classes, y:note." in run("join 0.nc 1.nc -o out.nc").err
    assert opened("out.nc").y.classes == "cat dog"
    assert "Warning" not in run("join 0.nc 0.nc -o twice.nc").err


@pytest.mark.parametrize(
    ("key", "first", "second", "is_named"),
    [
        ("n_events", 2, 3, True),
        ("units", "GeV", "MeV", True),
        ("production_cross_section", 1.5, 2.5, True),
        ("table", np.zeros(2, [("a", "i4")]), np.zeros(2, [("b", "i4")]), True),
        ("num_samples", 2, 3, False),
        ("processing_date", "2020", "2021", False),
        ("gain", np.float32(0.1), 0.1, False),
        ("steps", [1, 1], [1.0, 1.0], False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_which_attributes_of_a_file_count_as_differing(key, first, second, is_named):
    for length, value in ((2, first), (3, second)):
        with h5py.File(save(f"{length}.h5", np.arange(length)), "r+") as file:
            file.attrs[key] = value
    assert (f"as in the first: {key}." in run("join 2.h5 3.h5 -o out.h5").err) == is_named


@pytest.mark.parametrize(
    ("attributes", "said"),
    [({"_FillValue": np.int8(-99)}, "counts as -99"), ({"_Unsigned": "true"}, "signed")],
)
def test_a_pad_that_computes_warns_that_it_takes_the_stored_numbers(attributes, said):
    write("in.nc", {"v": ("x", np.array([100, -99], "i1"), attributes)})
    assert said in run("pad in.nc --width 1 --mode mean -o mean.nc").err
    assert "Warning" not in run("pad in.nc --width 1 --mode edge -o edge.nc").err


def test_packed_values_in_a_bare_file_draw_a_warning():
    assert "use --unpack" in run(f"join {month(1)} -d tas -o packed.npy").err
    assert "packed" not in run("join m01.nc -d tas --unpack -o plain.npy").err
    np.testing.assert_allclose(load("plain.npy"), opened("m01.nc").tas, rtol=1e-6)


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
