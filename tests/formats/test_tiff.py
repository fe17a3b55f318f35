"""TIFF's structure and codecs. tifffile and rasterio write the sources and read the outputs."""

import random
import struct
import sys
import zlib
from glob import glob
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

import arraysplit_cli
from tests.formats.rasters import TILED, opened, pixels, save_raster, seen
from tests.support import attempt, left_out, refused, run

STORED = {
    "plain strips": ("u1", {"blockysize": 7}),
    "plain planes": ("i2", {"interleave": "band", "endianness": "big"}),
    "plain tiles": ("f8", {**TILED, "bigtiff": "yes"}),
    "deflate": ("u2", {**TILED, "compress": "deflate", "predictor": 2}),
    "big-endian differences": ("i4", {"compress": "deflate", "predictor": 2, "endianness": "big"}),
    "floats": ("f4", {**TILED, "compress": "deflate", "predictor": 3}),
    "planes of floats": ("f8", {"compress": "zstd", "predictor": 3, "interleave": "band"}),
    "floats as integers": ("f4", {"compress": "lzw", "predictor": 2, "blockysize": 16}),
    "packbits": ("u1", {"compress": "packbits", "blockysize": 9}),
    "lzma": ("c8", {**TILED, "compress": "lzma", "interleave": "band"}),
}


@pytest.mark.parametrize("name", STORED)
def test_parts_hold_their_windows_and_join_into_the_source(name, monkeypatch, tiny_slabs):
    dtype, options = STORED[name]
    if options.get("compress") not in ("lzw", "packbits"):
        monkeypatch.setitem(sys.modules, "imagecodecs", None)
    save_raster("in.tif", values := pixels(dtype=dtype), **options)
    assert not run("split in.tif --axis y,x --size 32,25 --checksum").err.count("arning")
    parts = iter(sorted(glob("in-parts/*.tif")))
    for y in (0, 32):
        for x in (0, 25, 50):
            with opened(next(parts)) as part:
                assert np.array_equal(part.read(), values[:, y : y + 32, x : x + 25])
    run("verify in-parts")
    run("join in-parts -o back.tif")
    assert seen("back.tif") == seen("in.tif")
    assert Path("back.tif").read_bytes()[:4] in (b"II*\0", b"MM\0*")
    run("join in-parts -o back.tif --resume")


def test_large_tiles_of_noise_and_of_patterns_stay_as_small():
    values = pixels((1, 512, 512))
    values[:, 256:] = np.tile(values[:, :1, :64], 8)
    save_raster("in.tif", values, tiled=True, compress="deflate")
    run("convert in.tif -o out.tif --slice x=::-1")
    assert seen("out.tif")["values"] == values[..., ::-1].tobytes()
    sizes = zip(stored_tiles("out.tif"), stored_tiles("in.tif"), strict=True)
    assert all(len(ours) < 1.05 * len(theirs) for ours, theirs in sizes)


def stored_tiles(path):
    with tifffile.TiffFile(path) as file:
        page, data = file.pages[0], Path(path).read_bytes()
        return [
            data[at : at + n] for at, n in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]


@pytest.mark.parametrize(
    "options", [{"compress": "jpeg", "photometric": "ycbcr"}, {"compress": "webp"}]
)
def test_lossy_tiles_move_as_they_are_or_are_stored_without_loss(options):
    save_raster("in.tif", pixels(dtype="u1"), **TILED, **options)
    assert run("split in.tif --axis y,x --size 32 --json").json["warnings"] == []
    run("join in-parts -o back.tif")
    assert stored_tiles("back.tif") == stored_tiles("in.tif")
    assert seen("back.tif") == seen("in.tif")
    assert "lossy" in run("convert in.tif -o cut.tif --slice x=3:").err
    assert np.array_equal(tifffile.imread("cut.tif"), tifffile.imread("in.tif")[:, 3:])
    assert seen("cut.tif")["bands"] == seen("in.tif")["bands"]


@pytest.mark.parametrize(
    ("count", "compress"), [(1, "lerc"), (3, "lerc_zstd"), (4, "lerc_deflate")]
)
def test_the_masks_of_lerc_are_nan_or_transparency(count, compress):
    values = pixels((count, 40, 56), "u1" if count == 4 else "f4")
    if count == 4:
        values[3] = 255 * (values[3] > 50)
    else:
        values[:, 3:9] = values[-1, 20, 20] = np.nan
    save_raster("in.tif", values, compress=compress, **({} if count == 1 else TILED))
    run("convert in.tif -o out.tif --slice x=1:")
    with opened("in.tif") as source, opened("out.tif") as file:
        np.testing.assert_array_equal(file.read(), source.read()[..., 1:])


@pytest.mark.parametrize("bits", [1, 4, 12])
def test_samples_that_are_no_whole_bytes(bits):
    values = (pixels((1, 9, 13)) * 41 % 2**bits).astype("u2" if bits > 8 else "u1")
    save_raster("in.tif", values, nbits=bits)
    run("convert in.tif -o out.tif --slice x=2:")
    with opened("out.tif") as file:
        assert np.array_equal(file.read(), values[..., 2:])


