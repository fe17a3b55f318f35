"""--members deals out episodes, and keeps what describes them true."""

from unittest import mock

import h5py
import numpy as np
import pytest
import zarr

from arraysplit_cli.formats.hdf5.tree import Tree
from tests.support import assert_same, attempt, load, numbered, refused, run


def episodes(path, lengths, first=0):
    with h5py.File(path, "w") as file:
        file["camera"] = numbered(2, 2)
        file.create_group("data").attrs.update(total=sum(lengths), robot="arm")
        for number, length in enumerate(lengths):
            group = file.create_group(f"data/demo_{number}")
            group.attrs.update(num_samples=length, task=np.bytes_(f"task {first + number}"))
            group["actions"] = numbered(length, 3) + 100 * (first + number)
            group["actions"].attrs["origin"] = first + number
            group.create_dataset(
                "obs/depth", data=np.full((length, 4), first + number), compression="gzip"
            )


def origins(path):
    """Return which episode each member is, having checked all that it holds."""
    found = {}
    with h5py.File(path) as file:
        assert_same(file["camera"], numbered(2, 2))
        for name, group in file["data"].items():
            found[name], length = (
                (origin := group["actions"].attrs["origin"]),
                group.attrs["num_samples"],
            )
            assert_same(group["actions"], numbered(length, 3) + 100 * int(origin))
            assert_same(group["obs/depth"], np.full((length, 4), origin))
            assert group.attrs["task"] == f"task {origin}".encode()
            assert group["obs/depth"].compression == "gzip"
        total = sum(group.attrs["num_samples"] for group in file["data"].values())
        assert dict(file["data"].attrs) == {"total": total, "robot": "arm"}
    return found


def named(numbers):
    return {f"demo_{number}": number for number in numbers}


def test_members_are_dealt_out_whole_in_natural_order():
    episodes("in.h5", range(3, 15))
    result = run("split in.h5 --members data/demo_* --fractions 75%,25% --checksum --json")
    assert not result.json["warnings"]
    assert len(result.json["parts"][1]["arrays"]) == 7
    assert origins("in-parts/in-00001.h5") == named([9, 10, 11])
    run("verify in-parts")
    run("verify in-parts --checksums")
    run("join in-parts -o back.h5 --check")
    assert origins("back.h5") == named(range(12))
    with h5py.File("in-parts/in-00001.h5", "r+") as file:
        file["data/demo_10/actions"][2, 1] = 0
    assert (
        "data/demo_10/actions differs from the source at (2, 1)" in attempt("verify in-parts").err
    )


@pytest.mark.parametrize(
    ("options", "second"),
    [
        ("-n 3 --shuffle --seed 4", np.random.RandomState(4).permutation(7)[3:5]),
        ("--size 3 --drop-last", [3, 4, 5]),
        ("-n 2 --slice 1::2", [5]),
        ("--by labels.txt", [1, 2, 6]),
        ("-n 9", [1]),
    ],
)
def test_members_go_with_the_other_options(options, second):
    episodes("in.h5", range(3, 10))
    with open("labels.txt", "w") as file:
        file.write("\n".join("abbaaab"))
    assert "members" in run(f"split in.h5 --members data/* {options} --dry-run").out
    paths = [
        part["path"] for part in run(f"split in.h5 --members data/* {options} --json").json["parts"]
    ]
    assert origins(paths[1]) == named(second)
    run("verify in-parts")
    run("join in-parts -o back.h5")
    assert origins("back.h5") == {name: n for path in paths for name, n in origins(path).items()}


def test_the_source_is_not_walked_through_for_each_part():
    walks = []
    for count in (2, 6):
        episodes(f"in{count}.h5", [2] * count)
        with mock.patch.object(Tree, "_add", autospec=True, side_effect=Tree._add) as add:
            run(f"split in{count}.h5 --members data/* --size 1")
        walks.append(add.call_count)
        assert origins(f"in{count}-parts/in{count}-00001.h5") == named([1])
    assert walks[1] <= 3 * walks[0]


def test_shares_names_and_other_formats():
    episodes("in.h5", [3, 4, 5])
    for share in range(2):
        run(f"split in.h5 --members data/* --size 1 --name {{value}} -f zarr --task {share}/2")
    group = zarr.open_group("in-parts/demo_2.zarr/data")
    assert (list(group), group.attrs["total"]) == (["demo_2"], 5)
    assert (
        "already complete"
        in run("split in.h5 --members data/* --size 1 --name {value} -f zarr --resume").err
    )
    run("join in-parts -o back.h5")
    assert origins("back.h5") == named(range(3))


def test_max_bytes_weighs_each_member():
    np.savez(
        "in",
        **{f"a{n}": np.zeros(size, "u1") for n, size in enumerate([9000, 100, 100, 9000, 9000])},
    )
    parts = run("split in.npz --members a* --max-bytes 12000 --json").json["parts"]
    assert [list(np.load(part["path"])) for part in parts] == [["a0", "a1", "a2"], ["a3"], ["a4"]]


