"""The order and the axis of listed files."""

import os
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import xarray

from tests.support import assert_same, load, numbered, refused, run, save

VALUES = numbered(6, 4)
DAYS = {"units": "days since 2000-01-01"}


def series(path, values, name="time", **attributes):
    """Each value of `v` is twice its coordinate."""
    values = np.array(values, "f8")
    data = xarray.Dataset({"v": (name, 2 * values)}, {name: (name, values, attributes)})
    data.to_netcdf(path, unlimited_dims=[name])
    return path


def silently(line, *more):
    assert run(f"{line} --force --json", *more).json["warnings"] == []


def assert_series(path, expected, name="time"):
    assert_same(load(path, name), np.array(expected, "f8"))
    assert_same(load(path, "v"), 2.0 * np.array(expected))


@pytest.mark.parametrize(
    "names",
    [
        "p1 p10 p11 p2",
        "p10 p11 p1 p2",
        "p0 p10 p1 p2",
        "a1 a2 b10 b9",
        "1_cat 10_ox 2_ant",
        "t_0_10 t_0_2 t_1_0",
        "run1/x run10/x run2/x",
        "run9/s1 run9/s10 run9/s2 run10/s1",
    ],
)
def test_the_order_of_a_shell_is_refused(names):
    paths = [f"{name}.npy" for name in names.split()]
    for number, path in enumerate(paths):
        Path(path).parent.mkdir(exist_ok=True)
        np.save(path, [number])
    for line in ("join -o out.npy", "split --concat -n 2", "join --stack -o out.npy"):
        assert "as a shell sorts" in refused(line, *paths, status=2)
    silently("join -o out.npy --no-sort", *paths)
    assert load("out.npy").tolist() == list(range(len(paths)))


@pytest.mark.parametrize(
    "names", ["p1 p2 p10", "p11 p10 p9 p8", "p3 p1 p2 p10", "p01 p02 p10", "a12fb a3cde", "b a c"]
)
def test_any_other_order_of_names_is_the_users_own(names):
    paths = [save(f"{name}.npy", np.array([n])) for n, name in enumerate(names.split())]
    silently("join -o out.npy", *paths)
    assert load("out.npy").tolist() == list(range(len(paths)))


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([[0, 1], [2], [3, 4]], [0, 1, 2, 3, 4]),
        ([[4, 3], [2], [1, 0]], [4, 3, 2, 1, 0]),
        ([[0], [1], [2]], [0, 1, 2]),
        ([[0, 2], [1, 3], []], [0, 1, 2, 3]),
        ([[0, 2, 1], [3, 4], [5, 6]], [0, 2, 1, 3, 4, 5, 6]),
        ([[0, 1, 1], [1, 2], [3, 3]], [0, 1, 1, 1, 2, 3, 3]),
    ],
)
def test_files_are_ordered_by_their_coordinate_whatever_their_names(pieces, expected):
    paths = [series(f"m{n}.nc", own, **DAYS) for n, own in zip((1, 10, 2), pieces, strict=True)]
    for listed in permutations(paths):
        silently("join -o out.nc", *listed)
        assert_series("out.nc", expected)
    run("verify out.nc --source", *paths)
    silently("split --concat -n 1 --names all -o parts", *paths[::-1])
    assert_series("parts/all.nc", expected)
    assert run("verify parts --json").json["whole"]
    run("verify parts --source", *paths)


def test_times_are_compared_as_dates_and_counted_as_the_earliest_file_does():
    series("feb.nc", [0, 1], units="days since 2000-02-01")
    series("jan.nc", [29, 30], units="days since 2000-01-01")
    silently("join feb.nc jan.nc -o out.nc")
    assert load("out.nc", "time").tolist() == [29, 30, 31, 32]


def test_levels_may_be_listed_downwards():
    paths = [series(f"{level}.nc", [level], "level") for level in (1000, 850, 700)]
    silently("join -o out.nc", *paths)
    assert_series("out.nc", [1000, 850, 700], "level")


