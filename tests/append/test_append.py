"""An archive gets each new record once, in its place, and stays what it was in all else."""

import errno
import os
import random
import shutil
import stat
import subprocess
from contextlib import chdir
from pathlib import Path
from unittest import mock

import anndata
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import zarr

from tests.append.days import KINDS, days, days_in, hidden, opened, path_of, statuses, values_of
from tests.conventions import climate
from tests.engine.victim import in_stages
from tests.pairs import files
from tests.support import (
    assert_same,
    load,
    numbered,
    quick_only,
    refused,
    run,
    save,
    slabs_of,
    snapshot,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def append(kind, *paths, more=""):
    return run(f"join --append --json {KINDS[kind]} {more}", *paths).json


def storage_of(path):
    if os.path.isdir(path):
        arrays = zarr.open_group(path, mode="r").arrays()
        return {name: repr(a.metadata.to_dict() | {"shape": None}) for name, a in arrays}
    with netCDF4.Dataset(path) as file:
        each = file.variables.items()
        facts = {n: (v.dtype, v.chunking(), v.filters(), repr(v.__dict__)) for n, v in each}
        return facts, file.data_model, file.dimensions["time"].isunlimited()


@pytest.mark.parametrize("kind", quick_only(KINDS, "zarr3", "netcdf4"))
def test_a_cron_job_starts_an_archive_and_keeps_it(kind):
    path = path_of(kind)
    append(kind, days(0, 1, 2))
    stored = storage_of(path)
    for number in (3, 4):
        report = append(kind, days(number))
        assert (report["appended"]["added"], report["warnings"]) == (2, [])
    report = append(kind, days(3, 4, 5), days(6))
    assert (report["appended"]["added"], report["appended"]["skipped"]) == (4, 4)
    assert days_in(path) == list(range(7))
    assert storage_of(path) == stored
    assert not hidden()

    before = statuses(path)
    report = append(kind, days(6), days(1), path)
    assert (report["status"], sum(report["routes"].values()), statuses(path)) == (
        "already complete",
        0,
        before,
    )


@pytest.mark.parametrize("kind", quick_only(KINDS, "sharded", "netcdf3"))
@pytest.mark.parametrize("seed", quick_only(range(6), 0))
def test_days_in_any_order_and_with_any_overlap_end_in_order(kind, seed):
    choose, held = random.Random(seed), set()
    for _ in range(6):
        numbers = sorted(choose.sample(range(14), choose.randint(1, 4)))
        cut = choose.randint(1, len(numbers))
        with slabs_of(choose.choice([64, 2**22])):
            append(kind, *(days(*own) for own in (numbers[cut:], numbers[:cut]) if own))
        assert days_in(path_of(kind)) == sorted(held := held | set(numbers))


def test_a_gap_is_told_and_a_late_day_fills_it():
    append("zarr3", days(0, 1))
    assert "is a file missing" in append("zarr3", days(3))["warnings"][0]
    assert append("zarr3", days(4), days(2))["warnings"] == []
    assert days_in("archive.zarr") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", quick_only(KINDS, "zarr3"))
def test_other_values_for_a_held_record_are_refused_until_the_user_chooses(kind):
    path = path_of(kind)
    append(kind, days(0, 1, 2, 3))
    new = days(1), days(2, shift=1, name="mended.nc"), days(4)
    message = refused(f"join --append -o {path}", *new)
    assert "2021-01-03" in message and "mended.nc has other values of tas" in message
    append(kind, *new, more="--duplicates first")
    assert days_in(path) == [0, 1, 2, 3, 4]
    assert append(kind, new[1], more="--duplicates last")["appended"]["replaced"] == 2
    expected = values_of(range(5))
    expected[4:6] += 1
    assert_same(opened(path).tas, expected)
    assert append(kind, new[1], more="--duplicates last")["status"] == "already complete"


@pytest.mark.parametrize("kind", ["zarr3", "zarr2", "sharded"])
def test_unchanged_chunks_are_linked_and_never_touched(kind):
    append(kind, days(*range(10)))
    shutil.copytree("archive.zarr", "snapshot", copy_function=os.link)
    for path in Path("snapshot").rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o440)
    before = snapshot("snapshot")
    modes = {path: (path.stat().st_mode, path.stat().st_mtime_ns) for path in map(Path, before)}
    os.chmod(new := days(10), 0o600)
    report = append(kind, new)
    assert days_in("archive.zarr") == list(range(11))
    assert snapshot("snapshot") == before
    assert modes == {path: (path.stat().st_mode, path.stat().st_mtime_ns) for path in modes}
    assert sum(report["routes"].values()) <= 4 * (4 * 5 * 4 + 12)
    for name in ("tas", "time", "lat"):
        stored = [path for path in Path("archive.zarr", name).rglob("*") if path.is_file()]
        chunks = [path for path in stored if path.name[0].isdigit()]
        written = [path for path in chunks if path.stat().st_nlink == 1]
        assert chunks and len(written) <= (0 if name == "lat" else 4)


