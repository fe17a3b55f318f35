"""A damaged HDF5 file is used or refused in one line that names it."""

import os
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.forks import fork
from tests.support import (
    COMMAND,
    assert_same,
    attempt,
    load,
    numbered,
    quick_pairs,
    run,
    save,
)

ROUNDS = int(os.environ.get("ARRAYSPLIT_EXAMPLES", 40))
VALUES = numbered(6, 4, dtype="f4")
FLOAT32 = bytes.fromhex("11 20 1f 00 04000000 0000 2000 17 08 00 17 7f000000")
"""The datatype message of a float32. Its offset lies at byte 8, and its precision at byte 10."""
COMMANDS = [
    "split -o out/parts --indices 1",
    "join -o out/a.zarr",
    "pad -o out/a.h5 --width 1",
    "split -o out/parts --indices 4",
    "info",
]


def overwrite(known, offset, new):
    """Change the bytes at `offset` from the one place in in.h5 that holds `known`."""
    data = bytearray(Path("in.h5").read_bytes())
    assert data.count(known) == 1
    start = data.index(known) + offset
    data[start : start + len(new)] = new
    Path("in.h5").write_bytes(data)


def assert_refused(cause, line="pad in.h5 --width 1 -o out.h5"):
    """A crash would end the tests, so the command gets a process, with 1 GiB of addresses."""
    result = fork(f"{line} -j 1", limits={resource.RLIMIT_AS: 2**30})
    (message,) = result.err.splitlines()
    assert result.status == 1 and "in.h5" in message and cause in message, result


@pytest.mark.parametrize("place", ["dataset", "field", "attribute"])
@pytest.mark.parametrize("offset", [9, 11], ids=["offset", "precision"])
def test_a_number_with_more_bits_than_bytes_is_refused(place, offset):
    values = {"dataset": VALUES, "field": np.ones(4, "i2,f4"), "attribute": numbered(4)}[place]
    with h5py.File(save("in.h5", values, chunks=True, compression="gzip"), "a") as file:
        if place == "attribute":
            file.attrs["scale"] = np.float32(2)
    overwrite(FLOAT32, offset, b"\x10")
    assert_refused("damaged: a number of 4 bytes is said to have 4128 bits")


@pytest.mark.parametrize("line", ["split in.h5 --indices 4", "join in.h5 -o out.npy"])
@pytest.mark.parametrize(("width", "compression"), [(4, "gzip"), (50_000, "gzip"), (4, "lzf")])
def test_no_memory_is_taken_for_a_chunk_that_claims_gigabytes(line, width, compression):
    save("in.h5", numbered(6, width), chunks=(4, width), compression=compression)
    overwrite(b"TREE\1", 24 + 3, b"\x7f")  # A node's first key begins with its chunk's size.
    assert_refused("the chunk at (0, 0) of /data in in.h5 is corrupt: it is said to take", line)


@pytest.mark.parametrize("size", [0, 3])
def test_a_chunk_that_is_shorter_than_its_checksum_is_refused(size):
    save("in.h5", VALUES, chunks=(4, 4), compression="lzf", fletcher32=True)
    overwrite(b"TREE\1", 24, struct.pack("<I", size))
    assert_refused("the chunk at (0, 0) of /data in in.h5")


@pytest.mark.parametrize(
    ("storage", "name", "offset", "cause"),
    [
        ({"compression": "gzip"}, b"deflate\0", 8, "level 4000000"),
        ({"shuffle": True}, b"shuffle\0", 8, "elements of 4000000 bytes"),
        ({"scaleoffset": 2}, b"scaleoffset\0", 16 + 2 * 4, "chunks of 4000000 elements"),
    ],
)
def test_a_filter_with_impossible_settings_is_refused(storage, name, offset, cause):
    save("in.h5", VALUES, chunks=(4, 4), **storage)
    overwrite(name, offset, struct.pack("<I", 4_000_000))
    assert_refused(cause)


