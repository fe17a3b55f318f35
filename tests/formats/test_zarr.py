"""Zarr groups, types and conventions, as the zarr library sees them."""

import json
import os
import shutil
import stat
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from tests.formats.reading import assert_same_file, facts_of
from tests.support import (
    assert_all_same,
    assert_same,
    left_out,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
)

VERSIONS = pytest.mark.parametrize("version", [2, 3])
WORDS = np.array(["a", "", "é€", "long " * 99, "e"], object)


def nested_group(version):
    root = zarr.open_group("in.zarr", mode="w", zarr_format=version, attributes={"a": {"b": [1]}})
    inner = root.create_group("inner", attributes={"none": None})
    root.create_group("empty")
    named = {"dimension_names": ["row", None]} if version == 3 else {"order": "F"}
    array = inner.create_array(
        "data", shape=(5, 3), dtype="i2", chunks=(2, 2), fill_value=7, **named
    )
    array[:2], array.attrs["units"] = numbered(2, 3), "m"
    root.create_array("scalar", shape=(), dtype="f8")[...] = 2.5
    root.create_array("labels", shape=(5,), dtype="u1", compressors=None)[...] = numbered(5)
    zarr.consolidate_metadata("in.zarr")


@VERSIONS
@pytest.mark.parametrize(
    "options",
    ["-n 2", "-n 2 -f hdf5", "-n 2 -f npz", "-n 2 --zarr-format 2", "--size 1 --squeeze"],
)
def test_join_restores_a_group_whatever_the_parts_were(version, options):
    nested_group(version)
    run(f"split in.zarr {options}")
    run("verify in-parts")
    run("join in-parts -o out.zarr")
    assert_same_file("out.zarr", "in.zarr")


@VERSIONS
def test_consolidated_metadata_is_written_afresh_and_never_trusted(version):
    nested_group(version)
    for name, shape in (("labels", (4,)), ("inner/data", (4, 3))):
        zarr.open_array(f"in.zarr/{name}").resize(shape)
    run("split in.zarr -n 2")
    part = zarr.open_consolidated("in-parts/in-00001.zarr", mode="r")
    assert (part["labels"][...].tolist(), part["inner"]["data"].shape) == ([3, 4], (2, 3))


@VERSIONS
@pytest.mark.parametrize("prefix", [".", "in.zarr"])
def test_a_zipped_store_is_a_source(version, prefix):
    nested_group(version)
    shutil.make_archive("packed.zarr", "zip", "in.zarr" if prefix == "." else ".", prefix)
    run("split packed.zarr.zip -n 2")
    run("join packed-parts -o out.zarr")
    assert_same_file("out.zarr", "in.zarr")


@VERSIONS
def test_strings_pass_between_hdf5_and_zarr(version):
    save("in.h5", WORDS.astype(h5py.string_dtype()), chunks=(2,), compression="gzip")
    result = run(f"split in.h5 -n 2 --zarr-format {version} --json")
    assert_all_same(parts_of(result), np.array_split(WORDS, 2))
    run("join -o out.h5", *(part["path"] for part in result.json["parts"]))
    with h5py.File("out.h5") as file:
        assert file["data"].asstr()[...].tolist() == WORDS.tolist()


def test_strings_that_the_other_format_cannot_hold_are_refused():
    save("in.h5", np.array([b"\xff"], h5py.string_dtype("ascii")))
    assert "not UTF-8" in refused("join in.h5 -o out.zarr")
    save("in.zarr", np.array(["a\0b"], object), dtype=str)
    assert "NULL" in refused("join in.zarr -o out.h5")


@VERSIONS
@pytest.mark.parametrize("dtype", ["?", ">i4", "f2", "c16", "S3", "U3", "M8[ms]", "m8[D]", "i2,f4"])
def test_types_are_written_as_the_library_reads_them(dtype, version):
    values = numbered(5, dtype=dtype)
    result = run(f"split {save('in.npy', values)} -n 2 --zarr-format {version} --json")
    assert_all_same(parts_of(result), np.array_split(values, 2))


def test_a_big_endian_field_is_kept_out_of_zarr_3():
    values = numbered(3, dtype=">i4,<f4")
    assert "--zarr-format 2" in refused(f"join {save('in.npy', values)} -o out.zarr")
    run("join in.npy -o out.zarr --zarr-format 2")
    assert_same(load("out.zarr"), values)


