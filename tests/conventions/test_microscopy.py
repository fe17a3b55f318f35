"""OME-TIFF, ImageJ and OME-Zarr as outputs. tifffile and ome-zarr-models are the judges."""

from glob import glob
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from ome_zarr_models import open_ome_zarr

from tests.support import ROOT, assert_same, left_out, load, numbered, refused, run, save

pytestmark = pytest.mark.filterwarnings("ignore")
SLIDE = ROOT / "sample_data/slide.ome.zarr"
STACK = numbered(3, 4, 2, 8, 10, dtype="u2")
"""Its axes are t, z, c, y and x."""
SIZES = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 1.5, "TimeIncrement": 30.0}
CHANNELS = {"Name": ["DAPI", "GFP <1>"], "Color": [65535, 16711935], "Fluor": ["a", "b"]}


def planes_at(count, x, y, z):
    """The stage's positions are in millimetres, and the pixels' sizes in micrometres."""
    places = {"PositionX": x, "PositionY": y, "PositionZ": z}
    found = {key: (np.resize(own, count) / 1000).tolist() for key, own in places.items()}
    return found | {f"{key}Unit": ["mm"] * count for key in places}


def ome_tiff(path="in.ome.tif", **options):
    planes = planes_at(24, 100, 200, np.repeat(5 + 1.5 * np.arange(4), 2))
    planes["ExposureTime"] = list(range(24))
    metadata = {"axes": "TZCYX", **SIZES, "Channel": CHANNELS, "Plane": planes}
    tifffile.imwrite(path, STACK, metadata=metadata | {"Description": "a worm"}, **options)
    return path


def imagej(path="in.tif"):
    luts = [np.outer(colour, np.arange(256)).astype("u1") for colour in ((0, 0, 1), (0, 1, 0))]
    metadata = {"axes": "TZCYX", "spacing": 1.5, "unit": "um", "finterval": 30, "mode": "composite"}
    metadata |= {"xorigin": -1000, "yorigin": -1000, "zorigin": -2, "Info": "a worm", "LUTs": luts}
    metadata |= {"Labels": CHANNELS["Name"] * 12, "Ranges": (0, 100, 5, 200), "ROI": b"Iout"}
    tifffile.imwrite(path, STACK, imagej=True, resolution=(10, 5), metadata=metadata)
    return path


def ome_pixels(path, number=0):
    with tifffile.TiffFile(path) as file:
        assert file.series[number].kind == "ome"
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        return (images[number] if isinstance(images, list) else images)["Pixels"]


def values_in(path, axes, number=0):
    """tifffile leaves out the axes of the length 1, so they are asked for by their letters."""
    with tifffile.TiffFile(path) as file:
        series = file.series[number]
        return tifffile.transpose_axes(series.asarray(), series.axes, axes)


