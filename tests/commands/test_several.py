"""Splitting several sources: each by itself, together, or as one."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

from tests.strategies import noise
from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
)

X, Y = numbered(40, 5), np.arange(40) // 10


@pytest.fixture(autouse=True)
def sources(in_own_folder):
    save("X.npy", X)
    save("y.npy", Y)


def parts_by_source(result):
    return [[load(part["path"]) for part in each["parts"]] for each in result.json["splits"]]


def test_each_source_is_split_by_itself():
    save("short.h5", X[:7])
    result = run("split X.npy short.h5 --fractions 0.5,0.5 --names a,b -o out --json")
    for parts, whole in zip(parts_by_source(result), (X, X[:7]), strict=True):
        assert_all_same(parts, np.array_split(whole, 2))
    assert sorted(os.listdir("out")) == [
        *("X-a.npy", "X-b.npy", "X.manifest.json"),
        *("short-a.h5", "short-b.h5", "short.manifest.json"),
    ]
    run("split X.npy y.npy -n 2")
    assert len(run("verify out X-parts y-parts --json").json["splits"]) == 4
    os.remove("out/short-b.h5")
    assert "short-b.h5 is missing" in refused("verify out")


def test_a_list_of_one_source_gives_the_json_of_several():
    Path("list").write_bytes(b"\xef\xbb\xbfX.npy\r\n\r\n")
    assert len(run("split --files-from list -n 2 --json").json["splits"]) == 1


@pytest.mark.parametrize(
    ("line", "message", "status"),
    [
        ("X.npy missing.npy -n 2", "missing.npy", 1),
        ("X.npy other/X.npy -n 2", "would both write", 2),
        ("X.npy y.npy -n 2 --name {index} -o out", "{stem}", 2),
        ("X.npy other/X.npy -n 2 --together -o out", "X.npy has 40 and other/X.npy has 39", 1),
        ("X.npy other/X.npy -n 2 --concat -a 1", "shape", 1),
        ("X.npy y.npy -n 2 --concat --together", "exclude each other", 2),
        ("X.npy X-00000.npy -n 2 -o . --force", "would replace the source", 1),
    ],
)
def test_a_fault_of_any_source_stops_all_before_the_first_is_written(line, message, status):
    os.mkdir("other")
    save("other/X.npy", X[:39])
    save("X-00000.npy", X)
    assert message in refused(f"split {line}", status=status)


def test_sources_together_get_the_same_rows():
    line = "split X.npy y.npy --together --shuffle --stratify y.npy --fractions 0.8,0.2 -o out"
    xs, ys = parts_by_source(run(f"{line} --json"))
    assert_all_same([Y[x[:, 0] // 5] for x in xs], ys)
    assert sorted(ys[1]) == [0, 0, 1, 1, 2, 2, 3, 3]
    run("verify out")


def test_sources_together_are_aligned_to_the_chunks_of_all():
    save("a.zarr", X, chunks=(4, 5))
    save("b.zarr", Y, chunks=(6,))
    splits = run("split a.zarr b.zarr y.npy --together -n 3 --align -o out --json").json["splits"]
    assert [[part["start"] for part in each["parts"]] for each in splits] == [[[0], [12], [24]]] * 3


@pytest.mark.parametrize("options", ["", "-f zarr --chunks auto", "-f hdf5 --compression gzip"])
@pytest.mark.parametrize("shuffle", ["", "--shuffle"])
def test_sources_together_all_fit_the_cap_on_the_same_cuts(options, shuffle):
    first, second = noise((600, 50), "f8"), noise((600, 90), "f8", 1)
    first[300:] = second[:300] = 0
    line = f"split {save('a.npy', first)} {save('b.npy', second)} --together --max-bytes 60kB"
    result = run(f"{line} {options} {shuffle} -o out --json")
    ours, theirs = ([part["stop"] for part in each["parts"]] for each in result.json["splits"])
    assert ours == theirs
    for path in Path("out").iterdir():
        assert sum(f.stat().st_size for f in [path, *path.rglob("*")] if f.is_file()) <= 60_000
    order = np.random.RandomState(0).permutation(600) if shuffle else slice(None)
    assert_all_same(map(np.concatenate, parts_by_source(result)), [first[order], second[order]])
    again = run(f"{line} {options} {shuffle} -o out --json --resume").json["splits"]
    assert [each["status"] for each in again] == ["already complete"] * 2


def test_files_are_resharded_with_no_joined_copy():
    paths = [save(f"shard-{n}.npy", part) for n, part in enumerate(np.array_split(X, 11))]
    result = run("split --concat --sort -n 3 --json", *sorted(paths))
    assert_all_same(parts_of(result), np.array_split(X, 3))
    assert result.json["routes"]["bytes"] == X.nbytes
    assert result.json["parts"][0]["path"] == "shard-parts/shard-00000.npy"
    run("verify shard-parts")
    run("verify shard-parts --source X.npy")
    run("verify shard-parts --source", *sorted(paths))
    run("split --concat -n 3 -o listed", *paths)
    assert "differs" in refused("verify listed --source", *paths[::-1])
    os.remove(paths[4])
    assert "shard-4.npy is not there" in refused("verify shard-parts")


def test_the_parts_of_a_manifest_are_cut_anew_and_never_replaced():
    run("split X.npy -n 7 --overlap 1 --checksum")
    assert "would replace the source" in refused("split X-parts -n 2 --force")
    assert_all_same(parts_of(run("split X-parts -n 2 -o new --json")), np.array_split(X, 2))
    assert not run("verify new --json").json["warnings"]
    np.load("X-parts/X-00003.npy", "r+")[1] = 0
    assert "does not match its checksum" in refused("split X-parts/X.manifest.json -n 2 -o next")
    run("split X-parts -n 2 -o next --no-check")


def test_months_are_cut_into_years_in_one_call():
    source = ROOT / "sample_data/climate.nc"
    run(f"split {source} --by month -o months")
    run("split --concat --by year -o years", *sorted(Path("months").glob("*.nc")))
    with xarray.open_dataset(source) as whole, xarray.open_dataset("years/climate-2021.nc") as part:
        xarray.testing.assert_identical(part, whole.sel(time="2021"))
    run("verify years")


def test_an_array_that_is_kept_once_must_agree():
    for number in range(2):
        with h5py.File(f"in{number}.h5", "w") as file:
            file["x"], file["scale"] = X, number
    assert "differ in scale" in refused("split in0.h5 in1.h5 --concat -n 3")
    assert_same(parts_of(run("split in0.h5 in1.h5 --concat -n 2 -d x --json"), "x")[1], X)


def test_sources_together_are_published_all_or_none():
    run("split X.npy y.npy --together --shuffle -n 2 -o out")
    save("y.npy", Y * 100)
    line = "split X.npy y.npy --together --shuffle --seed 1 -n 2 -o out"
    assert "y.npy: the element (30,) is 300" in refused(f"{line} --cast u1 --force")
    run("split y.npy -n 2 -o other")
    assert "already exists" in refused("split X.npy y.npy -n 2 -o other")
