"""A job outlasts a server's bad spell and a slow link, and ends soon where waiting is no use."""

import json
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.engine.commit.bucket import lease
from arraysplit_cli.engine.commit.bucket.destination import BucketDestination
from arraysplit_cli.storage import locate
from arraysplit_cli.storage.remote import clients, retries
from tests.buckets.fixtures import on
from tests.buckets.servers import error
from tests.buckets.test_faults import one_line, striking
from tests.buckets.test_jobs import VALUES, fetched_parts
from tests.support import assert_all_same, assert_same, attempt, load, run, save

pytestmark = on("like-s3")
ONE_ROUND = clients.RETRIES + 1
"""obstore itself makes so many attempts."""


@pytest.fixture
def patient(bucket):
    with mock.patch.object(retries, "PATIENCE_SECONDS", 60):
        yield


def spell(bucket, refusal, count, applies):
    """So many of the requests to which it `applies` get this answer. Return those left."""
    left = [refusal] * count
    bucket.server.fault = lambda request, answer: (
        left.pop() if left and applies(request) else answer()
    )
    return left


@pytest.mark.parametrize(
    ("status", "code", "method", "path"),
    [
        (503, "SlowDown", "PUT", "in-00001"),
        (429, "TooManyRequests", "GET", "in.npy"),
        (500, "InternalError", "LIST", ""),
        (400, "RequestTimeout", "PUT", "in-00001"),
        (409, "OperationAborted", "PUT", "manifest.json"),
        (409, "ConditionalRequestConflict", "PUT", "lease"),
        (503, "SlowDown", "POST", ""),
    ],
)
def test_a_long_spell_is_outlasted(bucket, patient, status, code, method, path):
    source = bucket.upload(save("in.npy", VALUES))
    count = 2 * ONE_ROUND + 1
    left = spell(
        bucket, error(status, code), count, lambda r: r.method == method and path in r.path
    )
    run(f"split {source} -n 2 -o {bucket / 'out'}")
    assert not left
    assert_all_same(fetched_parts(bucket, "out"), np.array_split(VALUES, 2))


def test_a_part_of_an_upload_outlasts_it_too(bucket):
    left = spell(bucket, error(503, "SlowDown"), 15, lambda r: "partNumber=2" in r.query)
    run(f"join {save('in.npy', values := np.arange(2**20 + 9))} -o {bucket / 'out.npy'}")
    assert not left
    assert_same(load(bucket.download("out.npy")), values)


def test_a_server_that_fails_from_the_start_is_not_waited_for(bucket, patient):
    spell(bucket, error(502, "BadGateway"), 1000, lambda request: True)
    assert "keeps answering 502 (BadGateway)" in one_line(f"info {bucket / 'in.npy'}")
    assert len(bucket.server.log) <= 2 * ONE_ROUND


def test_a_missing_feature_is_not_waited_for(bucket, patient):
    spell(bucket, error(501, "NotImplemented"), 1000, lambda r: "if-none-match" in r.headers)
    message = one_line(f"join {save('in.npy', VALUES)} -o {bucket / 'out.npy'}")
    assert "conditional writes (NotImplemented)" in message
    assert len(bucket.server.requests("PUT")) == ONE_ROUND


def test_a_server_that_was_given_up_is_not_waited_for_again(bucket):
    place = locate(bucket.upload(save("in.npy", VALUES)))
    assert place.head()
    spell(bucket, error(503, "SlowDown"), 10**4, lambda request: True)
    for _ in range(2):
        bucket.server.log.clear()
        with pytest.raises(Exception, match="keeps answering 503"):
            place.head()
    assert len(bucket.server.log) == ONE_ROUND


def test_a_write_is_not_repeated_once_the_job_has_lost_its_lease(bucket, patient):
    spell(bucket, error(503, "SlowDown"), ONE_ROUND, lambda request: True)
    with pytest.raises(InterruptedError):
        locate(bucket / "late").write(b"late", mock.Mock(side_effect=[None, InterruptedError]))
    assert not bucket.versions()


def taken_over_at(bucket, applies):
    """Such requests fail, while a rival takes the lease. Return all that the bucket then holds."""
    held = {}

    def fault(request, answer):
        if held or not applies(request):
            return answer()
        failures.append(request)
        if len(failures) == ONE_ROUND:
            (key,) = (key for key in bucket.versions() if key.endswith("/lease"))
            bucket.put(key, json.dumps(json.loads(bucket.get(key)) | {"holder": "rival"}).encode())
            time.sleep(4 * lease.RENEWAL_SECONDS)
            held.update(bucket.versions())
        return error(503, "SlowDown")

    failures, bucket.server.fault = [], fault
    return held


