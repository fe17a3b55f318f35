"""Shares and Dask workers that have nothing in common but the bucket."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import numpy as np
import pytest

from tests.buckets.fixtures import on_every_service
from tests.buckets.test_jobs import VALUES, fetched_parts
from tests.buckets.test_promises import THIRDS, refused
from tests.engine.victim import in_stages
from tests.support import (
    COMMAND,
    assert_all_same,
    assert_same,
    load,
    quick_only,
    run,
    save,
    slabs_of,
)


def on_own_machine(number, line):
    os.makedirs(folder := f"machine-{number}", exist_ok=True)
    with chdir(folder), slabs_of(240):
        return run(f"{line} --temp-dir temp --json --task {number}/3").json


@on_every_service
@pytest.mark.parametrize("format", quick_only(["hdf5", "zarr --chunks 5,24"], "hdf5"))
def test_shares_take_turns_and_the_last_publishes(bucket, format):
    line = f"split {bucket.upload(save('in.npy', VALUES))} -n 3 -f {format} -o {bucket / 'out'}"
    assert on_own_machine(2, line)["share"]["missing"] == [0, 1]
    assert "shares 0-1 of 3 are missing" in refused(bucket, f"verify {bucket / 'out'}")
    assert "shares 0-1 of 3 are missing" in refused(bucket, f"{line} --resume")
    assert "begun with --task K/3" in refused(bucket, f"{line} --task 0/2 --force")
    assert not on_own_machine(2, line)["share"]["written"]
    assert on_own_machine(0, line)["status"] == "share done"
    bucket.delete("out/in-00000")
    last = on_own_machine(1, line)
    assert (last["status"], "in-00000" in last["warnings"][0]) == ("done", True)
    assert_all_same(fetched_parts(bucket, "out"), THIRDS)
    assert on_own_machine(0, line)["status"] == "already complete"
    assert len(bucket.names("out")) == 4


@pytest.mark.heavy
@on_every_service
def test_shares_that_start_at_once_replace_a_split(bucket):
    line = f"split {bucket.upload(save('in.npy', VALUES))} -o {bucket / 'out'} --force"
    run(f"{line} -n 5")

    def share(number):
        command = [*COMMAND, *line.split(), "-n", "3", "--task", f"{number % 3}/3"]
        return subprocess.run(command, capture_output=True, text=True)

    with ThreadPoolExecutor(4) as threads:  # One share has a twin.
        results = list(threads.map(share, range(4)))
    assert [result.returncode for result in results] == [0] * 4, [r.stderr for r in results]
    assert_all_same(fetched_parts(bucket, "out"), THIRDS)
    run(f"verify {bucket / 'out'}")


@pytest.mark.heavy
@on_every_service
def test_dask_rechunks_through_a_bucket(bucket):
    source = bucket.upload(save("in.zarr", VALUES, chunks=(6, 24)))
    line = f"split {source} -a 1 -n 2 --chunks 30,6 --checksum -o {bucket / 'out'} --json"
    with in_stages(2):
        report = run(f"{line} --temp-dir {bucket / 'temp'} --scheduler local -j 2").json
    assert (report["stages"], report["workers"]) == (2, 2)
    assert_all_same(fetched_parts(bucket, "out"), np.array_split(VALUES, 2, 1))
    assert not bucket.versions("temp")


@pytest.mark.heavy
def test_dask_uploads_whole_objects_from_a_signed_address(bucket, web):
    web.fault = lambda request, answer: answer()._replace(
        **({} if request.query else {"status": 403})
    )
    run(f"join {web.url}/{save('in.npy', VALUES)}?sig=1 -o {bucket / 'out.h5'} --scheduler local")
    assert_same(load(bucket.download("out.h5")), VALUES)
