"""Awkward files, each made on demand by its name. Most hold DATA as `data`, or half of it."""

import json
import shutil
from pathlib import Path

import anndata
import h5py
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from tests.conventions.test_ome import add_pyramid, ome_of, set_ome
from tests.support import numbered, run, save

DATA = numbered(8, 4, dtype="i2")
TOP, BOTTOM = DATA[:4], DATA[4:]
DAYS = {"units": "days since 2000-01-01"}
NESTED = np.zeros(8, [("inner", [("a", "i2")])])
BIG_ENDIAN = np.ones(8, [("a", ">i2")])
TEXTS = np.array(["a", "bc"], h5py.string_dtype())


def hdf5(path, edit=None, **arrays):
    """Two underscores in a name stand for a slash."""
    with h5py.File(path, "w") as file:
        for name, values in ({"data": DATA} | arrays).items():
            if values is not None:
                file[name.replace("__", "/")] = values
        if edit:
            edit(file)


def netcdf(path, rows=slice(None), marks=None, format="NETCDF4", unlimited=(), **arrays):
    """An array is its dimensions, its values and perhaps its attributes. `marks` are data's."""
    usual = {
        "time": ("time", np.arange(8.0)[rows] * 10, DAYS),
        "x": ("x", np.arange(4.0)),
        "data": ("time x", DATA[rows], marks or {}),
    }
    with netCDF4.Dataset(path, "w", format=format) as file:
        for name, array in (usual | arrays).items():
            if array is None:
                continue
            dims, values, attributes = array[0].split(), np.asarray(array[1]), dict(*array[2:])
            for dim, length in zip(dims, values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim in unlimited else length)
            fill = attributes.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, dims, fill_value=fill)
            variable[tuple(map(slice, values.shape))] = values
            variable.setncatts(attributes)


def cells(path, rows=slice(None), edit=None, **columns):
    table = anndata.AnnData(sparse.csr_matrix(DATA[rows]))
    table.obs_names = [f"cell{number}" for number in range(8)[rows]]
    table.obsp["near"] = sparse.eye(table.n_obs, format="csr")
    for name, values in columns.items():
        table.obs[name] = values
    table.write_h5ad(path)
    if edit:
        with h5py.File(path, "r+") as file:
            edit(file)


def _genes(path, columns):
    var = pd.DataFrame({"kind": range(4)}, list("abcd"))
    anndata.AnnData(sparse.csr_matrix(DATA), var=var)[:, columns].copy().write_h5ad(path)


def pyramid(path, values=DATA, names="yx", edit=None, **fields):
    add_pyramid(root := zarr.create_group(path), values, names, levels=2, **fields)
    if edit:
        edit(root)


def _add_small_labels(root):
    set_ome(labels := root.create_group("labels"), labels=["cells"])
    add_pyramid(labels.create_group("cells"), DATA[:6], "yx", levels=2, **{"image-label": {}})


def _two_images(path):
    root = zarr.create_group(path)
    add_pyramid(root.create_group("a"), DATA, "yx", levels=2)
    add_pyramid(root.create_group("b"), DATA[:6], "yx", levels=2)


def _plate(path):
    wells = [{"path": f"A/{n + 1}", "rowIndex": 0, "columnIndex": n} for n in range(2)]
    plate = {"rows": [{"name": "A"}], "columns": [{"name": "1"}, {"name": "2"}], "wells": wells}
    set_ome(root := zarr.create_group(path), plate=plate)
    for well, values in zip(wells, (DATA, DATA[:6]), strict=True):
        set_ome(group := root.create_group(well["path"]), well={"images": [{"path": "0"}]})
        add_pyramid(group.create_group("0"), values, "yx", levels=2)


def _rescale(root):
    (image,) = ome_of(root.store)["multiscales"]
    image["datasets"][1]["coordinateTransformations"][0]["scale"][0] = 40.0
    set_ome(root, multiscales=[image])


def _awkward(file):
    (group := file.create_group("obsm/odd")).attrs["encoding-type"] = "awkward-array"
    group["node0-data"] = np.arange(3)


def _refer(file):
    file["data"].attrs["see"] = file["other"].ref


def _refer_to_region(file):
    file["data"].attrs["see"] = file["other"].regionref[:2]


def _link_to_references(file):
    with h5py.File("near.h5", "w") as near:
        near["target"] = DATA
        near["references"] = np.array([near["target"].ref] * 8, h5py.ref_dtype)
    file["far"] = h5py.ExternalLink("near.h5", "references")


def _unknown_filter(file):
    """Its chunks are marked as having skipped the filter, so that h5py can read them."""
    storage = {"chunks": (4, 4), "compression": 40000, "allow_unknown_filter": True}
    data = file.create_dataset("data", DATA.shape, DATA.dtype, **storage)
    for start, rows in ((0, TOP), (4, BOTTOM)):
        data.id.write_direct_chunk((start, 0), rows.tobytes(), filter_mask=1)