def test_absent_tiles_read_as_missing_and_stay_absent():
    (values := pixels((1, 40, 56)))[:, 16:] = 7
    save_raster("in.tif", values, **TILED, sparse_ok=True, nodata=7)
    for start in (0, 3):
        run(f"convert in.tif -o out.tif --slice x={start}: --force")
        assert np.array_equal(tifffile.imread("out.tif"), values[0, :, start:])
        assert [bool(tile) for tile in stored_tiles("out.tif")] == [True] * 4 + [False] * 8


@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [
        ((3, 4, 20, 18), "TZYX", {"photometric": "minisblack"}),
        ((5, 20, 18, 3), "ZYXS", {"compression": "zlib", "tile": (16, 16)}),
        ((2, 3, 20, 18), "TSYX", {"planarconfig": "separate", "photometric": "rgb"}),
        ((5, 20, 18), "ZYX", {"truncate": True}),
        ((5, 20, 18), "ZYX", {"volumetric": True, "tile": (2, 16, 16), "compression": "zlib"}),
    ],
)
def test_pages_keep_their_shape_and_axes(shape, axes, options):
    tifffile.imwrite("in.tif", values := pixels(shape), metadata={"axes": axes}, **options)
    array = arraysplit_cli.open("in.tif")
    assert array.dims == tuple(axes.lower().replace("s", "c"))
    assert np.array_equal(array[1, 2:], values[1, 2:])
    run("split in.tif --axis 0 --size 1")
    run("verify in-parts")
    run("join in-parts -o back.tif")
    for path, wanted in (("back.tif", values), (sorted(glob("in-parts/*.tif"))[1], values[1:2])):
        with tifffile.TiffFile(path) as file:
            assert file.series[0].axes == axes
            assert np.array_equal(file.asarray(), wanted)


@pytest.mark.parametrize(
    ("shape", "bands"),
    [
        ((9, 8), None),
        ((1, 9, 8), 0),
        ((5, 9, 8), 0),
        ((30, 9, 9), 0),
        ((9, 8, 3), 2),
        ((9, 8, 1), 2),
    ],
)
@pytest.mark.parametrize("more", ["", "--compression gzip"])
def test_the_third_axis_of_a_plain_array_becomes_bands(shape, bands, more):
    np.save("in.npy", values := pixels(shape, "u1"))
    run(f"convert in.npy -o out.tif {more}")
    run("verify out.tif --source in.npy")
    assert np.array_equal(tifffile.imread("out.tif"), values)
    with opened("out.tif") as file:
        assert np.array_equal(
            file.read(), [values] if bands is None else np.moveaxis(values, bands, 0)
        )


def test_what_tiff_cannot_hold_is_refused():
    np.save("line.npy", np.arange(5))
    np.save("text.npy", np.full((2, 2), "a"))
    np.save("empty.npy", np.zeros((0, 2)))
    assert "rows and columns" in refused("convert line.npy -o out.tif")
    assert "no type" in refused("convert text.npy -o out.tif")
    assert "cannot be empty" in refused("convert empty.npy -o out.tif")
    assert "only --compression" in refused("convert empty.npy -o o.tif --compression lz4", status=2)


def test_a_pyramid_goes_into_the_sidecar_and_comes_back():
    values = pixels((2, 32, 48))
    with tifffile.TiffWriter("in.tif") as file:
        file.write(values, subifds=1, tile=(16, 16))
        file.write(values[:, ::2, ::2], subfiletype=1, compression="zlib")
    run("split in.tif --axis x -n 2")
    run("verify in-parts")
    run("join in-parts -o back.tif")
    assert "lacks" not in run("verify back.tif --source in.tif").out
    assert np.array_equal(tifffile.imread("back.tif", level=1), values[:, ::2, ::2])
    assert "overviews" in left_out("convert in.tif -o cut.tif --slice x=:20")


def test_several_images_are_several_arrays():
    with tifffile.TiffWriter("in.tif") as file:
        file.write(first := pixels((20, 18)))
        file.write(second := pixels((2, 20, 30), "f4"), compression="zlib")
    run("split in.tif --axis y -n 2")
    run("join in-parts -o back.tif")
    run("convert in.tif -o second.npy --dataset data1")
    assert np.array_equal(tifffile.imread("back.tif", series=0), first)
    assert np.array_equal(tifffile.imread("back.tif", series=1), second)
    assert np.array_equal(np.load("second.npy"), second)


def with_tag(name, value):
    with tifffile.TiffFile("in.tif", mode="r+b") as file:
        file.pages[0].tags[name].overwrite(value)


def truncated(data):
    Path("in.tif").write_bytes(data[:-9])


def outside(data):
    with_tag("TileOffsets", 10**6)


def looped(data):
    link = 10 + 12 * struct.unpack_from("<H", data, 8)[0]
    Path("in.tif").write_bytes(data[:link] + struct.pack("<I", 8) + data[link + 4 :])


def inflating(data):
    put_tile(data, zlib.compress(bytes(10**6)))


def put_tile(data, tile):
    Path("in.tif").write_bytes(data + tile)
    with_tag("TileOffsets", len(data))
    with_tag("TileByteCounts", len(tile))


