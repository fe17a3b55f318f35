"""HDF5's chunks and filters: moved as they are, or encoded again without changing a value."""

import threading
import zlib
from pathlib import Path
from unittest import mock

import h5py
import hdf5plugin
import numpy as np
import pytest

from arraysplit_cli import formats
from arraysplit_cli.formats.hdf5 import builder, store
from tests.formats.reading import assert_same_file, facts_of
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    slabs_of,
)

VALUES = np.cumsum(np.random.default_rng(0).normal(size=(48, 40)), 1).astype("f4")
LOSSLESS = {
    "none": {},
    "gzip": {"compression": "gzip", "compression_opts": 7, "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "szip": {"compression": "szip"},
    "bzip2": hdf5plugin.BZip2(),
    "lz4": hdf5plugin.LZ4(),
    "zstd": hdf5plugin.Zstd(5),
    "blosc": hdf5plugin.Blosc("zstd", 3, hdf5plugin.Blosc.BITSHUFFLE),
    "blosc snappy": hdf5plugin.Blosc("snappy"),
    "blosc2": hdf5plugin.Blosc2(),
    "bitshuffle": hdf5plugin.Bitshuffle(),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
}
LOSSY = {
    "scaleoffset": {"scaleoffset": 2},
    "zfp": hdf5plugin.Zfp(accuracy=0.1),
    "sz": hdf5plugin.SZ(absolute=0.1),
    "sz3": hdf5plugin.SZ3(absolute=0.1),
    "sperr": hdf5plugin.Sperr(absolute=0.1),
}


def split_and_join(cut):
    result = run(f"split in.h5 --indices {cut} --json")
    assert_all_same(parts_of(result), np.split(load("in.h5"), [cut]))
    run("join in-parts -o out.h5")
    assert_same(load("out.h5"), load("in.h5"))
    return result


@pytest.mark.parametrize("cut", [16, 21])
@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_filters_are_kept(name, cut):
    save("in.h5", VALUES, chunks=(16, 32), fillvalue=-1, maxshape=(None, 50), **LOSSLESS[name])
    result = split_and_join(cut)
    assert (result.json["routes"]["values"] == 0) == (cut == 16)
    assert_same_file("out.h5", "in.h5")
    part, source = facts_of("in-parts/in-00001.h5"), facts_of("in.h5")
    for aspect in ("filters", "layout", "fill", "maxshape"):
        assert part["data", aspect] == source["data", aspect]


@pytest.mark.parametrize("cut", [16, 21])
@pytest.mark.parametrize("name", LOSSY)
def test_lossy_filters_are_never_applied_again(name, cut):
    save("in.h5", VALUES, chunks=(16, 40), **LOSSY[name])
    result = split_and_join(cut)
    if cut == 16 and name in ("scaleoffset", "zfp"):
        assert_same_file("out.h5", "in.h5")
    else:
        assert "lossy filter of data is dropped" in result.err


def test_integer_filters_are_lossless():
    save("in.h5", numbered(48, 4), chunks=(16, 4), scaleoffset=0)
    assert "lossy" not in split_and_join(21).err
    assert_same_file("out.h5", "in.h5")


def test_the_filter_for_one_detector_is_not_trusted():
    save("in.h5", numbered(48, 40, dtype="u2"), chunks=(16, 40), **hdf5plugin.FciDecomp())
    assert "is dropped" in split_and_join(21).err


@pytest.mark.parametrize("name", ["lzf", "blosc"])
def test_chunks_that_a_filter_skipped_stay_readable(name):
    noise = np.random.default_rng(1).integers(0, 256, 64, "u1")
    save("in.h5", noise, chunks=(16,), **LOSSLESS[name])
    assert split_and_join(32).json["routes"]["values"] == 0


def test_chunks_are_found_where_the_library_lists_them_wrongly():
    with h5py.File("in.h5", "w", libver="latest") as file:
        data = file.create_dataset("data", (4, 6), "i4", chunks=(2, 2), maxshape=(4, None))
        data[2:, :2], data[:2, 4:] = 7, 8
    assert split_and_join(2).json["routes"]["values"] == 0
    with h5py.File("out.h5") as file:
        assert file["data"].id.get_num_chunks() == 2


def test_a_part_hides_none_of_its_neighbours_data():
    save("in.h5", numbered(8), chunks=(4,), maxshape=(None,))
    run("split in.h5 --indices 2")
    with h5py.File("in-parts/in-00000.h5", "a") as file:
        file["data"].resize((4,))
        assert file["data"][...].tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("compression", [None, "lzf"])
def test_absent_chunks_that_are_never_filled_leak_nothing(compression, tiny_slabs):
    with h5py.File("in.h5", "w") as file:
        storage = {"chunks": (16,), "fill_time": "never", "compression": compression}
        file.create_dataset("data", (64,), "i4", fillvalue=5, **storage)[:16] = 9
    run("join in.h5 -o out.npy -j 1")
    assert load("out.npy").tolist() == [9] * 16 + [0] * 48


@pytest.mark.parametrize(
    ("option", "ids"),
    [
        ("none", []),
        ("gzip:9", [1]),
        ("lzf", [32000]),
        ("lz4", [32004]),
        ("zstd:7", [32015]),
        ("blosc", [32001]),
    ],
)
def test_options_override_the_storage(option, ids):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=VALUES, chunks=(16, 32), compression="gzip")
        file["text"] = np.array(list(map(str, range(48))), h5py.string_dtype())
    run(f"join in.h5 -o out.h5 --chunks 5,-1 --compression {option}")
    facts = facts_of("out.h5")
    assert ([id for id, *_ in facts["data", "filters"]], facts["data", "layout"][1]) == (
        ids,
        (5, 40),
    )
    assert_same_file("out.h5", "in.h5", but=("filters", "layout", "maxshape"))