def test_the_other_arrays_of_a_damaged_file_can_be_saved():
    with h5py.File(save("in.h5", numbered(4)), "a") as file:
        file["bad"] = VALUES
    overwrite(FLOAT32, 11, b"\x10")
    assert_refused("--exclude bad")
    run("join in.h5 -o out.h5 --exclude bad")
    assert_same(load("out.h5"), numbered(4))


def test_a_class_that_only_has_the_length_of_a_dimension_scales_is_an_attribute():
    with h5py.File(save("in.h5", VALUES), "a") as file:
        file["data"].make_scale("x")
    overwrite(b"DIMENSION_SCALE", 10, b"OTHER")
    assert fork("join in.h5 -o out.h5").status == 0
    with h5py.File("out.h5") as file:
        assert file["data"].attrs["CLASS"] == b"DIMENSION_OTHER"


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def has_open(pid, name):
    links = Path(f"/proc/{pid}/fd").iterdir()
    with suppress(FileNotFoundError):  # A descriptor may be closed meanwhile.
        return os.path.realpath(name) in map(os.readlink, links)
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end such a process")
@pytest.mark.parametrize(
    ("place", "ending"), quick_pairs(["attribute", "dataset"], [signal.SIGINT, signal.SIGTERM])
)
def test_a_signal_ends_a_process_that_hdf5_keeps_in_an_endless_loop(place, ending):
    texts = np.array(["a", "last one"], h5py.string_dtype())
    with h5py.File(save("in.h5", texts if place == "dataset" else VALUES), "a") as file:
        if place == "attribute":
            file.attrs["title"] = "last one"
    overwrite(b"last one", 16, bytes(8))  # This is the size of the heap's free space.
    process = subprocess.Popen(
        [*COMMAND, "split", "in.h5", "-n", "2"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        # The process is in the loop once it has kept the file open for a second of its own time.
        since = 0
        while (now := cpu_seconds(process.pid)) < since + 1:
            assert process.poll() is None
            since = since if has_open(process.pid, "in.h5") else now
            time.sleep(0.05)
        process.send_signal(ending)
        assert process.wait(120) in (130, -signal.SIGALRM)
    finally:
        process.kill()
        process.wait()


def with_attributes():
    with h5py.File(save("in.h5", VALUES), "a") as file:
        file["data"].attrs.update(scale=1.5, units=np.bytes_("m"), range=numbered(2))
        file["group/x"], file["link"] = numbered(6), h5py.SoftLink("/data")
        file["group/x"].make_scale("x")


RECORDS = np.zeros(6, [("a", "f4"), ("b", "i2", 2), ("c", h5py.enum_dtype({"on": 1}, "u1"))])
# HDF5 itself can crash or spin on a damaged heap, so no sample has variable-length elements.
SAMPLES = {
    "contiguous": lambda: save("in.h5", VALUES, fillvalue=1),
    "chunked": lambda: save("in.h5", VALUES, chunks=(4, 2)),
    "gzip": lambda: save("in.h5", VALUES, chunks=(4, 4), compression=4, shuffle=True),
    "lzf": lambda: save("in.h5", VALUES, chunks=(4, 4), compression="lzf", fletcher32=True),
    "records": lambda: save("in.h5", RECORDS, chunks=(4,)),
    "attributes": with_attributes,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_is_used_or_refused_in_one_line_that_names_it(name):
    SAMPLES[name]()
    sound, rng = Path("in.h5").read_bytes(), random.Random(name)
    # Most of such a file is zeros that nothing reads.
    used = [match.start() + step for match in re.finditer(b"[^\0](?=.)", sound) for step in (0, 1)]
    for number in range(ROUNDS):
        data, place = bytearray(sound), rng.choice(used)
        data[place] = rng.choice([0, 255, data[place] ^ 1 << rng.randrange(8)])
        Path("in.h5").write_bytes(data)
        os.mkdir("out")
        result = attempt(COMMANDS[number % len(COMMANDS)], "in.h5")
        if result.status:
            lines = [n for n in result.err.splitlines() if not n.startswith(("Warning:", "Note:"))]
            assert len(lines) == 1, (place, data[place], result.err)
            assert "in.h5" in lines[0] or "out/" in lines[0], (place, data[place], result.err)
        shutil.rmtree("out")
