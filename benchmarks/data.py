"""Makes one of the benchmark's inputs: python data.py NAME..., in the folder that holds them."""

import calendar
import os
import shutil
import sys

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import zarr
from fields import CHUNKS, field, masked_field

SIDE = 16384
GZIP = {"chunks": CHUNKS, "compression": "gzip", "compression_opts": 4, "shuffle": True}


def noise(path, shape, dtype="f4", fortran=False):
    """Written in pieces, since some of these may be larger than memory."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": fortran, "shape": shape}
    block = np.random.default_rng(0).random(2**24 + 13, "f4").view("u1")
    left = int(np.prod(shape)) * np.dtype(dtype).itemsize
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        while left:
            left -= file.write(block[:left])


def daily_maps(first, count):
    import xarray

    values = np.random.default_rng(first).random((count, 180, 360), "f4")
    days = np.datetime64("2011-01-01", "ns") + np.arange(first, first + count).astype("m8[D]")
    coordinates = {"time": days, "lat": np.arange(-89.5, 90), "lon": np.arange(0.5, 360)}
    return xarray.Dataset({"tas": (tuple(coordinates), values, {"units": "K"})}, coordinates)


def scene(path, side=8192):
    """Four bands of a smooth surface with a sensor's noise, stored as rasterio does by default."""
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
    storage = {"tiled": True, "compress": "deflate", "predictor": 2}
    random = np.random.default_rng(0)
    with rasterio.open(
        path, "w", "GTiff", side, side, 4, dtype="uint16", **place, **storage
    ) as file:
        for top in range(0, side, 256):
            band, y, x = np.ogrid[:4, top : top + 256, :side]
            values = 2000 + 300 * band + 900 * np.sin(x / 80) * np.cos(y / 60)
            values += 20 * random.standard_normal(values.shape, "f4")
            file.write(values.astype("u2"), window=((top, top + 256), (0, side)))


def maps(path, days=4000, **storage):
    """A map of the same kind for each day, which is written in pieces."""
    array = zarr.create_array(
        path, shape=(days, 180, 360), chunks=(1, 180, 360), dtype="f4", **storage
    )
    random, (y, x) = np.random.default_rng(0), np.ogrid[:180, :360]
    for start in range(0, days, 200):
        day = np.arange(start, min(start + 200, days))[:, None, None]
        values = random.standard_normal((len(day), 180, 360), "f4")
        values += 280 + 10 * np.sin(x / 80) * np.cos(y / 60) + 5 * np.sin(day / 58)
        array[start : start + 200] = np.round(values * 16) / 16


def hdf5(path, values, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=values, **storage)


def slices():
    """157 MB that compress by only a fifth. Each first index is a chunk."""
    return 280 + 10 * np.random.default_rng(0).random((400, 256, 384), "f4")


def slices_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        dims = [file.createDimension(*pair) for pair in zip("zyx", (400, 256, 384), strict=True)]
        options = {"chunksizes": (1, 256, 384), "compression": "zlib", "shuffle": False}
        file.createVariable("data", "f4", dims, **options)[:] = slices()


def columns(path):
    os.mkdir(path)
    for number, part in enumerate(np.array_split(np.load("wide.npy", "r"), 8, 1)):
        np.save(f"{path}/{number}.npy", part)


def shards(path, count=100):
    os.mkdir(path)
    for number, part in enumerate(np.array_split(np.load("vectors.npy", "r"), count)):
        np.save(f"{path}/{number:0{len(str(count - 1))}}.npy", part)


def tiny_sources(path):
    os.mkdir(path)
    for number in range(200):
        noise(f"{path}/{number:03}.npy", (100, 4))


def numbers(path, below, count):
    np.save(path, np.random.default_rng(0).integers(0, below, count))


