"""Which arrays of a file are cut, copied or left out, and which files cannot be cut whole."""

import cProfile
import pstats

import h5py
import numpy as np
import pytest
import zarr

from tests.formats.reading import arrays_of
from tests.support import assert_same, numbered, refused, run

ARRAYS = {"images": numbered(6, 4), "labels": numbered(6), "meta/classes": numbered(3)}


def write(path, arrays, attributes=()):
    """`attributes` are by the path of their owner."""
    if path.endswith(".npz"):
        return np.savez(path, **arrays)
    if path.endswith(".zarr"):
        root = zarr.open_group(path, mode="w")
        for name, values in arrays.items():
            root.create_array(name, data=values)
        return None
    with h5py.File(path, "w") as file:
        file.update(arrays)
        for name, entries in dict(attributes).items():
            file[name].attrs.update(entries)
    return None


@pytest.fixture(params=[".npz", ".h5", ".zarr"])
def source(request):
    write(path := f"in{request.param}", ARRAYS)
    return path


def shapes(result):
    return {
        name: values.shape for name, values in arrays_of(result.json["parts"][1]["path"]).items()
    }


def test_arrays_that_disagree_are_listed_with_the_options(source):
    message = refused(f"split {source} -n 2")
    assert all(text in message for text in ("6 (images, labels)", "3 (meta/classes)", "--copy"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--copy /meta", {"images": (3, 4), "labels": (3,), "meta/classes": (3,)}),
        ("--exclude '*/cl*'", {"images": (3, 4), "labels": (3,)}),
        ("-d /labels", {"labels": (3,)}),
        ("-d 'i*' --copy labels", {"images": (3, 4), "labels": (6,)}),
        ("-a 1", {"images": (6, 2), "labels": (6,), "meta/classes": (3,)}),
    ],
)
def test_options_settle_it_and_join_keeps_copies_once(source, options, expected):
    assert shapes(run(f"split {source} -n 2 {options} --json")) == expected
    run("join in-parts -o out.npz")
    joined = arrays_of("out.npz")
    assert joined.keys() == expected.keys()
    for name, values in joined.items():
        assert_same(values, ARRAYS[name])


def test_a_pattern_that_matches_nothing_is_a_wrong_call(source):
    assert "Did you mean labels?" in refused(f"split {source} -n 2 -d lables", status=2)


def test_pad_takes_the_same_options(source):
    run(f"pad {source} -a 0 --width 1 --copy meta -o out.npz")
    padded = arrays_of("out.npz")
    assert_same(padded["labels"], np.pad(ARRAYS["labels"], 1))
    assert_same(padded["meta/classes"], ARRAYS["meta/classes"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"meta/classes": -numbered(3)}, "differ in meta/classes at (0,)"),
        ({"labels": numbered(6, dtype="i8")}, "dtype of labels"),
        ({"images": numbered(6, 5)}, "shape of images"),
        ({"more": numbered(6)}, "only one has more"),
    ],
)
def test_join_refuses_files_that_disagree(change, message):
    write("a.h5", ARRAYS)
    write("b.npz", ARRAYS | change)
    found = refused("join a.h5 b.npz --copy meta -o out.h5")
    assert message in found and "a.h5 and b.npz" in found


def test_coordinates_with_no_dimension_to_follow_are_cut_like_data():
    write("in.h5", {"t": numbered(6), "lat": numbered(6)}, {"t": {"coordinates": "lat"}})
    assert shapes(run("split in.h5 -n 2 --json")) == {"t": (3,), "lat": (3,)}


@pytest.mark.parametrize(
    ("names", "attributes", "reason"),
    [
        (["X", "obs/a", "var/b"], {}, "AnnData"),
        (["X", "obsm/a"], {"/": {"encoding-type": "anndata"}}, "AnnData"),
        (["m/data", "m/indices", "m/indptr"], {}, "sparse matrix"),
        (["m/data", "m/ir", "m/jc"], {}, "sparse matrix"),
        (["0", "1"], {"/": {"multiscales": "[]"}}, "OME-Zarr pyramid"),
        (["df/axis0", "df/axis1"], {"df": {"pandas_type": "frame"}}, "pandas frame"),
        (["t", "_i_t/x/sorted"], {"_i_t": {"CLASS": "TINDEX"}}, "PyTables index"),
    ],
)
def test_arrays_that_are_tied_together_are_cut_only_one_at_a_time(names, attributes, reason):
    write("in.h5", dict.fromkeys(names, numbered(4)), attributes)
    for line in ("split in.h5 -n 2", "pad in.h5 --width 1 -o o.h5", "join in.h5 in.h5 -o o.h5"):
        message = refused(line)
        assert reason in message and "--dataset" in message
    assert shapes(run(f"split in.h5 -n 2 -d {names[0]} --json")) == {names[0]: (2,)}


@pytest.mark.parametrize("line", ["verify {0}-parts", "join {0}-parts -o {0}-out.npz"])
def test_the_work_grows_no_faster_than_the_number_of_arrays(line):
    def count_calls(arrays):
        np.savez(f"{arrays}.npz", **{f"a{number}": numbered(4) for number in range(arrays)})
        run(f"split {arrays}.npz -n 2")
        with cProfile.Profile() as profile:
            run(line.format(arrays))
        return pstats.Stats(profile).total_calls

    count_calls(2)  # Imports happen here.
    assert count_calls(800) < 8.8 * count_calls(100)
