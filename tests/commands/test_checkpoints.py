"""Sharding checkpoints, merging them, and cutting through their tensors."""

import itertools
import os
import shutil
from glob import glob
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import arraysplit_cli
from tests.engine.test_publishing import failing_at
from tests.formats.checkpoints import (
    METADATA,
    assert_same_tensors,
    metadata_of,
    model,
    read,
    read_shards,
    write,
    write_shards,
)
from tests.support import assert_same, attempt, numbered, quick_only, refused, run, slabs_of

MODEL, INDEX = model(), "model.safetensors.index.json"
SHARDS = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]


@pytest.fixture(params=["file", "index", "folder", "listed", "split", "ranks"])
def source(request):
    """The same checkpoint in every form."""
    write("model.safetensors", MODEL), write_shards("in", MODEL)
    if rule := {"split": "-n 2", "ranks": "-n 3 --axis -1"}.get(request.param):
        run(f"split model.safetensors {rule} -o earlier --checksum")
        return "earlier"
    forms = {"file": "model.safetensors", "index": f"in/{INDEX}", "folder": "in"}
    return forms.get(request.param, "in/*.safetensors")


def splitting(source):
    return f"split {source}{' --concat' * ('*' in source)}"


def test_whole_tensors_are_dealt_out_in_order_with_an_index(source):
    result = run(f"{splitting(source)} -n 3 -o out --checksum --json")
    assert sorted(os.listdir("out")) == [*SHARDS, "model.manifest.json", INDEX]
    assert (result.json["index"], result.json["warnings"]) == (f"out/{INDEX}", [])
    assert_same_tensors(read_shards("out"), MODEL)
    names = list(MODEL)  # They have 294, 149 and 248 bytes.
    assert [set(read(f"out/{shard}")) - {"empty"} for shard in SHARDS] == [
        set(own) for own in (names[:2], names[3:7], names[7:])
    ]
    assert all(metadata_of(f"out/{shard}") == METADATA for shard in SHARDS)
    assert run("verify out --json").json["whole"]
    run(f"verify out/{INDEX} --checksums")
    assert_same(arraysplit_cli.open("out")["h.2.bias"][1:], MODEL["h.2.bias"][1:])


@pytest.mark.parametrize(
    ("rule", "lengths", "expected"),
    [
        ("-n 4", [1, 470, *[10] * 42], [471, 140, 140, 140]),
        ("-n 3", [*[10] * 42, 470], [210, 210, 470]),
        ("-n 3", [0, 0, 0, 90], [0, 0, 90]),
        ("-n 2 --cast t.0=i1", [40, 10, 10, 10], [50, 20]),
        ("-n 2 --exact", [40, 10, 10, 10], [50, 20]),
    ],
)
def test_so_many_shards_are_of_about_equal_size(rule, lengths, expected):
    write("model.safetensors", {f"t.{n}": np.ones(size, "f4") for n, size in enumerate(lengths)})
    run(f"split model.safetensors {rule} -o out")
    shards = map(read, sorted(glob("out/*.safetensors")))
    assert [sum(map(len, shard.values())) for shard in shards] == expected


def test_shards_are_refused_beside_a_file_that_loaders_prefer():
    write("model.safetensors", MODEL), os.mkdir("out"), write("out/model.safetensors", model(1))
    assert "take out/model.safetensors" in refused("split model.safetensors -n 2 -o out --force")
    run("split out -n 2 -o out")
    assert_same_tensors(read_shards("out"), model(1))


def test_the_way_into_another_format_rounds_no_tensor():
    said = refused(f"convert {write('model.safetensors', MODEL)} -o out.npz")
    run(f"convert model.safetensors -o out.npz --cast {said.split('--cast ')[1].split(', ')[0]}")
    assert all(np.array_equal(np.load("out.npz")[n], t.astype("f8")) for n, t in MODEL.items())


def test_chosen_tensors_are_merged_and_only_floats_are_cast(source):
    options = "--dataset 'h.*,a,position_ids' --exclude h.2.bias --cast fp16"
    assert not run(f"join {source} {options} -o out.safetensors --json").json["warnings"]
    floats = {
        name: MODEL[name].astype("f2") for name in ("a/b/kernel", "h.2.weight", "h.10.weight")
    }
    assert_same_tensors(read("out.safetensors"), floats | {"position_ids": MODEL["position_ids"]})
    assert metadata_of("out.safetensors") == METADATA
    assert "embed.weight" in run(f"verify out.safetensors --source {source} {options}").err


