"""What no part can hold, from bucket to bucket."""

from pathlib import Path

import anndata
import numpy as np
import pytest

from tests.commands import test_sidecar as sources
from tests.support import numbered, run

pytestmark = pytest.mark.filterwarnings("ignore")


def round_trip(bucket, source, options, output):
    run(f"split {bucket.upload(source)} -n 2 {options} -o {bucket / 'parts'}")
    assert run(f"verify {bucket / 'parts'} --json").json["whole"]
    run(f"join {bucket / 'parts'} -o {bucket / output}")
    return bucket.download(output)


def test_pairs_come_back(bucket):
    source = sources.cells()
    joined = round_trip(bucket, "in.h5ad", "--shuffle", "out.h5ad")
    sources.assert_same_pairs(anndata.read_h5ad(joined), source)


def test_links_come_back(bucket):
    sources.episodes()
    sources.assert_linked(round_trip(bucket, "in.h5", "--members 'demo_*' -f npz", "out.h5"), 4)


def test_the_files_of_a_store_come_back_and_can_be_replaced(bucket):
    files = sources.store()
    assert sources.files_in(round_trip(bucket, "in.zarr", "-f npy", "out.zarr"), files) == files
    run(f"split in.zarr -n 3 -f npy -o {bucket / 'local'}")
    run(f"split in.zarr -n 2 -f npy -o {bucket / 'local'} --force")
    run(f"join {bucket / 'local'} -o {bucket / 'out.zarr'} --force")
    assert run(f"verify {bucket / 'out.zarr'} --source in.zarr --json").json["whole"]


@pytest.mark.parametrize(("suffix", "options"), [(".npy", ""), (".bin", "--dtype u1 --offset 9")])
def test_headers_and_trailers_come_back(bucket, suffix, options):
    with open(source := f"in{suffix}", "wb") as file:
        file.write(b"header" if options else b"")
        np.save(file, numbered(6))
        np.save(file, numbered(2))
    joined = round_trip(bucket, source, options, f"out{suffix}")
    assert Path(joined).read_bytes() == Path(source).read_bytes()
