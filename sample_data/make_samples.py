"""Makes the sample files beside this script. The data is synthetic and seeded."""

from pathlib import Path

import h5py
import numpy as np
import zarr
from safetensors.numpy import save_file

HERE = Path(__file__).parent


def make_readings(random: np.random.Generator) -> None:
    """1,000 readings of a three-axis accelerometer."""
    seconds = np.linspace(0, 10, 1000)[:, None]
    signal = np.sin(seconds * [1, 2, 3]) + random.normal(0, 0.05, (1000, 3))
    np.save(HERE / "readings.npy", signal.astype("f4"))


def make_spirals(random: np.random.Generator) -> None:
    """300 points on three spirals, each with its spiral's number."""
    arms, radius = random.integers(0, 3, 300, dtype="u1"), random.random(300)
    angle = 4 * radius + arms * 2 * np.pi / 3
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    np.savez_compressed(HERE / "spirals.npz", points=points.astype("f4"), arms=arms)


def make_table(random: np.random.Generator) -> None:
    """The features of 300 samples, their classes, and a table that says more of each."""
    classes = random.integers(0, 3, 300, dtype="u1")
    np.save(HERE / "X.npy", random.normal(classes[:, None], size=(300, 4)).astype("f4"))
    np.save(HERE / "y.npy", classes)
    # Each patient gave ten samples. No random number is drawn, so the later files stay the same.
    sites, diagnoses = ("Bern", "Graz", "Lyon"), ("healthy", "benign", "malignant")
    rows = (
        f"{n // 10:03},{sites[n // 10 % 3]},{20 + n // 10 * 7 % 60},{diagnoses[kind]}\n"
        for n, kind in enumerate(classes)
    )
    (HERE / "patients.csv").write_text("patient,site,age,diagnosis\n" + "".join(rows))


def make_shards(random: np.random.Generator) -> None:
    """Embeddings in five files of unequal lengths."""
    (HERE / "shards").mkdir(exist_ok=True)
    for number, rows in enumerate(random.integers(10, 40, 5)):
        np.save(HERE / f"shards/shard-{number}.npy", random.normal(size=(rows, 8)).astype("f4"))


def make_tokens(random: np.random.Generator) -> None:
    """1,025 tokens in a file with no header."""
    random.integers(0, 50_000, 1025).astype("<u2").tofile(HERE / "tokens.bin")


def make_shapes(random: np.random.Generator) -> None:
    """A training set: 200 small images of discs and squares, sorted by their labels."""
    labels = np.sort(random.integers(0, 2, 200, dtype="u1"))
    y, x = np.abs(np.mgrid[-7.5:8, -7.5:8])
    distances = np.stack([np.hypot(x, y), np.maximum(x, y)])[labels]
    images = (distances < random.uniform(3, 7, (200, 1, 1))).astype("u1") * 255
    with h5py.File(HERE / "shapes.h5", "w") as file:
        file.create_dataset("images", data=images, chunks=(20, 16, 16), compression="gzip")
        file["labels"] = labels
        file["labels"].attrs["classes"] = ["disc", "square"]


def make_volume(random: np.random.Generator) -> None:
    """A scan of a ball, denser towards its centre."""
    radius = np.linalg.norm(np.mgrid[-1:1:16j, -1:1:64j, -1:1:64j], axis=0)
    density = np.clip(1000 * (1 - radius), 0, None).astype("u2")
    zarr.create_array(
        HERE / "volume.zarr",
        data=density,
        chunks=(16, 32, 32),
        dimension_names=["z", "y", "x"],
        attributes={"voxel_size_mm": [2.0, 0.5, 0.5]},
        overwrite=True,
    )


