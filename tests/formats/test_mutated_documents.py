"""A damaged document is used or refused with its file's name, and gives no internal error."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from arraysplit_cli.engine.commit import journal
from tests import mutations
from tests.conventions.test_ome import add_pyramid, image, set_ome
from tests.formats import checkpoints
from tests.formats.rasters import TILED, pixels, save_raster
from tests.mutations import Sample, trials
from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    attempt,
    load,
    numbered,
    parts_of,
    quick_only,
    refused,
    run,
    save,
    slabs_of,
)

pytestmark = pytest.mark.filterwarnings("ignore")
DATA = ROOT / "sample_data"
OF_IMAGES = [
    "split -o out/parts -a x -n 2",
    "info",
    "convert -o out/a.ome.tif",
    "convert -o out/a.ome.zarr --slice x=4:",
    "pad -o out/a.zarr -a y --width 4",
    "convert -o out/a.zarr --zarr-format 2",
    "convert -o out/a.zarr --zarr-format 3 --select x=100..104",
    "split -o out/parts -a c -n 2 --squeeze",
    "convert -o out/a.nc",
    "join -o out/a.zarr -a c {source}",
]


def in_ome_zarr(version, target=""):
    image("in.zarr", version, (3, 2, 8, 8), levels=2)
    name = "zarr.json" if version == 3 else ".zattrs"
    commands = [line.format(source="in.zarr") for line in OF_IMAGES]
    return Sample(Path("in.zarr"), Path("in.zarr", target, name), mutations.in_json, commands)


def in_plate(target):
    root = zarr.create_group("in.zarr", zarr_format=2)
    wells = [{"path": f"A/{n + 1}", "rowIndex": 0, "columnIndex": n} for n in range(2)]
    columns = [{"name": "1"}, {"name": "2"}]
    set_ome(root, plate={"rows": [{"name": "A"}], "columns": columns, "wells": wells})
    for well in wells:
        set_ome(root.create_group(well["path"]), well={"images": [{"path": "0"}]})
        add_pyramid(root.create_group(well["path"] + "/0"), numbered(4, 4), "yx", 1)
    commands = [
        "split -o out/parts --members */* -n 2",
        "info",
        "split -o out/parts -a x -n 2",
        "convert -o out/a.zarr --zarr-format 3 --dataset A/1",
    ]
    return Sample(Path("in.zarr"), Path("in.zarr", target, ".zattrs"), mutations.in_json, commands)


def in_tiff(damage):
    commands = [line.format(source="in.tif") for line in OF_IMAGES]
    commands += ["convert -o out/a.tif --compression gzip", "convert -o out/a.npy"]
    return Sample(Path("in.tif"), Path("in.tif"), damage, commands)


def in_stack(damage, **options):
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeXUnit": "µm", "spacing": 2.0}
    if "ome" in options:
        planes = {"PositionX": [1.5] * 4, "PositionXUnit": ["µm"] * 4, "DeltaT": [0.0] * 4}
        metadata |= {"Channel": {"Name": ["a", "b"], "Color": [255, -1]}, "Plane": planes}
    if "imagej" in options:
        metadata = {"axes": "ZCYX", "spacing": 2.0, "unit": "um", "xorigin": 3, "min": 0, "max": 9}
        metadata |= {"Labels": list("abcd"), "Ranges": (0, 9, 0, 5)}
    values = numbered(2, 2, 8, 8, dtype="u2")
    save("in.tif", values, metadata=metadata, resolution=(2, 2), photometric=1, **options)
    return in_tiff(damage)


def in_geotiff(damage, **options):
    def describe(file):
        file.descriptions, file.scales = ("red", "nir"), (0.5, 2)
        file.update_tags(sensor="one")
        file.build_overviews([2])

    save_raster("in.tif", pixels((2, 20, 24)), describe, nodata=0, **options)
    return in_tiff(damage)


def in_checkpoint(is_index):
    index = Path(checkpoints.write_shards("in", checkpoints.model(), total_parameters=9))
    commands = ["split -o out/parts -n 2", "info", "join -o out/a.safetensors --cast bf16"]
    if is_index:
        return Sample(index, index, mutations.in_json, commands)
    shard = index.with_name("model-00001-of-00003.safetensors")
    return Sample(shard, shard, mutations.in_safetensors_header, commands)


def in_table(name):
    columns = {"id": range(6), "kind": ["a", 'b,"c"', "é"] * 2, "score": np.arange(6) / 2}
    frame, path = pd.DataFrame(columns), Path(name)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    together = f"split -o out/parts --together {save('in.npy', numbered(6))}"
    commands = [f"{together} -n 2 --shuffle", "info", f"{together} --by {name}:kind"]
    commands += [f"{together} -n 2 --select score=1..2", f"join -o out/{name} {name}"]
    return Sample(path, path, mutations.in_bytes, commands)


def in_manifest(line, suffix):
    for name in set(line.split()).intersection(path.name for path in DATA.iterdir()):
        (shutil.copytree if (DATA / name).is_dir() else shutil.copy)(DATA / name, name)
    save("in.npy", numbered(6, 4))
    save("in.zarr", numbered(6, 4), chunks=(2, 2), shards=(4, 4))
    run(f"split {line} -o in-parts")
    return of_parts(Path("in-parts"), suffix)


def in_kept_manifest(name, suffix):
    shutil.copytree(ROOT / "tests/kept/release-0.2", ".", dirs_exist_ok=True)
    return of_parts(Path(name), suffix)


def of_parts(folder, suffix):
    commands = ["verify", f"join -o out/a{suffix}"] * 2 + ["info", "split -o out/parts -n 2"]
    return Sample(folder, min(folder.glob("*.manifest.json")), mutations.in_manifest, commands)


def in_journal(options, name):
    """Each round begins with a copy of a job that was interrupted."""
    line, real = f"split -o out -n 3 {options}", journal.Checkpoints.finished

    def finished(self, units):
        real(self, units)
        self.flush()
        raise KeyboardInterrupt

    save("in.npy", numbered(60, 48))
    with (
        slabs_of(2048),
        mock.patch.object(journal.Checkpoints, "finished", finished),
    ):
        assert attempt(line, "in.npy").status == 130
    shutil.copytree("out", "interrupted")

    def damage(data, rng):
        shutil.copytree("interrupted", "out", dirs_exist_ok=True)
        return mutations.in_json_lines(data, rng)

    (target,) = Path("out").rglob(name)
    return Sample(Path("in.npy"), target, damage, [f"{line} --resume"])


SAMPLES = {
    "OME-Zarr 0.4": lambda: in_ome_zarr(2),
    "OME-Zarr 0.5": lambda: in_ome_zarr(3),
    "OME-Zarr's list of labels": lambda: in_ome_zarr(2, "labels"),
    "OME-Zarr's label image": lambda: in_ome_zarr(2, "labels/cells"),
    "plate": lambda: in_plate(""),
    "well": lambda: in_plate("A/1"),
    "tags of pages": lambda: in_stack(mutations.in_tiff_tag),
    "tags of ImageJ": lambda: in_stack(mutations.in_tiff_tag, imagej=True),
    "tags of a GeoTIFF": lambda: in_geotiff(mutations.in_tiff_tag, compress="deflate", **TILED),
    "bytes of a TIFF": lambda: in_geotiff(mutations.in_bytes, compress="lzw", bigtiff="yes"),
    "GDAL's XML": lambda: in_geotiff(mutations.in_tiff_text("GDAL_METADATA")),
    "OME-XML": lambda: in_stack(mutations.in_tiff_text("ImageDescription"), ome=True),
    "ImageJ's lines": lambda: in_stack(mutations.in_tiff_text("ImageDescription"), imagej=True),
    "tifffile's JSON": lambda: in_stack(mutations.in_tiff_text("ImageDescription")),
    "safetensors": lambda: in_checkpoint(False),
    "index of shards": lambda: in_checkpoint(True),
    "CSV": lambda: in_table("in.csv"),
    "Parquet": lambda: in_table("in.parquet"),
    "journal": lambda: in_journal("-a 1", "journal"),
    "journal of files": lambda: in_journal("-f npz", "journal"),
    "terms of shares": lambda: in_journal("-f zarr --task 0/1", "shares-*"),
    "journal of a share": lambda: in_journal("-a 1 --task 0/1", "0.journal"),
}
SPLITS = {
    "a shuffle": ("in.npy -n 2 --shuffle --slice 1=1: --cast f4 --checksum", ".npy"),
    "tiles": ("in.zarr -n 2,2 -a 0,1 --overlap 1 --pad constant --value 7", ".zarr"),
    "windows": ("in.npy --dims y,x --transpose x,y --size 2 --stride 1 --only 0,2 -f hdf5", ".h5"),
    "a reshard": ("in.npy in.zarr --concat -n 3", ".npy"),
    "netCDF": ("climate.nc -a time -n 2 --slice time=:4", ".nc"),
    "ragged arrays": ("sentences.npz --offsets offsets:tokens -n 2", ".npz"),
    "AnnData": ("cells.h5ad -n 2", ".h5ad"),
    "members": ("episodes.h5 --members data/* -n 2", ".h5"),
    "a pyramid": ("slide.ome.zarr -a x -n 2", ".zarr"),
    "a GeoTIFF": ("scene.tif -a x -n 2 -f zarr", ".tif"),
    "a checkpoint": ("model.safetensors -n 2", ".safetensors"),
    "a table": ("patients.csv -n 2", ".csv"),
    "a raw file": ("tokens.bin --dtype u2 --offset 8 -n 2", ".bin"),
}
SAMPLES |= {
    f"manifest of {n}": lambda split=split: in_manifest(*split) for n, split in SPLITS.items()
}
SAMPLES["manifest of version 2"] = lambda: in_kept_manifest("taken", ".npy")
SAMPLES["manifest of version 2 with ties"] = lambda: in_kept_manifest("sparse", ".npz")


SLOW = ["AnnData", "members", "netCDF", "version 2", "bytes of a TIFF", "label", "share", "0.5"]
QUICK = [name for name in SAMPLES if not any(word in name for word in SLOW)]


@pytest.mark.parametrize("name", quick_only(SAMPLES, *QUICK))
def test_a_mutated_document_gives_no_internal_error(name):
    sample = SAMPLES[name]()
    for result in trials(sample, name, 12):
        if "journal" in name and not result.status:
            parts = [load(path) for path in sorted(Path("out").glob("in-*.np?"))]
            assert_same(np.concatenate(parts, int("-a 1" in sample.commands[0])), numbered(60, 48))


def test_a_changed_number_in_a_journal_vouches_for_nothing():
    _, target, _, (line,) = in_journal("-a 1 -j 1", "journal")
    sound = target.read_text()
    target.write_text(sound.replace('"force": false', '"force": true'))
    assert f"{target} is damaged" in refused(line, "in.npy")
    assert '"tasks": [[0, 1]]' in sound
    target.write_text(sound.replace('"tasks": [[0, 1]]', '"tasks": [[0, 2]]'))
    result = run(f"{line} --json", "in.npy")
    assert (result.json["resumed"], result.json["warnings"]) == (False, [])
    assert_all_same(parts_of(result), np.split(numbered(60, 48), 3, 1))


@pytest.mark.parametrize(
    ("sound", "damaged", "cause"),
    [
        ("100.0, 200.0]", "100.0]", "a translation has not one number for each axis"),
        ("100.0, 200.0]", '100.0, "x"]', "translation[3] cannot be 'x'"),
        ('"name": "y"', '"name": "x"', "two axes have one name"),
        ('"path": "1"', '"name": "1"', "multiscales[0].datasets[1] lacks 'path'"),
    ],
)
def test_damaged_ome_metadata_is_named_and_its_arrays_can_be_saved(sound, damaged, cause):
    values = image("in.zarr", 2, (3, 2, 8, 8), levels=2)
    text = json.dumps(json.loads((target := Path("in.zarr/.zattrs")).read_text()))
    target.write_text(text.replace(sound, damaged))
    assert f"in.zarr: its OME metadata is damaged: {cause}." in refused("split in.zarr -a x -n 2")
    run("convert in.zarr --dataset 0 -o out.npy")
    assert_same(load("out.npy"), values)


def test_a_users_attribute_under_one_of_omes_names_is_no_damage():
    image("in.zarr", 2, (3, 2, 8, 8), levels=2)
    zarr.open_group("in.zarr").attrs["well"] = "A1"
    run("convert in.zarr --zarr-format 3 -o out.zarr")
    assert "A1" in Path("out.zarr/zarr.json").read_text()


@pytest.mark.parametrize(
    ("options", "sound", "damaged"),
    [({"ome": True}, 'SizeZ="2"', 'SizeZ="4294967296"'), ({}, "[2, 2,", "[4294967296, 2,")],
)
def test_a_tiff_that_claims_billions_of_planes_is_refused_at_once(options, sound, damaged):
    in_stack(None, **options)
    tifffile.tiffcomment("in.tif", tifffile.tiffcomment("in.tif").replace(sound, damaged).encode())
    assert "too small for the image that it describes" in refused("split in.tif -n 2")


def test_a_manifest_with_a_right_checksum_names_its_wrong_entry():
    _, target, *_ = in_manifest("in.npy -n 2", ".npy")
    document = json.loads(target.read_text())
    document["split"]["source"]["arrays"][0]["shape"][1] = "4"
    target.write_bytes(mutations.with_checksum(document))
    message = f"{target} is a damaged manifest: split.source.arrays[0].shape[1] cannot be '4'."
    assert message in refused("join in-parts -o out.npy")
