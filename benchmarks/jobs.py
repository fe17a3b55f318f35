"""The jobs: the main ones, those that look for cliffs, and those that measure growth."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Job:
    title: str
    inputs: tuple[str, ...]
    ours: str
    check: str | None
    peers: dict[str, str] = field(default_factory=dict)
    """By name: the arguments of peers.py, or a `cp`, which is the floor and no peer."""
    target: float | None = None
    cold: bool = False
    setup: str | None = None
    memory_gib: float = 0
    """If this is set, another process holds the rest of the machine's memory."""
    syncs: bool = False
    """No peer waits for the disk, so we do that only where we race `cp` and `sync`."""
    continues: str | None = None
    """Each run finds a copy of this store as its output."""
    is_python: bool = False
    """Whether `ours` too is a function of peers.py, and no call of the command."""

    @property
    def arguments(self):
        return [*self.ours.split(), "-q", *([] if self.syncs else ["--no-fsync"])]


def split(title, source, axis, count, peers="", target=None, options="", cold=False):
    commands = {name: f"{name}_split {source} {axis} {count}" for name in peers.split()}
    ours = f"split {source} -a {axis} -n {count} -o out {options}"
    return Job(title, (source,), ours, f"split {source} {axis} {count}", commands, target, cold)


def with_peers(job, **peers):
    job.peers.update(peers)
    return job


def transpose(title, order, target=None):
    ours = f"convert long-rows.npy --transpose {order} -o out/whole.npy"
    arguments = f"long-rows.npy {order.replace(',', ' ')}"
    peers = {"numpy": f"numpy_transpose {arguments}"}
    return Job(title, ("long-rows.npy",), ours, f"transpose {arguments}", peers, target)


def pad(mode):
    ours = f"pad wide.npy --width 16 --mode {mode} -o out/whole.npy"
    arguments = f"wide.npy 16 {mode}"
    peers = {"numpy": f"numpy_pad {arguments}"}
    return Job(f"pad wide, {mode}", ("wide.npy",), ours, f"pad {arguments}", peers)


ZARR_PEERS = "tensorstore zarrs zarr dask"
TARGETS = [
    with_peers(split("wide, axis 0, 8 parts", "wide.npy", 0, 8, "numpy", 2), cp="cp wide.npy out"),
    split("wide, axis 1, 8 parts", "wide.npy", 1, 8, "numpy", 1.17),
    split("narrow, axis 1, 4 parts", "narrow.npy", 1, 4, "numpy", 1.4),
    split("wide, axis 0, 8,192 parts", "wide.npy", 0, 8192, "numpy", 1.11),
    Job(
        "join 8 column parts of wide",
        ("wide.npy", "columns"),
        f"join {' '.join(f'columns/{n}.npy' for n in range(8))} -a 1 -o out/whole.npy",
        "whole wide.npy",
        {"numpy": "numpy_join columns 1"},
        1.12,
    ),
    split("field HDF5, 8 parts", "field.h5", 0, 8, "ncks h5py", 21.5),
    split("field HDF5, 7 parts", "field.h5", 0, 7, "ncks h5py", 6),
    split("masked field HDF5, 7 parts", "masked.h5", 0, 7, "ncks h5py"),
    with_peers(
        split("field HDF5 to 8 .npy", "field.h5", 0, 8, target=3.5, options="-f npy"),
        h5py="h5py_to_npy field.h5 0 8",
    ),
    split("field Zarr, 8 parts", "field.zarr", 0, 8, ZARR_PEERS, 9.9),
    split("field Zarr, 7 parts", "field.zarr", 0, 7, ZARR_PEERS, 1.5),
    split("unrounded field Zarr, 7 parts", "noisy.zarr", 0, 7, ZARR_PEERS, 3),
]

DURABLE = [
    replace(job, peers={"cp": f"cp {job.inputs[0]} out && sync"}, syncs=True)
    for job in (
        split("wide, axis 0, 8 parts", "wide.npy", 0, 8),
        split("wide, axis 1, 8 parts", "wide.npy", 1, 8),
        split("wide, axis 0, 8,192 parts", "wide.npy", 0, 8192),
    )
]

RECHUNKING = [
    Job(
        "maps to time series in 256 MiB",
        ("maps.zarr", "maps-v2.zarr"),
        "join maps.zarr --chunks -1,10,10 --max-memory 256MiB -o out/whole.zarr",
        "whole maps.zarr",
        {
            "zarr": "zarr_rechunk maps.zarr 4000 10 10",
            "cubed": "cubed_rechunk maps.zarr 4000 10 10",
            "rechunker": "rechunker_rechunk maps-v2.zarr 4000 10 10",  # It cannot read Zarr 3.
        },
        4,
    )
]


