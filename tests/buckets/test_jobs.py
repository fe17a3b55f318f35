"""Whole jobs between buckets and folders. Outputs are read back with their own libraries."""

import json
import os
import shutil
from pathlib import Path

import deflate
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

from tests.buckets.fixtures import on_every_service
from tests.engine.victim import in_stages
from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    attempt,
    load,
    numbered,
    quick_only,
    run,
    save,
)

VALUES = numbered(30, 24)


def netcdf3(path, values):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
        file.createDimension("time", None)
        file.createDimension("x", values.shape[1])
        file.createVariable("data", "i4", ("time", "x"))[:] = values
        file.createVariable("odd", "i2", ("time",))[:] = values[:, 0]


SOURCES = {
    "npy": ("in.npy", save),
    "npz": ("in.npz", save),
    "deflated npz": ("in.npz", lambda *pair: save(*pair, compressed=True)),
    "raw": ("in.bin", lambda path, values: values.tofile(path)),
    "flat hdf5": ("in.h5", save),
    "chunked hdf5": ("in.h5", lambda *pair: save(*pair, chunks=(7, 9), compression="gzip")),
    "flat tiff": ("in.tif", save),
    "tiled tiff": ("in.tif", lambda *pair: save(*pair, tile=(16, 16), compression="zlib")),
    "netcdf3": ("in.nc", netcdf3),
    "zarr 2": ("in.zarr", lambda *pair: save(*pair, chunks=(10, 16), zarr_format=2)),
    "zarr 3": ("in.zarr", lambda *pair: save(*pair, chunks=(12, 16))),
    "sharded zarr": ("in.zarr", lambda *pair: save(*pair, chunks=(5, 4), shards=(15, 12))),
}


def read(path):
    if path.endswith(".bin"):
        return np.fromfile(path, "i4").reshape(-1, 24)
    if path.endswith(".nc"):
        with netCDF4.Dataset(path) as file:
            assert_same(file["odd"][:].data, file["data"][:, 0].data.astype("i2"))
            return file["data"][:].data
    return load(path)


def fetched_parts(bucket, prefix, read=read):
    folder = bucket.download(prefix)
    names = [name for name in sorted(os.listdir(folder)) if "-0" in name]
    return [read(f"{folder}/{name}") for name in names]


@on_every_service
@pytest.mark.parametrize(
    "kind", quick_only(SOURCES, "npy", "chunked hdf5", "netcdf3", "tiled tiff", "zarr 3")
)
def test_each_format_is_split_verified_and_joined_within_a_bucket(bucket, kind):
    name, make = SOURCES[kind]
    make(name, VALUES)
    suffix, raw = Path(name).suffix, "--dtype int32 --shape -1,24" if kind == "raw" else ""
    run(f"split {bucket.upload(name)} -n 3 --checksum -o {bucket / 'parts'} {raw}")
    assert bucket.names("parts") == [*(f"in-0000{i}{suffix}" for i in range(3)), "in.manifest.json"]
    assert_all_same(fetched_parts(bucket, "parts"), np.array_split(VALUES, 3))
    assert f"identical to {bucket / name}" in run(f"verify {bucket / 'parts'}").err
    run(f"join {bucket / 'parts'} -o {bucket / 'whole'}{suffix} --check")
    assert_same(read(joined := bucket.download(f"whole{suffix}")), VALUES)
    if kind in ("npy", "raw", "netcdf3"):
        assert Path(joined).read_bytes() == Path(name).read_bytes()
    assert not [key for key in bucket.versions() if ".arraysplit" in key]
    assert os.listdir("system-temp") == []


@pytest.mark.heavy
@on_every_service
@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_a_file_of_several_parts_goes_up_and_comes_down(bucket, suffix):
    values = np.random.default_rng(0).integers(0, 256, (2100, 8192), "u1")
    run(f"join {save('in.npy', values)} -o {bucket / 'whole'}{suffix}")
    assert_same(load(bucket.download(f"whole{suffix}")), values)
    run(f"split {bucket / 'whole'}{suffix} -n 2 -a 1 -f npy -o out")
    assert_same(np.load("out/whole-00001.npy"), values[:, 4096:])


@pytest.mark.heavy
def test_a_netcdf4_file_keeps_its_metadata_through_a_bucket(bucket):
    source = bucket.upload(sample := ROOT / "sample_data/climate.nc", "climate.nc")
    assert run(f"info {source} --json").out.count("tas") == run(f"info {sample} --json").out.count(
        "tas"
    )
    run(f"split {source} --by year -f zarr -o {bucket / 'years'}")
    run(f"join {bucket / 'years'} -o {bucket / 'again.nc'}")
    with xarray.open_dataset(bucket.download("again.nc")) as found:
        xarray.testing.assert_identical(found, xarray.load_dataset(sample))
    run(f"verify {bucket / 'again.nc'} --source {source}")


