"""netCDF-3 outputs have the very bytes that netCDF's own library writes for the same contents."""

import json
import os
import resource
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray

from arraysplit_cli.storage.local import LocalFile
from tests.engine.test_kills import count_steps, victim
from tests.forks import fork
from tests.formats.netcdf3_files import (
    CDF5,
    CLASSIC,
    NARROW,
    OFFSET,
    VARIANTS,
    WIDE,
    paths,
    taken,
    weather,
    write,
    write_weather,
)
from tests.formats.reading import arrays_of, assert_same_file
from tests.support import assert_same, numbered, refused, run, slabs_of, slow_route

both_widths = pytest.mark.parametrize("width", [NARROW, WIDE])


def assert_bytes(path, variables, *variant, writer=write_weather, **more):
    expected = writer("expected.nc", variables, *variant, **more)
    assert_same_file(path, expected)
    assert_same_bytes(path, expected)


def assert_same_bytes(path, expected):
    """The library rounds some small files up to a page."""
    ours, theirs = Path(path).read_bytes(), Path(expected).read_bytes()
    assert theirs in (ours, ours.ljust(4096, b"\0"))


def assert_rejoins(folder="in-parts"):
    run("verify", folder)
    run("join -o joined.nc --force", folder)
    assert_same_bytes("joined.nc", "in.nc")


@both_widths
@pytest.mark.parametrize(("variant", "dim"), [(CLASSIC, "time"), (OFFSET, "lat"), (CDF5, "lon")])
def test_parts_are_what_the_library_writes_and_join_to_the_source(variant, dim, width):
    write_weather("in.nc", variables := weather(width), variant)
    with slabs_of(4096):
        parts = paths(run("split in.nc -n 2 --checksum --json -a", dim))
        assert_rejoins()
    length = {"time": 7, "lat": 3, "lon": width}[dim]
    for part, indices in zip(parts, np.array_split(range(length), 2), strict=True):
        assert_bytes(part, taken(variables, dim, indices), variant)
    run("verify in-parts --checksums")
    run("join -o listed.nc -a", dim, *parts)
    assert Path("listed.nc").read_bytes() == Path("in.nc").read_bytes()


@both_widths
def test_the_route_of_values_gives_the_same_bytes(width):
    write_weather("in.nc", weather(width))
    with slow_route(), slabs_of(256 if width == NARROW else 4096):
        assert run("split in.nc -a time -n 3 -j 2 --json").json["routes"]["bytes"] == 0
        assert_rejoins()


@both_widths
@pytest.mark.parametrize(
    ("options", "dim", "indices"),
    [
        ("--slice time=2:5", "time", [2, 3, 4]),
        ("--slice time=::-2", "time", [6, 4, 2, 0]),
        ("--slice time=3:3", "time", []),
        ("--slice lon=1:4", "lon", [1, 2, 3]),
        ("--slice lat=::2", "lat", [0, 2]),
    ],
)
def test_slices(options, dim, indices, width):
    write_weather("in.nc", variables := weather(width))
    run(f"join in.nc -o out.nc {options}")
    assert_bytes("out.nc", taken(variables, dim, indices))


@both_widths
def test_a_shuffle_and_an_overlap(width):
    write_weather("in.nc", variables := weather(width))
    first, _ = paths(run("split in.nc -a time -n 2 --shuffle --json"))
    assert_bytes(first, taken(variables, "time", np.random.RandomState(0).permutation(7)[:4]))
    assert_rejoins()
    _, second = paths(run("split in.nc -a time -n 2 --overlap 1 -o wider --json"))
    assert_bytes(second, taken(variables, "time", [3, 4, 5, 6]))
    assert_rejoins("wider")


@both_widths
def test_a_pad_continues_the_time(width):
    write_weather("in.nc", variables := weather(width))
    run("pad in.nc -a time --width 0:2 --mode edge -o out.nc")
    expected = taken(variables, "time", [*range(7), 6, 6]) | {"time": weather(records=9)["time"]}
    assert_bytes("out.nc", expected)


