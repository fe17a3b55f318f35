"""What services do unlike the servers that the other tests use, as their documents describe it."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
import zarr

from arraysplit_cli.errors import Unreachable
from arraysplit_cli.storage import locate
from arraysplit_cli.storage.remote.pieces import PieceFile
from tests.buckets.fixtures import on, on_real_servers
from tests.buckets.servers import Answer, error
from tests.buckets.test_faults import LARGE, dropped, one_line, striking
from tests.buckets.test_force import NEW, OLD, fetched
from tests.support import assert_same, attempt, load, quick_only, run, save


@on("like-s3", "like-google", "like-azure")
def test_a_split_is_copied_replaced_and_made_again(bucket):
    """On Azure, this meets the folders that earlier parts have left."""
    line = f"split {bucket / 'in.zarr'} -o {bucket / 'out'} --force"
    for values, count_of_parts in (OLD, 3), (NEW, 1), (OLD, 2):
        bucket.delete("in.zarr")
        bucket.upload(save(f"{count_of_parts}.zarr", values, chunks=(2, 2)), "in.zarr")
        run(f"{line} -n {count_of_parts}")
        assert len(bucket.names("out")) == count_of_parts + 1
        assert_same(load(bucket.download("out/in-00000.zarr")), values[: 12 // count_of_parts])
    assert_same(fetched(bucket, "out"), OLD)


with_real_folders = on(*quick_only(["like-azure", "seaweedfs", "minio"], "like-azure"))


@with_real_folders
def test_a_chunk_takes_the_name_of_an_old_folder(bucket):
    for values in OLD.reshape(2, 6, 4), NEW.ravel(), OLD:
        run(f"join {save('in.npy', values)} -o {bucket / 'out.zarr'} --force")
        assert_same(load(bucket.download("out.zarr")), values)


@with_real_folders
def test_the_folders_that_a_deleted_store_leaves_are_nothing(bucket):
    zarr.create_group("old.zarr").create_array("gone", data=OLD)
    zarr.create_group("new.zarr").create_array("kept", data=NEW)
    output = bucket.upload("old.zarr", "out.zarr")
    bucket.delete("out.zarr")
    run(f"join new.zarr -o {output}")
    run(f"join {output} -o back.zarr")
    assert sorted(os.listdir("back.zarr")) == ["kept", "zarr.json"]
    assert_same(load("back.zarr", "kept"), NEW)


@on("like-azure")
def test_a_job_that_is_given_up_on_azure_puts_the_old_manifest_back(bucket):
    line = f"split {save('in.npy', OLD)} -n 2 -o {bucket / 'out'} --force"
    run(line)
    before = bucket.get("out/in.manifest.json")
    save("in.npy", OLD + 300)
    assert "int8 cannot hold" in attempt(f"{line} --cast i1").err
    assert bucket.get("out/in.manifest.json") == before


def mark_folders(bucket, prefix, ending):
    """Consoles end a folder's empty object in a slash, and some mounts do not."""
    for folder in {str(above) for key in bucket.versions(prefix) for above in Path(key).parents}:
        if folder != ".":
            bucket.put(folder + ending, b"")


def replace_marked_store(bucket, ending):
    group = zarr.create_group("in.zarr")
    group.create_array("a/b/c/d", data=OLD, chunks=(6, 2))
    source = bucket.upload("in.zarr", "data/in.zarr")
    mark_folders(bucket, "data", ending)
    result = run(f"join {source} -o copy.zarr")
    assert_same(load("copy.zarr", "a/b/c/d"), OLD)
    assert "warning" not in result.err.lower()
    assert all(path.stat().st_size for path in Path("copy.zarr").rglob("*") if path.is_file())
    for _ in range(2):
        run(f"join {save('new.npy', NEW)} --chunks 1,4 -o {source} --force")
        assert_same(fetched(bucket, "data/in.zarr"), NEW)
    assert not [key for key in bucket.versions("data/in.zarr/a") if not key.endswith("/")]


@on("like-s3", "like-google")
@pytest.mark.parametrize("ending", ["/", ""])
def test_the_marks_of_folders_are_no_files(bucket, ending):
    replace_marked_store(bucket, ending)


@pytest.mark.heavy
@on("moto", "minio", "seaweedfs")
def test_nor_are_they_on_other_servers(bucket):
    replace_marked_store(bucket, "/")


@on("like-s3")
def test_an_empty_object_is_still_a_file(bucket):
    source = bucket.upload(save("in.zarr", OLD, chunks=(6, 4)))
    bucket.put("in.zarr/c/1/0", b""), bucket.put("empty.npy", b"")
    assert "c/1/0" in dict(locate(source).files())
    assert "it is empty" in one_line(f"join {source} -o out.npy")
    assert "is empty (0 bytes)" in one_line(f"info {bucket / 'empty.npy'}")


