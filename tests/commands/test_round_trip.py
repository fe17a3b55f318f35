"""Split, verify and join in every pair of formats, against NumPy."""

from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import PADDED, arrays, stored
from tests.support import (
    SUFFIXES,
    assert_all_same,
    assert_same,
    load,
    new_folder,
    parts_of,
    run,
    slabs_of,
    slow_route,
)

SLABS = st.sampled_from([1, 40, 300, 2**22])
MANY = settings(max_examples=3 * settings.default.max_examples)


@MANY
@given(st.data(), arrays(), st.sampled_from([None, *SUFFIXES]), st.integers(1, 4), SLABS)
def test_split_is_numpys_and_join_undoes_it(data, values, format, count, slab):
    axis = data.draw(st.integers(-values.ndim, values.ndim - 1))
    with new_folder(), slabs_of(slab):
        source = stored(data, values)
        line = f"split {source} -n {count} -a {axis} --json --checksum"
        line += f" -f {format}" * bool(format)
        planned, result = run(f"{line} --dry-run"), run(line)
        assert_all_same(parts_of(result), np.array_split(values, count, axis))
        assert (planned.json["parts"], planned.json["routes"]) == (
            result.json["parts"],
            result.json["routes"],
        )
        run("verify in-parts")
        joined = "out" + Path(source).suffix
        run(f"join in-parts -o {joined}")
        assert_same(load(joined), values)
        if source == "in.npy" and (values.dtype, format) != (PADDED, "zarr"):
            assert Path(joined).read_bytes() == Path(source).read_bytes()
        Path(source).rename("gone")
        assert "checksums" in run("verify in-parts").err


@given(st.data(), arrays(least=1), SLABS)
def test_the_slow_route_gives_the_same(data, values, slab):
    axis = data.draw(st.integers(0, values.ndim - 1))
    indices = sorted(data.draw(st.lists(st.integers(0, 10), max_size=3)))
    with new_folder(), slabs_of(slab), slow_route():
        result = run(f"split {stored(data, values)} --indices '{indices}' -a {axis} --json")
        assert result.json["routes"]["values"] == values.nbytes
        assert_all_same(parts_of(result), np.split(values, indices, axis))


@given(st.data(), arrays(least=1), st.sampled_from([None, *SUFFIXES]), SLABS)
def test_join_restores_a_squeezed_axis(data, values, format, slab):
    axis = data.draw(st.integers(0, values.ndim - 1))
    with new_folder(), slabs_of(slab):
        source = stored(data, values)
        line = f"split {source} --size 1 --squeeze -a {axis} --json" + f" -f {format}" * bool(
            format
        )
        result = run(line)
        expected = [values[(slice(None),) * axis + (i, ...)] for i in range(values.shape[axis])]
        assert_all_same(parts_of(result), expected)
        run("verify in-parts")
        run("join in-parts -o out.npy")
        assert_same(load("out.npy"), values)


@given(st.data(), arrays(["u1", "<f4", "S3"]), st.sampled_from(list(SUFFIXES.values())), SLABS)
def test_inputs_of_mixed_formats_and_chunks_join_as_numpy_joins_them(data, values, suffix, slab):
    axis = data.draw(st.integers(0, values.ndim - 1))
    indices = sorted(data.draw(st.lists(st.integers(0, 9), min_size=1, max_size=3)))
    with new_folder(), slabs_of(slab):
        paths = []
        for number, part in enumerate(np.split(values, indices, axis)):
            path = Path(stored(data, part))
            paths.append(path.rename(path.with_stem(str(number))))
        run(f"join -a {axis} -o out{suffix}", *paths)
        assert_same(load(f"out{suffix}"), values)


@given(st.data(), arrays(["<i2", "<f8"]), st.sampled_from(list(SUFFIXES.values())), SLABS)
def test_stack_is_numpys(data, values, suffix, slab):
    axis = data.draw(st.integers(-values.ndim - 1, values.ndim))
    with new_folder(), slabs_of(slab):
        first = Path(stored(data, values))
        first = first.rename(first.with_stem("first"))
        run(f"join {first} {stored(data, values[::-1])} --stack -a {axis} -o out{suffix}")
        assert_same(load(f"out{suffix}"), np.stack([values, values[::-1]], axis))


@given(st.data(), arrays(["<i2", ">f8"], least=1), SLABS)
def test_one_file_is_rechunked(data, values, slab):
    chunks = [data.draw(st.integers(1, 5)) for _ in values.shape]
    shards = [n * data.draw(st.integers(1, 3)) for n in chunks]
    with new_folder(), slabs_of(slab):
        run(f"join {stored(data, values)} --chunks '{chunks}' --shards '{shards}' -o out.zarr")
        assert_same(load("out.zarr"), values)
