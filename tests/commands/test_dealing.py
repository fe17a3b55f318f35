"""Shuffled, stratified, grouped and labelled splits, as users call them."""

import json
import os
import threading
from collections import Counter
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    attempt,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
)

X = numbered(100, 3, 2)
Y = np.repeat([0, 1, 2], [60, 30, 10])
NAMES = np.array([f"sample {n}" for n in range(100)], h5py.string_dtype())
ORDER = np.random.RandomState(0).permutation(100)


@pytest.fixture(autouse=True)
def sorted_set(in_own_folder):
    save("x.npy", X)
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(8, 3, 2), compression="gzip").attrs["unit"] = "m"
        file["y"], file["meta/name"], file["meta/patient"] = Y, NAMES, np.arange(100) // 5
        file["year"], file["scale"] = 2000 + Y, 0.5


def test_all_arrays_get_the_same_stratified_rows_and_join_back(tiny_slabs):
    line = "split set.h5 --fractions 80%,10%,10% --names train,val,test --shuffle --stratify y"
    result = run(f"{line} --json")
    rows = np.split(np.load("set-parts/set.sidecar/rows.npy"), [80, 90])
    for name, whole in (("x", X), ("y", Y), ("meta/name", NAMES)):
        assert_all_same(parts_of(result, name), [whole[each] for each in rows])
    assert [np.bincount(Y[each]).tolist() for each in rows] == [[48, 24, 8], [6, 3, 1], [6, 3, 1]]
    assert result.json["parts"][1]["labels"] == {"0": 6, "1": 3, "2": 1}
    with h5py.File("set-parts/val.h5") as file:
        assert (file["x"].compression, file["x"].attrs["unit"]) == ("gzip", "m")
        assert file["scale"][()] == 0.5
    run("verify set-parts")
    run("join set-parts -o back.h5")
    assert_all_same([load("back.h5", name) for name in ("x", "meta/name")], [X, NAMES])
    run("verify back.h5 --source set-parts")


def test_a_dry_run_counts_the_labels_of_each_part():
    shown = run("split set.h5 --fractions 0.9,0.1 --stratify y --dry-run").out
    assert "0: 54, 1: 27, 2: 9" in shown
    assert "0: 6, 1: 3, 2: 1" in shown
    assert not os.path.exists("set-parts")


