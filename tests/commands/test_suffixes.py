"""An output is what its name promises, or it is refused."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pytest
import zarr
from ome_zarr_models import open_ome_zarr

from tests.support import ROOT, assert_same, load, numbered, refused, run, save

VALUES = numbered(4, 3)


@pytest.fixture(autouse=True)
def source(in_own_folder):
    save("in.npy", VALUES)


@pytest.mark.parametrize(
    "suffix", [".jpg", ".PNG", ".csv", ".nii.gz", ".fbin", ".mat", ".h5ad", ".nwb"]
)
def test_a_promise_that_would_be_broken_is_refused(suffix):
    for line in (
        "join in.npy -o out",
        "pad in.npy --width 1 -o out",
        "split in.npy -n 2 --name {index}",
        "split in.npy -n 1 --names all",
    ):
        assert "promises" in refused(line + suffix, status=2)
    run(f"join in.npy -o out{suffix} --format npy")
    assert_same(np.load(f"out{suffix}"), VALUES)
    run(f"split in.npy -n 1 --names all{suffix} --format npy -o .")
    assert_same(np.load(f"all{suffix}"), VALUES)


@pytest.mark.parametrize("name", ["out", "out.dat", "out.v2", "out.tmp", "tif"])
def test_a_name_that_promises_nothing_keeps_the_format(name):
    assert not run(f"join in.npy -o {name} --json").json["warnings"]
    assert_same(np.load(name), VALUES)


def test_a_suffix_in_a_stem_or_a_label_is_not_typed():
    Path("labels").write_text("a.tif\nb.h5\n" * 2)
    run(f"split {save('scan.tif.npy', VALUES)} --by labels --name {{value}} -o labelled")
    assert_same(load("labelled/b.h5.npy"), VALUES[1::2])
    run("split scan.tif.npy -n 1 --name {index}-{stem} -o stemmed")
    assert_same(load("stemmed/00000-scan.tif.npy"), VALUES)


@pytest.mark.parametrize("suffix", [".bin", ".raw", ".BIN"])
def test_bin_and_raw_have_no_header(suffix):
    run(f"join in.npy -o out{suffix}")
    run(f"split in.npy -n 1 --names all{suffix} -o .")
    assert (
        Path(f"out{suffix}").read_bytes() == Path(f"all{suffix}").read_bytes() == VALUES.tobytes()
    )


def test_raw_values_keep_their_suffix_only_with_all_their_bytes():
    VALUES.tofile("base.fbin")
    run("split base.fbin --dtype i4 -n 1 --names all -o whole")
    assert Path("whole/all.fbin").read_bytes() == VALUES.tobytes()
    run("join whole -o again.fbin")
    run("split base.fbin --dtype i4 --offset 12 -n 1 --names all -o rest")
    assert Path("rest/all.bin").read_bytes() == VALUES[1:].tobytes()
    assert "promises" in refused(
        "join base.fbin --dtype i4 --offset 12 --slice 1: -o out.fbin", status=2
    )
    run("split base.fbin --dtype i4 --offset 12 -n 1 --name {stem}-{index}.fbin -o named")
    assert Path("named/base-00000.fbin").read_bytes() == VALUES[1:].tobytes()
    assert "promises" in refused("join rest --exclude header -o out.fbin", status=2)


def test_a_file_with_a_header_is_not_joined_to_raw_ones():
    VALUES.tofile("bare.npy")
    assert "in.npy is npy" in refused("join bare.npy in.npy --dtype i4 -o out.bin", status=2)


def test_a_layout_is_kept_where_the_source_has_it():
    shutil.copy(ROOT / "sample_data/cells.h5ad", ".")
    shutil.copytree(ROOT / "sample_data/slide.ome.zarr", "slide.zarr")
    run("join cells.h5ad -o cells.zarr")
    run("join cells.zarr -o again.h5ad")
    assert anndata.read_h5ad("again.h5ad").shape == (120, 40)
    run("join slide.zarr --zarr-format 2 -o out.ome.zarr")
    open_ome_zarr(zarr.open_group("out.ome.zarr", mode="r"))
    run("join slide.zarr/0 -o level.ome.zarr")
    open_ome_zarr(zarr.open_group("level.ome.zarr", mode="r"))
    assert "promises OME-Zarr" in refused("join cells.zarr -o cells.ome.zarr", status=2)


@pytest.mark.parametrize("folder", ["out.h5", "out.npy", "out.tif"])
def test_a_folder_of_parts_is_not_named_like_a_file_by_mistake(folder):
    assert "would be a folder" in refused(f"split in.npy -n 1 -o {folder}", status=2)
    run(f"split in.npy -n 1 -o {folder}/")
    assert_same(load(f"{folder}/in-00000.npy"), VALUES)
