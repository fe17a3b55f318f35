import os
import random
from pathlib import Path

import numpy as np
import pytest

from tests.strategies import PADDED, noise
from tests.support import assert_all_same, attempt, numbered, parts_of, refused, run, save


def write(header, data=b"", version=1, path="in.npy"):
    text = header.encode()
    length = len(text).to_bytes(2 if version == 1 else 4, "little")
    Path(path).write_bytes(b"\x93NUMPY" + bytes([version, 0]) + length + text + data)
    return path


def header(descr="'<i4'", shape="(6,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n"


def round_trip(options="-n 2"):
    result = run(f"split in.npy {options} --json")
    run("join in-parts -o out.npy")
    assert Path("out.npy").read_bytes() == Path("in.npy").read_bytes()
    return result


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    "values",
    [
        noise((5, 3), [("温度", "<f4"), ("é", "u1")]),
        noise((3,), [(f"field{n}", "u1") for n in range(6000)]),
        noise((4,), [(("a title", "a"), "<i2", (2, 3)), ("b", [("c", ">f4")])]),
        np.asfortranarray(noise((2, 4, 3), ">c8")),
        np.asfortranarray(noise((2, 4), "u1")),
        noise((0, 3), "<f8"),
        noise((4, 2), np.longdouble),
    ],
    ids=["version 3", "version 2", "nested", "fortran", "rows", "empty", "long double"],
)
def test_each_part_is_the_file_that_numpy_saves(values):
    save("in.npy", values)
    for part, expected in zip(round_trip().json["parts"], np.array_split(values, 2), strict=True):
        if values.flags.f_contiguous and values.ndim > 1:
            expected = np.asfortranarray(expected)
        assert Path(part["path"]).read_bytes() == Path(save("numpy.npy", expected)).read_bytes()


def test_the_padding_in_structs_survives_a_cut_through_rows():
    values = noise((6, 4), PADDED)
    save("in.npy", values)
    stored = Path(round_trip("-n 2 -a 1").json["parts"][1]["path"]).read_bytes()
    assert stored.endswith(values.view("V16")[:, 2:].tobytes())


def test_an_old_header_comes_back():
    write(header(shape="(6L,)"), numbered(6).tobytes())
    assert_all_same(parts_of(round_trip()), np.split(numbered(6), 2))


@pytest.mark.parametrize(("descr", "size"), [("'<V2'", 2), ("'<f1'", 1), ("'|a4'", 4)])
def test_types_that_numpy_would_respell_are_kept_as_written(descr, size):
    write(header(descr), os.urandom(6 * size))
    assert descr.encode() in Path(round_trip().json["parts"][0]["path"]).read_bytes()


def test_bytes_after_the_array_draw_a_warning():
    with open("in.npy", "wb") as file:
        np.save(file, numbered(4))
        np.save(file, numbered(4))
    assert "144 bytes after its array" in run("split in.npy -n 2").err


def test_a_truncated_file_is_refused():
    os.truncate(save("in.npy", numbered(100)), 300)
    assert "needs 528 bytes, and there are 300" in refused("split in.npy -n 2")


@pytest.mark.parametrize("dtype", [object, [("a", object)]])
def test_a_pickle_is_never_loaded(dtype, monkeypatch):
    save("in.npy", np.zeros(4, dtype))
    monkeypatch.delattr("pickle.load")
    assert "pickled" in refused("split in.npy -n 2")
    assert "pickled" in refused("info in.npy")


@pytest.mark.parametrize(
    "text",
    [
        *(header(shape=shape) for shape in ("(-1,)", "(True,)", f"({2**64},)", "[6]", "(6.0,)")),
        *(header(descr) for descr in ("'junk'", "5", "[('a',)]", "'(2,)i4'", "print(1)")),
        header()[:30],
        "(" * 5000,
        "[]",
    ],
)
def test_a_damaged_header_is_refused(text):
    assert "damaged .npy header" in refused(f"split {write(text, bytes(24))} -n 2")


def test_the_header_has_a_limit():
    assert "the limit is 1.0 MiB" in refused(f"info {write(header() + ' ' * 2**21, version=2)}")


@pytest.mark.filterwarnings("ignore")
def test_a_mutated_header_gives_numpys_result_or_a_refusal():
    choose = random.Random(0)
    original = Path(save("in.npy", noise((4, 3), [("a", "<i2"), ("b", "S2")]))).read_bytes()
    outcomes = set()
    for _ in range(500):
        mutated = bytearray(original)
        for _ in range(choose.randint(1, 2)):
            mutated[choose.randrange(110)] = choose.choice(b"0123(),'<>[]{}: OUL\0\xff\x93")
        Path("in.npy").write_bytes(mutated)
        result = attempt("split in.npy -n 2 --force --json")
        outcomes.add(result.status)
        if result.status == 0:
            try:
                expected = np.load("in.npy")
            except (TypeError, ValueError):  # A header that only we read.
                run("verify in-parts")
            else:
                assert_all_same(parts_of(result), np.array_split(expected, 2))
    assert outcomes == {0, 1}


def test_the_corpus(corpus):
    for path in sorted(corpus.glob("npy/*.npy")):
        if "PICKLE" not in path.name:
            Path("in.npy").write_bytes(path.read_bytes())
            run("split in.npy -n 2 -a -1 --force")
            run("join in-parts -o out.npy --force")
            assert Path("out.npy").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("format", ["npy", "npz", "hdf5", "zarr"])
@pytest.mark.parametrize("rows", [6, 3000])
def test_no_stray_memory_comes_between_the_fields_of_a_struct(format, rows):
    values = np.zeros((rows, 3), np.dtype("u1,f8,i2", align=True))
    values["f0"], values["f1"], values["f2"] = 255, np.pi, -1
    run(f"split {save('in.npy', values)} -n 2 -a 1 -f {format}")
    run("join in-parts -o out.npy")
    assert Path("out.npy").read_bytes() == Path("in.npy").read_bytes()