def image_in(path):
    """Return the names and units of the axes, the scale, the translation and the channels."""
    open_ome_zarr(group := zarr.open_group(path, mode="r"))
    own = group.attrs.get("ome", group.attrs)
    (pyramid,) = own["multiscales"]
    assert (
        own.get("version", pyramid.get("version"))
        == {2: "0.4", 3: "0.5"}[group.metadata.zarr_format]
    )
    scale, *shift = pyramid["datasets"][0]["coordinateTransformations"]
    return {
        "axes": {axis["name"]: axis.get("unit") for axis in pyramid["axes"]},
        "scale": scale["scale"],
        "translation": shift[0]["translation"] if shift else None,
        "channels": [
            (c.get("label"), c["color"]) for c in own.get("omero", {}).get("channels", ())
        ],
    }


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("write", "depth"), [(ome_tiff, 5), (imagej, 3)])
def test_a_stack_becomes_ome_zarr_and_comes_back(write, depth, version):
    line = f"{write()} --slice x=3::2"
    assert not run(f"convert {line} --zarr-format {version} -o out.ome.zarr -q").err
    assert image_in("out.ome.zarr") == {
        "axes": {"t": "second", "c": None, **dict.fromkeys("zyx", "micrometer")},
        "scale": [30, 1, 1.5, 0.2, 0.2],
        "translation": [0, 0, depth, 200, 100.3],
        "channels": [("DAPI", "0000FF"), ("GFP <1>", "00FF00")],
    }
    assert_same(load("out.ome.zarr", "0"), STACK[..., 3::2].swapaxes(1, 2))
    run(f"verify out.ome.zarr --source {line}")
    run(f"convert {line} --zarr-format {version} -o out.ome.zarr --resume")
    run("convert out.ome.zarr -o back.ome.tif")
    pixels = ome_pixels("back.ome.tif")
    assert {key: pixels[key] for key in SIZES} == SIZES | {"PhysicalSizeX": 0.2}
    assert [(c["Name"], c["Color"]) for c in pixels["Channel"]] == [
        ("DAPI", 65535),
        ("GFP <1>", 16711935),
    ]
    places = {(p["PositionX"], p["PositionZ"] - 1.5 * p["TheZ"]) for p in pixels["Plane"]}
    assert places == {(100.3, depth)}
    assert_same(values_in("back.ome.tif", "TZCYX"), STACK[..., 3::2])
    run("verify back.ome.tif --source out.ome.zarr")
    run("convert back.ome.tif -o back.ome.tif.ome.tif")
    run("convert back.ome.tif -o back.ome.tif.ome.tif --resume")


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "zlib"}])
def test_each_part_of_an_ome_tiff_has_xml_of_its_own_and_the_join_has_the_sources(options):
    line = f"split {ome_tiff(**options)} -a z,c,x --size 3,1,6 --stride 3,1,4 --checksum -o parts"
    parts = run(line, "--json").json["parts"]
    for part in parts:
        (z, c, x), box = part["start"], list(map(slice, part["start"], part["stop"]))
        assert part["path"].endswith(".ome.tif")
        assert_same(values_in(part["path"], "TZCYX"), STACK[:, box[0], box[1], :, box[2]])
        pixels = ome_pixels(part["path"])
        assert {key: pixels[key] for key in SIZES} == SIZES
        assert (pixels["Channel"]["Name"], pixels["Channel"]["Fluor"]) == (
            CHANNELS["Name"][c],
            "ab"[c],
        )
        assert len(pixels["Plane"]) == 3 * (box[0].stop - z)
        first = pixels["Plane"][0]
        assert (first["PositionX"], first["PositionZ"]) == pytest.approx(
            (100 + x / 10, 5 + 1.5 * z)
        )
        assert "ExposureTime" not in first and "UUID" not in tifffile.tiffcomment(part["path"])
    run("verify parts")
    run("join parts -o back.ome.tif")
    assert_same(tifffile.imread("back.ome.tif"), STACK)
    assert ome_pixels("back.ome.tif") == ome_pixels("in.ome.tif")
    assert "a worm" in tifffile.tiffcomment("back.ome.tif")
    text = tifffile.tiffcomment(path := parts[-1]["path"])
    tifffile.tiffcomment(path, text.replace('PhysicalSizeX="0.1"', 'PhysicalSizeX="0.3"').encode())
    assert "PhysicalSizeX is not what the split wrote" in refused("verify parts")


def test_the_parts_of_imagejs_stack_are_imagejs():
    last = run(f"split {imagej()} --slice y=::2 -a t,x --size 2,5 -o parts --json").json["parts"][3]
    with tifffile.TiffFile(last["path"]) as file:
        found, resolution = file.imagej_metadata, file.pages[0].resolution
    assert_same(values_in(last["path"], "TZCYX"), STACK[2:, :, :, ::2, 5:])
    assert resolution == (10, 2.5)
    assert [found[key] for key in ("xorigin", "yorigin", "spacing", "finterval")] == [
        -1005,
        -500,
        1.5,
        30,
    ]
    assert (found["Labels"], found["Info"]) == (CHANNELS["Name"] * 4, "a worm")
    assert "ROI" not in found
    run("verify parts")
    run("split in.tif -a c -n 2 -o channels")
    run("verify channels")
    run("join channels -o back.tif")
    with tifffile.TiffFile("back.tif") as ours, tifffile.TiffFile("in.tif") as theirs:
        np.testing.assert_equal(ours.imagej_metadata, theirs.imagej_metadata | {"unit": "micron"})
        assert_same(ours.asarray(), STACK)
    run("convert in.tif --cast f8 -o wide.tif")  # ImageJ has no such type.
    assert ome_pixels("wide.tif")["PhysicalSizeY"] == 0.2