def shuffle(title, source, peer, target=None, options=""):
    ours = f"split {source} -n 8 --shuffle -o out {options}"
    peers = {peer: f"{peer}_shuffle {source} 8"}
    return Job(title, (source,), ours, f"shuffle {source} 0 8", peers, target)


ROWS = [
    shuffle("shuffle rows of 3 KiB in 128 MiB", "vectors.npy", "numpy", 1, "--max-memory 128MiB"),
    replace(shuffle("the same, with a cold cache", "vectors.npy", "numpy"), cold=True),
    shuffle("shuffle rows of 128 B", "short-rows.npy", "numpy"),
    shuffle("shuffle rows of 147 KiB", "long-rows.npy", "numpy"),
    shuffle("shuffle pictures in gzip HDF5", "pictures.h5", "h5py", 2.5),
    Job(
        "reshard 100 files into 8",
        ("vectors.npy", "shards"),
        f"split {' '.join(f'shards/{n:02}.npy' for n in range(100))} --concat -n 8 -o out",
        "split vectors.npy 0 8",
        {"numpy": "numpy_reshard shards 8"},
        2,
    ),
]


def monthly(folder):
    return " ".join(f"{folder}/{month:02}.nc" for month in range(1, 13))


def merge(title, folder, compression=""):
    files = " ".join(f"{folder}/{name}.nc" for name in ("huss", "pr", "ps", "tas"))
    peers = {"cdo": f"cdo_variables {folder} {compression}", "xarray": f"xarray_variables {folder}"}
    ours = f"join {files} --merge -o out/whole.nc"
    return Job(title, (folder,), ours, f"merged {folder}", peers, 1)


CLIMATE = [
    Job(
        "join 12 months of one packing",
        ("months",),
        f"join {monthly('months')} -a time -o out/whole.nc",
        "climate months",
        {"ncrcat": "ncrcat_join months", "cdo": "cdo_join months", "cp": "cp -r months out"},
        2,
    ),
    Job(
        "unpack and join 12 months",
        ("packed-months",),
        f"join {monthly('packed-months')} -a time --unpack --cast float32 -o out/whole.nc",
        "climate packed-months",
        {"cdo": "cdo_merge packed-months", "xarray": "xarray_merge packed-months"},
        3.5,
    ),
    Job(
        "split a year by month",
        ("months", "year.nc"),
        "split year.nc --by month -o out",
        "climate months",
        {"ncks": "ncks_months year.nc", "cdo": "cdo_months year.nc", "cp": "cp year.nc out"},
        2,
    ),
    Job(
        "select a box of a year",
        ("months", "year.nc"),
        "join year.nc --select lat=30..70,lon=0..60 -o out/whole.nc",
        "climate months 30 70 0 60",
        {"ncks": "ncks_box year.nc 30 70 0 60", "cdo": "cdo_box year.nc 30 70 0 60"},
    ),
    merge("merge 4 variables", "variables"),
    merge("merge 4 variables in gzip", "gzip-variables", "-z zip_1"),
    Job(
        "split a year by variable",
        ("months", "year.nc"),
        "split year.nc --by variable -o out",
        "variables year.nc",
        {"cdo": "cdo_names year.nc", "xarray": "xarray_names year.nc", "cp": "cp year.nc out"},
        1,
    ),
    *(
        Job(
            f"select the winter months of {title}",
            ("months", *dict.fromkeys(["year.nc", source])),
            f"convert {source} --select time.month=12,1,2 -o out/whole.nc",
            f"winter {source}",
            {"cdo": f"cdo_winter {source} {options}", "xarray": f"xarray_winter {source}"},
            1,
        )
        for title, source, options in [
            ("a year", "year.nc", ""),
            ("a compressed year", "year-zip.nc", "-z zip_1"),
        ]
    ),
    Job(
        "append a day to a Zarr store of ten years",
        ("decade.zarr", "next-day.nc"),
        "join next-day.nc --append -o out/whole.zarr",
        "appended decade.zarr next-day.nc",
        {"xarray": "xarray_append next-day.nc"},
        1,
        continues="decade.zarr",
    ),
]


def cells(title, options, check, target, **peers):
    ours = f"split cells.h5ad -n 8 -o out {options}"
    return Job(title, ("cells.h5ad",), ours, f"cells cells.h5ad {check}", peers, target)


def match(how, join):
    files = " ".join(f"studies/{number}.h5ad" for number in range(4))
    ours = f"join {files} --match {how} -o out/whole.h5ad"
    peers = {
        "anndata": f"anndata_match studies {join}",
        "concat_on_disk": f"anndata_match_on_disk studies {join}",
    }
    title = f"4 samples by the {how} of their genes"
    return Job(title, ("studies",), ours, f"matched studies {join}", peers, 1)


