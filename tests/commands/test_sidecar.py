"""What no part can hold comes back in the join, and what the user left out does not."""

import json
import os
import random
import shutil
import zlib
from pathlib import Path

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from scipy import sparse

import arraysplit_cli
from tests.conventions import test_ome
from tests.support import assert_same, attempt, left_out, new_folder, numbered, refused, run

XML = b'<OME><Image><Pixels SizeX="6"/></Image></OME>'


def cells(path="in.h5ad", count=12, seed=0):
    generator = np.random.default_rng(seed)
    names = pd.DataFrame(index=[f"cell{n}" for n in range(count)])
    data = anndata.AnnData(numbered(count, 3, dtype="f4"), obs=names, uns={"base": None})
    data.obsp["rows"] = sparse.random(count, count, 0.4, "csr", "f4", generator)
    data.obsp["columns"] = sparse.random(count, count, 0.4, "csc", "f4", generator)
    data.obsp["dense"] = generator.random((count, count))
    data.write_h5ad(path)
    return data


def assert_same_pairs(found, expected):
    assert found.obs_names.tolist() == expected.obs_names.tolist()
    assert found.obsp.keys() == expected.obsp.keys()
    for name, pairs in expected.obsp.items():
        assert_same(sparse.csr_array(found.obsp[name]).toarray(), sparse.csr_array(pairs).toarray())


def field(path="in.nc", length=6, sites=("north", "south", "east"), **options):
    places = {"time": np.arange(length) * 1.5, "site": list(sites)}
    data = xarray.Dataset({"tas": (("time", "site"), numbered(length, 3, dtype="f4"))}, places)
    data.to_netcdf(path, **options)
    return data


def store(path="in.zarr"):
    root = zarr.open_group(path, mode="w")
    root.create_array("image", data=numbered(6, 2), chunks=(2, 2))
    root.create_group("OME")
    root.create_group("points")
    files = {"OME/METADATA.ome.xml": XML, "points/table.parquet/part.0": b"PAR1", "README": b""}
    for name, data in files.items():
        Path(path, name).parent.mkdir(exist_ok=True)
        Path(path, name).write_bytes(data)
    return files


def files_in(path, names):
    return {name: Path(path, name).read_bytes() for name in names if Path(path, name).exists()}


def episodes(path="in.h5", first=0):
    with h5py.File(path, "w") as file:
        for number in range(first, first + 4):
            group = file.create_group(f"demo_{number}")
            group["actions"] = numbered(3) + number
            group["absolute"] = h5py.SoftLink(f"/demo_{number}/actions")
            group["relative"] = h5py.SoftLink("actions")
            group["second"] = group["actions"]


def assert_linked(path, count):
    with h5py.File(path) as file:
        assert len(file) == count
        for group in file.values():
            assert group["absolute"] == group["relative"] == group["second"] == group["actions"]


def split_and_join(source, options, output):
    assert not run(f"split {source} {options} -o parts --json").json["warnings"]
    verdict = run("verify parts --json").json
    assert verdict["whole"], verdict["left_out"]
    assert not run(f"join parts -o {output} --json").json["warnings"]


@pytest.mark.parametrize("options", ["-n 3", "-n 3 --shuffle --checksum", "-n 2 -f zarr"])
def test_pairs_that_cross_a_cut_come_back(options):
    source = cells()
    split_and_join("in.h5ad", options, "out.h5ad")
    assert_same_pairs(found := anndata.read_h5ad("out.h5ad"), source)
    assert found.uns == {"base": None}
    run("verify out.h5ad --source in.h5ad")


def test_every_reader_of_a_split_gets_the_pairs():
    source = cells()
    run("split in.h5ad -n 3 --shuffle -o parts")
    order = np.load("parts/in.sidecar/rows.npy")
    run("convert parts -o out.zarr")
    assert_same_pairs(found := anndata.read_zarr("out.zarr"), source[order])
    assert found.uns == {"base": None}
    assert_same(arraysplit_cli.open("parts")["obsp/dense"][:], source[order].obsp["dense"])
    run("split parts -n 2 -o again")
    run("verify again")
    run("join again --slice 2:9 -o some.h5ad")
    assert_same_pairs(anndata.read_h5ad("some.h5ad"), source[order[2:9]])


def test_offsets_are_not_joined_by_themselves():
    anndata.AnnData(matrix := sparse.random(12, 4, 0.5, "csr", "f4", 0)).write_h5ad("in.h5ad")
    run("split in.h5ad -n 3 -o parts")
    assert "Join the parts first" in refused("join parts -d X/indptr -o out.npy")
    run("join parts -d X/data -o out.npy")
    assert_same(np.load("out.npy"), matrix.data)