@pytest.mark.parametrize("version", [2, 3])
def test_a_picture_is_tiled_into_ome_zarr_and_joins_back_as_it_was(version):
    tifffile.imwrite("in.tif", picture := numbered(12, 10, 3, dtype="u1"), photometric="rgb")
    line = "split in.tif -a 0,1 --size 8,6 --pad edge --name {index}.ome.zarr"
    line += f" --zarr-format {version}"
    run(f"{line} -o parts")
    assert image_in("parts/00003.ome.zarr") == {
        "axes": dict.fromkeys("cyx"),
        "scale": [1, 1, 1],
        "translation": [0, 8, 6],
        "channels": [("red", "FF0000"), ("green", "00FF00"), ("blue", "0000FF")],
    }
    padded = np.pad(picture[8:, 6:], ((0, 4), (0, 2), (0, 0)), "edge")
    assert_same(load("parts/00003.ome.zarr", "0"), padded.transpose(2, 0, 1))
    run("verify parts")
    run(f"{line} -o parts --resume")
    run("join parts -o back.tif")
    with tifffile.TiffFile("back.tif") as file:
        assert_same(file.asarray(), picture)
        assert file.pages[0].photometric.name == "RGB" and not file.is_ome
    run("pad in.tif --width 1:0,2:0,0 -o padded.ome.zarr")
    assert image_in("padded.ome.zarr")["translation"] == [0, -1, -2]
    assert_same(load("padded.ome.zarr", "0")[:, 1:, 2:], picture.transpose(2, 0, 1))
    assert "order c,x,y" in refused("convert in.tif --transpose x,y,c -o no.ome.zarr", status=2)


def test_shuffled_frames_have_no_time_and_a_long_xml_outlasts_them(monkeypatch):
    monkeypatch.setattr("arraysplit_cli.model.contents.LARGE_ATTRIBUTE_BYTES", 100)
    for name in ("a.ome.zarr,b.ome.zarr", "a.ome.tif,b.ome.tif"):
        run(f"split {ome_tiff()} -n 2 --shuffle --seed 1 --names {name} -o parts --force")
        run("verify parts")
        run("join parts -o back.ome.tif --force")
        assert ome_pixels("back.ome.tif") == ome_pixels("in.ome.tif")
    assert ome_pixels("parts/a.ome.tif").keys() & SIZES == SIZES.keys() - {"TimeIncrement"}
    text = tifffile.tiffcomment("in.ome.tif").replace('TheZ="1"', 'TheZ="one"')
    tifffile.tiffcomment("in.ome.tif", text.encode())
    assert "OME-XML has a wrong number" in refused("info in.ome.tif")


def test_pictures_become_one_image_each():
    save("in.zarr", pictures := numbered(2, 4, 5, 3))
    line = "split in.zarr --size 1 --squeeze --names a.ome.zarr,b.ome.zarr -o parts"
    assert "--dims z,y,x" in refused(line, status=2)
    run(f"{line} --dims n,y,x,c")
    assert image_in("parts/b.ome.zarr")["axes"] == dict.fromkeys("cyx")
    assert_same(load("parts/b.ome.zarr", "0"), pictures[1].transpose(2, 0, 1))
    run("verify parts")
    run("join parts -o back.zarr")
    assert_same(zarr.open_array("back.zarr")[...], pictures)