@pytest.mark.heavy
@on_every_service
def test_odd_characters_stay_what_they_are(bucket):
    name, folder = "a b+%41#?é[1]&.zarr", "100% ~{x}/ü?#"
    source = bucket.upload(save("in.zarr", VALUES, chunks=(15, 24)), name)
    report = run("split -n 2 --json", source, "-o", bucket / folder).json
    assert report["parts"][1]["path"] == bucket / f"{folder}/a b+%41#?é[1]&-00001.zarr"
    assert (
        json.loads(bucket.get(f"{folder}/a b+%41#?é[1]&.manifest.json"))["source"]
        == f"../../{name}"
    )
    run("verify", bucket / folder)
    run("join", bucket / folder, "-o", bucket / "é %20#.npy")
    assert_same(np.load(bucket.download("é %20#.npy")), VALUES)


def test_a_manifest_finds_its_source_in_another_kind_of_place(bucket):
    run(f"split {save('in.npy', VALUES)} -n 2 -o {bucket.url}")
    run(f"split {bucket.upload('in.npy')} -n 2 -o out")
    assert f"identical to {os.path.realpath('in.npy')}" in run(f"verify {bucket.url}/").err
    assert f"identical to {bucket / 'in.npy'}" in run("verify out").err
    bucket.put("in-00001.npy", bucket.get("in-00000.npy"))
    bad = attempt(f"verify {bucket.url}")
    assert (bad.status, "in-00001.npy: the array differs" in bad.err) == (1, True)


def test_lists_lie_in_buckets_too(bucket):
    for number in range(2):
        bucket.upload(save(f"{number}.npy", VALUES + number))
    bucket.put("files.txt", f"{bucket / '0.npy'}\r\n{bucket / '1.npy'}\r\n".encode())
    bucket.put("rows.txt", b"59\n0\n31\n")
    bucket.upload(save("labels.npy", np.arange(30) % 2))
    run(f"join --files-from {bucket / 'files.txt'} --take {bucket / 'rows.txt'} -o taken.npy")
    assert_same(np.load("taken.npy"), np.vstack([VALUES, VALUES + 1])[[59, 0, 31]])
    run(f"split 0.npy --by {bucket / 'labels.npy'} -o {bucket / 'by'}")
    assert_same(np.load(bucket.download("by/0-1.npy")), VALUES[1::2])
    run(f"join {bucket / 'by'} -o again.npy")
    assert_same(np.load("again.npy"), VALUES)


def test_a_star_stands_for_the_names_in_a_prefix(bucket):
    for number, name in enumerate(["a-2.npy", "a-1.npy", ".a-0.npy", "b*.npy", "b1.npy"]):
        bucket.upload(save("in.npy", VALUES + number), f"in/{name}")
    run(f"join {bucket / 'in/*a-*.npy'} {bucket / 'in/b*.npy'} -o out.npy")
    assert_same(np.load("out.npy"), np.vstack([VALUES + 1, VALUES, VALUES + 3]))
    assert "c*.npy: No such file" in attempt(f"info {bucket / 'in/c*.npy'}").err


@pytest.mark.heavy
def test_a_pad_and_an_empty_part(bucket):
    source = bucket.upload(save("in.npy", VALUES))
    run(f"pad {source} --width 3 --mode mean -o {bucket / 'padded.zarr'}")
    assert_same(load(bucket.download("padded.zarr")), np.pad(VALUES, 3, "mean"))
    run(f"split {source} --indices 0,30 -f raw -o {bucket / 'parts'}")
    assert_all_same(fetched_parts(bucket, "parts"), np.split(VALUES, [0, 30]))
    run(f"verify {bucket / 'parts'}")


@pytest.mark.heavy
def test_several_sources_go_together_under_a_cap(bucket):
    noise = np.random.default_rng(0).integers(0, 4, (16, 6000), "i4")
    sources = save("x.npy", noise), save("y.npy", noise[:, :1])
    options = "--together --max-bytes 20kB -f zarr --chunks 2,-1 --compression zstd"
    run(f"split {options} -o {bucket / 'out'}", *sources)
    folder = Path(bucket.download("out"))
    parts = sorted(folder.glob("x-*"))
    assert len(parts) == len(list(folder.glob("y-*"))) > 1
    assert all(sum(f.stat().st_size for f in p.rglob("*") if f.is_file()) <= 20_000 for p in parts)
    assert_same(np.concatenate([load(part) for part in parts]), noise)


