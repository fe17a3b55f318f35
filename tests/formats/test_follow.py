"""A file from someone else reads nothing outside its folder, unless --follow allows that."""

import os
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from tests.support import assert_same, attempt, load, numbered, refused, run, save, snapshot

SECRET = numbered(8, dtype="u1")


def external_storage():
    SECRET.tofile("home/key")
    with h5py.File("got/in.h5", "w") as file:
        file.create_dataset("data", (8,), "u1", external=[("../home/key", 0, 8)])
    return "got/in.h5"


def external_link(target="../home/key.h5"):
    save("home/key.h5", SECRET)
    with h5py.File("got/in.h5", "w") as file:
        file["data"] = h5py.ExternalLink(target, "data")
    return "got/in.h5"


def link_to_a_link():
    os.rename(external_link(), "got/middle.h5")
    return external_link("middle.h5")


def link_to_a_symbolic_link():
    os.symlink("../home/key.h5", "got/near.h5")
    return external_link("near.h5")


def virtual(target=None):
    layout = h5py.VirtualLayout((8,), "u1")
    layout[:] = h5py.VirtualSource(
        target or os.path.abspath(save("home/key.h5", SECRET)), "data", (8,)
    )
    with h5py.File("got/in.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    return "got/in.h5"


def virtual_over_a_link():
    os.rename(external_link(), "got/middle.h5")
    return virtual("middle.h5")


def zarr_with_a_link(key):
    zarr.create_group("got/in.zarr").create_array("data", data=SECRET, chunks=(4,))
    os.rename(link := f"got/in.zarr/{key}", "home/key")
    os.symlink(os.path.abspath("home/key"), link)
    return "got/in.zarr"


def linked_part():
    run(f"split {save('in.npz', SECRET)} -n 2 -o got")
    os.rename("got/in-00001.npz", "home/key")
    os.symlink("../home/key", "got/in-00001.npz")
    return "got"


MAKERS = [external_storage, external_link, link_to_a_link, link_to_a_symbolic_link, virtual]
MAKERS += [virtual_over_a_link, linked_part]
KEYS = ["data/c/1", "data/c", "data", "data/zarr.json", "zarr.json"]


@pytest.fixture(autouse=True)
def folders(in_own_folder):
    os.mkdir("home"), os.mkdir("got")


def advised(message):
    return shlex.split(re.search(r"Add (--follow .*?) if you trust", message)[1])


@pytest.mark.parametrize("make", [*MAKERS, *KEYS])
def test_the_refusal_gives_the_option_that_follows(make):
    source = zarr_with_a_link(make) if isinstance(make, str) else make()
    follow = advised(refused(f"split {source} -n 2 -f hdf5 -o out"))
    assert Path(follow[1]).is_relative_to(Path("home").resolve()) and len(follow) == 2
    assert advised(refused(f"join {source} -o out.h5 --dry-run")) == follow
    run(f"split {source} -n 1 -f hdf5 --names all -o out", *follow)
    assert_same(load("out/all.h5"), SECRET)
    assert advised(refused("verify out")) == follow
    run("verify out", *follow)
    assert not [path for path, data in snapshot("out").items() if os.getcwd().encode() in data]


@pytest.mark.parametrize("make", [external_storage, external_link, virtual])
def test_what_leads_out_can_be_left_out(make):
    with h5py.File(source := make(), "a") as file:
        file["own"] = np.arange(4)
    run(f"join {source} --exclude data -o out.h5")
    with h5py.File("out.h5") as file:
        assert list(file) == ["own"]


def test_a_linked_group_lends_no_attributes():
    with h5py.File("home/key.h5", "w") as file:
        file.create_group("subject").attrs["name"] = "secret"
    with h5py.File(save("got/in.h5", SECRET), "a") as file:
        file["more"] = h5py.ExternalLink("../home/key.h5", "subject")
    assert "more leads to" in refused("split got/in.h5 -n 2")
    assert "secret" not in attempt("info got/in.h5 --json").out


@pytest.mark.parametrize("typed", ["got/in.h5", "link.h5", "door/in.h5"])
def test_a_master_file_reads_what_lies_beside_and_below_it(typed):
    os.mkdir("got/frames")
    save("got/frames/1.h5", SECRET)
    external_link("frames/1.h5")
    os.chdir("home")
    os.symlink("../got/in.h5", "link.h5"), os.symlink("../got", "door"), os.symlink("../got", "got")
    assert not run(f"join {typed} -o out.npy --json").json["warnings"]
    assert_same(load("out.npy"), SECRET)


def test_one_option_serves_a_git_annex_checkout():
    save("got/in.zarr", SECRET, chunks=(2,))
    for number, chunk in enumerate(sorted(Path("got/in.zarr/c").iterdir())):
        (folder := Path(f".git/annex/objects/ab/{number}")).mkdir(parents=True)
        chunk.rename(folder / "key")
        chunk.symlink_to(f"../../../{folder}/key")
    follow = advised(refused("join got/in.zarr -o out.npy"))
    assert follow == ["--follow", os.path.realpath(".git/annex/objects")]
    run("join got/in.zarr -o out.npy", *follow)
    assert_same(load("out.npy"), SECRET)


def test_a_link_that_leads_nowhere_keeps_its_text():
    save("got/other.h5", SECRET)
    with h5py.File(save("got/in.h5", SECRET), "a") as file:
        file["more"] = h5py.ExternalLink("other.h5", "absent")
    run("split got/in.h5 -n 1 --names all -o home")
    with h5py.File("home/all.h5") as file:
        assert file.get("more", getlink=True).filename == "other.h5"
