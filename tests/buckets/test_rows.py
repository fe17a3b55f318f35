"""Shuffles and tied arrays, from bucket to bucket. The formats' own libraries read them back."""

import os

import numpy as np
import pandas as pd
import pytest

from tests.buckets.fixtures import on_real_servers
from tests.buckets.test_jobs import fetched_parts
from tests.conventions import cells, test_members, test_ome
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    quick_only,
    run,
    save,
    short_seeks,
    slabs_of,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("temp_dir", quick_only(["", "URL"], "URL"))
def test_a_shuffle_goes_through_an_intermediate(bucket, temp_dir):
    values = numbered(96, 8)
    source = bucket.upload(save("in.h5", values, chunks=(8, 8), compression="gzip"))
    option = temp_dir and f"--temp-dir {bucket / 'temp'}"
    with slabs_of(512), short_seeks():
        line = f"split {source} -n 2 --shuffle --seed 3 -f npy -o {bucket / 'out'} --json"
        assert run(f"{line} {option}").json["stages"] == 2
    shuffled = values[np.random.RandomState(3).permutation(96)]
    assert_all_same(fetched_parts(bucket, "out"), np.array_split(shuffled, 2))
    assert not bucket.versions("temp")
    run(f"join {bucket / 'out'} -o again.npy")
    assert_same(load("again.npy"), values)


def test_tables_are_cut_with_their_array(bucket):
    table = pd.DataFrame({"row": range(12), "kind": list("ab" * 6)})
    table.to_csv("t.csv", index=False)
    table.to_parquet("p.parquet")
    array, text, typed = map(bucket.upload, (save("x.npy", np.arange(12)), "t.csv", "p.parquet"))
    run(f"split {array} {text} {typed} --together --by {text}:kind --shuffle -o {bucket / 'out'}")
    rows = np.load(bucket.download("out/x-b.npy"))
    assert sorted(rows) == [1, 3, 5, 7, 9, 11]
    assert list(pd.read_csv(bucket.download("out/t-b.csv")).row) == list(rows)
    run(f"verify {bucket / 'out'}")
    run(f"join {bucket / 'out/p.manifest.json'} -o {bucket / 'again.parquet'}")
    pd.testing.assert_frame_equal(pd.read_parquet(bucket.download("again.parquet")), table)


def test_predictions_are_blended_from_bucket_to_bucket(bucket):
    values = numbered(9, 8, dtype="f4")
    run(f"split {save('in.npy', values)} -a 0,1 --size 5 --stride 3 -o {bucket / 'tiles'}")
    for number, tile in enumerate(fetched_parts(bucket, "tiles")):
        os.makedirs("scores", exist_ok=True)
        save(f"scores/in-0000{number}.zarr", np.stack([tile, -tile]))
    scores = bucket.upload("scores")
    run(f"join {bucket / 'tiles'} --from {scores} --blend linear -o {bucket / 'whole.h5'}")
    assert_same(load(bucket.download("whole.h5")), np.stack([values, -values]))


@on_real_servers
@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_cells_are_shuffled_and_joined_back(bucket, suffix):
    data = cells.write(cells.cells(pairs=False), f"in{suffix}")
    run(f"split {bucket.upload(f'in{suffix}')} -n 2 --shuffle --seed 5 -o {bucket / 'out'}")
    rows = np.array_split(np.random.RandomState(5).permutation(len(data)), 2)
    for part, own in zip(fetched_parts(bucket, "out", cells.read), rows, strict=True):
        cells.assert_same_cells(part, data[own])
    run(f"verify {bucket / 'out'}")
    run(f"join {bucket / 'out'} -o {bucket / 'again'}{suffix}")
    cells.assert_same_cells(cells.read(bucket.download(f"again{suffix}")), data)


@on_real_servers
@pytest.mark.parametrize("version", [2, 3])
def test_a_pyramid_is_tiled_and_joined_back(bucket, version):
    values = test_ome.image(version=version, shape=(3, 2, 24, 16))
    run(f"split {bucket.upload('in.zarr')} -a y --size 16 -o {bucket / 'out'}")
    tile = values[..., 16:, :]
    test_ome.assert_image(bucket.download("out/in-00001.zarr"), tile, (16, 0), tile[:, :1] % 7)
    run(f"verify {bucket / 'out'}")
    run(f"join {bucket / 'out'} -o {bucket / 'again.zarr'}")
    test_ome.assert_image(bucket.download("again.zarr"), values, (0, 0), values[:, :1] % 7)


@pytest.mark.heavy
def test_members_are_dealt_out_and_joined_back(bucket):
    test_members.episodes("in.h5", range(3, 7))
    run(f"split {bucket.upload('in.h5')} --members data/demo_* -n 2 -o {bucket / 'out'}")
    assert test_members.origins(bucket.download("out/in-00001.h5")) == test_members.named([2, 3])
    run(f"join {bucket / 'out'} -o {bucket / 'again.h5'}")
    assert test_members.origins(bucket.download("again.h5")) == test_members.named(range(4))