def test_chunks_are_copied_where_links_fail():
    append("zarr3", days(0, 1, 2, 3))
    with mock.patch("os.link", side_effect=OSError(errno.EPERM, "no links")):
        append("zarr3", days(4))
    assert days_in("archive.zarr") == [0, 1, 2, 3, 4]


def test_only_the_tail_goes_through_stages():
    append("zarr3", days(*range(8)))
    with in_stages(2):
        report = append("zarr3", days(8, 9))
    assert report["stages"] == 2 and report["temporary_bytes"] < values_of(range(4)).nbytes
    assert days_in("archive.zarr") == list(range(10))


def test_absent_chunks_stay_absent_and_stale_ones_do_not_come_back():
    values = numbered(8, 4)
    values[2:4] = 0
    save("a.zarr", values, chunks=(2, 2), config={})
    document = Path("a.zarr/zarr.json")
    document.write_text(document.read_text().replace("8,", "5,", 1))
    run("join --append -o a.zarr", save("zeros.npy", np.zeros((3, 4), "i4")))
    values[5:] = 0
    assert_same(load("a.zarr"), values)
    assert not Path("a.zarr/c/1").exists()


@pytest.mark.parametrize("kind", ["zarr3", "netcdf4"])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_permissions_are_the_archives(kind, mode):
    def wanted(path):
        return mode | (mode & 0o444) >> 2 if path.is_dir() else mode

    append(kind, days(0, 1))
    root = Path(path_of(kind))
    for path in (root, *root.rglob("*")):
        path.chmod(wanted(path))
    append(kind, days(2, 3, 4))
    assert all(stat.S_IMODE(p.stat().st_mode) == wanted(p) for p in (root, *root.rglob("*")))


@pytest.mark.parametrize("kind", ["zarr3", "netcdf4"])
@pytest.mark.parametrize("hidden_by", ["private/day.nc", "private", "rows.txt"])
def test_a_private_input_narrows_the_archive(kind, hidden_by):
    append(kind, days(0, 1))
    root = Path(path_of(kind))
    os.mkdir("private")
    Path("rows.txt").write_text("0\n1\n")
    new = days(2, name="private/day.nc")
    os.chmod(hidden_by, 0o700)
    modes = {path: path.stat().st_mode for path in root.rglob("*")}
    assert root.stat().st_mode & 0o004
    (warning,) = append(kind, new, more="--take rows.txt" * (hidden_by == "rows.txt"))["warnings"]
    assert hidden_by in warning
    assert not root.stat().st_mode & 0o077
    assert modes == {path: path.stat().st_mode for path in modes}
    assert append(kind, days(3, name="private/day.nc"))["warnings"] == []
    assert days_in(str(root)) == [0, 1, 2, 3]


def test_attributes_and_other_files_stay_and_extents_grow():
    append("zarr3", days(0, title="Archive", source="run 1", time_coverage_end="2021-01-01"))
    Path("archive.zarr/README").write_text("Ours.")
    append("zarr3", days(0, 1, source="run 2", time_coverage_end="2021-01-02"))
    expected = {"title": "Archive", "source": "run 1", "time_coverage_end": "2021-01-02"}
    assert opened("archive.zarr").attrs == expected
    assert Path("archive.zarr/README").read_text() == "Ours."


