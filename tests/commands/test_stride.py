"""`split --stride`: windows that overlap or leave gaps."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from ome_zarr_models import open_ome_zarr

from tests.conventions import cells, climate
from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    load,
    new_folder,
    numbered,
    parts_of,
    refused,
    run,
    save,
    slabs_of,
)


def starts_of(length, size, stride, ending):
    starts = [0]
    while starts[-1] + size < length and starts[-1] + stride < length:
        starts.append(starts[-1] + stride)
    return [n for n in starts if n + size <= length or ending != "--drop-last"]


@given(
    axes=st.lists(
        st.tuples(st.integers(1, 9), st.integers(1, 6), st.integers(2, 7)), min_size=2, max_size=2
    ),
    ending=st.sampled_from(["", "--drop-last", "--pad wrap"]),
    suffix=st.sampled_from([".npy", ".h5", ".zarr"]),
)
def test_windows_are_numpys_and_join_back(axes, ending, suffix):
    shape, sizes, strides = zip(*axes, strict=True)
    values, starts = numbered(*shape), [starts_of(*axis, ending) for axis in axes]
    line = "split in{} -a 0,1 --size {},{} --stride {},{}".format(suffix, *sizes, *strides)
    with new_folder(), slabs_of(64):
        save(f"in{suffix}", values, **({"chunks": (1, 1)} if suffix == ".zarr" else {}))
        if not all(starts):
            assert "leaves nothing" in refused(f"{line} {ending}")
            return
        result = run(f"{line} {ending} --checksum -o parts --json")
        boxes = [np.s_[y : y + sizes[0], x : x + sizes[1]] for y, x in product(*starts)]
        canvas = np.pad(values, (0, 6), "wrap") if "pad" in ending else values
        assert_all_same(parts_of(result), [canvas[box] for box in boxes])
        is_held = np.zeros(shape, bool)
        for box in boxes:
            is_held[box] = True
        run("verify parts --checksums")
        assert run("verify parts --json").json["whole"] == is_held.all()
        whole = np.where(is_held, values, -1)[: boxes[-1][0].stop, : boxes[-1][1].stop]
        way_out = "--fill-missing -1" if -1 in whole else ""
        assert not way_out or "--fill-missing" in refused("join parts -o back.npy")
        run(f"join parts -o back.npy {way_out}")
        assert_same(load("back.npy"), whole)


def test_a_join_takes_each_value_from_the_middle_of_a_window():
    save("in.npy", np.zeros(18, "i4"))
    parts = run("split in.npy --size 8 --stride 4 -o parts --json").json["parts"]
    for number, part in enumerate(parts):
        np.save(part["path"], np.load(part["path"]) + number)
    run("join parts -o back.npy")
    assert load("back.npy").tolist() == [0] * 6 + [1] * 4 + [2] * 4 + [3] * 4


def test_windows_with_gaps_have_their_own_times_and_can_be_joined_end_to_end():
    times = ("time", np.arange(10.0), {"units": "days since 2000-01-01"})
    climate.write("in.nc", {"time": times, "data": ("time", np.arange(10, dtype="i2"), {})})
    run("split in.nc --size 2 --stride 4 --name {value} -o parts")
    parts = sorted(Path("parts").glob("*.nc"))
    assert [part.stem for part in parts] == ["2000-01-01", "2000-01-05", "2000-01-09"]
    assert "4 of the 10 indices of time" in run("verify parts --json").json["left_out"]
    assert "list them and give --axis" in refused("join parts -o back.nc")
    run("join --axis time -o back.nc", *parts)
    assert load("back.nc").tolist() == [0, 1, 4, 5, 8, 9]


@pytest.mark.parametrize("stride", [3, 9])
def test_sparse_rows_are_cut_into_windows(stride):
    data = cells.cells(pairs=False)
    cells.write(data, "in.h5ad")
    for part in run(f"split in.h5ad --size 5 --stride {stride} -o parts --json").json["parts"]:
        assert part["start"][0] % stride == 0
        rows = slice(part["start"][0], part["start"][0] + 5)
        assert_same(cells.read(part["path"]).X.toarray(), data.X[rows].toarray())
    run("verify parts")


def test_the_seams_of_a_pyramid_fall_between_the_elements_of_its_smallest_level():
    source = ROOT / "sample_data/slide.ome.zarr"
    assert "multiples of 4" in refused("split -a x --size 32 --stride 30", source)
    last = run("split -a x --size 32 --stride 28 -o parts --json", source).json["parts"][1]
    open_ome_zarr(zarr.open_group(last["path"], mode="r"))
    assert_same(load(last["path"], "2"), load(source, "2")[..., 7:15])
    run("join parts -o back.ome.zarr")
    for level in "012":
        assert_same(load("back.ome.zarr", level), load(source, level))
