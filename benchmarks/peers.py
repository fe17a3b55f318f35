"""What an expert would write instead: python peers.py PEER SOURCE ARGUMENTS...

Each writes into the folder `out`, and imports only what it needs.
"""

import os
import sys


def slices(length, count):
    each, longer = divmod(length, count)
    edges = [i * each + min(i, longer) for i in range(count + 1)]
    return [slice(edges[i], edges[i + 1]) for i in range(count)]


def parts(shape, axis, count, suffix):
    """The path, the index and the shape of each part."""
    for number, cut in enumerate(slices(shape[axis], count)):
        part = (*shape[:axis], cut.stop - cut.start, *shape[axis + 1 :])
        yield f"out/{number:05}{suffix}", (slice(None),) * axis + (cut,), part


def numpy_split(source, axis, count):
    import numpy as np

    array = np.load(source, "r")
    contiguous = np.asfortranarray if np.isfortran(array) else np.ascontiguousarray
    for path, index, _ in parts(array.shape, axis, count, ".npy"):
        # np.save of a strided view is many times slower than a copy and a save.
        np.save(path, contiguous(array[index]))


def numpy_members(source, count):
    import numpy as np

    arrays = dict(np.load(source))
    for path, index, _ in parts(arrays["d0"].shape, 0, count, ".npz"):
        np.savez(path, **{name: array[index] for name, array in arrays.items()})


def numpy_join(folder, axis):
    import numpy as np

    arrays = [np.load(f"{folder}/{name}", "r") for name in sorted(os.listdir(folder))]
    np.save("out/whole.npy", np.concatenate(arrays, axis))


def numpy_blend(folder, side, size, stride):
    import numpy as np

    ramp = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)).astype("f4")
    sums, totals = np.zeros((4, side, side), "f4"), np.zeros((side, side), "f4")
    weights, count = np.outer(ramp, ramp), (side - size) // stride + 1
    for number, name in enumerate(sorted(n for n in os.listdir(folder) if n.endswith(".npy"))):
        y, x = (slice(n * stride, n * stride + size) for n in divmod(number, count))
        sums[:, y, x] += np.load(f"{folder}/{name}", "r") * weights
        totals[y, x] += weights
    sums /= totals
    np.save("out/whole.npy", sums)


def random_rows(length):
    import numpy as np

    return np.random.default_rng(0).integers(length, size=10_000).tolist()


def open_rows(folder):
    """This is ours. It takes a row at a time, as a data loader does."""
    import numpy as np

    import arraysplit_cli

    array = arraysplit_cli.open(folder)
    np.save("out/whole.npy", [array[row] for row in random_rows(len(array))])


def rows_of_parts(folder, suffix, opener):
    from bisect import bisect
    from itertools import accumulate

    import numpy as np

    arrays = [opener(f"{folder}/{n}") for n in sorted(os.listdir(folder)) if n.endswith(suffix)]
    edges = [0, *accumulate(array.shape[0] for array in arrays)]
    places = ((bisect(edges, row) - 1, row) for row in random_rows(edges[-1]))
    np.save("out/whole.npy", [arrays[part][row - edges[part]] for part, row in places])


def numpy_rows(folder):
    import numpy as np

    rows_of_parts(folder, ".npy", lambda path: np.load(path, "r"))


def zarr_rows(folder):
    import zarr

    rows_of_parts(folder, ".zarr", lambda path: zarr.open_array(path, mode="r"))


def numpy_shuffle(source, count):
    import numpy as np

    array = np.load(source, "r")
    order = np.random.RandomState(0).permutation(len(array))
    for path, index, _ in parts(array.shape, 0, count, ".npy"):
        np.save(path, array[order[index]])


def pandas_shuffle(source, name, count):
    """Cells are read as text, as 007 would else become 7."""
    import numpy as np
    import pandas as pd

    array, suffix = np.load(source, "r"), os.path.splitext(name)[1]
    is_csv = suffix == ".csv"
    table = pd.read_csv(name, dtype=str, na_filter=False) if is_csv else pd.read_parquet(name)
    order = np.random.RandomState(0).permutation(len(array))
    for path, index, _ in parts(array.shape, 0, count, ""):
        np.save(f"{path}.npy", array[order[index]])
        part = table.iloc[order[index]]
        (part.to_csv if is_csv else part.to_parquet)(path + suffix, index=False)


