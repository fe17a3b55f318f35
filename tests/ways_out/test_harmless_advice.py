"""Where the nearest way out would spoil the data, a message names the sound one."""

import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tifffile
import xarray
from scipy import sparse

from tests.support import assert_same, load, numbered, parts_of, refused, run, save
from tests.ways_out.inputs import BOTTOM, DATA, TOP, hdf5, make, netcdf

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_table_of_two_columns_keeps_each_patient_in_one_set():
    patients = np.arange(40) % 10
    pd.DataFrame({"scan": range(40), "patient": patients}).to_csv("scans.csv", index=False)
    line = f"split {save('in.npy', patients)} --fractions 70,30 --shuffle --json --group-by"
    said = refused(line, "scans.csv")
    assert "patient" in said and "scans.csv:" in said and "heading" not in said
    assert "TABLE:patient" in refused(line, "patient", "scans.csv", status=2)
    train, test = parts_of(run(line, "scans.csv:patient"))
    assert (len(train), len(test)) == (28, 12) and set(train).isdisjoint(test)


def test_a_folder_of_downloads_and_a_range_of_dates():
    Path("downloads").mkdir()
    netcdf("downloads/a.nc", slice(4))
    netcdf("downloads/b.nc", slice(4, None))
    assert "as in downloads/*.nc" in refused("join downloads -o out.nc")
    line = "join downloads/*.nc -o out.nc --select"
    assert "two dots" in refused(line, "time=2000-01:2000-02", status=2)
    run(line, "time=2000-01..2000-02")
    assert_same(load("out.nc"), DATA[:6])


@pytest.mark.parametrize("listed", [False, True])
def test_tiles_that_a_model_gave_other_channels_are_stitched(listed):
    image = numbered(3, 8, 8, dtype="f4")
    run(f"split {save('in.npy', image)} -a 1,2 --size 4 -o tiles")
    for path in (tiles := sorted(Path("tiles").glob("*.npy"))):
        np.save(path, -np.load(path)[:2])
    if listed:
        assert "give the folder tiles" in refused("join -o out.npy", *tiles, status=2)
    (advice,) = re.findall(r"add (--from \S+)\.", refused("join tiles -o out.npy"))
    run(f"join tiles {advice} -o out.npy")
    assert_same(load("out.npy"), -image[:2])


@pytest.mark.parametrize("barcodes", ["abcd", "efgh"])
@pytest.mark.parametrize(("how", "join"), [("union", "outer"), ("intersection", "inner")])
def test_samples_with_other_genes_are_matched(barcodes, how, join):
    samples = [
        anndata.AnnData(sparse.csr_matrix(values), {"obs_names": [*obs]}, {"var_names": [*var]})
        for values, obs, var in ((TOP, "abcd", "pqrs"), (BOTTOM, barcodes, "qtrp"))
    ]
    for name, sample in zip("ab", samples, strict=True):
        sample.write_h5ad(f"{name}.h5ad")
    said = refused(line := "join a.h5ad b.h5ad -o out.h5ad")
    assert f"--match {how}" in said and "--axis" not in said
    assert "drop --merge" in refused(line, "--merge", status=2)
    run(line, "--match", join if barcodes == "efgh" else how)  # anndata's own word serves too.
    pd.testing.assert_frame_equal(
        anndata.read_h5ad("out.h5ad").to_df(), anndata.concat(samples, join=join).to_df()
    )


@pytest.mark.parametrize("genes", ["pqrs", "pqr"])
def test_samples_that_differ_only_in_the_genes_of_raw_are_matched(genes):
    samples = []
    for name, values, var in (("a", TOP, "spqt"), ("b", BOTTOM, genes)):
        samples.append(sample := anndata.AnnData(sparse.csr_matrix(values)))
        sample.raw = anndata.AnnData(sample.X[:, : len(var)], var={"var_names": [*var]})
        sample.write_h5ad(f"{name}.h5ad")
    said = refused(line := "join a.h5ad b.h5ad -o out.h5ad")
    assert "--match union" in said and "--exclude" not in said
    run(line, "--match", "union")
    found, expected = anndata.read_h5ad("out.h5ad").raw, anndata.concat(samples, join="outer").raw
    pd.testing.assert_frame_equal(found.to_adata().to_df(), expected.to_adata().to_df())