@both_widths
def test_a_cast_and_a_choice_of_arrays_change_the_records(width):
    write_weather("in.nc", variables := weather(width))
    run("join in.nc --cast flag=int32 --exclude wind -o out.nc")
    del variables["wind"]
    assert_bytes("out.nc", variables | {"flag": ("time", numbered(7))})


def test_a_squeeze_is_undone_by_its_manifest_or_by_a_stack():
    write_weather("in.nc", weather())
    parts = paths(run("split in.nc -a time --size 1 --squeeze --json"))
    source = xarray.load_dataset("in.nc")
    xarray.testing.assert_identical(xarray.load_dataset(parts[2]), source.isel(time=2))
    assert_rejoins()
    run("join --stack -a time --copy mask --copy crs --copy label -o stacked.nc", *parts)
    xarray.testing.assert_equal(xarray.load_dataset("stacked.nc"), source)


def test_a_stack_becomes_the_record_dimension():
    write_weather("in.nc", variables := weather())
    assert "so stack is, and time is not" in run("join in.nc in.nc --stack -o out.nc").err
    with netCDF4.Dataset("out.nc") as file:
        assert [name for name, dim in file.dimensions.items() if dim.isunlimited()] == ["stack"]
        assert file["crs"].dimensions == ("stack",)
    assert_same(arrays_of("out.nc")["t"], np.stack([variables["t"][1]] * 2))


@pytest.mark.parametrize(("dtype", "variant"), [("i1", CLASSIC), ("i2", OFFSET), ("u2", CDF5)])
def test_the_records_of_a_lone_variable_have_no_padding(dtype, variant):
    write("in.nc", variables := {"v": ("time x", numbered(5, 3, dtype=dtype))}, variant)
    first, _ = paths(result := run("split in.nc -n 2 --json"))
    assert "Warning" not in result.err
    assert_bytes(first, taken(variables, "time", [0, 1, 2]), variant, writer=write)
    assert_rejoins()


def test_a_part_may_have_no_records():
    write_weather("in.nc", variables := weather(records=2))
    *_, empty = paths(run("split in.nc -a time -n 3 --json"))
    assert_bytes(empty, taken(variables, "time", []))
    assert_rejoins()


def test_inputs_may_order_their_variables_differently_and_be_of_any_variant():
    variables = weather()
    write_weather("a.nc", taken(variables, "time", [0, 1, 2]))
    write("b.nc", dict(reversed(taken(variables, "time", [3, 4]).items())), CDF5)
    write("c.nc", taken(variables, "time", [5, 6]), unlimited=None)
    run("join a.nc b.nc c.nc -a time --attributes first -o out.nc")
    assert_bytes("out.nc", variables)
    line = "split a.nc b.nc c.nc --concat -a time --attributes first -n 2 -o parts --json"
    _, second = paths(run(line))
    assert_bytes(second, taken(variables, "time", [4, 5, 6]))


def test_a_missing_part_is_filled():
    write("in.nc", {"a": ("time", numbered(4)), "b": ("time", numbered(4, dtype="i2"))})
    paths(run("split in.nc -n 2 --json"))[0].unlink()
    run("join in-parts --fill-missing 9 -o out.nc")
    assert arrays_of("out.nc")["b"].tolist() == [9, 9, 3, 4]


def test_slack_after_the_header_and_zeros_after_text_are_kept():
    write_weather("in.nc", weather())
    with netCDF4.Dataset("in.nc", "a") as file:
        file["label"].note = "x" * 500
        file["label"].delncattr("note")
    data = Path("in.nc").read_bytes().replace(b"weather", b"w\xe9t\0h\0\0")
    data = data.replace(b"x" * 100, bytes(100))
    Path("in.nc").write_bytes(data)
    run("split in.nc -a time -n 2")
    run("join in-parts -o joined.nc")
    assert_same_file("joined.nc", "in.nc")
    joined, header = Path("joined.nc").read_bytes(), data.index(b"label")
    assert (len(joined), joined[:header]) == (len(data), data[:header])
    assert len(data) > write_weather("tight.nc", weather()).stat().st_size + 500


