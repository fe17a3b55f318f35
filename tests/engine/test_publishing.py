"""--force, rival jobs, and a failure at each step of publishing."""

import errno
import itertools
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.engine.spread import during_writing
from tests.support import (
    assert_same,
    attempt,
    load,
    numbered,
    quick_pairs,
    refused,
    run,
    save,
)

OLD, NEW = numbered(12, 4), -numbered(12, 4)


def failing_at(step):
    """Fails the n-th call that changes a folder."""
    steps = itertools.count(1)

    def wrap(function):
        def call(*arguments, **keywords):
            if next(steps) == step:
                raise OSError(errno.EIO, "injected")
            return function(*arguments, **keywords)

        return call

    names = ("rename", "replace", "fsync", "unlink")
    return mock.patch.multiple(os, **{name: wrap(getattr(os, name)) for name in names}), steps


@pytest.mark.parametrize(
    ("format", "retry"), quick_pairs(["npy", "zarr"], ["-n 2 --force", "-n 3 --resume --force"])
)
def test_a_failure_at_each_step_of_replacing_a_split(format, retry):
    save("new.npy", NEW)
    run(f"split {save('in.npy', OLD)} -n 5 -o old -f {format}")
    os.replace("new.npy", "in.npy")
    for step in itertools.count(1):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        failure, steps = failing_at(step)
        with failure:
            result = attempt(f"split in.npy -n 3 -o out -f {format} --force -j 1")
        if next(steps) <= step:
            break
        assert result.status in (0, 1)
        if Path("out/in.manifest.json").exists():  # It describes all the old parts or all the new.
            run("join out -o joined.npy --force")
            assert load("joined.npy").tolist() in (OLD.tolist(), NEW.tolist())
        run(f"split in.npy -o out -f {format} {retry}")
        run("verify out")
        assert len(os.listdir("out")) == int(retry.split()[1]) + 1
    assert step > 8


def test_force_replaces_its_own_outputs_and_nothing_else():
    run(f"split {save('a.npy', OLD)} -n 4 -o out")
    run(f"split {save('b.npy', OLD)} -n 2 -o out")
    Path("out/a-00009.npy").write_text("not listed in the manifest")
    assert "--force" in refused("split a.npy -n 2 -o out")
    run("split a.npy -n 2 -o out --force -f zarr")
    assert sorted(os.listdir("out")) == [
        *("a-00000.zarr", "a-00001.zarr", "a-00009.npy", "a.manifest.json"),
        *("b-00000.npy", "b-00001.npy", "b.manifest.json"),
    ]
    assert "another split" in refused("split a.npy -n 2 -o out --force --name b-{index}")


def test_force_keeps_the_old_parts_until_the_new_are_ready():
    run(f"split {save('in.zarr', OLD, chunks=(5, 4))} -n 3")
    Path("in.zarr/c/2/0").write_bytes(b"junk")
    assert "in.zarr/c/2/0" in refused("split in.zarr -n 4 --force")


def test_no_output_may_be_contain_or_lie_in_a_source():
    save("in.npy", OLD)
    save("in.zarr", OLD)
    os.symlink("in.npy", "link.npy")
    os.symlink("in.zarr", "door")
    run("join in.npy -o outer.zarr")
    save("outer.zarr/inner.zarr", OLD)
    for line in (
        "join in.npy -o in.npy",
        "join in.npy -o link.npy",
        "join link.npy -o in.npy",
        "split in.npy -n 1 -o . --names in",
        "split in.zarr -n 2 -o in.zarr/parts",
        "pad in.zarr --width 1 -o door/c/new.npy",
        "join outer.zarr/inner.zarr -o outer.zarr",
    ):
        assert "source" in refused(f"{line} --force")
    run("split in.npy -n 2")
    assert "source" in refused("join in-parts -o in-parts/in.manifest.json -f npy --force")
    assert "source" in refused("join in-parts -o in-parts/in-00001.npy --force")


