"""Buckets in memory that speak as S3, Google and Azure are documented to. They check no signature.

Each has the quirks of its service that a job must cope with, and `server.fault` adds others.
"""

import re
import threading
from itertools import count
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape, unescape

from tests.buckets.servers import Answer, error, ranged
from tests.buckets.services import AZURE_ACCOUNT, AZURE_KEY, KEY, SECRET, Bucket

_DATE = "Thu, 01 Jan 2026 00:00:00 GMT"


class Object(NamedTuple):
    data: bytes
    version: int
    """It is 0 for a folder of Azure."""
    cache_control: str = ""

    @property
    def headers(self):
        versions = {"etag": f'"{self.version}"', "x-goog-generation": self.version}
        kind = {} if self.version else {"x-ms-meta-hdi_isfolder": "true"}
        return versions | kind | {"last-modified": _DATE}


def xml(tag, *children, **fields):
    own = (f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{''.join([*own, *children])}</{tag}>"


def document(*arguments, headers=None, **fields):
    return Answer(200, xml(*arguments, **fields).encode(), headers or {})


class S3(Bucket):
    scheme, page_size = "s3", 1000

    def __init__(self, name, server):
        self.name, self.url, self.server = name, f"{self.scheme}://{name}", server
        self.objects, self.parts, self.order = {}, {}, sorted
        self._versions, self._lock = count(1), threading.Lock()
        server.answer = self._answer

    @property
    def settings(self):
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_ENDPOINT_URL": self.server.url}

    def put(self, key, data, cache_control=""):
        self.objects[key] = Object(data, next(self._versions), cache_control)
        return self.objects[key]

    def get(self, key):
        return self.objects[key].data

    def delete(self, prefix):
        for key in self.versions(prefix):
            del self.objects[key]

    def versions(self, prefix=""):
        objects = self.objects.copy().items()
        return {key: own.version for key, own in objects if key.startswith(prefix)}

    def _answer(self, handler, request, body):
        key, query = request.path.partition(self.name)[2][1:], dict(parse_qsl(request.query, True))
        with self._lock:
            if "list-type" in query or query.get("comp") == "list":
                return self.list(query)
            if handler.command in ("GET", "HEAD"):
                found = self.read(key)
                return ranged(request, found.data, found.headers) if found else self.absent()
            return self.change(handler.command, key, query, request.headers, body)

    def absent(self):
        return error(404, "NoSuchKey")

    def read(self, key):
        return self.objects.get(key)

    def names_in(self, query):
        """Return the folders and the keys that a listing shows."""
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        keys = [key for key in self.order(self.versions(prefix)) if key > after]
        deep = [key for key in keys if "delimiter" in query and "/" in key[len(prefix) :]]
        folders = {key[: key.index("/", len(prefix)) + 1]: None for key in deep}
        return list(folders), [key for key in keys if key not in deep]

    def list(self, query):
        (folders, keys), start = self.names_in(query), query.get("continuation-token")
        keys = keys[keys.index(start) :] if start else keys
        facts = {"LastModified": "2026-01-01T00:00:00Z"}
        entries = [
            xml("Contents", Key=key, Size=len(own.data), ETag=own.headers["etag"], **facts)
            for key in keys[: self.page_size]
            for own in [self.objects[key]]
        ]
        entries += [xml("CommonPrefixes", Prefix=folder) for folder in folders if not start]
        rest = keys[self.page_size :]
        more = {"NextContinuationToken": rest[0]} if rest else {}
        return document("ListBucketResult", *entries, **more)

    def change(self, method, key, query, headers, body):
        if "delete" in query:
            keys = list(map(unescape, re.findall("<Key>(.*?)</Key>", body.decode())))
            for each in keys:
                self.objects.pop(each, None)
            return document("DeleteResult", *(xml("Deleted", Key=each) for each in keys))
        if "uploads" in query:
            self.parts[key] = {}
            return document("InitiateMultipartUploadResult", UploadId=1)
        if "partNumber" in query:
            self.parts[key][int(query["partNumber"])] = body
            return Answer(200, b"", {"etag": '"part"'})
        if method == "POST":
            made = self.put(key, b"".join(part for _, part in sorted(self.parts.pop(key).items())))
            return document("CompleteMultipartUploadResult", ETag=made.headers["etag"])
        if method == "DELETE":
            had = (self.parts if "uploadId" in query else self.objects).pop(key, None)
            return self.absent() if had is None and self.scheme != "s3" else Answer(204)
        if source := headers.get("x-amz-copy-source") or headers.get("x-goog-copy-source"):
            if not (found := self.objects.get(unquote(source).partition(self.name)[2][1:])):
                return self.absent()
            self.put(key, found.data, found.cache_control)
            return document("CopyObjectResult")
        return self.write(key, headers, body)

    def write(self, key, headers, body):
        version = self.objects[key].version if key in self.objects else 0
        wanted = headers.get("x-goog-if-generation-match") or headers.get("if-match")
        wanted = "0" if "if-none-match" in headers else wanted
        if wanted and wanted.strip('"') != str(version):
            return self.unmet(wanted)
        cache_control = headers.get("cache-control") or headers.get("x-ms-blob-cache-control", "")
        return Answer(200, b"", self.put(key, body, cache_control).headers)

    def unmet(self, wanted):
        return error(412, "PreconditionFailed")


class Google(S3):
    """It answers 404 to the deletion of what is absent. Once `cache` is a dict, it serves what it
    has served before, as it does of a public bucket."""

    scheme, cache = "gs", None

    @property
    def settings(self):
        return {"GOOGLE_BASE_URL": self.server.url, "GOOGLE_BEARER_TOKEN": KEY}

    def read(self, key):
        found = self.objects.get(key)
        if self.cache is None:
            return found
        if found and "no-store" not in found.cache_control:
            self.cache.setdefault(key, found)
        return self.cache.get(key, found)


class Azure(S3):
    """It has a hierarchical namespace: a folder reads as an empty blob, and outlasts its files. A
    copy is accepted and stays pending."""

    scheme = "az"

    def __init__(self, name, server):
        super().__init__(name, server)
        self.folders = set()

    @property
    def settings(self):
        account = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY}"
        return {"AZURE_STORAGE_CONNECTION_STRING": f"{account};BlobEndpoint={self.server.url}"}

    def put(self, key, data, cache_control=""):
        self.folders |= {key[: slash.start()] for slash in re.finditer("/", key)}
        return super().put(key, data, cache_control)

    def absent(self):
        return error(404, "BlobNotFound")

    def unmet(self, wanted):
        return error(409, "BlobAlreadyExists") if wanted == "0" else error(412, "ConditionNotMet")

    def read(self, key):
        return Object(b"", 0) if key in self.folders else self.objects.get(key)

    def list(self, query):
        def blob(key, kind):
            own = self.read(key)
            facts = {"Last-Modified": _DATE, "Content-Length": len(own.data), "Content-Type": ""}
            properties = xml("Properties", Etag=own.version, ResourceType=kind, **facts)
            return xml("Blob", properties, Name=key)

        prefix = query.get("prefix", "")
        entries = [blob(key, "file") for key in self.names_in(query)[1]]
        for folder in sorted(folder for folder in self.folders if folder.startswith(prefix)):
            if "delimiter" not in query:
                entries.append(blob(folder, "directory"))
            elif "/" not in folder[len(prefix) :]:
                entries.append(xml("BlobPrefix", Name=f"{folder}/"))
        return document("EnumerationResults", xml("Blobs", *entries), Prefix=prefix)

    def change(self, method, key, query, headers, body):
        if query.get("comp") == "batch":
            paths = re.findall(r"DELETE (\S+) HTTP", body.decode())
            statuses = [self._remove(unquote(path).partition(self.name)[2][1:]) for path in paths]
            parts = (
                f"--part\r\nContent-ID: {number}\r\n\r\nHTTP/1.1 {status} Done\r\n\r\n\r\n"
                for number, status in enumerate(statuses)
            )
            kind = {"content-type": "multipart/mixed; boundary=part"}
            return Answer(202, f"{''.join(parts)}--part--\r\n".encode(), kind)
        if key in self.folders:
            return error(409, "PathConflict")
        if "x-ms-copy-source" in headers:
            self.put(key, b"")
            return Answer(202, b"", {"x-ms-copy-status": "pending"})
        if query.get("comp") == "block":
            self.parts[query["blockid"]] = body
            return Answer(201)
        if query.get("comp") == "blocklist":
            blocks = re.findall("<Uncommitted>(.*?)</Uncommitted>", body.decode())
            body = b"".join(map(self.parts.pop, blocks))
        return self.write(key, headers, body)

    def _remove(self, key):
        if key not in self.folders:
            return 202 if self.objects.pop(key, None) else 404
        if any(name.startswith(f"{key}/") for name in (*self.folders, *self.objects)):
            return 409
        self.folders.remove(key)
        return 202


KINDS = {"like-s3": S3, "like-google": Google, "like-azure": Azure}