def test_a_store_grows_from_within():
    append("zarr3", days(0))
    new = days(1)
    with chdir("archive.zarr"):
        run(f"join ../{new} --append -o .")
    assert days_in("archive.zarr") == [0, 1] and not hidden()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can keep another user's archive theirs")
def test_the_owner_of_the_archive_gets_no_private_input():
    append("netcdf4", days(0))
    os.chown("archive.nc", 4321, 4321)
    append("netcdf4", days(1))
    assert os.stat("archive.nc").st_uid == 4321
    os.chmod(new := days(2), 0o600)
    append("netcdf4", new)
    assert (os.stat("archive.nc").st_uid, os.stat("archive.nc").st_mode & 0o077) == (0, 0)


def test_an_archive_behind_a_link_is_the_one_that_grows():
    append("zarr3", days(0))
    os.symlink("archive.zarr", "current.zarr")
    run("join --append -o current.zarr/ ./archive.zarr/", days(1))
    assert os.path.islink("current.zarr") and days_in("archive.zarr") == [0, 1]


@pytest.mark.parametrize("kind", quick_only(KINDS, "zarr2", "netcdf4"))
def test_options_shape_the_new_records_and_never_cut_the_archive(kind):
    options = "--select lat=40..50 --cast float64 --dataset tas"
    append(kind, days(0, 1, 2), more=options)
    report = append(
        kind, new := days(2, 3, 4), more=f"{options} --select time=2021-01-03..2021-01-04"
    )
    assert report["sources"] == [path_of(kind), new]
    assert_same(opened(path_of(kind)).tas, values_of(range(4))[:, 1:3].astype("f8"))
    assert not hidden()
    message = refused(f"join --append -o {path_of(kind)} --select lat=50..60", new)
    assert f"{path_of(kind)} and {new} differ in lat" in message


def test_the_axis_is_that_of_the_inputs_before_they_are_transposed():
    for number in (0, 2, 1):
        append("zarr3", days(number), more="--transpose lat,lon,time")
        run("join --append -o t.zarr --transpose 1,0", save("a.npy", numbered(2, 3) + number))
    assert_same(opened("archive.zarr").tas, values_of(range(3)).transpose(1, 2, 0))
    assert_same(load("t.zarr"), np.vstack([numbered(2, 3) + n for n in (0, 2, 1)]).T)


@pytest.mark.parametrize("output", quick_only(["archive.nc", "archive.zarr"], "archive.zarr"))
@pytest.mark.parametrize("starts_packed", [False, True])
def test_months_that_are_packed_apart(output, starts_packed):
    months = [climate.month(number) for number in (1, 2, 3)]
    run(f"join --append -o {output} {'' if starts_packed else '--unpack'}", months[0])
    if starts_packed:
        assert "--unpack" in refused(f"join --append -o {output}", months[1])
    run(f"join --append -o {output} --unpack", months[1])
    run(f"join --append -o {output}", months[2])
    assert "Nothing to do" in run(f"join --append -o {output}", months[2]).err
    found, expected = climate.opened(output), climate.joined(months)
    np.testing.assert_allclose(found.tas, expected.tas, rtol=1e-6)
    np.testing.assert_array_equal(found.time, expected.time)


def test_narrower_numbers_are_widened_and_wider_ones_need_a_cast():
    save("a.zarr", numbered(4, 3, dtype="f4"), chunks=(2, 3))
    run("join --append -o a.zarr", save("b.npy", numbered(1, 3, dtype="i2")))
    assert "--cast float32" in refused("join --append -o a.zarr", save("c.npy", np.ones((1, 3))))
    run("join --append -o a.zarr c.npy --cast float32")
    expected = np.vstack([numbered(4, 3), numbered(1, 3), np.ones((1, 3))])
    assert_same(load("a.zarr"), expected.astype("f4"))


