"""`join --label`, as xarray, CDO and anndata read it."""

import shutil
import subprocess
from pathlib import Path

import anndata
import numpy as np
import pytest
import xarray

from tests.append.days import days, opened, values_of
from tests.commands.test_merge import KINDS, TIMES, field, read, write
from tests.conventions import cells
from tests.support import assert_same, load, numbered, quick_pairs, refused, run, save

pytestmark = pytest.mark.filterwarnings("ignore")
OUTPUTS = [
    ("NETCDF4", "out.nc"),
    ("NETCDF3_64BIT", "out.nc"),
    *(pytest.param(kind, "out.zarr", marks=pytest.mark.heavy) for kind in KINDS),
    pytest.param("zarr", "out.nc", marks=pytest.mark.heavy),
]


def members(kind="NETCDF4", names=("r1i1", "r2i1", "r10é")):
    return [write(field("tas", 100 * n), f"tas_{own}_gn", kind) for n, own in enumerate(names)]


@pytest.mark.parametrize(("kind", "output"), OUTPUTS)
@pytest.mark.parametrize(
    ("given", "labels"), [("", ["r1i1", "r2i1", "r10é"]), ("=3,1,2", [3, 1, 2])]
)
def test_the_labels_of_a_stack_are_its_coordinate(kind, output, given, labels):
    paths = members(kind)
    run(f"join --stack --label member{given} -o", output, *paths)
    expected = xarray.concat(map(read, paths), "member").assign_coords(member=labels)
    xarray.testing.assert_equal(read(output), expected)
    assert_same(read(output).tas.sel(member=labels[1]), field("tas", 100).tas)
    run(f"verify {output} --stack --label member{given} --source", *paths)
    run(f"convert {output} --select member={labels[2]} -o one-{output}")
    xarray.testing.assert_equal(read(f"one-{output}"), expected.isel(member=[2]))


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT"])
@pytest.mark.parametrize(("given", "level"), [("", 2), ("=10,20,30", 20)])
def test_cdo_takes_the_members_for_levels(kind, given, level):
    paths = members(kind)
    run(f"join --stack -a member=1 --label member{given} -o out.nc", *paths)
    subprocess.run(["cdo", "-s", f"sellevel,{level}", "out.nc", "one.nc"], check=True)
    assert_same(read("one.nc").tas.squeeze(), field("tas", 100).tas)


@pytest.mark.parametrize(("kind", "output"), OUTPUTS)
@pytest.mark.parametrize(
    ("options", "start", "labels"),
    [
        ("", 2, "aabb"),
        ("--duplicates first", 1, "abbb"),
        ("--duplicates last --slice time=1:", 1, "abb"),
    ],
)
def test_labels_follow_their_inputs_along_the_joined_axis(kind, output, options, start, labels):
    whole = field("tas")
    late = write(whole.isel(time=slice(start, None)), "late", kind)
    early = write(whole.isel(time=slice(2)), "early", kind)
    run(f"join {late} {early} -a time --label run=b,a {options} -o {output}")
    expected = whole.isel(time=slice(-len(labels), None)).assign_coords(run=("time", [*labels]))
    xarray.testing.assert_equal(read(output), expected)


def test_a_stack_that_its_coordinate_sorts_keeps_its_labels():
    for name, day in (("b", 1), ("a", 0)):
        write(field("tas").isel(time=day), name)
    run("join b.nc a.nc --stack -a time --label file -o out.nc")
    assert list(read("out.nc").file.values) == ["a", "b"]
    assert_same(read("out.nc").time, TIMES[:2])


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_a_member_with_a_longer_label_is_appended_once(output):
    first, second, _ = members()
    for path, label in ((first, "r9"), (second, "r10"), (second, "r10")):
        run(f"join {path} --stack --label member={label} --append -o {output}")
    expected = xarray.concat([read(first), read(second)], "member")
    xarray.testing.assert_equal(read(output), expected.assign_coords(member=["r9", "r10"]))


