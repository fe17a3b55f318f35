"""--scheduler, with a real scheduler and worker processes on 127.0.0.1."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security

from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.copy.transfer import Transfer
from arraysplit_cli.engine.executors import dask as cluster
from arraysplit_cli.engine.executors.dask import Cluster
from arraysplit_cli.engine.executors.local_cluster import local_cluster
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.ranges import Ranges
from tests.engine.spread import SPLITS, VALUES, assert_as_local, make_sources, until
from tests.engine.victim import InstantSync, in_stages
from tests.support import (
    COMMAND,
    assert_same,
    attempt,
    load,
    refused,
    run,
    save,
    slabs_of,
    snapshot,
    spawn,
)

LINE = SPLITS["npy"]


@contextmanager
def started(workers):
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=50,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with started(2) as client:
        yield client


def wait_for_both(client):
    """`wait_for_workers` has no deadline, and in older Dask it may still count a dead worker."""
    until(lambda: len(client.nthreads()) == 2)


@pytest.fixture
def on(client, in_own_folder):
    """The option. A real sync would wait for whatever else this machine writes."""
    wait_for_both(client)
    code = "import arraysplit_cli.engine.commit.output_files as o; o.sync_file_system = len"
    client.run(exec, code, {})
    yield f"--scheduler {client.scheduler.address}"
    # A killed worker starts again in this folder, and Python 3.13.0 cannot import once it is gone.
    wait_for_both(client)
    client.run(os.chdir, "/")


@pytest.fixture(autouse=True)
def sources(in_own_folder):
    make_sources()
    with slabs_of(512):
        yield


@contextmanager
def patched(client, target, replacement, workers=None):
    """`replacement` is the source of a function `new`, which may call `real`."""
    start = f"""
import os, pkgutil, sys
from unittest import mock
real = pkgutil.resolve_name({target!r})
{replacement}
sys.patch = mock.patch({target!r}, new)
sys.patch.start()
"""
    client.run(exec, start, {}, workers=workers)
    try:
        yield
    finally:
        client.run(exec, "import sys; hasattr(sys, 'patch') and sys.patch.stop()", {})


def no_values_on_the_client():
    return mock.patch.object(Transfer, "run", side_effect=AssertionError)


@pytest.mark.parametrize("job", SPLITS)
def test_a_split_equals_a_local_run(on, job):
    with slabs_of(2**16 if job == "netcdf" else 512):
        with no_values_on_the_client():
            report = run(f"{SPLITS[job]} -o out {on} --json").json
        assert_as_local(SPLITS[job])
    assert report["workers"] == 2
    assert sum(report["routes"].values()) == report["bytes"]


def test_join_and_pad_by_way_of_a_scheduler_file(client, on):
    Path("dask.json").write_text(json.dumps({"address": client.scheduler.address}))
    with no_values_on_the_client():
        run("join in.npy in.zarr -o j.h5 --chunks 7,9 --scheduler dask.json")
        run(f"pad in.h5 --width 9 --mode maximum -o p.npy {on}")
        assert (
            "Nothing to do" in run(f"pad in.h5 --width 9 --mode maximum -o p.npy {on} --resume").err
        )
    assert_same(load("j.h5"), np.vstack([VALUES] * 2))
    assert_same(load("p.npy"), np.pad(VALUES, 9, "maximum"))


@pytest.mark.parametrize("options", ["-f zarr --temp-dir scratch", "-f hdf5 --checksum"])
def test_the_workers_run_the_stages(on, options):
    line = f"split in.h5 -n 2 --chunks -1,4 {options}"
    with in_stages(3), no_values_on_the_client():
        assert run(f"{line} -o out {on} --json").json["stages"] == 3
    assert_as_local(line)


def test_the_workers_check_what_a_join_keeps_once(on):
    np.savez("a.npz", rows=VALUES, scale=np.float32(1))
    np.savez("b.npz", rows=VALUES, scale=np.float32(2))
    with no_values_on_the_client():
        assert "a.npz and b.npz differ in scale" in refused(f"join a.npz b.npz -o j.npz {on}")


@pytest.mark.parametrize("job", ["sharded zarr", "chunked hdf5"])
def test_a_worker_is_killed_midway(client, on, job):
    dying = f"""
def new(*arguments):
    real(*arguments)
    try:
        os.mkdir({os.path.abspath("killed")!r})
    except FileExistsError:
        return
    os.kill(os.getpid(), 9)
