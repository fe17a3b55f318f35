"""AnnData with every encoding, and comparing two of them as their users would."""

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

anndata.settings.allow_write_nullable_strings = True
anndata.settings.remove_unused_categories = False
FORMS = {"dense": lambda m: m.toarray(), "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}


def matrix(rng, rows, columns, form, dtype="f4", density=0.3):
    values = rng.integers(1, 99, (rows, columns)) * (rng.random((rows, columns)) < density)
    return FORMS[form](sparse.csr_matrix(values.astype(dtype)))


def table(rng, prefix, length, first=0, kinds=("B", "NK", "T", "unused")):
    return pd.DataFrame(
        {
            "kind": pd.Categorical.from_codes(rng.integers(0, len(kinds) - 1, length), kinds),
            "stage": pd.Categorical.from_codes(rng.integers(-1, 2, length), ["lo", "hi"], True),
            "score": rng.random(length),
            "count": pd.array([None if n % 3 == 1 else n for n in range(length)], "Int32"),
            "flag": pd.array(
                [None if n % 4 == 2 else n % 2 == 0 for n in range(length)], "boolean"
            ),
            "note": pd.array([None if n % 5 == 3 else f"é{n}" for n in range(length)], "string"),
            "text": [f"{prefix} {first + n}" for n in range(length)],
        },
        [f"{prefix}{first + n}" for n in range(length)],
    )


def cells(rows=23, columns=11, form="csr", seed=0, first=0, pairs=True, forms=None, **obs):
    """`seed` varies what belongs to the cells. What belongs to the genes is always the same.

    A job takes time for each array, so only with `forms` does the file have every kind of column.
    """
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    own, other = (slice(None), slice(None)) if forms else (["kind", "stage", "count"], [])
    is_full, forms = bool(forms), forms or [form]
    data = anndata.AnnData(
        matrix(rng, rows, columns, form),
        table(rng, "cell", rows, first, **obs).loc[:, own],
        table(fixed, "gene", columns).loc[:, other],
        uns={"title": "some cells"},
        layers={name: matrix(rng, rows, columns, name, "i4") for name in forms},
        obsp={name: matrix(rng, rows, rows, name) for name in forms if pairs},
        varp={name: matrix(fixed, columns, columns, name) for name in forms if pairs},
    )
    if is_full:
        data.uns["steps"] = {"n": 3, "weights": np.arange(3.0)}
        data.obsm = {name: matrix(rng, rows, 4, name) for name in forms}
        data.varm = {name: matrix(fixed, columns, 3, name) for name in forms}
        data.obsm["table"] = data.obs[["score", "kind"]].copy()
        genes = table(fixed, "raw", columns + 2)[["kind"]]
        data.raw = anndata.AnnData(matrix(rng, rows, columns + 2, form), data.obs, genes)
    return data


def write(data, path):
    (data.write_zarr if path.endswith(".zarr") else data.write_h5ad)(path)
    return read(path)


def with_masked_strings(path):
    """Store the names and the categories as strings with a mask, as anndata may with pandas 3."""
    with h5py.File(path, "r+") as file:
        for name in ("obs/_index", "var/_index", "obs/kind/categories", "obs/stage/categories"):
            strings = pd.array(list(anndata.io.read_elem(file[name])), "string")
            anndata.io.write_elem(file[name].parent, name.rpartition("/")[2], strings)
    return read(path)


def read(path):
    return (anndata.read_zarr if str(path).endswith(".zarr") else anndata.read_h5ad)(path)


def assert_same_element(found, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected)
    elif sparse.issparse(expected):
        found.check_format()
        assert (found.format, found.dtype) == (expected.format, expected.dtype)
        assert found.has_sorted_indices
        np.testing.assert_array_equal(found.toarray(), expected.toarray(), strict=True)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same_element(found[key], expected[key])
    else:
        np.testing.assert_array_equal(found, expected)


def assert_same_cells(found, expected, pairs=True):
    expected = expected.copy()
    for name in ("X", "obs", "var"):
        assert_same_element(getattr(found, name), getattr(expected, name))
    for name in ("uns", "layers", "obsm", "varm", *(("obsp", "varp") if pairs else ())):
        assert_same_element(dict(getattr(found, name)), dict(getattr(expected, name)))
    assert (found.raw is None) == (expected.raw is None)
    if expected.raw is not None:
        assert_same_element(found.raw.X, expected.raw.X)
        assert_same_element(found.raw.var, expected.raw.var)


def picked(data, rows=slice(None), columns=slice(None)):
    """Return what anndata makes of a choice. An axis that loses rows loses unused categories."""
    chosen = data[rows, columns].copy()
    with anndata.settings.override(remove_unused_categories=True):
        thinned = data[rows, columns].copy()
    for name in ("obs", "var"):
        if set(getattr(chosen, f"{name}_names")) != set(getattr(data, f"{name}_names")):
            setattr(chosen, name, getattr(thinned, name))
    return chosen