def refusing(applies):
    def fault(request, answer):
        is_refused = request.method == "PUT" and applies(request.headers.get("if-match"))
        return error(412, "PreconditionFailed") if is_refused else answer()

    return fault


@on("like-s3")
@pytest.mark.parametrize("options", [[""], ["--task 0/2", "--task 1/2"]])
def test_a_server_that_matches_no_etag_in_quotes(bucket, options):
    bucket.server.fault = refusing(lambda tag: tag and '"' in tag)
    save("in.npy", OLD)
    for more in options:
        run(f"split in.npy -n 2 -o {bucket / 'out'} {more}")
    quoted = [r for r in bucket.server.requests() if '"' in r.headers.get("if-match", "")]
    assert len(quoted) == len(options)
    assert_same(fetched(bucket, "out"), OLD)


@on("like-s3")
def test_a_server_that_matches_no_etag_at_all(bucket):
    bucket.server.fault = refusing(bool)
    result = attempt(f"join {save('in.npy', OLD)} -o {bucket / 'out.npy'}")
    assert (result.status, "refuses conditional writes" in result.err) == (1, True), result.err
    assert len(bucket.server.log) < 100 and not bucket.versions("out")


@on("like-google")
def test_a_cache_never_serves_a_lease_or_a_journal(bucket):
    bucket.cache = {}
    save("in.npy", OLD)
    for share in range(3):
        run(f"split in.npy -n 3 -o {bucket / 'out'} --task {share}/3")
    assert not [key for key in bucket.cache if ".arraysplit" in key]
    assert not any(own.cache_control for own in bucket.objects.values())
    assert_same(fetched(bucket, "out"), OLD)


@on("like-s3")
def test_lists_in_any_order(bucket):
    chance = random.Random(0)
    bucket.order = lambda keys: chance.sample(sorted(keys), len(keys))
    source = bucket.upload(save("in.zarr", NEW, chunks=(1, 2)))
    run(f"split {source} -n 2 -o {bucket / 'out'}")
    assert "modified" not in run(f"verify {bucket / 'out'}").err
    assert_same(fetched(bucket, "out"), NEW)
    (file := PieceFile(locate(bucket / "pieces"))).resize(9)
    file.write_runs((bytes([offset]), offset) for offset in range(9))
    assert file.is_complete and file.read(0, 9) == bytes(range(9))


@on("like-s3")
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_list_that_breaks_off_gives_each_key_once(bucket, is_sorted):
    keys = [f"{number:02}" for number in range(20)]
    for key in keys:
        bucket.put(f"in/{key}", b"1")
    bucket.page_size, bucket.order = 4, lambda keys: sorted(keys, reverse=not is_sorted)
    bucket.server.fault = striking(dropped, lambda request: "token=in%2F1" in request.query, 1)
    with (
        mock.patch("arraysplit_cli.storage.remote.bucket._PAGE", 4),
        mock.patch("arraysplit_cli.storage.remote.retries.PATIENCE_SECONDS", 60),
    ):
        assert sorted(key for key, _ in locate(bucket / "in").files()) == keys
        if not is_sorted:
            bucket.server.fault = striking(dropped, lambda request: "token" in request.query, 1)
            next(files := locate(bucket / "in").files())
            bucket.put("in/99", b"1")
            with pytest.raises(Unreachable, match="has changed since"):
                list(files)


@on_real_servers
def test_a_real_list_of_many_pages_breaks_off_and_is_deleted(bucket, proxy):
    """A server that keeps folders may list c/1/0 before c/1.0, where S3 would not."""
    keys = [f"c/{number // 4}{'/.-0'[number % 4]}x" for number in range(2100)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: bucket.put(f"in/{key}", b"1"), keys))
    proxy.fault = striking(dropped, lambda request: "continuation-token" in request.query, 1)
    with mock.patch("arraysplit_cli.storage.remote.retries.PATIENCE_SECONDS", 60):
        assert sorted(key for key, _ in locate(bucket / "in").files()) == sorted(keys)
    proxy.fault = lambda request, answer: answer()
    locate(bucket / "in").remove()
    assert not bucket.versions()


def with_headers(server, headers):
    def fault(request, answer):
        return (found := answer())._replace(headers=found.headers | headers())

    server.fault = fault


@pytest.mark.parametrize("tag", ['"same"', 'W/"same"', None])
def test_only_a_strong_etag_outweighs_the_times_of_mirrors(web, tag):
    times = count()
    with_headers(web, lambda: {"etag": tag, "last-modified": formatdate(next(times), usegmt=True)})
    line = f"join {web.url}/{save('in.npy', LARGE)} -o out.npy"
    if tag == '"same"':
        run(line)
        assert_same(np.load("out.npy"), LARGE)
    else:
        assert "changed while it was read" in one_line(line)


