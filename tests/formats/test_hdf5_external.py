"""Arrays whose values lie in other files: virtual datasets, external storage and external links."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    spawn,
)


def virtual(path, source, shape, taken=..., member="data"):
    """Write a virtual dataset of `taken` from a source that is said to have `shape`."""
    mapped = h5py.VirtualSource(source, member, shape)
    layout = h5py.VirtualLayout(np.empty(shape)[taken].shape, "i4")
    layout[...] = mapped if taken is ... else mapped[taken]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("data", layout, fillvalue=-1)


def external(path, storage, length=6):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", (length,), "i4", external=[(storage, 0, 4 * length)])


def read_by_h5py(path):
    """HDF5 reads its environment only once, so this takes a new process."""
    script = f"import h5py, numpy; numpy.save('seen.npy', h5py.File({path!r})['data'][...])"
    subprocess.run([sys.executable, "-c", script], check=True)
    return np.load("seen.npy")


@pytest.mark.parametrize(
    ("declared", "taken", "actual"),
    [
        ((100,), np.s_[50:100], (60,)),
        ((100,), np.s_[1:100:7], (99,)),
        ((100,), np.s_[[1, 2, 70]], (60,)),
        ((4, 8), np.s_[:2, 4:], (8, 6)),
        ((4, 8), np.s_[:1, :2], (32,)),
        ((100,), ..., (60,)),
    ],
)
def test_a_virtual_dataset_that_maps_past_its_source_is_refused(declared, taken, actual):
    virtual("in.h5", save("source.h5", numbered(*actual)), declared, taken)
    assert "data in source.h5 is too small" in refused("split in.h5 -n 2")
    save("source.h5", numbered(*declared))
    run("join in.h5 -o out.npy")
    assert_same(load("out.npy"), numbered(*declared)[taken])


@pytest.mark.parametrize("width", [3, 4])
def test_an_unlimited_mapping_is_checked_on_its_other_axes(width):
    save("source.h5", numbered(5, width), maxshape=(None, width))
    space, creation = h5s.create_simple((5, 4), (h5s.UNLIMITED, 4)), h5p.create(h5p.DATASET_CREATE)
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (1, 1), (1, 4))
    creation.set_virtual(space, b"source.h5", b"data", space)
    with h5py.File("in.h5", "w") as file:
        h5d.create(file.id, b"data", h5t.STD_I32LE, space, creation)
    if width == 3:
        assert "too small" in refused("join in.h5 -o out.npy")
    else:
        run("join in.h5 -o out.npy")
        assert_same(load("out.npy"), numbered(5, 4))


def test_a_short_source_behind_another_virtual_dataset_is_refused():
    virtual("middle.h5", save("source.h5", numbered(60)), (100,), np.s_[50:])
    virtual("in.h5", "middle.h5", (50,))
    assert "data in source.h5 is too small" in refused("split in.h5 -n 2")


@pytest.mark.parametrize(
    ("name", "place", "prefix"),
    [
        ("raw/source.h5", "raw/source.h5", None),
        ("/nowhere/source.h5", "source.h5", None),
        ("source.h5", "raw/source.h5", "missing:raw"),
        ("source.h5", "raw/source.h5", "${ORIGIN}/../raw"),
        ("100%%.h5", "data/100%.h5", None),
    ],
)
def test_a_virtual_source_is_found_where_hdf5_finds_it(name, place, prefix, monkeypatch):
    os.mkdir("data"), os.mkdir("raw")
    save(place, numbered(6))
    virtual("data/in.h5", name, (6,))
    if prefix:
        monkeypatch.setenv("HDF5_VDS_PREFIX", prefix)
        save("data/source.h5", -numbered(2))  # The prefix comes first.
    result = spawn("join data/in.h5 -o out.npy")
    assert result.status == 0, result.err
    assert_same(load("out.npy"), numbered(6))
    assert_same(read_by_h5py("data/in.h5"), numbered(6))
    assert spawn(f"join data/in.h5 -o {place} --force").status == 1
    assert_same(load(place), numbered(6))


def test_a_virtual_source_is_found_beside_the_target_of_a_symbolic_link():
    os.mkdir("data")
    save("data/source.h5", numbered(6))
    virtual("data/in.h5", "source.h5", (6,))
    os.symlink("data/in.h5", "in.h5")
    assert_all_same(parts_of(run("split in.h5 -n 2 --json")), np.split(numbered(6), 2))


@pytest.mark.parametrize("prefix", ["raw", "${ORIGIN}/raw"])
def test_external_storage_is_checked_in_the_folder_of_the_prefix(prefix, monkeypatch):
    os.mkdir("raw")
    external("in.h5", "values.bin")
    numbered(6).tofile("values.bin")
    (-numbered(5)).tofile("raw/values.bin")
    monkeypatch.setenv("HDF5_EXTFILE_PREFIX", prefix)
    result = spawn("join in.h5 -o out.npy")
    assert result.status == 1 and "raw/values.bin, which is missing or too short" in result.err
    os.remove("values.bin")
    (-numbered(6)).tofile("raw/values.bin")
    assert spawn("join in.h5 -o out.npy").status == 0
    assert_same(load("out.npy"), -numbered(6))


def test_external_storage_is_found_in_the_working_folder():
    os.mkdir("data")
    numbered(6).tofile("data/values.bin")
    external("data/in.h5", "data/values.bin")
    run("join data/in.h5 -o out.npy")
    assert_same(load("out.npy"), load("data/in.h5"))


@pytest.mark.parametrize("name", ["values.bin", "data/values.bin"])
def test_parts_are_made_while_external_storage_is_being_read(name, tiny_slabs):
    os.mkdir("data")
    numbered(600).tofile("data/values.bin")
    external("data/in.h5", name, 600)
    cuts = [100, 201, 303, 406, 510]
    options = "--compression gzip --chunks 4 -j 1 --json --indices"
    result = run(f"split data/in.h5 {options}", ",".join(map(str, cuts)))
    assert_all_same(parts_of(result), np.split(numbered(600), cuts))


def test_a_virtual_dataset_is_read_beside_its_source_in_the_same_file():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("base", data=numbered(6), chunks=(2,))
    virtual("in.h5", ".", (6,), member="base")
    run("join in.h5 -o out.npz -j 1")
    assert_all_same([load("out.npz"), load("out.npz", "base")], [numbered(6)] * 2)


def test_a_file_with_external_storage_is_joined_to_itself():
    numbered(6).tofile("values.bin")
    external("in.h5", "values.bin")
    run("join in.h5 in.h5 -o out.h5")
    assert_same(load("out.h5"), np.tile(numbered(6), 2))


def test_external_storage_behind_a_virtual_dataset_is_checked_where_hdf5_reads_it():
    os.mkdir("raw")
    numbered(6).tofile("raw/values.bin")
    numbered(5).tofile("values.bin")
    external("raw/source.h5", "values.bin")
    virtual("in.h5", "raw/source.h5", (6,))
    assert "in values.bin, which is missing or too short" in refused("join in.h5 -o out.npy")
    (-numbered(6)).tofile("values.bin")
    run("join in.h5 -o out.npy")
    assert_same(load("out.npy"), load("in.h5"))
