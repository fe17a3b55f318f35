"""`join --match` of files that have different elements, against `anndata.concat`."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.conventions import cells
from tests.conventions.cells import FORMS, matrix
from tests.conventions.test_matching import GENES, dense, sample, written
from tests.support import left_out, refused, run, slabs_of

pytestmark = pytest.mark.filterwarnings("ignore")
SAME = [[0, 1, 2]] * 3


def columns(index):
    numbers = np.array([int(name[4:]) for name in index])
    return pd.DataFrame(
        {
            "share": (numbers / 4).astype("f4"),
            "reads": numbers + 2**40,
            "passed": numbers % 2 == 0,
            "name": [f"é{n}" for n in numbers],
            "zone": pd.Categorical.from_codes(numbers % 2, ["z", "y"]),
            "stage": pd.Categorical.from_codes(numbers % 2, ["lo", "hi"], True),
            "count": pd.array([None if n % 3 == 1 else n for n in numbers], "Int16"),
        },
        index,
    )


def study(genes, holders):
    samples = [sample(n, own, "csr", False) for n, own in enumerate(genes)]
    for number in holders:
        data, rng = samples[number], np.random.default_rng(number)
        data.obs, data.var = data.obs.join(columns(data.obs_names)), columns(data.var_names)
        data.layers = {form: matrix(rng, *data.shape, form, "i4") for form in FORMS}
        data.obsm = {form: matrix(rng, data.n_obs, 2, form) for form in ("dense", "csr")}
        data.obsp["near"] = matrix(rng, data.n_obs, data.n_obs, "csr")
        data.varm["loadings"] = data.var[["share", "share"]].to_numpy()
        data.uns["zone_colors"] = np.array(["red", "blue"], object)
    return samples


def assert_same_table(found, expected):
    assert list(found.columns) == list(expected.columns)
    assert list(found.index) == list(expected.index)
    for name in expected:
        assert list(found[name].isna()) == list(expected[name].isna()), name
        assert list(found[name].dropna()) == list(expected[name].dropna()), name
        if expected[name].dtype == "category":
            pd.testing.assert_extension_array_equal(found[name].array, expected[name].array)


def assert_is_outer(found, samples, axis=0):
    expected = anndata.concat(samples, axis=axis, join="outer", pairwise=True, merge="first")
    joined, other = ("obs", "var")[:: -1 if axis else 1]
    assert_same_table(getattr(found, joined), getattr(expected, joined))
    # anndata takes a whole column from one input, though others have it for further names.
    known = pd.concat([own for data in samples if (own := getattr(data, other)).shape[1]])
    known = known[~known.index.duplicated()].reindex(getattr(expected, other).index)
    assert_same_table(getattr(found, other), known)
    shares = np.tile(known[["share"]].to_numpy(), 2)
    np.testing.assert_array_equal(getattr(found, f"{other}m")["loadings"], shares, strict=True)
    for name in ("layers", f"{joined}m", f"{joined}p"):
        ours, theirs = getattr(found, name), getattr(expected, name)
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert sparse.issparse(ours[key]) == (key != "dense")
            np.testing.assert_array_equal(dense(ours[key]), dense(theirs[key]), key)
    assert list(found.uns["zone_colors"]) == ["red", "blue"]


@pytest.mark.parametrize(
    ("suffix", "genes", "holders"),
    [
        (".h5ad", GENES["overlapping"], [1, 2]),
        pytest.param(".h5ad", SAME, [1, 2], marks=pytest.mark.heavy),
        (".zarr", GENES["ascending"], [1]),
        pytest.param(".h5ad", GENES["overlapping"], [0], marks=pytest.mark.heavy),
        pytest.param(".zarr", SAME, [0, 2], marks=pytest.mark.heavy),
    ],
)
def test_a_union_fills_what_some_inputs_lack(suffix, genes, holders):
    paths = written(samples := study(genes, holders), suffix)
    assert not run(f"join --match union -q -o out{suffix}", *paths).err
    assert_is_outer(found := cells.read(f"out{suffix}"), samples)
    assert list(map(str, found.obs.dtypes[1:5])) == ["float32", "Int64", "boolean", "string"]
    assert str(found.var["reads"].dtype) == ("int64" if genes is SAME else "Int64")
    run(f"verify out{suffix} --match union --source", *paths)


@pytest.mark.heavy
def test_a_join_of_genes_is_filled_too():
    samples = [data.T.copy() for data in study(GENES["ascending"], [1])]
    run("join -a var --match union -o out.h5ad", *written(samples))
    assert_is_outer(cells.read("out.h5ad"), samples, axis=1)


@pytest.mark.heavy
def test_rows_can_be_picked_from_inputs_of_both_formats():
    samples = study(GENES["ascending"], [1])
    cells.write(samples[0], "a.h5ad"), cells.write(samples[1], "b.zarr")
    with slabs_of(32):
        run("join a.h5ad b.zarr --match union --take 7,0,3,9 --fill-missing 7 -o out.h5ad")
    found = cells.read("out.h5ad")
    expected = anndata.concat(samples, join="outer")[[7, 0, 3, 9]]
    assert_same_table(found.obs.iloc[:, 1:5], expected.obs.iloc[:, 1:5])
    np.testing.assert_array_equal(found.obsm["dense"], expected.obsm["dense"])
    filled = np.nan_to_num(expected.layers["dense"], nan=7).astype("i4")
    np.testing.assert_array_equal(found.layers["dense"], filled, strict=True)


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_an_intersection_names_what_it_leaves_out(suffix):
    samples = [sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])]
    samples[0].obs["age"], samples[0].layers["counts"] = 3, samples[0].X
    samples[1].var["kind"], samples[1].raw = "coding", samples[1]
    samples[1].obsm["table"], samples[1].uns["steps"] = samples[1].obs, {"n": 1}
    line = f"{' '.join(written(samples, suffix))} --match intersection"
    warned = run(f"join {line} -q -o out{suffix}").err
    listed = left_out(f"join {line} --dry-run -o other{suffix}")
    assert warned.count("Warning") == 1
    for name in ("obs/age", "layers/counts", "var/kind", "raw", "obsm/table", "uns/steps"):
        assert name in warned and name in listed
    cells.assert_same_cells(cells.read(f"out{suffix}"), anndata.concat(samples, join="inner"))
    run(f"verify out{suffix} --source {line}")


def test_what_cannot_be_filled_is_refused_until_it_is_left_out():
    samples = [sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])]
    samples[1].raw, samples[1].uns["log1p"] = samples[1], {"base": 2}
    samples[1].varp["near"] = sparse.eye(3).tocsr()
    line = f"join {' '.join(written(samples))} --match union -o out.h5ad"
    advice = "--exclude raw,varp/near,uns/log1p"
    assert f"{advice}." in refused(line)
    run(f"{line} {advice}")
    cells.assert_same_cells(cells.read("out.h5ad"), anndata.concat(samples, join="outer"))


@pytest.mark.parametrize("suffix", [".h5ad", pytest.param(".zarr", marks=pytest.mark.heavy)])
def test_an_archive_gains_columns_and_loses_none(suffix):
    samples = [sample(n, SAME[0], "csr", False) for n in range(3)]
    for data in samples[::2]:
        data.obs = data.obs.join(columns(data.obs_names))
    paths = written(samples, suffix)
    run(f"join {paths[0]} --append -o out{suffix}")
    said = refused(f"join {paths[1]} --match intersection --append -o out{suffix}")
    assert "would lose obs/share" in said
    for path in paths[1:]:
        run(f"join {path} --match union --append -o out{suffix}")
    assert_same_table(cells.read(f"out{suffix}").obs, anndata.concat(samples, join="outer").obs)


@pytest.mark.parametrize("masked", [0, pytest.param(1, marks=pytest.mark.heavy)])
def test_a_table_in_obsm_is_filled_by_its_columns(masked):
    samples = [sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])]
    samples[masked].obs.index = samples[masked].obs.index.astype("string")
    samples[1].obsm["table"] = columns(samples[1].obs_names)[["reads", "zone"]]
    run("join --match union --label sample -o out.h5ad", *written(samples))
    expected = anndata.concat(samples, join="outer").obsm["table"]
    found = cells.read("out.h5ad").obsm["table"]
    assert_same_table(found, expected)


def test_a_column_may_have_a_mask_in_only_some_inputs():
    samples = [sample(n, SAME[0], "csr", False) for n in range(2)]
    samples[0].var["length"], samples[1].var["length"] = [1, 2, 3], pd.array([1, 2, 3])
    line = f"join {' '.join(written(samples))} --match union --force -o out.h5ad"
    run(line)
    assert list(cells.read("out.h5ad").var["length"]) == [1, 2, 3]
    samples[1].var["length"] = pd.array([1, None, 3])
    written(samples)
    assert "differ in var/length" in refused(line)
