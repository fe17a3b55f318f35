"""One table of values as every kind of file, written and read by that kind's own library."""

from pathlib import Path

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import tifffile
import zarr
from scipy import sparse

from tests.conventions.test_ome import add_pyramid
from tests.formats import checkpoints
from tests.support import numbered, save, zarr_array

LENGTH = 12
VALUES = numbered(LENGTH, LENGTH, dtype="i2")
VALUES[np.tril_indices(LENGTH, -6)] = 0
"""No two rows or columns are alike, and the zeros make the matrix sparse and its rows ragged."""
DAYS = np.arange(LENGTH) * 10
BOUNDS = np.array([0, 30], "i4")
SCALE, OFFSET = np.float32(0.5), np.float32(10)

SUFFIXES = {
    "npy": ".npy",
    "npz": ".npz",
    "raw": ".bin",
    "tiff": ".tif",
    "hdf5": ".h5",
    "zarr2": ".zarr",
    "netcdf3": ".nc",
    "netcdf4": ".nc",
    "xarray": ".zarr",
    "anndata": ".h5ad",
    "csc": ".npz",
    "ome": ".zarr",
    "ragged": ".h5",
    "members": ".h5",
    "safetensors": ".safetensors",
    "checkpoint": ".safetensors",
    "csv": ".csv",
    "parquet": ".parquet",
}
CLIMATE = {"netcdf3", "netcdf4", "xarray"}
TABLES = {"csv", "parquet"}
MEMBERS = {"members", "checkpoint"}
"""Each row is an array of its own. The kind `safetensors` has one tensor, which is cut through."""
TIED = {"anndata", "csc", "ome", "ragged"} | MEMBERS | TABLES
PLAIN = SUFFIXES.keys() - TIED
DESCRIPTIONS = {
    "raw": f"--dtype i2 --shape -1,{LENGTH}",
    "ragged": "--offsets offsets:data",
    "members": "--members row_*",
}
"""These kinds are not known by their content."""


def write(kind, stem, rows=slice(None), columns=slice(None), factor=1, flags=()):
    """The file also has whatever the options in `flags` need to have an effect."""
    path, values = stem + SUFFIXES[kind], VALUES[rows, columns] * factor
    coordinates = {"time": DAYS[rows], "x": np.arange(LENGTH)[columns]}
    if kind in CLIMATE:
        _write_climate(kind, path, values, coordinates, flags)
    elif kind == "raw":
        values.tofile(path)
    elif kind == "tiff":
        tifffile.imwrite(path, values, rowsperstrip=3, compression="zlib", metadata=None)
    elif kind == "anndata":
        cells = anndata.AnnData(sparse.csr_matrix(values))
        cells.obs_names, cells.var_names = ([f"n{n}" for n in c] for c in coordinates.values())
        cells.write_h5ad(path)
    elif kind == "csc":
        sparse.save_npz(path, sparse.csc_array(values))
    elif kind == "safetensors":
        checkpoints.write(path, {"data": values})
    elif kind == "checkpoint":
        names = [f"row_{number}" for number in np.arange(LENGTH)[rows]]
        checkpoints.write(path, dict(zip(names, values, strict=True)))
    elif kind in TABLES:
        write_table(path, pd.DataFrame(values).add_prefix("x"))
    elif kind == "ome":
        add_pyramid(zarr.create_group(path), values, "yx", levels=2)
    elif kind == "ragged":
        with h5py.File(path, "w") as file:
            file["data"] = values[values != 0]
            file["offsets"] = np.cumsum([0, *np.count_nonzero(values, axis=1)])
    elif kind == "members":
        with h5py.File(path, "w") as file:
            for number, row in zip(np.arange(LENGTH)[rows], values, strict=True):
                file[f"row_{number}/data"] = row
    else:
        storage = {
            "hdf5": {"chunks": (3, 3), "compression": "gzip"},
            "zarr2": {"chunks": (3, 3), "zarr_format": 2},
        }
        save(path, values, **storage.get(kind, {}))
    return path