@pytest.mark.parametrize("variant", [CLASSIC, CDF5])
def test_streamed_records_are_counted(variant):
    data = write_weather("counted.nc", weather(), variant).read_bytes()
    width = 8 if variant == CDF5 else 4
    Path("in.nc").write_bytes(streamed := data[:4] + b"\xff" * width + data[4 + width :])
    run("join in.nc -o out.nc")
    assert Path("out.nc").read_bytes() == data
    Path("in.nc").write_bytes(streamed[:-9])
    assert "in.nc is truncated" in refused("info in.nc")


def test_the_last_padding_may_be_missing():
    variables = {"a": ("time", numbered(4)), "b": ("time", numbered(4, dtype="i1"))}
    Path("in.nc").write_bytes(write("whole.nc", variables).read_bytes().rstrip(b"\0")[:-3])
    run("join in.nc -o out.nc")
    assert_bytes("out.nc", variables, writer=write)


@pytest.mark.parametrize("variant", [CLASSIC, OFFSET])
def test_a_last_variable_may_be_too_large_for_its_size_field(variant):
    with netCDF4.Dataset("in.nc", "w", format=variant) as file:
        file.set_fill_off()
        file.createDimension("y", 5)
        file.createDimension("x", 2**28)
        file.createVariable("v", "i4", ("y", "x"))[4, -1] = 7
    run("join in.nc -o out.nc")
    with open("in.nc", "rb") as ours, open("out.nc", "rb") as theirs:
        assert b"\xff" * 4 in (head := ours.read(200))
        assert theirs.read(200) == head
    with netCDF4.Dataset("out.nc") as file:
        assert file["v"][4, -2:].tolist() == [0, 7]


@both_widths
@pytest.mark.parametrize("dim", ["time", "lon"])
def test_shares_make_the_same_parts(dim, width):
    write_weather("in.nc", weather(width))
    with slabs_of(4096):
        for share in range(3):
            run(f"split in.nc -a {dim} -n 2 --task {share}/3")
    assert_rejoins()


@pytest.mark.heavy
def test_a_cluster_makes_the_same_parts():
    write_weather("in.nc", weather())
    run("split in.nc -a time -n 3 --scheduler local")
    assert_rejoins()


