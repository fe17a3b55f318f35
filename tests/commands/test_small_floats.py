"""bfloat16 and the 8-bit floats. ml_dtypes is the oracle, and tensorstore reads the Zarr."""

import os
import sys
from pathlib import Path

import ml_dtypes
import netCDF4
import numpy as np
import pytest
import tensorstore

import arraysplit_cli
from tests.support import assert_same, load, numbered, quick_only, refused, run, save, spawn

BF16, E4M3 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)
EIGHT_BITS = "e4m3fn e5m2 e4m3fnuz e5m2fnuz e8m0fnu e3m4 e4m3b11fnuz"
NAMES = ["bfloat16", *(f"float8_{bits}" for bits in EIGHT_BITS.split())]
VALUES = np.random.RandomState(0).uniform(0.1, 7, (9, 6))


def stored(path, driver="zarr3", **options):
    kvstore = {"driver": "file", "path": str(path)}
    return tensorstore.open({"driver": driver, "kvstore": kvstore}, **options).result()


def in_zarr(path, driver="zarr3"):
    return stored(path, driver).read().result()


@pytest.mark.parametrize("name", quick_only(NAMES, *NAMES[:3], "float8_e8m0fnu"))
def test_a_cast_rounds_as_ml_dtypes_does_through_a_split_and_its_join(name):
    expected = VALUES.astype(name)
    run(f"split {save('in.npy', VALUES)} -n 2 -a 1 --cast {name} -f zarr --checksum -o parts")
    assert_same(in_zarr("parts/in-00001.zarr"), expected[:, 3:])
    assert "digits that the cast took" in run("verify parts").err
    run("verify parts --checksums")
    assert_same(arraysplit_cli.open("parts")[[7, 2]], expected[[7, 2]])
    run("join parts -o all.bin")
    assert Path("all.bin").read_bytes() == expected.tobytes()
    run(f"convert all.bin --dtype {name} --shape -1,6 --cast f4 -o wide.npy")
    assert_same(load("wide.npy"), expected.astype("f4"))
    assert run(
        f"verify wide.npy --source all.bin --dtype {name} --shape 9,6 --cast f4 --json"
    ).json["whole"]


@pytest.mark.parametrize(
    ("values", "source", "target", "said"),
    [
        ([1, np.nan, 465], "f4", "e4m3", "(2,) is 465.0, which float8_e4m3fn cannot hold"),
        ([448, np.inf], "f4", "e4m3", "(1,) is inf"),
        ([-np.inf, 62000], "f4", "e5m2", "(1,) is 62000.0"),
        ([np.inf, 1e39], "f8", "bf16", "(1,) is 1e+39"),
        ([2, 0], "f4", "e8m0fnu", "(1,) is 0.0"),
        ([256, 258, 257], "i2", "bf16", "(2,) is 257, which bfloat16 would round"),
        ([16, 17], "i1", "e4m3", "(1,) is 17, which float8_e4m3fn would round"),
        ([1, 100], "i1", "e3m4", "(1,) is 100"),
        ([1, 65536], "bfloat16", "f2", "(1,) is 65536, which float16 cannot hold"),
        ([1, 512], "bfloat16", "e4m3", "(1,) is 512"),
        ([127, 1.5], "bfloat16", "i1", "(1,) is 1.5"),
    ],
)
def test_a_value_that_does_not_fit_fails_the_job(values, source, target, said):
    np.array(values).astype(source).tofile("in.bin")
    assert said in refused(f"convert in.bin --dtype {source} --cast {target} -o out.bin")
    run(f"convert in.bin --dtype {source} --slice :-1 --cast {target} -o out.bin")


def test_dtypes_are_spelled_as_people_do():
    spellings = {
        "float16": "fp16 FLOAT16 F16 f16 half torch.float16",
        "float32": "fp32 F32 f32 Float32",
        "bfloat16": "bf16 BF16 jnp.bfloat16",
        "float8_e4m3fn": "F8_E4M3 fp8_e4m3 float8_e4m3fn",
        "float8_e5m2": "fp8e5m2 E5M2",
        "<U8": "U8",
        "uint64": "u8 u64",
        "int64": "i8 i64 I64",
        "int8": "I8 i1",
        "float64": "f8 f64",
    }
    for name, typed in spellings.items():
        for each in typed.split():
            report = run(f"split --shape 4 --dtype {each} -n 1 -f raw --json").json
            assert report["parts"][0]["arrays"][0]["dtype"] == name
    for vague in ("fp8", "F8", "float8_e4m3"):
        assert "float8_e4m3fn, float8_e5m2" in refused(f"info x --dtype {vague}", status=2)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".nc", ".tif", ".nc -f netcdf3"])
