"""Files of safetensors and their indexes: what is read, what is written and what is refused."""

import json
import os
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors

import arraysplit_cli
from tests.forks import fork
from tests.formats.checkpoints import (
    METADATA,
    assert_same_tensors,
    metadata_of,
    model,
    read,
    read_shards,
    write,
    write_shards,
)
from tests.support import assert_same, left_out, load, numbered, refused, run, save

MODEL = model()
FOUR = '{"dtype": "I8", "shape": [4], "data_offsets": [0, 4]}'


def with_header(text, data=bytes(4)):
    return len(text.encode()).to_bytes(8, "little") + text.encode() + data


def test_a_file_has_the_bytes_that_the_library_gives_it():
    write("in.safetensors", MODEL, {"format": "é"})
    report = run("convert in.safetensors -o out.safetensors --json").json
    assert Path("out.safetensors").read_bytes() == Path("in.safetensors").read_bytes()
    assert report["routes"]["bytes"] == report["bytes"] and not report["left_out"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ((2**60).to_bytes(8, "little") + b'{"a": 1}', "its header needs 1,152,921"),
        (b"\x02\0\0", "has no safetensors header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (with_header(f'{{"a": {FOUR}'), "damaged header"),
        (with_header('{"a": ' + "[" * 10**5), "damaged header"),
        (with_header(f'{{"a": {FOUR}, "a": {FOUR}}}'), "the key 'a' twice"),
        (with_header(f'{{"a": {FOUR}, "b": {FOUR}}}'), "'a' and 'b' overlap"),
        (with_header(f'{{"a": {FOUR.replace("0, 4", "2, 6")}}}', bytes(6)), "2 bytes before 'a'"),
        (with_header(f'{{"a": {FOUR.replace("0, 4", "4, 0")}}}'), "no valid data_offsets"),
        (with_header(f'{{"a": {FOUR.replace("I8", "F32")}}}'), "do not fit [4] of F32"),
        (with_header(f'{{"a": {FOUR.replace("[4]", "[-2, -2]")}}}'), "no valid shape"),
        (with_header(f'{{"a": {FOUR}, "__metadata__": {{"n": 1}}}}'), "else than text"),
        (with_header(f'{{"a": {FOUR}}}', bytes(3)), "is truncated: its tensors need"),
        (with_header(f'{{"a": {FOUR}}}', bytes(9)), "5 bytes follow its last tensor"),
        (with_header(f'{{"a": {FOUR.replace("I8", "Q3")}}}'), "--exclude a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_gets_one_line(content, said):
    Path("in.safetensors").write_bytes(content)
    (line,) = refused("split in.safetensors -n 1").splitlines()
    assert "in.safetensors" in line and said in line and "--dtype" not in line


def test_the_content_tells_the_format():
    # This length spells the signature of a zip archive.
    Path("blob").write_bytes(with_header(f'{{"a": {FOUR}}}'.ljust(0x4B50)))
    assert arraysplit_cli.open("blob").shape == (4,)
    assert "is safetensors" in refused("split blob -n 1 --dtype u1", status=2)
    np.array([5, 0x227B, 1, 2]).tofile("tokens.bin")
    run("split tokens.bin --dtype i8 -n 2")


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"mask": "../other.safetensors"}, "would leave its folder"),
        ({"mask": "/other.safetensors"}, "would leave its folder"),
        ({"mask": "link.safetensors"}, "Add --follow"),
        ({"mask": "absent.safetensors"}, "cannot read in/absent.safetensors"),
        ({"more": "model-00001-of-00003.safetensors"}, "lists more in in/model-00001"),
        ({"mask": None}, "holds mask, which in/model.safetensors.index.json does not list"),
        ({"mask": 3}, "damaged index"),
    ],
)
def test_an_index_must_agree_with_its_shards(edit, said):
    index = Path(write_shards("in", MODEL))
    os.symlink(f"../{write('other.safetensors', MODEL)}", "in/link.safetensors")
    homes = json.loads(index.read_text())["weight_map"] | edit
    index.write_text(json.dumps({"weight_map": {name: s for name, s in homes.items() if s}}))
    (line,) = refused(f"convert {index} -o out.safetensors").splitlines()
    assert said in line


def test_a_snapshot_in_the_cache_of_hugging_face_is_a_source():
    write_shards(snapshot := "hub/models--lab--tiny/snapshots/abc", MODEL)
    os.makedirs("hub/blobs"), os.makedirs("hub/models--lab--tiny/blobs")
    for number, name in enumerate(os.listdir(snapshot)):
        blob = f"hub/models--lab--tiny/blobs/{number}"
        os.rename(f"{snapshot}/{name}", blob if name.endswith("json") else f"hub/blobs/{number}")
        os.symlink(f"../../blobs/{number}", f"{snapshot}/{name}")
        if not name.endswith("json"):
            os.symlink(f"../../blobs/{number}", blob)
    run(f"split {snapshot} -n 2")
    assert_same_tensors(read_shards("model-parts"), MODEL)
    run("verify model-parts")
    assert_same(
        arraysplit_cli.open(snapshot)["h.2.weight"][2:, [4, 1]], MODEL["h.2.weight"][2:, [4, 1]]
    )
    os.mkdir("gift")
    os.symlink(f"../{write('private.safetensors', MODEL)}", "gift/model.safetensors")
    assert "--follow" in refused("convert gift -o out.safetensors")
    run("convert gift -o gift/out.safetensors --follow .")


