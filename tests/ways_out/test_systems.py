"""Ways out of what an interrupted job, a full disk or a cluster has put in the way."""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import zarr

from arraysplit_cli.engine.commit.folder.share import FolderShare
from arraysplit_cli.engine.commit.folder.staging import Staging
from arraysplit_cli.engine.copy.transfer import Transfer
from tests.backends.stand_in import CUDARuntimeError, StandIn
from tests.buckets.servers import error
from tests.buckets.test_promises import denying
from tests.engine.victim import in_stages
from tests.support import (
    assert_all_same,
    assert_same,
    attempt,
    load,
    numbered,
    parts_of,
    refused,
    run,
    spawn,
)
from tests.ways_out.inputs import BOTTOM, DATA, TOP, make
from tests.ways_out.test_ways_out import follow

SPLIT = "split in.npy -n 2 -o out"


def assert_leads_to_the_parts(line, said, change):
    assert_all_same(parts_of(run(follow(line, said, change)[0], "--json")), [TOP, BOTTOM])


def interrupt(line, owner, method):
    make("in.npy")
    with mock.patch.object(owner, method, side_effect=KeyboardInterrupt):
        assert attempt(line).status == 130


@pytest.mark.parametrize("change", ["--resume => --force", "--force"])
def test_a_journal_that_cannot_be_read(change):
    interrupt(SPLIT, Staging, "publish")
    (journal,) = Path("out").glob(".*/journal")
    journal.write_text(journal.read_text().replace('"grids"', '"?"'))
    assert_leads_to_the_parts(f"{SPLIT} --resume", "is damaged", change)


def test_a_whole_run_is_finished_without_shares():
    interrupt(SPLIT, Staging, "publish")
    assert_leads_to_the_parts(f"{SPLIT} --task 0/2", "without --task", "--task 0/2 => --resume")


@pytest.mark.parametrize("change", ["--task 0/1", "--force"])
def test_shares_that_are_done_but_not_published(change):
    interrupt(f"{SPLIT} --task 0/1", FolderShare, "become_publisher")
    assert_leads_to_the_parts(SPLIT, "not yet published", change)


def test_a_missing_share():
    run(f"split {make('in.npy')} -n 2 -o out --task 0/2")
    assert_leads_to_the_parts(SPLIT, "as in --task 1/2", "--task 1/2")


def test_a_disk_without_room_for_the_intermediate():
    def usage(path, real=shutil.disk_usage):
        return real(path)._replace(free=1) if "small" in Path(path).parts else real(path)

    line = "split in.zarr -n 2 --chunks 4,1 --temp-dir small"
    with in_stages(2), mock.patch("shutil.disk_usage", usage):
        assert_leads_to_the_parts(line, "Give another --temp-dir", "small => large")


def test_a_check_in_stages_of_parts_in_a_folder_that_cannot_be_written():
    def makedirs(path, *arguments, real=os.makedirs, **keywords):
        if "scratch" not in Path(path).parts:
            raise PermissionError(13, "Permission denied")
        real(path, *arguments, **keywords)

    run(f"split {make('in.zarr')} -n 2 -o out")
    with in_stages(2), mock.patch("os.makedirs", makedirs):
        changed, _ = follow("verify out", "cannot hold one", "--temp-dir scratch")
        assert run(changed, "--json").json["ok"]


def test_a_job_whose_threads_run_out_of_memory():
    with mock.patch.object(Transfer, "run", side_effect=MemoryError):
        changed, _ = follow(SPLIT, "out of memory", "--jobs 1 --max-memory 200MB")
    assert_all_same(parts_of(run(changed, "--json")), [TOP, BOTTOM])


def test_a_job_that_needs_stages_runs_on_a_cluster_in_place_of_shares():
    maps = zarr.create_array("maps.zarr", shape=(400, 256, 256), chunks=(1, 256, 256), dtype="f8")
    maps[7], maps[-1] = numbered(256, 256), -1
    line = "split maps.zarr -a 1 -n 2 --chunks -1,32,32 --max-memory 200MiB -o out"
    assert "use --scheduler in its place" in spawn(f"{line} --task 0/2").err
    result = spawn(f"{line} --scheduler local -j 1 --json")
    assert result.json["stages"] > 1
    for path, rows in zip(
        sorted(Path("out").glob("*.zarr")), (slice(128), slice(128, None)), strict=True
    ):
        assert np.array_equal(zarr.open_array(path)[...], maps[:, rows])