CELLS = [
    cells(
        "AnnData into 8",
        "",
        0,
        6,
        annslicer="annslicer_split cells.h5ad 25000",
        anndata="anndata_split cells.h5ad 0 8",
        cp="cp cells.h5ad out",
    ),
    cells(
        "AnnData into 8, shuffled",
        "--shuffle",
        0,
        2,
        annslicer="annslicer_split cells.h5ad 25000 --shuffle",
        anndata="anndata_split cells.h5ad 0 8 1",
    ),
    cells("AnnData into 8 by its genes", "-a var", 1, None, anndata="anndata_split cells.h5ad 1 8"),
    match("union", "outer"),
    match("intersection", "inner"),
]


def chips(size, target):
    ours = f"split scene.tif -a y,x --size {size} -o out"
    peers = {"rasterio": f"rasterio_chips scene.tif {size}"}
    title = f"a GeoTIFF into chips of {size}"
    return Job(title, ("scene.tif",), ours, f"chips scene.tif {size}", peers, target)


RASTERS = [chips(512, 6), chips(500, 2)]

CLIFFS = [
    split("Fortran order, axis 0", "fortran.npy", 0, 8, "numpy"),
    split("Fortran order, axis 1", "fortran.npy", 1, 8, "numpy"),
    split("3 columns of bytes", "bytes3.npy", 1, 3, "numpy"),
    split("64 columns of bytes", "bytes64.npy", 1, 64, "numpy"),
    split("wide, axis 1, 1,000 parts", "wide.npy", 1, 1000, "numpy"),
    split("100,000 tiny chunks, HDF5", "tiny.h5", 0, 7, "h5py"),
    split("100,000 tiny chunks, Zarr", "tiny.zarr", 0, 7, "tensorstore zarr"),
    split("one huge chunk", "huge.h5", 0, 7, "h5py"),
    split("sharded Zarr, 7 parts", "sharded.zarr", 0, 7, "tensorstore zarr"),
    split("Blosc in HDF5, 7 parts", "blosc.h5", 0, 7, "h5py"),
    split("zstd in HDF5, 7 parts", "zstd.h5", 0, 7, "h5py"),
    split("LZF in HDF5, 7 parts", "lzf.h5", 0, 7, "h5py"),
    split("chunks across the cut", "pencils.h5", 0, 8, "h5py"),
    Job(
        "chunks across the new --chunks",
        ("planes.h5",),
        "join planes.h5 --chunks 128,16,16 -o out/whole.h5",
        "whole planes.h5",
        {"h5py": "h5py_rechunk planes.h5 128 16 16"},
    ),
    split("1,000 small datasets", "many.h5", 0, 4, "h5py"),
    split("1,000 small contiguous datasets", "many-flat.h5", 0, 4, "h5py"),
    with_peers(
        split("1,000 members of an .npz", "many.npz", 0, 4), numpy="numpy_members many.npz 4"
    ),
    split("variable-length strings", "strings.h5", 0, 7, "h5py"),
    *map(pad, ("constant", "reflect", "mean")),
    transpose("pictures from NHWC to NCHW", "0,3,1,2", 1.5),
    transpose("pictures, first and last axes swapped", "3,1,2,0"),
    Job(
        "verify 8 column parts of wide",
        ("wide.npy",),
        "verify checked",
        None,
        {"numpy": "numpy_verify wide.npy checked 1"},
        setup="split wide.npy -a 1 -n 8 -o checked --force",
    ),
    split("cold cache, wide, axis 0", "wide.npy", 0, 8, "numpy", cold=True),
    split("cold cache, wide, axis 1", "wide.npy", 1, 8, "numpy", cold=True),
]


def strided(axis, step):
    ours = f"join wide.npy --slice {axis}=::{step} -o out/whole.npy"
    arguments = f"wide.npy {axis} {step}"
    peers = {"numpy": f"numpy_strided {arguments}"}
    return Job(
        f"--slice ::{step} on axis {axis}", ("wide.npy",), ours, f"strided {arguments}", peers
    )