"""
    with patched(client, "arraysplit_cli.formats.chunked.CodedArray.write_counting", dying):
        run(f"{SPLITS[job]} -o out {on}")
        wait_for_both(client)
    assert os.path.exists("killed")
    assert_as_local(SPLITS[job])


@contextmanager
def zombies(action):
    """Keeps each batch that writes, to be run again here. Calls `action` once all are done."""
    kept, real = [], Cluster.map

    def map(self, work, workload, wanted, threads, show, finished, *rest):
        def keep(units):
            kept.append(lambda: work(Ranges.of(units), 1, lambda nbytes: None, lambda units: None))
            finished(units)

        yield from real(self, work, workload, wanted, threads, show, keep, *rest)
        action(kept)

    with (
        mock.patch.object(Cluster, "map", map),
        mock.patch("arraysplit_cli.engine.commit.output_files.sync_file_system"),
    ):
        yield kept


@pytest.mark.parametrize("source", ["in.npy", "in.zarr", "in.h5"])
def test_a_first_attempt_that_is_still_running_does_no_harm(on, source):
    line = f"split {source} -n 5 -a 1"
    with zombies(lambda batches: [batch() for batch in batches]) as earlier:
        run(f"{line} -o out {on}")

    def wake_the_earlier(batches):
        for batch in earlier:
            with pytest.raises(Refusal):
                batch()

    wake_the_earlier(None)
    assert_as_local(line)
    # Parts of the same shapes, staged by a later run for the same manifest.
    other = f"{line} --name other-{{index}} --force"
    with zombies(wake_the_earlier):
        run(f"{other} -o out {on}")
    assert_as_local(other)


@pytest.mark.parametrize(("job", "here"), [("npy", False), ("npy", True), ("npz", False)])
def test_an_interrupted_job_resumes_on_the_cluster_or_off_it(on, job, here):
    real = journal.Journal.record

    def record(self, entry):
        real(self, entry)
        raise KeyboardInterrupt

    with (
        mock.patch.multiple(journal, CHECKPOINT_SECONDS=0, BackgroundSync=InstantSync),
        mock.patch.object(journal.Journal, "record", record),
    ):
        assert attempt(f"{SPLITS[job]} -o out {on}").status == 130
    report = run(f"{SPLITS[job]} -o out --resume --json {'' if here else on}").json
    assert report["resumed"]
    assert 0 < sum(report["routes"].values()) < VALUES.nbytes
    assert_as_local(SPLITS[job])


def test_a_batch_whose_sync_fails_is_not_counted(client, on):
    failing = "def new(path): raise OSError(5, 'Input/output error')"
    with patched(client, "arraysplit_cli.engine.commit.output_files.sync_file_system", failing):
        assert "Input/output error" in refused(f"{LINE} {on}")


def test_a_corrupt_chunk_is_named_with_its_worker(on):
    save("bad.zarr", VALUES, chunks=(5, 48))
    Path("bad.zarr/c/2/0").write_bytes(b"junk")
    message = refused(f"split bad.zarr -n 2 -f npy {on}")
    assert "bad.zarr/c/2/0" in message
    assert "the worker tcp://127.0.0.1" in message


def test_the_memory_cap_is_each_workers(client, on):
    with patched(
        client,
        "arraysplit_cli.engine.executors.dask_worker.resident_memory",
        "def new(): return 2**30",
    ):
        assert "1.0 GiB of memory on each worker" in refused(f"{LINE} {on} --max-memory 900MB")
        memory = run(f"{LINE} {on} --json").json["memory"]
    assert 2**30 < memory["estimate"] <= memory["cap"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("paths", ["/proc/self/cwd/in.npy -o out", "in.npy -o /proc/self/cwd/out"])
def test_a_worker_that_cannot_see_the_files(client, on, paths):
    client.run(
        exec, "import arraysplit_cli.engine.executors.dask_worker as w; w._PATIENCE_SECONDS = 0", {}
    )
    os.utime("in.npy", (0, 0))  # A worker that was restarted lives beside another test's in.npy.
    message = refused(f"split {paths} -n 2 {on}")
    assert "/proc/self/cwd/" in message
    assert "Every worker needs the sources and the output's folder" in message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return '0.0.1'", "it has arraysplit 0.0.1"),
        ("raise ImportError", "cannot load arraysplit"),
    ],
)
def test_one_worker_without_this_version(client, on, body, message):
    odd = min(client.nthreads())
    with patched(client, "importlib.metadata.version", f"def new(name): {body}", [odd]):
        error = refused(f"{LINE} {on}")
    assert odd in error
    assert message in error


def test_a_scheduler_that_cannot_be_reached():
    with socket.socket() as closed, mock.patch.object(cluster, "CONNECT_SECONDS", 0.3):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach the scheduler {address}" in refused(f"{LINE} --scheduler {address}")
    assert "no scheduler file dask.json" in refused(f"{LINE} --scheduler dask.json")
    assert "is no scheduler file" in refused(f"{LINE} --scheduler in.npy")


def test_a_scheduler_without_workers_is_waited_for_until_it_goes(on):
    with (
        started(0) as empty,
        subprocess.Popen(
            [*COMMAND, *LINE.split(), "--scheduler", empty.scheduler.address],
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        assert "has no workers" in process.stderr.readline()
        empty.cluster.close()
        assert "lost the scheduler" in process.communicate(timeout=120)[1]
    assert process.returncode == 1
    run(f"{LINE} --resume {on}")
    assert_as_local(LINE, "in-parts")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_a_local_cluster_keeps_to_loopback_and_ends_with_its_client(ending):
    os.mkdir("scratch")
    command = [*COMMAND, *LINE.split(), "-o", "out", "--scheduler", "local", "-j", "1"]
    environment = os.environ | {"TMPDIR": os.path.abspath("scratch")}
    family, addresses = set(), set()

    def watch():
        with suppress(psutil.Error):
            for member in psutil.Process(process.pid).children(recursive=True):
                family.add(member)
                addresses.update(c.laddr.ip for c in member.net_connections())
        return process.poll() is not None or (ending and addresses)

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        until(watch)
        if ending:
            process.send_signal(ending)
        error = process.communicate(timeout=120)[1]
    until(lambda: not any(map(is_alive, family)))
    assert addresses == {"127.0.0.1"}
    assert not os.listdir("scratch")
    assert process.returncode == {None: 0, signal.SIGINT: 130, signal.SIGKILL: -9}[ending]
    assert error.strip().count("\n") == 0
    if not ending:
        assert_as_local(LINE)


def is_greeted(port, security):
    """Whether Dask, which speaks first, says a word to a client with these keys."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if security:
        context = security.get_connection_args("client")["ssl_context"]
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(("127.0.0.1", port), timeout=60) as plain,
        context.wrap_socket(plain) as secure,
    ):
        return bool(secure.recv(1))
    return False


