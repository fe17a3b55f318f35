"""Columns that have categories in only some inputs of a join, against `anndata.concat`."""

import anndata
import numpy as np
import pandas as pd
import pytest

from tests.conventions import cells
from tests.support import left_out, refused, run

pytestmark = pytest.mark.filterwarnings("ignore")


def sample(number, notes, genes="abc", symbols=np.array):
    obs = pd.DataFrame(
        {"note": notes} if notes is not None else {}, [f"{number}{n}" for n in "wxyz"]
    )
    var = pd.DataFrame({"symbol": symbols([gene.upper() for gene in genes])}, list(genes))
    return anndata.AnnData(np.ones((4, len(genes)), "f4"), obs, var)


def study(genes=("abc",) * 4):
    return [
        sample(
            0, pd.Categorical(["é", None, "", "é"], ["unused", "é", ""]), genes[0], pd.Categorical
        ),
        sample(1, ["p", "é", "", "a longer one"], genes[1]),
        sample(2, pd.array(["q", None, "r", "s"], "string"), genes[2]),
        sample(3, pd.Categorical(["k", "k", "j", "j"], ordered=True), genes[3], pd.Categorical),
    ]


def written(samples, suffixes):
    paths = [f"in{n}{suffixes[n % len(suffixes)]}" for n in range(len(samples))]
    for data, path in zip(samples, paths, strict=True):
        write = data.write_zarr if path.endswith(".zarr") else data.write_h5ad
        write(path, convert_strings_to_categoricals=False)
    return " ".join(paths)


def texts(column):
    return [None if pd.isna(text) else text for text in column]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("suffixes", "match"),
    [
        ([".h5ad"], ""),
        ([".zarr", ".h5ad"], ""),
        ([".h5ad", ".zarr"], "union"),
        pytest.param([".zarr"], "union", marks=pytest.mark.heavy),
        pytest.param([".h5ad"], "intersection", marks=pytest.mark.heavy),
    ],
)
def test_categories_join_with_strings(suffixes, match, step):
    samples = study(("abc", "dcb", "bc", "ceb")) if match else study()
    samples = samples[: 2 if suffixes[1:] else 3] if step < 0 else samples  # Each kind is first.
    samples = [*samples[::step], *[sample(4, None)] * (match == "union")]
    line, out = written(samples, suffixes) + f" --match {match}" * bool(match), f"out{suffixes[0]}"
    assert not run(f"join {line} -q -o {out}").err
    found = cells.read(out)
    expected = anndata.concat(samples, join="outer" if match == "union" else "inner")
    assert texts(found.obs["note"]) == texts(expected.obs["note"])
    assert texts(found.var["symbol"]) == [gene.upper() for gene in expected.var_names]
    run(f"verify {out} --source {line}")


def test_colours_go_with_their_categories():
    samples = [study()[1], study()[3], sample(5, pd.Categorical([np.nan] * 4))]
    samples[1].uns["note_colors"] = np.array(["red", "blue"], object)
    line = f"join {written(samples, ['.h5ad'])} --take 9,4,0 -o out.h5ad"
    assert "uns/note_colors" in left_out(f"{line} --dry-run")
    run(line)
    found = cells.read("out.h5ad")
    assert texts(found.obs["note"]) == [None, "k", "p"] and not found.uns


def test_a_column_that_is_kept_once_must_have_the_same_texts():
    samples = study()[:2]
    samples[1].var["symbol"] = ["A", "other", "C"]
    assert "differ in var/symbol" in refused(f"join {written(samples, ['.h5ad'])} -o out.h5ad")


@pytest.mark.parametrize("step", [1, -1])
def test_categories_that_are_numbers_do_not_join_with_strings(step):
    samples = [sample(0, pd.Categorical([1, 1, 2, 2])), study()[1]][::step]
    line = f"join {written(samples, ['.h5ad'])} -o out.h5ad"
    assert "--exclude obs/note" in refused(line)
    run(f"{line} --exclude obs/note")