def numpy_reshard(folder, count):
    import numpy as np

    array = np.concatenate([np.load(f"{folder}/{n}", "r") for n in sorted(os.listdir(folder))])
    for path, index, _ in parts(array.shape, 0, count, ".npy"):
        np.save(path, array[index])


def numpy_by_label(source, labels):
    import numpy as np

    array, labels = np.load(source, "r"), np.load(labels)
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for label, rows in enumerate(groups):
        np.save(f"out/label-{label}.npy", array[rows])


def numpy_take(source, rows):
    import numpy as np

    np.save("out/whole.npy", np.load(source, "r")[np.load(rows)])


def numpy_strided(source, axis, step):
    import numpy as np

    index = (slice(None),) * axis + (slice(None, None, step),)
    np.save("out/whole.npy", np.ascontiguousarray(np.load(source, "r")[index]))


def xarray_mosaic(folder):
    import xarray

    xarray.combine_by_coords(list(map(xarray.load_dataset, _files_in(folder)))).to_netcdf(
        "out/whole.nc"
    )


def numpy_pad(source, width, mode):
    import numpy as np

    np.save("out/whole.npy", np.pad(np.load(source), width, mode))


def numpy_transpose(source, *axes):
    import numpy as np

    np.save("out/whole.npy", np.ascontiguousarray(np.load(source).transpose(axes)))


def numpy_verify(source, folder, axis):
    import numpy as np

    names = sorted(name for name in os.listdir(folder) if name.endswith(".npy"))
    expected = np.array_split(np.load(source, "r").view("u4"), len(names), axis)
    for name, part in zip(names, expected, strict=True):
        assert np.array_equal(np.load(f"{folder}/{name}", "r").view("u4"), part)


def _open_hdf5(source):
    import h5py

    if source.startswith(("blosc", "zstd")):
        import hdf5plugin  # noqa: F401
    return h5py, h5py.File(source, rdcc_nbytes=2**28)


def _like(dataset, shape, chunks=None):
    if dataset.chunks is None:
        return {"dtype": dataset.dtype}
    storage = {"chunks": chunks or tuple(map(min, dataset.chunks, shape))}
    if dataset.compression in ("gzip", "lzf"):
        names = ("compression", "compression_opts", "shuffle")
        return storage | {name: getattr(dataset, name) for name in names}
    number, _, values, _ = dataset.id.get_create_plist().get_filter(0)
    return storage | {"compression": number, "compression_opts": values}


def h5py_split(source, axis, count):
    h5py, file = _open_hdf5(source)
    datasets = dict(file)
    for path, index, shape in parts(next(iter(datasets.values())).shape, axis, count, ".h5"):
        with h5py.File(path, "w") as part:
            for name, dataset in datasets.items():
                part.create_dataset(name, data=dataset[index], **_like(dataset, shape))


def h5py_shuffle(source, count):
    import numpy as np

    h5py, file = _open_hdf5(source)
    array = file["data"][...]
    order = np.random.RandomState(0).permutation(len(array))
    for path, index, shape in parts(array.shape, 0, count, ".h5"):
        with h5py.File(path, "w") as part:
            part.create_dataset("data", data=array[order[index]], **_like(file["data"], shape))


def anndata_split(source, axis, count, shuffles=0):
    import anndata
    import numpy as np

    data = anndata.read_h5ad(source)
    order = np.random.RandomState(0).permutation(len(data))
    for path, index, _ in parts(data.shape, axis, count, ".h5ad"):
        data[order[index] if shuffles else index].write_h5ad(path)


def anndata_match(folder, join):
    import anndata

    samples = list(map(anndata.read_h5ad, _files_in(folder)))
    anndata.concat(samples, join=join).write_h5ad("out/whole.h5ad")


def anndata_match_on_disk(folder, join):
    from anndata.experimental import concat_on_disk

    concat_on_disk(_files_in(folder), "out/whole.h5ad", join=join)


def annslicer_split(source, size, *options):
    command = os.path.join(os.path.dirname(sys.executable), "annslicer")
    os.execv(command, [command, "slice", source, "out/cells", f"--size={size}", *options])


