"""join compares the checksums that a split recorded."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.formats.chunked import CodedArray
from tests.support import SUFFIXES, assert_same, load, numbered, refused, run, save

VALUES = numbered(12, 4)


def swap(suffix):
    first, second = (f"in-parts/in-0000{n}{suffix}" for n in (0, 2))
    for old, new in ((first, "spare"), (second, first), ("spare", second)):
        os.rename(old, new)


@pytest.mark.parametrize("suffix", SUFFIXES.values())
def test_swapped_parts_are_named(suffix):
    chunks = {"chunks": (2, 4)} if suffix in (".h5", ".zarr") else {}
    run(f"split {save(f'in{suffix}', VALUES, **chunks)} -n 3 --checksum")
    assert not run(f"join in-parts -o good{suffix} --check --json").json["warnings"]
    swap(suffix)
    assert f"in-00000{suffix}: " in refused(f"join in-parts -o out{suffix}")
    listed = sorted(Path("in-parts").glob(f"*{suffix}"))
    assert f"in-00002{suffix}: " in refused(f"join -o out{suffix}", *listed[1:])
    assert f"in-00002{suffix}: " in refused("split --concat -n 2 -o new", *listed[1:])
    run(f"join in-parts -o out{suffix} --no-check")
    assert_same(load(f"out{suffix}"), np.vstack(np.split(VALUES, 3)[::-1]))
    assert "checksum" in refused(f"join in-parts -o out{suffix} --check --resume")


def test_a_flipped_bit_in_an_overlap_or_a_grid_is_named():
    run(f"split {save('in.npy', VALUES)} -n 2,2 -a 0,1 --overlap 1 --pad edge --checksum")
    data = bytearray((part := Path("in-parts/in-00002.npy")).read_bytes())
    data[-1] ^= 1
    part.write_bytes(data)
    assert "in-00002.npy: the array does not match" in refused("join in-parts -o o.npy --check")


def test_processed_parts_still_join():
    run(f"split {save('in.npy', VALUES)} -n 2 --checksum")
    for part in Path("in-parts").glob("*.npy"):
        np.save(part, np.load(part) / 2)
    assert "In all, 2 parts differ" in refused("join in-parts -o out.npy")
    run("join in-parts -o out.npy --no-check")
    assert_same(load("out.npy"), VALUES / 2)


def test_a_missing_part_that_is_filled_has_nothing_to_compare():
    run(f"split {save('in.npy', VALUES)} -n 2 --checksum")
    os.remove("in-parts/in-00001.npy")
    assert "checksum" not in run("join in-parts -o out.npy --fill-missing 0").err


def test_check_needs_checksums():
    run(f"split {save('in.npy', VALUES)} -n 2")
    assert "has no checksums" in refused("join in-parts -o out.npy --check")
    assert "needs a manifest" in refused("join in.npy -o out.npy --check", status=2)


def test_with_no_check_chunks_move_undecoded():
    run(f"split {save('in.zarr', VALUES, chunks=(2, 4))} -n 3 --checksum")
    with mock.patch.object(CodedArray, "read", side_effect=AssertionError):
        assert "Warning" not in run("join in-parts -o out.zarr --no-check").err
