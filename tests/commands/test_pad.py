from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

from arraysplit_cli.engine.copy import border
from tests.strategies import arrays, shapes, stored
from tests.support import (
    assert_same,
    load,
    new_folder,
    numbered,
    parts_of,
    refused,
    run,
    save,
    slabs_of,
)

COPYING = ["constant", "edge", "wrap", "reflect", "symmetric"]
STATISTICS = ["minimum", "maximum", "mean", "median"]
SLABS = st.sampled_from([1, 24, 200, 2**22])
MANY = settings(max_examples=3 * settings.default.max_examples)


def pairs(data, values, least=0, most=12):
    pair = st.tuples(st.integers(least, most), st.integers(least, most))
    return [data.draw(pair) for _ in values.shape]


def typed(listed):
    return ",".join(f"{before}:{after}" for before, after in listed)


@st.composite
def numbers(draw, dtypes=("u1", ">i2", "<i8", "<f4", ">f8", "<c16")):
    random = np.random.default_rng(draw(st.integers(0, 99)))
    return (random.random(draw(shapes(1, 6))) * 250).astype(draw(st.sampled_from(dtypes)))


def padded(data, values, widths, options, slab):
    with new_folder(), slabs_of(slab):
        source = stored(data, values)
        output = "out" + Path(source).suffix
        run(f"pad {source} --width {typed(widths)} {options} -o {output}")
        return load(output)


@MANY
@given(st.data(), arrays(least=1), st.sampled_from(COPYING), SLABS)
def test_copying_modes_are_exact_for_any_dtype(data, values, mode, slab):
    widths = pairs(data, values, most=12 if values.ndim < 3 else 3)
    places = np.pad(numbered(*values.shape), widths, mode)
    expected = np.concatenate([np.zeros(1, values.dtype), values.ravel()], dtype=values.dtype)
    assert_same(padded(data, values, widths, f"--mode {mode}", slab), expected[places])


@given(st.data(), numbers(), SLABS)
def test_the_last_axis_gives_corners_their_constant(data, values, slab):
    widths, constants = pairs(data, values, most=3), pairs(data, values, most=200)
    found = padded(data, values, widths, f"--value {typed(constants)}", slab)
    assert_same(found, np.pad(values, widths, constant_values=constants))


@MANY
@given(st.data(), numbers(), st.sampled_from(STATISTICS), SLABS, st.sampled_from([2, 7, 2**18]))
def test_statistics(data, values, mode, slab, block):
    widths = pairs(data, values, most=3)
    lengths = data.draw(st.none() | st.just(pairs(data, values, 1, 8)))
    options = f"--mode {mode}" + (f" --stat-length {typed(lengths)}" if lengths else "")
    with mock.patch.object(border, "_BLOCK_ELEMENTS", block):
        found = padded(data, values, widths, options, slab)
    expected = np.pad(values, widths, mode, stat_length=lengths)
    if mode == "mean" and values.dtype.kind in "fc":
        np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(values.dtype).eps)
    else:
        assert_same(found, expected)


@MANY
@given(st.data(), numbers() | numbers(["m8[s]"]), st.sampled_from(["reflect", "symmetric"]), SLABS)
def test_odd_reflection_is_exact_however_wide(data, values, mode, slab):
    widths = pairs(data, values, most=[40, 12, 3][values.ndim - 1])
    found = padded(data, values, widths, f"--mode {mode} --reflect-type odd", slab)
    assert_same(found, np.pad(values, widths, mode, reflect_type="odd"))


@given(st.data(), numbers(), SLABS)
def test_linear_ramp(data, values, slab):
    widths, ends = pairs(data, values, most=5), pairs(data, values, most=200)
    found = padded(data, values, widths, f"--mode linear_ramp --end-values {typed(ends)}", slab)
    expected = np.pad(values, widths, "linear_ramp", end_values=ends)
    slack = values.ndim if values.dtype.kind in "iu" else 1000 * np.finfo(values.dtype).eps
    np.testing.assert_allclose(found.astype(complex), expected, rtol=0, atol=slack)


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".zarr"])
def test_several_inputs_that_move_undecoded_still_get_their_pad(suffix):
    values = numbered(12, 6)
    storage = {} if suffix == ".npy" else {"chunks": (3, 3)}
    halves = [save(f"{n}{suffix}", half, **storage) for n, half in enumerate(np.split(values, 2))]
    result = run("split --concat --size 18 --pad edge -o long --json", *halves)
    assert_same(*parts_of(result), np.pad(values, ((0, 6), (0, 0)), "edge"))
    run(f"split {save('in' + suffix, values, **storage)} -n 2 -o parts")
    report = run(f"pad parts --width 3:4 -a 0 --value 7 -o out{suffix} --json").json
    assert report["routes"]["bytes"] + report["routes"]["units"] == values.nbytes
    assert_same(load(f"out{suffix}"), np.pad(values, ((3, 4), (0, 0)), constant_values=7))