def tiles(path, count=20, side=100):
    """A map at 16 times, in 400 netCDF-4 files whose names do not tell their places."""
    os.mkdir(path)
    random = np.random.default_rng(0)
    for name, place in enumerate(random.permutation(count * count)):
        with netCDF4.Dataset(f"{path}/{name:03}.nc", "w") as file:
            starts = {"time": 0, "lat": place // count * side, "lon": place % count * side}
            for axis, start in starts.items():
                length = len(file.createDimension(axis, 16 if axis == "time" else side))
                file.createVariable(axis, "f8", axis)[:] = (start + np.arange(length)) / 32
            file.createVariable("data", "f4", tuple(starts))[:] = random.random((16, side, side))


def months(path, own_packing=False):
    """A year of maps at every third hour, in a netCDF-3 file for each month."""
    os.mkdir(path)
    random, (y, x), hours = np.random.default_rng(0), np.ogrid[:181, :360], 0
    for month in range(1, 13):
        count = 8 * calendar.monthrange(2021, month)[1]
        with netCDF4.Dataset(f"{path}/{month:02}.nc", "w", format="NETCDF3_64BIT_OFFSET") as file:
            file.set_fill_off()
            since = f"hours since 2021-{month if own_packing else 1:02}-01"
            coordinates = {
                "lon": (np.arange(360), "degrees_east"),
                "lat": (np.arange(90, -91, -1), "degrees_north"),
                "time": (3 * np.arange(count) + (0 if own_packing else hours), since),
            }
            for name, (values, units) in coordinates.items():
                file.createDimension(name, None if name == "time" else len(values))
                file.createVariable(name, "i4" if name == "time" else "f4", name).units = units
            shift = month if own_packing else 0
            for name in ("t2m", "d2m"):
                array = file.createVariable(name, "i2", ("time", "lat", "lon"), fill_value=-32767)
                array.setncatts({"scale_factor": 0.002 + shift / 1e4, "add_offset": 280.0 + shift})
            for name, (values, _) in coordinates.items():
                file[name][:] = values
            for name in ("t2m", "d2m"):
                values = random.standard_normal((count, 181, 360), "f4")
                file[name][:] = values + (280 + 10 * np.sin(x / 80) * np.cos(y / 60)).astype("f4")
        hours += 3 * count


def compressed_year(path):
    """That year in netCDF-4, with a chunk for each map, as climate models write it."""
    import xarray

    storage = {"zlib": True, "complevel": 1, "chunksizes": (1, 181, 360)}
    whole = xarray.open_dataset("year.nc", decode_cf=False, cache=False)
    whole.to_netcdf(path, encoding=dict.fromkeys(whole.data_vars, storage))


def year(path):
    """The months of one packing, in one file."""
    shutil.copyfile("months/01.nc", path)
    with netCDF4.Dataset(path, "a") as whole:
        whole.set_auto_maskandscale(False)
        for month in range(2, 13):
            with netCDF4.Dataset(f"months/{month:02}.nc") as file:
                file.set_auto_maskandscale(False)
                start = len(whole["time"])
                for name in ("time", "t2m", "d2m"):
                    whole[name][start:] = file[name][:]


def pictures():
    """Each has a colour, a slope and a little noise."""
    random, (y, x) = np.random.default_rng(0), np.ogrid[:32, :32]
    values = random.integers(0, 8, (100_000, 32, 32, 3), "u1") + (x + y)[..., None].astype("u1")
    return values + random.integers(0, 180, (100_000, 1, 1, 3), "u1")


def small_arrays():
    arrays = field(25).reshape(-1)[: 1000 * 6400].reshape(1000, 64, 100)
    return {f"d{number}": values for number, values in enumerate(arrays)}


def many(path, **storage):
    with h5py.File(path, "w") as file:
        for name, values in small_arrays().items():
            file.create_dataset(name, data=values, **storage)


def strings(path):
    words = [f"record {n} " * (1 + n % 7) for n in range(10**6)]
    hdf5(path, np.array(words, h5py.string_dtype()))


def tiny(count):
    return field(4).reshape(-1)[: count * 10].reshape(count, 10)


def cells(path, rows=200_000, columns=20_000, each=600):
    """AnnData with a CSR matrix, whose rows have one entry in each of so many runs of columns."""
    import anndata
    from scipy import sparse

    random, width = np.random.default_rng(0), columns // each
    indices = random.integers(0, width, (rows, each), "i4") + np.arange(each, dtype="i4") * width
    counts = random.integers(1, 50, rows * each, "u1").astype("f4")
    offsets = np.arange(rows + 1, dtype="i4") * each
    data = anndata.AnnData(sparse.csr_matrix((counts, indices.ravel(), offsets), (rows, columns)))
    data.obs_names = [f"cell{number}" for number in range(rows)]
    data.obs["cell_type"] = random.choice(["B", "NK", "T"], rows)
    data.write_h5ad(path)


def variables(path, days=730, **storage):
    """Four variables on one grid, each in a netCDF-4 file of its own."""
    os.mkdir(path)
    random, (y, x) = np.random.default_rng(0), np.ogrid[:181, :360]
    coordinates = {
        "time": (np.arange(days), "days since 2021-01-01"),
        "lat": (np.arange(90, -91, -1), "degrees_north"),
        "lon": (np.arange(360), "degrees_east"),
    }
    for name in ("huss", "pr", "ps", "tas"):
        with netCDF4.Dataset(f"{path}/{name}.nc", "w") as file:
            for dim, (values, units) in coordinates.items():
                file.createDimension(dim, None if dim == "time" else len(values))
                file.createVariable(dim, "f8", dim).units = units
                file[dim][:] = values
            values = random.standard_normal((days, 181, 360), "f4")
            values += (280 + 10 * np.sin(x / 80) * np.cos(y / 60)).astype("f4")
            file.createVariable(name, "f4", tuple(coordinates), **storage)[:] = values.round(1)


def studies(path, rows=50_000):
    """Four samples that each have 20,000 of 22,000 genes, in the order of the genome."""
    import anndata

    os.mkdir(path)
    random = np.random.default_rng(0)
    genome = np.array([f"gene{number}" for number in random.permutation(22_000)])
    for number in range(4):
        cells(file := f"{path}/{number}.h5ad", rows)
        data = anndata.read_h5ad(file)
        data.obs_names += f"-{number}"
        data.var_names = genome[np.sort(random.choice(len(genome), data.n_vars, replace=False))]
        data.write_h5ad(file)


def samples(count=10**6):
    import pandas as pd

    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "file": [f"scans/{n:08}.png" for n in range(count)],
            "patient": [f"{n:06}" for n in random.integers(count // 20, size=count)],
            "label": random.choice(["healthy", "benign", "malignant, late"], count),
            "age": random.integers(18, 90, count),
            "dose": random.random(count).round(4),
            "day": np.datetime64("2020-01-01") + random.integers(1500, size=count),
        }
    )


def checkpoint(path):
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)
    tensors = {f"layers.{n:02}.weight": random.random((2048, 2048), "f4") for n in range(64)}
    save_file(tensors, path, {"format": "pt"})


