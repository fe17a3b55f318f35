"""Measured peaks of real processes, against the cap and the formula."""

import resource
import sys

import h5py
import numpy as np
import pytest
import zarr

from tests.forks import fork
from tests.formats import checkpoints
from tests.strategies import noise
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    spawn,
)

MIB = 2**20
# A child's peak starts at its parent's size, so a small process stands between.
MEASURED = [
    sys.executable,
    "-c",
    "import resource, subprocess, sys;"
    "status = subprocess.call([sys.executable, '-m', 'arraysplit_cli', *sys.argv[1:]]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr);"
    "sys.exit(status)",
]


def measured(line, **keywords):
    result = spawn(line, command=MEASURED, **keywords)
    assert result.status == 0, result.err
    return result, int(result.err.split()[-1]) * (1 if sys.platform == "darwin" else 1024)


@pytest.mark.parametrize(
    "line",
    [
        "split rows.npy -a 1 -n 1500",
        "split rows.npy -a 2 -n 3 -j 16",
        "split rows.npy -a 1,2 --size 900,100 --overlap 8 --pad reflect --checksum",
        "join rows.npy -o out.zarr --chunks 2,500,100 --shards 2,5000,1000 --compression blosc",
        "join columns.npy -o out.h5",
        "pad rows.npy -o out.npy --width 1 --mode mean",
    ],
)
def test_the_peak_stays_under_the_estimate_and_the_cap_with_rows_larger_than_that(line):
    name, fortran = line.split()[1], "columns" in line
    np.lib.format.open_memmap(name, "w+", "f4", (2, 30_000, 1000), fortran)[...] = 1
    result, peak = measured(f"{line} --max-memory 100MiB --json")
    assert peak <= result.json["memory"]["estimate"] <= 100 * MIB


def test_a_blend_of_tiles_larger_than_the_cap_stays_under_it():
    np.lib.format.open_memmap("in.npy", "w+", "f4", (2, 2500, 5000))[...] = np.nan
    run("split in.npy -a 2 --size 4000 --stride 1000")
    result, peak = measured("join in-parts --blend linear -o o.npy --max-memory 100MiB --json")
    assert peak <= result.json["memory"]["estimate"] <= 100 * MIB


def test_many_arrays_count_against_the_cap():
    checkpoints.write("in.safetensors", {f"layers.{n}.weight": numbered(4) for n in range(6000)})
    line = "split in.safetensors --max-bytes 200kB --json --max-memory"
    said = spawn(f"{line} 70MiB").err
    assert "6,000 arrays" in said
    result, peak = measured(f"{line} {said.split()[-1].rstrip('.')}")
    assert peak <= result.json["memory"]["estimate"] <= result.json["memory"]["cap"]


def test_long_strings_count_against_the_cap():
    save("in.h5", np.array(["x" * 20_000] * 8000, h5py.string_dtype()))
    assert measured("split in.h5 -n 2 --max-memory 110MiB")[1] <= 110 * MIB


def test_long_strings_count_against_the_cap_of_a_check_of_checksums():
    save("in.h5", np.array(["x" * 2500] * 60_000, h5py.string_dtype()))
    run("split in.h5 -n 2 --checksum")
    assert measured("verify in-parts --checksums --max-memory 120MiB")[1] <= 120 * MIB


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        ("in.h5", {}),
        ("in.h5", {"chunks": (32,), "compression": "gzip", "shuffle": True}),
        ("in.zarr", {"chunks": (32,), "dtype": str}),
    ],
)
def test_a_stretch_of_long_strings_among_short_ones_counts_against_the_cap(name, storage):
    values = np.array(["a"] * 20_000, h5py.string_dtype())
    values[3000:4500] = "x" * 100_000
    save(name, values, **storage)
    result, peak = measured(f"split {name} -n 2 -f hdf5 --max-memory 140MiB --json")
    assert peak <= result.json["memory"]["estimate"] <= 140 * MIB
    assert_all_same(parts_of(result), np.split(values, 2))
    assert measured("verify in-parts --max-memory 140MiB")[1] <= 140 * MIB


@pytest.mark.parametrize(("name", "storage"), [("in.h5", {}), ("in.zarr", {"dtype": str})])
def test_one_long_string_does_not_count_for_each_of_its_chunk(name, storage):
    values = np.array(["a"] * 8192, h5py.string_dtype())
    values[0] = "x" * 10**6
    line = f"split {save(name, values, chunks=(4096,), **storage)} -n 2 --checksum --json"
    assert_all_same(parts_of(spawn(f"{line} --max-memory 128MiB")), np.split(values, 2))