def test_chunks_none_makes_it_contiguous():
    save("in.h5", VALUES, chunks=(16, 32), compression="gzip")
    run("join in.h5 -o out.h5 --chunks none")
    assert facts_of("out.h5")["data", "layout"] == (h5py.h5d.CONTIGUOUS, None)
    assert_same(load("out.h5"), VALUES)


@pytest.mark.parametrize(
    "options", ["-n 2 -f npy", "-n 2 -f npz", "-n 2 -f zarr", "--size 1 --squeeze"]
)
def test_join_restores_the_storage(options):
    with h5py.File("in.h5", "w") as file:
        storage = {"chunks": (2, 3), "fillvalue": 7, "maxshape": (None, 9), **LOSSLESS["gzip"]}
        data = file.create_dataset("in/data", data=numbered(3, 5, dtype=">i2"), **storage)
        data.attrs.update(units="m", fixed=np.bytes_("text"), range=np.array([1, 2], "f4"))
        data.dims[0].label = "row"
        file["in"].attrs["count"] = np.uint8(3)
    run(f"split in.h5 {options}")
    run("join in-parts -o out.h5")
    assert_same_file("out.h5", "in.h5", but=("attributes", "links"))


@pytest.mark.parametrize(
    ("name", "stored", "cause"),
    [
        ("gzip", b"junk" * 9, "the chunk at (4,) of /data in in.h5 is corrupt"),
        ("gzip", zlib.compress(bytes(2**24)), "the chunk at (4,) of /data in in.h5 is corrupt"),
        ("lzf", b"\xff" * 9, "/data in in.h5"),
    ],
    ids=["junk", "too large", "junk for the library"],
)
def test_a_corrupt_chunk_is_named(name, stored, cause):
    save("in.h5", numbered(8), chunks=(4,), compression=name)
    with h5py.File("in.h5", "a") as file:
        file["data"].id.write_direct_chunk((4,), stored)
    assert cause in refused("join in.h5 -o out.npy")


def test_a_missing_filter_allows_moving_chunks_only():
    with h5py.File("in.h5", "w") as file:
        storage = {"chunks": (4,), "compression": 40000, "allow_unknown_filter": True}
        data = file.create_dataset("data", (8,), "i4", **storage)
        data.id.write_direct_chunk((4,), b"opaque")
    assert "filter 40000, which is not installed" in refused("split in.h5 -n 3")
    run("split in.h5 -n 2")
    with h5py.File("in-parts/in-00001.h5") as file:
        assert file["data"].id.read_direct_chunk((0,)) == (0, b"opaque")


def test_neighbours_that_differ_in_one_property_keep_their_own():
    usual = {"chunks": (2, 4), "compression": "gzip", "fillvalue": 1, "dtype": "<i4"}
    changes = [{"fillvalue": 2}, {"chunks": (4, 2)}, {"compression_opts": 9}, {"dtype": ">i4"}]
    changes += [{"chunks": (2, 3)}, {"shuffle": True}, {"fletcher32": True}, {"dtype": "<u4"}]
    storages = [storage for change in changes for storage in (usual, usual, usual | change)]
    with h5py.File("in.h5", "w", track_order=True) as file:
        for number, storage in enumerate(storages):
            file.create_dataset(str(number), (12, 4), **storage)[:2] = number
    run("split in.h5 -n 3")
    run("join in-parts -o out.h5")
    with h5py.File("in.h5") as source, h5py.File("out.h5") as joined:
        for name, dataset in source.items():
            for key in {key for change in changes for key in change}:
                assert getattr(joined[name], key) == getattr(dataset, key)
            np.testing.assert_array_equal(joined[name], dataset)