@pytest.mark.parametrize("name", ["claims", "old-tags", "old-manifest", "in.manifest.json"])
def test_nor_is_a_note_or_the_return_of_an_old_manifest(bucket, patient, name):
    line = f"split {save('in.npy', VALUES)} -n 2 -o {bucket / 'out'} --force"
    run(line)
    save("in.npy", VALUES + 300)
    held = taken_over_at(bucket, lambda r: r.method in ("PUT", "COPY") and r.path.endswith(name))
    with mock.patch.object(lease, "PATIENCE_SECONDS", 1):
        assert attempt(f"{line} --cast i1").status == 1
    assert bucket.versions() == held


def test_nor_is_the_deletion_of_the_lease(bucket, patient):
    held = taken_over_at(bucket, lambda r: "delete" in r.query)
    with mock.patch.object(lease, "PATIENCE_SECONDS", 1):
        place = locate(bucket / ".arraysplit-0/lease")
        (own := lease.Lease(place, "out.npy", print)).acquire()
        own.delete()
    assert held and bucket.versions() == held


@pytest.mark.parametrize("key", ["certificates/in.npy", "external_account.npy"])
def test_the_words_of_a_key_are_not_taken_for_the_cause(bucket, patient, key):
    place = locate(bucket.upload(save("in.npy", VALUES), key))
    assert place.head()
    bucket.server.fault = striking(lambda answer: 1 / 0, lambda request: True, ONE_ROUND)
    assert place.head()


def test_what_follows_an_interrupt_does_not_wait_for_the_spell(bucket, patient):
    def interrupt(*arguments):
        spell(bucket, error(503, "SlowDown"), 50 * ONE_ROUND, lambda request: True)
        bucket.server.log.clear()
        raise KeyboardInterrupt

    with mock.patch.object(BucketDestination, "_claim", interrupt):
        assert attempt(f"join {save('in.npy', VALUES)} -o {bucket / 'out.npy'}").status == 130
    assert len(bucket.server.requests("GET", "claims")) <= ONE_ROUND


@pytest.mark.parametrize("kind", ["file", "parts", "chunk"])
def test_sending_may_take_longer_than_a_silence(bucket, kind):
    def slowly(file, count):
        time.sleep(0.7 if count > 2**19 else 0)
        return file.read(count)

    values, bucket.server.receive = np.arange(2**20 + 9 if kind == "parts" else 2**17), slowly
    name, options = ("out.zarr", "--compression none") if kind == "chunk" else ("out.npy", "")
    with mock.patch.object(clients, "SILENCE_SECONDS", 0.5):
        run(f"join {save('in.npy', values)} -o {bucket / name} {options}")
    assert_same(load(bucket.download(name)), values)


def test_an_upload_that_is_never_answered_ends(bucket):
    def hang(request, answer):
        is_over.wait(20 if request.method == "PUT" and request.path.endswith("out.npy") else 0)
        return error(500, "TooLate") if is_over.is_set() else answer()

    is_over, bucket.server.fault = threading.Event(), hang
    with mock.patch.multiple(clients, SILENCE_SECONDS=0.2, SLOWEST_RATE=2**24):
        message = one_line(f"join {save('in.npy', np.arange(2**15))} -o {bucket / 'out.npy'}")
    is_over.set()
    assert "keeps falling silent" in message


@pytest.mark.heavy
def test_ctrl_c_does_not_wait_for_the_spell_to_end(bucket):
    began, waiting = [], threading.Event()

    def fault(request, answer):
        if began or (request.method == "PUT" and request.path.endswith("out.npy")):
            began.append(request)
            if request.path.endswith("/lease"):
                waiting.set()
            return error(503, "SlowDown")
        return answer()

    bucket.server.fault = fault
    line = ["join", save("in.npy", VALUES), "-o", bucket / "out.npy"]
    with subprocess.Popen([sys.executable, "-m", "arraysplit_cli", *line]) as job:
        assert waiting.wait(60)
        job.send_signal(signal.SIGINT)
        assert job.wait(60) in (130, -signal.SIGINT)
