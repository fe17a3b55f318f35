"""A dataset's filters: what they mean, which can run outside h5py, and how to set them again."""

import ctypes
from functools import cache
from typing import NamedTuple

from h5py import h5z

from arraysplit_cli.formats import codecs
from arraysplit_cli.formats.hdf5.library import H5, LOCK, Damage, call
from arraysplit_cli.model.contents import Compression, Variable

GZIP, SHUFFLE, FLETCHER32, SZIP, NBIT, SCALEOFFSET = range(1, 7)
BZIP2, LZF, BLOSC, LZ4, BITSHUFFLE, ZFP, ZSTD, BLOSC2 = (
    307, 32000, 32001, 32004, 32008, 32013, 32015, 32026,
)  # fmt: skip
_COMPRESSORS = {
    GZIP: "gzip", SZIP: "szip", BZIP2: "bzip2", LZF: "lzf", BLOSC: "blosc", LZ4: "lz4",
    BITSHUFFLE: "bitshuffle", ZSTD: "zstd", BLOSC2: "blosc2",
}  # fmt: skip
_OTHERS = {SCALEOFFSET: "scaleoffset", ZFP: "zfp", 32017: "sz", 32024: "sz3", 32028: "sperr"}
_LOSSLESS = {*_COMPRESSORS, SHUFFLE, FLETCHER32, NBIT}
_BLOSC_NAMES = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")
_VERSION_FIELDS = {BLOSC: 2, BITSHUFFLE: 2, BLOSC2: 1, LZF: 3}
"""This many of a filter's first values tell only which release wrote the file."""
_SIZE_FIELDS = {SHUFFLE: 0, SCALEOFFSET: 4, BITSHUFFLE: 2}
"""The filter's value at this index is the size of an element."""


