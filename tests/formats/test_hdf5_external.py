"""Arrays whose values lie in other files: virtual datasets, external storage and external links."""

import os
import shutil
import subprocess
import sys
from contextlib import chdir

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    attempt,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    spawn,
)

FRAMES = numbered(4, 3)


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
    follow = "" if prefix or place.startswith("data") else "--follow ."
    result = spawn(f"join data/in.h5 -o out.npy {follow}")
    assert result.status == 0, result.err
    assert_same(load("out.npy"), numbered(6))
    assert_same(read_by_h5py("data/in.h5"), numbered(6))
    assert spawn(f"join data/in.h5 -o {place} --force {follow}").status == 1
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


def master(path, frames, target="frames.h5", **storage):
    """Write four angles, and a link to their frames in another file."""
    with h5py.File(os.path.join(os.path.dirname(path), target), "w") as file:
        file.create_dataset("entry/data", data=frames, **storage).attrs["units"] = "counts"
    with h5py.File(path, "w") as file:
        file["omega"] = numbered(4, dtype="f4")
        file["frames"] = h5py.ExternalLink(target, "/entry/data")
        file["alias"] = h5py.SoftLink("/frames")


@pytest.mark.parametrize("storage", [{}, {"chunks": (1, 3), "compression": "gzip"}])
def test_an_array_behind_a_link_is_cut_and_joined(storage):
    os.mkdir("data")
    master("data/in.h5", FRAMES, **storage)
    result = run("split data/in.h5 -n 2 --json")
    assert result.json["routes"]["values"] == 0 or not storage
    run("verify in-parts")
    shutil.rmtree("data")
    assert_all_same(parts_of(result, "alias"), np.split(FRAMES, 2))
    run("join in-parts -o out.h5")
    with h5py.File("out.h5") as file:
        assert_same(file["frames"], FRAMES)
        assert file["frames"].attrs["units"] == "counts"
        assert file["frames"].compression == storage.get("compression")


def test_two_files_with_links_are_joined_and_converted():
    master("a.h5", FRAMES, "first.h5")
    master("b.h5", -FRAMES, "second.h5")
    for output in ("out.h5", "out.zarr"):
        run(f"join a.h5 b.h5 -o {output}")
        assert_same(load(output, "frames"), np.concatenate([FRAMES, -FRAMES]))
        assert len(load(output, "omega")) == 8


def test_the_file_behind_a_link_is_a_source():
    master("in.h5", FRAMES)
    with h5py.File("outer.h5", "w") as file:
        file["frames"] = h5py.ExternalLink("in.h5", "/frames")
    for name in ("frames.h5", "in.h5"):
        assert name in refused(f"pad outer.h5 --width 1 -o {name} --force")
    run("split in.h5 -n 2")
    with h5py.File("frames.h5", "a") as file:
        file["entry/data"][3] = 0
    assert "differs from the source" in attempt("verify in-parts").err
    refused("split in.h5 -n 2 --resume")


def test_an_array_behind_a_link_can_be_left_out():
    master("in.h5", FRAMES)
    run("split in.h5 -n 2 --exclude frames")
    with h5py.File("in-parts/in-00000.h5") as file:
        assert list(file) == ["omega"]


def test_a_group_behind_a_link_keeps_its_own_links_scales_and_references():
    with h5py.File("other.h5", "w") as file:
        group = file.create_group("detector")
        group.attrs["model"] = "x"
        group["frames"], group["time"], file["dark"] = FRAMES, numbered(4), -FRAMES
        group["time"].make_scale("time")
        group["frames"].dims[0].attach_scale(group["time"])
        group["frames"].attrs["clock"] = group["time"].ref
        group["same"], group["dark"] = h5py.SoftLink("/detector/frames"), h5py.SoftLink("/dark")
        group["back"] = h5py.ExternalLink("in.h5", "/")
    with h5py.File("in.h5", "w") as file:
        file["camera"] = h5py.ExternalLink("other.h5", "/detector")
        file["omega"] = numbered(4)
    run("split in.h5 -n 2")
    os.remove("other.h5")
    with h5py.File("in-parts/in-00001.h5") as file:
        group = file["camera"]
        assert group.attrs["model"] == "x" and group["same"] == group["frames"]
        assert group["frames"].dims[0][0] == file[group["frames"].attrs["clock"]] == group["time"]
        assert_all_same([group["frames"], group["dark"]], [FRAMES[2:], -FRAMES[2:]])
        assert group["back/omega"] == file["omega"]


