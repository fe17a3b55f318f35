import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash
import zarr

from tests.strategies import noise
from tests.support import attempt, load, numbered, refused, run, save, slabs_of

VALUES = noise((12, 6), "f4")


def flip(path, offset=-5):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)


def swap(first, second):
    for old, new in ((first, "spare"), (second, first), ("spare", second)):
        os.rename(old, new)


def bad_parts():
    result = attempt("verify in-parts --json")
    assert (result.status, result.json["ok"]) == (1, False)
    assert all(problem["problem"] in result.err for problem in result.json["problems"])
    return [int(Path(problem["path"]).stem[-1]) for problem in result.json["problems"]]


@pytest.fixture(params=["source", "checksums"])
def split(request):
    def split(options=""):
        run(f"split {save('in.npy', VALUES)} -n 4 --checksum {options}")
        if request.param == "checksums":
            os.remove("in.npy")
        assert run("verify in-parts --json").json["compared_with"] == request.param

    return split


def test_a_flipped_bit(split):
    split()
    flip("in-parts/in-00002.npy")
    assert bad_parts() == [2]


def test_swapped_parts(split):
    split()
    swap("in-parts/in-00000.npy", "in-parts/in-00003.npy")
    assert bad_parts() == [0, 3]


def test_every_bad_part_is_named(split):
    split()
    os.remove("in-parts/in-00000.npy")
    save("in-parts/in-00001.npy", VALUES[3:6].astype("f8"))
    os.truncate("in-parts/in-00003.npy", 150)
    flip("in-parts/in-00002.npy")
    assert bad_parts() == [0, 1, 2, 3]


def test_a_corrupt_chunk_does_not_hide_other_faults(split):
    split("-f zarr --chunks 2,3 --compression gzip")
    flip("in-parts/in-00000.zarr/c/1/1", 12)
    swap("in-parts/in-00002.zarr/c/0/0", "in-parts/in-00002.zarr/c/0/1")
    assert bad_parts() == [0, 2]


@pytest.mark.parametrize(
    ("options", "key"), [("", "c/1/0"), ("--zarr-format 2", "1.0"), ("--shards 2,6", "c/1/0")]
)
def test_a_deleted_chunk_never_passes_as_fill(options, key):
    run(f"split {save('in.npy', VALUES)} -n 4 -f zarr --chunks 2,3 {options}")
    os.remove(f"in-parts/in-00001.zarr/{key}")
    for line in ("verify in-parts", "verify in-parts --structure-only", "join in-parts -o out.npy"):
        assert f"in-00001.zarr has lost the chunk {key}" in refused(line)
    run("join in-parts -o out.npy --allow-missing-chunks")
    assert not load("out.npy")[5, :3].any()


def test_the_place_of_a_difference_is_given():
    run(f"split {save('in.npy', np.asfortranarray(numbered(4, 6)))} -n 2")
    changed = load("in-parts/in-00001.npy")
    changed[1, 4] = 0
    save("in-parts/in-00001.npy", changed)
    assert "differs from the source at (1, 4)" in refused("verify in-parts")


def test_without_source_or_checksums_values_go_unchecked():
    run(f"split {save('in.npy', VALUES)} -n 2")
    os.rename("in.npy", "moved.npy")
    assert "unchecked" in refused("verify in-parts")
    run("verify in-parts --structure-only")
    run("verify in-parts/in.manifest.json --source moved.npy")
    assert "not the source" in refused(f"verify in-parts --source {save('other.npy', VALUES[1:])}")


def test_parts_do_not_pass_for_a_source_that_has_changed_since():
    run(f"split {save('in.npy', VALUES)} -n 2 --checksum")
    save("in.npy", VALUES[::-1])
    assert "--checksums" in refused("verify in-parts")
    run("verify in-parts --checksums")


@pytest.mark.parametrize("change", [{"scale_factor": 5}, {"units": "C"}, {}])
def test_changed_packing_or_units_are_caught(change):
    packing = {"scale_factor": 0.1, "units": "K"}
    run(f"split {save('in.zarr', VALUES, attributes=packing)} -n 2")
    zarr.open_array("in-parts/in-00001.zarr").attrs.put(change and packing | change)
    assert bad_parts() == [1]


def checksums(line):
    run(f"{line} -a 1 -n 2 --checksum -o out")
    parts = json.loads(Path("out/in.manifest.json").read_text())["parts"]
    shutil.rmtree("out")
    return [list(part["checksums"].values()) for part in parts]


def test_checksums_depend_on_the_values_alone():
    values = noise((300, 500), "<i4")
    expected = checksums(f"split {save('in.npy', values)}")
    with slabs_of(1000):
        assert checksums("split in.npy -j 3 -f zarr --chunks 7,100") == expected
    assert checksums(f"split {save('in.h5', values.astype('>i4'), chunks=(33, 47))}") == expected
    assert checksums(f"split {save('in.npy', np.asfortranarray(values))} -f hdf5") == expected
    # As docs/manifest.md defines it: (300, 250) is halved to (150, 125), which is under 128 KiB.
    blocks = [values[y : y + 150, x : x + 125] for y in (0, 150) for x in (0, 125)]
    total = sum(xxhash.xxh3_128_intdigest(block.tobytes(), n) for n, block in enumerate(blocks))
    assert expected[0] == [f"{total % 2**128:032x}"]
