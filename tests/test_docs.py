import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas
import rasterio
import tifffile
import xarray

from tests.formats.checkpoints import assert_same_tensors, read, read_shards
from tests.support import ROOT, assert_same, load


def run_examples(text):
    """Lines that install or test are left to `.ci/run`."""
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    script = "".join(block for block in blocks if "pip install" not in block)
    assert "arraysplit" in script
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_page(name):
    shutil.copytree(ROOT / "sample_data", ".", dirs_exist_ok=True)
    run_examples((ROOT / "docs" / name).read_text())


def monthly_downloads():
    return xarray.concat(map(xarray.load_dataset, sorted(Path("monthly").iterdir())), "time")


def test_the_recipes_for_training_data():
    run_page("training.md")
    images, labels = load("shapes.h5", "images"), load("shapes.h5", "labels").astype(int)
    assert np.all(np.diff(labels) >= 0)
    assert abs(load("sets/val.h5", "labels").mean() - labels.mean()) < 1 / 20
    batch = load("sets/train.h5", "images")[np.random.RandomState(1).permutation(160)[:48]]
    assert_same(load("batches/train-00000.npz", "images"), batch)
    shard = images[np.random.RandomState(0).permutation(200)[75:100]]
    assert_same(load("rank-3/shapes-00003.h5", "images"), shard)
    chosen = pandas.read_csv("patients.csv").eval("30 <= age <= 60 and site == 'Graz'")
    assert_same(load("sites/X-Graz.npy"), load("X.npy")[chosen])
    assert_same(load("images.npy"), images)
    assert_same(
        load("more-episodes.h5", "data/demo_2/actions"), load("episodes.h5", "data/demo_0/actions")
    )


def test_the_recipes_for_climate_archives():
    run_page("climate.md")
    globe, region = xarray.load_dataset("climate.nc"), xarray.load_dataset("regional.nc")
    inside = (abs(region.lat - 52) <= 2) & (abs(region.lon - 8) <= 4)
    box = {
        dim: slice(n.min(), n.max() + 1)
        for dim, n in zip(inside.dims, inside.values.nonzero(), strict=True)
    }
    is_winter = globe.time.dt.month.isin([11, 12, 1, 2, 3])
    for path, expected in {
        "winters.nc": globe.sel(time=is_winter, lon=[0, 90, 180]),
        "point.nc": globe.sel(lat=[48.2], lon=[0], method="nearest"),
        "box.nc": region.isel(box).isel(time=[0, 2]),
        "variables/regional-pr.nc": region.drop_vars("tas"),
        "run_r1.nc": region,
    }.items():
        xarray.testing.assert_identical(xarray.load_dataset(path), expected)
    member = xarray.load_dataset("ensemble.nc").sel(member="r2", drop=True)
    xarray.testing.assert_equal(member[["tas", "pr"]], region[["tas", "pr"]])
    months = monthly_downloads()
    year = months.sel(time="2021", lat=slice(60, 0), lon=slice(0, 180))
    xarray.testing.assert_equal(xarray.load_dataset("region/t2m-2021.nc"), year)
    xarray.testing.assert_equal(xarray.open_zarr("t2m.zarr").load(), months)


def test_the_recipes_for_images():
    run_page("images.md")
    with rasterio.open("scene.tif") as scene, rasterio.open("cover.tif") as cover:
        red, infrared = scene.read().astype("f4")
        green = (infrared - red) / (infrared + red)
        assert_same(cover.read(), np.stack([green < 0.2, green > 0.5, green]))
        assert (cover.transform, cover.crs) == (scene.transform, scene.crs)
        assert (cover.nodata, cover.descriptions) == (None, (None,) * 3)
        assert cover.compression == scene.compression
    assert_same(tifffile.imread("mosaic.tif"), tifffile.imread("scene.tif"))
    assert_same(tifffile.imread("strip.tif"), tifffile.imread("scene.tif")[:, 14:34])
    assert_same(load("mask.zarr"), load("volume.zarr") > 500)
    assert_same(load("stains/GFP.zarr", "1"), load("slide.ome.zarr", "1")[1:])
    assert_same(load("strip.ome.zarr", "0"), load("slide.ome.zarr", "0")[..., 16:48])
    assert_same(load("flat.ome.zarr", "0"), load("slide.ome.zarr", "0"))
    assert_same(load("volume.ome.zarr", "0"), load("volume.zarr"))


