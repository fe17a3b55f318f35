"""NWB files, laid out as pynwb writes them. Each sample holds its own time, which is the oracle."""

import h5py
import numpy as np
import pytest

from tests.support import refused, run

TIMES = 2 + np.arange(20) / 4


def group(file, path, kind, **arrays):
    own = file.create_group(path)
    own.attrs["neurodata_type"] = kind
    own.update(arrays)
    if "id" in arrays:
        own.attrs["colnames"] = [name for name in arrays if name != "id" and "_index" not in name]
    return own


def session(*contents):
    with h5py.File("in.nwb", "w") as file:
        file.update({"file_create_date": ["2020"], "identifier": "a", "specifications/core": "{}"})
        file.attrs.update({"neurodata_type": "NWBFile", "nwb_version": "2.7.0"})
        file.attrs[".specloc"] = file["specifications"].ref
        file.create_group("acquisition")
        table = group(file, "general/ephys/electrodes", "DynamicTable", id=[0, 1], x=[0.5, 1.5])
        if "series" in contents:
            data = np.stack([TIMES, TIMES], 1)
            own = group(file, "acquisition/raw", "Series", data=data, starting_time=TIMES[0])
            own["starting_time"].attrs["rate"], own["electrodes"] = 4.0, [0, 1]
            own["electrodes"].attrs.update(neurodata_type="DynamicTableRegion", table=table.ref)
        if "units" in contents:
            spikes = {"spikes": [0.0, 1, 1, 2], "spikes_index": [1, 3, 4]}
            group(file, "units", "Units", id=[0, 1, 2], depth=[0.0, 10, 20], **spikes)
        if "trials" in contents:
            group(file, "intervals/trials", "TimeIntervals", id=[0, 1], start_time=[0.0, 1])


def parts_of(options):
    report = run(f"split in.nwb {options} --json").json
    assert not report["warnings"]
    run("verify in-parts")
    return [part["path"] for part in report["parts"]]


def times_in(path):
    with h5py.File(path) as file:
        data, start = file["acquisition/raw/data"][:, 0], file["acquisition/raw/starting_time"]
        np.testing.assert_array_equal(data, start[()] + np.arange(len(data)) / start.attrs["rate"])
        assert file[file["acquisition/raw/electrodes"].attrs["table"]]["id"].shape == (2,)
        assert file[file.attrs[".specloc"]].name == "/specifications" and "identifier" in file
        return data.tolist()


@pytest.mark.parametrize(
    ("others", "options"),
    [((), ""), *((["units"], own) for own in ("-a raw", "-d acquisition/raw", "--copy units"))],
)
def test_each_part_of_a_series_is_a_whole_session(others, options):
    session("series", *others)
    parts = parts_of(f"-n 3 {options}")
    assert [times_in(part) for part in parts] == [own.tolist() for own in np.array_split(TIMES, 3)]
    run("join in-parts -o back.nwb")
    run("join -a raw -o listed.nwb", *parts)
    assert times_in("back.nwb") == times_in("listed.nwb") == TIMES.tolist()
    assert "does not begin where" in refused("join -a raw -o gap.nwb", *parts[::2])


def test_series_that_share_their_timestamps_are_cut_together():
    session()
    with h5py.File("in.nwb", "r+") as file:
        group(file, "acquisition/a", "Series", data=TIMES, timestamps=TIMES)
        link = h5py.SoftLink("/acquisition/a/timestamps")
        group(file, "acquisition/b", "Series", data=TIMES, timestamps=link)
    with h5py.File(parts_of("-n 2")[1]) as part:
        for name in ("a/data", "b/data", "b/timestamps"):
            np.testing.assert_array_equal(part[f"acquisition/{name}"], TIMES[10:])
    run("split in.nwb -n 2 --shuffle -o dealt")
    run("join dealt -o back.nwb")
    with h5py.File("back.nwb") as file:
        for name in ("a/data", "b/data", "b/timestamps"):
            np.testing.assert_array_equal(file[f"acquisition/{name}"], TIMES)
    assert "Keep both" in refused("split in.nwb -n 2 -d acquisition/b -o no")


def test_a_table_lists_only_the_columns_that_it_has():
    session("units")
    with h5py.File(parts_of("-n 2 --exclude units/depth")[0]) as part:
        assert list(part["units"].attrs["colnames"]) == ["spikes"]
        assert part["units/spikes"][:].tolist() == [0, 1, 1]


def test_a_table_without_ragged_columns_is_cut_by_its_name():
    session("series", "trials")
    assert "of raw, trials" in refused("split in.nwb -n 2")
    with h5py.File(path := parts_of("-n 2 -a trials")[1]) as part:
        assert part["intervals/trials/start_time"][:].tolist() == [1]
    assert times_in(path) == TIMES.tolist()


def test_what_numbers_the_rows_of_a_table_or_a_series_must_be_left_out():
    session("series")
    with h5py.File("in.nwb", "r+") as file:
        spans = np.array([(4, 8)], [("idx_start", "i4"), ("count", "i4")])
        group(file, "intervals/epochs", "TimeIntervals", id=[0], timeseries=spans)
    assert "--exclude acquisition/raw." in refused("split in.nwb -n 2 -a electrodes")
    assert "--exclude intervals/epochs," in refused("split in.nwb -n 2 -a raw")
    assert times_in(parts_of("-n 2 -a raw --exclude intervals/epochs")[0]) == TIMES[:10].tolist()


def test_one_array_is_taken_without_the_specifications():
    session("series")
    run("split in.nwb -n 2 -d acquisition/raw/data -f npy")
    np.testing.assert_array_equal(np.load("in-parts/in-00001.npy")[:, 0], TIMES[10:])


def test_what_an_extension_adds_to_a_series_is_not_copied_in_silence():
    session("series")
    with h5py.File("in.nwb", "r+") as file:
        file["acquisition/raw/quality"] = TIMES
    assert "--copy acquisition/raw/quality" in refused("split in.nwb -n 2")
