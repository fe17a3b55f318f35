"""Jobs on tied arrays that are killed and resumed, or that run on a cluster."""

import os
import shutil

import numpy as np
import pytest
from scipy import sparse

from tests.conventions import cells, test_members, test_ome, test_ragged
from tests.engine.test_kills import count_steps, victim
from tests.support import run

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


def columns_of_a_matrix():
    sparse.save_npz("in.npz", source := test_ragged.matrix((40, 30)), compressed=False)
    return "split in.npz -a 1 -n 3 -o out", lambda: test_ragged.assert_matrix(
        "out/in-00001.npz", source.toarray()[:, 10:20], "csr"
    )


def shuffled_cells():
    whole = cells.write(cells.cells(), "in.h5ad")
    rows = np.random.RandomState(0).permutation(23)[12:]
    return "split in.h5ad -n 2 --shuffle -o out", lambda: cells.assert_same_cells(
        cells.read("out/in-00001.h5ad"), whole[rows]
    )


def joined_cells():
    cells.write(cells.cells(pairs=False), "a.h5ad")
    last = cells.write(cells.cells(seed=1, first=50, pairs=False, kinds=list("xyz")), "b.h5ad")

    def check():
        found = cells.read("out/all.h5ad")[23:].copy()
        cells.assert_same_element(found.X, last.X)
        assert list(found.obs.kind) == list(last.obs.kind)

    return "join a.h5ad b.h5ad -o out/all.h5ad", check


def episodes():
    test_members.episodes("in.h5", range(3, 7))

    def check():
        assert test_members.origins("out/in-00001.h5") == test_members.named([2, 3])

    return "split in.h5 --members data/* -n 2 -o out", check


def tiles():
    values = test_ome.image(shape=(1, 2, 16, 8))
    return "split in.zarr -a y -n 2 -o out", lambda: test_ome.assert_image(
        "out/in-00001.zarr", values[..., 8:, :], (8, 0), values[:, :1, 8:] % 7
    )


jobs = pytest.mark.parametrize(
    "prepare", [columns_of_a_matrix, shuffled_cells, joined_cells, episodes, tiles]
)


def check_outputs(line, check):
    check()
    assert not [name for name in os.listdir("out") if name.startswith(".")]
    if line.startswith("split"):
        run("verify out")
    shutil.rmtree("out")


@jobs
def test_a_killed_job_resumes(prepare):
    line, check = prepare()
    steps = count_steps(line)
    for step in (steps // 2, steps * 5 // 6):
        assert victim(line, step).status == -9
        run(f"{line} --resume")
        check_outputs(line, check)


@jobs
def test_a_job_runs_on_a_local_cluster(prepare):
    line, check = prepare()
    run(f"{line} --scheduler local -j 2")
    check_outputs(line, check)
