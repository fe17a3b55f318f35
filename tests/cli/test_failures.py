"""Failures as JSON, and names of outputs that promise something else."""

import os
from unittest import mock

import numpy as np
import pytest
import zarr

from arraysplit_cli.engine.driver import Driver
from tests.support import assert_same, attempt, load, numbered, refused, run, save


@pytest.fixture(autouse=True)
def source(in_own_folder):
    save("in.npy", numbered(4, 4))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("split absent.npy -n 2", 1, "absent.npy"),
        ("split in.npy -n 2 -a 7", 2, "no axis 7"),
        ("split in.npy --nonsense", 2, "--nonsense"),
        ("join in.npy", 2, "--output"),
        ("pad in.npy --width 1 -o in.npy", 1, "source"),
        ("verify absent", 1, "absent"),
        ("verify absent.npy --source in.npy --slice :2", 1, "absent.npy"),
        ("split in.npy --size 1e999999999", 2, "no whole number"),
        ("split in.npy --fractions 1e999999999,1", 2, "no list of shares"),
        ("join in.npy --chunks a=1,2 -o out.zarr", 2, "name every length"),
        ("info absent.npy", 1, "absent.npy"),
        ("info in.npy absent.npy", 1, "absent.npy"),
    ],
)
def test_a_failure_is_one_json_object(line, status, words):
    result = attempt(f"{line} --json")
    assert (result.status, result.json["status"]) == (status, "failed")
    assert words in result.json["error"]
    assert f"Error: {result.json['error']}\n" == result.err


def test_a_failed_verify_keeps_its_report():
    run("split in.npy -n 2")
    save("in-parts/in-00001.npy", numbered(2, 4))
    report = attempt("verify in-parts --json").json
    assert (report["status"], report["ok"], len(report["problems"])) == ("failed", False, 1)


def test_an_interrupt_is_json_too():
    with mock.patch.object(Driver, "write", side_effect=KeyboardInterrupt):
        result = attempt("split in.npy -n 2 --json")
    assert (result.status, result.json["status"]) == (130, "failed")


@pytest.mark.parametrize("line", ["join in.npy", "pad in.npy --width 1", "split in.npy -n 2"])
def test_standard_output_is_refused(line):
    assert "standard output" in refused(f"{line} -o -", status=2)


def test_the_pattern_that_is_suggested_for_a_folder_finds_its_files():
    os.mkdir("months")
    for name in "ab":
        save(f"months/{name}.h5", numbered(4))
    assert "as in months/*.h5." in refused("split months --concat -n 1")
    run("split months/*.h5 --concat -n 1 -f npy --names all -o .")
    assert_same(load("all.npy"), np.tile(numbered(4), 2))


@pytest.mark.parametrize("version", [2, 3])
def test_a_pyramid_that_is_in_no_list_is_called_damaged(version):
    pyramid = {"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0"}]}
    root = zarr.open_group("in.ome.zarr", mode="w", zarr_format=version)
    root.create_array("0", data=numbered(4, 4))
    root.attrs.update({"multiscales": pyramid} if version == 2 else {"ome": {"multiscales": 7}})
    assert "OME metadata is damaged" in refused("split in.ome.zarr -a y -n 2", status=2)
    root.create_array("1", data=numbered(2, 2))
    assert "OME metadata is damaged" in refused("split in.ome.zarr -a y -n 2")
