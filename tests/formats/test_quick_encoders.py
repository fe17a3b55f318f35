"""A level that was not typed may get a quicker encoder, whose streams are standard and as small."""

import gzip
import zlib
from pathlib import Path

import deflate
import h5py
import numcodecs
import numpy as np
import pytest
import tifffile
import zarr

from arraysplit_cli.formats import quick_encoders
from arraysplit_cli.formats.codecs import Deflate, Zstd
from arraysplit_cli.formats.quick_encoders import quickened
from tests.support import assert_same, load, run, save

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.standard_normal(2**18, "f4")
KINDS = {
    "noise": NOISE,
    "rounded": np.round(16 * NOISE) / 16 + 280,
    "masked": np.where(np.arange(2**18) % 700 < 300, np.float32(1e20), NOISE),
    "counts": RANDOM.poisson(0.5, 2**18).astype("f4"),
    "a ramp": np.arange(2**18, dtype="i4"),
    "a repeated row": np.resize(NOISE[:4001], 2**18),
    "a repeated map": np.resize(NOISE[:250_001], 2**19),
    "a repeated map and padding": np.pad(np.resize(NOISE[:200_001], 400_000), (0, 124_288)),
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_sizes_are_those_of_the_stated_level(kind, shuffled):
    data = KINDS[kind].tobytes()
    data = bytes(numcodecs.Shuffle(4).encode(data)) if shuffled else data
    stream = quickened(Deflate(4)).encode(data)
    assert zlib.decompress(stream) == data
    # ISA-L does a little worse on a whole chunk of unshuffled floats than on its samples.
    assert len(stream) <= (1.02 if shuffled else 1.03) * len(zlib.compress(data, 4))
    frame = quickened(Zstd(3)).encode(data)
    assert numcodecs.Zstd().decode(frame) == data
    assert len(frame) <= 1.02 * len(numcodecs.Zstd(3).encode(data))


def test_noise_gets_the_quick_encoders_in_the_right_wrapping():
    isal = pytest.importorskip("isal.isal_zlib")
    data = NOISE.tobytes()
    assert quickened(Deflate(6)).encode(data) == isal.compress(data, 2)
    assert gzip.decompress(quickened(Deflate(6, gzip=True)).encode(data)) == data
    assert quickened(Zstd(9, True)).encode(data) == numcodecs.Zstd(1, True).encode(data)


def test_noise_gets_the_quick_encoder_where_fill_values_complete_its_chunk():
    data = np.pad(NOISE, (0, 2**17), constant_values=7).tobytes()
    assert quickened(Zstd(9)).encode(data) == numcodecs.Zstd(1).encode(data)


def test_without_isal_libdeflate_stands_in(monkeypatch):
    monkeypatch.setattr(quick_encoders, "_HAS_ISAL", False)
    data = NOISE.tobytes()
    assert quickened(Deflate(6)).encode(data) == deflate.zlib_compress(data, 1)


def test_noise_that_gains_from_what_precedes_it_still_gets_a_quicker_level():
    pixels = (2000 + 20 * NOISE).astype("u2").reshape(-1, 4)
    data = np.diff(pixels, axis=0, prepend=pixels[:1]).tobytes()
    stream = quickened(Deflate(6)).encode(data)
    assert stream == deflate.zlib_compress(data, 1)
    assert len(stream) <= 1.02 * len(zlib.compress(data, 6))


def first_stream(path):
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return file["data"].id.read_direct_chunk((0, 0))[1]
    if path.endswith(".tif"):
        with tifffile.TiffFile(path) as file:
            return next(file.filehandle.read_segments(*segments_of(file.pages[0])))[0]
    return next(Path(path).rglob("0.0")).read_bytes()


def segments_of(page):
    return page.dataoffsets, page.databytecounts


@pytest.mark.parametrize("output", ["o.h5", "o.zarr --zarr-format 2", "o.tif"])
def test_a_typed_level_is_used_as_it_is(output):
    values = np.tile(NOISE.reshape(512, 512), 2)
    save("in.h5", values, chunks=(64, 64), compression="gzip", compression_opts=7)
    path, data = output.split()[0], NOISE.tobytes()
    streams = {}
    for option in ("", "--compression gzip:7"):
        run(f"convert in.h5 --chunks 512,512 --force -o {output} {option}")
        assert_same(tifffile.imread(path) if path == "o.tif" else load(path), values)
        streams[bool(option)] = first_stream(path)
    assert streams[True] in (deflate.zlib_compress(data, 7), deflate.gzip_compress(data, 7))
    assert streams[False] != streams[True]


def test_the_metadata_keeps_the_level():
    values = NOISE.reshape(512, 512)
    zarr.create_array(
        "in.zarr", data=values, chunks=(64, 64), compressors=zarr.codecs.ZstdCodec(level=9)
    )
    run("convert in.zarr --chunks 512,512 -o out.zarr")
    assert zarr.open_array("out.zarr").compressors[0].level == 9
    assert_same(load("out.zarr"), values)
