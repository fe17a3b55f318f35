"""Replacing, resuming, rivals and changing sources, where there are no renames and no locks."""

import os
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.engine.commit.bucket import lease
from arraysplit_cli.engine.driver import Driver
from tests.buckets.fixtures import on, on_every_service
from tests.buckets.servers import error
from tests.buckets.test_jobs import VALUES, fetched_parts
from tests.support import (
    assert_all_same,
    assert_same,
    attempt,
    load,
    quick_only,
    run,
    save,
    slabs_of,
    spawn,
)

THIRDS = np.array_split(VALUES, 3)


def refused(bucket, line):
    """The message of a command that must fail and leave all but a lease as it was."""
    before, result = bucket.versions(), attempt(line)
    assert result.status == 1, result.err
    after = bucket.versions()
    assert after.keys() == before.keys()
    assert all(after[key] == before[key] for key in before if not key.endswith("/lease"))
    return result.err


@contextmanager
def denying(proxy, pattern):
    def fault(request, answer):
        is_denied = request.method in ("PUT", "COPY") and pattern in request.path
        return error(403, "AccessDenied") if is_denied else answer()

    with mock.patch.object(proxy, "fault", fault):
        yield


def interrupt(proxy, line):
    """Leave a job with its first two parts journalled."""
    with denying(proxy, "in-00002"), slabs_of(480):
        result = attempt(f"{line} -j 1")
    assert (result.status, "for --resume" in result.err) == (1, True), result.err
    proxy.log.clear()


def around_writing(action, before=False):
    """Do something once, just before or after the values of a job are written."""

    def write(*arguments):
        patch.stop()
        if before:
            action()
        results = Driver.write(*arguments)
        if not before:
            action()
        return results

    (patch := mock.patch.object(Driver, "write", write)).start()


@pytest.mark.heavy
@on_every_service
def test_force_replaces_a_split_and_nothing_else(bucket):
    line = f"split {save('in.npy', VALUES)} -o {bucket / 'out'}"
    run(f"{line} -n 4 -f zarr --chunks 2,24")
    for key in ("out/notes.txt", "out/in-00000.zarr.txt", "out/in-00009.zarr/zarr.json", "out2/a"):
        bucket.put(key, b"mine")
    assert "Use --force" in refused(bucket, f"{line} -n 3 -f zarr")
    run(f"{line} -n 3 -f zarr --force")
    assert len(bucket.versions("out/in-00000.zarr/")) == 2
    run(f"{line} -n 2 --force")
    mine = ["in-00000.zarr.txt", "in-00009.zarr", "notes.txt"]
    assert bucket.names("out") == sorted(
        ["in-00000.npy", "in-00001.npy", "in.manifest.json", *mine]
    )
    assert bucket.get("out2/a") == b"mine"


def test_force_spares_foreign_folders_sources_and_other_splits(bucket):
    source = bucket.upload(save("in.zarr", VALUES), "data/in.zarr")
    bucket.put("photos.zarr/2020/1", b"mine")
    for output, why in {
        "photos.zarr": "holds other files",
        "data/in.zarr": "would replace the source",
        "data": "would replace the source",
        "data/in.zarr/inner.zarr": "lies within the source",
    }.items():
        assert why in refused(bucket, f"join {source} -f zarr -o {bucket / output} --force")
    options = f"--names a,b -n 2 -o {bucket / 'out'} --force"
    run(f"split {save('x.npy', VALUES)} {options}")
    assert "part of another split" in refused(bucket, f"split {save('y.npy', -VALUES)} {options}")


@pytest.mark.parametrize("ways", [["--resume"], ["--task 0/2", "--task 1/2"]])
def test_the_job_of_another_release_starts_again(bucket, proxy, ways):
    line = f"split in.npy -n 3 -o {bucket / 'out'}"
    save("in.npy", -VALUES)
    with mock.patch("arraysplit_cli.engine.commit.journal.VERSION", 2):
        interrupt(proxy, line)
    save("in.npy", VALUES)
    for way in ways:
        run(f"{line} {way}")
    assert_all_same(fetched_parts(bucket, "out"), THIRDS)