@pytest.mark.parametrize("temp_dir", quick_only(["", "scratch", "URL"], ""))
def test_stages_keep_their_intermediate_where_they_are_told(bucket, proxy, temp_dir):
    source = bucket.upload(save("in.zarr", VALUES, chunks=(6, 24)))
    option = temp_dir and f"--temp-dir {temp_dir.replace('URL', bucket / 'temp')}"
    with in_stages(2):
        report = run(f"join {source} --chunks 30,6 -o {bucket / 'out.zarr'} --json {option}").json
    assert report["stages"] == 2
    assert_same(load(bucket.download("out.zarr")), VALUES)
    assert bool(proxy.requests("PUT", "/temp/")) == (temp_dir == "URL")
    assert not bucket.versions("temp") and not list(Path().glob("*/.arraysplit*"))


@pytest.mark.heavy
def test_a_sparse_store_stays_sparse(bucket):
    array = zarr.create_array(
        "in.zarr", shape=(4000, 40), chunks=(10, 10), dtype="i4", fill_value=7
    )
    array[3005, 22] = 1
    run(f"split {bucket.upload('in.zarr')} -n 2 -o {bucket / 'parts'}")
    assert_all_same(fetched_parts(bucket, "parts"), np.array_split(array[...], 2))
    assert len(bucket.versions("parts")) == 4


@pytest.mark.heavy
def test_a_zipped_store_and_a_folder_that_a_console_made(bucket):
    shutil.make_archive("in", "zip", save("in.zarr", VALUES, chunks=(12, 16)))
    bucket.put("parts/", b"")
    run(f"split {bucket.upload('in.zip')} -n 2 -o {bucket / 'parts'}/")
    run(f"join {bucket / 'parts'} -o out.npy")
    assert_same(np.load("out.npy"), VALUES)


@pytest.mark.heavy
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_index_of_hdf5_chunks_is_followed(bucket, libver):
    limits = {"fixed": None, "first": (None, 24), "second": (30, None), "both": (None, None)}
    texts = np.array([f"text {n}" * n for n in range(30)], object)
    with h5py.File("in.h5", "w", libver=libver, userblock_size=512) as file:
        for name, maxshape in limits.items():
            options = {
                "chunks": (2, 3),
                "maxshape": maxshape,
                "fillvalue": 5,
                "compression": "gzip",
            }
            file.create_dataset(name, VALUES.shape, "i4", **options)[4:] = VALUES[4:]
        file.create_dataset("single", data=VALUES, chunks=VALUES.shape)
        file.create_dataset("unwritten", VALUES.shape, "i4", chunks=(2, 3), fillvalue=9)
        file.create_dataset("by_library", data=VALUES, chunks=(4, 4), scaleoffset=0)
        file.create_dataset("texts", data=texts, dtype=h5py.string_dtype())
    run(f"split {bucket.upload('in.h5')} --indices 9 -o out")
    with h5py.File("in.h5") as source, h5py.File("out/in-00001.h5") as part:
        for name in source:
            assert_same(part[name][...], source[name][9:])
    run("verify out")


def test_hdf5_values_in_other_files_are_refused_and_never_taken_from_the_same_one(bucket):
    save("other.h5", -VALUES)
    with h5py.File(save("in.h5", VALUES), "a") as file:
        file["linked"] = h5py.ExternalLink("other.h5", "data")
        layout = h5py.VirtualLayout(VALUES.shape, "i4")
        layout[:] = h5py.VirtualSource("other.h5", "data", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
    line = f"join {bucket.upload('in.h5')} -o out.h5"
    for name in ("virtual", "linked"):
        assert f"from a URL. Download the files to use it. Leave it out with --exclude {name}" in (
            attempt(line).err
        )
        line += f" --exclude {name}"
    run(line)
    with h5py.File("out.h5") as file:
        assert list(file) == ["data"]
        assert_same(file["data"][...], VALUES)


def test_a_typed_level_is_used_as_it_is_in_a_bucket(bucket):
    values = np.random.default_rng(0).normal(size=(256, 512)).astype("f4")
    save("in.npy", values)
    options = "--zarr-format 2 --chunks 256,512 --compression gzip:7"
    run(f"convert in.npy -o {bucket / 'o.zarr'} {options}")
    assert bucket.get("o.zarr/0.0") == deflate.gzip_compress(values.tobytes(), 7)
