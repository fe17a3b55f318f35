"""Regions, certificates, roles and the vendors' other settings, all against 127.0.0.1."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from arraysplit_cli.storage import session
from arraysplit_cli.storage.remote import clients
from tests.buckets import imitations, servers
from tests.buckets.fixtures import on
from tests.buckets.servers import Answer, error
from tests.buckets.test_faults import one_line
from tests.buckets.test_force import OLD, fetched
from tests.support import assert_same, load, run, save


@on("like-s3")
@pytest.mark.parametrize(
    "refusal", [error(301, "PermanentRedirect"), error(400, "AuthorizationHeaderMalformed")]
)
def test_each_bucket_is_followed_to_its_region(bucket, monkeypatch, refusal):
    first = bucket.server.answer
    other = imitations.S3("other", bucket.server)
    second, regions = bucket.server.answer, {bucket.name: "eu-west-3", "other": "ap-south-1"}

    def answer(handler, request, body):
        name = request.path.split("/")[1]
        if f"/{regions[name]}/" not in request.headers.get("authorization", ""):
            return refusal._replace(headers={"x-amz-bucket-region": regions[name]})
        return (second if name == "other" else first)(handler, request, body)

    bucket.server.answer = answer
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    run(f"join {bucket.upload(save('in.npy', OLD))} -o {other / 'out.npy'}")
    assert_same(load(other.download("out.npy")), OLD)
    assert sum("/us-west-2/" in str(r.headers) for r in bucket.server.requests()) == 2


@on("like-s3")
def test_a_region_that_does_not_help_is_tried_once(bucket):
    moved = error(301, "PermanentRedirect")._replace(headers={"x-amz-bucket-region": "eu-west-3"})
    bucket.server.fault = lambda request, answer: moved
    assert "lies in the region eu-west-3" in one_line(f"info {bucket / 'in.npy'}")
    assert len(bucket.server.log) <= 6


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on the PATH")
def test_a_private_issuer_of_certificates(no_vendor_settings, monkeypatch):
    def certify(name, *options):
        line = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        )
        files = "-keyout", f"{name}.key", "-out", f"{name}.pem"
        subprocess.run([*line.split(), *files, *options], check=True, capture_output=True)

    certify("issuer")
    own = "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"
    certify("server", "-CA", "issuer.pem", "-CAkey", "issuer.key", *own)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("server.pem", "server.key")
    with servers.running(None, tls) as server:
        bucket = imitations.S3("lab", server)
        for name, value in bucket.settings.items():
            monkeypatch.setenv(name, value)
        line = f"join {save('in.npy', OLD)} -o {bucket / 'out.npy'}"
        assert "certificate is not trusted" in one_line(line)
        monkeypatch.setenv("AWS_CA_BUNDLE", "absent.pem")
        assert "absent.pem, cannot be read" in one_line(line)
        monkeypatch.setenv("AWS_CA_BUNDLE", "issuer.pem")
        run(line)
        assert_same(fetched(bucket, "out.npy"), OLD)
        monkeypatch.setenv("SSL_CERT_FILE", "issuer.pem")
        run(f"join {server.url}/lab/out.npy -o web.npy")
        assert_same(load("web.npy"), OLD)


@on("like-s3")
@pytest.mark.parametrize("value", ["requester", "true"])
def test_the_requester_pays(bucket, monkeypatch, value):
    monkeypatch.setenv("AWS_REQUEST_PAYER", value)
    run(f"join {bucket.upload(save('in.npy', OLD))} -o {bucket / 'out.npy'}")
    payers = {request.headers.get("x-amz-request-payer") for request in bucket.server.requests()}
    assert payers == {"requester"}


@on("like-s3")
def test_a_role_that_is_refused(bucket, monkeypatch):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    os.mkdir(".aws")
    role = "role_arn=arn:aws:iam::123456789012:role/lab\nsource_profile=keys\nregion=eu-west-3"
    Path(".aws/config").write_text(f"[default]\n{role}\n")
    Path(".aws/credentials").write_text("[keys]\naws_access_key_id=k\naws_secret_access_key=s\n")
    denial = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    bucket.server.fault = lambda request, answer: Answer(403, denial)
    assert "(AccessDenied) when calling the AssumeRole" in one_line(f"info {bucket / 'in.npy'}")


@on("like-google")
def test_googles_federated_identity_is_refused_by_name(bucket, monkeypatch):
    Path("identity.json").write_text(json.dumps({"type": "external_account"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "identity.json")
    source = bucket.upload(save("in.npy", OLD))
    run(f"info {source}")
    assert bucket.server.requests()[0].headers["authorization"] == "Bearer testkey"
    monkeypatch.delenv("GOOGLE_BEARER_TOKEN")
    assert "Set GOOGLE_BEARER_TOKEN" in one_line(f"info {source}")
    run(f"info {source} --anonymous")


@on("like-azure")
def test_a_connection_string_with_only_a_signature(bucket, monkeypatch):
    text = f"BlobEndpoint={bucket.server.url}/; SharedAccessSignature=sv=2026&sig=hush%3D"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    run(f"join {save('in.npy', OLD)} -o {bucket / 'out.npy'}")
    assert_same(load(bucket.download("out.npy")), OLD)
    assert all("sig=hush" in request.query for request in bucket.server.requests())


def test_the_suffix_of_another_azure_cloud(no_vendor_settings, monkeypatch):
    text = "DefaultEndpointsProtocol=https;AccountName=lab;AccountKey=a2V5;EndpointSuffix=example"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    with mock.patch.object(clients, "AzureStore") as store:
        clients.client(session.current(), "az://box")
    assert store.call_args.kwargs["endpoint"] == "https://lab.blob.example"


@on("like-azure")
def test_the_login_of_azures_own_command(bucket, monkeypatch):
    token = {
        "accessToken": "hush",
        "expiresOn": "2099-01-01 00:00:00.000000",
        "tokenType": "Bearer",
    }
    Path("az").write_text(f"#!/bin/sh\necho '{json.dumps(token)}'\n")
    os.chmod("az", 0o700)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=":")
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "test")
    monkeypatch.setenv("AZURE_USE_AZURE_CLI", "true")
    for name in "AZURE_STORAGE_ENDPOINT", "AZURE_MSI_ENDPOINT":
        monkeypatch.setenv(name, bucket.server.url)
    run(f"info {bucket.upload(save('in.npy', OLD))}")
    assert bucket.server.requests()[0].headers["authorization"] == "Bearer hush"