@pytest.mark.parametrize("suffix", quick_only([".npy", ".npz", ".h5", ".zarr", ".tif"], ".npy"))
def test_with_no_coordinate_rows_are_just_added(suffix):
    rows = numbered(5, 6)
    for _ in range(2):
        run(f"join --append -o a{suffix}", save("rows.npy", rows))
    assert "leave out --resume" in refused(f"join --append --resume -o a{suffix} rows.npy")
    run(f"join --append --resume -o a{suffix} rows.npy --slice :2")
    assert_same(load(f"a{suffix}"), np.vstack([rows, rows, rows[:2]]))


def test_frames_are_stacked_onto_an_archive():
    for number in range(3):
        run("join --append --stack -a frame=1 -o a.zarr", save("f.npy", numbered(2, 3) + number))
    assert_same(load("a.zarr"), np.stack([numbered(2, 3) + n for n in range(3)], 1))


def test_a_table_grows():
    for text in ("a,b\n1,x\n", "a,b\n2,y\n"):
        Path("day.csv").write_text(text)
        run("join --append -o all.csv day.csv")
    assert Path("all.csv").read_text() == "a,b\n1,x\n2,y\n"


@pytest.mark.parametrize("output", ["cells.h5ad", "cells.zarr"])
def test_cells_are_added_to_anndata(output):
    counts = numbered(9, 4, dtype="f4") % 3
    for start in (0, 3, 6):
        cells = anndata.AnnData(scipy.sparse.csr_matrix(counts[start : start + 3]))
        cells.obs_names = [f"cell{n}" for n in range(start, start + 3)]
        cells.obs["batch"] = [f"b{start}"] * 3
        cells.write_h5ad("new.h5ad")
        run(f"join --append -o {output} new.h5ad")
    found = (anndata.read_zarr if output.endswith("zarr") else anndata.read_h5ad)(output)
    assert_same(found.X.toarray(), counts)
    assert list(found.obs.batch) == [f"b{n // 3 * 3}" for n in range(9)]


def test_a_falling_coordinate_goes_on_falling():
    for levels in ([850], [500], [1000, 700, 500]):
        variables = {"level": ("level", np.float32(levels)), "t": ("level", np.negative(levels))}
        run("join --append -o all.nc", climate.write("new.nc", variables))
    assert opened("all.nc").t.values.tolist() == [-1000, -850, -700, -500]


@pytest.mark.parametrize("options", ["", "--select lon=0..40"])
def test_a_dry_run_says_how_much_is_written_again(options):
    new = days(6)
    for kind, words in (("zarr3", "are hard-linked"), ("netcdf4", "whole file is written again")):
        append(kind, days(*range(6)))
        before = snapshot()
        with mock.patch("arraysplit_cli.commands.append._SMALL_BYTES", 0):
            result = run(f"join --append --dry-run -o {path_of(kind)} {options}", new)
        assert words in result.out and "(14, 4, 5)" in result.out and not result.err
        assert snapshot() == before


def test_storage_options_are_for_a_new_archive():
    append("zarr3", days(0))
    result = run("join --append -o archive.zarr --chunks time=9", days(1))
    assert "keeps its format and its chunks" in result.err
    assert zarr.open_array("archive.zarr/tas").chunks == (3, 2, 5)


def test_what_cannot_be_appended_is_refused_and_changes_nothing():
    append("zarr3", new := days(0))
    for words in ("-o archive.zarr --force", "-o a.bin", "-o s3://bucket/a.zarr --anonymous"):
        assert "--append" in refused(f"join --append {words}", new, status=2)
    assert "besides" in refused("join --append -o archive.zarr archive.zarr", status=2)
    Path("archive.zarr/.git").mkdir()
    Path("archive.zarr/.git/HEAD").touch()
    assert "would lose the folder .git" in refused("join --append -o archive.zarr", days(1))
    Path("notes.nc").write_text("These are no arrays.")
    refused("join --append -o notes.nc", new)