def test_a_thread_that_holds_the_library_never_waits_for_one_that_wants_it():
    save("in.h5", np.ones((4, 4)), chunks=(2, 2))
    with formats.load("hdf5").open("in.h5") as store:
        ours, theirs = store.array("data").chunks, store.array("data").chunks
        waiter = threading.Thread(target=theirs.get, args=[(0, 0)], daemon=True)

        def hold():
            with ours.lock:
                waiter.start()
                waiter.join(0.1)
                ours.get((0, 0))

        holder = threading.Thread(target=hold, daemon=True)
        holder.start()
        holder.join(60)
        assert not holder.is_alive()
        waiter.join()


def test_the_storage_of_similar_datasets_is_predicted_once():
    with h5py.File("in.h5", "w") as file:
        for width in range(4, 10):
            file.create_dataset(str(width), data=numbered(4, width), chunks=(2, 4), compression=1)
    with mock.patch.object(builder, "create_dataset", wraps=builder.create_dataset) as create:
        run("split in.h5 -n 2 --dry-run")
    assert create.call_count == 1


def test_many_contiguous_datasets_are_not_paid_for_in_every_part():
    arrays = {str(number): numbered(8, 4000) + number for number in range(20)}
    with h5py.File("in.h5", "w") as file:
        file.update(arrays)
    with (
        mock.patch.object(builder, "create_dataset", wraps=builder.create_dataset) as create,
        mock.patch.object(store, "open_file", wraps=store.open_file) as open_file,
    ):
        result = run("split in.h5 -n 2 --json")
    assert create.call_count == 1 + len(arrays)
    assert open_file.call_count <= 2 * 3
    for name, values in arrays.items():
        assert_all_same(parts_of(result, name), np.split(values, 2))


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_neighbours_whose_fields_differ_in_order_alone_keep_their_own(chunks):
    with h5py.File("in.h5", "w") as file:
        for names, offsets in (("ab", [0, 4]), ("ba", [4, 0])):
            dtype = np.dtype({"names": list(names), "formats": ["i4"] * 2, "offsets": offsets})
            file.create_dataset(names, data=numbered(8).view(dtype), chunks=chunks)
    run("join in.h5 -o out.h5")
    with h5py.File("in.h5") as source:
        for name, dataset in source.items():
            assert_same(load("out.h5", name), dataset[...])


@pytest.mark.parametrize("slab", [64, 2**22])
@pytest.mark.parametrize("stored", [slice(None), slice(8, 30)])
def test_unfiltered_rows_keep_their_values_and_leave_blank_chunks_absent(stored, slab):
    values = np.full((43, 3), 7, ">i2")
    values[stored] = np.arange(129).reshape(43, 3)[stored]
    values[13:26], values[18, 1] = 7, 0
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("data", (43, 3), ">i2", chunks=(4, 3), fillvalue=7)
        dataset[stored] = values[stored]
    with slabs_of(slab):
        run("join in.h5 --slice 1: -o out.h5")
    chunks = [values[start : start + 4] for start in range(1, 43, 4)]
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["data"], values[1:], strict=True)
        assert file["data"].id.get_num_chunks() == sum((chunk != 7).any() for chunk in chunks)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("maxshape", [None, (None, 1024), (43, None), (None, None)])
@pytest.mark.parametrize("userblock", [0, 512])
def test_large_unfiltered_chunks_are_read_rightly_from_any_index(libver, maxshape, userblock):
    values = numbered(43, 1024)
    with h5py.File("in.h5", "w", libver=libver, userblock_size=userblock) as file:
        whole, holed = (
            file.create_dataset(name, values.shape, "i4", chunks=(4, 1024), maxshape=maxshape)
            for name in ("whole", "holed")
        )
        for start in range(40, -1, -4):  # The chunks lie backwards, between those of the other.
            for dataset in (whole, holed) if start != 20 else (whole,):
                dataset[start : start + 4] = values[start : start + 4]
    with slabs_of(2**15):
        result = run("split in.h5 -n 3 --json")
    assert_all_same(parts_of(result, "whole"), np.array_split(values, 3))
    values[20:24] = 0
    assert_all_same(parts_of(result, "holed"), np.array_split(values, 3))
    for part in Path("in-parts").glob("*.h5"):  # No reserved space is left over.
        assert part.stat().st_size < 2**18