def make_climate(random: np.random.Generator) -> None:
    """Three years of monthly temperatures on a coarse grid, as netCDF-4."""
    import xarray

    time = xarray.date_range("2021-01-01", periods=36, freq="MS", calendar="noleap")
    lat, lon = np.arange(-75.0, 76, 30), np.arange(0.0, 360, 30)
    season = np.cos(np.arange(36) / 6 * np.pi)[:, None, None] * lat[:, None] / -8
    kelvin = 300 - np.abs(lat)[:, None] / 2 + season + random.normal(0, 1, (36, 6, 12))
    climate = xarray.Dataset(
        {"tas": (("time", "lat", "lon"), kelvin.astype("f4"), {"units": "K"})},
        {"time": time, "lat": lat, "lon": lon},
    )
    encoding = {"tas": {"zlib": True, "chunksizes": (12, 6, 12)}}
    climate.to_netcdf(HERE / "climate.nc", encoding=encoding, unlimited_dims=["time"])


def make_regional(random: np.random.Generator) -> None:
    """A day of temperature and rain over Europe, on a grid whose pole is rotated."""
    import xarray

    rlat, rlon = np.arange(-8.0, 9, 2), np.arange(-14.0, 5, 2)
    y, x, tilt = np.radians(rlat)[:, None], np.radians(rlon), np.radians(90 - 39.25)
    lat = np.arcsin(np.sin(y) * np.cos(tilt) + np.cos(y) * np.cos(x) * np.sin(tilt))
    lon = np.arctan2(np.sin(x), np.cos(x) * np.cos(tilt) - np.tan(y) * np.sin(tilt))
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    dims, shape, mapping = ("time", "rlat", "rlon"), (4, *lat.shape), {"grid_mapping": "pole"}
    xarray.Dataset(
        {
            "tas": (dims, random.normal(285, 3, shape).astype("f4"), mapping | {"units": "K"}),
            "pr": (dims, random.exponential(1, shape).astype("f4"), mapping | {"units": "mm"}),
            "pole": ((), 0, {"grid_mapping_name": "rotated_latitude_longitude"} | pole),
        },
        {
            "time": ("time", [0, 6, 12, 18], {"units": "hours since 2021-07-01"}),
            "rlat": ("rlat", rlat, {"standard_name": "grid_latitude", "units": "degrees"}),
            "rlon": ("rlon", rlon, {"standard_name": "grid_longitude", "units": "degrees"}),
            "lat": (dims[1:], np.degrees(lat), {"units": "degrees_north"}),
            "lon": (dims[1:], np.degrees(lon) + 18, {"units": "degrees_east"}),
        },
    ).to_netcdf(HERE / "regional.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])


def make_monthly(random: np.random.Generator) -> None:
    """Four months of daily maps as netCDF-3. Each has its own packing and its own epoch."""
    import netCDF4

    (HERE / "monthly").mkdir(exist_ok=True)
    lat, lon = np.arange(75.0, -76, -30), np.arange(0.0, 360, 60)
    for month, days in {"2020-11": 30, "2020-12": 31, "2021-01": 31, "2021-02": 28}.items():
        kelvin = 300 - np.abs(lat)[:, None] / 2 + random.normal(0, 2, (days, 6, 6))
        path = HERE / f"monthly/t2m-{month}.nc"
        with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
            for name, values in {"time": np.arange(days), "lat": lat, "lon": lon}.items():
                file.createDimension(name, None if name == "time" else len(values))
                file.createVariable(name, "f8", (name,))[:] = values
            file["time"].units = f"days since {month}-01"
            t2m = file.createVariable("t2m", "i2", ("time", "lat", "lon"), fill_value=-32767)
            t2m.units = "K"
            t2m.scale_factor, t2m.add_offset = np.ptp(kelvin) / 30_000, kelvin.mean()
            t2m[:] = kelvin


def make_slide(random: np.random.Generator) -> None:
    """An OME-Zarr pyramid of three levels, with two stains of round cells."""
    y, x = np.mgrid[:64, :64]
    centres = random.uniform(0, 64, (2, 9, 2, 1, 1))
    image = (np.hypot(y - centres[:, :, 0], x - centres[:, :, 1]) < 4).any(1).astype("u1") * 200
    root, datasets = zarr.create_group(HERE / "slide.ome.zarr", overwrite=True), []
    for level in range(3):
        values, scale = image[:, :: 2**level, :: 2**level], [1.0, *[0.5 * 2**level] * 2]
        root.create_array(str(level), data=values, chunks=(2, 32, 32), dimension_names=list("cyx"))
        transform = {"type": "scale", "scale": scale}
        datasets.append({"path": str(level), "coordinateTransformations": [transform]})
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    window = {"min": 0, "max": 255, "start": 0, "end": 200}
    stains = {"DAPI": "0000FF", "GFP": "00FF00"}
    root.attrs["ome"] = {
        "version": "0.5",
        "multiscales": [{"axes": [{"name": "c", "type": "channel"}, *axes], "datasets": datasets}],
        "omero": {
            "channels": [{"label": k, "color": v, "window": window} for k, v in stains.items()]
        },
    }


def make_cells(random: np.random.Generator) -> None:
    """Counts of 40 genes in 120 cells of three types."""
    import anndata
    from scipy import sparse

    cells = anndata.AnnData(sparse.csr_matrix(random.poisson(0.2, (120, 40)).astype("f4")))
    cells.obs_names = [f"cell{number}" for number in range(120)]
    cells.var_names = [f"gene{number}" for number in range(40)]
    cells.obs["cell_type"] = random.choice(["B", "NK", "T"], 120, p=[0.3, 0.1, 0.6])
    cells.write_h5ad(HERE / "cells.h5ad")


def make_episodes(random: np.random.Generator) -> None:
    """Eight runs of a robot's arm, each of its own length."""
    lengths = random.integers(10, 30, 8)
    with h5py.File(HERE / "episodes.h5", "w") as file:
        file.create_group("data").attrs["total"] = lengths.sum()
        for number, length in enumerate(lengths):
            actions = file[f"data/demo_{number}/actions"] = random.normal(size=(length, 3)).astype(
                "f4"
            )
            file[f"data/demo_{number}/positions"] = actions.cumsum(0)


def make_scene(random: np.random.Generator) -> None:
    """A satellite's red and near-infrared bands, in pixels of 10 m in UTM zone 33 north."""
    import rasterio

    y, x = np.mgrid[:80, :100]
    green = np.sin(x / 9) * np.cos(y / 7) + random.normal(0, 0.1, (80, 100))
    bands = np.stack([1200 - 600 * green, 2500 + 1200 * green]).astype("u2") // 32 * 32
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 399960, 0, -10, 5800020)}
    storage = {"tiled": True, "blockxsize": 32, "blockysize": 32, "compress": "deflate"}
    with rasterio.open(
        HERE / "scene.tif", "w", "GTiff", 100, 80, 2, dtype="uint16", nodata=0, **place, **storage
    ) as file:
        file.write(bands)
        file.descriptions = "red", "near infrared"


def make_sentences(random: np.random.Generator) -> None:
    """The tokens of 50 sentences, end to end."""
    offsets = np.cumsum([0, *random.integers(3, 20, 50)])
    tokens = random.integers(0, 1000, offsets[-1], dtype="u2")
    np.savez(
        HERE / "sentences.npz", offsets=offsets, tokens=tokens, label=random.integers(0, 2, 50)
    )


def make_model(random: np.random.Generator) -> None:
    """The weights of a tiny network of four layers."""
    shapes = {"embeddings.weight": (50, 16), "head.weight": (10, 16)}
    for layer in range(4):
        shapes |= {f"layers.{layer}.weight": (16, 16), f"layers.{layer}.bias": (16,)}
    tensors = {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}
    tensors["position_ids"] = np.arange(32)
    save_file(tensors, HERE / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    for make in (
        make_readings,
        make_spirals,
        make_table,
        make_shards,
        make_tokens,
        make_shapes,
        make_volume,
        make_climate,
        make_regional,
        make_monthly,
        make_slide,
        make_cells,
        make_episodes,
        make_scene,
        make_sentences,
        make_model,
    ):
        make(np.random.default_rng(0))
