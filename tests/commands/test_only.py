"""--only writes what the whole split would, for some of its parts."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.lazy.stored import Stored
from tests.conventions.climate import opened
from tests.pairs import files
from tests.support import assert_same, load, numbered, refused, run, save, slabs_of

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("npy", "-n 4 --checksum"),
        ("raw", "-n 4 -f npy"),
        ("hdf5", "--size 3 --overlap 1 --pad reflect"),
        ("zarr2", "--size 6 --stride 2"),
        ("netcdf3", "-a time -n 4 --shuffle"),
        ("netcdf4", "-a time,x -n 2,2"),
        ("xarray", "--by month"),
        ("anndata", "-n 4 --checksum"),
        ("anndata", "-n 4 --shuffle -a var"),
        ("csc", "-n 4"),
        ("ome", "--indices 2,4,8"),
        ("ragged", "--size 3 --overlap 1:0"),
        ("members", "-n 4"),
    ],
)
def test_the_chosen_parts_are_those_of_the_whole_split(kind, rule):
    line = f"split {files.write(kind, 'in')} {files.DESCRIPTIONS.get(kind, '')} {rule} --json"
    whole = run(f"{line} -o all").json
    for numbers in ([1], [2, 3], [1, 3]):
        shutil.rmtree("some", ignore_errors=True)
        report = run(f"{line} -o some --only {','.join(map(str, numbers))}").json
        assert not report["warnings"]
        for part, number in zip(report["parts"], numbers, strict=True):
            other = whole["parts"][number]["path"]
            assert Path(part["path"]).name == Path(other).name
            assert_same(*(files.read(kind, p, whole["format"]) for p in (part["path"], other)))
        assert len([name for name in os.listdir("some") if "in-" in name]) == len(numbers)
        verdict = run("verify some --json").json
        assert (verdict["part_count"], verdict["whole"]) == (len(numbers), False)
        assert (
            run(f"{line} -o some --only {numbers[-1]},{numbers[0]} --resume").json["resumed"]
            is False
        )


def test_a_fold_without_its_gap():
    np.save("in.npy", values := numbered(10, 2))
    run("split in.npy --lengths 5,2,-1 --names train,gap,test --only train,test.npy -o fold")
    assert sorted(os.listdir("fold")) == ["in.manifest.json", "test.npy", "train.npy"]
    assert "2 of the 10 indices" in run("verify fold").err
    assert "--only left some out" in refused("join fold -o back.npy")
    run("join fold/train.npy fold/test.npy -o listed.npy")
    assert_same(np.load("listed.npy"), np.delete(values, [5, 6], 0))
    run("join fold --fill-missing 0 -o back.npy")
    values[5:7] = 0
    assert_same(np.load("back.npy"), values)


def test_a_number_is_a_label_or_a_period_where_those_are_numbers():
    np.save("in.npy", values := numbered(6))
    np.save("labels.npy", [1, 2, 3, 1, 2, 3])
    run("split in.npy --by labels.npy --only 1 -o ones")
    assert_same(load("ones/in-1.npy"), values[::3])
    assert "They are 1, 2, 3." in refused("split in.npy --by labels.npy --only 0", status=2)
    run(f"split {files.write('netcdf4', 'days')} --by month --only 2000-02")
    assert set(opened("days-parts/days-2000-02.nc").time.dt.month.values) == {2}


def test_what_cannot_be_chosen_is_refused():
    np.save("in.npy", numbered(4, 4))
    assert "mean test" in refused("split in.npy -n 2 --names a,test --only tset", status=2)
    assert "0 to 1" in refused("split in.npy -n 2 --only 2", status=2)
    assert "--only" in refused("split in.npy -a 0,1 -n 2 --only 0,3", status=2)
    assert "--only" in refused("split in.npy --max-bytes 160 --only 0", status=2)


@pytest.mark.parametrize("order", ["", "--shuffle"])
def test_a_shard_reads_only_its_own_rows(order):
    save("x.h5", values := numbered(800, 8), chunks=(10, 8))
    np.save("y.npy", np.arange(800))
    read, real = [], Stored.read_tile

    def counting(self, files, piece, index, out, *steps):
        read.append(out.size)
        return real(self, files, piece, index, out, *steps)

    with mock.patch.object(Stored, "read_tile", counting), slabs_of(640):
        run(f"split x.h5 y.npy --together -n 8 {order} --only 0,-1 -f npy -o out")
    assert 0 < sum(read) <= 200 * 9
    rows = np.random.RandomState(0).permutation(800) if order else np.arange(800)
    assert_same(load("out/y-00007.npy"), rows[700:])
    assert_same(load("out/x-00007.npy"), values[rows[700:]])


@pytest.mark.parametrize(
    ("typed", "lengths"),
    [
        ("--fractions 80,10,10", [1600, 200, 200]),
        ("--fractions 70/20/10", [1400, 400, 200]),
        ("--fractions 80:20", [1600, 400]),
        ("--fractions 1/4,3/4", [500, 1500]),
        ("--size 1.5k", [1500, 500]),
        ("--size 1Ki", [1024, 976]),
        ("--size 1M", [2000]),
    ],
)
def test_rules_as_people_type_them(typed, lengths):
    parts = run(f"split --shape 2k {typed} --json").json["parts"]
    assert [part["stop"][0] - part["start"][0] for part in parts] == lengths


@pytest.mark.parametrize("typed", ["0,5,-1", "'0, 5, 7'", "'[0 5 7]'", "0,5,7,"])
def test_indices_can_be_typed(typed):
    np.save("in.npy", values := numbered(8))
    run(f"convert in.npy --take {typed} -o out.npy")
    assert_same(np.load("out.npy"), values[[0, 5, 7]])