def test_values_that_only_resemble_the_fill_value_are_stored():
    payloads = np.array([0x7FC00001, 0x7FC00002, 0xFFC00000, 0x7FC00000], "u4").view("f4")
    zeros = np.full(4, complex(-0.0, -0.0))
    for name, values, fill in (("nan", payloads, np.nan), ("zero", zeros, 0)):
        save(f"{name}.zarr", values, chunks=(2,), fill_value=fill)
        parts = parts_of(run(f"split {name}.zarr --indices 1 --json"))
        assert_all_same(parts, np.split(values, [1]))


def test_a_part_hides_none_of_its_neighbours_data():
    run(f"split {save('in.zarr', numbered(8), chunks=(4,))} --indices 2")
    part = zarr.open_array("in-parts/in-00000.zarr")
    part.resize((4,))
    assert part[...].tolist() == [1, 2, 0, 0]


def test_absent_chunks_stay_absent_and_read_as_the_fill_value():
    zarr.create_array("in.zarr", shape=(8,), chunks=(2,), dtype="i4", fill_value=7)[:2] = 1
    parts = parts_of(run("split in.zarr --indices 5 --json"))
    assert [part.tolist() for part in parts] == [[1, 1, 7, 7, 7], [7, 7, 7]]
    assert os.listdir("in-parts/in-00001.zarr") == ["zarr.json"]


def test_a_nested_store_that_does_not_say_so_is_not_read_as_fill():
    encoding = {"name": "v2", "separator": "/"}
    path = Path(
        save("in.zarr", numbered(2, 2), zarr_format=2, chunk_key_encoding=encoding), ".zarray"
    )
    document = json.loads(path.read_text())
    del document["dimension_separator"]
    path.write_text(json.dumps(document))
    run("join in.zarr -o out.npy")
    assert_same(load("out.npy"), numbered(2, 2))


def test_attributes_that_json_cannot_hold_are_named():
    with h5py.File(save("in.h5", numbered(2)), "a") as file:
        file["data"].attrs.update(top=np.inf, phase=1j, pair=np.array([1, 2], "f4"))
    words = left_out("join in.h5 -o out.zarr")
    assert "type of the attribute top of data" in words and "the attribute phase" in words
    assert json.loads(facts_of("out.zarr")["data", "attributes"]) == {
        "top": "Infinity",
        "pair": [1, 2],
    }


def test_a_mistyped_source_is_not_created_and_a_strangers_folder_not_replaced():
    assert "No such file" in refused("split typo.zarr -n 2")
    os.mkdir("out.zarr")
    Path("out.zarr/thesis.tex").write_text("mine")
    assert "out.zarr" in refused(f"join {save('in.npy', numbered(2))} -o out.zarr --force")


def test_groups_past_the_depth_limit_are_refused():
    for depth in range(120):
        (folder := Path("in.zarr", *"g" * depth)).mkdir()
        (folder / ".zgroup").write_text('{"zarr_format": 2}')
    assert "deeper than the limit, 100" in refused("split in.zarr -n 2")


