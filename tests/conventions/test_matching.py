"""`join --match`, against `anndata.concat`."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

from tests.conventions import cells
from tests.conventions.cells import FORMS, assert_same_element, matrix
from tests.support import left_out, quick_pairs, refused, run, slabs_of

pytestmark = pytest.mark.filterwarnings("ignore")
JOINS = {"union": "outer", "intersection": "inner"}
GENES = {
    "overlapping": [[8, 1, 3, 4, 10, 7], [0, 1, 3, 7, 9], [7, 3, 2, 1]],
    "reordered": [[2, 0, 1, 3], [3, 2, 1, 0]],
    "ascending": [[0, 2, 3, 5], [2, 3, 4]],
}


def atlas(form):
    """It has what belongs to the genes, of which each sample has its share."""
    rng = np.random.default_rng(99)
    data = anndata.AnnData(var=cells.table(rng, "gene", 11), shape=(0, 11))
    data.varm["loadings"], data.varp["near"] = (matrix(rng, 11, n, form) for n in (3, 11))
    return data


def sample(number, genes, form, is_full=True):
    rng, known = np.random.default_rng(number), atlas(form)[:, genes].copy()
    obs = cells.table(rng, "cell", 5 + number, 10 * number)[["kind"]]
    data = anndata.AnnData(matrix(rng, len(obs), len(genes), form, density=0.6), obs, known.var[[]])
    if is_full:
        data.var, data.varm, data.varp = known.var, dict(known.varm), dict(known.varp)
        data.layers["counts"] = matrix(rng, len(obs), len(genes), form, "i4")
        more = atlas(form)[:, [*genes[1:], 6, 5][: -1 if 5 in genes else None]].copy()
        counts = matrix(rng, len(obs), more.n_vars, form)
        data.raw = anndata.AnnData(counts, obs, more.var[["kind"]], varm=dict(more.varm))
    return data


def written(samples, suffix=".h5ad"):
    for number, data in enumerate(samples):
        cells.write(data, f"in{number}{suffix}")
    return [f"in{number}{suffix}" for number in range(len(samples))]


def dense(values):
    return values if isinstance(values, np.ndarray) else values.toarray()


def assert_same_matrix(found, expected, form):
    assert_same_element(found, expected if form == "dense" else FORMS[form](expected))


@pytest.mark.parametrize(("form", "how"), quick_pairs(FORMS, JOINS))
@pytest.mark.parametrize("suffix", [".h5ad", pytest.param(".zarr", marks=pytest.mark.heavy)])
def test_every_element_is_matched_by_name(how, form, suffix):
    samples = [sample(n, own, form) for n, own in enumerate(GENES["overlapping"])]
    paths = written(samples, suffix)
    assert not run(f"join --match {how} -q -o out{suffix}", *paths).err
    found, expected = cells.read(f"out{suffix}"), anndata.concat(samples, join=JOINS[how])
    for ours, theirs in ((found, expected), (found.raw, expected.raw)):
        assert list(ours.var_names) == list(theirs.var_names)
        assert_same_matrix(ours.X, theirs.X, form)
        known = atlas(form)[:, ours.var_names]
        assert ours.var.to_csv() == known.var[ours.var.columns].to_csv()
        assert_same_element(dense(ours.varm["loadings"]), dense(known.varm["loadings"]))
    assert list(found.var.columns) == list(samples[0].var.columns)
    assert_same_matrix(found.layers["counts"], expected.layers["counts"], form)
    held = np.array([found.var_names.isin(data.var_names) for data in samples])
    pairs = dense(atlas(form)[:, found.var_names].varp["near"])
    pairs = np.where(held.T @ held, pairs, np.nan if form == "dense" else 0)
    assert_same_element(dense(found.varp["near"]), pairs)
    run(f"verify out{suffix} --match {how} --source", *paths)


@pytest.mark.parametrize(("genes", "how"), quick_pairs(GENES, JOINS))
@pytest.mark.parametrize("form", FORMS)
def test_rows_and_columns_can_be_picked_in_small_slabs(how, genes, form):
    samples = [sample(n, own, form, False) for n, own in enumerate(GENES[genes])]
    with slabs_of(32):
        run(f"join --match {how} --take 7,0,3,9 --slice var=1: -o out.h5ad", *written(samples))
    found = cells.read("out.h5ad")
    expected = anndata.concat(samples, join=JOINS[how])[[7, 0, 3, 9], 1:]
    assert list(found.var_names) == list(expected.var_names)
    assert_same_matrix(
        found.X.sorted_indices() if form == "csc" else found.X, dense(expected.X), form
    )


@pytest.mark.parametrize(("form", "how"), quick_pairs(FORMS, JOINS))
def test_cells_are_matched_in_a_join_of_genes(form, how):
    samples = [sample(n, own, form, False).T for n, own in enumerate(GENES["overlapping"])]
    run(f"join -a var --match {how} --label assay -o out.h5ad", *written(samples))
    keys = {"label": "assay", "keys": ["in0", "in1", "in2"]}
    found = cells.read("out.h5ad")
    expected = anndata.concat(samples, axis=1, join=JOINS[how], **keys)
    assert list(found.obs_names) == list(expected.obs_names)
    assert_same_element(found.var[["assay"]], expected.var[["assay"]])
    assert_same_element(dense(found.X), dense(expected.X))


def test_a_dense_matrix_can_be_filled_and_keep_its_dtype():
    samples = [sample(n, own, "dense", False) for n, own in enumerate(GENES["ascending"])]
    line = f"join {' '.join(written(samples))} --match union --cast int16 -o out.h5ad"
    assert "--fill-missing" in refused(line)
    run(line, "--fill-missing", 7)
    expected = anndata.concat(samples, join="outer", fill_value=7).X.astype("i2")
    np.testing.assert_array_equal(cells.read("out.h5ad").X, expected, strict=True)


def test_an_archive_gains_the_genes_of_what_is_appended():
    samples = [sample(n, own, "csr", False) for n, own in enumerate(GENES["overlapping"])]
    for path in written(samples):
        run(f"join {path} --match union --append -o out.h5ad")
    expected = anndata.concat(samples, join="outer").to_df()
    pd.testing.assert_frame_equal(cells.read("out.h5ad").to_df(), expected)


def test_the_genes_that_are_lost_are_counted():
    paths = written([sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])])
    assert "3 names of var" in left_out("join --match intersection --dry-run -o out.h5ad", *paths)


def test_repeated_names_are_refused():
    samples = [sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])]
    samples[1].var_names = ["gene2", "TBCE", "TBCE"]
    said = refused("join --match union -o out.h5ad", *written(samples))
    assert "in1.h5ad has TBCE more than once" in said


def test_an_empty_intersection_is_refused():
    paths = written([sample(n, [n], "csr", False) for n in range(2)])
    assert "no name of var in common" in refused("join --match intersection -o out.h5ad", *paths)


@pytest.mark.parametrize("how", JOINS)
def test_what_differs_for_one_gene_is_refused_until_it_is_left_out(how):
    samples = [sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])]
    for number, data in enumerate(samples):
        data.var["n_cells"] = number
        data.var["kind"] = pd.Categorical([f"kind{number}"] * data.n_vars)
        data.var["symbol"] = pd.Categorical(data.var_names.str.upper())
        data.varp["near"] = FORMS["csr"](np.full((data.n_vars,) * 2, 1.0 - number))
    line = f"join {' '.join(written(samples))} --match {how} -o out.h5ad"
    assert "--exclude var/kind,var/n_cells." in refused(line)
    line = f"{line} --exclude var/kind,var/n_cells"
    assert "--exclude varp/near." in refused(line)
    run(line, "--exclude", "varp/near")
    found = cells.read("out.h5ad")
    assert list(found.var["symbol"]) == list(found.var_names.str.upper())


@pytest.mark.parametrize("masked", [0, 1])
def test_plain_and_nullable_names_match(masked):
    samples = [cells.cells(4, 3 + n, seed=n, first=4 * n, pairs=False) for n in range(2)]
    cells.with_masked_strings((paths := written(samples))[masked])
    run("join --match union -o out.h5ad", *paths)
    assert list(cells.read("out.h5ad").var_names) == [f"gene{n}" for n in range(4)]


def test_a_damaged_index_is_refused():
    paths = written([sample(n, own, "csr", False) for n, own in enumerate(GENES["ascending"])])
    with h5py.File(paths[1], "r+") as file:
        file["X/indices"][0] = 3
    assert "in1.h5ad" in refused("join --match union -o out.h5ad", *paths)


def test_unsigned_codes_get_a_sign_for_the_cells_that_have_no_category():
    obs = pd.DataFrame({"kind": pd.Categorical(["a", "b", "a"])}, index=["1", "2", "3"])
    tables = obs, pd.DataFrame(index=["4", "5"])
    paths = written([anndata.AnnData(np.ones((len(own), 2), "f4"), own) for own in tables])
    with h5py.File(paths[0], "r+") as file:
        attributes = dict(file.pop("obs/kind/codes").attrs)
        file.create_dataset("obs/kind/codes", data=[0, 1, 0], dtype="u1").attrs.update(attributes)
    run(f"join {' '.join(paths)} --match union -o out.h5ad")
    kinds = anndata.read_h5ad("out.h5ad").obs["kind"]
    assert kinds.cat.codes.tolist() == [0, 1, 0, -1, -1]
