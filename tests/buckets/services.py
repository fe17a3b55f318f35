"""Object stores on 127.0.0.1, and their buckets as the vendors' own libraries see them."""

import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

KEY, SECRET = "testkey", "testsecret"
AZURE_ACCOUNT, AZURE_KEY = "test", "dGVzdHNlY3JldA=="


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def free_ports(count, but):
    ports = {but}
    while len(ports) <= count:
        ports.add(free_port())
    return ports - {but}


def _program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def _command(name, port, folder):
    if name == "moto":
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], {}
    if name == "minio":
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        return [_program("minio"), "server", "--address", f"127.0.0.1:{port}", folder], settings
    if name == "seaweedfs":
        return _weed(port, folder), {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    command = [_program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    return command, {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}


def _weed(port, folder):
    """Each of its four servers has two ports, which are otherwise fixed."""
    others = ["s3.port.grpc"]
    others += [f"{s}.port{kind}" for s in ("master", "volume", "filer") for kind in ("", ".grpc")]
    options = dict(zip(others, free_ports(len(others), but=port), strict=True))
    options |= {"s3.port": port, "s3.port.iceberg": 0, "ip": "127.0.0.1", "ip.bind": "127.0.0.1"}
    options |= {"master.telemetry": "false", "master.peers": "none", "dir": folder}
    # Each bucket takes volumes of its own.
    options |= {"master.volumeSizeLimitMB": 256, "volume.max": 5000}
    options |= {"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
    return [_program("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]


@contextmanager
def serving(name, folder):
    """Start moto, minio, seaweedfs or azurite, and give its port."""
    command, settings = _command(name, port := free_port(), str(folder))
    settings["TMPDIR"] = str(folder)  # The server outlives the folder of the test that starts it.
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=os.environ | settings, cwd=folder, stdout=quiet, stderr=quiet
    ) as server:
        try:
            while not _is_listening(port):
                assert server.poll() is None, f"{name} did not start"
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Bucket:
    """`bucket / key` is a URL. `settings` are the variables that lead the command there."""

    def __truediv__(self, key):
        return f"{self.url}/{key}"

    def upload(self, path, key=None):
        """Copy a file or a folder into the bucket, and return its URL."""
        key, files = key or str(path), [p for p in Path(path).rglob("*") if p.is_file()]
        pairs = [(f"{key}/{p.relative_to(path)}", p) for p in files] or [(key, Path(path))]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda pair: self.put(pair[0], pair[1].read_bytes()), pairs))
        return self / key

    def download(self, prefix, folder="fetched"):
        """Copy all that begins so into a new folder, and return the path of `prefix` there."""
        shutil.rmtree(folder, ignore_errors=True)

        def fetch(key):
            Path(folder, key).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, key).write_bytes(self.get(key))

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(fetch, self.versions(prefix)))
        return f"{folder}/{prefix}"

    def names(self, prefix):
        """The names in a folder."""
        return sorted({key[len(prefix) + 1 :].split("/")[0] for key in self.versions(f"{prefix}/")})


class S3Service:
    def __init__(self, port):
        from botocore.config import Config
        from botocore.session import Session

        self.port = port
        self.client = Session().create_client(
            *("s3", "us-east-1"),
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"max_attempts": 10}, signature_version="s3v4"),
        )

    def bucket(self, name):
        return S3Bucket(self, name)


class S3Bucket(Bucket):
    def __init__(self, service, name):
        self.client, self.port, self.name = service.client, service.port, name
        self.url = f"s3://{name}"
        self.settings = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.settings["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{self.port}"
        self.client.create_bucket(Bucket=name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, prefix):
        for key in self.versions(prefix):
            self.client.delete_object(Bucket=self.name, Key=key)

    def versions(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return {each["Key"]: each["ETag"] for page in pages for each in page.get("Contents", ())}

    def unfinished_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])


class AzureService:
    def __init__(self, port):
        self.connection = (
            f"DefaultEndpointsProtocol=http;AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};"
            f"BlobEndpoint=http://127.0.0.1:{port}/{AZURE_ACCOUNT};"
        )
        blob = pytest.importorskip("azure.storage.blob")
        self.client = blob.BlobServiceClient.from_connection_string(self.connection)

    def bucket(self, name):
        return AzureBucket(self, name)


class AzureBucket(Bucket):
    def __init__(self, service, name):
        self.client, self.url = service.client.create_container(name), f"az://{name}"
        self.settings = {"AZURE_STORAGE_CONNECTION_STRING": service.connection}

    def put(self, key, data):
        self.client.upload_blob(key, data, overwrite=True)

    def get(self, key):
        return self.client.download_blob(key).readall()

    def delete(self, prefix):
        for key in self.versions(prefix):
            self.client.delete_blob(key)

    def versions(self, prefix=""):
        return {blob.name: blob.etag for blob in self.client.list_blobs(name_starts_with=prefix)}
