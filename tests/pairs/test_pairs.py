"""Each pair of options gives NumPy's answer, or is refused by name before anything is written.

A seeded share of the pairs runs by default, and the rest are `heavy`. ARRAYSPLIT_SEED chooses
another share, and other kinds of file for each pair.
"""

import os
import random
import re
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster

from tests.backends.stand_in import StandIn
from tests.pairs import files, oracle
from tests.pairs.files import CLIMATE, DAYS, LENGTH, VALUES
from tests.pairs.options import RULES, Case, cases
from tests.pairs.refusals import assert_refused_by_name, must_clash
from tests.support import assert_all_same, assert_same, attempt, run, slabs_of, snapshot

pytestmark = pytest.mark.filterwarnings("ignore")
SEED = int(os.environ.get("ARRAYSPLIT_SEED", 0))
DELICATE = [
    Case("join", "tiff", "--dims row,column", "--force"),
    Case("split", "members", "--shuffle --seed 3", "--drop-last"),
    Case("split", "xarray", "-f raw", "--squeeze"),
    Case("split", "raw", "--concat --sort", "--axis 1"),
    # Several inputs move undecoded into an output with a pad.
    Case("pad", "hdf5", "--no-check", "--multiple-of 10"),
    # netCDF-3 is big-endian, and the values that these make are not.
    Case("join", "netcdf3", "--unpack", "--fill-missing 7"),
    Case("join", "npy", "-f netcdf3", "--fill-missing 7"),
    Case("join", "netcdf3", "--cast float32", "--fill-missing 7"),
    Case("split", "netcdf3", "--unpack", "--pad constant --value 7"),
    Case("split", "netcdf3", "--cast float32", "--pad constant --value 7"),
    Case("pad", "npy", "-f netcdf3", "--value 7"),
]
"""These always run."""
CASES = list(dict.fromkeys([*cases(SEED), *DELICATE]))
QUICK = set(random.Random(SEED).sample([c for c in CASES if "--scheduler" not in str(c)], 60))
QUICK.update(DELICATE)
LIMITS = {"npy": 280, "raw": 150, "npz": 420, "netcdf3": 520, "safetensors": 260}
"""--max-bytes makes several parts of these formats, and one of any other."""
OF_ARRAYS = {"-f", "--zarr-format", "--compression", "--axis", "--squeeze"}
"""These options pass by a table that is cut beside an array."""
_ON_WORKER = """
import sys
from tests.backends.stand_in import StandIn
sys.modules["cupy"] = StandIn(devices=1)
"""


def pytest_generate_tests(metafunc):
    """It takes seconds to collect the heavy pairs, so a run that leaves them out is spared it."""
    is_quick = metafunc.config.option.markexpr == "not heavy"
    chosen = [
        pytest.param(case, id=str(case), marks=[] if case in QUICK else [pytest.mark.heavy])
        for case in CASES
        if metafunc.function.__name__ == f"test_{case.command}" and (case in QUICK or not is_quick)
    ]
    metafunc.parametrize("case", chosen)


@pytest.fixture(scope="module")
def scheduler():
    address = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": address}
    with LocalCluster(n_workers=1, threads_per_worker=2, silence_logs=50, **settings) as cluster:
        with Client(cluster, set_as_default=False) as client:
            client.run(exec, _ON_WORKER, {})
        yield cluster.scheduler_address


@pytest.fixture
def given(case, request, monkeypatch):
    """These are the pair's options, with the files and services that they name."""
    given = case.given
    Path("labels.txt").write_text("\n".join(oracle.LABELS))
    for table in re.findall(r"labels\.\w+(?=:)", str(case)):
        files.write_table(table, pd.DataFrame({"day": DAYS, "label": oracle.LABELS}))
    np.savetxt("indices.txt", [0, -1, 0] if "--stack" in given else oracle.INDICES, "%d")
    if "--stack" in given and "," in given.get("--take", ""):
        given["--take"] = "0,-1,0"
    if "--cast float32" in str(case) and files.SUFFIXES[case.kind] == ".safetensors":
        given["--cast"] = "*=float32"  # A bare cast leaves a checkpoint's integers alone.
    monkeypatch.setitem(sys.modules, "cupy", StandIn(devices=1))
    if case.kind in CLIMATE and given.get("-f") in ("npy", "raw"):
        given["--dataset"] = "data"
    if "--scheduler" in given:
        given["--scheduler"] = request.getfixturevalue("scheduler")
    if "--max-bytes" in given:
        format = given.get("-f", case.kind) if case.kind in files.PLAIN else None
        has_coordinates = case.kind in CLIMATE and format in ("npz", "safetensors")
        given["--max-bytes"] = str(LIMITS.get(format, 100_000) + 600 * has_coordinates)
    with slabs_of(64 if "--max-memory" in given else 2**22):
        yield given