def test_the_recipes_for_single_cells():
    run_page("single-cells.md")
    assert set(anndata.read_h5ad("lymphocytes.h5ad").obs.cell_type) == {"B", "T"}
    samples = {name: anndata.read_h5ad(f"{name}.h5ad") for name in ("liver", "lung")}
    atlas = anndata.read_h5ad("atlas.h5ad")
    expected = anndata.concat(samples, join="outer", label="tissue")
    assert atlas.to_df().equals(expected.to_df()) and atlas.obs.tissue.equals(expected.obs.tissue)


def test_the_recipes_for_checkpoints():
    run_page("checkpoints.md")
    model, backbone = read("model.safetensors"), read("backbone.safetensors")
    assert_same_tensors(read_shards("shards-5k"), model)
    assert backbone.keys() == model.keys() - {"head.weight"}
    assert_same(backbone["position_ids"], model["position_ids"])
    assert_same(load("embeddings.npy"), model["embeddings.weight"].astype("bfloat16").astype("f4"))
    halves = {name: model[name][8:] for name in model if name.startswith("layers")}
    assert_same_tensors(read("ranks/model-00001.safetensors"), model | halves)


def test_the_recipe_for_buckets(bucket):
    shutil.copy(ROOT / "sample_data/climate.nc", ".")
    run_examples((ROOT / "docs/buckets.md").read_text().replace("s3://", bucket / ""))
    xarray.testing.assert_equal(xarray.load_dataset("again.nc"), xarray.load_dataset("climate.nc"))


def test_the_recipe_for_clusters():
    run_page("clusters.md")
    assert_same(load("again.npy"), load("readings.npy"))


def test_a_deleted_source_comes_back():
    run_page("guarantees.md")
    assert_same(load("readings.npy"), np.load(ROOT / "sample_data/readings.npy"))


def test_a_script_reads_a_plan():
    stops = run_examples((ROOT / "docs/json.md").read_text())
    assert stops == "[[300000], [600000], [900000], [1000000]]\n"


def test_the_examples_of_the_readme_run():
    shutil.copytree(ROOT / "sample_data", ".", dirs_exist_ok=True)
    readme = (ROOT / "README.md").read_text()
    run_examples(readme)
    train, test = (pandas.read_csv(f"study/patients-{name}.csv") for name in ("train", "test"))
    assert (len(train), len(test)) == (240, 60) and not set(train.patient) & set(test.patient)
    assert_same_tensors(read_shards("checkpoint"), read("model.safetensors"))
    months = monthly_downloads()
    winter = months.sel(time=slice("2020-12", "2021-02"), lat=[75, 45], lon=[0, 60])
    xarray.testing.assert_equal(xarray.load_dataset("winter.nc"), winter)
    xarray.testing.assert_equal(xarray.open_zarr("archive.zarr").load(), months)
    assert_same(tifffile.imread("scores.tif"), tifffile.imread("scene.tif"))
    atlas, cells = anndata.read_h5ad("atlas.h5ad"), anndata.read_h5ad("cells.h5ad")
    assert atlas[cells.obs_names, cells.var_names].to_df().equals(cells.to_df())
    assert list(atlas.obs["sample"]) == list(atlas.obs.cell_type)
    assert_same(load("series.zarr", "tas"), load("climate.nc", "tas"))
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names := {})
    order = np.random.RandomState(0).permutation(200)
    assert_same(names["images"], load("shapes.h5", "images")[order[40:72]])


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


def test_the_reference_is_what_help_prints():
    reference = runpy.run_path(str(ROOT / "docs/generate.py"))["reference"]()
    assert (ROOT / "docs/commands.md").read_text() == reference, "run docs/generate.py"


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