def h5py_rechunk(source, *chunks):
    h5py, file = _open_hdf5(source)
    with h5py.File("out/whole.h5", "w") as whole:
        whole.create_dataset("data", data=file["data"][...], **_like(file["data"], None, chunks))


RECHUNK_MEMORY = 256 * 2**20


def _series(source, chunks):
    import zarr

    array = zarr.open_array(source, mode="r")
    return array, zarr.create_array("out/whole.zarr", shape=array.shape, dtype="f4", chunks=chunks)


def zarr_rechunk(source, *chunks):
    """Reads bands of whole time series that fit the memory, which decodes each map many times."""
    array, series = _series(source, chunks)
    row_bytes = array.nbytes // array.shape[1]
    rows = RECHUNK_MEMORY // 2 // row_bytes // chunks[1] * chunks[1]
    for start in range(0, array.shape[1], rows):
        series[:, start : start + rows] = array[:, start : start + rows]


def rechunker_rechunk(source, *chunks):
    import shutil

    import rechunker
    import zarr

    array, each = zarr.open_array(source, mode="r"), RECHUNK_MEMORY // os.cpu_count() // 2
    same = {"compressor": array.compressor}
    rechunker.rechunk(array, chunks, each, "out/whole.zarr", same, "out/temp.zarr").execute()
    shutil.rmtree("out/temp.zarr", ignore_errors=True)


def cubed_rechunk(source, *chunks):
    import shutil

    import cubed

    spec = cubed.Spec("out/temp", allowed_mem=RECHUNK_MEMORY // os.cpu_count())
    cubed.to_zarr(cubed.from_zarr(source, spec=spec).rechunk(chunks), "out/whole.zarr")
    shutil.rmtree("out/temp")


def h5py_to_npy(source, axis, count):
    import h5py
    import numpy as np

    dataset = h5py.File(source)["data"]
    for path, index, _ in parts(dataset.shape, axis, count, ".npy"):
        np.save(path, dataset[index])


def ncks_split(source, axis, count, length=512):
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    def cut(part):
        path, (*_, cut), _ = part
        hyperslab = f"phony_dim_{axis},{cut.start},{cut.stop - 1}"
        subprocess.run(["ncks", "-O", "-h", "-d", hyperslab, source, path], check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cut, parts((length,) * 3, axis, count, ".h5")))


def _files_in(folder):
    return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]


def _become(*command):
    """The program takes this process's place, so that the peak memory is its own."""
    os.execvp(command[0], command)


def ncrcat_join(folder):
    _become("ncrcat", "-h", *_files_in(folder), "out/whole.nc")


def cdo_join(folder):
    _become("cdo", "-s", "cat", *_files_in(folder), "out/whole.nc")


def cdo_merge(folder):
    _become("cdo", "-s", "-b", "F32", "mergetime", *_files_in(folder), "out/whole.nc")


def cdo_variables(folder, *options):
    _become("cdo", "-s", *options, "merge", *_files_in(folder), "out/whole.nc")


def xarray_variables(folder):
    import xarray

    variables = list(map(xarray.open_dataset, _files_in(folder)))
    xarray.merge(variables, compat="equals", join="exact").to_netcdf("out/whole.nc")


def xarray_merge(folder):
    import xarray

    whole = xarray.open_mfdataset(_files_in(folder)).drop_encoding().astype("f4")
    whole.to_netcdf("out/whole.nc", format="NETCDF3_64BIT", unlimited_dims=["time"])


def xarray_append(source):
    import xarray

    xarray.load_dataset(source).to_zarr("out/whole.zarr", append_dim="time")


def ncks_months(source):
    import calendar
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    def cut(month):
        days = [calendar.monthrange(2021, each)[1] for each in range(1, month + 1)]
        records = f"time,{8 * sum(days[:-1])},{8 * sum(days) - 1}"
        subprocess.run(["ncks", "-h", "-d", records, source, f"out/{month:02}.nc"], check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cut, range(1, 13)))


def cdo_months(source):
    _become("cdo", "-s", "splitmon", source, "out/")


def cdo_names(source):
    _become("cdo", "-s", "splitname", source, "out/")


def xarray_names(source):
    import xarray

    whole = xarray.open_dataset(source, decode_cf=False, cache=False)
    for name in whole.data_vars:
        whole[[name]].to_netcdf(f"out/{name}.nc", format="NETCDF3_64BIT")


