"""Jobs whose chunks cross, so that they go through an intermediate."""

import os
import random
import re
import shutil
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.formats.blocks import BlockFile
from arraysplit_cli.formats.chunked import CodedArray
from tests.engine.test_memory import MIB, measured
from tests.engine.victim import VICTIM, in_stages
from tests.forks import fork
from tests.support import (
    assert_all_same,
    assert_same,
    attempt,
    load,
    new_folder,
    numbered,
    parts_of,
    refused,
    run,
    save,
    spawn,
)

VALUES = numbered(24, 9, 10)
LINE = "join maps.zarr --chunks -1,3,2 -o out/series.zarr"


@pytest.fixture
def maps():
    save("maps.zarr", VALUES, chunks=(1, 9, 10))


@st.composite
def jobs(draw):
    shape = tuple(draw(st.lists(st.integers(1, 7), min_size=2, max_size=3)))
    dtype = draw(st.sampled_from(["u1", ">i2", "f8", "c8", "S3", "u1,f4"]))
    values = numbered(*shape, dtype=dtype)
    chunks = st.tuples(*(st.integers(1, n) for n in shape))
    name, storage = draw(
        st.sampled_from(["in.npy", "in.npz"]).map(lambda name: (name, {}))
        | st.tuples(st.sampled_from(["in.h5", "in.zarr"]), chunks.map(lambda c: {"chunks": c}))
    )
    chunk = draw(chunks)
    listed, doubled = (",".join(str(n * times) for n in chunk) for times in (1, 2))
    target = draw(
        st.sampled_from(
            [
                *("-f npy", "-f npz --compression gzip", "-f hdf5 --chunks none"),
                *(f"-f hdf5 --chunks {listed}", f"-f zarr --chunks {listed}"),
                f"-f zarr --chunks {listed} --shards {doubled}",
            ]
        )
    )
    values = np.asfortranarray(values) if draw(st.booleans()) else values
    return values, name, storage, target, draw(st.integers(2, 4)), draw(st.randoms())