def words(given, *only):
    return " ".join(f"{flag} {value}" for flag, value in given.items() if flag in (only or given))


def write(case, stem, axis=0, span=slice(None), factor=1, other=slice(None)):
    box = (other, span) if axis else (span, other)
    return files.write(case.kind, stem, *box, factor, case.given)


def write_parts(case, options=""):
    """Write the table as the folder of a split, and return the paths of its parts."""
    described = files.DESCRIPTIONS.get(case.kind, "-a time" if case.kind in CLIMATE else "")
    options += " -a 0" if case.kind == "safetensors" else ""
    report = run(f"split {write(case, 'in')} {described} {options} -n 3 --checksum -o parts --json")
    Path("list.txt").write_text("parts")
    return [part["path"] for part in report.json["parts"]]


def source(case):
    if case.given.keys() & {"--check", "--no-check"}:
        write_parts(case)
        return "parts"
    return write(case, "in")


def listed(case, given, axis):
    """Write the table as two files, and return them as the options expect to find them."""
    if "--stack" in given:
        paths = [write(case, "in9"), write(case, "in10", factor=2)]
    elif "--merge" in given:
        paths = [write(case, "in9"), write(case, "in10")]
    else:
        second = slice(3 if given.keys() & {"--duplicates", "--trim"} else 4, None)
        first = slice(5 if "--trim" in given else 4)
        other = slice(None, None, -1 if "--match" in given else 1)
        paths = [write(case, "in9", axis, first), write(case, "in10", axis, second, 1, other)]
    if "--sort" in given or "--by-coords" in given:
        paths.reverse()
    Path("list.txt").write_text("\n".join(paths))
    return paths


def outcome(case, given, sources, output):
    """Return the report of the job, or None if it was rightly refused."""
    described = "" if sources == ["parts"] else files.DESCRIPTIONS.get(case.kind, "")
    if case.command == "split" and case.kind == "safetensors" and "--axis" not in given:
        described += " --axis 0"
    # Raw files that are joined on their second axis differ in their columns.
    if "--concat" in given and oracle.swapped(given, int(given.get("--axis", "0")[0])):
        described = described.replace(f"-1,{LENGTH}", f"{LENGTH},-1")
    sources = "" if "--files-from" in given else " ".join(sources)
    line = f"{case.command} {sources} {described} {words(given)} -o {output} --json"
    before = snapshot()
    result = attempt(line.replace("K/2", "1/2"))
    if result.status == 0 and "--task" in given:
        result = attempt(line.replace("K/2", "0/2"))
    if result.status or "--dry-run" in given:
        assert snapshot() == before, result.err
    assert bool(result.status) == must_clash(case), result.err
    if result.status:
        assert_refused_by_name(case, result.json["error"])
        return None
    if "--append" in given:
        return appended_again(case, given, line)
    if "--force" in given or "--resume" in given:
        run(line.replace("K/2", "0/2"))
        if "--task" in given:
            run(line.replace("K/2", "1/2"))
    return result.json


def is_told_apart(case, given):
    """Whether the records that are appended have a coordinate, so that the archive skips them."""
    is_bare = given.get("-f") in ("npy", "npz", "safetensors")
    return case.kind in CLIMATE and not is_bare and "--stack" not in given


def appended_again(case, given, line):
    """The first call has started the archive, unless it was a dry run."""
    if "--dry-run" in given:
        run(line.replace("--dry-run", ""))
    if "--resume" in given and not is_told_apart(case, given):
        assert_refused_by_name(case, attempt(line).json["error"])
        line = line.replace("--resume", "")
    return run(line).json


def found_in(case, given, report, file, like):
    """Return the table in an output, after checking that it is stored as was asked."""
    path, format = file.get("path") or file["output"], report["format"]
    assert format == given.get("-f", format)
    if format == "raw":
        order = ">" if any("big-endian" in text for text in report["warnings"]) else "<"
        return np.fromfile(path, like.dtype.newbyteorder(order)).reshape(like.shape)
    if case.kind in CLIMATE and format != "npy":
        assert "spare" not in files.arrays_in(path, format)
    if case.kind in CLIMATE and format == "hdf5" and like.size:
        with netCDF4.Dataset(path) as opened:  # It is stricter than h5py, which reads the values.
            assert opened["data"].shape == like.shape
    if "--attributes" in given and format in ("hdf5", "netcdf3", "zarr") and like.size:
        found = files.attributes_in(path, format).get("standard_name")
        first = "in10" if "--by-coords" in given and "--sort" not in given else "in9"
        kept = first if given["--attributes"] == "first" else None
        assert found == ("in" if os.path.exists("parts") else kept)
    if "--zarr-format" in given:
        assert zarr.open(path, mode="r").metadata.zarr_format == 2
    if "--compression" in given and format == "hdf5" and case.kind in files.PLAIN and like.size:
        with h5py.File(path) as opened:
            assert (opened["data"].compression, opened["data"].compression_opts) == ("gzip", 1)
    return files.read(case.kind, path, format)