def test_a_join_refuses_a_clash_or_renumbers():
    episodes("a.h5", [3, 3])
    episodes("b.h5", [4, 5, 6], first=2)
    assert "both have data/demo_0. Use --renumber" in refused(
        "join a.h5 b.h5 --members data/* -o out.h5"
    )
    run("join a.h5 b.h5 --members data/* --renumber -o out.h5")
    assert origins("out.h5") == named(range(5))
    run("verify out.h5 --source a.h5 b.h5 --members data/* --renumber")
    run("split out.h5 --members data/* -n 2")
    run("join out-parts/out-00001.h5 out-parts/out-00000.h5 --members data/* --renumber -o new.h5")
    assert origins("new.h5") == {f"demo_{n}": origin for n, origin in enumerate([3, 4, 0, 1, 2])}
    with h5py.File("b.h5", "r+") as file:
        file["camera"][0, 0] = 9
    assert "differ in camera" in refused("join a.h5 b.h5 --members data/* --renumber -o no.h5")


def test_episodes_are_not_spliced_in_silence():
    for name in "ab":
        episodes(f"{name}.h5", [3, 3, 3])
    for line in ("join a.h5 b.h5 -o out.h5", "split a.h5 --fractions 2/3,1/3"):
        assert "--members 'data/demo_*'" in refused(f"{line} --exclude camera")
        run(f"{line} --exclude camera --axis 0")
    episodes("c.h5", [3, 4])
    assert "--members 'data/demo_*'" in refused("split c.h5 -n 2")
    assert "matches no group or array" in refused("split c.h5 -n 2 --members demo_*", status=2)


@pytest.mark.parametrize("dtype", ["S6", h5py.string_dtype()], ids=["fixed", "varying"])
def test_a_list_of_members_names_those_that_are_there(dtype):
    def listed(path):
        with h5py.File(path) as file:
            return [[int(name[5:]) for name in file[f"mask/{key}"]] for key in ("train", "valid")]

    episodes("in.h5", range(3, 9))
    with h5py.File("in.h5", "r+") as file:
        file["mask/train"] = np.array([b"demo_4", b"demo_0", b"demo_3", b"demo_1"], dtype)
        file["mask/valid"] = np.array([b"demo_5"], dtype)
    assert "Warning" not in run("split in.h5 --members data/* -n 2").err
    parts = [f"in-parts/in-0000{n}.h5" for n in (0, 1)]
    assert list(map(listed, parts)) == [[[0, 1], []], [[4, 3], [5]]]
    run("verify in-parts")
    run("join in-parts -o back.h5")
    assert listed("back.h5") == [[4, 0, 3, 1], [5]]
    run("convert in.h5 --members data/* --slice 1:4 -o some.h5")
    assert listed("some.h5") == [[3, 1], []]
    run("join in.h5 in.h5 --members data/* --renumber -o twice.h5")
    assert listed("twice.h5") == [[4, 0, 3, 1, 10, 6, 9, 7], [5, 11]]
    run("join -o listed.h5", *parts)
    assert listed("listed.h5") == [[0, 1, 4, 3], [5]]


def test_links_stay_in_their_parts_and_come_back():
    episodes("in.h5", [3, 4, 5])
    with h5py.File("in.h5", "r+") as file:
        file["data/demo_1/same"] = file["data/demo_1/actions"]
        file["latest"] = h5py.SoftLink("/data/demo_2")
    run("split in.h5 --members data/* --size 1")
    with h5py.File("in-parts/in-00001.h5") as second, h5py.File("in-parts/in-00002.h5") as third:
        assert second["data/demo_1/same"] == second["data/demo_1/actions"]
        assert "latest" not in list(second) and third["latest"] == third["data/demo_2"]
    run("join in-parts -o back.h5")
    with h5py.File("back.h5") as file:
        assert file["data/demo_1/same"] == file["data/demo_1/actions"]
        assert file["latest"] == file["data/demo_2"]


def test_only_counts_of_the_members_are_set_anew():
    episodes("in.h5", [3, 4, 5])
    with h5py.File("in.h5", "r+") as file:
        file.attrs.update(num_cameras=3, num_demos=3, total_frames=99)
        file["lengths"], file["n_episodes"] = [3, 4, 5], 3
        for group in file["data"].values():
            group["K"] = np.eye(2)
    line = "split in.h5 --members data/* -n 2"
    assert "--copy lengths" in refused(line)
    assert "n_episodes counts the members" in refused(f"{line} --copy lengths")
    run(f"{line} --copy lengths --exclude n_episodes")
    run("join in.h5 in.h5 --members data/* --renumber -o twice.h5 --exclude lengths,n_episodes")
    for path, demos, total in (("in-parts/in-00001.h5", 1, 5), ("twice.h5", 6, 24)):
        with h5py.File(path) as file:
            assert dict(file.attrs) == {"num_cameras": 3, "num_demos": demos, "total_frames": 99}
            assert file["data"].attrs["total"] == total


def test_the_hint_for_unknown_ties_works():
    with h5py.File("in.h5", "w") as file:
        file["m/data"], file["m/indices"], file["m/indptr"] = numbered(3), numbered(3), [0, 3]
    assert "--dataset NAME and --format npy" in refused("split in.h5 -n 2")
    run("split in.h5 -n 2 --dataset m/data --format npy")
    assert_same(load("in-parts/in-00000.npy"), numbered(2))
