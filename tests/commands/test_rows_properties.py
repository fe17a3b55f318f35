"""Every way of choosing and dealing out rows, alone and combined, against NumPy."""

from pathlib import Path

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.strategies import arrays, stored
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    new_folder,
    numbered,
    parts_of,
    run,
    save,
    slabs_of,
    slice_text,
)

PLAIN = ["u1", ">i2", "<f4", ">c16", "S3"]
TARGETS = ["", "-f npy", "-f npz", "-f hdf5 --compression gzip", "-f zarr"]


def draw_subset(data, values, axis):
    """Return some options, the array that they define, and its source rows on `axis`."""
    options, rows = [], np.arange(values.shape[axis])
    for sliced in data.draw(st.sets(st.integers(0, values.ndim - 1))):
        part = data.draw(st.slices(values.shape[sliced]))
        name = "" if sliced == axis and data.draw(st.booleans()) else f"{sliced}="
        options.append(f"--slice={name}{slice_text(part)}")
        values = values[(slice(None),) * sliced + (part,)]
        rows = rows[part] if sliced == axis else rows
    if len(rows) and data.draw(st.booleans()):
        indices = st.lists(st.integers(-len(rows), len(rows) - 1), max_size=14)
        masks = st.lists(st.booleans(), min_size=len(rows), max_size=len(rows))
        taken = data.draw(indices.map(lambda i: np.array(i, int)) | masks.map(np.array))
        options.append(f"--take {save('taken.npy', taken)}")
        values, rows = values[(slice(None),) * axis + (taken,)], rows[taken]
    if values.dtype.kind in "iu" and data.draw(st.booleans()):
        options.append(f"--cast {(dtype := data.draw(st.sampled_from(['i4', '>f8'])))}")
        values = values.astype(dtype)
    return " ".join(options), values, rows


def draw_sources(data, values, axis):
    """Store the values as one file, as several, or as the parts of a shuffled split."""
    kind = data.draw(st.sampled_from(["one", "one", "several", "manifest"]))
    if kind == "several":
        cuts = sorted(data.draw(st.lists(st.integers(0, values.shape[axis]), max_size=3)))
        pieces = enumerate(np.split(values, cuts, axis))
        return " ".join(save(f"in{n}{['.npy', '.h5'][n % 2]}", piece) for n, piece in pieces)
    source = stored(data, values)
    if kind == "manifest":
        run(f"split {source} -n 3 -a {axis} --shuffle --seed 9 -o earlier")
    return source if kind == "one" else "earlier"


@given(arrays(PLAIN, least=1), st.data(), st.sampled_from(TARGETS), st.sampled_from([16, 2**22]))
def test_a_join_of_a_subset_equals_numpy(values, data, target, slab):
    axis = data.draw(st.integers(0, values.ndim - 1))
    with new_folder(), slabs_of(slab):
        sources = draw_sources(data, values, axis)
        options, expected, _ = draw_subset(data, values, axis)
        options += "" if sources == "earlier" else f" -a {axis}"
        format = run(f"join {sources} {options} {target} -o out --json").json["format"]
        output = Path("out").rename(f"out.{format.replace('hdf5', 'h5')}")
        assert_same(load(output), expected)
        run(f"verify {output} --source {sources} {options}")


@given(arrays(PLAIN, least=1), st.data(), st.sampled_from(TARGETS), st.sampled_from([16, 2**22]))
def test_a_dealt_out_subset_equals_numpy_and_joins_back(values, data, target, slab):
    axis, seed = (
        data.draw(st.integers(0, values.ndim - 1)),
        data.draw(st.none() | st.integers(0, 9)),
    )
    labels = np.random.default_rng(0).integers(3, size=values.shape[axis])
    with new_folder(), slabs_of(slab):
        sources = draw_sources(data, values, axis)
        if sources == "earlier":  # Its rows are taken as they lie.
            values = values.take(np.random.RandomState(9).permutation(values.shape[axis]), axis)
        options, chosen, rows = draw_subset(data, values, axis)
        assume(len(rows))
        order = np.arange(len(rows))
        if seed is not None:
            options += f" --shuffle --seed {seed}"
            order = np.random.RandomState(seed).permutation(len(rows))
        rule = data.draw(st.sampled_from(["-n 3", "--size 2 --drop-last", "--by labels.npy"]))
        if rule == "-n 3":
            orders = np.array_split(order, 3)
        elif "--by" in rule:
            assume(sources != "earlier")
            np.save("labels.npy", labels)
            orders = [order[labels[rows][order] == label] for label in np.unique(labels[rows])]
        else:
            assume(len(rows) > 1)
            orders = list(order[: len(order) // 2 * 2].reshape(-1, 2))
        line = f"split {sources} --concat -a {axis} {rule} {options} {target} -o out --checksum"
        result = run(f"{line} --json")
        assert_all_same(parts_of(result), [chosen.take(order, axis) for order in orders])
        if seed is not None or "--by" in rule:
            assert_same(np.load(result.json["rows"]), rows[np.concatenate(orders)])
        assert not run("verify out --json").json["warnings"]
        run("verify out --checksums")
        run("join out --check -o back.npy")
        assert_same(load("back.npy"), chosen.take(np.sort(np.concatenate(orders)), axis))
        assert run(f"{line} --resume --json").json["status"] == "already complete"


@given(st.data(), st.integers(1, 12), st.booleans(), st.sampled_from([None, "wrap", "mean"]))
def test_windows_with_an_uneven_overlap_equal_numpy(data, length, drops, mode):
    values = numbered(length + 2, 3, dtype="f8")
    before, after, size = (data.draw(st.integers(low, min(3, length))) for low in (0, 0, 1))
    with new_folder(), slabs_of(32):
        options, chosen, _ = draw_subset(data, values, 0)
        assume(len(chosen) >= size and chosen.size)
        options += f" --size {size} --overlap {before}:{after}" + " --drop-last" * drops
        options += f" --pad {mode}" if mode else ""
        kept = len(chosen) // size * size if drops else len(chosen)
        starts = list(range(0, kept, size))
        if drops and not mode:
            starts = [i for i in starts if before <= i <= len(chosen) - size - after]
            assume(starts)
            kept = starts[-1] + size
        result = run(f"split {stored(data, values)} {options} -o out --json")
        if mode:
            overhang = max(-(-kept // size) * size + after - len(chosen), 0)
            padded = np.pad(chosen, ((before, overhang), (0, 0)), mode)
            expected = [padded[i : i + before + size + after] for i in range(0, kept, size)]
        else:
            expected = [chosen[max(i - before, 0) : i + size + after] for i in starts]
        for found, wanted in zip(parts_of(result), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-12, strict=True)
        run("verify out")
        run("join out -o back.npy")
        assert_same(load("back.npy"), chosen[max(starts[0] - before, 0) : kept + after])