def test_the_hashing_of_a_split_is_in_its_estimate():
    save("in.h5", np.ones((2, 24_000_000), "u1"), chunks=(2, 24_000_000), compression="lzf")
    line = "split in.h5 -n 1 --checksum --json"
    estimate = spawn(f"{line} --dry-run").json["memory"]["estimate"]
    for cap in (estimate - 16 * MIB, estimate + 2 * MIB):
        planned, real = (spawn(f"{line} --max-memory {cap} {how}") for how in ("--dry-run", ""))
        assert planned.status == real.status == (cap < estimate), real.err


def test_a_cap_below_one_chunk_is_refused_and_the_default_is_raised():
    zarr.create_array("in.zarr", shape=(2**28,), chunks=(2**28,), dtype="u1")
    assert "chunks of (268435456,)" in refused("split in.zarr -n 2 --max-memory 500MB")
    assert "Note: " in run("split in.zarr -n 2 --dry-run").err


def test_a_chunk_larger_than_memory_is_refused_at_once():
    zarr.create_array("in.zarr", shape=(2**45,), chunks=(2**44,), dtype="u1")
    result = spawn("split in.zarr -n 3", limits={resource.RLIMIT_AS: 2**31})
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "this process can have 2.0 GiB" in result.err


@pytest.mark.parametrize("options", ["", "-f hdf5 --compression gzip", "-f npz"])
def test_more_parts_than_open_files(options):
    values = noise((9000, 150), "f8")
    limits = {resource.RLIMIT_NOFILE: 32}
    result = fork(f"split {save('in.npy', values)} -a 1 -n 75 {options} --json", limits=limits)
    assert_all_same(parts_of(result), np.split(values, 75, 1))
    assert fork("verify in-parts -j 64", limits=limits).status == 0
    assert fork("join in-parts -o out.npy -j 64", limits=limits).status == 0
    assert_same(load("out.npy"), values)


@pytest.mark.heavy
def test_a_hundred_thousand_inputs():
    values = numbered(50, 100_000)
    limits = {resource.RLIMIT_NOFILE: 64}
    save("in.npy", values)
    with open("list", "w") as file:
        file.writelines(f"in-parts/in-{n:05}.npy\n" for n in range(100_000))
    for line, cap in (
        ("split in.npy -a 1 --size 1", 128),
        ("join in-parts -o first.npy", 128),
        # This holds both the list and the manifest, in which it looks for the parts' checksums.
        ("join --files-from list -a 1 -o second.npy", 144),
    ):
        assert measured(f"{line} --max-memory {cap}MiB", limits=limits)[1] <= cap * MIB
    assert_all_same([load("first.npy"), load("second.npy")], [values, values])


@pytest.mark.parametrize(
    ("cores", "memory", "options", "cap", "threads"),
    [
        (2, 64, "", 512, 2),
        (64, 256, "", 8192, 64),
        (64, 256, "-j 8", 1024, 8),
        (64, 8, "", 2048, None),
        (64, 256, "--max-memory 300MiB", 300, None),
    ],
)
def test_the_default_cap_grows_with_the_cores(monkeypatch, cores, memory, options, cap, threads):
    for module in ("memory", "executors.threads"):
        monkeypatch.setattr(f"arraysplit_cli.engine.{module}.usable_cores", lambda: cores)
    monkeypatch.setattr("arraysplit_cli.engine.memory.group_memory", lambda: memory * 2**30)
    zarr.create_array("in.zarr", shape=(4096, 1024, 1024), chunks=(4, 1024, 1024), dtype="f4")
    line = "split in.zarr -n 7 --dry-run --json"
    result = run(f"{line} {options}")
    assert result.json["memory"]["estimate"] <= result.json["memory"]["cap"] == cap * MIB
    if threads:
        assert (result.json["jobs"], result.err) == (threads, "")
    else:
        assert f"leaves room for {result.json['jobs']} of 64 threads" in result.err
        advised = run(f"{line} {result.err.rpartition('give ')[2].strip().rstrip('.')}")
        assert (advised.json["jobs"], advised.err) == (64, "")