class Filter(NamedTuple):
    id: int
    flags: int
    values: tuple[int, ...]

    def value(self, index: int, default: int) -> int:
        return self.values[index] if index < len(self.values) else default

    @property
    def identity(self) -> tuple[int, ...]:
        if self.id == SCALEOFFSET and len(self.values) > 8:
            # Old releases left junk in a float's sign, and after the fill value.
            *head, is_float, size, sign, order, has_fill = self.values[:8]
            fill = self.values[8 : 8 + -(-size // 4)] if has_fill else ()
            return (self.id, *head, is_float, size, 0 if is_float else sign, order, *fill)
        return (self.id, *self.values[_VERSION_FIELDS.get(self.id, 0) :])

    @property
    def is_lossy(self) -> bool:
        """Unknown filters count as lossy."""
        if self.id == SCALEOFFSET:
            return self.values[:2] != (h5z.SO_INT, 0)
        return self.id not in _LOSSLESS

    @property
    def can_be_set(self) -> bool:
        """Most lossy plugins rewrite their values, and refuse to be given the result."""
        return self.id in (*_LOSSLESS, SCALEOFFSET, ZFP) or not is_available(self.id)


def read_filters(creation: H5) -> list[Filter]:
    return [Filter(*creation.get_filter(i)[:3]) for i in range(creation.get_nfilters())]


def check_filters(filters: list[Filter], itemsize: int, count: int) -> None:
    """Refuse settings that HDF5 never writes for chunks of `count` elements of this size."""
    for filter in filters:
        if filter.id == GZIP and (level := filter.value(0, 0)) > 9:
            raise Damage(f"gzip is said to have the level {level}")
        if filter.id in (NBIT, SCALEOFFSET) and filter.value(2, count) != count:
            raise Damage(f"a filter expects chunks of {filter.values[2]} elements, not {count}")
        size = filter.value(_SIZE_FIELDS[filter.id], 0) if filter.id in _SIZE_FIELDS else 0
        if size > itemsize:
            raise Damage(f"a filter expects elements of {size} bytes, not {itemsize}")


def recorded(variable: Variable) -> list[Filter]:
    listed = variable.native_to("hdf5").get("filters", ())
    return [Filter(id, flags, tuple(values)) for id, flags, values in listed]


def set_filters(creation: H5, filters: list[Filter]) -> None:
    for filter in filters:
        is_available(filter.id)  # This loads its plugin.
        # Bitshuffle puts three values of its own in front, every time.
        values = filter.values[3:] if filter.id == BITSHUFFLE else filter.values
        creation.set_filter(filter.id, filter.flags, values)


def is_available(filter_id: int) -> bool:
    if filter_id > SCALEOFFSET and filter_id != LZF:
        load_plugins()
    return bool(h5z.filter_avail(filter_id))


@cache
def load_plugins() -> None:
    """Register hdf5plugin's filters, in preference to those on HDF5_PLUGIN_PATH.

    hdf5plugin skips each filter that HDF5 finds on that path. But `import netCDF4` points the path
    at plugins that are linked to another copy of HDF5, and those cannot create a dataset in ours.
    """
    earlier = ctypes.c_uint()
    with LOCK:
        call("H5PLget_loading_state", ctypes.byref(earlier))
        call("H5PLset_loading_state", 0)
        try:
            import hdf5plugin  # noqa: F401
        finally:
            call("H5PLset_loading_state", earlier)


def compression_of(filters: list[Filter]) -> Compression:
    ids = [filter.id for filter in filters]
    main = next((f for f in filters if f.id in _COMPRESSORS), None)
    main = main or next((f for f in filters if f.id not in _LOSSLESS), None)
    name, level, shuffle = "none", None, SHUFFLE in ids
    if main is not None:
        name = (_COMPRESSORS | _OTHERS).get(main.id, f"filter {main.id}")
        if main.id in (GZIP, ZSTD, BZIP2) and main.values:
            level = _signed(main.values[0])
        if main.id == BLOSC:
            name += "-" + _BLOSC_NAMES[main.value(6, 0) % len(_BLOSC_NAMES)]
            level, shuffle = main.value(4, 5), shuffle or bool(main.value(5, 1))
    return Compression(name, level, shuffle, FLETCHER32 in ids)


def filters_for(compression: Compression) -> list[Filter]:
    """Return the nearest filters. gzip, which every reader has, stands in for what HDF5 lacks."""
    name, _, inner = compression.name.partition("-")
    level = compression.level
    values: tuple[int, ...] | None
    if name == "blosc":
        number = _BLOSC_NAMES.index(inner) if inner in _BLOSC_NAMES else 1
        id, values = BLOSC, (0, 0, 0, 0, 5 if level is None else level, compression.shuffle, number)
    elif name == "zstd":
        id, values = ZSTD, ((level or 3) % 2**32,)
    elif name == "bzip2":
        id, values = BZIP2, (level or 9,)
    elif name in ("lz4", "lzf"):
        id, values = (LZ4, (0,)) if name == "lz4" else (LZF, ())
    elif name == "gzip" and level is not None and 0 <= level <= 9:
        id, values = GZIP, (level,)
    else:
        id, values = GZIP, None if name == "none" else (4,)
    filters = []
    if compression.shuffle and id != BLOSC:
        filters.append(Filter(SHUFFLE, h5z.FLAG_OPTIONAL, ()))
    if values is not None:
        filters.append(Filter(id, h5z.FLAG_OPTIONAL, tuple(map(int, values))))
    if compression.checksum:
        filters.append(Filter(FLETCHER32, h5z.FLAG_MANDATORY, ()))
    return filters


def steps_for(filters: list[Filter], itemsize: int) -> list[codecs.Step] | None:
    """Return our own codecs for these filters, or None if any of them needs HDF5."""
    steps: list[codecs.Step] = []
    for filter in filters:
        if filter.id == GZIP:
            steps.append(codecs.Deflate(filter.value(0, 4)))
        elif filter.id == SHUFFLE:
            steps.append(codecs.Shuffle(filter.value(0, itemsize) or 1))
        elif filter.id == FLETCHER32:
            steps.append(codecs.Checksum("fletcher32"))
        elif filter.id == ZSTD:
            steps.append(codecs.Zstd(_signed(filter.value(0, 3))))
        elif filter.id == BLOSC and filter.value(6, 0) in (0, 1, 2, 4, 5):
            name = _BLOSC_NAMES[filter.value(6, 0)]
            steps.append(
                codecs.Blosc(name, filter.value(4, 5), filter.value(5, 1), filter.value(2, 1))
            )
        else:
            return None
    return steps


def _signed(value: int) -> int:
    return value - 2**32 if value >= 2**31 else value