@given(jobs(), st.integers(1, 4), st.integers(0, 2), st.sampled_from([None, "wrap", "edge"]))
def test_any_split_and_join_in_stages_equals_numpy(job, count, overlap, mode):
    values, name, storage, target, stages, choose = job
    axis = choose.randrange(values.ndim)
    length = values.shape[axis]
    size = -(-length // count)
    widths = [(overlap, size + overlap) if a == axis else (0, 0) for a in range(values.ndim)]
    starts = range(0, length, size)
    if mode:
        padded = np.pad(values, widths, mode)
        expected = [padded.take(range(s, s + size + 2 * overlap), axis) for s in starts]
    else:
        spans = [range(max(s - overlap, 0), min(s + size + overlap, length)) for s in starts]
        expected = [values.take(span, axis) for span in spans]
    options = f"--overlap {overlap} {f'--pad {mode}' if mode else ''} --checksum --json"
    with new_folder(), in_stages(stages, choose):
        result = run(
            f"split {save(name, values, **storage)} -a {axis} --size {size} {target} {options}"
        )
        assert_all_same(parts_of(result), expected)
        run("verify in-parts")
        run("verify in-parts --checksums")
        run(f"join in-parts -o joined{name[2:]} --check")
        assert_same(load(f"joined{name[2:]}"), values)
        assert not list(Path().rglob(".arraysplit*"))


@pytest.mark.parametrize("mode", ["constant", "reflect", "mean", "median", "linear_ramp"])
def test_a_pad_has_the_same_bits_in_stages(mode):
    save("in.zarr", values := np.random.default_rng(0).random((24, 9, 10), "f4"), chunks=(1, 9, 10))
    line = f"pad in.zarr --width 2:3 --mode {mode} --chunks -1,3,2 --json -o"
    assert run(f"{line} plain.zarr").json["stages"] == 1
    with in_stages(3):
        assert run(f"{line} staged.zarr").json["stages"] == 3
    assert_same(load("staged.zarr"), load("plain.zarr"))
    np.testing.assert_allclose(load("staged.zarr"), np.pad(values, (2, 3), mode), 1e-5)


def test_a_whole_file_from_many_inputs_of_one_time_step():
    for step in range(len(VALUES)):
        with h5py.File(f"{step:02}.h5", "w") as file:
            file.create_dataset("a", data=VALUES[step : step + 1], compression="gzip")
            file["b"], file["time"], file["scale"] = -VALUES[step : step + 1], [step], 7
    with in_stages(2):
        report = run("join --chunks -1,3,2 -o out.h5 --json", *sorted(os.listdir())).json
    assert (report["stages"], report["temporary_bytes"]) == (2, 2 * VALUES.nbytes)
    assert sum(report["routes"].values()) == report["bytes"]
    found = [load("out.h5", name) for name in ("a", "b", "time", "scale")]
    assert_all_same(found, [VALUES, -VALUES, np.arange(24), np.array(7)])


def test_damaged_and_missing_parts_are_named_by_a_check_in_stages(maps):
    run("split maps.zarr -n 3 --checksum")
    shutil.rmtree("maps-parts/maps-00000.zarr")
    Path("maps-parts/maps-00002.zarr/c/1/0/0").write_bytes(b"junk")
    with in_stages(2):
        problems = attempt("verify maps-parts --checksums --json").json["problems"]
        run("join maps-parts -o out.npy --fill-missing 0 --dry-run")
    assert [Path(problem["path"]).name for problem in problems] == [
        "maps-00000.zarr",
        "maps-00002.zarr",
    ]


def test_each_chunk_is_decoded_once_and_the_intermediate_is_one_file(maps):
    decoded, staged, real = Counter(), set(), CodedArray._decode

    def decode(self, index, stored):
        decoded[index] += 1
        staged.update(path for path in Path("scratch").rglob("*") if path.is_file())
        return real(self, index, stored)

    with in_stages(2), mock.patch.object(CodedArray, "_decode", decode):
        run(f"{LINE} --temp-dir scratch")
    assert (len(decoded), set(decoded.values()), len(staged)) == (24, {1}, 1)
    assert (os.listdir("scratch"), os.listdir("out")) == ([], ["series.zarr"])


def killed(step, options=""):
    environment = {"VICTIM_STAGES": "2"}
    with mock.patch.dict(os.environ, environment):
        return fork(f"SIGKILL {step} {LINE} -j 1 {options}", command=VICTIM)


@cache
def count_steps(options):
    with new_folder():
        save("maps.zarr", VALUES, chunks=(1, 9, 10))
        return int(killed(0, options).out)


@pytest.mark.parametrize("options", ["", "--temp-dir scratch"])
def test_a_kill_in_either_stage_resumes(maps, options):
    steps, reads = count_steps(options), []
    for step in (*random.Random(0).sample(range(1, steps - 2), 2), steps // 5, steps - 35):
        shutil.rmtree("out", ignore_errors=True)
        assert killed(step, options).status == -9
        with (
            mock.patch.object(
                BlockFile, "write", autospec=True, side_effect=BlockFile.write
            ) as write,
            in_stages(2),
        ):
            report = run(f"{LINE} --resume --json").json
        reads.append((sum(call.args[2].size for call in write.call_args_list), report))
        assert_same(load("out/series.zarr"), VALUES)
        assert not report["warnings"]
        assert not list(Path().rglob(".arraysplit*"))
    (early, _), (late, report) = reads[-2:]
    assert 0 < early < VALUES.size
    assert late == 0 < sum(report["routes"].values()) < VALUES.nbytes


@pytest.mark.parametrize("loss", [Path.unlink, lambda path: os.truncate(path, 5000), None])
def test_an_intermediate_that_was_lost_is_made_again(maps, loss):
    assert killed(count_steps("") - 35, "--temp-dir scratch").status == -9
    (intermediate,) = Path("scratch").rglob("*.partial")
    loss(intermediate) if loss else shutil.rmtree("scratch")
    assert "lost or damaged" in run(f"{LINE} --resume").err
    assert_same(load("out/series.zarr"), VALUES)


def test_force_removes_the_intermediate_of_a_killed_job(maps):
    assert killed(20, "--temp-dir scratch").status == -9
    assert os.listdir("scratch")
    run(f"{LINE} --force")
    assert not os.listdir("scratch")


def test_the_space_for_the_intermediate_is_checked_first(maps):
    full = shutil.disk_usage(".")._replace(free=1024)
    with in_stages(2), mock.patch("shutil.disk_usage", return_value=full):
        assert "the intermediate needs 8.4 KiB, and the disk has 1.0 KiB" in refused(LINE)


def test_a_temp_dir_that_cannot_be_written(maps):
    Path("file").touch()
    with in_stages(2):
        assert "cannot write to file" in refused(f"{LINE} --temp-dir file")


def big_maps():
    values = np.arange(600 * 180 * 360, dtype="i4").reshape(600, 180, 360)
    zarr.create_array("maps.zarr", data=values, chunks=(1, 180, 360), compressors=None)
    return values


def test_an_array_larger_than_the_cap_goes_to_time_series_and_back():
    values = big_maps()
    for line in (
        "join maps.zarr --chunks -1,10,10 -o series.zarr",
        "join series.zarr --chunks 1,-1,-1 -o back.h5",
    ):
        planned = spawn(f"{line} --max-memory 120MiB --json --dry-run").json
        result, peak = measured(f"{line} --max-memory 120MiB --json")
        assert peak <= result.json["memory"]["estimate"] <= 120 * MIB < values.nbytes
        for report in (planned, result.json):
            assert (report["stages"], report["temporary_bytes"]) == (2, values.nbytes)
    assert_same(load("back.h5"), values)
    assert measured("verify series.zarr --source maps.zarr --max-memory 120MiB")[1] <= 120 * MIB
    assert sorted(os.listdir()) == ["back.h5", "maps.zarr", "series.zarr"]


def test_what_fits_takes_one_pass_and_a_refusal_names_a_cap_that_works():
    zarr.create_array("maps.zarr", shape=(4000, 180, 360), chunks=(1, 180, 360), dtype="f4")
    line = "split maps.zarr -a 1 -n 2 --chunks -1,90,30 --dry-run --json"
    assert spawn(f"{line} --max-memory 4GiB").json["stages"] == 1
    assert (lambda r: (r["stages"], r["memory"]["cap"]))(spawn(line).json) == (2, 512 * MIB)
    error = spawn(f"{line} --max-memory 100MiB").err
    assert "chunks of (4000, 90, 30)" in error
    least = int(re.search(r"Raise it to (\d+)MiB", error)[1])
    assert spawn(f"{line} --max-memory {least}MiB").json["stages"] > 1
    assert spawn(f"{line} --max-memory {least - 4}MiB").status == 1
    assert "--task cannot run those" in spawn(f"{line} --max-memory 512MiB --task 0/2").err
    assert spawn(f"{line} --task 0/2").json["stages"] == 1


@pytest.mark.parametrize("folder", ["maps.zarr/tmp", "out/series.zarr"])
def test_a_temporary_folder_within_the_source_or_the_output_is_refused(maps, folder):
    assert "--temp-dir" in refused(f"{LINE} --temp-dir {folder}", status=2)
