"""scipy's sparse matrices and arrays with --offsets, with scipy and lists as the oracles."""

from contextlib import contextmanager
from itertools import product
from pathlib import Path
from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from arraysplit_cli.lazy import sparse as lazy_sparse
from tests.support import assert_same, attempt, load, new_folder, refused, run, slabs_of, slice_text

slices = st.builds(
    slice,
    st.none() | st.integers(-4, 4),
    st.none() | st.integers(5, 40),
    st.sampled_from([None, None, 2, 3]),
) | st.sampled_from([slice(None)] * 3 + [slice(None, None, -1), slice(None, 1, -2)])


def matrix(shape, form="csr", density=0.3, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 999, shape) * (rng.random(shape) < density)
    return sparse.csr_array(values.astype("f4")).asformat(form)


def assert_matrix(path, expected, form):
    found = sparse.load_npz(path)
    found.check_format()
    assert (found.format, found.has_sorted_indices, found.nnz) == (
        form,
        True,
        np.count_nonzero(expected),
    )
    assert_same(found.toarray(), expected)


@contextmanager
def small_steps(slab):
    with slabs_of(slab), mock.patch.object(lazy_sparse, "BLOCK_ENTRIES", slab // 4):
        yield


cases = st.tuples(
    st.tuples(st.integers(0, 30), st.integers(1, 30)),
    st.sampled_from(["csr", "csc"]),
    st.sampled_from([0, 0.05, 0.6]),
    st.sampled_from([0, 1]),
    st.sampled_from(
        [
            "-n 1",
            "-n 3",
            "-n 7 --shuffle",
            "--size 4 --drop-last",
            "--size 4 --drop-last --shuffle",
            "-n 2 --take rows.npy",
        ]
    ),
    slices,
    slices,
    st.sampled_from([32, 256, 2**22]),
)


@settings(max_examples=settings().max_examples // 10)
@given(cases)
def test_a_matrix_is_cut_and_joined_as_scipy_slices_it(case):
    check_matrix(*case)


@pytest.mark.heavy
@settings(max_examples=settings().max_examples * 2)
@given(cases)
def test_many_matrices_are_cut_and_joined(case):
    check_matrix(*case)


def check_matrix(shape, form, density, axis, rule, first, second, slab):
    with new_folder(), small_steps(slab):
        sparse.save_npz("in.npz", source := matrix(shape, form, density), compressed=slab == 256)
        whole = source.toarray()[first, second]
        if "--take" in rule:
            np.save(
                "rows.npy",
                taken := np.random.default_rng(1).integers(
                    0, whole.shape[axis] or 1, whole.shape[axis]
                ),
            )
            whole = whole.take(taken, axis)
        length = whole.shape[axis]
        if ("--size" in rule and length < 4) or ("--take" in rule and set(taken) <= {0, 1}):
            return
        order = (
            np.random.RandomState(0).permutation(length)
            if "--shuffle" in rule
            else np.arange(length)
        )
        if "--size" in rule:
            rows = list(order[: length // 4 * 4].reshape(-1, 4))
        else:
            rows = np.array_split(order, int(rule.split()[1]))
        slices = f"0={slice_text(first)},1={slice_text(second)}"
        result = run(f"split in.npz -a {axis} {rule} --slice {slices} --json")
        paths = [part["path"] for part in result.json["parts"]]
        for path, own in zip(paths, rows, strict=True):
            assert_matrix(path, whole.take(own, axis), form)
        run("verify in-parts")
        run("join in-parts -o back.npz")
        assert_matrix("back.npz", whole.take(np.sort(np.concatenate(rows)), axis), form)
        run(f"join -a {axis} -o listed.npz", *paths)
        assert_matrix("listed.npz", kept := whole.take(np.concatenate(rows), axis), form)
        run(f"split in-parts -a {1 - axis} -n 2 -o other")
        assert_matrix("other/in-00001.npz", np.array_split(kept, 2, 1 - axis)[1], form)
        run("verify other")


@pytest.mark.parametrize(("form", "axes"), list(product(["csr", "csc"], ["0,1", "1,0"])))
def test_tiles(form, axes):
    sparse.save_npz("in.npz", source := matrix((20, 17), form))
    with small_steps(64):
        run(f"split in.npz -a {axes} -n 3 --checksum")
        tile = source.toarray()[:7, 6:12] if axes == "0,1" else source.toarray()[7:14, :6]
        assert_matrix("in-parts/in-00001.npz", tile, form)
        run("verify in-parts")
        run("join in-parts -o back.npz --check")
    assert_matrix("back.npz", source.toarray(), form)


def test_rows_overlap():
    sparse.save_npz("in.npz", source := matrix((20, 9)))
    run("split in.npz -n 3 --overlap 2:1")
    assert_matrix("in-parts/in-00001.npz", source.toarray()[5:15], "csr")
    run("verify in-parts")
    run("join in-parts -o back.npz")
    assert_matrix("back.npz", source.toarray(), "csr")
    assert "--overlap cannot go with" in refused(
        "split in.npz -a 1 -n 2 --overlap 1 -o no", status=2
    )


def test_positions_are_widened_where_a_join_outgrows_them():
    values = np.ones((1, 100), "f4")
    for name in "ab":
        np.savez(
            name,
            data=values[0],
            indices=np.arange(100, dtype="i1"),
            indptr=np.array([0, 100], "i1"),
            shape=[1, 100],
            format=b"csr",
        )
    run("join a.npz b.npz -o tall.npz")
    assert_same(load("tall.npz", "indptr"), np.array([0, 100, 200], "i2"))
    assert load("tall.npz", "indices").dtype == "i1"
    run("join a.npz b.npz -a 1 -o wide.npz")
    assert_same(load("wide.npz", "indices"), np.arange(200, dtype="i2"))


@pytest.mark.parametrize("axis", [0, 1])
def test_max_bytes_goes_by_the_real_rows(axis):
    values = np.zeros((400, 400), "f4")
    values[:40, :] = values[:, :40] = 1
    sparse.save_npz("in.npz", sparse.csr_array(values), compressed=False)
    planned = run(f"split in.npz -a {axis} --max-bytes 50000 --dry-run --json").json["parts"]
    parts = run(f"split in.npz -a {axis} --max-bytes 50000 --json").json["parts"]
    sizes = [Path(part["path"]).stat().st_size for part in parts]
    assert planned == parts
    assert 45_000 < min(sizes[:-1]) <= max(sizes) <= 50_000
    run("verify in-parts")


@pytest.mark.parametrize("options", ["--shuffle", "-a 1"])
def test_shares_and_stages_make_the_same_parts(options):
    sparse.save_npz("in.npz", source := matrix((90, 60)), compressed=False)
    with small_steps(256):
        assert run(f"split in.npz -n 3 {options} -o staged --json").json["stages"] == 2
        for share in range(2):
            run(f"split in.npz -n 3 {options} --task {share}/2")
    rows = np.random.RandomState(0).permutation(90)[30:60]
    expected = source.toarray()[rows] if options == "--shuffle" else source.toarray()[:, 20:40]
    for folder in ("staged", "in-parts"):
        assert_matrix(f"{folder}/in-00001.npz", expected, "csr")


def test_other_forms_and_damage_are_refused():
    sparse.save_npz("coo.npz", matrix((5, 5), "coo"))
    assert ".tocsr()" in refused("split coo.npz -n 2")
    members = {
        "data": np.ones(2),
        "indices": [0, 7],
        "indptr": [0, 1, 2],
        "shape": [2, 4],
        "format": b"csr",
    }
    np.savez("wild", **members)
    assert "has the index 7 of 4" in refused("split wild.npz -a 1 -n 2")
    np.savez("short", **members | {"shape": [3, 9]})
    assert "offsets for 2 rows, not 3" in refused("split short.npz -n 2")


def ragged(path, lengths, first=0):
    rows = [np.arange(2 * n).reshape(n, 2) + 100 * (first + i) for i, n in enumerate(lengths)]
    with h5py.File(path, "w") as file:
        file["offsets"] = np.cumsum([0, *lengths], dtype="u4")
        file.create_dataset(
            "points",
            data=np.concatenate(rows),
            chunks=(3, 2),
            maxshape=(None, 2),
            compression="gzip",
        )
        file["words"] = np.array([str(n) for row in rows for n in row[:, 0]], h5py.string_dtype())
        file["label"] = np.arange(len(lengths)) + first
    return rows


def assert_rows(path, rows, labels):
    offsets, points = load(path, "offsets"), load(path, "points")
    assert offsets.tolist() == np.cumsum([0, *map(len, rows)]).tolist()
    assert points.tolist() == [point for row in rows for point in row.tolist()]
    assert_same(load(path, "words"), points[:, 0].astype(str).astype(object))
    assert load(path, "label").tolist() == list(labels)


PAIRS = "--offsets offsets:points --offsets offsets:words"


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_offsets_are_shuffled_and_joined(format, tiny_slabs):
    rows, order = (
        ragged("in.h5", [3, 0, 9, 1, 0, 40, 2, 5]),
        np.random.RandomState(0).permutation(8),
    )
    parts = run(f"split in.h5 -n 3 --shuffle {PAIRS} -f {format} --json").json["parts"]
    assert_rows(parts[1]["path"], [rows[n] for n in order[3:6]], order[3:6])
    run("verify in-parts")
    run("join in-parts -o back.h5")
    assert_rows("back.h5", rows, range(8))
    more = ragged("more.h5", [2, 2], 8)
    run(f"join in.h5 more.h5 {PAIRS} --slice 5: -o both.h5")
    assert_rows("both.h5", [*rows[5:], *more], range(5, 10))
    run(f"verify both.h5 --source in.h5 more.h5 {PAIRS} --slice 5:")


def test_ragged_parts_are_split_again_and_joined():
    rows = ragged("in.h5", [3, 0, 9, 1, 0, 4])
    run(f"split in.h5 -n 2 --shuffle {PAIRS} -o halves")
    run("split halves -n 3 -o thirds")
    assert "Warning" not in run("verify thirds").err + run("join thirds -o back.h5").err
    order = np.random.RandomState(0).permutation(6)
    assert_rows("back.h5", [rows[n] for n in order], order)


def test_the_hint_for_a_ragged_file_works():
    np.savez("in", offsets=[0, 2, 7, 9], tokens=np.arange(9))
    assert "--offsets offsets:tokens" in refused("split in.npz -n 2")
    run("split in.npz -n 2 --offsets offsets:tokens")
    assert load("in-parts/in-00001.npz", "tokens").tolist() == [7, 8]
    assert load("in-parts/in-00001.npz", "offsets").tolist() == [0, 2]
    assert not run("split in.npz -n 2 --copy offsets -o copied --json").json["warnings"]
    np.savez("other", **{"series/data": np.arange(9.0), "units/id": [0, 1], "date": [5.0]})
    assert "--offsets" not in refused("split other.npz -n 2")


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_the_dimensions_of_netcdf_follow(format):
    with netCDF4.Dataset("in.nc", "w", format=format) as file:
        for name, dim, values in (
            ("starts", "edge", [0, 2, 3, 7]),
            ("depth", "obs", range(7)),
            ("id", "cast", [7, 8, 9]),
            ("salt", "obs", range(10, 17)),
        ):
            if dim not in file.dimensions:
                file.createDimension(dim, len(values))
            file.createVariable(name, "i4", dim)[:] = list(values)
    run("split in.nc -a cast -n 2 --offsets starts:depth")
    with netCDF4.Dataset("in-parts/in-00001.nc") as file:
        assert {name: len(dim) for name, dim in file.dimensions.items()} == {
            "edge": 2,
            "obs": 4,
            "cast": 1,
        }
        assert file["salt"][:].tolist() == [13, 14, 15, 16]
    run("join in-parts -o back.nc")
    run("verify back.nc --source in.nc")


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 4, 8], "must begin with 0"),
        ([[0, 3], [4, 9]], "do not lie end to end"),
        ([0, 5, 3, 9], "falls after entry 1"),
        ([0, 4, 7], "reaches 7, and tokens has the length 9"),
        ([0, 4, 12], "reaches 12"),
        ([0.0, 9.0], "must hold whole numbers"),
    ],
)
def test_wrong_offsets_are_refused(offsets, message):
    np.savez("in", offsets=offsets, tokens=np.arange(9))
    assert message in refused("split in.npz -n 2 --offsets offsets:tokens")
    assert attempt("split in.npz -n 2 --offsets offsets").status == 2
