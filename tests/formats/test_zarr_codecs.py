"""Zarr's codecs and shards: moved as they are, or encoded again without changing a value."""

import json
import pickle
import sys
import tracemalloc
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from tests.formats.reading import assert_same_file, facts_of
from tests.support import (
    assert_all_same,
    assert_same,
    left_out,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    spawn,
)

wrapped = pytest.importorskip("zarr.codecs.numcodecs")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VALUES = numbered(12, 6, dtype="i4") ** 2
COMPRESSORS = ["Blosc", "BZ2", "GZip", "LZ4", "LZMA", "Zlib", "Zstd"]
CHECKSUMS = ["Adler32", "CRC32", "CRC32C", "Fletcher32", "JenkinsLookup3"]
LOSSY = {
    "BitRound": {"keepbits": 4},
    "Quantize": {"digits": 1, "dtype": "<f8"},
    "FixedScaleOffset": {"offset": 1, "scale": 3, "dtype": "<f8", "astype": "<i2"},
    "AsType": {"encode_dtype": "<f4", "decode_dtype": "<f8"},
    "Delta": {"dtype": "<f8"},
}


def sharded(chunk, inner=None, **settings):
    inner = inner or [codecs.BytesCodec(), codecs.GzipCodec()]
    return codecs.ShardingCodec(chunk_shape=chunk, codecs=inner, **settings)


def shards(serializer, **storage):
    return {"serializer": serializer, "compressors": None} | storage


