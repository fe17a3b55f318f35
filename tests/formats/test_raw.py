import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_all_same, assert_same, load, numbered, refused, run, save

TOKENS = numbered(50, dtype="u2")
VECTORS = numbered(10, 6, dtype="f4")


def read_parts(result, dtype):
    return [np.fromfile(part["path"], dtype) for part in result.json["parts"]]


def test_tokens_are_cut_into_context_windows():
    TOKENS.tofile("train.tok")
    result = run("split train.tok --dtype uint16 --size 8 --overlap 0:1 --drop-last --json")
    assert_all_same(read_parts(result, "u2"), [TOKENS[i : i + 9] for i in range(0, 48, 8)])
    assert result.json["parts"][0]["path"] == "train-parts/train-00000.tok"
    run("verify train-parts")
    run("join train-parts -o back.bin")
    assert_same(np.fromfile("back.bin", "u2"), TOKENS[:49])
    assert run("join train-parts -o back.bin --resume --json").json["status"] == "already complete"


@pytest.mark.parametrize("options", ["-n 3", "-n 3 --shuffle --checksum", "-n 3 -a 1"])
def test_vectors_after_a_header_are_split_and_joined(options, tiny_slabs):
    Path("v.fbin").write_bytes(b"12345678" + VECTORS.tobytes())
    result = run(f"split v.fbin --dtype f4 --shape -1,6 --offset 8 {options} --json")
    assert not result.json["warnings"]
    order = np.random.RandomState(0).permutation(10) if "shuffle" in options else slice(None)
    expected = np.array_split(VECTORS[order], 3, int("-a" in options))
    assert_all_same(read_parts(result, "f4"), [part.ravel() for part in expected])
    run("verify v-parts")
    run("join v-parts -o back.fbin")
    assert Path("back.fbin").read_bytes() == Path("v.fbin").read_bytes()
    run("join v-parts -o back.npy")
    assert_same(load("back.npy"), VECTORS)
    run("verify back.npy --source v.fbin --dtype f4 --shape -1,6 --offset 8")


@pytest.mark.parametrize("offset", ["0", "0B", "0KiB"])
def test_an_offset_may_be_zero(offset):
    numbered(6).tofile("in.bin")
    run(f"join in.bin --dtype i4 --offset {offset} -o out.npy")
    assert_same(load("out.npy"), numbered(6))


def test_another_format_becomes_raw_in_row_major_order():
    save("v.npy", np.asfortranarray(VECTORS))
    assert "is npy, though" in run("join v.npy -f npy -o kept.bin").err
    assert_same(np.load("kept.bin"), VECTORS)
    assert not run("join v.npy -o v.bin --json").json["warnings"]
    assert Path("v.bin").read_bytes() == VECTORS.tobytes()
    run("split v.npy -n 2 -f raw -o out")
    os.truncate("out/v-00001.bin", 100)
    assert "v-00001.bin has 100 bytes" in refused("join out -o back.npy")


def test_raw_files_are_joined_resharded_padded_and_described():
    TOKENS[:20].tofile("a0.bin")
    TOKENS[20:].tofile("a1.bin")
    run("join a0.bin a1.bin --dtype u2 --cast u4 -o all.zarr")
    assert_same(load("all.zarr"), TOKENS.astype("u4"))
    result = run("split a0.bin a1.bin --concat --dtype u2 --max-bytes 40 --json")
    assert_all_same(read_parts(result, "u2"), np.split(TOKENS, [20, 40]))
    run("verify a-parts")
    run("pad a0.bin --dtype u2 --width 1 -o padded.bin")
    assert_same(np.fromfile("padded.bin", "u2"), np.pad(TOKENS[:20], 1))
    (described,) = run("info a1.bin --dtype u2 --shape -1,5 --json").json["files"]
    assert (described["format"], described["arrays"][0]["shape"]) == ("raw", [6, 5])


def test_shares_and_resume_know_the_dtype():
    TOKENS.tofile("t.bin")
    for share in range(2):
        run(f"split t.bin --dtype u2 -n 3 -f npy --task {share}/2")
    assert_same(load("t-parts/t-00000.npy"), TOKENS[:17])
    run("split t.bin --dtype u2 -n 3 -f hdf5 -o h5")
    assert "not what this job makes" in refused(
        "split t.bin --dtype i2 -n 3 -f hdf5 -o h5 --resume"
    )


@pytest.mark.parametrize(
    ("options", "message", "status"),
    [
        ("", "describe it with --dtype", 1),
        ("--dtype f8", "100 bytes, which is no multiple of the 8 of an element", 1),
        ("--dtype u2 --shape -1,7", "no multiple of the 14 of a row", 1),
        ("--dtype u2 --shape 7,7", "(7, 7) of uint16 takes 98", 1),
        ("--dtype u2 --offset 101", "--offset is 101", 1),
        ("--shape -1,5", "need its --dtype", 2),
        ("--dtype u2 --shape -1,-1", "only one -1", 2),
        ("--dtype O", "fixed size", 2),
    ],
)
def test_a_description_that_does_not_fit_is_refused(options, message, status):
    TOKENS.tofile("t.bin")
    assert message in refused(f"split t.bin -n 2 {options}", status=status)