@pytest.mark.parametrize("axis", [0, 1])
def test_each_tensor_is_cut_by_its_own_length_or_else_copied(source, axis):
    assert not run(f"{splitting(source)} -n 3 --axis {axis} -o out --json").json["warnings"]
    parts = sorted(glob("out/*.safetensors"))
    for rank, path in enumerate(parts):
        cut = {n: np.array_split(t, 3, axis)[rank] for n, t in MODEL.items() if t.ndim > axis}
        assert_same_tensors(read(path), MODEL | cut)
    assert len(parts) == 3 and not Path("out", INDEX).exists()
    run("verify out"), run("join out -o folder.safetensors")
    os.remove("out/model.manifest.json")
    run(f"join out/*.safetensors --axis {axis} -o listed.safetensors")
    for path in ("folder.safetensors", "listed.safetensors"):
        assert_same_tensors(read(path), MODEL)


def test_shards_have_the_axes_of_their_tensors():
    run(f"split {write('model.safetensors', MODEL)} -n 3")
    run("pad model-parts --dataset embed.weight --axis 0 --multiple-of 8 -o out.safetensors")
    assert_same(
        read("out.safetensors")["embed.weight"], np.pad(MODEL["embed.weight"], [(0, 5), (0, 0)])
    )
    assert "--axis 0" in refused("split out.safetensors --max-bytes 400")
    run("split out.safetensors --max-bytes 400 --axis 0")


def test_one_rank_or_shard_is_written_without_an_index():
    write("model.safetensors", MODEL)
    assert "or 1 to 3." in refused("split model.safetensors -n 3 --only 0", status=2)
    run("split model.safetensors -n 3 --only 2 -o shard"), run("verify shard")
    assert sorted(os.listdir("shard")) == [SHARDS[1], "model.manifest.json"]
    run("split model.safetensors -n 3 -o all")
    assert_same_tensors(read(f"shard/{SHARDS[1]}"), read(f"all/{SHARDS[1]}"))
    run("split model.safetensors -n 3 --axis 0 --only 1 -o rank"), run("verify rank")
    run("join rank -o joined.safetensors")
    cut = {name: np.array_split(tensor, 3)[1] for name, tensor in MODEL.items() if tensor.ndim}
    for path in ("rank/model-00001.safetensors", "joined.safetensors"):
        assert_same_tensors(read(path), MODEL | cut)


def test_shards_keep_to_a_size_with_their_headers_at_the_first_attempt():
    tensors = {f"a.long.name.of.a.layer.{n}": numbered(n % 7 + 1) for n in range(60)}
    write("model.safetensors", tensors | {"big": numbered(300)})
    said = refused("split model.safetensors --max-bytes 1kB")
    assert "big stays whole" in said
    cap = int(said.split("Raise it to ")[1].strip(".\n"))
    for share in ("1/2", "0/2"):  # Shares cannot cut anew.
        run(f"split model.safetensors --max-bytes {cap} --task {share}")
    sizes = [os.path.getsize(path) for path in sorted(glob("model-parts/*.safetensors"))]
    assert max(sizes) <= cap < 2 * min(sizes[:-2])
    assert_same_tensors(read_shards("model-parts"), tensors | {"big": numbered(300)})


