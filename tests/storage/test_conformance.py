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


def local_folder(request, files):
    for key, data in files.items():
        Path("root", key).parent.mkdir(parents=True, exist_ok=True)
        Path("root", key).write_bytes(data)
    return locate("root")


def zip_archive(method, request, files):
    with zipfile.ZipFile("root.zip", "w", method, compresslevel=1) as archive:
        for key, data in files.items():
            archive.writestr(key, data)
    return Archive(locate("root.zip")).root


def bucket_prefix(request, files):
    bucket = request.getfixturevalue("bucket")
    for key, data in files.items():
        bucket.put(f"root/{key}", data)
    bucket.put("root-neighbour", b"")
    return locate(bucket / "root")


def web_folder(request, files):
    local_folder(request, files)
    return locate(f"{request.getfixturevalue('web').url}/root")


PLACES = {
    "local": local_folder,
    "stored zip": partial(zip_archive, zipfile.ZIP_STORED),
    "deflated zip": partial(zip_archive, zipfile.ZIP_DEFLATED),
    "bucket": bucket_prefix,
    "web": web_folder,
}
"""Each makes a folder of these files without the storage layer, and returns its location."""
READ_ONLY = ["stored zip", "deflated zip", "web"]
UNLISTED = ["web"]
WHOLE_ONLY = ["bucket"]
"""These places cannot change a part of a file."""


@pytest.fixture(params=PLACES)
def root(request):
    return PLACES[request.param](request, FILES)


@pytest.fixture(params=[kind for kind in PLACES if kind not in UNLISTED])
def listed_root(request):
    return PLACES[request.param](request, FILES)


@pytest.fixture(params=[kind for kind in PLACES if kind not in READ_ONLY])
def writable(request):
    return PLACES[request.param](request, FILES)


@pytest.fixture(params=[kind for kind in PLACES if kind not in READ_ONLY + WHOLE_ONLY])
def changeable(request):
    return PLACES[request.param](request, FILES)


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
        assert status == (root / key).status() and (status.mtime_ns > 0 or status.tag)
        assert (root / key).is_file()


@pytest.mark.parametrize("key", ["none", "a/none", "none/deeper", "to"])
def test_what_is_absent(root, key):
    assert (root / key).status() is None
    assert (root / key).read(10) is None
    with pytest.raises(FileNotFoundError):
        (root / key).open()
    assert not (root / key).is_file()


def test_children(listed_root):
    root = listed_root

    def listed(folder):
        return sorted((child.name, child.is_folder) for child in folder.children())

    assert listed(root) == [("a", True), ("empty", False), ("top", False)]
    assert listed(root / "a") == [("b", True), ("large", False)]
    assert root.status().kind == (root / "a/b").status().kind == "folder"
    for key in ("none", "a/none", "none/deeper", "to"):
        with pytest.raises(FileNotFoundError):
            listed(root / key)


def test_a_walk_names_each_folder_once_and_before_its_files(listed_root):
    found = [child[:2] for child in listed_root.walk()]
    assert sorted(found) == sorted([("a", True), ("a/b", True), *((key, False) for key in FILES)])
    assert (
        found.index(("a", True)) < found.index(("a/b", True)) < found.index(("a/b/naïve name", 0))
    )


def test_total_bytes(listed_root):
    assert listed_root.total_bytes() == sum(map(len, FILES.values()))
    assert (listed_root / "top").total_bytes() == 10


def test_whole_files_are_read_up_to_a_limit(root):
    for key, data in FILES.items():
        assert (root / key).read(len(data)) == (root / key).read_metadata(len(data)) == data
    with pytest.raises(Refusal, match="top has 10 bytes, where 9 is the most"):
        (root / "top").read(9)


def test_threads_read_ranges_in_any_order(root):
    starts = np.random.default_rng(1).integers(0, len(LARGE) - 70_000, 40).tolist()
    with (root / "a/large").open() as file, ThreadPoolExecutor(4) as threads:
        assert file.size == len(LARGE)
        found = list(threads.map(lambda start: file.read(start, 70_000), starts))
    assert found == [LARGE[start : start + 70_000] for start in starts]


def test_runs_are_read_whether_near_or_far_and_in_any_order(root):
    places = [(5, 3), (9, 0), (9, 100), (200_000, 70_000), (270_000, 1), (7, 2**21), (3 * 2**20, 5)]
    runs = [(memoryview(bytearray(count)), start) for start, count in places]
    with (root / "a/large").open() as file:
        file.read_runs(iter(runs))
    assert [bytes(data) for data, _ in runs] == [LARGE[at : at + count] for at, count in places]


def test_a_file_is_read_from_start_to_end_and_as_a_stream(root):
    with (root / "a/large").open() as file:
        blocks = [
            file.read(at, min(100_000, file.size - at)) for at in range(0, file.size, 100_000)
        ]
    assert b"".join(blocks) == LARGE
    with (root / "a/large").stream() as stream:
        assert (stream.seek(-3, os.SEEK_END), stream.read()) == (len(LARGE) - 3, LARGE[-3:])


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
def test_ranges_are_written_in_any_order(changeable, sparse):
    with (changeable / "new").open("create") as file:
        file.grow(2**19, sparse)
        file.write(np.uint8([1, 2]), 7)
        file.write(b"ab", 0)
    assert (changeable / "new").read(2**19) == b"ab\0\0\0\0\0\1\2".ljust(2**19, b"\0")


def test_a_shared_file_is_written_in_any_order(writable):
    with (writable / "new").open_shared("create") as file:
        file.grow(9, sparse=False)
        file.write(b"ab", 0)
    with (writable / "new").open_shared("update") as file:
        file.write_runs([(memoryview(b"fghi"), 5), (memoryview(b"cde"), 2)])
    with (writable / "new").open_shared() as file:
        assert (file.size, file.read(0, 9), file.read(3, 4)) == (9, b"abcdefghi", b"defg")


def test_a_whole_file_replaces_a_longer_one(writable):
    assert (writable / "top").status().size == 10
    (writable / "top").write(b"new")
    assert ((writable / "top").status().size, (writable / "top").read_metadata(10)) == (3, b"new")


@pytest.mark.parametrize("mode", ["update", "create"])
def test_opening_to_write_keeps_what_is_there(changeable, mode):
    with (changeable / "top").open(mode) as file:
        file.write(b"ab", 1)
        file.resize(5)
        assert file.size == 5
    assert (changeable / "top").read(10) == b"0ab34"


def test_updating_makes_no_file(changeable):
    with pytest.raises(FileNotFoundError):
        (changeable / "none").open("update")


def test_folders_are_made_and_removed(writable):
    (writable / "new").make_folder()
    (writable / "new/file").write(b"")
    assert [child.name for child in (writable / "new").children()] == ["file"]
    for key in ("new", "a", "top", "never there"):
        (writable / key).remove()
    assert [child.name for child in writable.children()] == ["empty"]


@pytest.mark.parametrize("kind", READ_ONLY)
def test_a_read_only_place_refuses_changes(request, kind):
    top = PLACES[kind](request, FILES) / "top"
    for change in (partial(top.open, "update"), top.make_folder, top.remove):
        with pytest.raises(Refusal, match="can only be read"):
            change()


def test_locate_takes_text_and_paths():
    assert locate(Path("a/b")) == locate("a/b") == locate("a/") / "b"
    assert (locate("/") / "a").path == os.sep + "a"