@pytest.mark.parametrize(
    ("damage", "words"),
    [(truncated, "truncated"), (outside, "would end"), (looped, "loop"), (inflating, "corrupt")],
)
def test_damage_gets_one_line_that_names_the_file(damage, words):
    tifffile.imwrite("in.tif", pixels((16, 16)), tile=(16, 16), compression="zlib")
    damage(Path("in.tif").read_bytes())
    (line,) = refused("convert in.tif -o out.npy").splitlines()
    assert "in.tif" in line and words in line


@pytest.mark.parametrize("codec", ["jpeg", "webp", "png", "jpeg2000", "jpegxl", "lerc"])
def test_an_image_codec_does_not_decode_a_tile_beyond_its_size(codec):
    encode = getattr(imagecodecs, f"{codec.replace('2000', '2k')}_encode")
    tifffile.imwrite("in.tif", pixels((16, 16, 3), "u1"), tile=(16, 16), compression=codec)
    run("convert in.tif -o sound.npy")
    assert np.array_equal(np.load("sound.npy"), tifffile.imread("in.tif"))
    put_tile(Path("in.tif").read_bytes(), encode(np.zeros((64, 64, 3), "u1")))
    (line,) = refused("convert in.tif -o out.npy").splitlines()
    assert "in.tif" in line and "would inflate beyond its size" in line


@pytest.mark.parametrize("compress", ["ccittrle", "ccittfax3", "ccittfax4"])
@pytest.mark.parametrize("layout", [{"blockysize": 16}, TILED])
def test_faxes_are_read_as_libtiff_reads_them(compress, layout):
    values = (pixels((1, 40, 3000)) > 50).astype("u1")
    values[:, 5:9], values[:, 9:12, 100:2900] = 1, 0
    save_raster("in.tif", values, nbits=1, compress=compress, **layout)
    run("convert in.tif -o out.npy")
    assert np.array_equal(np.load("out.npy"), values[0])


@pytest.mark.parametrize("format", ["tiff", "zarr"])
def test_exif_and_private_tags_come_back_with_the_whole(format):
    private = [(65010, "s", 0, "lens 7"), (65011, "d", 2, (1.5, 2)), (65012, "I", 1, 8)]
    tifffile.imwrite("in.tif", pixels((8, 9)), extratags=[*private, (34664, "I", 1, 0)])
    # tifffile writes no EXIF, so a tag becomes the pointer to a directory with an exposure time.
    data, entry = Path("in.tif").read_bytes(), struct.Struct("<HHII").pack
    data = data.replace(entry(34664, 4, 1, 0), entry(34665, 4, 1, len(data)))
    exif = b"\1\0" + entry(33434, 5, 1, len(data) + 18) + struct.pack("<3I", 0, 1, 250)
    Path("in.tif").write_bytes(data + exif)
    run(f"split in.tif --axis x -n 2 -f {format}")
    assert run("verify in-parts --json").json["left_out"] == ["TIFF tags (65012)"]
    run("join in-parts -o back.tif")
    run("convert in.tif -o copy.tif --compression gzip")
    for path in ("back.tif", "copy.tif"):
        run(f"verify {path} --source in.tif")
        with tifffile.TiffFile(path) as file:
            found = [file.pages[0].tags.valueof(code) for code in (34665, 65010, 65011, 65012)]
        assert found == [{"ExposureTime": (1, 250)}, "lens 7", (1.5, 2), None]
    assert "the tags of" in left_out("convert in.tif -o cut.tif --slice x=1:")


@pytest.mark.parametrize("compress", ["deflate", "jpeg"])
def test_no_wrong_number_in_a_tag_is_unexpected(compress):
    save_raster("sound.tif", pixels((3, 20, 20), "u1"), **TILED, compress=compress)
    with tifffile.TiffFile("sound.tif") as file:
        places = [tag.offset for tag in file.pages[0].tags]
    changes = product(places, ((2, 4), (4, 2), (4, 2**28), (8, 0), (8, 2**16 - 1)))
    for place, (field, number) in random.Random(0).sample(list(changes), 40):
        data = bytearray(Path("sound.tif").read_bytes())
        struct.pack_into("<H" if field == 2 else "<I", data, place + field, number)
        Path("in.tif").write_bytes(data)
        result = attempt("convert in.tif -o out.tif --slice 0=1: --force")
        assert not result.status or "in.tif" in result.err


def test_no_coordinates_are_made_for_an_impossible_width():
    save_raster("in.tif", pixels((1, 4, 4)), compress="deflate")
    with tifffile.TiffFile("in.tif", mode="r+b") as file:
        file.pages[0].tags["ImageWidth"].overwrite(2**31, dtype=4)
    (line,) = refused("convert in.tif -o out.nc").splitlines()
    assert "in.tif" in line and "too many" in line


def test_a_codec_that_needs_the_extra_names_it(monkeypatch):
    save_raster("in.tif", pixels(), **TILED, compress="lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert "lzw, which needs imagecodecs" in refused("convert in.tif -o out.npy")
    run("split in.tif --axis y,x --size 16")
