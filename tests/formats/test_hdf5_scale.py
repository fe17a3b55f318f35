"""Files with large attributes or many arrays take memory and work in proportion."""

import itertools
import os
import sys
import threading

import h5py
import numpy as np
import pytest

from tests.engine.test_memory import MIB, measured
from tests.support import assert_same, numbered, run, spawn

LARGE = {
    "numbers": lambda size: np.arange(size // 4, dtype="f4"),
    "text": lambda size: "x" * size,
    "fixed text": lambda size: np.bytes_(b"x" * size),
}


def save_with_attribute(value, owner="data"):
    with h5py.File("in.h5", "w", libver="latest") as file:
        file["data"], file["other"] = numbered(8), numbered(8)
        file["other"].attrs["units"], file[owner].attrs["large"] = "m", value


def attribute_of(path, owner="data"):
    with h5py.File(path) as file:
        return file[owner].attrs["large"]


@pytest.mark.parametrize("name", LARGE)
def test_a_large_attribute_counts_as_memory_and_stays_out_of_the_manifest(name):
    save_with_attribute(value := LARGE[name](20_000_000))
    result = spawn("split in.h5 -n 4 --max-memory 128MiB")
    assert result.status == 1 and "Raise it to" in result.err
    assert os.listdir() == ["in.h5"]
    for line in ("split in.h5 -n 4 -j 4", "join in-parts -o out.h5"):
        result, peak = measured(f"{line} --json")
        assert peak <= result.json["memory"]["estimate"] <= 512 * MIB
    assert os.path.getsize("in-parts/in.manifest.json") < 10_000
    assert np.array_equal(attribute_of("out.h5"), value)


def test_the_manifest_keeps_a_large_attribute_that_the_parts_cannot_hold():
    save_with_attribute(value := LARGE["numbers"](20_000_000))
    result, peak = measured("split in.h5 -n 2 -f npz --json")
    assert peak <= result.json["memory"]["estimate"]
    run("join in-parts -o out.h5")
    assert_same(attribute_of("out.h5"), value)


@pytest.mark.parametrize("owner", ["data", "/"])
def test_a_large_attribute_is_joined_from_parts_that_lost_other_attributes(owner):
    save_with_attribute(value := LARGE["numbers"](2 * MIB), owner)
    for part in run("split in.h5 -n 2 --json").json["parts"]:
        with h5py.File(part["path"], "a") as file:
            del file["other"].attrs["units"]
    run("join in-parts -o out.h5")
    assert_same(attribute_of("out.h5", owner), value)


def count_calls(line):
    """Return how many functions a command calls, on all of its threads."""
    calls = itertools.count()
    for module in (threading, sys):
        module.setprofile(lambda frame, event, argument: event == "call" and next(calls))
    try:
        run(f"{line} -j 1")
    finally:
        for module in (sys, threading):
            module.setprofile(None)
    return next(calls)


@pytest.mark.parametrize("line", ["verify in-parts", "join in-parts -o out.h5 --force"])
def test_the_work_on_parts_grows_as_their_number_of_arrays(line):
    counts = []
    for number in (2, 2, 102, 202):  # The first round imports modules.
        with h5py.File("in.h5", "w") as file:
            file.update({f"a{i:03}": numbered(4) for i in range(number)})
        run("split in.h5 -n 2 --force")
        counts.append(count_calls(line))
    _, few, more, most = counts
    assert most - more <= 1.05 * (more - few)
