"""What NumPy makes of the options in `options.py`. `given` maps each flag to its value."""

from fractions import Fraction
from itertools import pairwise, product

import numpy as np

from tests.pairs.files import BOUNDS, CLIMATE, DAYS, LENGTH, OFFSET, SCALE

LABELS = np.array(list("abbcaccbadba"))
INDICES = [5, 0, 3, 2, 1, 4]


def months(given):
    days = DAYS + (BOUNDS.sum() // 2 if "--use-bounds" in given else 0)
    return (np.datetime64("2000-01-01") + days).astype("M8[M]")


def unpacks(given, kind):
    is_bare = given.get("-f") in ("npy", "npz", "raw", "safetensors")
    return kind in CLIMATE and ("--unpack" in given or is_bare) and "--no-unpack" not in given


def seven(given, kind):
    """Return what an output holds for a typed 7, which is in physical units."""
    return (7 - OFFSET) / SCALE if kind in CLIMATE and not unpacks(given, kind) else 7


def blank(given, kind):
    """Return what a pad holds that was given no value. Packed arrays get a missing one."""
    if kind not in CLIMATE:
        return 0
    return np.nan if unpacks(given, kind) or (kind == "xarray" and "--cast" in given) else -32767


def subset(given, values, axis, kind):
    """Return the array that is worked on, and the source's indices on each of its axes."""
    kept = [np.arange(length) for length in values.shape]
    if text := given.get("--slice"):
        name, _, bounds = text.rpartition("=")
        part = slice(*(int(bound) if bound else None for bound in bounds.split(":")))
        kept[int(name or axis)] = kept[int(name or axis)][part]
    if "--select" in given:
        time = values.ndim - 2
        dates = months(given)[kept[time]]
        kept[time] = kept[time][(dates >= np.datetime64("2000-02"))]
    if "--take" in given:
        kept[axis] = kept[axis][[0, -1, 0] if values.ndim == 3 else INDICES]
    values = values[np.ix_(*kept)]
    if unpacks(given, kind):
        # A number in Zarr's attributes is a double.
        values = values.astype("f8" if kind == "xarray" else "f4") * SCALE + OFFSET
    values = values.astype("f4" if "--cast" in given else values.dtype)
    return (values.T, kept[::-1]) if "--transpose" in given else (values, kept)


def swapped(given, axis):
    """Return what an axis is on the other side of any --transpose."""
    return 1 - axis if "--transpose" in given else axis


def edges(given, length):
    """Return where the parts begin, and where the last one ends."""
    if "--stride" in given:  # Windows of 4 at every 2 overlap by 2, and meet in the middle.
        return [0, *range(3, length - 1, 2), length]
    if "--sections" in given and "--drop-last" in given:
        lengths = [length // (count := int(given["--sections"]))] * count
    elif "--sections" in given:
        lengths = map(len, np.array_split(range(length), int(given["--sections"])))
    elif "--size" in given:
        size = int(given["--size"])
        end = length // size * size if "--drop-last" in given else length
        starts_short = "--drop-last" in given and "--overlap" in given and "--pad" not in given
        return [*range(size * starts_short, end, size), end]
    elif "--indices" in given:
        lengths = map(len, np.split(np.arange(length), [2, 4]))
    elif "--lengths" in given:
        lengths = [2, length - 2]
    else:
        shares = np.array([Fraction(length, n) for n in (2, 4, 4)])
        lengths = (shares // 1).astype(int)
        lengths[np.argsort(lengths - shares, kind="stable")[: length - lengths.sum()]] += 1
    return np.cumsum([0, *lengths]).tolist()


def order(given, length):
    if "--shuffle" in given:
        return np.random.RandomState(int(given["--seed"])).permutation(length)
    return np.arange(length)


def rows_by(given, rows):
    """Return the positions among `rows` that each part of --by gets."""
    keys = (months(given) if given["--by"] == "month" else LABELS)[rows]
    positions = order(given, len(rows))
    parts = [positions[keys[positions] == key] for key in np.unique(keys)]
    return sorted(parts, key=min) if given["--by"] == "month" else parts


def windows(given, values, cuts, kind):
    """Return the parts between the edges that `cuts` has for each axis, overlapped and padded."""
    before, spans = 2 if "--overlap" in given else 0, []
    mode = given.get("--pad")
    for each in cuts.values():
        longest = int(given.get("--size", max(np.diff(each))))
        padded = [(start, start + before + longest) for start in each[:-1]]
        plain = [(max(start - before, 0), stop) for start, stop in pairwise(each)]
        if "--stride" in given:
            plain = padded = [(2 * number, 2 * number + 4) for number in range(len(each) - 1)]
        spans.append(padded if mode else plain)
    if mode:
        widths = [(before, LENGTH) if axis in cuts else (0, 0) for axis in range(2)]
        values = pad(given, values, widths, mode, kind)
    parts = []
    for box in product(*spans):
        slices = dict(zip(cuts, (slice(*span) for span in box), strict=True))
        parts.append(values[slices.get(0, ...), slices.get(1, slice(None))])
    return parts


def pad_widths(given, shape):
    if "--width" in given:
        widths = [(2, 4)] * 2
    else:
        widths = [(0, int(given["--to"]) - n if "--to" in given else -n % 10) for n in shape]
    return [(0, 0) if "--axis" in given else widths[0], widths[1]]


def pad(given, values, widths, mode, kind):
    if mode == "constant" and not given.keys() & {"--value", "--pad"}:
        return np.pad(values, widths, constant_values=blank(given, kind))
    details = {
        "--value": {"constant_values": seven(given, kind)},
        "--reflect-type": {"reflect_type": "odd"},
        "--stat-length": {"stat_length": 2},
    }
    settings = {key: value for flag in given for key, value in details.get(flag, {}).items()}
    return np.pad(values, widths, mode, **settings)