@pytest.mark.parametrize(
    ("depths", "drift", "expected"),
    [([4, 6, 8], 0, ([2, 0.2, 0.1], [4, 9, 7])), ([4, 6, 20], 1, ([1, 0.2, 0.1], [0, 9, 0]))],
)
def test_the_places_of_planes_calibrate_their_stack(depths, drift, expected):
    planes = STACK[0, :3, 0]
    for n, (plane, z) in enumerate(zip(planes, depths, strict=True)):
        metadata = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.2, "Channel": {"Name": "GFP"}}
        metadata["Plane"] = planes_at(1, 7 + n * drift, 9, z)
        tifffile.imwrite(f"{n}.ome.tif", plane, metadata=metadata)
    paths = sorted(glob("*.ome.tif"))
    assert "--dims z,y,x" in refused("join --stack -o out.ome.zarr", *paths, status=2)
    assert not run("join --stack --dims z,y,x -o out.ome.zarr -q", *paths).err
    found = image_in("out.ome.zarr")
    assert found["scale"] == pytest.approx(np.multiply(expected[0], [1 if drift else 1e-3, 1, 1]))
    assert found["translation"] == pytest.approx(np.multiply(expected[1], [1e-3, 1, 1]))
    assert found["axes"]["z"] == (None if drift else "millimeter")
    assert found["channels"] == [("GFP", "FFFFFF")]
    assert_same(load("out.ome.zarr", "0"), planes)
    run("verify out.ome.zarr --dims z,y,x --source", *paths)
    run("join --stack --axis z -o out.ome.tif", *paths)
    assert_same(values_in("out.ome.tif", "ZYX"), planes)
    assert ome_pixels("out.ome.tif").get("PhysicalSizeZ") == (None if drift else 0.002)


def test_listed_tiles_must_lie_end_to_end_and_listed_channels_keep_their_names():
    run(f"split {ome_tiff()} -a c,x -n 2,3 --name {{start}}.ome.tif -o parts")
    run("join parts/0_4.ome.tif parts/1_4.ome.tif -a c -o both.ome.tif")
    assert [c["Name"] for c in ome_pixels("both.ome.tif")["Channel"]] == CHANNELS["Name"]
    run("join parts/0_4.ome.tif parts/0_7.ome.tif -a x -o row.ome.tif")
    assert ome_pixels("row.ome.tif")["Plane"][0]["PositionX"] == 100.4
    assert "end to end" in refused("join parts/0_0.ome.tif parts/0_7.ome.tif -a x -o no.ome.tif")


def test_a_pyramid_gives_a_tiff_its_largest_level_and_its_tiles_their_places():
    (pyramid,) = zarr.open(SLIDE).attrs["ome"]["multiscales"]
    _, y, x = pyramid["datasets"][0]["coordinateTransformations"][0]["scale"]
    assert "1; 2" in left_out("convert -o out.ome.tif", SLIDE)
    assert_same(values_in("out.ome.tif", "CYX"), load(SLIDE, "0"))
    assert [ome_pixels("out.ome.tif")[f"PhysicalSize{axis}"] for axis in "YX"] == [y, x]
    run("split -a x --size 21 -f tiff -o parts", SLIDE)
    assert ome_pixels(sorted(glob("parts/*.tif"))[1])["Plane"][0]["PositionX"] == pytest.approx(
        21 * x
    )
    assert run("verify parts --json").json["left_out"][:2] == ["1", "2"]
    run("join parts -o back.ome.zarr")
    assert image_in("back.ome.zarr") == image_in(SLIDE)
    run("join --dims t,c,y,x -o twice.ome.zarr", SLIDE, SLIDE)
    assert image_in("twice.ome.zarr")["scale"] == [1, 1, y, x]
    assert "only reorder space" in refused("convert --transpose y,x,c -o no.zarr", SLIDE, status=2)


def test_the_series_of_an_ome_tiff_keep_their_own_sizes():
    with tifffile.TiffWriter("in.ome.tif") as file:
        for size in (1, 2):
            metadata = {"axes": "ZYX", "PhysicalSizeX": size, "Name": f"well {size}"}
            file.write(STACK[size, :, 0], photometric="minisblack", metadata=metadata)
    run("split in.ome.tif -a z --size 3 -o parts")
    assert_same(values_in("parts/in-00001.ome.tif", "ZYX", 1), STACK[2, 3:, 0])
    assert ome_pixels("parts/in-00001.ome.tif", 1)["PhysicalSizeX"] == 2
    run("verify parts")
    run("join parts -o back.ome.tif")
    assert ome_pixels("back.ome.tif", 1) == ome_pixels("in.ome.tif", 1)
    assert "--dataset" in refused("convert in.ome.tif -o out.ome.zarr", status=2)
    run("convert in.ome.tif --dataset data1 -o out.ome.zarr")
    assert image_in("out.ome.zarr")["scale"] == [1, 1, 2]


