"""--members, and the warnings for files that follow no convention."""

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
        episodes(f"{name}.h5", [3, 3])
    for line in ("join a.h5 b.h5 -o out.h5", "split a.h5 --fractions 2/3,1/3"):
        assert "--members 'data/demo_*'" in run(f"{line} --exclude camera").err
    episodes("c.h5", [3, 4])
    assert "--members 'data/demo_*'" in refused("split c.h5 -n 2")
    assert "matches no group or array" in refused("split c.h5 -n 2 --members demo_*", status=2)


def test_a_list_of_members_is_named():
    episodes("in.h5", [3, 4])
    with h5py.File("in.h5", "r+") as file:
        file["mask/train"] = [b"demo_1"]
    assert "mask/train names members" in run("split in.h5 --members data/* -n 2").err


def test_links_stay_in_their_parts_and_a_join_names_each_kind_that_it_loses():
    episodes("in.h5", [3, 4, 5])
    with h5py.File("in.h5", "r+") as file:
        file["data/demo_1/same"] = file["data/demo_1/actions"]
        file["latest"] = h5py.SoftLink("/data/demo_2")
    run("split in.h5 --members data/* --size 1")
    with h5py.File("in-parts/in-00001.h5") as second, h5py.File("in-parts/in-00002.h5") as third:
        assert second["data/demo_1/same"] == second["data/demo_1/actions"]
        assert "latest" not in list(second) and third["latest"] == third["data/demo_2"]
    assert "second hard links, soft links" in run("join in-parts -o back.h5").err


def test_a_cast_of_many_members_warns_briefly():
    with h5py.File("in.h5", "w") as file:
        for number in range(30):
            file.create_dataset(f"a{number}", data=numbered(2), fillvalue=-1)
    said = run("split in.h5 --members a* -n 1 --cast uint8").err
    assert said.count("Warning") == 11 and "20 further warnings" in said


def test_only_counts_of_the_members_are_set_anew():
    episodes("in.h5", [3, 4, 5])
    with h5py.File("in.h5", "r+") as file:
        file.attrs.update(num_cameras=3, num_demos=3, total_frames=99)
        file["lengths"], file["n_episodes"] = [3, 4, 5], 3
        for group in file["data"].values():
            group["K"] = np.eye(2)
    said = run("split in.h5 --members data/* -n 2").err
    assert "num_cameras, n_episodes holds the old length 3" in said
    assert "total_frames may count" in said
    assert "lengths is kept whole" in said
    run("join in.h5 in.h5 --members data/* --renumber -o twice.h5")
    for path, demos, total in (("in-parts/in-00001.h5", 1, 5), ("twice.h5", 6, 24)):
        with h5py.File(path) as file:
            assert dict(file.attrs) == {"num_cameras": 3, "num_demos": demos, "total_frames": 99}
            assert file["data"].attrs["total"] == total


def test_a_copied_array_that_looks_cut_is_named():
    with h5py.File("in.h5", "w") as file:
        file["matrix"], file["col_attrs/CellID"], file["row_attrs/Gene"] = (
            numbered(3, 4),
            numbered(4),
            numbered(3),
        )
    for line in (
        "split in.h5 -n 2",
        "join in.h5 in.h5 -o out.h5",
        "pad in.h5 --width 1 -o padded.h5",
    ):
        said = run(f"{line} --axis 1").err
        assert "col_attrs/CellID is kept whole, though it has the length 4" in said
        assert "Gene" not in said


def test_old_counts_and_start_times_are_named():
    with h5py.File("in.h5", "w") as file:
        file["series/data"], file["series/starting_time"] = numbered(50), 2.5
        file["series/how_many"], file["series/gain"] = 50, 7
        file.attrs.update(size=50, version=2, session_start_time="noon")
    said = run("split in.h5 -n 2").err
    assert "size, series/how_many holds the old length 50" in said
    assert "series/starting_time is kept as it is" in said
    assert not any(word in said for word in ("gain", "version", "session"))
    assert "starting_time" not in run("join in.h5 --slice :10 -o head.h5").err
    assert "Warning" not in run("join in.h5 -o whole.zarr").err


def test_the_hint_for_unknown_ties_works():
    with h5py.File("in.h5", "w") as file:
        file["m/data"], file["m/indices"], file["m/indptr"] = numbered(3), numbered(3), [0, 3]
    assert "--dataset NAME and --format npy" in refused("split in.h5 -n 2")
    run("split in.h5 -n 2 --dataset m/data --format npy")
    assert_same(load("in-parts/in-00000.npy"), numbered(2))
