"""What was filled in for a missing part must not decide which rows are selected."""

import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support import assert_same, numbered, refused, run

LINE = "join in-parts -o out.nc --fill-missing 7"


@pytest.fixture(autouse=True)
def parts_with_a_gap(in_own_folder):
    time = pd.date_range("2000-01-01", periods=6, freq="MS")
    coordinates = {"time": time, "run": ("time", [7, 7, 1, 1, 2, 2]), "level": [850, 500]}
    xr.Dataset({"t": (("time", "level"), numbered(6, 2))}, coordinates).to_netcdf("in.nc")
    run("split in.nc -a time -n 3")
    os.remove("in-parts/in-00001.nc")


@pytest.mark.parametrize("selection", ["time=2000-01..2000-04", "time.month=1..4", "run=7"])
def test_no_array_along_the_cut_can_select(selection):
    assert "unknown where parts are missing" in refused(f"{LINE} --select {selection}")


def test_another_dimension_can():
    run(f"{LINE} --select level=500")
    with xr.open_dataset("out.nc", decode_cf=False) as file:
        assert_same(file["t"].values, np.array([[2], [4], [7], [7], [10], [12]], "i4"))