def check_file(case, given, report, expected):
    if "--dry-run" not in given:
        if case.kind in files.MEMBERS:
            expected = expected[np.argsort(expected[:, -1], kind="stable")]
        assert_same(found_in(case, given, report, report, expected), expected)
    elif case.kind in files.PLAIN:
        assert list(expected.shape) in [array["shape"] for array in report["arrays"]]


def test_pad(case, given):
    if not given.keys() & {"--width", "--to", "--multiple-of"}:
        given["--width"] = "2:4"
    if report := outcome(case, given, [source(case)], output_of(case, given)):
        mode = given.get("--mode", "constant")
        axis = oracle.swapped(given, 1) if "--axis" in given else 0
        values = oracle.subset(given, VALUES, axis, case.kind)[0]
        check_file(
            case,
            given,
            report,
            oracle.pad(given, values, oracle.pad_widths(given, values.shape), mode, case.kind),
        )


def test_convert(case, given):
    axis = int(given.get("--axis", 0))
    if report := outcome(case, given, [source(case)], output_of(case, given)):
        values, axis = oracle.subset(given, VALUES, axis, case.kind)[0], oracle.swapped(given, axis)
        check_file(case, given, report, values.take(oracle.order(given, values.shape[axis]), axis))


def output_of(case, given):
    return "out" if "-f" in given else "out" + files.SUFFIXES[case.kind]


def test_join(case, given):
    axis, whole = int(given.get("--axis", 0)), VALUES.copy()
    if given.keys() & {"--check", "--fill-missing", "--from", "--blend"}:
        paths = write_parts(case, "--overlap 2" if given.keys() & {"--blend", "--trim"} else "")
        sources = ["parts"]
        shutil.copytree("parts", "copies")
        if "--fill-missing" in given:
            Path("copies" if "--from" in given else "parts", Path(paths[1]).name).rename("lost")
            whole[4 : 4 if "--blend" in given else 8] = oracle.seven({}, case.kind)
    else:
        sources = listed(case, given, axis)
    if not (report := outcome(case, given, sources, output_of(case, given))):
        return
    if given.get("--match") == "union":  # As in anndata, genes that differ in order are sorted.
        whole = whole.take(np.argsort(np.arange(LENGTH).astype(str)), 1 - axis)
    if "--stack" in given:
        whole = np.stack([whole, whole * 2], axis)
    expected = oracle.subset(given, whole, axis, case.kind)[0]
    if "--append" in given and not is_told_apart(case, given):
        expected = np.concatenate([expected] * 2, oracle.swapped(given, axis))
    check_file(case, given, report, expected)
    if not given.keys() & {"--dry-run", "--fill-missing", "--append"} and report["format"] != "raw":
        flags = "--axis --stack --sort --no-sort --by-coords --duplicates --dataset --exclude"
        flags += " --from --blend --trim --dims --transpose --merge --label --match"
        flags += " --attributes --use-bounds --no-use-bounds --no-unpack"
        shared = words(given, *f"{flags} --slice --select --nearest --take --unpack --cast".split())
        described = "" if sources == ["parts"] else files.DESCRIPTIONS.get(case.kind, "")
        run(f"verify {report['output']} --source {' '.join(sources)} {shared} {described}")


def test_split(case, given):
    if not given.keys() & {rule.split()[0] for rule in RULES}:
        if "--stride" in given:
            given["--size"] = "4"
        elif "--squeeze" in given or "--drop-last" in given:
            given["--size"] = "1" if "--squeeze" in given else "5"
        else:
            given["--sections"] = "2"
    axes = [int(axis) for axis in given.get("--axis", "0").split(",")]
    if "--concat" in given:
        sources = listed(case, given, oracle.swapped(given, axes[0]))
    else:
        sources = [source(case)]
    if table := Path(given.get("--together", "")).suffix[1:]:
        files.write(table, "twice", factor=2)
    elif "--together" in given:
        sources.append(write(case, "twice", factor=2))
    only = "--only" in given and outcome(case, given, sources, "some")
    given.pop("--only", None)
    if only is None or not (report := outcome(case, given, sources, "out")):
        return
    splits = report.get("splits", [report])
    assert len(splits) == 1 + ("--together" in given)
    for factor, split in enumerate(splits, 1):
        chosen, kept = oracle.subset(
            given, VALUES * factor, oracle.swapped(given, axes[0]), case.kind
        )
        if table and factor == 2:  # It has the rows of the array, and none of its other options.
            case, rows = case._replace(kind=table), kept[axes[0]]
            given = {flag: value for flag, value in given.items() if flag not in OF_ARRAYS}
            chosen, kept, axes = VALUES[rows] * factor, [rows], [0]
        last = check_split(case, given, split, chosen, kept, axes)
        if only and last is not None:
            (part,) = (own := only.get("splits", [only])[factor - 1])["parts"]
            assert Path(part["path"]).name == Path(split["parts"][-1]["path"]).name
            check_file(case, given, own | part, last)
            run("verify", own["manifest"])