@pytest.mark.parametrize("option", ["", "--by-coords"])
def test_tiles_lose_their_halos_on_both_sides(option):
    for name, rows, halo in (("a.nc", slice(5), -1), ("b.nc", slice(3, None), 0)):
        (values := DATA[rows].copy())[halo] = -99
        netcdf(name, rows, data=("time x", values))
    line = f"join b.nc a.nc {option} -o out.nc"
    assert "--trim K" in refused(line)
    run(line, "--trim", 1)
    assert_same(load("a.nc")[:4], TOP)
    assert_same(xarray.load_dataset("out.nc").data, DATA)


@pytest.mark.parametrize("names", [["dog", "cat"], ["cat", "dog", "eel"]])
def test_codes_are_never_put_under_the_names_of_another_input(names):
    codes, usual = np.arange(8) % 2, np.array(["cat", "dog"], "S")
    for path, own in (("a.h5", usual), ("b.h5", np.array(names, "S"))):
        hdf5(path, labels=codes, classes=own)
    first = refused(line := "join a.h5 b.h5 -o out.h5")
    second = refused(line := f"{line} --copy classes")
    assert "--copy classes" in first and "classes" in second and "--exclude" not in first + second
    hdf5("b.h5", labels=1 - codes, classes=usual)
    run(line)
    assert_same(load("out.h5", "classes")[load("out.h5", "labels")], usual[[*codes, *1 - codes]])


@pytest.mark.parametrize("name", ["in.{}", "download"])
@pytest.mark.parametrize("format", ["tiff", "safetensors", "parquet"])
def test_a_known_format_is_never_taken_for_raw_bytes(name, format):
    path = name.format(format)
    if format == "tiff":
        tifffile.imwrite(path, DATA)
    elif format == "safetensors":
        safetensors.numpy.save_file({"data": DATA}, path)
    else:
        pd.DataFrame({"data": DATA[:, 0]}).to_parquet(path)
    assert format in run("info", path).out.lower()
    if format == "parquet":
        run(f"convert {path} -o out.parquet")
        assert_same(pd.read_parquet("out.parquet")["data"], DATA[:, 0])
    else:
        run(f"convert {path} -o out.npy")
        assert_same(load("out.npy"), DATA)


@pytest.mark.parametrize("suffix", [".nc", ".h5"])
def test_files_with_different_variables_are_merged(suffix):
    for stem, name, values in (("a", "tas", DATA), ("b", "other", -DATA)):
        netcdf(f"{stem}.nc", data=None, **{name: ("time x", values)})
        hdf5(f"{stem}.h5", data=None, **{name: values})
    line = f"join a{suffix} b{suffix} -o out{suffix}"
    assert "join --merge" in refused(line)
    run(line, "--merge")
    assert_same(load(f"out{suffix}", "tas"), DATA)
    assert_same(load(f"out{suffix}", "other"), -DATA)


def test_a_grid_that_differs_by_rounding_is_merged_within_a_tolerance():
    netcdf("other.nc", x=("x", np.arange(4.0) * (1 + 1e-9)), data=None, other=("time x", -DATA))
    line = f"join {make('in.nc')} other.nc --merge -o out.nc"
    assert "give --tolerance" in refused(line)
    run(line, "--tolerance", 1e-6)
    assert_same(load("out.nc", "other"), -DATA)


def test_the_predictions_for_windows_with_gaps_are_filled():
    run(f"split {make('in.nc')} -a time --size 2 --stride 3 -o windows")
    Path("scores").mkdir()
    for path in Path("windows").glob("*.nc"):
        np.save(f"scores/{path.stem}.npy", load(str(path)) / 2)
    line = "join windows --from scores -o out.nc"
    assert "--fill-missing" in refused(line)
    line = f"{line} --fill-missing nan"
    assert "time is unknown" in run(line).err
    is_gap, found = np.arange(8) % 3 == 2, xarray.load_dataset("out.nc", decode_times=False)
    np.testing.assert_array_equal(found.data, np.where(is_gap[:, None], np.nan, DATA / 2))
    np.testing.assert_array_equal(found.time, np.where(is_gap, np.nan, np.arange(8) * 10))
    assert "Use --slice" in refused(f"{line} --force --select time=2000-01")
    run(f"{line} --force --select x=1..2")
    np.testing.assert_array_equal(load("out.nc"), found.data[:, 1:3])