def test_a_format_that_cannot_name_the_type_suggests_the_cast(suffix):
    VALUES.astype(BF16).tofile("in.bin")
    line = f"convert in.bin --dtype bf16 --shape 9,6 -o out{suffix}"
    assert "Give --cast float32" in refused(line)
    run(line, "--cast", "float32")
    assert_same(
        np.squeeze(arraysplit_cli.open(f"out{suffix}".split()[0])[...]),
        VALUES.astype(BF16).astype("f4"),
    )


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
def test_what_tensorstore_wrote_keeps_its_type_and_fill_value(driver):
    layout = tensorstore.ChunkLayout(write_chunk_shape=[4, 6], read_chunk_shape=[4, 6])
    options = {"dtype": BF16, "shape": [9, 6], "chunk_layout": layout, "create": True}
    source = stored("in.zarr", driver, fill_value=np.array(1.5, BF16), **options)
    source[:4] = VALUES[:4].astype(BF16)
    run("split in.zarr -n 2 -o parts")
    assert_same(in_zarr("parts/in-00000.zarr", driver), source[:5].read().result())
    assert stored("parts/in-00001.zarr", driver).fill_value == 1.5
    assert run("info in.zarr --json").json["files"][0]["arrays"][0]["fill_value"] == 1.5
    line = f"convert {save('in.npy', VALUES)} --cast bf16 -o out.zarr --zarr-format"
    assert "try --zarr-format 3" in refused(line, 2)


@pytest.mark.parametrize("dtype", [BF16, E4M3, np.dtype(ml_dtypes.float8_e5m2)], ids=str)
def test_a_pad_computes_in_wider_floats_and_rounds_once(dtype):
    (values := (VALUES * 9).astype(dtype)).tofile("in.bin")
    line = f"pad in.bin --dtype {dtype} --shape 9,6 --axis 0 --width 2 -o out.bin --force --mode"
    for typed, mode, options in (
        *((mode, mode, {}) for mode in ("mean", "median", "minimum", "maximum", "wrap")),
        ("linear_ramp --end-values 0.3", "linear_ramp", {"end_values": 0.3}),
        ("reflect --reflect-type odd", "reflect", {"reflect_type": "odd"}),
        ("constant --value -0.1", "constant", {"constant_values": -0.1}),
        ("fill", "constant", {"constant_values": np.nan}),
    ):
        run(f"{line} {typed}")
        expected = np.pad(values.astype("f8"), [(2, 2), (0, 0)], mode, **options).astype(dtype)
        assert Path("out.bin").read_bytes() == expected.tobytes(), typed
    for unfit in ("1e39", "1e-50"):
        assert "cannot hold" in refused(f"{line} constant --value {unfit}")


def test_a_missing_part_is_filled():
    run(f"split {save('in.npy', VALUES)} -n 3 --cast e4m3 -f raw -o parts")
    os.remove("parts/in-00001.bin")
    assert "cannot hold the value inf" in refused("join parts -o out.bin --fill-missing inf")
    for value in ("nan", "0.3"):
        run(f"join parts -o {value}.zarr --fill-missing {value}")
        expected = np.concatenate([VALUES[:3], np.full((3, 6), float(value)), VALUES[6:]])
        assert_same(in_zarr(f"{value}.zarr"), expected.astype(E4M3))


@pytest.mark.parametrize("dtype", [BF16, E4M3], ids=str)
def test_a_blend_is_the_rounded_mean_of_the_values_that_are_not_nan(dtype):
    run(f"split {save('in.npy', VALUES)} --size 6 --stride 3 --cast {dtype} -f raw -o parts")
    first, second = (VALUES[:6] * 60).astype(dtype), (VALUES[3:] * 50).astype(dtype)
    second[0, 0] = np.nan
    first.tofile("parts/in-00000.bin"), second.tofile("parts/in-00001.bin")
    run("join parts --blend mean -o out.bin")
    shared = np.nanmean([first[3:].astype("f8"), second[:3].astype("f8")], 0).astype(dtype)
    assert Path("out.bin").read_bytes() == np.vstack([first[:3], shared, second[3:]]).tobytes()


def test_missing_values_become_nan_and_packed_ones_are_unpacked_first():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 3)
        masked = np.ma.array([-9990, 0, 3], mask=[0, 1, 0])
        file.createVariable("t", "f4", "x", fill_value=-9999)[:] = masked
        file.createVariable("p", "i2", "x", fill_value=-32767).scale_factor = 0.5
        file["p"][:] = masked
    assert "needs --unpack" in refused("convert in.nc --cast bf16 -o out.zarr")
    run("convert in.nc --unpack --cast bf16 -o out.zarr")
    run("convert in.nc --dataset t --cast bf16 -o t.bin")
    for found in (in_zarr("out.zarr/t"), in_zarr("out.zarr/p"), np.fromfile("t.bin", BF16)):
        assert_same(found, np.array([-9990, np.nan, 3]).astype(BF16))


def test_ml_dtypes_is_imported_only_for_such_a_type():
    command = [sys.executable, "-X", "importtime", "-m", "arraysplit_cli"]
    line = f"split {save('in.npy', numbered(4, 2))} -n 2 -f raw --cast"
    assert "ml_dtypes" not in spawn(f"{line} fp16 -o half", command=command).err
    assert "ml_dtypes" in spawn(f"{line} bf16 -o brain", command=command).err
    assert spawn("verify brain").status == 0
