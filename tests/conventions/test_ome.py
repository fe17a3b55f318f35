"""OME-Zarr. ome-zarr-models validates each output, and NumPy says what each level must hold."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from ome_zarr_models import open_ome_zarr

from tests.support import assert_same, attempt, numbered, refused, run

pytestmark = pytest.mark.filterwarnings("ignore")
KINDS = {"t": "time", "c": "channel"}


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


versions = pytest.mark.parametrize("version", [2, 3])
one_version = pytest.mark.parametrize("version", [heavy(2), 3])
other_version = pytest.mark.parametrize("version", [2, heavy(3)])


def set_ome(group, **fields):
    if group.metadata.zarr_format == 3:
        group.attrs["ome"] = {"version": "0.5", **fields}
        return
    for value in (fields.get(key) for key in ("multiscales", "plate", "well", "image-label")):
        for entry in value if isinstance(value, list) else filter(None, [value]):
            entry["version"] = "0.4"
    group.attrs.update(fields)


def ome_of(path):
    attributes = zarr.open_group(path, mode="r").attrs.asdict()
    return attributes.get("ome", attributes)


def add_pyramid(group, values, names, levels=3, scale=lambda level, n: 2.0**level, **more):
    datasets = []
    for level in range(levels):
        own = values[..., :: 2**level, :: 2**level]
        dims = {"dimension_names": list(names)} if group.metadata.zarr_format == 3 else {}
        keys = {} if dims else {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
        chunks = (2,) * (own.ndim - 2) + (8, 32)
        group.create_array(str(level), data=own, chunks=chunks, **dims, **keys)
        scales = [1.0] * (own.ndim - 2) + [0.5 * scale(level, n) for n in values.shape[-2:]]
        shift = [0.0] * (own.ndim - 2) + [100.0, 200.0]
        transforms = [
            {"type": "scale", "scale": scales},
            {"type": "translation", "translation": shift},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    axes = [{"name": name, "type": KINDS.get(name, "space")} for name in names]
    set_ome(group, multiscales=[{"name": "scan", "axes": axes, "datasets": datasets}], **more)


def channel(label):
    return {"label": label, "color": "00FF00", "window": {"min": 0, "max": 9, "start": 0, "end": 9}}


def image(path="in.zarr", version=3, shape=(3, 2, 38, 27), labels=("DAPI", "GFP"), **more):
    root, values = zarr.create_group(path, zarr_format=version), numbered(*shape, dtype="u2")
    omero = {"channels": list(map(channel, labels)), "rdefs": {"defaultT": 2}}
    add_pyramid(root, values, "tcyx", omero=omero, **more)
    set_ome(root.create_group("labels"), labels=["cells"])
    add_pyramid(
        root.create_group("labels/cells"), values[:, :1] % 7, "tcyx", **{"image-label": {}}, **more
    )
    return values


def assert_image(path, values, origin, cells=None, levels=3):
    """`origin` is in pixels of the largest level, on y and x."""
    open_ome_zarr(zarr.open_group(path, mode="r"))
    for group, expected in ((path, values), (f"{path}/labels/cells", cells)):
        if expected is None:
            continue
        datasets = ome_of(group)["multiscales"][0]["datasets"]
        assert len(datasets) == levels
        for level, entry in enumerate(datasets):
            found = zarr.open_array(f"{group}/{entry['path']}", mode="r")[...]
            assert_same(found, expected[..., :: 2**level, :: 2**level])
            translation = entry["coordinateTransformations"][1]["translation"]
            assert translation[-2:] == [100 + origin[0] / 2, 200 + origin[1] / 2]


@one_version
def test_tiles_know_their_place_and_join_back(version):
    values = image(version=version)
    assert "(zarr, OME-Zarr)" in run("split in.zarr -a y,x --size 16 --dry-run").out
    result = run("split in.zarr -a y,x --size 16 --overlap 4 --checksum --json")
    assert not result.json["warnings"]
    for part in result.json["parts"]:
        box = ..., *map(slice, part["start"], part["stop"])
        assert_image(part["path"], values[box], part["start"], values[:, :1][box] % 7)
    run("verify in-parts")
    run("join in-parts -o back.zarr --check")
    assert_image("back.zarr", values, (0, 0), values[:, :1] % 7)
    assert ome_of("back.zarr") == ome_of("in.zarr")


def test_cuts_must_suit_every_level():
    values = image()
    said = refused("split in.zarr -a y -n 3")
    assert "at 13, 26" in said and "The nearest are 12, 28" in said and "--align" in said
    assert "multiple of 4" in refused("split in.zarr -a y --size 16 --overlap 2")
    assert "The nearest is 4" in refused("join in.zarr --slice x=3: -o no.zarr")
    parts = run("split in.zarr -a y -n 3 --align --json").json["parts"]
    assert [part["start"] for part in parts] == [[0], [16], [24]]
    assert_image(parts[2]["path"], values[..., 24:, :], (24, 0))


@other_version
def test_only_a_bare_level_is_put_in_another_order(version):
    values = image(version=version, shape=(3, 2, 8, 8))
    assert "--dataset 0 and --format npy" in refused("split in.zarr -a t -n 2 --shuffle")
    run("split in.zarr -a t -n 2 --shuffle --dataset 0 --format npy")
    order = np.random.RandomState(0).permutation(3)
    assert_same(np.load("in-parts/in-00000.npy"), values[order[:2]])
    run("verify in-parts")
    run("join in.zarr -d 0 --slice y=::-1 -o flipped.npy")
    assert_same(np.load("flipped.npy"), values[:, :, ::-1])
    run("verify flipped.npy --source in.zarr -d 0 --slice y=::-1")


@other_version
def test_channels_keep_their_names(version):
    values = image(version=version, shape=(3, 2, 8, 8))
    run("split in.zarr -a c --size 1 --name {stem}-{value}")
    assert_image("in-parts/in-GFP.zarr", values[:, 1:], (0, 0), values[:, :1] % 7)
    assert ome_of("in-parts/in-GFP.zarr")["omero"]["channels"] == [channel("GFP")]
    run("join in-parts/in-GFP.zarr in-parts/in-DAPI.zarr -a c -o swapped.zarr")
    assert_image("swapped.zarr", values[:, ::-1], (0, 0), values[:, :1] % 7)
    assert ome_of("swapped.zarr")["omero"]["channels"] == [channel("GFP"), channel("DAPI")]
    run("verify swapped.zarr --source in-parts/in-GFP.zarr in-parts/in-DAPI.zarr")


@pytest.mark.parametrize(("version", "axis"), [(2, "t"), (3, "c"), heavy(2, "c"), heavy(3, "t")])
def test_a_squeeze_takes_the_axis_out_of_every_list(version, axis):
    values = image(version=version, shape=(3, 2, 8, 8))
    run(f"split in.zarr -a {axis} --size 1 --squeeze")
    own, cells = (values[1], values[1, :1]) if axis == "t" else (values[:, 1], values[:, 0])
    assert_image("in-parts/in-00001.zarr", own, (0, 0), cells % 7)
    assert ome_of("in-parts/in-00001.zarr")["omero"]["rdefs"]["defaultT"] == (
        2 if axis == "c" else 0
    )
    run("verify in-parts")
    run("join in-parts -o back.zarr")
    assert_image("back.zarr", values, (0, 0), values[:, :1] % 7)
    assert ome_of("back.zarr") == ome_of("in.zarr")


@versions
def test_the_metadata_moves_between_versions(version):
    values, other = image(version=version, shape=(3, 2, 8, 8)), 5 - version
    image("expected.zarr", other, shape=(3, 2, 8, 8))
    run(f"join in.zarr --zarr-format {other} -o out.zarr")
    assert_image("out.zarr", values, (0, 0), values[:, :1] % 7)
    assert ome_of("out.zarr")["multiscales"] == ome_of("expected.zarr")["multiscales"]
    assert Path("out.zarr/0/0/0/0/0" if other == 2 else "out.zarr/0/c/0/0/0/0").is_file()
    run("verify out.zarr --source in.zarr")
    run(f"split in.zarr -a t --size 1 --squeeze --zarr-format {other}")
    assert_image("in-parts/in-00002.zarr", values[2], (0, 0))
    run("verify in-parts")
    run("join in-parts -o back.zarr")
    assert ome_of("back.zarr") == ome_of("in.zarr")


def test_a_selection_is_in_physical_units():
    values = image()
    run("join in.zarr --select y=104..109.5,c=GFP --slice x=8: -o out.zarr")
    assert_image("out.zarr", values[:, 1:, 8:20, 8:], (8, 8), values[:, :1, 8:20, 8:] % 7)
    run("split in.zarr --slice t=::2,y=8: -a x --size 16")
    assert_image("in-parts/in-00001.zarr", values[::2, :, 8:, 16:], (8, 16))
    dataset = ome_of("in-parts/in-00001.zarr")["multiscales"][0]["datasets"][0]
    assert dataset["coordinateTransformations"][0]["scale"][0] == 2
    run("verify in-parts")


def test_pads_move_the_origin():
    values, widths = image(), [(0, 0), (0, 0), (4, 3), (4, 3)]
    run("pad in.zarr -a y,x --width 4:3 -o out.zarr")
    assert_image("out.zarr", np.pad(values, widths), (-4, -4), np.pad(values[:, :1] % 7, widths))
    assert "multiples of 4" in refused("pad in.zarr -a y --width 2 -o no.zarr")
    assert "omero's channels" in refused("pad in.zarr --width 4 -o no.zarr")
    run("split in.zarr -a y,x --size 16 --overlap 4 --pad constant")
    padded = np.pad(values, [(0, 0), (0, 0), (4, 14), (4, 9)])
    assert_image("in-parts/in-00004.zarr", padded[..., 32:56, :24], (28, -4))
    run("verify in-parts")
    run("join in-parts -o back.zarr")
    assert_image("back.zarr", values, (0, 0))


@pytest.mark.parametrize("options", ["--value 9", "--mode mean", "--mode edge"])
def test_a_pad_invents_no_label(options):
    cells = image(shape=(1, 2, 8, 8))[:, :1] % 7
    run(f"pad in.zarr -a y --width 4 {options} -o out.zarr")
    mode = "edge" if "edge" in options else "constant"
    expected = np.pad(cells, [(0, 0), (0, 0), (4, 4), (0, 0)], mode)
    assert_same(zarr.open_array("out.zarr/labels/cells/0")[...], expected)


def test_levels_that_are_left_out_leave_the_list():
    values = image()
    run("split in.zarr -d 0 -a y -n 3")
    assert_image("in-parts/in-00001.zarr", values[..., 13:26, :], (13, 0), levels=1)
    run("verify in-parts")
    run("split in.zarr --exclude labels/cells --exclude 2 -a y --size 18 -o two")
    assert_image("two/in-00001.zarr", values[..., 18:36, :], (18, 0), levels=2)
    said = run("split in.zarr -d 0 -d labels -a y -n 2 -o one").err
    assert "labels/cells/1, labels/cells/2 is left out too" in said
    assert_image("one/in-00001.zarr", values[..., 19:, :], (19, 0), values[:, :1, 19:] % 7, 1)
    run("verify one")
    assert "must open labels/cells" in run("join in.zarr -d labels -o cells.zarr").err


def test_listed_tiles_join_and_a_wrong_order_is_told():
    values = image()
    run("split in.zarr -a y --size 16")
    tiles = sorted(Path("in-parts").glob("*.zarr"))
    assert "Warning" not in run("join -a y -o out.zarr", *tiles).err
    assert_image("out.zarr", values, (0, 0), values[:, :1] % 7)
    assert "by its translation" in refused("join -a y -o odd.zarr", tiles[1], tiles[0])
    run("join -a y -o odd.zarr --attributes first", tiles[1], tiles[0])
    assert "no multiple of 4" in refused("join -a y -o no.zarr", tiles[2], tiles[0])
    shutil.copy("in-parts/in-00000.zarr/zarr.json", "in-parts/in-00001.zarr")
    assert "the attribute ome of /" in attempt("verify in-parts").err


def test_images_with_other_channels_are_not_joined():
    image("a.zarr", shape=(3, 2, 8, 8))
    image("b.zarr", shape=(3, 2, 8, 8), labels=("GFP", "DAPI"))
    assert "['GFP', 'DAPI']" in refused("join a.zarr b.zarr -a x -o out.zarr")


@pytest.mark.parametrize("notes", [{"omero": "image 7 of the server"}, {"multiscales": None}])
def test_the_attributes_of_a_group_that_is_no_image_are_the_users_own(notes):
    image(version=2)
    zarr.open_group("in.zarr").create_group("notes", attributes=notes)
    run("split in.zarr -a c --size 1 --squeeze -o parts")
    assert dict(zarr.open_group("parts/in-00001.zarr/notes").attrs) == notes


def test_a_version_that_is_not_known_is_only_converted():
    image(shape=(3, 2, 8, 8))
    root = zarr.open_group("in.zarr")
    root.attrs["ome"] = {**root.attrs["ome"], "version": "0.6"}
    assert "OME-Zarr 0.6" in refused("split in.zarr -a x -n 2")
    run("convert in.zarr -o out.zarr")
    assert ome_of("out.zarr") == ome_of("in.zarr")


def test_a_table_of_regions_is_in_no_tile_and_comes_back():
    image(shape=(3, 2, 8, 8))
    tables = zarr.open_group("in.zarr").create_group("tables", attributes={"tables": ["FOV"]})
    table = tables.create_group("FOV", attributes={"type": "roi_table"})
    table.create_array("X", data=numbered(5, 6))
    run("split in.zarr -a x -n 2")
    assert "tables" not in zarr.open_group("in-parts/in-00001.zarr")
    run("verify in-parts")
    run("join in-parts -o back.zarr")
    assert_same(zarr.open_array("back.zarr/tables/FOV/X")[...], numbered(5, 6))
    assert zarr.open_group("back.zarr/tables").attrs["tables"] == ["FOV"]
    assert "--exclude tables/FOV" in refused("convert in.zarr --slice x=4: -o crop.zarr")
    run("split in.zarr -a t -n 3 -o times")
    assert "tables" in zarr.open_group("times/in-00001.zarr")


def test_scales_that_were_taken_from_the_shapes():
    values = image(scale=lambda level, n: n / len(range(0, n, 2**level)))
    run("split in.zarr -a x --size 12")
    assert_same(zarr.open_array("in-parts/in-00001.zarr/2")[...], values[..., ::4, 12:24:4])
    level = ome_of("in-parts/in-00001.zarr")["multiscales"][0]["datasets"][2]
    assert level["coordinateTransformations"][1]["translation"][3] == pytest.approx(
        200 + 3 * 0.5 * 27 / 7
    )


@pytest.mark.heavy
def test_max_bytes_cuts_on_multiples():
    values = image(shape=(3, 2, 200, 27))
    parts = run("split in.zarr -a y --max-bytes 40000 --json").json["parts"]
    assert len(parts) > 2
    for part in parts:
        assert sum(p.stat().st_size for p in Path(part["path"]).rglob("*") if p.is_file()) <= 40_000
    assert_image(
        parts[1]["path"],
        values[..., parts[1]["start"][0] : parts[1]["stop"][0], :],
        (*parts[1]["start"], 0),
    )


@other_version
def test_a_plate_is_split_by_well(version):
    root, wells = zarr.create_group("in.zarr", zarr_format=version), ["A/1", "A/10", "B/2"]
    columns = ["1", "2", "10"]
    listed = [
        {"path": w, "rowIndex": "AB".index(w[0]), "columnIndex": columns.index(w[2:])}
        for w in wells
    ]
    set_ome(
        root,
        plate={
            "rows": [{"name": n} for n in "AB"],
            "columns": [{"name": n} for n in columns],
            "wells": listed,
        }
        | ({"version": "0.5"} if version == 3 else {}),
    )
    for number, well in enumerate(wells):
        set_ome(
            root.require_group(well[0]).create_group(well[2:]), well={"images": [{"path": "0"}]}
        )
        add_pyramid(root.create_group(f"{well}/0"), numbered(8 + 4 * number, 8), "yx")
    assert "--members '*/*'" in refused("split in.zarr -n 2")
    run("split in.zarr --members */* -n 2")
    for part, own in (("00000", listed[:2]), ("00001", listed[2:])):
        open_ome_zarr(zarr.open_group(path := f"in-parts/in-{part}.zarr", mode="r"))
        assert ome_of(path)["plate"] == ome_of("in.zarr")["plate"] | {"wells": own}
    assert not Path("in-parts/in-00001.zarr/A").exists()
    run("verify in-parts")
    run("join in-parts -o back.zarr")
    run("join in-parts/in-00000.zarr in-parts/in-00001.zarr --members */* -o listed.zarr")
    for path in ("back.zarr", "listed.zarr"):
        open_ome_zarr(zarr.open_group(path, mode="r"))
        assert ome_of(path) == ome_of("in.zarr")
        assert_image(f"{path}/B/2/0", numbered(16, 8), (0, 0))
    run("split in.zarr --members */*/* --size 1 --name {value} -o fields")
    assert ome_of("fields/A_10_0.zarr")["plate"]["wells"] == listed[1:2]
    assert not Path("fields/A_10_0.zarr/A/1").exists()
    run("verify fields")


@pytest.mark.parametrize("version", [heavy("0.4"), "0.5"])
def test_the_pyramids_of_another_writer(corpus, version):
    source = corpus / f"zarr/zarrjava-ome-v{version}.zarr"
    parts = run("split -a y,x -n 2 -o tiles --json", source).json["parts"]
    for level in "01":
        whole = zarr.open_array(source / level, mode="r")[...]
        half = whole.shape[-1] // 2
        assert_same(zarr.open_array(f"{parts[3]['path']}/{level}")[...], whole[..., half:, half:])
    run("verify tiles")


@pytest.mark.parametrize(("error", "is_joined"), [(1e-5, True), (0.1, False)])
def test_a_tile_may_miss_its_place_by_the_rounding_of_its_translation(error, is_joined):
    values = numbered(16, 8, dtype="u2")
    for path, rows in (("a.zarr", values[:8]), ("b.zarr", values[8:])):
        add_pyramid(group := zarr.create_group(path), rows, "yx", levels=1)
    ome = ome_of("b.zarr")
    (level,) = ome["multiscales"][0]["datasets"]
    level["coordinateTransformations"][1]["translation"][0] += 4 + error
    group.attrs["ome"] = ome
    if is_joined:
        run("join a.zarr b.zarr -a y -o out.zarr")
        assert_same(zarr.open_array("out.zarr/0")[...], values)
    else:
        assert "by its translation" in refused("join a.zarr b.zarr -a y -o out.zarr")