def cdo_winter(source, *options):
    _become("cdo", "-s", *options, "selmon,12,1,2", source, "out/whole.nc")


def xarray_winter(source):
    import xarray

    whole = xarray.open_dataset(source, mask_and_scale=False)
    format = "NETCDF4" if whole.t2m.encoding.get("zlib") else "NETCDF3_64BIT"
    whole.isel(time=whole.time.dt.season == "DJF").to_netcdf("out/whole.nc", format=format)


def ncks_box(source, south, north, west, east):
    box = "-d", f"lat,{south}.,{north}.", "-d", f"lon,{west}.,{east}."
    _become("ncks", "-h", *box, source, "out/whole.nc")


def cdo_box(source, south, north, west, east):
    _become("cdo", "-s", f"sellonlatbox,{west},{east},{south},{north}", source, "out/whole.nc")


def _zarr_parts(source, axis, count):
    import zarr

    array = zarr.open_array(source, mode="r")
    like = {name: getattr(array, name) for name in ("dtype", "chunks", "shards", "compressors")}
    cuts = parts(array.shape, axis, count, ".zarr")
    return array, [(zarr.create_array(path, shape=shape, **like), i) for path, i, shape in cuts]


def zarr_split(source, axis, count):
    array, targets = _zarr_parts(source, axis, count)
    for target, index in targets:
        target[...] = array[index]


def zarrs_split(source, axis, count):
    import zarr

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    zarr_split(source, axis, count)


def dask_split(source, axis, count):
    import dask.array

    array, targets = _zarr_parts(source, axis, count)
    whole = dask.array.from_zarr(array, chunks=(64, -1, -1))
    pieces = [whole[index].rechunk({0: -1, 1: 128}) for _, index in targets]
    dask.array.store(pieces, [target for target, _ in targets], lock=False)


def tensorstore_split(source, axis, count):
    import tensorstore

    context = tensorstore.Context({"file_io_sync": False})

    def open_at(path, **options):
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": path}}
        return tensorstore.open(spec, context=context, **options).result()

    array = open_at(source)
    like = {"dtype": array.dtype, "codec": array.codec, "chunk_layout": array.chunk_layout}
    for path, index, shape in parts(array.shape, axis, count, ".zarr"):
        open_at(path, create=True, shape=shape, **like).write(array[index].translate_to[0]).result()


def rasterio_chips(source, size):
    """Each thread has its own handle. GDAL's cache is kept small, as it only adds memory here."""
    from concurrent.futures import ThreadPoolExecutor

    import rasterio
    from rasterio.windows import Window

    def write_row(top):
        with rasterio.Env(GDAL_CACHEMAX=64 * 2**20), rasterio.open(source) as file:
            for left in range(0, file.width, size):
                width, height = min(size, file.width - left), min(size, file.height - top)
                window = Window(left, top, width, height)
                own = {"width": width, "height": height, "transform": file.window_transform(window)}
                path = f"out/{top:05}-{left:05}.tif"
                with rasterio.open(path, "w", **file.profile | own, predictor=2) as chip:
                    chip.write(file.read(window=window))

    with rasterio.open(source) as file, ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write_row, range(0, file.height, size)))


def safetensors_shards(source, count):
    import json

    from safetensors import safe_open
    from safetensors.numpy import save_file

    homes, size = {}, 0
    with safe_open(source, "np") as file:
        names = file.keys()
        for number, cut in enumerate(slices(len(names), count), 1):
            shard = f"model-{number:05}-of-{count:05}.safetensors"
            tensors = {name: file.get_tensor(name) for name in names[cut]}
            save_file(tensors, f"out/{shard}", file.metadata())
            homes |= dict.fromkeys(tensors, shard)
            size += sum(tensor.nbytes for tensor in tensors.values())
            del tensors
    with open("out/model.safetensors.index.json", "w") as index:
        json.dump({"metadata": {"total_size": size}, "weight_map": homes}, index)


if __name__ == "__main__":
    peer, *arguments = sys.argv[1:]
    os.makedirs("out", exist_ok=True)
    globals()[peer](*(int(text) if text.isdigit() else text for text in arguments))
