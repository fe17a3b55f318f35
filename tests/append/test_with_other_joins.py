"""--merge, --label and --match make the new records, and the archive loses nothing to them."""

import anndata
import numpy as np
import pytest
import scipy.sparse

from tests.append.days import days, opened, values_of
from tests.support import assert_same, quick_only, refused, run

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("output", quick_only(["all.nc", "all.zarr"], "all.zarr"))
def test_each_days_variables_are_merged(output):
    for number in (0, 2, 1, 1):
        opened(days(number, shift=1, name="a.nc")).rename(tas="pr").to_netcdf("pr.nc")
        run(f"join --append --merge -o {output} pr.nc", days(number))
    assert_same(opened(output).tas, values_of(range(3)))
    assert_same(opened(output).pr, values_of(range(3)) + 1)


@pytest.mark.parametrize("output", quick_only(["all.nc", "all.zarr"], "all.nc"))
def test_members_are_told_by_their_labels(output):
    runs = [days(0, shift=n, name=f"run-{n}.nc") for n in range(3)]
    line = f"join --append --stack -o {output} --label member"
    run(f"{line}=z,longer", *runs[:2])
    run(f"{line}=longer,a", *runs[1:])
    assert "Nothing to do" in run(f"{line}=z", runs[0]).err
    assert "holds member = a" in refused(f"{line}=a", runs[0])
    assert "--label member=" in refused(line, *runs, status=2)
    assert opened(output).member.values.tolist() == ["z", "longer", "a"]
    assert_same(opened(output).tas, np.stack([values_of([0]) + n for n in range(3)]))


def test_records_say_where_they_came_from():
    for number, source in enumerate(["final", "early"]):
        run(f"join --append --label source={source} -o all.nc", days(number))
    assert opened("all.nc").source.values.tolist() == ["final"] * 2 + ["early"] * 2


def test_genes_are_matched_but_never_dropped():
    samples = []
    for number, genes in enumerate(["abc", "bcd"]):
        cells = anndata.AnnData(scipy.sparse.csr_matrix(np.float32([[1, 2, 3]]) + number))
        cells.obs_names, cells.var_names = [f"cell{number}"], list(genes)
        cells.write_h5ad(f"{number}.h5ad")
        samples.append(cells)
    run("join --append --match union -o all.h5ad 0.h5ad")
    assert "--match union" in refused("join --append --match intersection -o all.h5ad 1.h5ad")
    run("join --append --match union -o all.h5ad 1.h5ad")
    found, expected = anndata.read_h5ad("all.h5ad"), anndata.concat(samples, join="outer")
    assert list(found.var_names) == list(expected.var_names)
    assert_same(found.X.toarray(), expected.X.toarray())


def test_a_barcode_that_the_archive_has_gets_the_new_label():
    for sample, names in {"a": "xy", "b": "yz"}.items():
        cells = anndata.AnnData(np.ones((2, 1)))
        cells.obs_names = list(names)
        cells.write_h5ad("new.h5ad")
        assert "Warning" not in run(f"join new.h5ad --append --label s={sample} -o all.h5ad").err
    found = anndata.read_h5ad("all.h5ad")
    assert (list(found.obs_names), list(found.obs.s)) == (["x", "y", "y-b", "z"], list("aabb"))