def test_a_coordinate_that_runs_no_one_way_orders_nothing():
    paths = series("b.nc", [7, 3, 9], "id"), series("a.nc", [1, 8, 2], "id")
    silently("join -o out.nc", *paths)
    assert_series("out.nc", [7, 3, 9, 1, 8, 2], "id")
    assert "have the same id" in refused("join a.nc a.nc -o twice.nc")


@pytest.mark.parametrize("second", [[2, 3], [1, 2], [0, 1, 2], [np.nextafter(2, 3), 3]])
def test_repeats_are_refused(second):
    paths = series("a.nc", [0, 1, 2], **DAYS), series("b.nc", second, **DAYS)
    for line in ("join -o out.nc", "join --sort -o out.nc", "split --concat -n 2"):
        assert "--duplicates" in refused(line, *paths)
    run("join --no-sort -o all.nc", *paths)
    assert_series("all.nc", [0, 1, 2, *second])
    run("join --duplicates first -o out.nc", *paths[::-1])
    np.testing.assert_allclose(load("out.nc", "time"), range(max(3, round(second[-1]) + 1)))


def test_maps_are_stacked_by_their_scalar_time_and_never_glued():
    for day in (1, 2, 10):
        coordinates = {"lat": [-30.0, 30.0], "time": ((), day, DAYS)}
        xarray.Dataset({"v": ("lat", [day, day])}, coordinates).to_netcdf(f"day{day}.nc")
    paths = sorted(os.listdir())
    assert "--stack" in refused("join -o out.nc", *paths)
    run("join --stack -a time -o out.nc", *paths)
    assert load("out.nc", "v").tolist() == [[1, 1], [2, 2], [10, 10]]
    assert "the same time" in refused("join day1.nc day1.nc --stack -a time -o twice.nc")
    silently("join day1.nc day1.nc --stack -a member -o ensemble.nc")


@pytest.mark.parametrize("rule", ["-n 2 -a 1", "-n 1,2 -a 0,1", "--size 1 -a 1 --squeeze"])
@pytest.mark.parametrize("format", ["npy", "hdf5"])
def test_listed_parts_are_joined_on_the_axis_of_their_split(rule, format):
    result = run(f"split {save('in.npy', VALUES)} {rule} -f {format} --json")
    paths = [part["path"] for part in result.json["parts"]]
    silently("join -o out.npy", *paths)
    assert_same(load("out.npy"), VALUES)
    run("verify out.npy --source", *paths)
    run("split --concat -n 2 -f npy --names top,rest -o again", *paths)
    assert_same(load("again/top.npy"), VALUES[:3])
    run("verify again")
    run("join -a 0 -o end-to-end.npy", *paths)
    assert_same(load("end-to-end.npy"), np.concatenate(list(map(load, paths))))


@pytest.mark.parametrize(
    "rule", ["-n 2 --overlap 1", "-n 4 --pad edge", "-n 2 -a 0,1", "-n 1,2 -a 0,1 --overlap 1"]
)
def test_listed_parts_that_need_their_manifest_are_refused(rule):
    run(f"split {save('in.npy', VALUES)} {rule} -o out")
    paths = sorted(Path("out").glob("*.npy"))
    assert "give the folder out " in refused("join -o back.npy", *paths, status=2)


def test_listed_parts_keep_what_their_split_copied_and_tied():
    offsets, tokens = np.array([0, 2, 2, 5, 9]), numbered(9)
    np.savez("ragged.npz", offsets=offsets, tokens=tokens)
    np.savez("set.npz", x=VALUES, classes=numbered(2))
    for stem, options in (("ragged", "--offsets offsets:tokens"), ("set", "--copy classes")):
        run(f"split {stem}.npz -n 2 {options} -o {stem}")
        run(f"join -o {stem}-back.npz", *(paths := sorted(Path(stem).glob("*.npz"))))
        run(f"verify {stem}-back.npz --source", *paths)
        for name, expected in np.load(f"{stem}.npz").items():
            assert_same(load(f"{stem}-back.npz", name), expected)