def test_a_table_of_regions_comes_back():
    test_ome.image(version=2, shape=(3, 2, 24, 16))
    tables = zarr.open_group("in.zarr").create_group("tables", attributes={"tables": ["roi_table"]})
    table = tables.create_group("roi_table", attributes={"type": "roi_table"})
    table.create_array("X", data=numbered(2, 6), attributes={"unit": "micrometer"})
    table.create_array("names", shape=(2,), dtype=str)[:] = ["left", "right"]
    split_and_join("in.zarr", "-a y --size 16", "out.zarr")
    assert not Path("parts/in-00000.zarr/tables").exists()
    assert run("verify out.zarr --source in.zarr --json").json["whole"]
    assert zarr.open_group("out.zarr/tables").attrs["tables"] == ["roi_table"]


def test_what_is_left_out_stays_out_of_the_sidecar():
    source = cells()
    run("split in.h5ad -n 2 --slice 4: --exclude obsp/rows,obsp/columns -o parts")
    with np.load("parts/in.sidecar/arrays.npz") as kept:
        assert list(kept) == ["obsp/dense"]
        assert_same(kept["obsp/dense"], source.obsp["dense"][4:, 4:])
    run("verify parts")
    store()
    assert "the file README" in left_out("split in.zarr -n 2 --slice :4 -o some")
    run("split in.zarr -n 2 --dataset image -o one")
    assert not [*Path("some").glob("*.sidecar"), *Path("one").glob("*.sidecar")]
    assert not run("verify some --json").json["whole"]


@pytest.mark.parametrize(
    "options",
    ["-n 2 -f npy", "-n 2 -f raw --shuffle", "--size 1 --squeeze -f npy", "-n 2 -a site -f npy"],
)
def test_coordinates_come_back_from_parts_of_one_array(options):
    source = field()
    split_and_join("in.nc", options, "out.nc")
    xarray.testing.assert_identical(xarray.load_dataset("out.nc"), source)
    lazy = xarray.open_dataset("parts", engine="arraysplit")
    xarray.testing.assert_equal(lazy.load().sortby("time"), source)


@pytest.mark.parametrize("source", ["in.zarr", "in.zarr.zip"])
def test_the_files_of_a_store_come_back(source):
    files = store()
    shutil.make_archive("in.zarr", "zip", "in.zarr")
    split_and_join(source, "-n 2 -f hdf5", "out.zarr")
    assert files_in("out.zarr", files) == files


def test_one_output_carries_files_over_or_is_refused():
    files = store()
    for more in ("", "--force", "--resume"):
        run(f"convert in.zarr --chunks 3,1 -o out.zarr {more}")
    assert files_in("out.zarr", files) == files
    assert run("verify out.zarr --source in.zarr --json").json["whole"]
    Path("out.zarr/points/table.parquet/part.0").write_bytes(b"PAR2")
    assert "part.0" in refused("verify out.zarr --source in.zarr")
    assert "METADATA" in left_out("convert in.zarr --slice 1: -o less.zarr")
    assert files_in("less.zarr", files).keys() == files.keys() - {"OME/METADATA.ome.xml"}
    assert "--exclude OME/METADATA.ome.xml" in refused("convert in.zarr -o out.h5")
    assert "README" in left_out("convert in.zarr -o out.h5 --exclude OME/METADATA.ome.xml")
    run("convert in.zarr -o tidy.zarr --exclude README")
    assert files_in("tidy.zarr", files).keys() == files.keys() - {"README"}


def test_listed_stores_must_agree_in_their_files():
    files, _ = store("a.zarr"), store("b.zarr")
    run("join a.zarr b.zarr -o out.zarr")
    assert files_in("out.zarr", files).keys() == files.keys() - {"OME/METADATA.ome.xml"}
    Path("b.zarr/README").write_text("other")
    assert "--exclude README" in refused("join a.zarr b.zarr -o other.zarr")
    run("join a.zarr b.zarr -o other.zarr --exclude README")


def test_a_file_that_is_a_link_out_of_the_store_is_not_read():
    os.mkdir("download")
    store("download/in.zarr")
    Path("key").write_text("secret")
    os.symlink(os.path.abspath("key"), "download/in.zarr/notes")
    assert "--follow" in refused("split download/in.zarr -n 2")
    run("split download/in.zarr -n 2 --exclude notes")
    assert b"secret" not in [path.read_bytes() for path in Path("in-parts/in.sidecar").iterdir()]