def test_every_port_of_a_local_cluster_asks_for_a_key_that_only_its_client_has():
    os.mkdir("scratch")
    others = set(psutil.Process().children(recursive=True))
    with mock.patch("tempfile.tempdir", os.path.abspath("scratch")), local_cluster(1) as (_, keys):
        family = set(psutil.Process().children(recursive=True)) - others
        ports = [c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"]
        assert [ip for ip, _ in ports] == ["127.0.0.1"] * 3  # The scheduler, nanny and worker.
        for _, port in ports:
            assert is_greeted(port, Security(**keys))
            assert not is_greeted(port, Security.temporary())
            assert not is_greeted(port, None)
        shown = [str((p.cmdline(), p.environ())).encode() for p in family]
        shown += filter(None, snapshot("scratch").values())
        secret = keys["tls_client_key"].splitlines()[5].encode()
        assert not any(secret in text for text in shown)
        assert [p.stat().st_mode & 0o777 for p in Path("scratch").iterdir()] == [0o700]


def test_a_local_cluster_names_the_library_that_it_lacks():
    with mock.patch.dict(sys.modules, cryptography=None):
        assert "pip install cryptography" in refused(f"{LINE} --scheduler local")


def test_a_local_run_does_not_import_dask():
    result = spawn(LINE, command=[sys.executable, "-Ximporttime", "-m", "arraysplit_cli"])
    assert result.status == 0
    assert "dask" not in result.err
    assert "distributed" not in result.err


def test_a_pad_keeps_its_byte_order_on_the_workers(on):
    np.save("big.npy", values := np.arange(6, dtype=">i2"))
    run(f"pad big.npy --width 2 --value 7 -o padded.npy {on}")
    assert_same(np.load("padded.npy"), np.pad(values, 2, constant_values=7))
