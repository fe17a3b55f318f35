"""Holds the folder `out` against its source, with NumPy, h5py, tensorstore and xarray.

python check.py KIND SOURCE ARGUMENTS..., as `jobs.py` calls it for each job.
"""

import sys
from itertools import product
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import tensorstore
import zarr
from peers import parts, random_rows

_STEP_BYTES = 2**28


def arrays(path):
    if str(path).endswith(".npy"):
        return [np.load(path, "r")]
    if str(path).endswith(".npz"):
        return list(np.load(path).values())
    if Path(path, ".zarray").exists():  # tensorstore refuses the zstd settings of zarr 2.
        return [zarr.open_array(path, mode="r")[...]]
    if str(path).endswith(".zarr"):
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
        return [tensorstore.open(spec).result().read().result()]
    file = h5py.File(path)
    return [file[name] for name in sorted(file) if not file[name].is_scale]


def require_same(found, expected):
    assert found.shape == expected.shape, (found.shape, expected.shape)
    rows = max(_STEP_BYTES // expected[:1].nbytes, 1)
    for start in range(0, len(expected), rows):
        ours, theirs = found[start : start + rows], expected[start : start + rows]
        assert (
            ours.tolist() == theirs.tolist()
            if ours.dtype.hasobject
            else np.array_equal(ours, theirs)
        )


def require_chosen(outputs, source, kind):
    """The outputs are each variable by itself, or the winter of all."""
    import xarray

    whole = xarray.open_dataset(source, mask_and_scale=False, cache=False)
    expected = [whole[[name]] for name in sorted(whole.data_vars)]
    if kind == "winter":
        expected = [whole.isel(time=whole.time.dt.month.isin([12, 1, 2]))]
    for path, own in zip(outputs, expected, strict=True):
        xarray.testing.assert_equal(xarray.open_dataset(path, mask_and_scale=False), own)


def require_appended(output, archive, day):
    import xarray

    found, parts = xarray.open_zarr(output), [xarray.open_zarr(archive), xarray.open_dataset(day)]
    xarray.testing.assert_equal(found, xarray.concat(parts, "time"))


def require_months(outputs, folder, box):
    """The outputs are the year or its months. Unpacked values may be rounded to float32."""
    import xarray

    months = sorted(Path(folder).iterdir())
    assert len(outputs) in (1, len(months)), outputs
    for number, path in enumerate(months):
        expected = xarray.open_dataset(path, cache=False)
        found = xarray.open_dataset(outputs[number % len(outputs)], cache=False)
        if len(outputs) == 1:
            assert found.sizes["time"] == 8 * 365
            found = found.sel(time=f"2021-{number + 1:02}")
        if box:
            south, north, west, east = map(float, box)
            expected = expected.sel(lat=slice(north, south), lon=slice(west, east))
        xarray.testing.assert_allclose(found, expected, rtol=2e-7)


def require_cells(outputs, source, axis):
    """Each contestant shuffles in its own order, so the parts are compared by their names."""
    import anndata

    whole, names = anndata.read_h5ad(source), []
    for part in map(anndata.read_h5ad, outputs):
        assert not (whole[part.obs_names, part.var_names].X != part.X).nnz
        names += list(part.var_names if axis else part.obs_names)
    assert len(outputs) == 8
    assert sorted(names) == sorted(whole.var_names if axis else whole.obs_names)


def require_merged(output, folder):
    import xarray

    found = xarray.open_dataset(output, cache=False)
    for path in Path(folder).iterdir():
        xarray.testing.assert_equal(found[path.stem], xarray.open_dataarray(path))


def require_matched(output, folder, join):
    import anndata

    samples = list(map(anndata.read_h5ad, sorted(Path(folder).iterdir())))
    found, expected = anndata.read_h5ad(output), anndata.concat(samples, join=join)
    assert found.var_names.equals(expected.var_names) and found.obs_names.equals(expected.obs_names)
    assert not (found.X != expected.X).nnz


def require_mosaic(output, folder):
    import xarray

    whole, count = xarray.load_dataset(output), 0
    for tile in map(xarray.load_dataset, Path(folder).iterdir()):
        xarray.testing.assert_equal(whole.sel(lat=tile.lat, lon=tile.lon), tile)
        count += tile["data"].size
    assert whole["data"].size == count


def require_chips(outputs, source, size):
    import rasterio

    with rasterio.open(source) as whole:
        corners = product(range(0, whole.height, size), range(0, whole.width, size))
        for path, (top, left) in zip(outputs, corners, strict=True):
            window = rasterio.windows.Window(left, top, size, size)
            with rasterio.open(path) as chip:
                assert (chip.crs, chip.transform) == (whole.crs, whole.window_transform(window))
                assert (chip.compression, chip.block_shapes) == (
                    whole.compression,
                    whole.block_shapes,
                )
                require_same(chip.read(), whole.read(window=window))


def require_shards(outputs, source, count):
    from safetensors.numpy import load_file

    whole = load_file(source)
    assert len(outputs) == count
    for shard in map(load_file, outputs):
        for name, tensor in shard.items():
            require_same(tensor, whole.pop(name))
    assert not whole


def require_picked(outputs, array, kind, arguments):
    if kind == "labels":
        labels = np.load(arguments[0])
        assert len(outputs) == len(np.unique(labels))
        indices = [labels == int(path.stem.rpartition("-")[2]) for path in outputs]
    elif kind == "take":
        indices = [np.load(arguments[0])]
    else:
        axis, step = map(int, arguments)
        indices = [(slice(None),) * axis + (slice(None, None, step),)]
    for path, index in zip(outputs, indices, strict=True):
        require_same(np.load(path, "r"), array[index])


def require_aligned(outputs, source, name):
    import pandas as pd

    read, suffix = pd.read_csv if name.endswith(".csv") else pd.read_parquet, Path(name).suffix
    order = np.random.RandomState(0).permutation(len(array := np.load(source, "r")))
    require_same(np.concatenate([np.load(p) for p in outputs if p.suffix == ".npy"]), array[order])
    found = pd.concat([read(p) for p in outputs if p.suffix == suffix], ignore_index=True)
    pd.testing.assert_frame_equal(found, read(name).iloc[order].reset_index(drop=True))


def main(kind, source, *arguments):
    outputs = sorted(p for p in Path("out").iterdir() if not p.name.endswith((".json", ".sidecar")))
    if kind == "climate":
        require_months(outputs, source, arguments)
        return
    if kind in ("variables", "winter"):
        require_chosen(outputs, source, kind)
        return
    if kind == "appended":
        require_appended(*outputs, source, *arguments)
        return
    if kind in ("merged", "matched"):
        (require_merged if kind == "merged" else require_matched)(*outputs, source, *arguments)
        return
    if kind == "rows":
        array = np.load(source, "r")
        require_same(np.load(*outputs), array[random_rows(len(array))])
        return
    if kind == "cells":
        require_cells(outputs, source, int(arguments[0]))
        return
    if kind == "chips":
        require_chips(outputs, source, int(arguments[0]))
        return
    if kind == "table":
        require_aligned(outputs, source, arguments[0])
        return
    if kind == "shards":
        require_shards(outputs, source, int(arguments[0]))
        return
    if kind == "mosaic":
        require_mosaic(*outputs, source)
        return
    if kind in ("labels", "take", "strided"):
        require_picked(outputs, np.load(source, "r"), kind, arguments)
        return
    sources = [array if isinstance(array, np.ndarray) else array[...] for array in arrays(source)]
    if kind == "blended":
        np.testing.assert_allclose(np.load(outputs[0], "r")[:, ::7], sources[0][:, ::7], 1e-6)
        return
    if kind == "pad":
        (found,) = arrays(outputs[0])
        np.testing.assert_allclose(found, np.pad(sources[0], int(arguments[0]), arguments[1]), 1e-4)
        return
    if kind == "transpose":
        require_same(*arrays(outputs[0]), sources[0].transpose(*map(int, arguments)))
        return
    axis, count = map(int, arguments) if arguments else (0, 1)
    order = np.random.RandomState(0).permutation(len(sources[0]))
    for path, (_, index, _) in zip(outputs, parts(sources[0].shape, axis, count, ""), strict=True):
        for found, expected in zip(arrays(path), sources, strict=True):
            require_same(found, expected[order[index] if kind == "shuffle" else index])


if __name__ == "__main__":
    main(*sys.argv[1:])