def test_labels_can_be_selected_and_are_not_cast():
    run("join --stack --label m=1,2,3 --select m=2..3 --cast f8 -o out.nc", *members())
    assert_same(read("out.nc").m, np.array([2, 3], "i4"))


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("run_1 run_2 run_10", [1, 2, 10]),
        ("ens01.v2 ens02.v2", ["ens01", "ens02"]),
        ("t_09 t_10", ["09", "10"]),
        ("lr_0.1 lr_0.25", [0.1, 0.25]),
        ("v_1.1 v_1.10", ["1.1", "1.10"]),
        ("wt wt_heat", ["wt", "wt_heat"]),
        ("liver/outs/counts lung/outs/counts", ["liver", "lung"]),
        ("a/x b/y", ["x", "y"]),
        ("alone", ["alone"]),
    ],
)
def test_the_default_is_what_differs_in_the_names(names, labels):
    for name in names.split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
    run("join --label from -o out.npz", *(save(f"{n}.npy", numbered(2, 3)) for n in names.split()))
    assert load("out.npz", "from").tolist() == np.repeat(labels, 2).tolist()
    assert_same(load("out.npz"), np.tile(numbered(2, 3), (len(labels), 1)))


@pytest.mark.parametrize("axis", [0, 1])
def test_labels_follow_a_slice_of_an_axis_with_no_name(axis):
    pair = [values.T if axis else values for values in (numbered(2, 4), -numbered(2, 4))]
    line = f"join {save('a.npy', pair[0])} {save('b.npy', pair[1])} -a {axis} --label from"
    run(f"{line} --slice {axis}=1:,{1 - axis}=::2 -o out.npz")
    assert load("out.npz", "from").tolist() == ["a", "b", "b"]
    whole = np.concatenate(pair, axis)
    assert_same(load("out.npz"), whole[::2, 1:] if axis else whole[1:, ::2])


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_one_file_may_be_listed_under_two_labels(output):
    save("in.npy", numbered(2, 3))
    run("join in.npy in.npy --stack --label", 'kind=B, "T, naive"', "-o", output)
    assert_same(load(output, "kind"), np.array(["B", "T, naive"], object))


@pytest.mark.parametrize(
    ("words", "said", "status"),
    [
        ("--label m=a,b -o out.nc", "2 values, for 3 inputs", 2),
        ("--label m=a,,b -o out.nc", "empty label", 2),
        ("--label a,b,c -o out.nc", "begin with a name", 2),
        ("-a m --label lat -o out.nc", "has lat already", 1),
        ("--label m -o out.npy", "no place for --label", 2),
        ("--label m -o out.safetensors", "holds no text", 2),
        ("--label m -o out.tif", "no place for --label", 2),
    ],
)
def test_labels_that_cannot_be_kept_are_refused(words, said, status):
    assert said in refused(f"join --stack {words}", *members(), status=status)


@pytest.mark.parametrize(("source", "output"), quick_pairs([".h5ad", ".zarr"], [".zarr", ".h5ad"]))
def test_anndata_gets_a_column_and_names_that_are_unique(source, output):
    samples = [cells.cells(6, seed=n, first=4 * n, pairs=False) for n in range(2)]
    for name, sample in zip(("liver", "lung"), samples, strict=True):
        sample.obsm["table"] = sample.obs[["kind"]].copy()
        cells.write(sample, name + source)
    line = f"liver{source} lung{source} --label sample"
    assert not run(f"join {line} -q -o out{output}").err
    expected = anndata.concat(samples, label="sample", keys=["liver", "lung"], uns_merge="same")
    names, repeats = expected.obs_names, expected.obs_names.duplicated(keep=False)
    expected.obs_names = names.where(~repeats, names + "-" + expected.obs["sample"].astype(str))
    found = cells.read(f"out{output}")
    assert list(found.obs_names[3:7]) == ["cell3", "cell4-liver", "cell5-liver", "cell4-lung"]
    cells.assert_same_element(found.obs[["sample"]], expected.obs[["sample"]])
    cells.assert_same_element(found.X, expected.X)
    assert list(found.obsm["table"].index) == list(found.obs_names)
    run(f"verify out{output} --source {line}")
    run(f"join {line} --select obs/sample=lung -o lung-again{output}")
    assert list(cells.read(f"lung-again{output}").obs["sample"].cat.categories) == ["lung"]


@pytest.mark.parametrize("format", ["hdf5", "netcdf3"])
@pytest.mark.parametrize("rule", ["-a member --size 1", "-a member --by member"])
def test_parts_are_named_by_labels_in_rows_of_characters(format, rule):
    runs = [days(0, shift=n, name=f"run-{name}.nc") for n, name in enumerate(["low", "high"])]
    run(f"join --stack --label member -f {format} -o all.nc", *runs)
    run(f"split all.nc {rule} --name {{value}} -o parts")
    assert_same(opened("parts/high.nc").tas[0], values_of([0]) + 1)