def test_each_file_of_a_set_is_the_planes_that_it_holds():
    data = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{z}" PlaneCount="1">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
        for z in range(4)
    )
    for c in range(2):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{c}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" '
            'SizeX="10" SizeY="8" SizeZ="4" SizeC="2" SizeT="1" PhysicalSizeZ="3">'
            f'<Channel ID="Channel:0" Name="a"/><Channel ID="Channel:1" Name="b"/>{data}'
            "</Pixels></Image></OME>"
        )
        options = {"description": xml, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(f"c{c}.ome.tif", STACK[0, :, c], **options)
    assert "only some planes" in refused("convert c1.ome.tif -o one.ome.zarr")
    run("convert c1.ome.tif --dataset * -o one.ome.zarr")
    run("verify one.ome.zarr --dataset * --source c1.ome.tif")
    run("split c1.ome.tif --dataset * -n 2 -o parts")
    run("verify parts")
    assert image_in("one.ome.zarr")["channels"] == [("b", "FFFFFF")]
    assert not run("join c0.ome.tif c1.ome.tif --stack --axis c -o all.ome.tif -q").err
    assert_same(values_in("all.ome.tif", "ZCYX"), values_in("c0.ome.tif", "ZCYX"))
    pixels = ome_pixels("all.ome.tif")
    assert ([c["Name"] for c in pixels["Channel"]], pixels["PhysicalSizeZ"]) == (["a", "b"], 3)


def test_coordinates_and_fijis_sizes_are_known_sizes():
    x = ("x", 10 + np.arange(5) / 4, {"units": "um"})
    xarray.Dataset({"light": (("x", "y"), numbered(5, 4))}, {"x": x}).to_netcdf("in.nc")
    run("convert in.nc -o nc.ome.zarr")
    found = image_in("nc.ome.zarr")
    assert (found["axes"], found["translation"]) == ({"y": None, "x": "micrometer"}, [0, 10])
    run("split in.nc -a x --size 3 --name {index}.ome.tif -o parts")
    assert ome_pixels("parts/00001.ome.tif")["Plane"]["PositionX"] == 10.75
    run("verify parts")
    run("join parts -o back.nc")
    xarray.testing.assert_identical(xarray.load_dataset("back.nc"), xarray.load_dataset("in.nc"))
    with h5py.File(save("in.h5", numbered(2, 3, 4)), "a") as file:
        file["data"].attrs["element_size_um"] = np.array([2, 0.1, 0.1], "f4")
    run("convert in.h5 --dims z,y,x -o h5.ome.zarr")
    assert image_in("h5.ome.zarr")["scale"] == [2, 0.1, 0.1]


def test_predictions_for_the_tiles_of_a_stack_get_its_pixel_sizes():
    run(f"split {ome_tiff()} -a y,x --size 6 --stride 4 -o parts")
    Path("out").mkdir()
    for path in Path("parts").glob("*.ome.tif"):
        np.save(f"out/{path.name.removesuffix('.ome.tif')}.npy", tifffile.imread(path).mean(2))
    run("join parts --from out --blend linear -o mean.ome.zarr")
    found = image_in("mean.ome.zarr")
    assert (found["scale"], found["translation"]) == ([30, 1.5, 0.2, 0.1], [0, 5, 200, 100])
    np.testing.assert_allclose(load("mean.ome.zarr", "0"), STACK.mean(2))


def test_what_ome_cannot_hold_is_refused_or_written_without_it():
    assert "no place" in refused(f"convert {ome_tiff()} --cast i8 -o out.ome.tif")
    run("split in.ome.tif --cast i8 -n 1 -o parts")
    run("convert parts/in-00000.tif --cast u2 -o back.ome.tif")
    assert ome_pixels("back.ome.tif") == ome_pixels("in.ome.tif")
    assert "--dims y,x" in refused(
        f"convert {save('in.npy', STACK[0, 0, 0])} -o out.ome.tif", status=2
    )


def test_the_names_suggested_for_a_stack_of_pictures_are_in_its_own_order():
    tifffile.imwrite("in.tif", picture := numbered(16, 32, 3, dtype="u1"), tile=(16, 16))
    line = "join in.tif in.tif --stack -o out.ome.zarr"
    assert "--dims z,y,x,c" in refused(line, status=2)
    run(f"{line} --dims z,y,x,c")
    assert_same(load("out.ome.zarr", "0"), np.stack([picture] * 2).transpose(3, 0, 1, 2))
