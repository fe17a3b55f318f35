"""--force in a bucket: an old output goes only as its successor comes, and then goes wholly."""

from unittest import mock

import numpy as np
import pytest

from tests.buckets.fixtures import on
from tests.buckets.servers import error
from tests.buckets.test_promises import denying
from tests.support import assert_same, attempt, load, numbered, run, save, slabs_of

OLD = numbered(12, 4)
NEW = np.where(OLD % 8 < 4, -OLD, 0) * (OLD < 9)
"""Most of its chunks are all zeros, and so are not stored."""


def fetched(bucket, key):
    run(f"join {bucket / key} -o fetched.npy --force")
    return load("fetched.npy")


@pytest.mark.parametrize("format", ["npy", "zarr --chunks 1,4"])
def test_old_parts_stay_until_their_successors_are_begun(bucket, proxy, format):
    line, suffix = f"split in.npy -f {format} -o {bucket / 'out'} -j 1", format.split()[0]
    save("in.npy", OLD), run(f"{line} -n 12")
    save("in.npy", NEW)
    with denying(proxy, "in-00000"), slabs_of(16):
        assert attempt(f"{line} -n 3 --force").status == 1
    assert_same(fetched(bucket, f"out/in-00011.{suffix}"), OLD[11:])
    if suffix == "zarr":
        assert_same(fetched(bucket, "out/in-00002.zarr"), OLD[2:3])
    run(f"{line} -n 3 --force --resume")
    assert bucket.names("out") == [*(f"in-0000{n}.{suffix}" for n in range(3)), "in.manifest.json"]
    assert_same(fetched(bucket, "out"), NEW)


def test_a_job_that_is_refused_midway_leaves_what_it_had_not_reached(bucket):
    line = f"split in.npy -n 3 -o {bucket / 'out'} -j 1 --force"
    save("in.npy", OLD), run(line)
    save("in.npy", np.where(OLD < 40, -OLD, 300))
    with slabs_of(16):
        assert "int8 cannot hold" in attempt(f"{line} --cast i1").err
    assert bucket.names("out") == ["in-00002.npy", "in.manifest.json"]
    assert_same(fetched(bucket, "out/in-00002.npy"), OLD[8:])
    assert "2 parts of 3 missing" in attempt(f"join {bucket / 'out'} -o back.npy").err
    assert "Use --force" in attempt(line.removesuffix("--force")).err


def test_a_job_that_is_refused_at_once_leaves_the_old_split_whole(bucket, proxy):
    line = f"split in.npy -n 3 --shuffle -o {bucket / 'out'} --force"
    save("in.npy", OLD), run(line)
    before = bucket.versions()
    save("in.npy", OLD + 300)
    assert "int8 cannot hold" in attempt(f"{line} --cast i1").err
    assert bucket.versions().keys() == before.keys()
    assert_same(fetched(bucket, "out"), OLD)
    proxy.log.clear()
    run(line)
    assert proxy.log.index(next(e for e in proxy.log if "delete" in e[0].query)) < min(
        n
        for n, (request, _) in enumerate(proxy.log)
        if request.method == "PUT" and "in-0" in request.path
    )


@pytest.mark.parametrize("options", [[""], ["--task 0/2", "--task 1/2"]])
def test_no_old_chunk_survives_a_deletion_that_reports_an_absent_key(
    bucket, proxy, monkeypatch, options
):
    line = f"split in.npy -n 1 --names all -f zarr --chunks 1,1 -o {bucket / 'out'} --force"
    save("in.npy", OLD), run(line)
    save("in.npy", NEW)
    monkeypatch.setenv("AWS_DISABLE_BULK_DELETE", "true")

    def fault(request, answer):
        found = answer()
        is_lost = request.method == "DELETE" and request.path.endswith("/c/0/0")
        return error(404, "NoSuchKey") if is_lost else found

    with mock.patch.object(proxy, "fault", fault):
        for more in options:
            run(f"{line} {more}")
    assert len(bucket.versions("out/all.zarr/c/")) == np.count_nonzero(NEW)
    assert_same(fetched(bucket, "out/all.zarr"), NEW)


def test_a_sidecar_is_replaced_and_a_list_in_the_bucket_is_spared(bucket):
    line = f"split {save('in.npy', OLD)} -n 2 -o {bucket / 'out'} --force"
    run(f"{line} --slice ::-1 --shuffle")
    run(f"{line} --shuffle")
    assert list(bucket.versions("out/in.sidecar/")) == ["out/in.sidecar/rows.npy"]
    assert_same(fetched(bucket, "out"), OLD)
    assert "would replace" in attempt(f"{line} --take {bucket / 'out/in.sidecar/rows.npy'}").err
    run(line)
    assert bucket.names("out") == ["in-00000.npy", "in-00001.npy", "in.manifest.json"]


@pytest.mark.heavy
@on("like-s3")
@pytest.mark.parametrize("options", ["--chunks 1,2", "--overlap 1 --chunks 1,2 --shards 2,4"])
def test_under_dask_an_old_store_stays_until_a_batch_for_it_begins(bucket, options):
    line = f"split in.npy -n 4 -f zarr {options} -o {bucket / 'out'} --force"
    save("in.npy", OLD), run(line)
    last = bucket.versions("out/in-00003.zarr")
    save("in.npy", NEW)
    with slabs_of(16):
        with denying(bucket.server, "in-00000"):
            assert attempt(f"{line} --scheduler local -j 1").status == 1
        assert bucket.versions("out/in-00003.zarr") == last
        run(f"{line} --scheduler local -j 2 --resume")
    run(f"verify {bucket / 'out'}")
    assert_same(fetched(bucket, "out"), NEW)