@pytest.mark.parametrize(
    "rule",
    ["-n 4", "--size 4", "--fractions 50,50", "-n 2 --shuffle", "--by y", "-n 2 --pad edge"],
)
def test_a_rule_that_is_meant_for_rows_needs_an_axis(rule):
    write("set.safetensors", {"x": (x := numbered(8, 2)), "y": np.arange(8) // 4})
    assert "give --axis 0" in refused(f"split set.safetensors {rule}", status=2)
    run(f"split set.safetensors {rule} --axis 0"), run("join set-parts -o back.safetensors")
    assert sum(len(read(path)["y"]) for path in glob("set-parts/*.safetensors")) == 8
    assert_same(read("back.safetensors")["x"], x)


def test_rows_of_unequal_number_and_tensors_that_do_not_divide_are_refused():
    write("model.safetensors", {"x": numbered(8, 2), "y": numbered(7)})
    for rule in ("--fractions 50,50", "-n 2 --shuffle", "--size 4"):
        assert "disagree on the length" in refused(f"split model.safetensors --axis 0 {rule}")
    assert "y: a length of 7" in refused("split model.safetensors --axis 0 -n 2 --exact")
    assert "--cast '*=float32'" in refused("convert model.safetensors --cast f4 -o a.npz", status=2)
    run("convert model.safetensors --cast '*=float32' -o a.npz")


def test_listed_shards_that_repeat_or_lack_tensors_are_pointed_out():
    write_shards("in", MODEL)
    assert "only 2 of 3 shards" in run(f"join in/{SHARDS[0]} in/{SHARDS[2]} -o two.safetensors").err
    write("in/more.safetensors", {"mask": MODEL["mask"], "more": numbered(2)})
    line = "join in/*.safetensors -o out.safetensors"
    assert "give --exclude mask" in refused(line)
    run(f"{line} --exclude mask")
    assert set(read("out.safetensors")) == MODEL.keys() ^ {"mask", "more"}


def test_a_variant_gets_the_index_that_loaders_look_for():
    run(f"split {write('model.fp16.safetensors', MODEL)} -n 2 -o two")
    run("split two/model.safetensors.index.fp16.json -n 1 -o one")
    assert Path("one/model.fp16-00001-of-00001.safetensors").exists()


def test_a_lost_or_changed_index_fails_verify_and_a_lost_one_is_made_again():
    run(line := f"split {write('model.safetensors', MODEL)} -n 3 -o out")
    for lost in (INDEX, SHARDS[1]):
        os.remove(f"out/{lost}")
        assert f"{lost} is missing" in refused("verify out")
        run(f"{line} --resume")
        assert_same_tensors(read_shards("out"), MODEL)
    Path("out", INDEX).write_text("{}")
    assert "its index bad" in refused("verify out")


@pytest.mark.parametrize("rule", quick_only(["-n 3", "-n 2", "-n 2 --axis 0"], "-n 3"))
def test_no_failure_leaves_an_index_with_missing_or_mixed_shards(rule):
    run(f"split {write('model.safetensors', MODEL)} -n 3 -o old")
    write("model.safetensors", new := model(seed=1))
    line = f"split model.safetensors {rule} -o out --force -j 1"
    for step in itertools.count(1):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        failure, steps = failing_at(step)
        with failure:
            attempt(line)
        if next(steps) <= step:
            break
        if Path("out", INDEX).exists():
            found = read_shards("out")
            is_new = np.array_equal(found["scale"], new["scale"])
            assert_same_tensors(found, new if is_new else MODEL)
        run(f"{line} --resume"), run("verify out")
        assert Path("out", INDEX).exists() == ("axis" not in rule)
    assert step > 8


def test_resume_knows_a_file_by_its_metadata_too():
    line = "convert model.safetensors -o out.safetensors --resume"
    write("model.safetensors", MODEL), run(line)
    assert "Nothing to do" in run(line).err
    write("model.safetensors", MODEL, {"format": "np"})
    assert "not what this job makes" in refused(line)


def test_a_checkpoint_goes_from_a_server_or_a_bucket_to_a_bucket(bucket, proxy, web):
    run(f"split {web.url}/{write_shards('in', MODEL)} -n 3 -o {bucket / 'out'}")
    bucket.upload("in"), proxy.log.clear()
    line = f"split {bucket / 'in'} -n 3 -o {bucket / 'out'} --force -j 1"
    run(f"{line} --cast bf16"), run(f"verify {bucket / 'out'}")
    sent = [r.path.rpartition("/")[2] for r, _ in proxy.log if r.method == "PUT"]
    assert [name for name in sent if name.startswith("model")][3:] == [INDEX, "model.manifest.json"]
    floats = {n: t.astype(ml_dtypes.bfloat16) for n, t in MODEL.items() if t.dtype.kind not in "bi"}
    assert_same_tensors(read_shards(bucket.download("out")), MODEL | floats)
    # The first job fails before it has replaced a shard, and the second after.
    for name, keeps_index in (("a/b/kernel", True), ("scale", False)):
        with slabs_of(16):
            assert "int8 cannot hold" in attempt(f"{line} --cast {name}=i1").err
        assert (INDEX in bucket.names("out")) == keeps_index
