from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import assert_same, load, numbered, refused, run, save

CAP = 60_000


def sizes(result):
    def size(path):
        files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
        return sum(file.stat().st_size for file in files)

    return [size(Path(part["path"])) for part in result.json["parts"]]


def uneven():
    """Zeros, then noise, then something in between."""
    values = np.random.default_rng(0).integers(0, 256, (1200, 1000), "u1")
    values[:500] = 0
    values[900:] //= 64
    return values


@pytest.mark.parametrize(("cap", "rows"), [(528, [10] * 10), (527, [9] * 11 + [1]), (10**6, [100])])
def test_a_npy_part_is_filled_to_the_byte(cap, rows):
    line = f"split {save('in.npy', numbered(100, 10))} --max-bytes {cap} --json"
    planned, result = run(f"{line} --dry-run"), run(line)
    assert sizes(result) == [128 + 40 * n for n in rows]
    assert planned.json["parts"] == result.json["parts"]


@pytest.mark.parametrize(
    ("name", "storage", "options"),
    [
        ("in.h5", {"chunks": (10, 500), "compression": "gzip"}, ""),
        ("in.h5", {"chunks": (400, 1000), "compression": "gzip"}, ""),
        ("in.h5", {"chunks": (16, 300)}, ""),
        ("in.h5", {}, "-a 1"),
        ("in.h5", {"chunks": (10, 500), "compression": "gzip"}, "-f npy --overlap 2"),
        ("in.zarr", {"chunks": (8, 250), "shards": (32, 500)}, ""),
        ("in.zarr", {"chunks": (100, 100)}, "--overlap 3"),
        ("in.npy", {}, "-f zarr --compression zstd"),
        ("in.npy", {}, "-f hdf5 --compression gzip:1 --chunks 10,1000"),
        ("in.npz", {"compressed": True}, ""),
    ],
)
def test_parts_fit_and_are_few(name, storage, options):
    values = uneven()
    line = f"split {save(name, values, **storage)} --max-bytes {CAP} {options} --json"
    found = sizes(run(line))
    assert max(found) <= CAP
    assert len(found) <= 1.5 * sum(found) / CAP + 1
    assert run(f"{line} --resume").json["status"] == "already complete"
    run("join in-parts -o out.npy")
    assert_same(load("out.npy"), values)


def test_strings_of_varying_length():
    values = np.array(["x" * (n // 2) for n in range(1000)], h5py.string_dtype())
    assert max(sizes(run(f"split {save('in.h5', values)} --max-bytes {CAP} --json"))) <= CAP
    run("verify in-parts")


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        ("in.h5", {}),
        ("in.h5", {"chunks": (100,)}),
        ("in.zarr", {"chunks": (100,), "dtype": str, "compressors": None}),
    ],
)
def test_the_length_of_strings_counts_in_a_report_and_in_a_dry_run(name, storage):
    save(name, np.array(["x" * 2000] * 10_000, h5py.string_dtype()), **storage)
    line = f"split {name} --max-bytes 5MB --json"
    for report in (run(f"{line} --dry-run").json, run(line).json):
        assert len(report["parts"]) == 5
        assert report["bytes"] == pytest.approx(20e6, rel=0.01)
        assert sum(part["bytes"] for part in report["parts"]) == report["bytes"]
        assert sum(report["routes"].values()) == report["bytes"]
    assert "over 78.1 KiB" in run(f"info {name}").out


@pytest.mark.parametrize("options", ["", "-f zarr --compression zstd"])
def test_a_cap_below_one_row_is_refused(options):
    save("in.npy", uneven()[498:502])
    assert "a part of length 1 takes" in refused(f"split in.npy --max-bytes 900 {options}")


@pytest.mark.parametrize("format", ["npy", "npz", "hdf5"])
@pytest.mark.parametrize("options", ["--overlap 2 --pad reflect", "--overlap 3", "--pad edge"])
def test_flat_parts_are_the_same_every_way(format, options):
    cap = {"npy": 928, "npz": 1100, "hdf5": 3000}[format]
    line = f"split {save('in.npy', numbered(100, 10))} --max-bytes {cap} {options} -f {format}"
    planned = run(f"{line} --dry-run --json").json["parts"]
    run(f"{line} --task 0/2")
    shared = run(f"{line} --task 1/2 --json")
    assert (shared.json["status"], shared.json["parts"]) == ("done", planned)
    assert max(sizes(shared)) <= cap
    assert run(f"{line} --force --json").json["parts"] == planned
