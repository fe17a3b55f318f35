"""Fixtures for URLs. Every test has explicit keys and an endpoint on 127.0.0.1, or no way out."""

import os
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

from arraysplit_cli.storage import session
from tests.buckets import imitations, servers, services
from tests.support import quick_only

_VENDORS = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "IDENTITY_", "MSI_", "SERVICE_ACCOUNT")
_numbers = count()

USUAL_SERVICE = os.environ.get("ARRAYSPLIT_S3", "moto")
_SERVICES = ["moto", "minio", "seaweedfs", "azurite", *imitations.KINDS]

on_every_service = pytest.mark.parametrize("bucket", quick_only(_SERVICES, "moto"), indirect=True)
on_real_servers = pytest.mark.parametrize(
    "bucket", quick_only(["minio", "seaweedfs"]), indirect=True
)


def on(*names):
    return pytest.mark.parametrize("bucket", names, indirect=True)


@pytest.fixture
def no_vendor_settings(monkeypatch, tmp_path):
    """Nothing of the user's own accounts is seen, and the waits of the product are short."""
    for name in [name for name in os.environ if name.startswith(_VENDORS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TMPDIR", spool := str(tmp_path / "system-temp"))
    monkeypatch.setattr("tempfile.tempdir", spool)
    os.mkdir(spool)
    session.begin(session.Session())
    lease = "arraysplit_cli.engine.commit.bucket.lease"
    with (
        mock.patch("arraysplit_cli.storage.remote.clients.FIRST_PAUSE_SECONDS", 0.001),
        mock.patch("arraysplit_cli.storage.remote.retries.PATIENCE_SECONDS", 0.3),
        mock.patch.multiple(lease, RENEWAL_SECONDS=0.15, PATIENCE_SECONDS=5),
    ):
        yield


@pytest.fixture(scope="session")
def service_named(tmp_path_factory):
    started = {}

    def service(name):
        if name not in started:
            port = stack.enter_context(services.serving(name, tmp_path_factory.mktemp(name)))
            started[name] = (services.AzureService if name == "azurite" else services.S3Service)(
                port
            )
        return started[name]

    with ExitStack() as stack:
        yield service


@pytest.fixture
def bucket(request, no_vendor_settings, service_named, monkeypatch):
    kind, name = getattr(request, "param", USUAL_SERVICE), f"bucket-{next(_numbers)}"
    with ExitStack() as stack:
        if kind in imitations.KINDS:
            made = imitations.KINDS[kind](name, stack.enter_context(servers.running(None)))
        else:
            made = service_named(kind).bucket(name)
        for variable, value in made.settings.items():
            monkeypatch.setenv(variable, value)
        yield made


@pytest.fixture
def proxy(bucket, monkeypatch):
    """The command reaches the bucket through this. The test itself does not."""
    with servers.running(servers.forwarding(bucket.port)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def web(no_vendor_settings):
    """It serves the test's folder."""
    with servers.running(servers.files_in(Path.cwd())) as server:
        yield server