def _snappy(path):
    """Blosc reads each chunk by its own header, but numcodecs has no snappy to write with."""
    save(path, DATA, chunks=(4, 4), zarr_format=2, compressors=numcodecs.Blosc())
    metadata = json.loads((file := Path(path, ".zarray")).read_text())
    metadata["compressor"]["cname"] = "snappy"
    file.write_text(json.dumps(metadata))


def _tile(path, columns):
    netcdf(path, LATE, x=("x", np.arange(4.0)[columns]), data=("time x", BOTTOM[:, columns]))


def _split(path, source, options="", then=None):
    run(f"split {make(source)} -n 2 {options} -o {path}")
    if then:
        then(sorted(Path(path).glob("*-0*"))[1])


def _add_array(part):
    with h5py.File(part, "r+") as file:
        file["gained"] = np.arange(4)


def _split_of_moved(path, options):
    _split(path, "in.npy", options)
    Path("in.npy").rename("moved.npy")


def _split_of_changed(path):
    _split(path, "in.npy", "--checksum")
    np.save("in.npy", DATA[:5])


def _ordered(*categories):
    return pd.Categorical([categories[0]] * 4, categories, ordered=True)


EARLY, LATE, CHANNEL = slice(4), slice(4, None), {"color": "FFFFFF", "label": "a"}
CHANNEL["window"] = {"min": 0, "max": 9, "start": 0, "end": 9}
MAKERS = {
    "in.npy": lambda p: save(p, DATA),
    "in9.npy": lambda p: save(p, TOP),
    "in10.npy": lambda p: save(p, BOTTOM),
    "wide.npy": lambda p: save(p, BOTTOM.astype("i4")),
    "scalar.npy": lambda p: save(p, DATA[0, 0]),
    "big.npy": lambda p: save(p, DATA.astype(">i2")),
    "nested.npy": lambda p: save(p, NESTED),
    "fields.npy": lambda p: save(p, BIG_ENDIAN),
    "dates.npy": lambda p: save(p, np.array(["2001", "2000"], "M8[D]")),
    "in.bin": lambda p: DATA.tofile(p),
    "headed.bin": lambda p: Path(p).write_bytes(b"abc" + DATA.tobytes()),
    "long.txt": lambda p: Path(p).write_text(f"{'a' * 300}\n" * 4 + "c\n" * 4),
    "years.csv": lambda p: Path(p).write_text("year;site\n" + "2020;a\n" * 4 + "2021;b\n" * 4),
    "headed.txt": lambda p: Path(p).write_text("site\n" + "a\n" * 4 + "b\n" * 4),
    "first.txt": lambda p: np.savetxt(p, range(4)),
    "nan.txt": lambda p: np.savetxt(p, [1, 1, 2, 2, 2, 2, 2, np.nan]),
    "nan.npy": lambda p: np.save(p, [1, 1, 2, 2, 2, 2, 2, np.nan]),
    "cases.txt": lambda p: Path(p).write_text("A\n" * 4 + "a\n" * 4),
    "in.zarr": lambda p: save(p, DATA, chunks=(4, 4)),
    "long.zarr": lambda p: save(p, DATA, chunks=(4, 999)),
    "sharded.zarr": lambda p: save(p, DATA, chunks=(2, 4), shards=(4, 4)),
    "snappy.zarr": _snappy,
    "pickled.npz": lambda p: np.savez(p, data=DATA, objects=np.array([{}] * 8)),
    "frame.h5": lambda p: hdf5(p, lambda file: file.attrs.update(pandas_type="frame"), other=TOP),
    "csr.npz": lambda p: sparse.save_npz(p, sparse.csr_array(DATA)),
    "in.h5": hdf5,
    "filtered.h5": lambda p: hdf5(p, _unknown_filter, data=None),
    "texts.h5": lambda p: hdf5(p, data=TEXTS),
    "two.h5": lambda p: hdf5(p, other=DATA.astype("u1")),
    "uneven.h5": lambda p: hdf5(p, other=np.ones(3)),
    "grouped.h5": lambda p: hdf5(p, group__other=DATA),
    "reserved.h5": lambda p: hdf5(p, **{"zarr.json": DATA}),
    "ragged.h5": lambda p: hdf5(p, offsets=[0, 3, 8]),
    "ragged-more.h5": lambda p: hdf5(p, offsets=[0, 3, 8], other=np.ones(5)),
    "episodes.h5": lambda p: hdf5(p, data=None, run_0__data=DATA[:3], run_1__data=DATA[3:]),
    "single-rows.h5": lambda p: hdf5(
        p, data=None, **{f"run_{n}__data": DATA[[n]] for n in range(8)}
    ),
    "alike.h5": lambda p: hdf5(
        p, data=None, **{f"run_{n}__data": DATA[2 * n : 2 * n + 2] for n in range(4)}
    ),
    "linked.h5": lambda p: hdf5(
        p,
        lambda file: file.update({"run_1/x": file["run_0/x"]}),
        data=None,
        run_0__data=TOP,
        run_0__x=TOP,
        run_1__data=BOTTOM,
    ),
    "refers.h5": lambda p: hdf5(p, _refer, other=DATA),
    "far.h5": lambda p: hdf5(p, _link_to_references),
    "titled.h5": lambda p: hdf5(p, lambda file: file.attrs.update(title="x" * 2**24)),
    "region.h5": lambda p: hdf5(p, _refer_to_region, other=DATA),
    "in.nc": netcdf,
    "classic.nc": lambda p: netcdf(p, format="NETCDF3_CLASSIC"),
    "early.nc": lambda p: netcdf(p, EARLY),
    "late.nc": lambda p: netcdf(p, LATE),
    "overlapping.nc": lambda p: netcdf(p, slice(3, None)),
    "scaled.nc": lambda p: netcdf(p, EARLY, {"scale_factor": 2.0, "add_offset": 0.0}),
    "packed.nc": lambda p: netcdf(p, LATE, {"scale_factor": 1.0, "add_offset": 100.0}),
    "filled.nc": lambda p: netcdf(p, LATE, {"_FillValue": -1}),
    "marked.nc": lambda p: netcdf(p, EARLY, {"_FillValue": 20}),
    "holds-mark.nc": lambda p: netcdf(p, LATE, {"_FillValue": -1}),
    "unsigned.nc": lambda p: netcdf(p, marks={"_Unsigned": "true"}),
    "narrow.nc": lambda p: netcdf(p, EARLY, {"valid_max": np.int16(15)}),
    "broad.nc": lambda p: netcdf(p, LATE, {"valid_max": np.int16(99)}),
    "shifted.nc": lambda p: netcdf(p, LATE, x=("x", np.arange(4.0) * (1 + 1e-9))),
    "more.nc": lambda p: netcdf(p, LATE, other=("time", np.ones(4))),
    "corner.nc": lambda p: netcdf(p, LATE, x=("x", np.arange(4.0) + 4)),
    "left.nc": lambda p: _tile(p, slice(2)),
    "right.nc": lambda p: _tile(p, slice(2, None)),
    "square.nc": lambda p: netcdf(p, other=("time time", np.eye(8))),
    "mixed.nc": lambda p: netcdf(p, other=("x time", DATA.T)),
    "short.nc": lambda p: netcdf(p, unlimited=["time"], other=("time", np.ones(5))),
    "endless.nc": lambda p: netcdf(p, unlimited=["time", "n"], other=("n", np.ones(5))),
    "bare.nc": lambda p: netcdf(p, x=None),
    "staggered.nc": lambda p: netcdf(p, other=("x_stag", np.ones(5))),
    "bytes.nc": lambda p: netcdf(p, x=("x", np.arange(124, 128, dtype="i1"))),
    "leads.nc": lambda p: netcdf(p, lead=("lead", np.arange(3.0), DAYS)),
    "clocks.nc": lambda p: netcdf(
        p, time=None, one=("time", np.arange(8), DAYS), two=("time", np.arange(8), DAYS)
    ),
    "360.nc": lambda p: netcdf(p, time=("time", np.arange(8.0), DAYS | {"calendar": "360_day"})),
    "in.h5ad": lambda p: cells(p, kind=pd.Categorical([*"aaaabbb", None])),
    "awkward.h5ad": lambda p: cells(p, edit=_awkward),
    "broken.h5ad": lambda p: cells(p, edit=lambda file: file["obsp/near"].pop("indices")),
    "misshapen.h5ad": lambda p: cells(p, edit=lambda f: f["obsp/near"].attrs.update(shape=[3, 3])),
    "low.h5ad": lambda p: cells(p, EARLY, kind=_ordered("a", "b")),
    "high.h5ad": lambda p: cells(p, LATE, kind=_ordered("b", "a")),
    "plain.h5ad": lambda p: cells(p, LATE, kind=np.arange(4)),
    "genes.h5ad": lambda p: _genes(p, slice(2)),
    "others.h5ad": lambda p: _genes(p, slice(2, None)),
    "coded.h5ad": lambda p: cells(p, LATE, kind=_ordered(1, 2)),
    "ome.zarr": pyramid,
    "odd.zarr": lambda p: pyramid(p, DATA[:3]),
    "rest.zarr": lambda p: pyramid(p, DATA[3:]),
    "labelled.zarr": lambda p: pyramid(p, edit=_add_small_labels),
    "rescaled.zarr": lambda p: pyramid(p, edit=_rescale),
    "stained.zarr": lambda p: pyramid(p, DATA[None], "cyx", omero={"channels": [CHANNEL]}),
    "images.zarr": _two_images,
    "plate.zarr": _plate,
    "parts": lambda p: _split(p, "in.npy"),
    "gappy": lambda p: _split(p, "in.npy", then=Path.unlink),
    "undated": lambda p: _split(p, "in.nc", then=Path.unlink),
    "edited": lambda p: _split(p, "in.npy", "--checksum", lambda part: np.save(part, -BOTTOM)),
    "grown": lambda p: _split(p, "in.h5", then=_add_array),
    "hollow": lambda p: _split(p, "in.zarr", then=lambda part: shutil.rmtree(part / "c")),
    "orphans": lambda p: _split_of_moved(p, ""),
    "outdated": _split_of_changed,
}


def make(name):
    if name in MAKERS and not Path(name).exists():
        MAKERS[name](name)
    return name
