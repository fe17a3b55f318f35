import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_same, attempt, load, numbered, refused, run, save, zarr_array

KEPT = Path(__file__).parent / "kept"
VALUES = numbered(5, 4)
MANIFEST = Path("in-parts/in.manifest.json")


@pytest.fixture
def document():
    run(f"split {save('in.npy', VALUES)} -n 2 -f zarr --checksum")
    return json.loads(MANIFEST.read_text())


@pytest.mark.parametrize("name", ["tiles", "columns"])
def test_version_1_is_read_for_good(name):
    """tests/kept holds what a release wrote. It is never made again."""
    assert run("verify --json", KEPT / "manifest-1" / name).json["compared_with"] == "checksums"
    run("join -o out.zarr", KEPT / "manifest-1" / name)
    assert_same(load("out.zarr"), VALUES)
    assert zarr_array("out.zarr").chunks == (2, 3)
    assert zarr_array("out.zarr").attrs["units"] == "K"


def test_the_folder_can_move(document):
    assert os.getcwd() not in MANIFEST.read_text()
    shutil.move("in-parts", "far/away")
    run("verify far/away")
    run("join far/away -o out.npy")
    assert Path("out.npy").read_bytes() == Path("in.npy").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_that_was_saved_on_windows(document, encoding):
    MANIFEST.write_text(json.dumps(document, indent=4, sort_keys=True), encoding, newline="\r\n")
    run("verify in-parts")


def test_a_newer_version_is_refused(document):
    MANIFEST.write_text(json.dumps({"format": document["format"], "version": 4}))
    assert "version 4" in refused("join in-parts -o out.npy")


@pytest.mark.parametrize("path", ["../in.npy", "/in.npy", "a/../../in.npy", "..", ""])
def test_a_path_that_leaves_the_folder_is_refused_and_never_deleted(document, path):
    document["parts"][1]["path"] = path
    MANIFEST.write_text(json.dumps(document))
    assert "leave its folder" in refused("join in-parts -o out.npy")
    assert "leave its folder" in refused("verify in-parts")
    run("split in.npy -n 1 --force")
    assert_same(load("in.npy"), VALUES)


@pytest.mark.parametrize(
    "damage",
    [
        lambda document: document["parts"].reverse(),
        lambda document: document["parts"].pop(),
        lambda document: document["parts"][0].update(path="in-00001.zarr"),
        lambda document: document["parts"][0].update(path=7),
        lambda document: document["split"]["cuts"][0].update(overlap=1),
        lambda document: document.pop("split"),
    ],
)
def test_damage_is_refused(document, damage):
    damage(document)
    MANIFEST.write_text(json.dumps(document))
    assert "damaged" in refused("join in-parts -o out.npy")


def test_a_mutated_manifest_gives_the_array_or_a_refusal(document):
    choose, original, outcomes = random.Random(0), MANIFEST.read_bytes(), set()
    for _ in range(200):
        mutated = bytearray(original)
        # Most of it is under the checksum, so the list of parts gets half the mutations.
        place = choose.randrange(choose.choice([0, original.index(b'"parts": [')]), len(original))
        mutated[place : place + choose.randint(0, 2)] = choose.choice(
            [b"", *(bytes([c]) for c in b'019-.e"[]{},: /\\\xff')]
        )
        MANIFEST.write_bytes(mutated)
        result = attempt("join in-parts -o out.npy --force")
        outcomes |= {result.status, attempt("verify in-parts").status}
        if result.status == 0:
            np.testing.assert_array_equal(load("out.npy"), VALUES)
    assert outcomes == {0, 1}


def test_a_job_and_its_source_are_known_by_the_hashes_that_a_release_gave_them():
    """Else --resume would refuse the work of that release."""
    shutil.copytree(KEPT / "manifest-1/columns/source-00000.zarr", "in.zarr")
    for path in Path("in.zarr").rglob("*"):
        os.utime(path, (10**9, 10**9))
    run("split in.zarr -n 2 --overlap 1 --pad constant --value 7")
    split = json.loads(MANIFEST.read_text())["split"]
    assert split["source_stamp"] == "9613a05d226cd673987e086654df3d9a"
    assert split["fingerprint"] == "c1a94e7ea0179b022cef69f74f1e1b24"