def test_all_the_parts_of_a_split_in_a_shells_order_get_their_own():
    run(f"split {save('in.npy', VALUES)} -n 3 --names train,val,test -o out")
    silently("join -o back.npy", *sorted(Path("out").glob("*.npy")))
    assert_same(load("back.npy"), VALUES)
    run("verify back.npy --source out/*.npy")
    silently("join -o typed.npy out/val.npy out/test.npy out/train.npy")
    assert_same(load("typed.npy"), np.roll(VALUES, -2, 0))
    assert "would replace" in refused("join out/*.npy -f npy -o out/in.manifest.json --force")


@pytest.mark.parametrize(
    ("deleted", "listed", "lost"),
    [
        ([2], [0, 1, 3, 4, 5], [2]),
        ([0, 5], [1, 2, 3, 4], [0, 5]),
        ([1, 5], [0, 2, 3], [1]),
        ([5], [0, 1, 3], []),
        ([], [0, 1, 3, 4, 5], []),
    ],
)
def test_a_list_is_warned_of_the_parts_that_a_pattern_would_have_found(deleted, listed, lost):
    run("split --size 1 -o parts", save("a.npy", VALUES))
    paths = sorted(Path("parts").glob("*.npy"))
    for number in deleted:
        paths[number].unlink()
    warnings = run("join -o out.npy --json", *(paths[n] for n in listed)).json["warnings"]
    assert len(warnings) == bool(lost)
    assert [n for n, path in enumerate(paths) if path.name in "".join(warnings)] == lost
    assert_same(np.load("out.npy"), VALUES[listed])


def test_listed_parts_that_were_dealt_out_stay_so():
    Path("labels").write_text("a\nb\n" * 3)
    run(f"split {series('in.nc', range(6), **DAYS)} --by labels -o out")
    silently("join out/*.nc -o lie.nc")
    assert_series("lie.nc", [0, 2, 4, 1, 3, 5])


@pytest.mark.parametrize("option", ["--by list.npy", "-n 2 --take list.npy"])
def test_a_list_is_not_laid_over_rows_that_were_reordered_unasked(option):
    paths = series("a.nc", [2, 3], "id"), series("b.nc", [0, 1], "id")
    save("list.npy", np.array([0, 0, 2, 2]))
    line = f"split --concat {option} --names x,y --force -o out"
    assert "may follow either" in refused(line, *paths)
    for way, first in (("--no-sort", 2), ("--by-coords", 0)):
        run(f"{line} {way}", *paths)
        assert load("out/x.nc", "id")[0] == first


def test_a_list_follows_rows_that_only_lost_their_repeats():
    paths = series("a.nc", [0, 1, 2], "id"), series("b.nc", [2, 3], "id")
    line = f"join --duplicates first --take {save('list.npy', np.array([3, 0]))} -o out.nc"
    assert "may follow either" in refused(line, *paths[::-1])
    assert "may follow either" in refused(line, paths[0], series("c.nc", [0.5, 2, 3], "id"))
    run(line, *paths)
    assert_series("out.nc", [3, 0], "id")


def test_times_out_of_place_do_not_hide_an_overlap():
    paths = series("a.nc", [0, 2, 1], **DAYS), series("b.nc", [1.5, 3], **DAYS)
    assert "overlap in time" in refused("join -o out.nc", *paths)


def test_a_reshard_keeps_a_shuffle_and_only_a_join_undoes_it():
    shuffled = VALUES[np.random.RandomState(0).permutation(6)]
    run(f"split {save('in.npy', VALUES)} -n 3 --shuffle -o three")
    run("split three -n 2 -o two")
    assert_same(np.concatenate([load(p) for p in sorted(Path("two").glob("*.npy"))]), shuffled)
    run("verify two")
    assert "put back" not in run("join two -o lie.npy").err
    assert_same(load("lie.npy"), shuffled)
    assert "put back" in run("join three -o back.npy").err
    assert_same(load("back.npy"), VALUES)
    line = f"-n 2 --group-by {save('groups.npy', np.arange(6) // 2)} -o new"
    assert "their first order" in refused(f"split three {line}")
    run(f"split --concat {line}", *sorted(Path("three").glob("*.npy")))