def test_a_lone_object_survives_a_replacement_that_fails(bucket, proxy):
    bucket.upload(save("old.npy", -VALUES), "out.npy")
    with denying(proxy, "out.npy"):
        message = refused(bucket, f"join {save('in.npy', VALUES)} -o {bucket / 'out.npy'} --force")
    assert f"cannot write {bucket / 'out.npy'}: access is denied" in message


def test_metadata_follows_its_chunks_and_the_manifest_follows_all(bucket, proxy):
    line = f"split {save('in.h5', VALUES)} -n 2 -f zarr --zarr-format 2 --chunks 5,24"
    for more in ("", "--force"):
        proxy.log.clear()
        run(f"{line} -o {bucket / 'out'} {more}")
        names = [r.path.rpartition("/")[2] for r in proxy.requests("PUT", "/out/in")]
        ranks = {".zattrs": 1, ".zmetadata": 1, ".zarray": 2, ".zgroup": 3, "in.manifest.json": 4}
        order = [ranks.get(name, 0) for name in names]
        assert order == sorted(order) and set(order) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("format", quick_only(["npy", "zarr"], "npy"))
def test_resume_keeps_finished_parts_on_another_machine(bucket, proxy, format, monkeypatch):
    line = f"split {bucket.upload(save('in.npy', VALUES))} -n 3 -f {format} -o {bucket / 'out'}"
    line += " --chunks 5,24" if format == "zarr" else ""
    interrupt(proxy, line)
    assert "is not finished" in refused(bucket, f"verify {bucket / 'out'}")
    assert "was interrupted" in refused(bucket, line)
    assert "the options changed" in refused(bucket, f"{line} --resume --overlap 1")
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    assert run(f"{line} --resume --json").json["resumed"]
    assert not proxy.requests("PUT", r"in-0000[01]\.(npy|zarr/c)")
    assert_all_same(fetched_parts(bucket, "out"), THIRDS)
    assert "Nothing to do" in run(f"{line} --resume").err


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("format", "damage"),
    [
        ("npy", lambda bucket: bucket.delete("out/in-00000")),
        ("npy", lambda bucket: bucket.put("out/in-00000.npy", bucket.get("out/in-00001.npy"))),
        ("zarr --chunks 5,24", lambda bucket: bucket.delete("out/in-00000.zarr/c/1")),
    ],
)
def test_journalled_work_that_was_lost_is_done_again(bucket, proxy, format, damage):
    interrupt(proxy, line := f"split {save('in.npy', VALUES)} -n 3 -f {format} -o {bucket / 'out'}")
    damage(bucket)
    assert "the work on in-00000" in run(f"{line} --resume").err
    assert not proxy.requests("PUT", r"in-00001\.(npy|zarr/c)")
    assert_all_same(fetched_parts(bucket, "out"), THIRDS)


@pytest.mark.heavy
def test_force_clears_what_an_interrupted_job_of_other_options_left(bucket, proxy):
    line = f"split {save('in.npy', VALUES)} -o {bucket / 'out'}"
    interrupt(proxy, f"{line} -n 3 -f zarr --chunks 5,24")
    run(f"{line} -n 1 --force")
    assert bucket.names("out") == ["in-00000.npy", "in.manifest.json"]


@pytest.mark.heavy
@pytest.mark.parametrize("format", ["npy", "zarr"])
def test_resume_makes_deleted_parts_again(bucket, proxy, format):
    run(line := f"split {save('in.npy', VALUES)} -n 3 -f {format} -o {bucket / 'out'}")
    bucket.delete("out/in-00001")
    proxy.log.clear()
    run(f"{line} --resume")
    assert not proxy.requests("PUT", "in-0000[02]")
    assert_all_same(fetched_parts(bucket, "out"), THIRDS)
    run(f"verify {bucket / 'out'}")


