"""`arraysplit_cli.open` and the xarray engine. NumPy and xarray's own engines are the oracles."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata
import h5py
import numpy as np
import psutil
import pytest
import scipy.sparse
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import arraysplit_cli
from tests.support import ROOT, assert_same, numbered, run, save, spawn

VALUES = numbered(23, 6, 4)
SAMPLES = ROOT / "sample_data"


def split_of(values=VALUES, name="in.npy", rule="-n 5", **storage):
    run(f"split {save(name, values, **storage)} {rule} -o parts")
    return "parts"


@st.composite
def keys(draw, shape):
    key = draw(hnp.basic_indices(shape, allow_newaxis=True))
    key = list(key) if isinstance(key, tuple) else [key]
    if ... not in key and None not in key and key and draw(st.booleans()):
        length = shape[axis := draw(st.integers(0, len(key) - 1))]
        lists = st.lists(st.integers(-length, length - 1), max_size=6)
        key[axis] = draw(
            lists
            | hnp.arrays(bool, length)
            | hnp.arrays("u1", (2, 2), elements=st.integers(0, length - 1))
        )
    return tuple(key)


@pytest.mark.parametrize(
    ("name", "rule", "storage"),
    [
        ("in.npy", "-n 30", {}),
        ("in.npz", "-a 1 --size 1 --squeeze", {"compressed": True}),
        (
            "in.h5",
            "-a 0,1 --size 5,4 --overlap 1 --pad edge",
            {"chunks": (3, 2, 4), "compression": 1},
        ),
        ("in.zarr", "-a -1 -n 3", {"chunks": (4, 4, 2)}),
        ("in.npy", "-n 4 -f raw", {}),
    ],
)
def test_any_index_of_a_split_gives_what_numpy_gives(name, rule, storage):
    array = arraysplit_cli.open(split_of(VALUES, name, rule, **storage))
    assert (array.shape, array.dtype, len(array), array.dims) == (
        VALUES.shape,
        "i4",
        23,
        (None,) * 3,
    )

    @given(keys(VALUES.shape))
    def check(key):
        assert type(array[key]) is type(VALUES[key])
        assert_same(array[key], VALUES[key])

    check()
    assert_same(array[2, :, [3, 0]], VALUES[2, :, [3, 0]])
    assert_same(np.asarray(array), VALUES)
    assert_same(list(array), VALUES)


@pytest.mark.parametrize(
    "key", [23, -24, [0, 23], (0, 0, 0, 0), 1.5, "x", ([0], [1]), [True], (..., ...), True]
)
def test_a_wrong_index_raises_an_index_error(key):
    with pytest.raises(IndexError):
        arraysplit_cli.open(save("in.npy", VALUES))[key]


def test_the_rows_of_a_shuffled_split_lie_as_in_its_parts():
    array = arraysplit_cli.open(Path(split_of(rule="-n 3 --shuffle --seed 4")))
    assert_same(array[:], VALUES[np.random.RandomState(4).permutation(23)])


def test_a_list_of_files_is_joined_and_outlasts_a_change_of_folder(monkeypatch):
    array = arraysplit_cli.open([save("b.npy", VALUES[:9]), Path(save("a.h5", VALUES[9:]))])
    monkeypatch.chdir("/")
    assert_same(array[7:12], VALUES[7:12])


def test_several_arrays_come_by_name_with_their_dimensions_and_attributes():
    run(f"split {SAMPLES}/climate.nc --by year -o parts")
    arrays = arraysplit_cli.open("parts")
    with xarray.open_dataset(SAMPLES / "climate.nc", decode_cf=False) as expected:
        assert arrays.keys() == expected.variables.keys()
        assert arrays["tas"].dims == expected.tas.dims
        assert arrays["tas"].attrs["units"] == expected.tas.attrs["units"]
        assert_same(arrays["tas"][[20, 1]], expected.tas[[20, 1]])


def test_text_comes_as_text_and_a_scalar_as_a_number():
    with h5py.File("in.h5", "w") as file:
        file["names"], file["rate"] = ["ä", "b", "007"], 2.5
    run("split in.h5 -n 2 -o parts")
    arrays = arraysplit_cli.open("parts")
    assert arrays["names"][::-1].tolist() == ["007", "b", "ä"] and arrays["rate"][()] == 2.5


@pytest.mark.parametrize("axis", ["obs", "var"])
def test_the_arrays_of_a_sparse_matrix_are_those_of_the_whole(axis):
    run(f"split {SAMPLES}/cells.h5ad -n 3 -a {axis} -o parts")
    arrays, whole = arraysplit_cli.open("parts"), anndata.read_h5ad(SAMPLES / "cells.h5ad").X
    found = scipy.sparse.csr_matrix(
        tuple(arrays[f"X/{n}"][:] for n in ("data", "indices", "indptr")), whole.shape
    )
    assert (found != whole).nnz == 0
    assert_same(arrays["X/indptr"][[9, 3, 4]], whole.indptr[[9, 3, 4]])


def test_only_the_chunks_and_parts_that_an_index_touches_are_read(monkeypatch):
    array = arraysplit_cli.open(split_of(numbered(40, 8), "in.zarr", "-n 4", chunks=(5, 4)))
    for path in Path("parts").glob("*.zarr/c/*/*"):
        if path != Path("parts/in-00002.zarr/c/1/0"):
            path.write_bytes(b"damaged")
    assert_same(array[[27, 25], :3], numbered(40, 8)[[27, 25], :3])
    with pytest.raises(OSError, match="in-00003"):
        array[35]


@pytest.mark.parametrize(
    "change",
    [
        os.remove,
        lambda path: np.save(path, VALUES[:2]),
        lambda path: np.save(path, np.load(path).astype("f4")),
    ],
)
@pytest.mark.parametrize("is_open", [False, True])
def test_a_missing_or_changed_part_is_named(change, is_open):
    array = arraysplit_cli.open(split_of())
    array[:]
    change("parts/in-00002.npy")
    with pytest.raises(OSError, match=r"in-00002\.npy"):
        (array if is_open else arraysplit_cli.open("parts"))[:]


def test_a_part_that_is_rewritten_while_it_is_open_is_named():
    array = arraysplit_cli.open(split_of())
    np.save("parts/in-00001.npy", -VALUES[5:10])
    os.utime("parts/in-00001.npy", (1, 1))
    assert_same(array[0], VALUES[0])
    with pytest.raises(OSError, match=r"in-00001\.npy changed"):
        array[6]


def test_a_chunk_that_a_part_has_lost_is_not_read_as_fill():
    split_of(VALUES, "in.zarr", chunks=(2, 6, 4))
    os.remove("parts/in-00003.zarr/c/0/0/0")
    with pytest.raises(OSError, match=r"in-00003\.zarr has lost"):
        arraysplit_cli.open("parts")[:]


def test_listed_files_that_disagree_are_refused():
    for name, x in ("a.nc", 0), ("b.nc", 1):
        xarray.Dataset({"v": (("t", "x"), [[1, 2]])}, {"t": [x], "x": [x, 5]}).to_netcdf(name)
    with pytest.raises(OSError, match="differ in x"):
        arraysplit_cli.open(["a.nc", "b.nc"])


def test_many_parts_keep_few_files_open_and_none_once_the_array_is_gone():
    folder, before = (
        split_of(values := numbered(1000, 2), rule="--size 1"),
        psutil.Process().num_fds(),
    )
    array = arraysplit_cli.open(folder)
    assert_same(array[order := np.random.RandomState(0).permutation(1000)], values[order])
    assert psutil.Process().num_fds() <= before + 256
    del array
    assert psutil.Process().num_fds() <= before


def test_threads_share_an_array():
    array = arraysplit_cli.open(
        split_of(VALUES, "in.h5", "--size 1", chunks=(1, 3, 4), compression=1)
    )
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(array.__getitem__, [*range(23)] * 9)), np.tile(VALUES, (9, 1, 1)))


_WORKERS = """
import multiprocessing, operator, sys, numpy, arraysplit_cli
array = arraysplit_cli.open(sys.argv[1])
array[0]
def inherited(row):
    return array[row]