@pytest.mark.parametrize(
    ("call", "status", "said", "change"),
    [
        ("malloc", 2, "out of device or pinned memory", "--jobs 1 --max-memory 9GB"),
        ("hostAlloc", 2, "out of device or pinned memory", "--device 1"),
        ("synchronize", 700, "Check the card", "--backend gpu => --backend cpu"),
    ],
)
def test_a_card_that_fails(monkeypatch, call, status, said, change):
    monkeypatch.setitem(sys.modules, "cupy", cupy := StandIn(devices=2))
    cupy.runtime.fail(call, CUDARuntimeError(status), 0)
    changed, _ = follow("split in.npy -n 2 -a 1 --backend gpu", said, change)
    assert_all_same(parts_of(run(changed, "--json")), np.split(DATA, 2, axis=1))


def test_a_machine_without_a_card(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", StandIn(devices=0))
    change = "--backend gpu => --backend cpu"
    assert_leads_to_the_parts(f"{SPLIT} --backend gpu", "no CUDA device", change)


def test_a_url_that_lost_a_slash_makes_no_local_folder(bucket):
    line = f"join {make('in.npy')} -o {Path(bucket / 'out.npy')}"
    assert "as in s3://" in refused(line, status=2)
    run(line.replace("s3:/", "s3://"))
    assert_same(load(bucket.download("out.npy")), DATA)


def test_the_endpoint_is_a_variable(bucket):
    line = f"split {bucket.upload(make('in.npy'))} -n 2 -o out"
    option = f"--endpoint-url {os.environ['AWS_ENDPOINT_URL']}"
    assert_leads_to_the_parts(f"{line} {option}", "variable AWS_ENDPOINT_URL", f"{option} =>")


def test_a_local_cluster_that_does_not_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    line = f"{SPLIT} --scheduler local"
    assert_leads_to_the_parts(line, "Leave out --scheduler", "--scheduler local =>")


def interrupted_in(bucket):
    """Return the line of a job that was interrupted there, and the key of its lease."""
    line = f"join {make('in.npy')} -o {bucket / 'out.npy'}"
    with mock.patch("arraysplit_cli.engine.commit.bucket.outputs.Upload.finish") as finish:
        finish.side_effect = KeyboardInterrupt
        assert attempt(line).status == 130
    (lease,) = (key for key in bucket.versions() if key.endswith("/lease"))
    return line, lease


def test_a_damaged_lease(bucket):
    line, lease = interrupted_in(bucket)
    bucket.put(lease, b"{")
    changed, _ = follow(line, f"{bucket / lease} is damaged. Delete it", "--force")
    bucket.delete(lease)
    run(changed)
    assert list(bucket.versions()) == ["out.npy"]
    assert_same(load(bucket.download("out.npy")), DATA)


def test_a_lease_whose_terms_are_damaged(bucket):
    line, lease = interrupted_in(bucket)
    bucket.put(lease, Path(bucket.download(lease)).read_bytes().replace(b'"grids"', b'"grits"'))
    run(follow(f"{line} --resume", "is damaged: it lacks 'grids'. Start again", "--force")[0])
    assert list(bucket.versions()) == ["out.npy"]
    assert_same(load(bucket.download("out.npy")), DATA)


@pytest.mark.parametrize(
    ("denies_signed", "option", "said", "change"),
    [
        (True, "", "give --anonymous", "--anonymous"),
        (False, "--anonymous", "Leave out --anonymous", "--anonymous =>"),
    ],
)
def test_a_bucket_that_denies_access(bucket, proxy, denies_signed, option, said, change):
    def fault(request, answer):
        is_denied = ("authorization" in request.headers) == denies_signed
        return error(403, "AccessDenied") if is_denied else answer()

    source, proxy.fault = bucket.upload(make("in.npy")), fault
    bucket.client.put_object_acl(Bucket=bucket.name, Key="in.npy", ACL="public-read")
    assert_leads_to_the_parts(f"split {source} -n 2 -o out {option}", said, change)


def test_anonymous_is_not_suggested_where_it_cannot_help(bucket, proxy, web):
    web.fault = lambda request, answer: error(403, "AccessDenied")
    with denying(proxy, "out.npy"):
        for line in (f"info {web.url}/in.npy", f"join {make('in.npy')} -o {bucket / 'out.npy'}"):
            message = attempt(line).err
            assert "access is denied" in message and "--anonymous" not in message