def test_arrays_after_the_first_of_a_npy_file_come_back():
    with open("in.npy", "wb") as file:
        np.save(file, numbered(6))
        np.save(file, numbered(2, 2))
    run("split in.npy -n 2 -o parts")
    assert run("verify parts --json").json["whole"]
    run("join parts -o out.npy")
    run("convert in.npy -o copy.npy")
    assert len({Path(name).read_bytes() for name in ("in.npy", "out.npy", "copy.npy")}) == 1
    for line in ("convert in.npy -o out.zarr", "join in.npy copy.npy -o both.npy"):
        assert "--exclude trailer" in refused(line)
        assert "the trailer" in left_out(f"{line} --exclude trailer")


def test_records_that_were_never_counted_come_back():
    field(format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    with open("in.nc", "r+b") as file:
        file.write(b"CDF\x01" + (4).to_bytes(4))
    run("split in.nc -a time -n 2 -o parts")
    run("join parts -o out.nc")
    assert Path("out.nc").read_bytes() == Path("in.nc").read_bytes()
    assert "--exclude trailer" in refused("convert in.nc -o out.zarr")


def test_a_header_goes_along_only_while_it_is_true():
    Path("in.bin").write_bytes(source := b"six rows" + numbered(6).tobytes())
    for more in ("", "--resume"):
        run(f"convert in.bin --dtype i4 --offset 8 -o out.bin {more}")
    assert Path("out.bin").read_bytes() == source
    run("convert in.bin --dtype i4 --offset 8 -o less.bin --slice 1:")
    run("convert in.bin --dtype i4 --offset 8 -o bare.bin --exclude header")
    assert Path("less.bin").read_bytes() == source[12:]
    assert Path("bare.bin").read_bytes() == source[8:]


@pytest.mark.parametrize("options", ["--members 'demo_*'", "--members 'demo_*' -f zarr --shuffle"])
def test_links_come_back(options):
    episodes()
    split_and_join("in.h5", f"-n 2 {options}", "out.h5")
    assert_linked("out.h5", 4)


@pytest.mark.parametrize(("first", "option"), [(4, ""), (2, "--renumber")])
def test_listed_members_keep_their_links(first, option):
    episodes("a.h5", 0 if first == 4 else 1)
    episodes("b.h5", first)
    assert not left_out(f"join a.h5 b.h5 --members 'demo_*' {option} -o out.h5")
    assert_linked("out.h5", 8)


def test_a_damaged_sidecar_is_found_and_a_lost_one_is_made_again():
    cells()
    run("split in.h5ad -n 2 -o parts")
    good = (path := Path("parts/in.sidecar/arrays.npz")).read_bytes()
    path.write_bytes(good[:400] + bytes([good[400] ^ 1]) + good[401:])
    for line in ("verify parts", "verify parts --structure-only", "join parts -o out.h5ad"):
        assert "arrays.npz is not the file" in refused(line)
    run("split in.h5ad -n 2 -o parts --force")
    path.unlink()
    assert "list them" in refused("join parts -o out.h5ad")
    run("join parts -o without.h5ad --exclude obsp")
    run("split in.h5ad -n 2 -o parts --resume")
    assert path.read_bytes() == good


@pytest.mark.parametrize(
    ("source", "options", "name"),
    [("in.nc", "-f npy", "tas"), ("in.zarr", "", "image"), ("in.h5", "-f zarr", "image")],
)
def test_tiles_that_lost_their_sidecar_are_joined_as_the_refusal_says(source, options, name):
    values = field()["tas"].values if name == "tas" else numbered(6, 2)
    store()
    with h5py.File("in.h5", "w") as file:
        file["image"], file["link"] = numbered(6, 2), h5py.SoftLink("image")
    run(f"split {source} -a 0,1 -n 2,2 {options} -o parts")
    shutil.rmtree("parts/in.sidecar")
    verdict = refused("verify parts")
    assert ("of its sidecar bad" in verdict, "parts bad" in verdict) == (True, False)
    line = "join parts -o out.zarr"
    while (result := attempt(line)).status:
        advice = result.err.strip().rpartition(" give ")[2].removesuffix(".")
        assert advice not in line
        line += f" {advice}"
    found = zarr.open("out.zarr")
    assert_same((found[name] if isinstance(found, zarr.Group) else found)[:], values)


def test_the_folders_of_tools_stay_behind():
    store()
    os.mkdir("in.zarr/.git")
    Path("in.zarr/.git/object").write_text("secret")
    assert "the folder .git" in left_out("split in.zarr -n 2 --exclude points -o parts")
    assert b"secret" not in [path.read_bytes() for path in Path("parts/in.sidecar").iterdir()]
    field().to_zarr("tidy.zarr", consolidated=False)
    shutil.copytree("in.zarr/.git", "tidy.zarr/.git")
    run("convert tidy.zarr -o out.nc")
    xarray.testing.assert_identical(xarray.load_dataset("out.nc"), field())


def test_parts_of_parts_get_the_suffix_of_the_source_with_its_format():
    source = field()
    run("split in.nc -n 2 -f npy -o parts")
    run("split parts -n 3 -o again")
    found = xarray.load_dataset("again/in-00001.nc", engine="netcdf4")
    xarray.testing.assert_identical(found, source.isel(time=slice(2, 4)))


def test_coordinates_that_only_the_group_names_are_no_data():
    source = field().assign_coords(level=[850, 500], label=("level", ["low", "high"]))
    source.to_netcdf("in.nc")
    split_and_join("in.nc", "-n 2", "out.nc")
    xarray.testing.assert_identical(xarray.load_dataset("out.nc"), source)


def test_python_reads_unpacked_parts_as_they_are():
    field(encoding={"tas": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": 2}})
    run("split in.nc -n 2 -f npy -o parts")
    np.save("parts/in-00001.npy", np.load("parts/in-00001.npy") / 7)
    values = np.concatenate([np.load(f"parts/in-0000{number}.npy") for number in range(2)])
    array = arraysplit_cli.open("parts")["tas"]
    assert_same(array[:], values)
    assert "scale_factor" not in array.attrs
    assert_same(xarray.load_dataset("parts", engine="arraysplit")["tas"].values, values)


def test_verify_holds_the_sidecar_against_the_source():
    field()
    run("split in.nc -n 2 -f npy -o parts")
    with netCDF4.Dataset("in.nc", "a") as file:
        file["time"][0] = -1
    assert "time differs" in attempt("verify parts").err


def test_shares_write_a_sidecar_as_private_as_the_source():
    source = cells()
    os.chmod("in.h5ad", 0o600)
    for share in range(2):
        run(f"split in.h5ad -n 3 -o parts --task {share}/2")
    assert not any(path.stat().st_mode & 0o077 for path in Path("parts").rglob("*"))
    run("join parts -o out.h5ad")
    assert_same_pairs(anndata.read_h5ad("out.h5ad"), source)


def test_a_manifest_cannot_make_a_join_write_beyond_its_output():
    store()
    run("split in.zarr -n 2 -o parts")
    document = json.loads((path := Path("parts/in.manifest.json")).read_text())
    document["split"]["sidecar"]["attachments"][0]["name"] = "../../../escaped"
    document["split_crc32"] = zlib.crc32(json.dumps(document["split"], sort_keys=True).encode())
    path.write_text(json.dumps(document))
    assert "outside its store" in refused("join parts -o out.zarr")


def test_any_round_trip_is_whole():
    choose = random.Random(27).choice
    for seed in range(12):
        length = choose(range(3, 12))
        rule = choose(["-n 2", "-n 3", "--size 2", "--fractions 0.6,0.4"])
        rule += choose(["", " --checksum", f" --shuffle --seed {seed}"])
        with new_folder():
            if seed % 3 == 0:
                source = cells(count=length, seed=seed)
                split_and_join("in.h5ad", f"{rule} -f {choose(['hdf5', 'zarr'])}", "out.h5ad")
                assert_same_pairs(anndata.read_h5ad("out.h5ad"), source)
            elif seed % 3 == 1:
                packing = {"dtype": choose(["i1", "i2"]), "scale_factor": 0.5, "_FillValue": 2}
                field(
                    "in.nc",
                    length,
                    (1.0, 2.0, 4.0),
                    format="NETCDF3_CLASSIC",
                    encoding={"tas": packing},
                )
                split_and_join("in.nc", f"{rule} -a time -f {choose(['npz', 'raw'])}", "out.nc")
                assert Path("out.nc").read_bytes() == Path("in.nc").read_bytes()
            else:
                files = store()
                split_and_join("in.zarr", f"{rule} -f {choose(['npy', 'zarr'])}", "out.zarr")
                assert files_in("out.zarr", files) == files
                assert_same(zarr.open("out.zarr")["image"][:], numbered(6, 2))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_an_edit_to_the_pairs_of_a_part_is_not_lost(form):
    graph = np.arange(36.0).reshape(6, 6)
    anndata.AnnData(np.ones((6, 2)), obsp={"near": form(graph)}).write_h5ad("in.h5ad")
    run("split in.h5ad -n 2 --shuffle --seed 1")
    run("join in-parts -o back.h5ad")
    with h5py.File("in-parts/in-00001.h5ad", "r+") as file:
        file["obsp/near" if form is np.asarray else "obsp/near/data"][1] = 99
    assert "in-00001.h5ad: obsp/near" in refused("join in-parts -o edited.h5ad")
    run("join in-parts -o old.h5ad --no-check")
    assert_same(sparse.csr_matrix(anndata.read_h5ad("old.h5ad").obsp["near"]).toarray(), graph)