def test_force_does_not_delete_a_source_that_an_earlier_split_made():
    run(f"split {save('in.npy', OLD)} --lengths 1,1,10 --names x,y,in -o out")
    run("split out/in.npy -n 2 --names y,z -o out --force")
    assert_same(load("out/in.npy"), OLD[2:])
    assert not Path("out/x.npy").exists()


def test_force_does_not_delete_a_folder_with_other_files():
    run(f"join {save('in.npy', OLD)} -o out.zarr")
    Path("out.zarr/notes.txt").write_text("mine")
    assert "holds other files" in refused("join in.npy -o out.zarr --force")


@pytest.mark.parametrize(
    "options",
    [
        "-n 2 --stratify list.npy",
        "-n 2 --group-by ./list.npy",
        "--by link.npy",
        "-n 2 --take list.npy",
    ],
)
def test_force_spares_labels_and_lists(options):
    save("in.npy", OLD), save("list.npy", np.arange(12) % 2 * 3), os.symlink("list.npy", "link.npy")
    assert "would replace" in refused(f"split in.npy {options} --names list,rest -o . --force")


def test_force_spares_a_list_of_files_and_a_list_in_a_sidecar():
    Path("names").write_text(save("in.npy", OLD))
    assert "would replace" in refused("join --files-from names -o names --force")
    run("split in.npy -n 2 --shuffle")
    line = "split in.npy -n 2 --take in-parts/in.sidecar/rows.npy --force"
    assert "would replace" in refused(line)
    Path("in-parts/in.sidecar/notes.txt").write_text("mine")
    assert "holds other files" in refused("split in.npy -n 2 --shuffle --force")


def test_force_removes_no_earlier_part_that_the_command_reads():
    save("in.npy", np.arange(6))
    run("split in.npy -n 3 --names a,rows,c -o out")
    run("split in.npy out/c.npy -n 1 --take out/a.npy -o out --force --name {stem}-all")
    assert_same(load("out/a.npy"), np.arange(2))
    assert_same(load("out/c.npy"), np.arange(4, 6))
    assert not Path("out/rows.npy").exists()


def test_a_second_run_at_the_same_outputs_is_refused():
    def rival():
        assert "another arraysplit" in refused("split in.npy -n 3 --force")

    with during_writing(rival):
        run(f"split {save('in.npy', OLD)} -n 2")
    run("verify in-parts")


def test_of_two_sources_with_the_same_part_names_the_first_to_finish_wins():
    save("a.npy", OLD)
    save("b.npy", NEW)
    with during_writing(lambda: run("split b.npy -n 2 --names x,y -o out")):
        assert attempt("split a.npy -n 2 --names x,y -o out").status == 1
    assert sorted(os.listdir("out")) == ["b.manifest.json", "x.npy", "y.npy"]
    run("verify out")


@pytest.mark.parametrize(
    ("name", "options"), [("in.npy", "-a 0"), ("in.npy", "-a 1"), ("in.h5", "")]
)
def test_a_source_that_shrinks_midway_publishes_nothing(name, options):
    save(name, numbered(400, 100), **({"chunks": (10, 100)} if name == "in.h5" else {}))
    with during_writing(lambda: os.truncate(name, 50_000)):
        result = attempt(f"split {name} -n 2 {options}")
    assert result.status == 1
    assert name in result.err
    assert os.listdir() == [name]


def test_a_source_that_is_rewritten_midway_publishes_nothing():
    save("in.npy", OLD)
    os.utime("in.npy", (0, 0))
    with during_writing(lambda: save("in.npy", NEW)):
        assert "changed while it was read" in attempt("split in.npy -n 2").err
    assert os.listdir() == ["in.npy"]


def test_force_spares_the_split_of_another_source_with_the_same_stem():
    run(f"split {save('in.npy', OLD)} -n 2")
    assert "another source" in refused(f"split {save('in.h5', NEW)} -n 2 --force")


def test_resume_does_not_call_a_damaged_split_complete():
    run(f"split {save('in.npy', OLD)} -n 2")
    os.truncate("in-parts/in-00001.npy", 130)
    assert "incomplete" in refused("split in.npy -n 2 --resume")
    run("split in.npy -n 2 --resume --force")
    run("verify in-parts")
