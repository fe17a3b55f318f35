"""A link within a store leads to a source too."""

import os

import pytest
import zarr

from tests.support import numbered, refused, run, save

VALUES = numbered(8, 4)


@pytest.fixture(autouse=True)
def linked(in_own_folder):
    save("real.zarr", VALUES, chunks=(2, 4))
    zarr.create_group("g.zarr")
    os.symlink("../real.zarr", "g.zarr/x")


def rewrite():
    zarr.open_array("real.zarr")[...] = -VALUES


def test_what_it_leads_to_is_never_replaced():
    assert "source" in refused("pad g.zarr --width 1 -o real.zarr --force")
    assert "source" in refused("split g.zarr -n 2 -o real.zarr/parts")
    zarr.create_group("outer.zarr")
    os.rename("real.zarr", "outer.zarr/real")
    os.remove("g.zarr/x")
    os.symlink("../outer.zarr/real", "g.zarr/x")
    assert "source" in refused("pad g.zarr --width 1 -o outer.zarr --force")


def test_a_change_behind_it_is_noticed_by_resume():
    run("split g.zarr -n 2")
    assert "Nothing to do" in run("split g.zarr -n 2 --resume").err
    rewrite()
    assert "its source has changed" in refused("split g.zarr -n 2 --resume")


def test_a_change_behind_it_is_noticed_between_shares():
    run("split g.zarr -n 2 --task 0/2")
    rewrite()
    assert "another source" in refused("split g.zarr -n 2 --task 1/2")