def check_split(case, given, report, chosen, kept, axes):
    """Return what the last part holds, unless this is a dry run."""
    parts, axis = report["parts"], axes[0]
    is_beside = case.kind in files.TABLES and given.get("--together")
    if given.get("--by") == "variable":  # The file has one, so its part is all of it.
        given = {flag: value for flag, value in given.items() if flag != "--by"}
        cuts = {axis: [0, chosen.shape[axis]]}
    else:
        cuts = {each: edges_of(case, given, report, chosen.shape[each], each) for each in axes}
    positions = [np.arange(*span) for span in pairwise(cuts[axis])]
    if given.keys() & {"--shuffle", "--stratify", "--group-by"} or "labels" in given.get(
        "--by", ""
    ):
        if "--dry-run" in given:
            return None
        positions = dealt_rows(given, report, kept[axis], cuts[axis])
        expected = [chosen.take(each, axis) for each in positions]
    else:
        expected = oracle.windows(given, chosen, cuts, case.kind)
    if "--squeeze" in given:
        expected = [part.squeeze(tuple(axes)) for part in expected]
    for part, values in zip(parts, expected, strict=True):
        check_file(case, given, report | part, values)
    if "--dry-run" in given:
        return None
    if "--max-bytes" in given and report["format"] != "zarr" and not is_beside:
        assert max(os.path.getsize(part["path"]) for part in parts) <= int(given["--max-bytes"])
    if case.kind in CLIMATE and axes == [0] and report["format"] not in ("npy", "raw"):
        times = [files.arrays_in(part["path"], report["format"])["time"] for part in parts]
        if not given.keys() & {"--overlap", "--stride", "--pad"}:
            days = [DAYS[kept[0][each]].astype("i4") for each in positions]
            assert_all_same(map(np.atleast_1d, times), days)
    run("verify --checksums" if "--checksum" in given else "verify", report["manifest"])
    back = f"back-{Path(report['manifest']).stem}{files.SUFFIXES[case.kind]}"
    joined = run(f"join {report['manifest']} -o {back} --json").json
    for each in axes:
        margin = range(max(cuts[each][0] - 2, 0), cuts[each][0])  # The first part overlaps these.
        rows = (
            np.sort(np.concatenate(positions))
            if each == axis
            else range(cuts[each][0], cuts[each][-1])
        )
        chosen = chosen.take(np.r_[margin, rows].astype(int), each)
    if oracle.unpacks(given, case.kind) and not given.keys() & {"--unpack", "--cast"}:
        chosen = ((chosen - files.OFFSET) / files.SCALE).astype(VALUES.dtype)  # It is packed again.
    check_file(case, {}, joined, chosen)
    return expected[-1]


def edges_of(case, given, report, length, axis):
    """Where the rule leaves the edges open, the report's must be sound ones."""
    is_by_bytes = case.kind == "checkpoint" and "--sections" in given
    if not (is_by_bytes or given.keys() & {"--by", "--max-bytes", "--align", "--group-by"}):
        return oracle.edges(given, length)
    place = axis if len(report["parts"][0]["core_stop"]) > 1 else 0
    cores = [(part["core_start"][place], part["core_stop"][place]) for part in report["parts"]]
    cores = sorted(set(cores)) if given.get("--axis") == "0,1" else cores
    edges = [0, *(stop for _, stop in cores)]
    assert edges == sorted(edges) and (edges[-1] == length or "--drop-last" in given)
    return edges


def dealt_rows(given, report, rows, edges):
    """Return each part's positions among `rows`, checking them where NumPy has no one answer."""
    if "--by" in given:
        return oracle.rows_by(given, rows)
    if not given.keys() & {"--stratify", "--group-by"}:
        order = oracle.order(given, len(rows))
        return [order[start:stop] for start, stop in pairwise(edges)]
    recorded = [rows.tolist().index(row) for row in np.load(report["rows"])]
    assert len(set(recorded)) == len(recorded) == edges[-1]
    positions = [np.array(recorded[start:stop], int) for start, stop in pairwise(edges)]
    labels = oracle.LABELS[rows]
    for label in set(labels):
        counts = np.array([np.sum(labels[each] == label) for each in positions])
        if "--group-by" in given:
            assert np.count_nonzero(counts) == 1
        else:
            assert np.all(abs(counts - np.diff(edges) * np.mean(labels == label)) < 1)
    return positions
