"""Bad networks and servers end in the right values or in one clear line. No secret is shown."""

import gzip
import os
import sys
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import zarr

from arraysplit_cli.storage.remote import clients
from tests.buckets import servers, services
from tests.buckets.fixtures import on
from tests.buckets.servers import Answer, error
from tests.buckets.test_jobs import SOURCES, VALUES, read
from tests.support import (
    assert_same,
    attempt,
    load,
    numbered,
    quick_only,
    refused,
    run,
    save,
    spawn,
)

LARGE = numbered(300, 200)


def dropped(answer):
    return answer()._replace(send=lambda file, body: file.write(body[: len(body) // 2]))


def stalled(answer):
    return answer()._replace(send=lambda file, body: time.sleep(0.5))


def trickling(answer):
    def send(file, body):
        for part in np.array_split(np.frombuffer(body, "u1"), 5):
            time.sleep(0.05)
            file.write(part.tobytes())

    return answer()._replace(send=send)


FAULTS = {
    "dropped": (dropped, "the connection keeps breaking"),
    "busy": (lambda answer: error(503, "SlowDown"), "the server keeps answering 503"),
    "denied": (lambda answer: error(403, "AccessDenied"), "access is denied"),
    "no bucket": (lambda answer: error(404, "NoSuchBucket"), "there is no such bucket"),
    "moved": (lambda answer: error(301, "PermanentRedirect"), "Check AWS_REGION"),
}


def striking(fault, applies, times=float("inf")):
    """Each request to which it `applies` meets the fault, until that has struck it so often."""
    counts = Counter()

    def strike(request, answer):
        key = request.method, request.path, request.query, request.headers.get("range", "")[-4:]
        counts[key] += 1
        return fault(answer) if applies(request) and counts[key] <= times else answer()

    return strike


def one_line(line, status=1):
    (message,) = refused(line, status=status).splitlines()
    return message


@pytest.mark.parametrize("fault", [dropped, FAULTS["busy"][0]])
@pytest.mark.parametrize("source", quick_only(["in.h5", "in.zarr"], "in.h5"))
def test_a_passing_fault_of_every_request_changes_nothing(bucket, proxy, fault, source):
    bucket.upload(save(source, LARGE, chunks=(150, 200)))
    proxy.fault = striking(fault, lambda request: True, 1)
    run(f"join {bucket / source} -o {bucket / 'out'}-{source}")
    assert_same(load(bucket.download(f"out-{source}")), LARGE)


@pytest.mark.parametrize("fault", [stalled, trickling])
def test_only_silence_counts_against_a_slow_body(bucket, proxy, fault):
    source = bucket.upload(save("in.npy", LARGE))
    proxy.fault = striking(fault, lambda request: request.method == "GET", 1)
    with mock.patch.object(clients, "SILENCE_SECONDS", 0.2):
        run(f"join {source} -o out.npy")
    assert_same(np.load("out.npy"), LARGE)


@pytest.mark.parametrize("kind", FAULTS)
def test_a_chunk_that_cannot_be_fetched_is_never_fill(bucket, proxy, kind):
    (fault, cause), source = FAULTS[kind], bucket.upload(save("in.zarr", VALUES, chunks=(15, 24)))
    proxy.fault = striking(fault, lambda request: request.path.endswith("c/1/0"))
    message = one_line(f"join {source} -o out.npy")
    assert f"cannot read {source}/c/1/0: " in message and cause in message


def test_a_chunk_that_cannot_be_copied_is_never_left_out(bucket, proxy):
    source = bucket.upload(save("in.zarr", VALUES, chunks=(15, 24)))
    proxy.fault = striking(FAULTS["denied"][0], lambda request: request.path.endswith("c/1/0"))
    assert "access is denied" in one_line(f"join {source} -o {bucket / 'out.zarr'}")
    assert not bucket.versions("out") and not bucket.versions(".arraysplit")


@pytest.mark.parametrize("late", [1, 3])
def test_hdf5_never_takes_a_failed_request_for_an_absent_chunk(bucket, proxy, late):
    source = bucket.upload(save("in.h5", LARGE, chunks=(5, 10)))
    start = f"bytes={late * 2**16}-"
    proxy.fault = striking(FAULTS["denied"][0], lambda r: start in r.headers.get("range", ""))
    assert f"cannot read {source}: access is denied" in one_line(f"join {source} -o out.npy")


def test_a_part_that_cannot_be_reached_is_not_missing(bucket, proxy):
    run(f"split {save('in.npy', VALUES)} -n 2 -o {bucket / 'parts'}")
    proxy.fault = striking(FAULTS["busy"][0], lambda request: "00001" in request.path)
    assert "503" in one_line(f"join {bucket / 'parts'} --fill-missing 0 -o out.npy")


@pytest.mark.heavy
def test_a_failed_upload_leaves_no_parts_behind(bucket, proxy):
    save("in.npy", np.ones(17 * 2**20, "u1"))
    proxy.fault = striking(FAULTS["denied"][0], lambda request: "partNumber=2" in request.query)
    assert "access is denied" in one_line(f"join in.npy -o {bucket / 'out.npy'}")
    assert (bucket.versions(), bucket.unfinished_uploads()) == ({}, [])


def test_what_is_not_there(bucket, monkeypatch):
    save("in.npy", VALUES)
    assert "No such file" in one_line(f"info {bucket / 'none.npy'}")
    for line in ("info s3://absent/in.npy", "split in.npy -n 2 -o s3://absent/out"):
        assert "there is no such bucket" in one_line(line)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{services.free_port()}")
    assert "the server cannot be reached" in one_line(f"info {bucket / 'in.npy'}")


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("info s3://key:hush@bucket/a.npy", "s3://BUCKET/KEY"),
        ("info az://box/a.npy?sv=1&sig=hush", "AZURE_STORAGE_SAS_TOKEN"),
        ("info s3://bucket/a//b.npy", "an empty step"),
        ("join in.npy -o s3://bucket", "must name the file"),
        ("join in.npy -o http://127.0.0.1:9/a.npy?hush", "can only be read"),
        (
            "join http://127.0.0.1:9/a?hush http://127.0.0.1:9/a?2 -o a.npy",
            "differ only after the ?",
        ),
    ],
)
def test_wrong_addresses(bucket, line, text):
    save("in.npy", VALUES)
    message = one_line(line, status=2)
    assert text in message and "hush" not in message


@pytest.mark.heavy
@on("moto")
def test_every_page_of_a_listing_counts(bucket, proxy):
    def in_pages(handler, request, body):
        handler.path += "&max-keys=3" if request.method == "LIST" else ""
        return forward(handler, request, body)

    forward, proxy.answer = proxy.answer, in_pages
    group = zarr.create_group("in.zarr")
    for name in "abcde":
        group.create_array(name, data=VALUES, chunks=(15, 24))
    line = f"split {bucket.upload('in.zarr')} -o {bucket / 'parts'}"
    run(f"{line} -n 2")
    run(f"{line} -n 1 --force")
    assert any("continuation-token" in request.query for request in proxy.requests("LIST"))
    assert len(bucket.versions("parts")) == len(bucket.versions("in.zarr")) + 1
    assert_same(load(bucket.download("parts/in-00000.zarr"), "e"), VALUES)
    bucket.delete("parts/in-00000.zarr/e/c/1")
    assert "has lost the chunk e/c/1/0" in attempt(f"verify {bucket / 'parts'}").err


@pytest.mark.parametrize("kind", SOURCES)
def test_each_format_is_read_from_a_web_server(web, kind):
    name, make = SOURCES[kind]
    os.mkdir("a b%")
    make(f"a b%/{name}", VALUES)
    raw = "--dtype int32 --shape -1,24" if kind == "raw" else ""
    run(f"split {web.url}/a%20b%25/{name} -n 2 -o out {raw}")
    assert_same(read(f"out/in-00001{Path(name).suffix}"), VALUES[15:])
    assert "identical" in run("verify out").err
    run(f"join {web.url}/out/in.manifest.json -o again.npz")
    assert_same(load("again.npz"), VALUES)


@pytest.mark.parametrize("version", [2, 3])
def test_a_group_on_a_web_server_needs_consolidated_metadata(web, version):
    zarr.create_group("in.zarr", zarr_format=version).create_array("inner/data", data=VALUES)
    assert "without consolidated metadata" in one_line(f"info {web.url}/in.zarr")
    zarr.consolidate_metadata("in.zarr")
    run(f"join {web.url}/in.zarr/ -o out.h5")
    assert_same(load("out.h5", "inner/data"), VALUES)


def test_a_server_that_ignores_ranges(web):
    def ignore(request, answer):
        request.headers.pop("range", None)
        return answer()

    web.fault = ignore
    for name in (save("in.npy", LARGE), save("in.zarr", LARGE, chunks=(100, 200))):
        run(f"join {web.url}/{name} --slice 7: -o out.npy --force")
        assert_same(np.load("out.npy"), LARGE[7:])
    save("large.npy", np.zeros(2**18))
    assert "ignores requests for ranges" in one_line(f"info {web.url}/large.npy")


def test_a_server_that_compresses_or_tells_no_size(web):
    url = f"{web.url}/{save('in.npy', VALUES)}"
    packed = gzip.compress(Path("in.npy").read_bytes())
    web.fault = lambda request, answer: Answer(200, packed, {"content-encoding": "gzip"})
    assert "sends it compressed" in one_line(f"info {url}")
    unsized = Answer(200, packed, {"content-length": None}, lambda file, body: file.write(body))
    web.fault = lambda request, answer: unsized
    assert "does not tell its size" in one_line(f"info {url}")


def test_a_page_in_place_of_a_chunk_is_never_fill(web):
    page = Answer(200, b"<html>Log in</html>", {"content-type": "text/html"})
    web.fault = striking(lambda answer: page, lambda request: "/c/" in request.path)
    for name, shards in ("loose.zarr", None), ("sharded.zarr", (30, 24)):
        save(name, VALUES, chunks=(15, 24), shards=shards)
        assert f"{name}/c/" in one_line(f"join {web.url}/{name} -o out.npy")


@pytest.mark.parametrize("name", ["in.npy", "in.zarr"])
def test_a_signature_is_sent_and_is_never_shown_or_stored(web, name):
    url = f"{web.url}/{save(name, LARGE)}?sig=hush%2F".replace("//", "//me:hush@")
    result = run(f"split {url} -n 2 -o out --json")
    assert {request.query for request in web.requests()} == {"sig=hush%2F"}
    assert "hush" not in result.out + result.err + Path("out/in.manifest.json").read_text()
    run(f"verify out --source {url}")
    for status in (403, 418, 500):
        web.fault = lambda request, answer, status=status: Answer(status, request.query.encode())
        failure = spawn(f"info {url} --json --debug") if status == 403 else attempt(f"info {url}")
        assert failure.status == 1 and "hush" not in failure.out + failure.err


@on("moto")
def test_anonymous_signs_nothing(bucket, proxy):
    source = bucket.upload(save("in.npy", VALUES))
    bucket.client.put_object_acl(Bucket=bucket.name, Key="in.npy", ACL="public-read")
    run(f"info {source} --anonymous")
    assert proxy.log and not any("authorization" in request.headers for request in proxy.requests())


@on("moto")
def test_a_profile_gives_keys_region_and_endpoint(bucket, proxy, monkeypatch):
    source = bucket.upload(save("in.npy", VALUES))
    for name in bucket.settings:
        monkeypatch.delenv(name)
    os.mkdir(".aws")
    Path(".aws/config").write_text(f"[profile lab]\nregion=eu-west-3\nendpoint_url={proxy.url}\n")
    Path(".aws/credentials").write_text(
        "[lab]\naws_access_key_id=labkey\naws_secret_access_key=s\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "lab")
    run(f"info {source}")
    signature = proxy.requests()[0].headers["authorization"]
    assert "Credential=labkey/" in signature and "/eu-west-3/" in signature
    monkeypatch.setenv("AWS_PROFILE", "other")
    assert "profile (other) could not be found" in one_line(f"info {source}")


def test_no_credentials_are_said_at_once(no_vendor_settings, monkeypatch):
    with servers.running(lambda *request: Answer(404)) as metadata:
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        for name in ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, metadata.url)
        message = one_line("info s3://bucket/in.npy")
    assert "cannot read s3://bucket/in.npy: no credentials were found" in message
    assert {request.path.split("/")[1] for request in metadata.requests()} == {"latest"}


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_the_other_vendors_say_so_too_and_read_anonymously(web, monkeypatch, scheme):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "test")
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, web.url.removeprefix("http://"))
    for name in ("GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, web.url)
    monkeypatch.setenv("AZURE_MSI_ENDPOINT", f"{web.url}/token")
    os.mkdir("lab")
    line = f"join {scheme}://{save('lab/in.npy', LARGE)} -o out.npy"
    assert "no credentials were found" in one_line(line)
    run(f"{line} --anonymous")
    assert_same(np.load("out.npy"), LARGE)


def test_without_the_extra_a_url_gets_the_line_that_installs_it(no_vendor_settings):
    program = "import sys; sys.modules['obstore'] = None; import arraysplit_cli.__main__"
    result = spawn("info http://127.0.0.1:9/a.npy?hush", command=[sys.executable, "-c", program])
    assert (result.status, "pip install obstore" in result.err) == (1, True)
    assert "hush" not in result.err


def test_a_local_job_imports_none_of_it():
    line = f"split {save('in.h5', VALUES, chunks=(4, 4))} -n 2 -f zarr"
    result = spawn(line, command=[sys.executable, "-Ximporttime", "-m", "arraysplit_cli"])
    assert result.status == 0 and "arraysplit_cli.engine.run" in result.err
    words = "obstore", "botocore", "storage.remote", ".bucket"
    assert not any(word in result.err for word in words)