def test_only_a_compression_is_refused_as_an_encoding(web):
    line = f"join {web.url}/{save('in.npy', OLD)} -o out.npy --force"
    for encoding in "UTF-8", "aws-chunked", "Identity", "":
        with_headers(web, {"content-encoding": encoding}.copy)
        run(line)
        assert_same(np.load("out.npy"), OLD)
    for encoding in "br", "aws-chunked,GZIP", "zstd":
        with_headers(web, {"content-encoding": encoding}.copy)
        assert "sends it compressed" in one_line(line)


@pytest.fixture
def unlisted(web):
    """This is how S3 answers those who may read its objects and may not list them."""

    def fault(request, answer):
        return answer() if Path(request.path[1:]).is_file() else error(403, "AccessDenied")

    web.fault = fault
    return web


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_is_read_where_absent_names_are_denied(unlisted, version):
    group = zarr.create_group("in.zarr", zarr_format=version)
    group.create_array("data", data=OLD + 1, chunks=(6, 4))
    if version == 2:  # Most writers leave out the usual separator.
        document = json.loads((path := Path("in.zarr/data/.zarray")).read_text())
        del document["dimension_separator"]
        path.write_text(json.dumps(document))
    zarr.consolidate_metadata("in.zarr")
    run(f"join {unlisted.url}/in.zarr -o out.h5")
    assert_same(load("out.h5", "data"), OLD + 1)
    os.remove(f"in.zarr/data/{'c/1/0' if version == 3 else '1.0'}")
    assert "access is denied" in one_line(f"join {unlisted.url}/in.zarr/data -o out.npy")
    assert "access is denied" in one_line(f"info {unlisted.url}/other.zarr")


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("version", [2, 3])
def test_what_consolidated_metadata_lists_never_just_vanishes(web, version, status):
    group = zarr.create_group("in.zarr", zarr_format=version)
    group.create_array("kept", data=OLD + 1, attributes={"units": "K"})
    group.create_array("private", data=OLD + 1)
    zarr.consolidate_metadata("in.zarr")
    web.fault = striking(
        lambda answer: Answer(status),
        lambda r: "private" in r.path or ".zattrs" in r.path or not Path(r.path[1:]).exists(),
    )
    line = f"join {web.url}/in.zarr -o out.zarr"
    assert "the server lacks or denies it" in one_line(line)
    run(f"{line} --exclude private")
    assert zarr.open("out.zarr")["kept"].attrs["units"] == "K"


def test_so_are_an_image_and_a_table_and_a_split(unlisted):
    tifffile.imwrite("in.tif", OLD)
    Path("labels.csv").write_text("id,kind\n" + "1,a\n2,b\n" * 6)
    run(f"split {unlisted.url}/in.tif -n 2 --stratify {unlisted.url}/labels.csv:kind -f npy -o out")
    run(f"join {unlisted.url}/out/in.manifest.json -o back.npy")
    assert_same(np.load("back.npy"), OLD)


def test_denied_attributes_are_not_absent_where_the_server_tells_those_apart(web):
    zarr.create_array("in.zarr", data=OLD, zarr_format=2, attributes={"scale_factor": 2})
    web.fault = striking(lambda answer: Answer(403), lambda request: ".zattrs" in request.path)
    assert ".zattrs: access is denied" in one_line(f"join {web.url}/in.zarr -o out.h5")


def test_nor_is_a_denied_side_file_where_all_hidden_names_are_denied(web):
    tifffile.imwrite("in.tif", OLD)
    Path("in.tfw").write_text("2\n0\n0\n-2\n100\n200\n")
    web.fault = striking(lambda answer: Answer(403), lambda r: "/." in r.path or ".tfw" in r.path)
    assert "in.tfw: access is denied" in one_line(f"join {web.url}/in.tif -o out.tif")


KMS = b"<Error><Code>AccessDenied</Code><Message>may not kms:Decrypt hush</Message></Error>"


@on("like-s3")
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (error(403, "InvalidObjectState"), "it is archived (InvalidObjectState)"),
        (error(409, "BlobArchived"), "it is archived (BlobArchived)"),
        (error(403, "RequestTimeTooSkewed"), "clock is wrong (RequestTimeTooSkewed)"),
        (error(400, "KMS.DisabledException"), "KMS cannot be used (KMS.DisabledException)"),
        (Answer(403, KMS), "KMS cannot be used (AccessDenied)"),
        (error(403, "AllAccessDisabled"), "access is denied (AllAccessDisabled)"),
        (error(409, "SomethingNew"), "the server answers 409 (SomethingNew)"),
        (error(412, "LeaseIdMissing"), "the server answers 412 (LeaseIdMissing)"),
    ],
)
def test_the_code_of_an_error_is_shown(bucket, answer, words):
    bucket.server.fault = lambda request, usual: answer if ".npy" in request.path else usual()
    message = one_line(f"info {bucket / 'in.npy'}")
    assert words in message and "hush" not in message