LOSSLESS = {
    "raw": {"compressors": None},
    "zstd": {"compressors": codecs.ZstdCodec(level=5, checksum=True)},
    "gzip and crc32c": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "blosc": {"compressors": codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "transpose": {"filters": codecs.TransposeCodec(order=(1, 0))},
    "v2 keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "delta": {"filters": wrapped.Delta(dtype="<i4")},
    "shuffle": {"compressors": [wrapped.Shuffle(elementsize=4), wrapped.Zlib()]},
    "shards": {"chunks": (2, 2), "shards": (4, 4)},
    "index first": shards(sharded((2, 2), index_location="start")),
    "unchecked index": shards(sharded((2, 2), index_codecs=[codecs.BytesCodec()])),
    "nested shards": shards(sharded((2, 4), [sharded((1, 2))])),
    "transposed shards": shards(sharded((2, 2)), filters=codecs.TransposeCodec(order=(1, 0))),
    "compressed shards": shards(sharded((2, 2)), compressors=codecs.GzipCodec()),
    "v2 Fortran": {"zarr_format": 2, "order": "F"},
    "v2 delta": {"zarr_format": 2, "filters": [numcodecs.Delta("<i4"), numcodecs.Shuffle(4)]},
    "v2 base64": {"zarr_format": 2, "compressors": numcodecs.Base64()},
}
for name in COMPRESSORS + CHECKSUMS:
    LOSSLESS[f"v2 {name}"] = {"zarr_format": 2, "compressors": getattr(numcodecs, name)()}
    LOSSLESS[f"v3 {name}"] = {"compressors": getattr(wrapped, name)()}


def split_and_join(cut):
    values, result = load("in.zarr"), run(f"split in.zarr --indices {cut} -o {cut} --json")
    assert_all_same(parts_of(result), np.split(values, [cut]))
    run(f"join {cut} -o {cut}.zarr")
    assert_same(load(f"{cut}.zarr"), values)
    return result


def assert_kept():
    for cut in (4, 5):
        assert (split_and_join(cut).json["routes"]["values"] == 0) == (cut == 4)
        assert_same_file(f"{cut}.zarr", "in.zarr")


def assert_not_applied_again():
    split_and_join(4)
    assert_same_file("4.zarr", "in.zarr")
    assert "lossy filter" in split_and_join(5).err


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_codecs_are_kept(name):
    save("in.zarr", VALUES, **{"chunks": (4, 4), "fill_value": 3} | LOSSLESS[name])
    assert_kept()


def test_packed_bits_are_kept():
    save("in.zarr", VALUES % 3 == 0, chunks=(4, 4), zarr_format=2, filters=numcodecs.PackBits())
    assert_kept()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", LOSSY)
def test_lossy_codecs_are_never_applied_again(name, version):
    codec = getattr(numcodecs if version == 2 else wrapped, name)(**LOSSY[name])
    save("in.zarr", VALUES / 7, chunks=(4, 4), zarr_format=version, filters=codec)
    assert_not_applied_again()


def test_pcodec_is_kept():
    pytest.importorskip("pcodec")
    save("in.zarr", VALUES, chunks=(4, 4), serializer=wrapped.PCodec(), compressors=None)
    assert_kept()


def test_zfp_is_never_applied_again():
    pytest.importorskip("zfpy")
    save("in.zarr", VALUES / 7, chunks=(4, 4), serializer=wrapped.ZFPY(mode=4, tolerance=0.1))
    assert_not_applied_again()


@pytest.mark.skipif(not hasattr(codecs, "CastValue"), reason="this zarr has no such codecs")
def test_scaling_and_casting_are_never_applied_again():
    pytest.importorskip("cast_value_rs")
    filters = [codecs.ScaleOffset(offset=0, scale=3), codecs.CastValue(data_type="int16")]
    save("in.zarr", VALUES / 7, chunks=(4, 4), filters=filters)
    assert_not_applied_again()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--compression none", "bytes"),
        ("--compression gzip:9 --chunks 3,2", '"level": 9'),
        ("--compression zstd --chunks 3,2 --shards 6,-1", "sharding_indexed"),
        ("--compression blosc --shards none", "blosc"),
        ("--compression lz4", "lz4"),
        ("--compression zstd:7 --zarr-format 2", '"level": 7'),
        ("--compression gzip --zarr-format 2 --chunks none", "gzip"),
        ("--compression blosc-zstd --zarr-format 2", "zstd"),
    ],
)
def test_options_override_the_storage_and_other_readers_agree(options, expected):
    run(f"join {save('in.zarr', VALUES, chunks=(2, 2), shards=(4, 4))} -o out.zarr {options}")
    facts, array = facts_of("out.zarr"), zarr.open_array("out.zarr", mode="r")
    assert expected in (facts.get(("", "codecs")) or facts["", "compressor"])
    assert array.chunks == (
        (3, 2) if "3,2" in options else (12, 6) if "chunks" in options else (2, 2)
    )
    assert_same(array[...], VALUES)
    tensorstore = pytest.importorskip("tensorstore")
    driver = "zarr" if "format 2" in options else "zarr3"
    store = tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": "out.zarr"}})
    assert_same(store.result().read().result(), VALUES)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize(
    ("version", "change"),
    [
        (2, {"dtype": "|O", "fill_value": None, "filters": [{"id": "pickle"}]}),
        (2, {"compressor": {"id": "pickle"}}),
        (3, {"codecs": [{"name": "bytes"}, {"name": "numcodecs.pickle", "configuration": {}}]}),
    ],
)
def test_a_pickle_is_never_loaded(version, change):
    save("in.zarr", numbered(2), zarr_format=version, compressors=None)
    path = Path("in.zarr", ".zarray" if version == 2 else "zarr.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    Path("in.zarr", "0" if version == 2 else "c/0").write_bytes(pickle.dumps(Trap()))
    assert "never loaded" in refused("split in.zarr -n 2")


@pytest.mark.parametrize("filters", [None, numcodecs.Delta("<i4")], ids=["alone", "filtered"])
@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_chunk_is_not_inflated_past_its_size(name, filters):
    codec = getattr(numcodecs, name)(**{"preset": 0} if name == "LZMA" else {})
    save("in.zarr", numbered(8), chunks=(4,), zarr_format=2, compressors=codec, filters=filters)
    run("join in.zarr -o fine.npy")
    Path("in.zarr/1").write_bytes(codec.encode(bytes(8 * 2**20)))
    tracemalloc.start()
    try:
        message = refused("join in.zarr -o out.npy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "in.zarr/1" in message
    assert peak < 2**22


@pytest.mark.parametrize("damage", ["flip", "empty", "cut"])
@pytest.mark.parametrize("name", ["zstd", "gzip and crc32c", "shards"])
def test_a_corrupt_chunk_is_named(name, damage):
    save("in.zarr", VALUES, **{"chunks": (4, 4)} | LOSSLESS[name])
    data = bytearray((chunk := Path("in.zarr/c/1/0")).read_bytes())
    data[-6] ^= 1
    chunk.write_bytes({"flip": data, "empty": b"", "cut": data[:9]}[damage])
    assert "in.zarr/c/1/0 is" in refused("join in.zarr -o out.npy")


def test_verify_finds_a_flipped_bit_that_no_codec_checks():
    noise = np.random.default_rng(0).integers(0, 256, 64, "u1")
    run(f"split {save('in.zarr', noise, chunks=(32,))} -n 2")
    data = bytearray((chunk := Path("in-parts/in-00001.zarr/c/0")).read_bytes())
    data[-3] ^= 1
    chunk.write_bytes(data)
    assert "in-00001.zarr" in refused("verify in-parts")


@pytest.mark.parametrize("filters", [None, numcodecs.Delta("<i4")], ids=["alone", "filtered"])
@pytest.mark.parametrize("cuts", [[16], [0, 5, 31]], ids=["twins", "uneven"])
@pytest.mark.parametrize("name", ["GZip", "Zstd", "BZ2", "LZMA"])
def test_a_chunk_may_be_several_streams(name, cuts, filters):
    codec = getattr(numcodecs, name)(**{"preset": 0} if name == "LZMA" else {})
    values = np.tile(numbered(4), 2)
    save("in.zarr", values, zarr_format=2, compressors=codec, filters=filters)
    data = np.frombuffer(codec.decode(Path("in.zarr/0").read_bytes()), "u1")
    Path("in.zarr/0").write_bytes(b"".join(codec.encode(p.tobytes()) for p in np.split(data, cuts)))
    run("join in.zarr -o out.npy")
    assert_same(load("out.npy"), values)
    Path("in.zarr/0").write_bytes(codec.encode(data[:5]) + 100 * codec.encode(bytes(1000)))
    assert "in.zarr/0 is corrupt" in refused("join in.zarr -o more.npy")


def in_tensorstore(path, version, **options):
    tensorstore = pytest.importorskip("tensorstore")
    kvstore = {"driver": "file", "path": path}
    spec = {"driver": "zarr" if version == 2 else "zarr3", "kvstore": kvstore} | options
    return tensorstore.open(spec).result()


def test_blosc_with_snappy_is_unsupported_and_can_be_moved():
    values, compressor = numbered(4000) // 100, {"id": "blosc", "cname": "snappy"}
    metadata = {"shape": [4000], "chunks": [2000], "dtype": "<i4", "compressor": compressor}
    in_tensorstore("in.zarr", 2, metadata=metadata, create=True).write(values).result()
    message = refused("join in.zarr -o out.npy")
    assert "snappy, which is not supported" in message and "corrupt" not in message
    run("split in.zarr -n 2 --align")
    assert_same(in_tensorstore("in-parts/in-00001.zarr", 2).read().result(), values[2000:])


def set_v2_codecs(**changes):
    path = Path("in.zarr/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("cut", [4, 5])
@pytest.mark.parametrize(("size", "level"), [(0, 4), ("0", "4"), ("4", "4")])
def test_settings_are_read_as_netcdf_means_them_and_written_for_every_reader(size, level, cut):
    storage = {"filters": numcodecs.Shuffle(4), "compressors": numcodecs.Zlib(4)}
    save("in.zarr", VALUES, chunks=(4, 4), zarr_format=2, **storage)
    set_v2_codecs(
        filters=[{"id": "shuffle", "elementsize": size}], compressor={"id": "zlib", "level": level}
    )
    parts = parts_of(run(f"split in.zarr --indices {cut} --json"))
    assert_all_same(parts, np.split(VALUES, [cut]))
    run("join in.zarr -o out.h5")
    assert_same(load("out.h5"), VALUES)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("GZip", "level", 32),
        ("Zlib", "level", "high"),
        ("Zstd", "level", 2**40),
        ("BZ2", "level", 0),
        ("Blosc", "clevel", 55),
        ("Blosc", "shuffle", [1]),
        ("Blosc", "cname", "lz5"),
    ],
)
def test_an_impossible_setting_is_named(name, key, value):
    codec = getattr(numcodecs, name)()
    save("in.zarr", VALUES, chunks=(4, 4), zarr_format=2, compressors=codec)
    set_v2_codecs(compressor=codec.get_config() | {key: value})
    message = refused("split in.zarr --indices 5")
    assert "in.zarr" in message and f"impossible {key}" in message


CONVERTED = {
    "zlib -1": (3, "in.zarr", {"zarr_format": 2, "compressors": numcodecs.Zlib(-1)}),
    "zstd 30": (3, "in.zarr", {"zarr_format": 2, "compressors": numcodecs.Zstd(30)}),
    "lzma": (3, "in.zarr", {"zarr_format": 2, "compressors": numcodecs.LZMA(preset=0)}),
    "autoshuffle": (3, "in.zarr", {"zarr_format": 2, "compressors": numcodecs.Blosc(shuffle=-1)}),
    "crc32c": (2, "in.zarr", LOSSLESS["gzip and crc32c"]),
    "checked zstd": (2, "in.zarr", LOSSLESS["zstd"]),
    "Fletcher-32": (2, "in.h5", {"fletcher32": True}),
    "Fletcher-32 and gzip": (2, "in.h5", {"fletcher32": True, "compression": "gzip"}),
    "Fletcher-32 to 3": (3, "in.h5", {"fletcher32": True}),
    "HDF5's lzf": (2, "in.h5", {"compression": "lzf"}),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_conversions_open_in_zarr_and_tensorstore(name):
    version, path, storage = CONVERTED[name]
    words = left_out(f"join {save(path, VALUES, **storage)} -o out.zarr --zarr-format {version}")
    assert ("checksums" in words) == (name in ("checked zstd", "Fletcher-32"))
    assert_same(load("out.zarr"), VALUES)
    array = "out.zarr/data" if path == "in.h5" else "out.zarr"
    assert_same(in_tensorstore(array, version).read().result(), VALUES)


SETTINGS_CHECK = """
import copy, sys, warnings, zarr
from unittest import mock
from arraysplit_cli.cli.main import main
before = copy.deepcopy(zarr.config.config), list(warnings.filters)
from arraysplit_cli.formats.zarr.codecs import LibraryCodec
with mock.patch.object(LibraryCodec, "decode", autospec=True, side_effect=LibraryCodec.decode) as d:
    assert main(sys.argv[1:]) == 0 and d.called
assert (zarr.config.config, warnings.filters) == before
"""


def test_the_librarys_codecs_run_quietly_and_leave_global_settings_alone():
    save("in.zarr", VALUES, chunks=(4, 4), **LOSSLESS["delta"])
    result = spawn("split in.zarr --indices 5", command=[sys.executable, "-c", SETTINGS_CHECK])
    assert result.status == 0 and "Warning" not in result.err, result.err


@pytest.mark.parametrize("name", ["nested shards", "v2 base64"])
def test_the_library_stores_values_that_only_resemble_the_fill_value(name):
    payloads = (0x7FC00000 + numbered(12, 6, dtype="u4")).view("f4")
    save("in.zarr", payloads, chunks=(4, 4), fill_value=np.nan, **LOSSLESS[name])
    split_and_join(5)
