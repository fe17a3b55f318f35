"""HDF5's structure and types survive split and join, as h5py and h5diff see them."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5a, h5d, h5p, h5s, h5t

from arraysplit_cli.formats.hdf5.library import call
from tests.formats.reading import assert_same_facts, assert_same_file, facts_of, h5diff, plain
from tests.support import (
    assert_all_same,
    assert_same,
    left_out,
    load,
    numbered,
    parts_of,
    refused,
    run,
)

COLOURS = h5py.enum_dtype({"red": 1, "green": 2}, basetype="u1")
PART = "in-parts/in-00001.h5"


def round_trip(options="-n 2"):
    result = run(f"split in.h5 {options} --json")
    run("verify in-parts")
    run("join in-parts -o out.h5")
    assert_same_file("out.h5", "in.h5")
    assert h5diff("out.h5", "in.h5") == ""
    return result


def ragged(*rows):
    values = np.empty(len(rows), h5py.vlen_dtype("i2"))
    values[:] = [np.array(row, "i2") for row in rows]
    return values


TYPES = {
    "enum": np.array([1, 2, 2, 1], COLOURS),
    "bool": np.array([True, False, True, True]),
    "big-endian": numbered(4, 2, dtype=">f8"),
    "complex": numbered(4, dtype="c8"),
    "fixed text": np.array([b"a", b"bcd", b"", "é".encode()], h5py.string_dtype("utf-8", 3)),
    "text": np.array(["a", "", "é€", "long " * 99], h5py.string_dtype()),
    "bytes": np.array([b"a", b"\xff", b"", b"d"], h5py.string_dtype("ascii")),
    "ragged": ragged([1], [], [2, 3], [4, 5, 6]),
    "opaque": numbered(4).view("V4"),
    "time": numbered(4, dtype=h5py.opaque_dtype(np.dtype("M8[s]"))),
    "padded": np.array([(1, 2)] * 4, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    "compound": np.array(
        [(i, f"row {i}", [i, -i], 1) for i in range(4)],
        [("id", "i4"), ("name", h5py.string_dtype()), ("pair", "f4", 2), ("colour", COLOURS)],
    ),
}


@pytest.mark.parametrize("kind", TYPES)
def test_types_survive_in_datasets_and_attributes(kind):
    values = TYPES[kind]
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("flat", data=values, dtype=values.dtype)
        chunks = (2, *values.shape[1:])
        file.create_dataset("packed", data=values, chunks=chunks, compression="gzip")
        file.attrs.create("same", values, dtype=values.dtype)
    expected = np.split(load("in.h5", "packed"), 2)
    assert list(map(plain, parts_of(round_trip(), "packed"))) == list(map(plain, expected))


def test_array_types_and_null_dataspaces_keep_their_shapes():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (4,), np.dtype(("i4", (3,))))[...] = numbered(4, 3)
        file["nothing"] = h5py.Empty("f4")
        file["scalar"] = 7
    assert_all_same(parts_of(round_trip()), np.split(numbered(4, 3), 2))
    assert "the empty dataset nothing" in left_out("split in.h5 -n 2 -f npz -o other")
    run("join other -o back.h5")
    with h5py.File("back.h5") as file:
        assert (file["nothing"].shape, file["data"].dtype.shape) == (None, (3,))


def test_absent_chunks_of_an_array_type_read_as_its_fill_value():
    kind, creation = h5t.py_create(np.dtype(("i4", (2,)))), h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((2,))
    call("H5Pset_fill_value", creation, kind, numbered(2).tobytes())  # h5py cannot set it.
    with h5py.File("in.h5", "w") as file:
        h5d.create(file.id, b"data", kind, h5s.create_simple((4,)), creation)
    parts = parts_of(run("split in.h5 --indices 1 --json"))
    assert [part.tolist() for part in parts] == [[[1, 2]], [[1, 2]] * 3]


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_integers_that_do_not_fill_their_bytes_are_converted(chunks):
    kind = h5t.STD_I16LE.copy()
    kind.set_precision(12)
    kind.set_offset(4)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (4,), h5py.Datatype(kind), chunks=chunks)[...] = [1, -2, 3, 4]
    round_trip()
    run("join in.h5 -o out.npy")
    assert load("out.npy").tolist() == [1, -2, 3, 4]
    assert "12-bit" in refused("pad in.h5 --width 1 --value 5000 -o padded.h5")


def test_attributes_keep_their_exact_types():
    with h5py.File("in.h5", "w", track_order=True) as file:
        file["data"] = numbered(4)
        file.attrs["z first"] = np.zeros(10_000)
        file.attrs["empty"] = h5py.Empty("i2")
        file.attrs.create("not UTF-8", b"\xff\xfe", dtype=h5py.string_dtype("ascii"))
        full = h5t.C_S1.copy()
        full.set_size(6)
        h5a.create(file.id, b"class", full, h5s.create(h5s.SCALAR)).write(np.array(b"double"), full)
    round_trip()
    assert_same_facts(facts_of(PART, only=""), facts_of("in.h5", only=""))


def test_links_named_types_and_the_user_block_survive():
    with h5py.File("in.h5", "w", userblock_size=512) as file:
        file["types/row"] = np.dtype([("a", "i2"), ("b", "f4")])
        file["types/row"].attrs["note"] = "named"
        file.create_dataset("group/é/rows", (4,), file["types/row"])[...] = np.ones(
            4, "i2,f4"
        ).astype(file["types/row"].dtype)
        file["hard"] = file["group/é/rows"]
        file["group/loop"] = file["group"]
        file["soft"] = h5py.SoftLink("/group/é/rows")
        file["dangling"] = h5py.SoftLink("/nowhere")
        file["external"] = h5py.ExternalLink("missing.h5", "/x")
        file.create_group("empty")
        file.create_dataset("never written", (4,), "i4", fillvalue=9)
    with open("in.h5", "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file")
    assert_all_same(parts_of(round_trip(), "never written"), [np.full(2, 9, "i4")] * 2)
    assert Path(PART).read_bytes().startswith(b"MATLAB 7.3")
    words = left_out("join in.h5 -o out.zarr")
    for lost in ("2 soft links", "1 external link", "named type", "hard link", "user block"):
        assert lost in words


def test_dimension_scales_and_labels_are_cut_and_stay_attached():
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", data=numbered(4, 4))
        for name, axis in (("x", 0), ("x2", 0), ("y", 1)):
            file[name] = numbered(4, dtype="f4")
            file[name].make_scale(name)
            data.dims[axis].attach_scale(file[name])
        data.dims[1].label = "across"
    round_trip()
    with h5py.File(PART) as file:
        assert [[scale.shape for scale in dim.values()] for dim in file["data"].dims] == [
            [(2,), (2,)],
            [(4,)],
        ]


@pytest.fixture
def referring():
    with h5py.File("in.h5", "w") as file:
        file["a"], file["b"] = numbered(4), -numbered(4)
        targets = [file["b"].ref, file["a"].ref, h5py.Reference(), file["b"].ref]
        file.create_dataset("refs", data=targets, dtype=h5py.ref_dtype)
        file["a"].attrs["partner"] = file["b"].ref


def test_references_are_remapped(referring):
    round_trip()
    with h5py.File(PART) as file:
        assert file[file["refs"][1]].name == file[file["a"].attrs["partner"]].name == "/b"
        assert not file["refs"][0]


@pytest.mark.parametrize("chosen", ["a", "refs"])
def test_a_reference_to_what_is_left_out_is_refused_with_the_way_out(referring, chosen):
    assert "--copy b" in refused(f"split in.h5 -n 2 -d {chosen}")
    run(f"split in.h5 -n 2 -d {chosen} --copy b" + " -d a" * (chosen == "refs"))
    assert_same(load(PART, "b"), -numbered(4))


def test_a_region_survives_only_in_an_array_that_is_copied():
    with h5py.File("in.h5", "w") as file:
        file["a"], file["b"] = numbered(4), numbered(4)
        file["a"].attrs["region"] = file["b"].regionref[1:3]
    assert "--copy b" in refused("split in.h5 -n 2")
    round_trip("-n 2 --copy b")


def test_pytables_row_count_stays_true():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("table", data=np.ones(5, "i4,f4"), maxshape=(None,))
        file["table"].attrs["NROWS"] = np.int64(5)
    round_trip()
    run("pad in.h5 --width 1 -o padded.h5")
    for path, rows in ((PART, 2), ("padded.h5", 7)):
        with h5py.File(path) as file:
            assert file["table"].attrs["NROWS"] == len(file["table"]) == rows


def test_compact_datasets_stay_compact():
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_layout(h5d.COMPACT)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=numbered(4), dcpl=creation)
    assert_all_same(parts_of(round_trip()), np.split(numbered(4), 2))


def test_flat_and_chunked_datasets_share_a_file(tiny_slabs):
    with h5py.File("in.h5", "w") as file:
        file["flat"] = numbered(40, 3)
        file.create_dataset("chunked", data=numbered(40, 3), chunks=(7, 2))
        file["text"] = np.array(list(map(str, range(40))), h5py.string_dtype())
    assert_all_same(parts_of(round_trip("-n 2 -j 2"), "flat"), np.split(numbered(40, 3), 2))


def test_a_virtual_dataset_is_read_and_a_missing_source_is_an_error():
    os.mkdir("data")
    layout = h5py.VirtualLayout((2, 3), "i4")
    for row in range(2):
        with h5py.File(f"data/{row}.h5", "w") as file:
            file["x"] = numbered(3) * (row + 1)
        layout[row] = h5py.VirtualSource(f"{row}.h5", "x", (3,))
    with h5py.File("data/in.h5", "w") as file:
        file.create_virtual_dataset("data", layout, fillvalue=-1)
    parts = parts_of(run("split data/in.h5 -n 2 --json"))
    assert [part.tolist() for part in parts] == [[[1, 2, 3]], [[2, 4, 6]]]
    os.remove("data/1.h5")
    assert "data/1.h5 is missing" in refused("split data/in.h5 -n 2 -o again")
    h5py.File("data/1.h5", "w").close()
    assert "source x in data/1.h5" in refused("split data/in.h5 -n 2 -o again")


def test_external_storage_is_read_and_a_short_file_is_an_error():
    numbered(6).tofile("values.bin")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (6,), "i4", external=[("values.bin", 0, 24)])
    assert_all_same(parts_of(run("split in.h5 -n 2 --json")), np.split(numbered(6), 2))
    os.truncate("values.bin", 20)
    assert "values.bin" in refused("split in.h5 -n 2 -o again")


def test_an_output_that_is_open_elsewhere_is_not_truncated():
    np.save("in.npy", numbered(4))
    with h5py.File("out.h5", "w") as held:
        held["data"] = numbered(2)
        held.flush()
        assert "--force" in refused("join in.npy -o out.h5")
        run("join in.npy -o out.h5 --force")
        assert_same(held["data"][...], numbered(2))
    assert_same(load("out.h5"), numbered(4))


def test_groups_past_the_depth_limit_are_refused():
    with h5py.File("in.h5", "w") as file:
        file["g/" * 99 + "data"] = numbered(2)
    run("split in.h5 -n 2")
    with h5py.File("in.h5", "a") as file:
        file.create_group("h/" * 150)
    assert "deeper than the limit, 100" in refused("split in.h5 -n 2 -o again")


def test_a_truncated_file_is_refused():
    with h5py.File("in.h5", "w") as file:
        file["data"] = numbered(4000)
    os.truncate("in.h5", 9000)
    assert "truncated" in refused("split in.h5 -n 2")


def test_a_dataset_of_strings_with_no_dataspace_is_kept():
    with h5py.File("in.h5", "w") as file:
        file["data"] = numbered(4)
        file["nothing"] = h5py.Empty(h5py.string_dtype())
    run("split in.h5 -n 2")
    run("join in-parts -o out.h5")
    with h5py.File("out.h5") as file:
        assert file["nothing"].shape is None
        assert h5py.check_string_dtype(file["nothing"].dtype)