def test_the_metadata_of_shards_and_of_their_index_is_kept():
    count = sum(tensor.size for tensor in MODEL.values())
    index = write_shards("in", MODEL, total_parameters=count, step=[7])
    for source, folder in ((f"{index} --exclude mask", "two"), ("two", "again")):
        run(f"split {source} -n 2 --cast f4 -o {folder}")
        found = json.loads(Path(folder, "model.safetensors.index.json").read_text())["metadata"]
        assert (found["step"], found["total_parameters"]) == ([7], count - 3)
        assert metadata_of(f"{folder}/model-00002-of-00002.safetensors") == METADATA
        read_shards(folder), run(f"verify {folder}")
    run("join again -o one.safetensors")
    assert metadata_of("one.safetensors") == METADATA | {"step": "[7]"}
    write(shard := "two/model-00001-of-00002.safetensors", read(shard), {"format": "tf"})
    assert "the metadata format is not" in refused("verify two")
    assert "the metadata format" in left_out("join two/*.safetensors -o mixed.safetensors")


@pytest.mark.parametrize("suffix", [".h5", ".zarr", ".npz"])
def test_a_checkpoint_goes_to_another_format_and_back(suffix):
    run(f"convert {write_shards('in', MODEL)} --cast float32 -o out{suffix}")
    floats = {name: t.astype("f4") for name, t in MODEL.items() if t.dtype.kind not in "bi"}
    assert_same_tensors({name: load(f"out{suffix}", name) for name in MODEL}, MODEL | floats)
    run(f"convert out{suffix} -o back.safetensors")
    assert_same_tensors(read("back.safetensors"), MODEL | floats)
    assert metadata_of("back.safetensors") == (None if suffix == ".npz" else METADATA)
    run(f"verify back.safetensors --source out{suffix}")
    run(f"split in -n 3 --cast f4 -f {suffix[1:].replace('h5', 'hdf5')} -o parts")
    run("verify parts"), run("join parts -o joined.safetensors")
    assert_same_tensors(read("joined.safetensors"), MODEL | floats)
    assert metadata_of("joined.safetensors") == METADATA


def test_other_arrays_become_tensors_or_are_refused():
    run(
        f"convert {save('in.npy', np.asfortranarray(numbered(4, 3, dtype='>i4')))} -o a.safetensors"
    )
    assert_same_tensors(read("a.safetensors"), {"data": numbered(4, 3)})
    with h5py.File("in.h5", "w") as file:
        file["x"], file["names"] = np.array([2, 4], "i2"), [b"a", b"b"]
        file["x"].attrs["scale_factor"], file.attrs["epoch"] = np.float32(0.5), 3
    line = "convert in.h5 -o b.safetensors"
    assert "--exclude names" in refused(line)
    run(f"{line} --exclude names")
    assert_same_tensors(read("b.safetensors"), {"x": np.array([1, 2], "f4")})
    assert metadata_of("b.safetensors") == {"epoch": "3"}
    line = f"convert {save('c.npy', [1j])} -o c.safetensors"
    assert "--cast complex64" in refused(line)
    run(f"{line} --cast complex64")


@pytest.mark.parametrize(
    "names", [["/a", "b"], ["a//b", "b"], ["../a", "b"], ["a", "a/b"], ["", "b"]]
)
def test_any_text_is_a_name(names):
    write("model.safetensors", tensors := {name: numbered(n + 2) for n, name in enumerate(names)})
    run("split model.safetensors -n 2"), run("verify model-parts")
    assert_same_tensors(read_shards("model-parts"), tensors)
    run("join model-parts -o back.safetensors")
    assert_same_tensors(read("back.safetensors"), tensors)
    for suffix in (".h5", ".zarr"):
        assert "cannot hold the name" in refused(f"convert model-parts -o out{suffix}", status=2)


def test_pairs_of_four_bits_pass_through():
    text = '{"w":{"dtype":"F4","shape":[2,4],"data_offsets":[0,4]}}'
    Path("in.safetensors").write_bytes(with_header(text, b"abcd"))
    run("split in.safetensors -n 2 --axis 1")
    ((_, found),) = safetensors.deserialize(Path("in-parts/in-00001.safetensors").read_bytes())
    assert (found["dtype"], found["shape"], bytes(found["data"])) == ("F4", [2, 2], b"bd")
    assert "cannot move" in refused("convert in.safetensors --transpose 1,0 -o out.safetensors")


def test_an_index_may_list_more_shards_than_can_be_open():
    write("model.safetensors", tensors := {f"t{n}": numbered(3) + n for n in range(150)})
    run("split model.safetensors --size 1")
    line = "join model-parts/model.safetensors.index.json -o out.safetensors"
    assert fork(line, limits={resource.RLIMIT_NOFILE: 64}).status == 0
    assert_same_tensors(read("out.safetensors"), tensors)


def test_info_shows_the_tensors_of_all_layers_in_one_line():
    layers = {f"h.{n}.{kind}": numbered(2, 3) for n in range(100) for kind in ("k", "q")}
    write_shards(
        "in", layers | {"h.3.extra": numbered(2), "h.7.extra": numbered(2), "a/b": numbered(1)}
    )
    head, *lines = run("info in").out.replace("└", "├").split("├")
    assert "safetensors in 3 shards, 203 arrays, 1,205 elements" in " ".join(head.split())
    assert [line.split()[1] for line in lines] == [
        "a/b",
        "h.{0..99}.k",
        "h.{0..99}.q",
        "h.{3,7}.extra",
    ]
    assert "(2, 3)  int32  100 x 24 B" in lines[1]
    assert len(run("info in --json").json["files"][0]["arrays"]) == 203
