"""Absent chunks cost next to nothing. Calls are counted, never timed."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli import formats
from arraysplit_cli.engine.copy.transfer import Transfer
from arraysplit_cli.formats.zarr import listing
from arraysplit_cli.model.box import Box
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    quick_pairs,
    refused,
    run,
    save,
)

STORAGES = {
    "nested": {},
    "flat": {"zarr_format": 2},
    "sharded": {"shards": (8, 8)},
}


def sparse_store(side=400, **storage):
    """Save an array with values in three of its chunks, and return them all."""
    values = np.full((side, side), 7, "u1")
    values[:4, :4], values[-1, -1], values[side // 2, 5] = 1, 2, 3
    array = zarr.create_array(
        "in.zarr", shape=values.shape, chunks=(4, 4), dtype="u1", fill_value=7, **storage
    )
    array[:4, :4], array[-1, -1], array[side // 2, 5] = 1, 2, 3
    return values


@pytest.mark.parametrize(
    ("storage", "options"),
    quick_pairs(STORAGES, ["-n 2", "-n 3 -a 1 -f npy", "-n 2 --shards 40,40"]),
)
def test_absent_chunks_are_not_asked_for_one_by_one(storage, options):
    values = sparse_store(**STORAGES[storage])
    with (
        mock.patch("os.open", wraps=os.open) as opened,
        mock.patch("os.stat", wraps=os.stat) as statted,
    ):
        result = run(f"split in.zarr {options} -j 1 --json")
        run("verify in-parts -j 1")
    assert opened.call_count + statted.call_count < 1000  # There is room for 10,000 chunks.
    axis = int("-a 1" in options)
    assert_all_same(parts_of(result), np.array_split(values, 2 + axis, axis))


@pytest.mark.parametrize("side", [10**5, 4 * 10**5])
@pytest.mark.parametrize("options", ["-n 4", "-n 3 -a 1 --overlap 5", "-n 2 --chunks 500,500"])
def test_the_tasks_that_run_follow_the_stored_chunks_and_not_the_shape(side, options):
    array = zarr.create_array("in.zarr", shape=(side, side), chunks=(1000, 1000), dtype="u1")
    array[:1000, :1000], array[-1000:, -1000:] = 1, 2
    for line in (f"split in.zarr {options}", "verify in-parts", "join in-parts -o out.zarr"):
        with mock.patch.object(Transfer, "run", autospec=True, side_effect=Transfer.run) as tasks:
            report = run(f"{line} --json").json
        assert 2 <= tasks.call_count <= 40
    assert sum(report["routes"].values()) == side * side
    joined = zarr.open_array("out.zarr")
    assert_same(joined[:1500, :1500], array[:1500, :1500])
    assert_same(joined[-1500:, -1500:], array[-1500:, -1500:])


@pytest.mark.parametrize("options", ["-n 2", "-n 3 --overlap 2 --pad wrap", "-n 2 --chunks 6,6"])
def test_tasks_that_are_passed_over_count_as_the_dry_run_says(options, tiny_slabs):
    values = sparse_store(60)
    line = f"split in.zarr {options} --json"
    planned, result = run(f"{line} --dry-run"), run(line)
    assert planned.json["routes"] == result.json["routes"]
    for part, found in zip(result.json["parts"], parts_of(result), strict=True):
        rows = range(part["start"][0], part["stop"][0])
        assert_same(found, values.take(rows, 0, mode="wrap"))


def test_absent_chunks_of_another_fill_value_are_written(tiny_slabs):
    for fill in (1, 2):
        zarr.create_array(
            f"{fill}.zarr", shape=(40, 40), chunks=(4, 4), dtype="u1", fill_value=fill
        )
    run("join 1.zarr 2.zarr -o out.zarr")
    assert_same(load("out.zarr"), np.repeat(np.uint8([1, 2]), 1600).reshape(80, 40))


@pytest.mark.parametrize("change", ["a chunk in the part", "a chunk in the source", "the fill"])
def test_verify_sees_what_differs_among_absent_chunks(change, tiny_slabs):
    sparse_store(80)
    run("split in.zarr -n 2")
    if change == "the fill":
        path = Path("in-parts/in-00000.zarr/zarr.json")
        path.write_text(path.read_text().replace('"fill_value": 7', '"fill_value": 8'))
    else:
        zarr.open_array("in.zarr" if "source" in change else "in-parts/in-00000.zarr")[21, 50] = 9
    place = (0, 4) if change == "the fill" else (21, 50)
    assert f"differs from the source at {place}" in refused("verify in-parts")


def test_an_array_without_gaps_is_never_listed():
    save("in.zarr", values := numbered(40, 40), chunks=(2, 2))
    with mock.patch.object(listing, "walk", side_effect=AssertionError):
        run("join in.zarr -o out.npy")
    assert_same(load("out.npy"), values)


@pytest.mark.parametrize("storage", [*STORAGES, "zipped"])
def test_any_box_reads_right_and_is_absent_only_if_it_holds_nothing(storage):
    values = sparse_store(96, **STORAGES.get(storage, {}))
    path = shutil.make_archive("in", "zip", ".", "in.zarr") if storage == "zipped" else "in.zarr"
    unit = 8 if storage == "sharded" else 4
    stored = (values != 7).reshape(-1, unit, 96 // unit, unit).any((1, 3))
    stored = stored.repeat(unit, 0).repeat(unit, 1)
    ends = st.lists(st.integers(0, 96), min_size=2, max_size=2, unique=True).map(sorted)

    @given(st.lists(st.tuples(ends, ends), min_size=1, max_size=6))
    def check(boxes):
        with formats.load("zarr").open(path) as store:
            array = store.array("")
            for box in (Box(*zip(*ranges, strict=True)) for ranges in boxes):
                assert array.is_absent(box) == (not stored[box.slices].any())
                array.read(box, out := np.empty(box.shape, "u1"))
                assert_same(out, values[box.slices])
            assert array.blank == 7

    check()


def test_a_box_of_a_trillion_chunks_is_answered_at_once():
    array = zarr.create_array("in.zarr", shape=(10**7,) * 2, chunks=(10, 10), dtype="u1")
    array[-1, -1] = 1
    with formats.load("zarr").open("in.zarr") as store:
        assert not store.array("").is_absent(Box.of((10**7,) * 2))
        assert store.array("").is_absent(Box.of((10**7, 10**7 - 10)))


@pytest.mark.parametrize("key", ["c/99/99", "c/99"])
def test_a_listing_does_not_take_a_broken_link_for_a_gap(key):
    sparse_store()
    os.rename(f"in.zarr/{key}", "gone")
    os.symlink("elsewhere", f"in.zarr/{key}")
    assert f"in.zarr/{key}: it is a link" in refused("split in.zarr -n 2 -j 1")


@pytest.mark.parametrize("obstacle", ["no memory", "no permission"])
def test_an_array_that_cannot_be_listed_is_still_read(obstacle, monkeypatch):
    values = sparse_store(100)
    if obstacle == "no memory":
        monkeypatch.setattr(listing, "_BLOCK", 1)
        monkeypatch.setattr(listing, "_FREE_BLOCKS", [])
    else:
        monkeypatch.setattr(listing, "walk", mock.Mock(side_effect=PermissionError))
    run("join in.zarr -o out.npy")
    assert_same(load("out.npy"), values)
