"""What every kind of place must do. A new kind adds a row to `PLACES`."""

import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage import locate
from arraysplit_cli.storage.zip import Archive

LARGE = np.random.default_rng(0).integers(0, 4, 3 * 2**20 + 5, "u1").tobytes()
FILES = {"top": b"0123456789", "empty": b"", "a/large": LARGE, "a/b/naïve name": b"x"}


def local_folder(files):
    for key, data in files.items():
        Path("root", key).parent.mkdir(parents=True, exist_ok=True)
        Path("root", key).write_bytes(data)
    return locate("root")


def zip_archive(method, files):
    with zipfile.ZipFile("root.zip", "w", method, compresslevel=1) as archive:
        for key, data in files.items():
            archive.writestr(key, data)
    return Archive(locate("root.zip")).root


PLACES = {
    "local": local_folder,
    "stored zip": partial(zip_archive, zipfile.ZIP_STORED),
    "deflated zip": partial(zip_archive, zipfile.ZIP_DEFLATED),
}
"""Each makes a folder of these files without the storage layer, and returns its location."""
READ_ONLY = ["stored zip", "deflated zip"]


@pytest.fixture(params=PLACES)
def root(request):
    return PLACES[request.param](FILES)


@pytest.fixture(params=[kind for kind in PLACES if kind not in READ_ONLY])
def writable(request):
    return PLACES[request.param](FILES)


def test_locations_are_values(root):
    assert root / "a" / "b" == root / "a/b" != root / "a"
    assert root / "" == root
    assert len({root / "a" / "b", root / "a/b", root}) == 2
    assert (root / "a/large").name == "large"
    assert str(root / "a/large") == f"{root}/a/large"
    assert locate(root) is root


def test_a_pickled_location_is_equal_and_works(root):
    copy = pickle.loads(pickle.dumps(root / "top"))
    assert (copy, hash(copy)) == (root / "top", hash(root / "top"))
    assert copy.read(10) == FILES["top"]


def test_status(root):
    for key, data in FILES.items():
        status = (root / key).status()
        assert (status.kind, status.size) == ("file", len(data))
        assert status.mtime_ns == (root / key).status().mtime_ns > 0
    assert root.status().kind == (root / "a/b").status().kind == "folder"


@pytest.mark.parametrize("key", ["none", "a/none", "none/deeper", "to"])
def test_what_is_absent(root, key):
    assert (root / key).status() is None
    assert (root / key).read(10) is None
    with pytest.raises(FileNotFoundError):
        (root / key).open()
    with pytest.raises(FileNotFoundError):
        list((root / key).children())


def test_children(root):
    def listed(folder):
        return sorted((child.name, child.is_folder) for child in folder.children())

    assert listed(root) == [("a", True), ("empty", False), ("top", False)]
    assert listed(root / "a") == [("b", True), ("large", False)]


def test_total_bytes(root):
    assert root.total_bytes() == sum(map(len, FILES.values()))
    assert (root / "top").total_bytes() == 10


def test_whole_files_are_read_up_to_a_limit(root):
    for key, data in FILES.items():
        assert (root / key).read(len(data)) == data
    with pytest.raises(Refusal, match="top has 10 bytes, where 9 is the most"):
        (root / "top").read(9)


def test_threads_read_ranges_in_any_order(root):
    starts = np.random.default_rng(1).integers(0, len(LARGE) - 70_000, 40).tolist()
    with (root / "a/large").open() as file, ThreadPoolExecutor(4) as threads:
        assert file.size == len(LARGE)
        found = list(threads.map(lambda start: file.read(start, 70_000), starts))
    assert found == [LARGE[start : start + 70_000] for start in starts]


@pytest.mark.parametrize(("offset", "count"), [(5, 6), (10, 1), (99, 1)])
def test_a_range_past_the_end_is_refused(root, offset, count):
    with (root / "top").open() as file:
        assert file.read(10, 0) == b""
        with pytest.raises(Refusal, match=r"top.* is truncated"):
            file.read(offset, count)


def test_the_local_path_is_true_or_refused(root):
    try:
        path = (root / "top").path
    except Refusal as refusal:
        assert "top" in str(refusal)
    else:
        assert Path(path).read_bytes() == FILES["top"]


def test_any_file_can_be_copied_to_a_local_one(root):
    with (root / "a/large").open() as source, locate("copy").open("create") as target:
        target.grow(len(LARGE), sparse=False)
        target.copy(2, source, 3, len(LARGE) - 3)
    assert Path("copy").read_bytes() == bytes(2) + LARGE[3:] + bytes(1)


@pytest.mark.parametrize("sparse", [False, True])
def test_ranges_are_written_in_any_order(writable, sparse):
    with (writable / "new").open("create") as file:
        file.grow(2**19, sparse)
        file.write(np.uint8([1, 2]), 7)
        file.write(b"ab", 0)
    assert (writable / "new").read(2**19) == b"ab\0\0\0\0\0\1\2".ljust(2**19, b"\0")


@pytest.mark.parametrize("mode", ["update", "create"])
def test_opening_to_write_keeps_what_is_there(writable, mode):
    with (writable / "top").open(mode) as file:
        file.write(b"ab", 1)
        file.resize(5)
        assert file.size == 5
    assert (writable / "top").read(10) == b"0ab34"


def test_updating_makes_no_file(writable):
    with pytest.raises(FileNotFoundError):
        (writable / "none").open("update")


def test_folders_are_made_and_removed(writable):
    (writable / "new").make_folder()
    (writable / "new/file").open("create").close()
    assert [child.name for child in (writable / "new").children()] == ["file"]
    for key in ("new", "a", "top", "never there"):
        (writable / key).remove()
    assert [child.name for child in writable.children()] == ["empty"]


@pytest.mark.parametrize("kind", READ_ONLY)
def test_a_read_only_place_refuses_changes(kind):
    top = PLACES[kind](FILES) / "top"
    for change in (partial(top.open, "update"), top.make_folder, top.remove):
        with pytest.raises(Refusal, match="can only be read"):
            change()


def test_locate_takes_text_and_paths():
    assert locate(Path("a/b")) == locate("a/b") == locate("a/") / "b"
    assert (locate("/") / "a").path == os.sep + "a"