def test_a_new_store_has_no_file_for_each_time():
    for number in range(2):
        run("join --append -o archive.zarr", days(number, format="NETCDF3_CLASSIC"))
    assert days_in("archive.zarr") == [0, 1]
    assert len(os.listdir("archive.zarr/time/c")) == 1


def test_episodes_are_added_as_members():
    for factor in (1, 2):
        new = files.write("members", "new", slice(3), factor=factor)
        run("join --append --members row_* --renumber -o all.h5", new)
    expected = np.vstack([files.VALUES[:3], files.VALUES[:3] * 2])
    assert_same(files.read("members", "all.h5", "hdf5"), expected)
    assert "row_0" in refused("join --append --members row_* -o all.h5", new)


@pytest.mark.parametrize("peer", ["cdo -s cat", "ncrcat --rec_apn"])
def test_the_calls_of_cdo_and_nco_give_the_same_records(peer):
    if not shutil.which(peer.split()[0]):
        pytest.skip("it is not installed")
    shutil.copy(days(0, 1, name="ours.nc"), "theirs.nc")
    run("join -a time --append -o ours.nc", new := days(2))
    subprocess.run([*peer.split(), new, "theirs.nc"], check=True)
    assert_same(opened("ours.nc").tas, opened("theirs.nc").tas)
    assert days_in("ours.nc") == [0, 1, 2]


@pytest.mark.parametrize("output", ["all.nc", "all.zarr"])
def test_missing_values_are_marked_as_the_archive_marks_them(output):
    stored = []
    for number, fill in enumerate(np.float32([-999, np.nan, 1e20])):
        time = "time", [number], {"units": "days since 2021-01-01"}
        x = "x", [1.0, 2.0], {"_FillValue": np.nan} if number else {}
        tas = "time x", np.float32([[number, fill]]), {"_FillValue": fill}
        run(f"join --append -o {output}", climate.write("n.nc", {"time": time, "x": x, "tas": tas}))
        stored.append(storage_of(output))
    np.testing.assert_array_equal(opened(output).tas, [[n, np.nan] for n in range(3)])
    assert stored[0] == stored[-1]


@pytest.mark.parametrize("version", quick_only([2, 3], 3))
def test_netcdf_continues_the_text_and_truths_of_xarrays_store(version):
    def day(number, word):
        own = opened(days(number)).assign_coords(lat=list("abcd"), expver=("time", [word] * 2))
        return own.assign(warm=own.tas > 280).drop_vars("bnds")

    each = [day(0, "0001"), day(1, "early"), day(2, "é")]
    each[0].to_zarr("archive.zarr", zarr_format=version)
    for own in (*each[1:], each[1]):
        own.to_netcdf("new.nc")
        run("join new.nc -a time --append -o archive.zarr")
    found = opened("archive.zarr")
    assert found.expver.values.tolist() == ["0001"] * 2 + ["early"] * 2 + ["é"] * 2
    assert found.lat.values.tolist() == list("abcd")
    assert_same(found.warm, values_of(range(3)) > 280)


@pytest.mark.parametrize("version", quick_only([2, 3], 2))
def test_no_group_grows_behind_the_consolidated_metadata_of_its_store(version):
    first = opened(days(0))
    for name, is_listed in (("listed.zarr", True), ("plain.zarr", False)):
        first.to_zarr(name, group="a/b", zarr_format=version, consolidated=is_listed)
    assert "consolidated" in refused("join --append -o listed.zarr/a/b", days(1))
    run("join --append -o plain.zarr/a/b", days(1))
    assert_same(zarr.open_array("plain.zarr/a/b/tas")[:], values_of([0, 1]))


def test_another_calendar_is_named_as_the_cause():
    append("netcdf4", days(0))
    with netCDF4.Dataset(new := days(1), "a") as file:
        file["time"].calendar = "noleap"
    assert "calendar of time: standard against noleap" in refused(
        "join --append -o archive.nc", new
    )


def test_a_file_that_would_be_lost_is_named():
    append("zarr3", days(0))
    Path("archive.zarr/tas/notes.txt").write_text("Ours.")
    assert "lose tas/notes.txt" in refused("join --append -o archive.zarr", days(1))
