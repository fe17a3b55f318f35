""".npz archives, as NumPy and zipfile see them."""

import os
import tracemalloc
import zipfile
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.folder import work
from arraysplit_cli.errors import Refusal
from tests.formats.reading import assert_same_file
from tests.support import (
    assert_all_same,
    assert_same,
    attempt,
    left_out,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    slabs_of,
    slow_route,
)

SAVERS = pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
MEMBERS = {
    "images": np.asfortranarray(numbered(5, 3, 2, dtype=">f4")),
    "in/labels": numbered(5, dtype="U2"),
    "version": np.array(3),
}


@SAVERS
@pytest.mark.parametrize(
    "options", ["-n 2", "-n 7", "--size 1 --squeeze", "-n 2 -f hdf5", "-n 2 -f zarr"]
)
def test_members_come_back_byte_for_byte(savez, options):
    savez("in.npz", **MEMBERS)
    run(f"split in.npz {options}")
    run("verify in-parts")
    run("join in-parts -o out.npz")
    assert_same_file("out.npz", "in.npz")


@SAVERS
def test_an_inner_axis_is_cut_and_the_rest_copied(savez, tiny_slabs):
    savez("in.npz", **MEMBERS)
    result = run("split in.npz -a 1 -n 2 --json")
    assert_all_same(parts_of(result, "images"), np.array_split(MEMBERS["images"], 2, 1))
    assert_all_same(parts_of(result, "in/labels"), [MEMBERS["in/labels"]] * 2)


def test_members_that_are_no_arrays_are_copied_or_named():
    with zipfile.ZipFile(save("in.npz", numbered(4)), "a") as archive:
        archive.writestr("README", "hello")
    run("split in.npz -n 2")
    run("join in-parts -o out.npz")
    assert_same_file("out.npz", "in.npz")
    assert "--dataset '*'" in refused("join in.npz -o out.h5")
    assert "the member README" in left_out("join in.npz -o out.h5 --dataset '*'")
    run("split in.npz -n 2 -f zarr -o stores")
    assert run("verify stores --json").json["whole"]
    run("join stores -o again.npz")
    assert_same_file("again.npz", "in.npz")


@pytest.mark.parametrize(
    ("compressed", "option", "method"),
    [(False, "gzip:9", zipfile.ZIP_DEFLATED), (True, "none", zipfile.ZIP_STORED)],
)
def test_compression_can_be_chosen(compressed, option, method):
    save("in.npz", numbered(4), compressed=compressed)
    run(f"join in.npz -o out.npz --compression {option}")
    with zipfile.ZipFile("out.npz") as archive:
        assert archive.getinfo("data.npy").compress_type == method
    assert_same(load("out.npz"), numbered(4))
    assert "only --compression gzip" in refused(
        "join in.npz -o no.npz --compression zstd", status=2
    )


@pytest.mark.parametrize("compressed", [False, True])
def test_no_member_is_held_in_memory(compressed):
    values = np.repeat(numbered(32, 1, dtype="u1"), 2**20, 1)
    save("in.npz", values, compressed=compressed)
    run("split in.npz -n 2 --dry-run")
    tracemalloc.start()
    try:
        with slabs_of(2**20):
            result = run("split in.npz -n 2 -j 1 --json")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert_all_same(parts_of(result), np.split(values, 2))


def test_a_pickled_member_is_refused_and_can_be_left_out():
    np.savez("in.npz", data=numbered(4), extra=np.array([{}], object))
    assert "--exclude extra" in refused("split in.npz -n 2")
    assert_all_same(
        parts_of(run("split in.npz -n 2 --exclude extra --json")),
        [np.int32([1, 2]), np.int32([3, 4])],
    )


@pytest.mark.parametrize("compressed", [False, True])
def test_a_damaged_member_is_named(compressed):
    noise = np.random.default_rng(0).integers(0, 256, 4000, "u1")
    data = bytearray((path := Path(save("in.npz", noise, compressed=compressed))).read_bytes())
    data[2000] ^= 1
    path.write_bytes(data)
    assert "data.npy in in.npz is damaged" in refused("split in.npz -n 2")
    path.write_bytes(data[:2000])
    assert "truncated" in refused("split in.npz -n 2")


@pytest.mark.parametrize("options", ["--overlap 20", "--pad edge", ""])
def test_a_join_notices_damage_in_a_deflated_part_that_it_does_not_read_to_the_end(options):
    save("in.npy", np.random.default_rng(0).integers(0, 256, (100, 10_000), "u1"))
    run(f"split in.npy --size 70 -f npz --compression gzip {options}")
    path = Path(f"in-parts/in-0000{int('pad' in options)}.npz")
    data = bytearray(path.read_bytes())
    data[100_000] ^= 1
    path.write_bytes(data)
    assert f"{path} is damaged" in refused("join in-parts -o out.npy")


def test_only_the_share_that_publishes_reads_a_whole_member_for_its_checksum():
    size = Path(save("in.npz", values := numbered(64, 1024))).stat().st_size
    counts, small_sample = [], mock.patch.object(work, "SAMPLE_BYTES", 4096)
    for share in range(4):
        with (
            slabs_of(4096),
            slow_route(),
            small_sample,
            mock.patch("os.preadv", wraps=os.preadv) as reads,
        ):
            result = run(f"split in.npz -n 2 -f npy --task {share}/4 --json")
        counts.append(sum(len(call.args[1][0]) for call in reads.call_args_list) / size)
    assert counts == pytest.approx([0.25, 0.25, 0.25, 1.25], abs=0.05)
    assert_all_same(parts_of(result), np.split(values, 2))


def test_shares_never_publish_a_damaged_member():
    path = Path(save("in.npz", numbered(64, 1024)))
    path.write_bytes(path.read_bytes().replace(np.int32([5, 6]).tobytes(), bytes(8)))
    run("split in.npz -n 2 --task 0/2")
    result = attempt("split in.npz -n 2 --task 1/2")
    assert (result.status, list(Path("in-parts").glob("in*"))) == (1, [])
    assert "data.npy in in.npz is damaged" in result.err


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_check_whole_finds_the_damage_that_reading_an_array_would_miss(method):
    member = Path(save("one.npy", numbered(4))).read_bytes()
    with zipfile.ZipFile("in.npz", "w", method, compresslevel=0) as archive:
        archive.writestr("bad.npy", member + b"more")
        archive.writestr("good.npy", member)
    path = Path("in.npz")
    path.write_bytes(path.read_bytes().replace(numbered(4).tobytes(), bytes(16), 1))
    formats.load("npz").check_whole("in.npz", ["good"])
    with pytest.raises(Refusal, match=r"bad\.npy in in\.npz is damaged"):
        formats.load("npz").check_whole("in.npz", ["good", "bad"])


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_arrays_of_one_form_each_keep_their_own_values(suffix):
    arrays = {
        f"ä{n}": (np.arange(7 * (1 + n % 2)) + 20 * n)
        .reshape(7, -1)
        .astype(("<i4", ">f4")[n % 3 % 2])
        for n in range(12)
    }
    np.savez("in.npz", **arrays)
    run(f"join in.npz -o source{suffix}")
    run(f"split source{suffix} -n 3 -o out")
    for number in range(3):
        path = f"out/source-{number:05}{suffix}"
        with np.load(path) if suffix == ".npz" else h5py.File(path) as part:
            for name, values in arrays.items():
                expected = np.array_split(values, 3)[number]
                np.testing.assert_array_equal(part[name], expected, strict=True)