def opened(row):
    return arraysplit_cli.open(sys.argv[1])[row]
with multiprocessing.get_context("fork").Pool(2) as pool:
    rows = pool.map(inherited, range(10)) + pool.map(opened, [10, 11])
with multiprocessing.get_context("spawn").Pool(1) as pool:
    rows += pool.starmap(operator.getitem, [(array, row) for row in range(12, 23)])
numpy.save("rows.npy", rows)
"""


@pytest.mark.parametrize("name", ["in.npy", "in.h5"])
def test_worker_processes_read_after_a_fork_or_from_a_pickle(name):
    result = spawn(split_of(VALUES, name), command=[sys.executable, "-c", _WORKERS])
    assert result.status == 0, result.err
    assert_same(np.load("rows.npy"), VALUES)


def test_worker_processes_read_a_bucket(bucket):
    run(f"split {save('in.npy', VALUES)} -n 5 -o {bucket / 'parts'}")
    result = spawn(bucket / "parts", command=[sys.executable, "-c", _WORKERS])
    assert (result.status, result.err) == (0, "")
    assert_same(np.load("rows.npy"), VALUES)


def test_opening_a_bucket_asks_only_for_the_parts_that_are_read(bucket, proxy):
    run(f"split {save('in.npy', VALUES)} --size 1 -o {bucket / 'parts'}")
    before = len(proxy.requests("GET", "in-000(0[1-9]|1)"))
    assert_same(arraysplit_cli.open(bucket / "parts")[21], VALUES[21])
    assert len(proxy.requests("GET", "in-000(0[1-9]|1)")) == before


def test_importing_the_package_loads_no_array_library():
    code = "import sys, arraysplit_cli; assert not {'numpy', 'click', 'h5py'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_bare_arrays_are_split_and_joined_without_loading_any_convention():
    save("in.npy", VALUES)
    code = """if True:
        import sys
        from arraysplit_cli.cli.main import main
        for line in "split in.npy -n 2", "join in-parts -o a.npy", "join a.npy in.npy -o b.npy":
            assert not main(line.split())
        assert not [name for name in sys.modules if name.endswith((".registry", ".attributes"))]
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("options", ["--by year", "-a lat,lon -n 2 -f zarr", "-n 3 -f netcdf3"])
def test_xarray_opens_a_split_as_it_opens_its_source(options):
    run(f"split {SAMPLES}/climate.nc {options} -o parts")
    found, expected = (
        xarray.open_dataset("parts", engine="arraysplit"),
        xarray.load_dataset(SAMPLES / "climate.nc"),
    )
    where = {"time": [9, 2, 2], "lat": 1, "lon": slice(None, None, -2)}
    xarray.testing.assert_equal(found.isel(where), expected.isel(where))
    xarray.testing.assert_equal(pickle.loads(pickle.dumps(found)), expected)
    assert found.tas.attrs["units"] == expected.tas.attrs["units"]


def test_xarray_unpacks_listed_parts_and_names_bare_axes():
    path = SAMPLES / "monthly/t2m-2021-01.nc"
    run(f"split {path} -n 3 -o parts")
    xarray.testing.assert_identical(
        xarray.open_dataset("parts/t2m-2021-01.manifest.json"), xarray.load_dataset(path)
    )
    found = xarray.open_dataset(save("in.npy", VALUES), engine="arraysplit")
    xarray.testing.assert_identical(found.data, xarray.DataArray(VALUES, name="data"))


def test_the_examples_of_the_manual_run():
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    text = (ROOT / "docs/python.md").read_text()
    for line in re.findall(r"^arraysplit (.*)", text, re.MULTILINE):
        run(line)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names) if "torch" not in block else None
    assert_same(names["rows"], np.load("readings.npy")[[700, 3, 41]])
