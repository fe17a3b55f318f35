import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_all_same, numbered, parts_of, refused, run, save


@pytest.fixture(autouse=True)
def source():
    return save("in.npy", numbered(10, 4))


def lengths(options):
    parts = run(f"split in.npy {options} --dry-run --json").json["parts"]
    return [part["stop"][0] - part["start"][0] for part in parts]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        *(
            (f"--indices '{typed}'", [2, 3, 5])
            for typed in ("2,5", "2, 5", "[2,5]", "(2, 5,)", "2 5")
        ),
        ("--indices -3", [7, 3]),
        ("--indices -8,-5", [2, 3, 5]),
        ("--lengths -1,2", [8, 2]),
        ("--size 1_000_000", [10]),
        ("-n 2 --axis -1", [2, 2]),
        ("-n 2 --tolerance 0", [5, 5]),
        ("--fractions 0.8,0.1,0.1", [8, 1, 1]),
        ("--fractions '80 %, 10%,10%'", [8, 1, 1]),
        ("--fractions 1/3,1/3,1/3", [4, 3, 3]),
        ("--max-bytes '0.2 kb'", [4, 4, 2]),
        ("--max-bytes 0.25KiB -f NPY", [8, 2]),
    ],
)
def test_rules_as_people_type_them(options, expected):
    assert lengths(options) == expected


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("", 2, "Give one of --sections"),
        ("-n 2 --size 3", 2, "exclude each other"),
        ("-n 0", 2, "less than 1"),
        ("-n 2.5", 2, "no whole number"),
        ("--size 2GB", 2, "--max-bytes"),
        ("--size 1,000", 2, "1_000"),
        ("-n 2,2", 2, "--axis 0,1"),
        ("-n 2 -a 2", 2, "no axis 2: the shape (10, 4)"),
        ("-n 2 -a 0,-2", 2, "twice"),
        ("-n 2 -a time", 2, "no dimension time"),
        ("--fractions 0.8,0.1", 2, "add up to 0.9"),
        ("--indices 2 --exact", 2, "--exact goes with"),
        ("-n 2 --tolerance 0.1", 2, "--tolerance goes with --concat"),
        ("-n 2 --chunks 2,2", 2, "does not apply to npy"),
        ("-n 2 -f zarr --chunks 2", 2, "shape (5, 4)"),
        ("-n 2 -f zarr --compression gzip:10", 2, "levels 0 to 9"),
        ("-n 2 --max-memory lots", 2, "no size"),
        ("-n 2 --names a", 2, "1 name, and the rule makes 2"),
        ("-n 2 --names a,A", 2, "both be called"),
        ("-n 2 --names a,../b", 2, "no plain file name"),
        ("-n 2 --name {stem}", 2, "both be called"),
        ("-n 2 --name /{index}", 2, "no plain file name"),
        ("-n 2 --name {number}", 2, "{index}"),
        ("--section 2", 2, "Did you mean"),
        ("-n 3 --exact", 1, "1 left over"),
        ("--lengths 3,4", 1, "add up to 7, but the length is 10"),
        ("--indices 5,2", 1, "must not decrease"),
        ("-n 11 --no-empty", 1, "1 of 11 parts would be empty"),
        ("-n 5 --squeeze", 1, "part 0 has length 2"),
        ("-n 1_000_001", 1, "the limit is 1,000,000"),
        ("-n 2 --max-memory 1MB", 1, "--max-memory"),
    ],
)
def test_a_bad_call_gets_one_line(options, status, words):
    message = refused(f"split in.npy {options}", status=status)
    assert words in message
    assert message.count("\n") == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"a,b\n1,2\n", "looks like a table"),
        (b"some words", "is not a .npy"),
        (b"\x93NUMPY\x01", "truncated"),
        (b"PK\x03\x04", "zip archive"),
        (b"\x89HDF\r\n\x1a\n" + bytes(20), "cannot read"),
        (b"CDF\x01", "is truncated"),
    ],
)
def test_a_bad_source_gets_one_line(content, words):
    if content is not None:
        Path("bad.npy").write_bytes(content)
    message = refused("split bad.npy -n 2")
    assert words in message
    assert "bad.npy" in message
    assert message.count("\n") == 1


def test_a_url_is_not_supported():
    assert "ftp:// is no kind of URL" in refused("split ftp://127.0.0.1/a.zarr -n 2", status=2)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", ["in-00000.npy", "in-00001.npy"]),
        ("--names 'train, val.npy'", ["train.npy", "val.npy"]),
        ("--name {index}-of-{total}", ["00000-of-00002.npy", "00001-of-00002.npy"]),
        ("--name {start}-{stop:03d} -f hdf5", ["0-005.h5", "5-010.h5"]),
        ("--name x{index:d}.zarr", ["x0.zarr", "x1.zarr"]),
    ],
)
def test_names(options, names):
    result = run(f"split in.npy -n 2 {options} --json")
    assert set(os.listdir("in-parts")) == {*names, "in.manifest.json"}
    assert_all_same(parts_of(result), [numbered(10, 4)[:5], numbered(10, 4)[5:]])


def test_the_format_is_known_by_content_and_the_suffix_is_kept():
    os.rename("in.npy", "in.h5")
    run("split in.h5 -n 1")
    assert Path("in-parts/in-00000.h5").read_bytes() == Path("in.h5").read_bytes()


def test_json_has_the_keys_of_the_contract():
    result = run("split in.npy -a 1,0 -n 2,1 --json -q")
    part = result.json["parts"][1]
    assert {key: part[key] for key in ("path", "start", "stop", "bytes", "arrays")} == {
        "path": "in-parts/in-00001.npy",
        "start": [2, 0],
        "stop": [4, 10],
        "bytes": 80,
        "arrays": [{"name": "", "shape": [10, 2], "dtype": "int32"}],
    }
    assert result.err == ""


def test_stdout_is_silent_and_warnings_survive_quiet():
    result = run("split in.npy -n 11 -q")
    assert (result.out, result.err) == (
        "",
        "Warning: 1 of 11 parts will be empty (the length to cut is 10).\n",
    )
    assert run("split in.npy -n 2 --force").err.startswith("Split in.npy into 2 parts in in-parts")


def test_a_dry_run_of_ten_thousand_parts_fits_a_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = run("split --shape 1_000_000x3 --dtype f4 -n 10000 --overlap 2").out.splitlines()
    assert len(lines) < 32
    assert max(map(len, lines)) <= 80
    assert "array-09999.npy 999900:1000000 -2 +0 (102, 3) 1.2 KiB" in [
        " ".join(x.split()) for x in lines
    ]
    assert os.listdir() == ["in.npy"]


def test_a_pattern_in_quotes_is_expanded_unless_a_file_has_that_name():
    np.save("p2.npy", [3, 4])
    np.save("p1.npy", [1, 2])
    run("split 'p*.npy' --concat --size 3 -o both --name {index}")
    assert [np.load(f"both/0000{n}.npy").tolist() for n in range(2)] == [[1, 2, 3], [4]]
    np.save("p*.npy", [5])
    run("join 'p*.npy' -o one.npy")
    assert np.load("one.npy").tolist() == [5]


def test_an_option_that_does_not_add_up_is_refused_if_it_is_repeated():
    np.save("in.npy", np.arange(8).reshape(2, 4))
    for options in ("-n 2 -a 0 -a 1", "-a 0,1 --size 1 --size 2", "-n 2 --group-by a --group-by b"):
        assert "is given more than once" in refused(f"split in.npy {options}", status=2)
    assert not run("split in.npy -n 2 -a 1 -a 1 -q -o same").err