@pytest.mark.parametrize("dim", ["time", "lon"])
def test_a_killed_split_resumes(dim):
    write_weather("in.nc", weather(records=60))
    line = f"split in.nc -n 3 -j 1 -o out -a {dim}"
    assert victim(line, count_steps(line) * 3 // 4).status == -9
    assert "damaged" not in run(f"{line} --resume").err
    assert_rejoins("out")


def test_a_finished_join_is_known():
    write_weather("in.nc", weather())
    run("join in.nc in.nc -a time --no-sort -o out.nc")
    before = os.stat("out.nc").st_ino
    run("join in.nc in.nc -a time --no-sort -o out.nc --resume")
    assert os.stat("out.nc").st_ino == before


def test_records_that_are_alike_do_not_move_whole_where_times_are_rebased():
    variables = weather()
    later = taken(variables, "time", [3, 4, 5, 6])
    later["time"] = ("time", later["time"][1] - 31, {"units": "days since 2001-02-01"})
    write_weather("a.nc", taken(variables, "time", [0, 1, 2]))
    write_weather("b.nc", later)
    run("join a.nc b.nc -a time -o out.nc")
    assert_bytes("out.nc", variables)


@pytest.mark.parametrize("formats", [(CDF5, "NETCDF4"), ("NETCDF4", CDF5)])
def test_netcdf_3_and_4_join_into_the_format_of_the_first(formats):
    variables = weather()
    write_weather("a.nc", taken(variables, "time", [0, 1, 2]), formats[0])
    write_weather("b.nc", taken(variables, "time", [3, 4, 5, 6]), formats[1])
    run("join a.nc b.nc -a time -o out.nc")
    expected = write_weather("expected.nc", variables, formats[0])
    xarray.testing.assert_identical(xarray.load_dataset("out.nc"), xarray.load_dataset(expected))
    assert Path("out.nc").read_bytes()[:4] == expected.read_bytes()[:4]


@pytest.mark.parametrize("spare", [0, -1])
def test_max_bytes_counts_the_padding_of_each_record(spare):
    write_weather("in.nc", variables := weather(records=40))
    size = write_weather("nine.nc", taken(variables, "time", range(9))).stat().st_size
    run(f"split in.nc -a time --max-bytes {size + spare} --task 0/1")
    assert len(arrays_of("in-parts/in-00000.nc")["time"]) == 9 + spare


def test_max_bytes_holds_on_a_dimension_within_the_records():
    write_weather("in.nc", weather(60, records=40))
    for cap in range(6000, 6700, 300):
        run(f"split in.nc -a lon --max-bytes {cap} --task 0/1 -o {cap}")
        sizes = [path.stat().st_size for path in Path(str(cap)).glob("*.nc")]
        assert cap - 800 < max(sizes) <= cap


@pytest.fixture
def calls(monkeypatch):
    """How often files were read, written and copied, and under "read" how many bytes were read."""
    counts = Counter()

    def counting(name, function):
        def counted(file, first, *more):
            counts[name] += 1
            counts["read"] += len(first[0]) if name == "preadv" else 0
            return function(file, first, *more)

        return counted

    for owner, name in ((os, "preadv"), (LocalFile, "write"), (LocalFile, "copy")):
        monkeypatch.setattr(owner, name, counting(name, getattr(owner, name)))
    return counts


def test_records_move_whole_and_small_variables_take_few_calls(calls):
    write_weather("in.nc", weather(records=5000))
    for line in ("split in.nc -a time -n 2", "join in-parts -o out.nc"):
        assert run(line, "--json").json["routes"]["values"] == 0
    assert calls["copy"] < 20
    assert calls["read"] < 200_000
    run("join in.nc --cast flag=int16 -o cast.nc")
    run("join in.nc -o out.zarr")
    assert calls["preadv"] + calls["write"] + calls["copy"] < 300


def test_a_box_is_read_without_the_rest(calls):
    write("in.nc", {name: ("time lat lon", numbered(4, 200, 300)) for name in "ab"})
    run("join in.nc --slice lat=20:30,lon=50:90 -o out.nc")
    assert_same(arrays_of("out.nc")["b"], numbered(4, 200, 300)[:, 20:30, 50:90])
    assert calls["read"] < os.path.getsize("in.nc") / 10
    assert calls["preadv"] < 20


def test_a_thousand_inputs_join_with_few_open_files():
    write("in.nc", {"a": ("time", numbered(1000)), "b": ("time x", numbered(1000, 3, dtype="i2"))})
    parts = paths(run("split in.nc -a time --size 1 --json"))
    result = fork("join -a time -o out.nc", *parts, limits={resource.RLIMIT_NOFILE: 64})
    assert result.status == 0, result.err
    assert Path("out.nc").read_bytes() == Path("in.nc").read_bytes()


def test_the_manifest_is_one_that_earlier_releases_refuse():
    write("in.nc", {"v": ("x", numbered(4))})
    np.save("other.npy", numbered(4))
    for source, format in (("in.nc", "npz"), ("other.npy", "netcdf3")):
        run(f"split {source} -n 2 -f {format} -o {format}")
        (manifest,) = Path(format).glob("*.json")
        assert json.loads(manifest.read_text())["version"] == 3


@pytest.mark.parametrize("program", ["ncdump", "cdo -s info"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_programs_see_the_same_in_a_part(program, variant):
    if not shutil.which(program.split()[0]):
        pytest.skip(f"{program} is not installed")
    write_weather("in.nc", variables := weather(), variant)
    first, _ = paths(run("split in.nc -a time -n 2 --json"))
    expected = write_weather(first.name, taken(variables, "time", range(4)), variant)
    ours, theirs = (
        subprocess.run([*program.split(), path], capture_output=True, check=True).stdout
        for path in (first, expected)
    )
    assert ours == theirs != b""