def test_groups_stay_whole_and_labels_may_be_left_out():
    line = "split set.h5 -d x --lengths 50,30,20 --shuffle --group-by /meta/patient --stratify y"
    result = run(f"{line} -f npy --json")
    parts = [(part[:, 0, 0] - 1) // 6 for part in parts_of(result)]
    assert [len(set(rows // 5)) * 5 for rows in parts] == list(map(len, parts)) == [50, 30, 20]
    for rows in parts:
        assert abs(np.bincount(Y[rows], minlength=3) - np.bincount(Y) * len(rows) / 100).max() <= 5


def test_a_period_wins_over_an_array_of_its_name():
    assert "time coordinate" in refused("split set.h5 --by year")
    run("split set.h5 --by /year")
    assert sorted(Path("set-parts").glob("*.h5"))[2].name == "set-2002.h5"
    assert_same(load("set-parts/set-2001.h5", "x"), X[60:90])


@pytest.mark.parametrize(
    "text",
    [
        "10\n9\n007\n9\n",
        "\ufeff10\r\n9\r\n\r\n007\r\n9",
        "10\r9\r007\r9\r",
        " 10 \n9\t\n007\n9\n\n\n",
        "1.000000000000000000e+01\n9.000000000000000000e+00\n007\n9\n",
    ],
)
def test_label_lists_work_as_they_are_saved(text):
    Path("labels.txt").write_bytes(text.encode())
    result = run(f"split {save('four.npy', X[:4])} --by labels.txt --json")
    assert [Path(p["path"]).stem for p in result.json["parts"]] == ["four-007", "four-9", "four-10"]
    assert_all_same(parts_of(result), [X[[2]], X[[1, 3]], X[[0]]])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é", "b.h5", "é"]),
        np.array(["é".encode(), b"b.h5", "é".encode()]),
        np.array([["é"], ["b.h5"], ["é"]]),
    ],
)
def test_text_labels_stay_text_in_names_and_json(labels):
    save("labels.npy", labels)
    result = run(f"split {save('three.npy', X[:3])} --by labels.npy --name {{value}} --json").json
    found = [(Path(part["path"]).name, part["labels"]) for part in result["parts"]]
    assert found == [("b.h5.npy", {"b.h5": 1}), ("é.npy", {"é": 2})]


@pytest.mark.parametrize("row", ["{},{}", "{};{}", "{}\t{}", '"{}","{}"', "scan{} p{}", "{1},{1}"])
def test_a_table_in_place_of_labels_is_refused(row):
    Path("table.csv").write_text("".join(f"{row.format(*pair)}\n" for pair in enumerate(Y)))
    assert "its column of labels" in refused("split x.npy -n 2 --group-by table.csv")


@pytest.mark.parametrize(
    "names", [['"T, naive"', '"B, naive"', '"NK, any"'], ["T, naive", "B", "N K"]]
)
def test_labels_with_commas_are_no_table(names):
    Path("labels.csv").write_text("".join(f"{names[label]}\n" for label in Y))
    parts = run("split x.npy --by labels.csv --json").json["parts"]
    found = {label: count for part in parts for label, count in part["labels"].items()}
    assert found == {name.strip('"'): sum(n == Y) for n, name in enumerate(names)}


def test_the_quotes_of_csv_are_no_part_of_a_label():
    Path("quoted.csv").write_text('"cat, big"\n"5"" nail"\ndog\n"dog"\n' * 25)
    parts = run("split x.npy --by quoted.csv --json").json["parts"]
    assert [part["labels"] for part in parts] == [{'5" nail': 25}, {"cat, big": 25}, {"dog": 50}]


def test_a_heading_that_a_blank_line_makes_up_for_is_refused():
    Path("headed.csv").write_text("label\n" + "a\nb\n" * 49 + "a\n\n")
    assert "'label' is only in its first line" in refused("split x.npy -n 2 --stratify headed.csv")
    Path("plain.csv").write_text("a\nb\n" * 50 + "\n")
    assert "Warning" not in run("split x.npy -n 2 --stratify plain.csv -o plain").err


def test_groups_that_miss_the_fractions_badly_are_reported():
    line = "split x.npy --fractions 80%,10%,10% --group-by groups.npy --shuffle --dry-run --json"
    save("groups.npy", np.repeat([0, 1, 2], [96, 2, 2]))
    (warning,) = run(line).json["warnings"]
    assert "96%, 2%, 2% of the rows, and not 80%, 10%, 10%" in warning
    save("groups.npy", np.repeat([0, 1, 2, 3], [40, 37, 14, 9]))
    assert not run(line).json["warnings"]


def test_parts_that_stay_empty_are_explained_by_the_groups():
    Path("groups.txt").write_text("a\nb\n" * 50)
    assert "lie in 2 groups" in run("split x.npy -n 3 --group-by groups.txt").err


@pytest.mark.parametrize(
    ("names", "stem"),
    [
        ("era5_2020-11 era5_2021-01", "era5"),
        ("cifar10_1 cifar10_2", "cifar10"),
        ("part10 part11", "part"),
        ("2020-01 2020-02", "joined"),
    ],
)
def test_files_that_are_taken_as_one_lend_their_name_without_its_numbering(names, stem):
    paths = [save(f"{name}.npy", X[:2]) for name in names.split()]
    run(f"split {' '.join(paths)} --concat -n 1")
    assert os.path.exists(f"{stem}-parts/{stem}-00000.npy")


def test_labels_may_come_through_a_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=["a\nb\n" * 50], daemon=True).start()
    assert_all_same(parts_of(run("split x.npy --by pipe --json")), [X[::2], X[1::2]])


@pytest.mark.parametrize(
    ("labels", "option", "message"),
    [
        (Y[:99], "--stratify", "has 99 labels, and x.npy has 100 rows"),
        ("label\n" + "a\n" * 100, "--stratify", "heading"),
        (np.where(Y == 1, np.nan, Y), "--group-by", "in row 60, or NaN"),
        ("1\n" * 99 + "NaN\n", "--by", "in row 99, or NaN"),
        ("1\n" * 99 + '""\n', "--by", "in row 99, or NaN"),
        ('a\n""\n' * 50, "--stratify", "in row 1, or NaN"),
        (np.eye(100), "--stratify", "one axis"),
        (Y.astype("c8"), "--by", "numbers or text"),
        ("Cat\ncat\n" * 50, "--by", "the labels 'Cat' and 'cat' would both give"),
        (f"a\n{'b' * 300}\n" * 50, "--by", "cannot be part of a file name"),
        (("a\n" * 100).encode("utf-16"), "--by", "UTF-8"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_bad_labels_get_one_line_before_anything_is_written(labels, option, message):
    if isinstance(labels, np.ndarray):
        path = save("labels.npy", labels)
    else:
        Path(path := "labels").write_bytes(labels if isinstance(labels, bytes) else labels.encode())
    text = refused(f"split x.npy {option} {path}" + (" -n 2" if option != "--by" else ""))
    assert message in text
    assert text.count("\n") == 1


def test_the_way_out_for_labels_that_are_no_file_names_works():
    Path("labels").write_text("a\n../b\n" * 50)
    result = run("split x.npy --by labels --name {stem}-{index} --json")
    assert_all_same(parts_of(result), [X[1::2], X[::2]])


def test_more_distinct_values_than_parts_are_refused():
    save("many.npy", np.arange(1_000_001))
    assert "1,000,001 distinct values" in refused("split many.npy --by many.npy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-n 2 --stratify yy", "Did you mean y?"),
        ("--by yaer", "Did you mean year?"),
        ("-n 2 --seed 1", "--seed goes with --shuffle"),
        ("-n 2 --shuffle --seed 4294967296", "largest seed"),
        ("-n 2 --shuffle --overlap 1", "--shuffle and --overlap"),
        ("--by y --pad edge", "--by and --pad"),
        ("--by y --stratify y", "--by and --stratify"),
        ("-n 2 -a 0,1 --shuffle", "no grid"),
        ("--max-bytes 1MB --group-by y", "--max-bytes and --group-by"),
        ("--by month --shuffle", "--by and --shuffle"),
        ("--indices 2 --drop-last", "--size"),
        ("-n 2 --drop-last --align", "--drop-last and --align"),
    ],
)
def test_options_that_cannot_go_together_are_refused_by_name(options, message):
    assert message in refused(f"split set.h5 {options}", status=2)


def test_only_splits_that_need_it_have_a_sidecar():
    for options in ("", "--shuffle", "--slice 1:"):
        manifest = run(f"split x.npy -n 2 {options} --force --json").json["manifest"]
        assert json.loads(Path(manifest).read_text())["version"] == 3
        assert os.path.exists("x-parts/x.sidecar") == (options == "--shuffle")


def test_a_lost_or_changed_list_of_rows_is_noticed():
    run("split x.npy -n 2 --shuffle")
    np.save("x-parts/x.sidecar/rows.npy", ORDER[::-1])
    for line in ("verify x-parts", "verify x-parts --structure-only", "join x-parts -o j.npy"):
        assert "x.sidecar/rows.npy is not the list" in refused(line)
    os.remove("x-parts/x.sidecar/rows.npy")
    assert "list the parts" in refused("join x-parts -o j.npy")
    run("split x.npy -n 2 --shuffle --resume")
    assert_same(np.load("x-parts/x.sidecar/rows.npy"), ORDER)


def test_a_changed_value_in_a_dealt_out_part_is_found():
    run("split x.npy -n 2 --shuffle")
    np.load("x-parts/x-00001.npy", "r+")[7, 1, 0] = -1
    assert "x-00001.npy: the array differs from the source at (7, 1, 0)" in refused(
        "verify x-parts"
    )


def test_listed_parts_are_joined_as_they_lie():
    run("split x.npy -n 3 --shuffle")
    run("join -o lie.npy", *sorted(Path("x-parts").glob("*.npy")))
    assert_same(load("lie.npy"), X[ORDER])
    run("join -o back.npy", *Path("x-parts").iterdir())
    assert_same(load("back.npy"), X)


def test_a_missing_part_is_filled_at_its_rows():
    run("split x.npy -n 4 --shuffle")
    os.remove("x-parts/x-00000.npy")
    run("join x-parts --fill-missing -1 -o back.npy")
    assert_same(load("back.npy"), np.where(np.isin(range(100), ORDER[:25])[:, None, None], -1, X))


@pytest.mark.parametrize("other", ["--shuffle --seed 1", "", "--stratify y.npy"])
def test_resume_tells_one_order_from_another(other):
    save("y.npy", Y)
    run("split x.npy -n 2 --shuffle")
    assert attempt(f"split x.npy -n 2 {other} --resume").status == 1


def test_a_stratified_split_can_be_capped_in_bytes():
    result = run("split set.h5 -d x -d y --max-bytes 1000 --shuffle --stratify y -f npz --json")
    assert all(os.path.getsize(part["path"]) <= 1000 for part in result.json["parts"])
    for labels in parts_of(result, "y"):
        for label, count in Counter(labels.tolist()).items():
            assert abs(count - (label == Y).mean() * len(labels)) < 1
    assert len(result.json["parts"]) > 2


def test_parts_are_named_by_their_first_coordinate_or_their_name():
    source = ROOT / "sample_data/climate.nc"
    with xarray.open_dataset(source) as whole:
        dates, lats = whole.time.dt.strftime("%Y-%m-%d").values, whole.lat.values
    parts = run(f"split {source} -a time --indices 20 --name {{value}} --dry-run --json").json[
        "parts"
    ]
    assert [Path(part["path"]).stem[:10] for part in parts] == [dates[0], dates[20]]
    line = f"split {source} -a lat --indices 2 --names s,n --name {{name}}{{value:+.1f}} --json"
    names = [Path(part["path"]).stem for part in run(line).json["parts"]]
    assert names == [f"s{lats[0]:+.1f}", f"n{lats[2]:+.1f}"]


def test_a_shuffled_netcdf_file_keeps_its_coordinates_with_their_rows():
    source = ROOT / "sample_data/climate.nc"
    run(f"split {source} -a time -n 2 --shuffle --slice time=::3,lat=1:4 -o out")
    with xarray.open_dataset(source) as whole, xarray.open_dataset("out/climate-00000.nc") as part:
        chosen = whole.isel(time=slice(None, None, 3), lat=slice(1, 4))
        rows = np.random.RandomState(0).permutation(chosen.sizes["time"])
        xarray.testing.assert_identical(part, chosen.isel(time=np.array_split(rows, 2)[0]))
    run("join out -o back.nc")
    with xarray.open_dataset("back.nc") as back, netCDF4.Dataset("back.nc"):
        xarray.testing.assert_identical(back, chosen)


def test_labels_may_be_a_second_name_or_rows_of_characters():
    with h5py.File("set.h5", "a") as file:
        file["alias"] = file["y"]
        file["letters"] = np.array([b"cat", b"ox"] * 50).view("S1").reshape(100, 3)
    assert len(run("split set.h5 --by y --dry-run --json").json["parts"]) == 3
    parts = run("split set.h5 --by letters --dry-run --json").json["parts"]
    assert [part["labels"] for part in parts] == [{"cat": 50}, {"ox": 50}]