def test_a_reference_that_leaves_what_a_link_leads_to_is_refused():
    master("in.h5", FRAMES)
    with h5py.File("frames.h5", "a") as file:
        file["entry/data"].attrs["parent"] = file["entry"].ref
    assert "frames.h5 refers to an object" in refused("split in.h5 -n 2")


def test_a_netcdf_variable_behind_a_link_brings_no_dimension_numbers():
    netCDF4 = pytest.importorskip("netCDF4")
    for path, name, dims in (("in.nc", "own", "xy"), ("other.nc", "far", "yx")):
        with netCDF4.Dataset(path, "w") as file:
            for dim in dims:
                file.createDimension(dim, {"x": 4, "y": 3}[dim])
            file.createVariable(name, "i4", ("x", "y"))[:] = FRAMES
    with h5py.File("in.nc", "a") as file:
        file["far"] = h5py.ExternalLink("other.nc", "/far")
    run("split in.nc -n 2")
    with netCDF4.Dataset("in-parts/in-00001.nc") as file:
        assert_all_same([file["own"][:], file["far"][:]], [FRAMES[2:]] * 2)


def test_a_link_to_a_missing_file_is_kept_with_a_warning_and_one_to_a_damaged_file_is_refused():
    master("in.h5", FRAMES)
    os.truncate("frames.h5", 1000)
    assert "frames.h5: truncated" in refused("split in.h5 -n 2")
    run("split in.h5 -n 2 --exclude frames -o rest")
    os.remove("frames.h5")
    assert "/entry/data in frames.h5, which is missing" in run("split in.h5 -n 2").err
    with h5py.File("in-parts/in-00000.h5") as file:
        assert file.get("frames", getlink=True).filename == "frames.h5"


@pytest.fixture
def released_parts():
    """Version 0.1 kept a link in each part, and its manifest lists only the angles."""
    shutil.copytree(ROOT / "tests/kept/links-0.1", "data")


def test_released_parts_with_a_link_verify_and_join(released_parts):
    assert run("verify data/parts --json").json["compared_with"] == "source"
    run("verify data/parts --checksums")
    run("join data/parts -o data/out.h5")
    assert_same(load("data/out.h5", "omega"), numbered(4, dtype="f4"))
    assert_same(load("data/out.h5", "frames"), FRAMES)


@pytest.mark.parametrize("options", ["-d omega", ""])
def test_a_link_that_is_kept_resolves_from_the_output(released_parts, options):
    os.mkdir("elsewhere")
    with chdir("data"):  # The parts' links resolve from this folder only.
        run("verify parts")
        warned = run(f"join parts -o ../elsewhere/out.h5 {options}").err
    assert warned.count("frames, which the parts only link to") == 1
    assert_same(load("elsewhere/out.h5", "frames"), FRAMES)
    with h5py.File("elsewhere/out.h5") as file:
        assert isinstance(file.get("frames", getlink=True), h5py.ExternalLink)


@pytest.mark.parametrize("output", ["out.h5", "out.zarr", "out.npy"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_released_parts_join_whatever_lies_behind_their_link(released_parts, output, is_damaged):
    shutil.copy("data/frames.h5", "data/parts")
    if is_damaged:
        os.truncate("data/parts/frames.h5", 1000)
    assert "frames, which the parts only link to" in run(f"join data/parts -o {output}").err
    joined = load(output) if output == "out.npy" else load(output, "omega")
    assert_same(joined, numbered(4, dtype="f4"))