PICKING_CLIFFS = [
    shuffle("shuffle rows of 4 B", "tiny-rows.npy", "numpy"),
    shuffle("shuffle rows of 64 MiB", "huge-rows.npy", "numpy"),
    Job(
        "a part for each of 1,000 labels",
        ("vectors.npy", "labels.npy"),
        "split vectors.npy --by labels.npy -o out",
        "labels vectors.npy labels.npy",
        {"numpy": "numpy_by_label vectors.npy labels.npy"},
    ),
    Job(
        "--take 1,000 scattered rows",
        ("vectors.npy", "few.npy"),
        "join vectors.npy --take few.npy -o out/whole.npy",
        "take vectors.npy few.npy",
        {"numpy": "numpy_take vectors.npy few.npy"},
    ),
    *(strided(axis, step) for axis in (0, 1) for step in (2, 10)),
    Job(
        "join 1,000 inputs",
        ("vectors.npy", "small-shards"),
        f"join {' '.join(f'small-shards/{n:03}.npy' for n in range(1000))} -o out/whole.npy",
        "whole vectors.npy",
        {"numpy": "numpy_join small-shards 0"},
    ),
    Job(
        "a mosaic of 400 tiles",
        ("tiles",),
        f"join {' '.join(f'tiles/{n:03}.nc' for n in range(400))} --by-coords -o out/whole.nc",
        "mosaic tiles",
        {"xarray": "xarray_mosaic tiles"},
    ),
]

BLENDING = [
    Job(
        "blend 1 GiB of tiles",
        ("canvas.npy",),
        "join windows --blend linear -o out/whole.npy",
        "blended canvas.npy",
        {"numpy": "numpy_blend windows 6272 512 384"},
        1,
        setup="split canvas.npy -a 1,2 --size 512 --stride 384 -o windows --resume",
    )
]

TABLES = [
    Job(
        f"shuffle a million rows with their {kind} table",
        ("features.npy", table),
        f"split features.npy {table} --together --shuffle -n 8 -o out",
        f"table features.npy {table}",
        {"pandas": f"pandas_shuffle features.npy {table} 8"},
        1,
    )
    for kind, table in (("CSV", "samples.csv"), ("Parquet", "samples.parquet"))
]

READING = [
    Job(
        f"10,000 random rows through open() from 100 {format} parts",
        ("vectors.npy",),
        f"open_rows {format}-parts",
        "rows vectors.npy",
        {peer: f"{peer}_rows {format}-parts"},
        target,
        setup=f"split vectors.npy -n 100 -f {format} {options} -o {format}-parts --resume",
        is_python=True,
    )
    for format, peer, target, options in [
        ("npy", "numpy", 0.25, ""),
        ("zarr", "zarr", 1, "--chunks 64,-1"),
    ]
]

TINY_SOURCES = " ".join(f"tiny-sources/{n:03}.npy" for n in range(200))
GROWTH = [
    split("1 GiB, axis 0", "wide.npy", 0, 8),
    with_peers(split("10 GiB, axis 0", "wide10.npy", 0, 8), cp="cp wide10.npy out"),
    split("1 GiB, axis 1", "wide.npy", 1, 8),
    split("10 GiB, axis 1", "wide10.npy", 1, 8),
    split("10 GiB in rows of 1 GiB, axis 1", "rows10.npy", 1, 8),
    split("8,192 parts", "wide.npy", 0, 8192),
    split("81,920 parts", "narrow.npy", 0, 81920),
    split("10,000 chunks", "tiny-tenth.h5", 0, 7),
    split("100,000 chunks", "tiny.h5", 0, 7),
    Job("1 tiny source", ("tiny-sources",), "split tiny-sources/000.npy -n 4 -o out", None),
    Job("200 tiny sources", ("tiny-sources",), f"split {TINY_SOURCES} -n 4 -o out", None),
    Job("dry run of a million parts", (), "split --shape 1e9,3 -n 1e6", None),
]

BEYOND_MEMORY = [
    replace(job, cold=True, memory_gib=5)
    for job in (
        with_peers(split("10 GiB in 5, axis 1", "wide10.npy", 1, 8), cp="cp wide10.npy out"),
        shuffle("shuffle 10 GiB in 5, in rows of 3 KiB", "vectors10.npy", "numpy", 5),
    )
]

CHECKPOINTS = [
    Job(
        "1 GiB of safetensors, 64 tensors, into 4",
        ("model.safetensors",),
        "split model.safetensors -n 4 -o out",
        "shards model.safetensors 4",
        {"safetensors": "safetensors_shards model.safetensors 4", "cp": "cp model.safetensors out"},
        2,
    )
]

SUITES = {
    "targets": TARGETS,
    "durable": DURABLE,
    "rechunking": RECHUNKING,
    "rows": ROWS,
    "climate": CLIMATE,
    "cells": CELLS,
    "rasters": RASTERS,
    "blending": BLENDING,
    "tables": TABLES,
    "checkpoints": CHECKPOINTS,
    "reading": READING,
    "cliffs": CLIFFS,
    "picking-cliffs": PICKING_CLIFFS,
    "growth": GROWTH,
    "beyond-memory": BEYOND_MEMORY,
}