@pytest.mark.parametrize("mode", ["mean", "linear_ramp", "median"])
def test_no_result_depends_on_slabs_or_workers(mode):
    save("in.npy", np.random.default_rng(0).random((300, 200)))
    run(f"pad in.npy --width 3 --mode {mode} -o first.npy -j 1")
    with slabs_of(512):
        run(f"pad in.npy --width 3 --mode {mode} -o second.npy -j 3")
    assert Path("first.npy").read_bytes() == Path("second.npy").read_bytes()


@pytest.mark.parametrize("mode", ["maximum", "minimum", "median", "mean"])
def test_nan_propagates(mode):
    values = np.array([[1, np.nan], [2, 3]])
    run(f"pad {save('in.npy', values)} --width 1 --mode {mode} -o out.npy")
    np.testing.assert_array_equal(load("out.npy"), np.pad(values, 1, mode))


@pytest.mark.parametrize("mode", [*STATISTICS, "linear_ramp"])
def test_booleans(mode):
    values = np.array([[True, False, False], [True, True, False]])
    run(f"pad {save('in.npy', values)} --width 2 --mode {mode} -o out.npy")
    assert_same(load("out.npy"), np.pad(values, 2, mode))


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ("--width 2", 2),
        ("--width 1:2", (1, 2)),
        ("--width '((1,2),(0,3))'", ((1, 2), (0, 3))),
        ("--width 1,2", ((1, 1), (2, 2))),
        ("--width 1:2 --axis -1", ((0, 0), (1, 2))),
        ("--to 8,-1", ((0, 3), (0, 0))),
        ("--to 9,6 --axis 1,0", ((0, 1), (0, 2))),
        ("--multiple-of 5", ((0, 0), (0, 3))),
        ("--width 1 --mode EMPTY", 1),
    ],
)
def test_amounts(options, widths):
    run(f"pad {save('in.npy', numbered(5, 7))} {options} -o out.npy")
    assert_same(load("out.npy"), np.pad(numbered(5, 7), widths))


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("u8", "18446744073709551615", 2**64 - 1),
        ("i2", "-1e3", -1000),
        ("f4", "0.1", np.float32(0.1)),
        (">f8", "-inf", -np.inf),
        ("f2", "NaN", np.nan),
        ("c8", "1+2j", 1 + 2j),
        ("?", "true", True),
        ("U3", "a:b", "a:b"),
        ("M8[s]", "2020-01-02T03:04:05", np.datetime64("2020-01-02T03:04:05")),
        ("M8[D]", "NaT", np.datetime64("NaT", "D")),
        ("m8[s]", "7", np.timedelta64(7, "s")),
        ("i2,f4", "3", (3, 3.0)),
    ],
)
def test_values(dtype, text, expected):
    run(f"pad {save('in.npy', np.zeros(1, dtype))} --width 1:0 -o out.npy --value", text)
    assert_same(load("out.npy")[:1], np.array([expected], dtype))


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        *[("u1", "-1"), ("u1", "256"), ("i4", "1.9"), ("i4", "nan"), ("f2", "1e6"), ("?", "2")],
        *[("f4", "1e-60"), ("f4", "1+2j"), ("S2", "abc"), ("M8[D]", "2020-01-01T05"), ("f8", "x")],
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_refused(dtype, text):
    save("in.npy", np.zeros(1, dtype))
    assert f"cannot hold the value {text}" in refused("pad in.npy --width 1 -o o.npy --value", text)