@pytest.mark.heavy
@on_every_service
def test_a_second_job_is_refused_while_the_first_lives(bucket):
    options, rivals = f"-n 2 --names a,b -o {bucket / 'out'} --force", []
    os.mkdir("sub")
    lines = [f"split {save(name, -VALUES)} {options}" for name in ("other.npy", "sub/in.npy")]
    around_writing(lambda: rivals.extend(map(spawn, lines)), before=True)
    run(f"split {save('in.npy', VALUES)} {options}")
    assert [rival.status for rival in rivals] == [1, 1]
    assert f"another job is writing {bucket / 'out/a.npy'}" in rivals[0].err
    assert "another arraysplit is writing" in rivals[1].err
    assert bucket.names("out") == ["a.npy", "b.npy", "in.manifest.json"]
    assert_same(np.load(bucket.download("out/b.npy")), VALUES[15:])


@on_every_service
@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_a_frozen_job_that_was_replaced_writes_nothing_when_it_wakes(bucket, suffix):
    output = bucket / f"out{suffix}"

    def replace_it():
        with mock.patch.object(lease, "PATIENCE_SECONDS", 0.3):
            assert (
                "this one takes over"
                in run(f"join {save('new.npy', -VALUES)} -o {output} --force").err
            )

    around_writing(replace_it, before=True)
    with (
        mock.patch.object(lease.Lease, "_renew"),
        mock.patch.object(lease, "PATIENCE_SECONDS", 0.3),
    ):
        result = attempt(f"join {save('in.npy', VALUES)} -o {output}")
    assert (result.status, "has taken over" in result.err) == (1, True), result.err
    assert_same(load(bucket.download(f"out{suffix}")), -VALUES)
    assert not bucket.versions(".arraysplit")


@on("like-s3")
def test_a_server_that_ignores_conditions_is_refused(bucket):
    def forget_conditions(request, answer):
        request.headers.pop("if-none-match", None)
        return answer()

    bucket.server.fault = forget_conditions
    message = refused(bucket, f"join {save('in.npy', VALUES)} -o {bucket / 'out.npy'}")
    assert "ignores the conditions" in message


def test_a_change_of_the_lease_whose_answer_was_lost_still_counts(bucket, proxy):
    seen = set()

    def lose_answers(request, answer):
        found, condition = answer(), request.headers.get("if-match")
        if request.method == "PUT" and request.path.endswith("/lease") and condition not in seen:
            seen.add(condition)
            return error(503, "SlowDown")
        return found

    proxy.fault = lose_answers
    run(f"join {save('in.npy', VALUES)} -o {bucket / 'out.npy'}")
    assert (len(seen) > 1, list(bucket.versions())) == (True, ["out.npy"])


@pytest.mark.parametrize(
    ("source", "key", "before"),
    [("in.npy", "in.npy", True), ("in.npy", "in.npy", False), ("in.zarr", "in.zarr/c/1/0", False)],
)
def test_a_source_that_changes_fails_the_job_and_leaves_nothing(bucket, source, key, before):
    bucket.upload(save(source, np.ones((400, 100), "i4"), chunks=(200, 100)))
    data = bucket.get(key)
    around_writing(lambda: bucket.put(key, data[:-1] + b"x"), before)
    result = attempt(f"split {bucket / source} -n 2 -o {bucket / 'out'}")
    assert (result.status, f"{bucket / source} changed while it was read" in result.err) == (
        1,
        True,
    )
    assert not bucket.versions("out")


def test_a_lone_object_does_not_appear_if_its_local_source_changed(bucket):
    bucket.upload(save("old.npy", -VALUES), "out.npy")
    around_writing(lambda: os.utime("in.npy", (0, 0)), before=True)
    line = f"join {save('in.npy', VALUES)} -o {bucket / 'out.npy'} --force"
    assert "changed while it was read" in refused(bucket, line)
