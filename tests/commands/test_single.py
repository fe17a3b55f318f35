"""What `join` and `pad` share: one output, which has no manifest to say what made it."""

import h5py
import numpy as np
import pytest
import zarr

from tests.support import ROOT, numbered, refused, run, save

SAMPLES = ROOT / "sample_data"


@pytest.mark.parametrize("command", ["join", "pad --width 1 --axis 0 --mode edge"])
@pytest.mark.parametrize("suffix", [".npz", ".h5", ".zarr"])
@pytest.mark.parametrize("source", ["spirals.npz", "shapes.h5", "climate.nc", "volume.zarr"])
def test_resume_leaves_a_finished_output_alone(command, suffix, source):
    run(f"{command} -o out{suffix}", SAMPLES / source)
    result = run(f"{command} -o out{suffix} --resume --json", SAMPLES / source)
    assert result.json["status"] == "already complete"


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".zarr"])
def test_resume_refuses_an_output_of_another_compression(suffix):
    run(f"join {save('in.npy', numbered(4, 3))} -o out{suffix} --compression none")
    assert "not what this job" in refused(f"join in.npy -o out{suffix} --compression gzip --resume")


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_resume_refuses_an_output_whose_attributes_are_stale(suffix):
    save("in.h5", numbered(4, 3))
    run(f"join in.h5 -o out{suffix}")
    with h5py.File("in.h5", "a") as file:
        file["data"].attrs["units"] = "km"
    assert "not what this job" in refused(f"join in.h5 -o out{suffix} --resume")
    run(f"join in.h5 -o out{suffix} --resume --force")
    opened = h5py.File("out.h5") if suffix == ".h5" else zarr.open_group("out.zarr", mode="r")
    assert opened["data"].attrs["units"] == "km"


def test_resume_refuses_an_output_with_one_wrong_value():
    run(f"join {save('in.npy', numbered(4, 3))} -o out.npy")
    np.load("out.npy", "r+")[3, 2] = 0
    assert "not what this job" in refused("join in.npy -o out.npy --resume")
