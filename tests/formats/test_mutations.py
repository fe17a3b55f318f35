"""A file with a few bytes changed is used or refused in one line, and never ends in a crash."""

import os
import re
import zipfile
from pathlib import Path

import netCDF4
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from tests.mutations import Sample, in_bytes, in_json, trials
from tests.support import assert_same, load, numbered, refused, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
VALUES = numbered(6, 4, dtype="i4")
WORDS = np.array(["a", "", "é€", "long " * 9], object)
COMMANDS = [
    "split -o out/parts --indices 1",
    "join -o out/a.npz",
    "join -o out/a.zarr --zarr-format 3",
    "pad -o out/a.zarr --zarr-format 2 --width 1",
    "info",
]


def in_zarr(target, values=VALUES, **storage):
    storage.setdefault("chunks", (4, 4)[: values.ndim])
    return Path(save("in.zarr", values, **storage)), Path("in.zarr", target)


def in_v2(target, compressor, **storage):
    return in_zarr(target, zarr_format=2, compressors=compressor, **storage)


def in_group(target, version):
    root = zarr.open_group("in.zarr", mode="w", zarr_format=version, attributes={"title": "t"})
    named = {"dimension_names": ["y", "x"], "attributes": {"_FillValue": "AAAAAAAA8D8="}}
    if version == 2:
        named = {"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"], "units": "m"}}
    root.create_array("data", data=VALUES / 2, **named)
    return Path("in.zarr"), Path("in.zarr", target)


def in_npy(values):
    return (Path(save("in.npy", values)),) * 2


def in_npz(compressed):
    with zipfile.ZipFile(save("in.npz", VALUES, compressed=compressed), "a") as archive:
        archive.writestr("README", "hello", zipfile.ZIP_DEFLATED)
    return (Path("in.npz"),) * 2


def in_netcdf3(variant):
    """Its header is most of it."""
    with netCDF4.Dataset("in.nc", "w", format=variant) as file:
        file.title = "t"
        file.createDimension("t", None)
        file.createDimension("x", 3)
        file.createVariable("x", "i1", ("x",))[:] = 1, 2, 3
        file.createVariable("t", "f4", ("t",))[:] = 1, 2
        file.createVariable("v", "i2", ("t", "x"), fill_value=-1)[:] = VALUES[:2, :3]
    return (Path("in.nc"),) * 2


def in_zip(method, **storage):
    store, _ = in_zarr("", compressors=None, **storage)
    with zipfile.ZipFile("in.zip", "w", method) as archive:
        for path in sorted(store.rglob("*")):
            archive.write(path, path.relative_to(store))
    return (Path("in.zip"),) * 2


def unchecked_shards(target):
    sharding = codecs.ShardingCodec(chunk_shape=(2, 2), index_codecs=[codecs.BytesCodec()])
    return in_zarr(target, serializer=sharding, compressors=None)


SAMPLES = {
    "npy": lambda: in_npy(VALUES),
    "npy of structs": lambda: in_npy(np.zeros(4, [("a", "<M8[s]"), ("b", "U2", (2,))])),
    "stored npz": lambda: in_npz(False),
    "deflated npz": lambda: in_npz(True),
    "classic netCDF": lambda: in_netcdf3("NETCDF3_CLASSIC"),
    "CDF-5": lambda: in_netcdf3("NETCDF3_64BIT_DATA"),
    "stored zip": lambda: in_zip(zipfile.ZIP_STORED),
    "deflated zip of shards": lambda: in_zip(zipfile.ZIP_DEFLATED, chunks=(2, 2), shards=(4, 4)),
    ".zarray of Blosc": lambda: in_v2(".zarray", numcodecs.Blosc()),
    ".zarray of LZMA": lambda: in_v2(".zarray", numcodecs.LZMA(preset=0)),
    ".zarray of filters": lambda: in_v2(".zarray", numcodecs.Zlib(), filters=numcodecs.Delta("i4")),
    ".zarray of structs": lambda: in_v2(".zarray", None, values=numbered(4, dtype="i2,S2")),
    ".zattrs": lambda: in_group("data/.zattrs", 2),
    ".zgroup": lambda: in_group(".zgroup", 2),
    "zarr.json of a group": lambda: in_group("zarr.json", 3),
    "zarr.json of a member": lambda: in_group("data/zarr.json", 3),
    "zarr.json of shards": lambda: in_zarr("zarr.json", chunks=(2, 2), shards=(4, 4)),
    "zarr.json of a transpose": lambda: in_zarr(
        "zarr.json", filters=codecs.TransposeCodec(order=(1, 0))
    ),
    "zarr.json of times": lambda: in_zarr("zarr.json", numbered(4, dtype="M8[s]")),
    "zarr.json of strings": lambda: in_zarr("zarr.json", WORDS, dtype=str),
    "shard": lambda: unchecked_shards("c/0/0"),
    "strings": lambda: in_zarr("c/0", WORDS, dtype=str, compressors=None),
} | {
    f"{name} chunk": lambda name=name: in_v2("0.0", getattr(numcodecs, name)())
    for name in ("Blosc", "BZ2", "GZip", "LZ4", "Zstd")
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_is_used_or_refused_in_one_line_that_names_it(name):
    source, target = SAMPLES[name]()
    damage = in_json if target.read_bytes().startswith(b"{") else in_bytes
    for result in trials(Sample(source, target, damage, COMMANDS), name, 40):
        if result.status:
            lines = [n for n in result.err.splitlines() if not n.startswith("Warning: ")]
            assert len(lines) == 1, (target.read_bytes(), result.err)
            assert str(source) in lines[0] or "out/" in lines[0], (target.read_bytes(), result.err)
        elif source.suffix in (".npz", ".zip") and os.path.exists("out/a.npz"):
            assert_same(load("out/a.npz"), VALUES)  # A zip archive has checksums.


@pytest.mark.parametrize("name", ["stored npz", "stored zip"])
@pytest.mark.parametrize("field", ["name", "comment length"])
def test_damage_to_a_zip_directory_does_not_hide_a_member(name, field):
    source, _ = SAMPLES[name]()
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("c/1/0" if name == "stored zip" else "last.npy", bytes(64))
    data = bytearray(source.read_bytes())
    *_, previous, last = (match.start() for match in re.finditer(b"PK\1\2", data))
    data[last + 46 if field == "name" else previous + 32] = ord("x")
    source.write_bytes(data)
    assert f"{source} is a damaged zip archive" in refused("split -n 2", source)