def test_a_separator_that_zarr_does_not_have_is_refused():
    save("in.zarr", numbered(4, 4), chunks=(2, 2), zarr_format=2)
    path = Path("in.zarr/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"dimension_separator": "%"}))
    assert "'%' is no separator" in refused("split in.zarr -n 2")


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def move_behind_a_link(path):
    os.rename(path, "elsewhere")
    os.symlink(os.path.abspath("elsewhere"), path)


@pytest.mark.parametrize("storage", [{}, {"shards": (2, 2, 2)}], ids=["chunks", "shards"])
@pytest.mark.parametrize("key", ["c", "c/1", "c/1/0", "c/1/0/0"])
def test_a_dangling_link_among_the_chunks_is_not_read_as_fill(key, storage):
    save("in.zarr", numbered(4, 2, 2), chunks=(2, 2, 2), **storage)
    move_behind_a_link(f"in.zarr/{key}")
    run("join in.zarr -o linked.npy")
    assert_same(load("linked.npy"), numbered(4, 2, 2))
    os.rename("elsewhere", "gone")
    for command in ("split in.zarr -n 2", "join in.zarr -o out.npy"):
        assert f"in.zarr/{key}: it is a link" in refused(command)


def test_a_dangling_link_shows_that_a_store_is_nested():
    encoding = {"name": "v2", "separator": "/"}
    save("in.zarr", numbered(2, 2), zarr_format=2, chunk_key_encoding=encoding)
    edit("in.zarr/.zarray", dimension_separator=None)
    move_behind_a_link("in.zarr/0")
    os.rename("elsewhere", "gone")
    assert "in.zarr/0: it is a link" in refused("join in.zarr -o out.npy")


@VERSIONS
@pytest.mark.parametrize("member", ["labels", "inner", "inner/data"])
def test_a_dangling_member_of_a_group_is_refused_and_can_be_left_out(version, member):
    nested_group(version)
    move_behind_a_link(f"in.zarr/{member}")
    os.rename("elsewhere", "gone")
    message = refused("split in.zarr -n 2")
    assert "in.zarr" in message and member in message and "target is missing" in message
    run(f"split in.zarr -n 2 --exclude {member}")


def test_a_link_in_a_zipped_store_is_not_read_as_fill():
    save("in.zarr", numbered(2, 2))
    link = zipfile.ZipInfo("c")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write("in.zarr/zarr.json", "zarr.json")
        archive.writestr(link, "../elsewhere")
    assert "c in in.zip is a link" in refused("join in.zip -o out.npy")


@pytest.mark.parametrize("node", [".", "inner", "inner/data"])
@pytest.mark.parametrize("value", [1, {"name": "x"}, {"must_understand": True}])
def test_an_unknown_key_is_refused_unless_it_says_that_it_may_be_ignored(node, value):
    nested_group(3)
    edit(f"in.zarr/{node}/zarr.json", offset=value)
    message = refused("split in.zarr -n 2")
    assert "in.zarr" in message and "unknown key 'offset'" in message
    edit(f"in.zarr/{node}/zarr.json", offset={"must_understand": False})
    run("split in.zarr -n 2")


@pytest.mark.parametrize(
    ("version", "change", "reason"),
    [
        (3, {"zarr_format": 4}, "zarr_format is 4"),
        (3, {"codecs": [{"name": "bytes", "configuration": {"endian": "BIG"}}]}, "endian 'BIG'"),
        (2, {"order": "f"}, "'f' is no order"),
    ],
)
def test_a_setting_that_is_not_understood_is_not_taken_for_the_default(version, change, reason):
    save("in.zarr", numbered(2, 2), zarr_format=version, compressors=None)
    edit("in.zarr/zarr.json" if version == 3 else "in.zarr/.zarray", **change)
    assert reason in refused("join in.zarr -o out.npy")


@VERSIONS
def test_zarr_opens_the_consolidated_metadata_of_nested_groups(version):
    names = ["a/u", "b/v", "b/y/q", "a/x/p", "a.b/w", "b/z"]
    with h5py.File("in.h5", "w") as file:
        for name in names:
            file.create_dataset(name, data=numbered(2)).dims[0].label = "row"
    run(f"join in.h5 -o out.zarr --zarr-format {version}")
    root = zarr.open_consolidated("out.zarr", mode="r")
    assert [root[name][...].tolist() for name in names] == [[1, 2]] * len(names)


@pytest.mark.parametrize("version", [2, 3])
def test_no_member_is_replaced_behind_the_consolidated_metadata_of_its_store(version):
    for name in ("listed.zarr", "plain.zarr"):
        zarr.create_array(name, name="a", data=numbered(2, 3), zarr_format=version)
    zarr.consolidate_metadata("listed.zarr")
    line = f"convert {save('in.npy', numbered(5, 3))} -f zarr --zarr-format {version} -o"
    assert "consolidated metadata" in refused(f"{line} listed.zarr/a --force")
    run(f"{line} plain.zarr/a --force")
    shutil.rmtree("listed.zarr/a")
    run(f"{line} listed.zarr/a")
    zarr.consolidate_metadata("listed.zarr")
    for name in ("listed.zarr", "plain.zarr"):
        assert_same(zarr.open_group(name)["a"][...], numbered(5, 3))