def test_refusals():
    save("in.npy", numbered(4, 4))
    save("empty.npy", numbered(0, 2))
    save("text.npy", np.array(["a"]))
    assert "never crops" in refused("pad in.npy --to 3 -o o.npy")
    assert "only a constant" in refused("pad empty.npy --width 1 --mode edge -o o.npy")
    assert "needs numbers" in refused("pad text.npy --width 1 --mode mean -o o.npy")
    assert "3 amounts" in refused("pad in.npy --width 1,2,3 -o o.npy", status=2)
    assert "--value needs" in refused("pad in.npy --width 1 --mode edge --value 1 -o o", status=2)
    assert "less than 0" in refused("pad in.npy --width -1 -o o.npy", status=2)
    line = "pad in.npy --width 1 -o o.npy --mode"
    assert "--end-values 1,2,3:" in refused(f"{line} linear_ramp --end-values 1,2,3", status=2)
    assert "a whole number" in refused(f"{line} mean --stat-length 1_", status=2)
    run("pad empty.npy --width 1 --value 7 -o o.npy")
    assert_same(load("o.npy"), np.full((2, 4), 7, "i4"))


def test_a_median_that_cannot_fit_is_refused_before_writing():
    np.lib.format.open_memmap("in.npy", "w+", "u1", (2**32,))
    message = refused("pad in.npy --width 1 --mode median --max-memory 1GiB -o out.npy")
    assert "median" in message
    assert "--stat-length" in message


@pytest.mark.parametrize("name", ["in.h5", "in.zarr"])
def test_padding_at_the_end_moves_the_untouched_chunks(name):
    values = numbered(10, 8)
    save(name, values, chunks=(4, 4), **({"compression": "gzip"} if name == "in.h5" else {}))
    result = run(f"pad {name} --width 0:3 --mode reflect -o out{name[2:]} --json")
    assert result.json["routes"]["units"] == values[:8].nbytes
    assert_same(load(f"out{name[2:]}"), np.pad(values, (0, 3), "reflect"))


@MANY
@given(st.data(), numbers(("<i2", "<f4")), st.sampled_from([None, *COPYING, "maximum"]), SLABS)
def test_tiles_are_windows_on_the_padded_array_and_join_trims_them(data, values, mode, slab):
    axes = data.draw(st.permutations(range(values.ndim)))[:2]
    sizes = [data.draw(st.integers(2, 7)) for _ in axes]
    overlaps = [data.draw(st.integers(0, 3)) for _ in axes]
    widths = [(0, 0)] * values.ndim
    for axis, size, overlap in zip(axes, sizes, overlaps, strict=True):
        widths[axis] = (overlap, overlap + -values.shape[axis] % size) if mode else (0, 0)
    whole = np.pad(values, widths, mode or "constant")
    with new_folder(), slabs_of(slab):
        line = f"split {stored(data, values)} --json -a '{axes}' --size '{sizes}'"
        result = run(f"{line} --overlap '{overlaps}'" + f" --pad {mode}" * bool(mode))
        counts = [-(-values.shape[axis] // size) for axis, size in zip(axes, sizes, strict=True)]
        for index, tile in zip(np.ndindex(*counts), parts_of(result), strict=True):
            window = [slice(None)] * values.ndim
            for axis, i, size, overlap in zip(axes, index, sizes, overlaps, strict=True):
                start = i * size - overlap + widths[axis][0]
                window[axis] = slice(max(start, 0), start + size + 2 * overlap)
            assert_same(tile, whole[tuple(window)])
        run("verify in-parts")
        run("join in-parts -o out.npy")
        assert_same(load("out.npy"), values)


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".zarr"])
def test_processed_tiles_of_another_dtype_are_stitched(suffix):
    values = numbered(10, 9)
    source = save(f"in{suffix}", values)
    result = run(f"split {source} -a 0,1 --size 4,4 --overlap 1 --pad reflect --json")
    for part in result.json["parts"]:
        mask = load(part["path"]) > 60
        save(part["path"], mask, **({"overwrite": True, "config": {}} if suffix == ".zarr" else {}))
    run(f"join in-parts -o out{suffix}")
    assert_same(load(f"out{suffix}"), values > 60)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".zarr"])
def test_the_suffix_of_the_output_chooses_its_format(suffix):
    values = numbered(3, 4)
    for source in "in.npy", "in.h5":
        run(f"pad {save(source, values)} --width 1 --force -o out{suffix}")
        assert_same(load(f"out{suffix}"), np.pad(values, 1))


def test_a_bare_output_takes_the_data_without_its_coordinates():
    values = numbered(3, 4)
    xarray.Dataset({"tas": (("y", "x"), values)}, {"x": np.arange(4.0)}).to_netcdf("in.nc")
    run("pad in.nc --dataset tas --width 1 -o out.npy")
    assert_same(np.load("out.npy"), np.pad(values, 1))