def write_table(path, table):
    if path.endswith(".csv"):
        table.to_csv(path, index=False)
    else:
        table.to_parquet(path, index=False, row_group_size=3)


def _write_climate(kind, path, values, coordinates, flags):
    arrays = {name: ((name,), each.astype("i4"), {}) for name, each in coordinates.items()}
    arrays["time"][2]["units"] = "days since 2000-01-01"
    arrays["data"] = (("time", "x"), values, {"scale_factor": SCALE, "add_offset": OFFSET})
    if "--attributes" in flags:
        arrays["data"][2]["standard_name"] = Path(path).stem
    if {"--use-bounds", "--no-use-bounds"} & set(flags):
        arrays["time"][2]["bounds"] = "time_bounds"
        arrays["time_bounds"] = (("time", "ends"), arrays["time"][1][:, None] + BOUNDS, {})
    if {"--dataset", "--exclude"} & set(flags):
        arrays["spare"] = (("other",), np.arange(5, dtype="i2"), {})
    if kind == "xarray":
        group = zarr.create_group(path)
        for name, (dims, each, attributes) in arrays.items():
            plain = {key: np.asarray(value).item() for key, value in attributes.items()}
            settings = {"chunks": (3,) * each.ndim, "attributes": plain, "dimension_names": dims}
            group.create_array(name, data=each, **settings)
        return
    with netCDF4.Dataset(path, "w", format=f"{kind.upper()}_CLASSIC") as file:
        for name, (dims, each, attributes) in arrays.items():
            if dims[-1] not in file.dimensions:
                file.createDimension(dims[-1], None if name == "time" else each.shape[-1])
            variable = file.createVariable(name, each.dtype, dims)
            variable[:] = each
            variable.setncatts(attributes)


def arrays_in(path, format):
    """Return the arrays of a file that has a header, by their paths."""
    if format == "npy":
        return {"data": np.load(path)}
    if format == "tiff":
        return {"data": tifffile.imread(path)}
    if format == "safetensors":
        return checkpoints.read(path)
    if format == "npz":
        with np.load(path) as members:
            return dict(members)
    if format == "netcdf3":
        with netCDF4.Dataset(path) as file:
            assert file.data_model.startswith("NETCDF3")
            file.set_auto_maskandscale(False)
            return {name: variable[...] for name, variable in file.variables.items()}
    if format == "zarr":
        if isinstance(root := zarr.open(path, mode="r"), zarr.Array):
            return {"data": root[...]}
        members = root.members(max_depth=None)
        return {name: node[...] for name, node in members if isinstance(node, zarr.Array)}
    with h5py.File(path) as file:
        file.visit((names := []).append)
        return {name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)}


def attributes_in(path, format):
    """Return the attributes of the table, in a format that has any."""
    if format == "zarr":
        return dict(zarr_array(path).attrs)
    with netCDF4.Dataset(path) as file:
        return vars(file["data"])


def read(kind, path, format):
    """Return the table that an output holds. Members come in the order of their numbers."""
    if kind == "anndata":
        return (anndata.read_zarr if format == "zarr" else anndata.read_h5ad)(path).X.toarray()
    if kind == "csc":
        return sparse.load_npz(Path(path)).toarray()
    if kind in TABLES:
        table = pd.read_csv(path, dtype="i2") if kind == "csv" else pd.read_parquet(path)
        assert list(table) == [f"x{number}" for number in range(LENGTH)]
        return table.to_numpy()
    arrays = arrays_in(path, format)
    if kind == "ragged":
        rows = np.split(arrays["data"], arrays["offsets"][1:])[:-1]
        rows = [np.pad(row, (LENGTH - len(row), 0)) for row in rows]
    elif kind in MEMBERS:
        rows = [arrays[name] for name in sorted(arrays, key=lambda name: (len(name), name))]
    else:
        return arrays["0" if kind == "ome" else "data"]
    return np.array(rows) if rows else np.empty((0, LENGTH), VALUES.dtype)
