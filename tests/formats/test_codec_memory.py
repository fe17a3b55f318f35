"""What the codecs take for themselves, measured in real processes."""

import json
import subprocess
import sys

import numcodecs
import numpy as np
import pytest

from tests.engine.test_memory import MIB, measured
from tests.strategies import noise
from tests.support import assert_all_same, parts_of, refused, save

MEASURE = """
import ctypes, json, sys, threading
import numpy as np
from arraysplit_cli.formats.zarr.codecs import step_for

def status(key):
    lines = open("/proc/self/status")
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))

def peak(call, *arguments):
    results = []
    thread = threading.Thread(target=lambda: results.append(call(*arguments)))
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # This resets the peak.
    before = status("VmRSS")
    thread.start()
    thread.join()
    return results[0], status("VmHWM") - before - len(results[0])

name, settings, nbytes = json.loads(sys.argv[1])
import bz2, lzma, numcodecs
step = step_for(name, settings, np.dtype("f4"))
data, encoding = peak(step.encode, np.frombuffer(np.random.bytes(nbytes), "u1"))
_, decoding = peak(step.decode, data, nbytes + 1024)
estimates = [step.working_bytes(nbytes, is_encoding) for is_encoding in (True, False)]
print(json.dumps(list(zip([encoding, decoding], estimates))))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
@pytest.mark.parametrize(
    ("name", "settings", "nbytes"),
    [
        ("zstd", {"level": 3}, 3_000_000),
        ("zstd", {"level": 12}, 3_000_000),
        ("zstd", {"level": 22}, 100_000),
        ("zstd", {"level": 22}, 3_000_000),
        ("blosc", {"cname": "lz4hc", "clevel": 9}, 3_000_000),
        ("blosc", {"cname": "zstd", "clevel": 5}, 3_000_000),
        ("blosc", {"cname": "zstd", "clevel": 9}, 3_000_000),
        ("blosc", {"cname": "zstd", "clevel": 8, "blocksize": 2**21}, 3_000_000),
        ("gzip", {"level": 9}, 3_000_000),
        ("gzip", {"level": 12}, 3_000_000),
        ("bz2", {"level": 9}, 3_000_000),
        ("lzma", {}, 2_000_000),
        ("lzma", {"preset": 9}, 100_000),
        pytest.param("zstd", {"level": 22}, 2**27, marks=pytest.mark.heavy),
        pytest.param("lzma", {"preset": 7}, 2**25, marks=pytest.mark.heavy),
    ],
)
def test_each_estimate_is_near_the_peak_and_not_below_it(name, settings, nbytes):
    command = [sys.executable, "-c", MEASURE, json.dumps([name, settings, nbytes])]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    for peak, estimate in json.loads(done.stdout):
        assert peak - MIB // 2 <= estimate <= 2.5 * max(peak, 0) + 8 * MIB


def test_a_costly_level_keeps_under_the_cap_with_fewer_threads():
    values = noise((1000, 12_000), "u1")
    result, peak = measured(
        f"split {save('in.npy', values)} -n 1 -f zarr --compression zstd:22 --chunks 1000,1500 "
        "-j 8 --max-memory 200MiB --json"
    )
    assert peak <= result.json["memory"]["estimate"] <= 200 * MIB
    assert_all_same(parts_of(result), [values])


def test_only_a_job_that_encodes_needs_the_encoder_s_memory():
    compressors = numcodecs.Zstd(22)
    values = np.ones((2, 2**24), "u1")
    save("in.zarr", values, chunks=(1, 2**24), compressors=compressors, zarr_format=2)
    for line in ("split in.zarr -n 2", "verify in-parts", "join in-parts -o out.npy"):
        measured(f"{line} --max-memory 200MiB")
    message = refused("pad in.zarr --width 1 -o out.zarr --max-memory 300MiB")
    assert "the compression of chunks of (1, 16777216) needs" in message
