"""The other side of remote.py: python remote_peers.py NAME, in the folder that holds the data.

It has what an expert would write instead, and the steps that fill the bucket and check outputs.
Each imports only what it needs.
"""

import os
import sys

from peers import parts

BUCKET, COUNT = "benchmark", 4


def tensorstore_split():
    import tensorstore

    def open_at(path, **options):
        store = {"driver": "s3", "bucket": BUCKET, "path": f"{path}/", "aws_region": "us-east-1"}
        store |= {"endpoint": os.environ["AWS_ENDPOINT_URL"]}
        store |= {"aws_credentials": {"type": "environment"}}
        return tensorstore.open({"driver": "zarr3", "kvstore": store}, context=context, **options)

    context = tensorstore.Context({"s3_request_concurrency": {"limit": 64}})
    array = open_at("slices.zarr").result()
    like = {"dtype": array.dtype, "codec": array.codec, "chunk_layout": array.chunk_layout}
    wanted = list(parts(array.shape, 0, COUNT, ".zarr"))
    targets = [open_at(path, create=True, shape=shape, **like) for path, _, shape in wanted]
    pairs = zip(targets, wanted, strict=True)
    for write in [t.result().write(array[index].translate_to[0]) for t, (_, index, _) in pairs]:
        write.result()


def h5py_to_npy():
    import h5py
    import numpy as np
    import s3fs

    os.mkdir("out")
    with s3fs.S3FileSystem().open(f"{BUCKET}/slices.nc") as stream, h5py.File(stream) as file:
        for path, index, _ in parts(file["data"].shape, 0, COUNT, ".npy"):
            np.save(path, file["data"][index])


def boto3_upload():
    from concurrent.futures import ThreadPoolExecutor

    import boto3
    import numpy as np

    client, array = boto3.client("s3"), np.load("slices.npy", "r")
    os.mkdir("out")
    with ThreadPoolExecutor(COUNT) as threads:
        uploads = []
        for path, index, _ in parts(array.shape, 0, COUNT, ".npy"):
            np.save(path, array[index])
            uploads.append(threads.submit(client.upload_file, path, BUCKET, path))
    for upload in uploads:
        upload.result()


def _bucket():
    import boto3
    from botocore.config import Config

    # The retries outlast the start of the server.
    return boto3.resource("s3", config=Config(retries={"max_attempts": 10})).Bucket(BUCKET)


def fill_bucket():
    from run import files

    (bucket := _bucket()).create()
    for path in ("slices.nc", *files("slices.zarr")):
        with open(path, "rb") as file:
            bucket.put_object(Key=path, Body=file)


def fetch_output():
    bucket = _bucket()
    for found in bucket.objects.filter(Prefix="out/"):
        os.makedirs(os.path.dirname(found.key), exist_ok=True)
        with open(found.key, "wb") as file:
            file.write(found.get()["Body"].read())


def clear_bucket():
    _bucket().objects.filter(Prefix="out/").delete()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