MAKERS = {
    "model.safetensors": checkpoint,
    "cells.h5ad": cells,
    "studies": studies,
    "variables": variables,
    "gzip-variables": lambda path: variables(path, zlib=True, complevel=1),
    "wide.npy": lambda path: noise(path, (SIDE, SIDE)),
    "wide10.npy": lambda path: noise(path, (10 * SIDE, SIDE)),
    "rows10.npy": lambda path: noise(path, (10, SIDE * SIDE)),
    "narrow.npy": lambda path: noise(path, (2**26, 4)),
    "fortran.npy": lambda path: noise(path, (SIDE, SIDE), fortran=True),
    "bytes3.npy": lambda path: noise(path, (2**27, 3), "u1"),
    "bytes64.npy": lambda path: noise(path, (2**22, 64), "u1"),
    "vectors.npy": lambda path: noise(path, (2**28 // 768, 768)),
    "vectors10.npy": lambda path: noise(path, (10 * 2**28 // 768, 768)),
    "short-rows.npy": lambda path: noise(path, (2**23, 32)),
    "long-rows.npy": lambda path: noise(path, (2**30 // 150_528, 224, 224, 3), "u1"),
    "pictures.h5": lambda path: hdf5(
        path, pictures(), chunks=(256, 32, 32, 3), compression="gzip", compression_opts=4
    ),
    "months": months,
    "packed-months": lambda path: months(path, own_packing=True),
    "year.nc": year,
    "year-zip.nc": compressed_year,
    "shards": shards,
    "small-shards": lambda path: shards(path, 1000),
    "tiny-sources": tiny_sources,
    "tiles": tiles,
    "features.npy": lambda path: noise(path, (10**6, 32)),
    "samples.csv": lambda path: samples().to_csv(path, index=False),
    "samples.parquet": lambda path: samples().to_parquet(path),
    "canvas.npy": lambda path: noise(path, (4, 6272, 6272)),
    "labels.npy": lambda path: numbers(path, 1000, 2**28 // 768),
    "few.npy": lambda path: numbers(path, 2**28 // 768, 1000),
    "tiny-rows.npy": lambda path: noise(path, (2**24, 1)),
    "huge-rows.npy": lambda path: noise(path, (16, 2**24)),
    "columns": columns,
    "scene.tif": scene,
    "decade.zarr": lambda path: daily_maps(0, 3653).to_zarr(
        path, encoding={"tas": {"chunks": (1, 180, 360)}}
    ),
    "next-day.nc": lambda path: daily_maps(3653, 1).to_netcdf(path),
    "field.h5": lambda path: hdf5(path, field(), **GZIP),
    "field.zarr": lambda path: zarr.create_array(path, data=field(), chunks=CHUNKS),
    "masked.h5": lambda path: hdf5(path, masked_field(), **GZIP),
    "noisy.zarr": lambda path: zarr.create_array(path, data=field(rounded=False), chunks=CHUNKS),
    "maps.zarr": maps,
    "maps-v2.zarr": lambda path: maps(path, zarr_format=2, compressors={"id": "zstd", "level": 0}),
    "sharded.zarr": lambda path: zarr.create_array(
        path, data=field(), chunks=CHUNKS, shards=(64, 512, 512)
    ),
    "slices.npy": lambda path: np.save(path, slices()),
    "slices.nc": slices_netcdf,
    "slices.zarr": lambda path: zarr.create_array(path, data=slices(), chunks=(1, 256, 384)),
    "blosc.h5": lambda path: hdf5(path, field(), chunks=CHUNKS, **hdf5plugin.Blosc()),
    "zstd.h5": lambda path: hdf5(path, field(), chunks=CHUNKS, **hdf5plugin.Zstd()),
    "lzf.h5": lambda path: hdf5(path, field(128), chunks=CHUNKS, compression="lzf"),
    "planes.h5": lambda path: hdf5(path, field(128), **GZIP | {"chunks": (1, 512, 512)}),
    "pencils.h5": lambda path: hdf5(path, field(128), **GZIP | {"chunks": (128, 16, 16)}),
    "huge.h5": lambda path: hdf5(path, field(128), **GZIP | {"chunks": (128, 512, 512)}),
    "tiny.h5": lambda path: hdf5(path, tiny(10**5), **GZIP | {"chunks": (1, 10)}),
    "tiny-tenth.h5": lambda path: hdf5(path, tiny(10**4), **GZIP | {"chunks": (1, 10)}),
    "tiny.zarr": lambda path: zarr.create_array(path, data=tiny(10**5), chunks=(1, 10)),
    "many.h5": lambda path: many(path, chunks=(16, 100), compression="gzip"),
    "many-flat.h5": many,
    "many.npz": lambda path: np.savez(path, **small_arrays()),
    "strings.h5": strings,
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        if not os.path.exists(name):
            MAKERS[name](f"making-{name}")
            os.rename(f"making-{name}", name)
