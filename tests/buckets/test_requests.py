"""How many requests and bytes a job takes, and that they overlap. Nothing here is timed."""

import os
import threading
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.storage.local import LocalFile
from tests.buckets.fixtures import on_real_servers
from tests.engine.test_memory import measured
from tests.support import assert_same, load, numbered, quick_only, run, save

WIDE = numbered(64, 2**15)
"""It has 8 MiB, in rows of 128 KiB."""


def test_the_server_copies_chunks_within_a_bucket(bucket, proxy):
    source = bucket.upload(save("in.zarr", values := numbered(40, 8), chunks=(5, 8)))
    run(f"split {source} -n 2 -o {bucket / 'parts'}")
    assert len(proxy.requests("COPY")) == 8
    assert not proxy.requests("GET", "/c/") + proxy.requests("PUT", "/c/")
    assert_same(load(bucket.download("parts/in-00001.zarr")), values[20:])


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        ("in.npy", {}),
        ("in.h5", {"chunks": (2, 2**12)}),
        ("in.zarr", {"chunks": (2, 2**12), "shards": (64, 2**15), "compressors": None}),
    ],
)
def test_only_the_selection_is_fetched_and_neighbours_share_requests(web, name, storage):
    url = f"{web.url}/{save(name, WIDE, **storage)}"
    run(f"join {url} --slice 20:28 -o rows.npy")
    assert_same(np.load("rows.npy"), WIDE[20:28])
    assert len(web.requests("GET", "in.(npy|h5|zarr/c)")) <= 8
    assert web.bytes_sent() < 1.5 * WIDE[20:28].nbytes


def test_a_narrow_column_skips_the_wide_gaps(web):
    run(f"join {web.url}/{save('in.npy', WIDE)} --slice 1=5:9 -o columns.npy")
    assert_same(np.load("columns.npy"), WIDE[:, 5:9])
    assert web.bytes_sent() < 2**17


def in_company(count, applies):
    """Hold the first requests back until so many are in flight."""
    barrier, met = threading.Barrier(count, timeout=20), threading.Event()

    def hold(request, answer):
        if applies(request) and not met.is_set():
            try:
                barrier.wait()
                met.set()
            finally:
                barrier.abort()
        return answer()

    def tolerant(request, answer):
        try:
            return hold(request, answer)
        except threading.BrokenBarrierError:
            return answer()

    return tolerant, met


@pytest.mark.parametrize("name", ["in.h5", "in.zarr"])
def test_one_thread_keeps_many_chunks_in_flight(web, name):
    # HDF5's chunks must lie far apart, or they would share requests.
    values = WIDE if name == "in.h5" else WIDE[:32, : 2**11]
    url = f"{web.url}/{save(name, values, chunks=(1, 2**10))}"

    def is_chunk(request):
        start, _, last = request.headers.get("range", "bytes=0-0")[6:].partition("-")
        return "/c/" in request.path or int(last) - int(start) == 4095

    web.fault, met = in_company(16, is_chunk)
    run(f"join {url} --slice 1=:1000 -j 1 -o out.npy")
    assert met.is_set()
    assert_same(np.load("out.npy"), values[:, :1000])


@pytest.mark.parametrize("format", quick_only(["npy", "zarr"], "npy"))
def test_one_thread_keeps_many_small_outputs_in_flight(bucket, proxy, format):
    proxy.fault, met = in_company(16, lambda r: r.method == "PUT" and "/in-" in r.path)
    rule = "-n 16" if format == "npy" else "-n 1 --chunks 1"
    run(f"split {save('in.npy', numbered(16))} {rule} -f {format} -j 1 -o {bucket / 'out'}")
    assert met.is_set()


@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_many_small_parts_are_asked_for_together_and_once(web, suffix):
    values = numbered(32, 3)
    run(f"split {save(f'in{suffix}', values)} --size 1 -o parts")
    web.fault, met = in_company(16, lambda request: "/in-0" in request.path)
    run(f"verify {web.url}/parts/in.manifest.json --structure-only")
    assert met.is_set()
    asked = Counter(request.path for request in web.requests("GET", r"/in-0.*(npy|json|/c/)"))
    assert set(asked.values()) == {1}


@pytest.mark.heavy
def test_small_files_are_read_together_and_checked_together(bucket, proxy):
    values = numbered(32, 3)
    run(f"split {save('in.npy', values)} --size 1 -o parts")
    proxy.fault, met = in_company(16, lambda request: request.method == "HEAD")
    run(f"join {bucket.upload('parts')} -o {bucket / 'out.npy'}")
    assert met.is_set()
    assert [len(proxy.requests(method, "/in-0")) for method in ("GET", "HEAD")] == [32, 32]
    assert_same(np.load(bucket.download("out.npy")), values)


@on_real_servers
def test_requests_and_uploads_stay_under_the_cap(bucket):
    values = np.random.default_rng(0).integers(0, 256, (6144, 2**16), "u1")
    save("in.npy", values)
    for line in (
        "split in.npy -n 3 -a 1 -o B/columns",
        "join B/columns -o B/whole.zarr --chunks 64,16384 --compression none",
        "split B/whole.zarr -n 2 -f hdf5 --chunks 100,8192 -o B/halves",
        "join B/halves -o B/again.npy",
    ):
        line = line.replace("B/", f"{bucket.url}/")
        assert measured(f"{line} --max-memory 200MiB")[1] <= 200 * 2**20, line
    assert_same(np.load(bucket.download("again.npy")), values)


def test_an_output_in_order_is_streamed_past_the_disk(bucket):
    values, spooled = np.tile(WIDE, (3, 1)), []

    def write(file, data, offset, write=LocalFile.write):
        spooled.append(len(data))
        write(file, data, offset)

    with mock.patch.object(LocalFile, "write", write):
        run(f"join {save('in.npy', values)} -j 1 -o {bucket / 'out.npy'}")
    assert sum(spooled) < 1000
    assert_same(np.load(bucket.download("out.npy")), values)


@pytest.mark.heavy
def test_more_outputs_at_once_than_the_memory_can_stream(bucket):
    values = np.tile(WIDE, (2, 2))[:-1]
    values = np.hstack([values, values[:, :9000]])
    with mock.patch("arraysplit_cli.storage.remote.upload._USUAL_ROOM", 0):
        run(f"split {save('in.npy', values)} -a 1 -n 4 -o {bucket / 'out'} --temp-dir spool")
    folder = bucket.download("out")
    assert_same(np.hstack([np.load(f"{folder}/in-0000{n}.npy") for n in range(4)]), values)
    assert os.listdir("spool") == []
