"""AnnData, with anndata's own reading, slicing and concat as the oracle."""

import json
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conventions.cells import (
    FORMS,
    assert_same_cells,
    assert_same_element,
    cells,
    matrix,
    picked,
    read,
    with_masked_strings,
    write,
)
from tests.support import attempt, new_folder, refused, run, slabs_of, slice_text

pytestmark = pytest.mark.filterwarnings("ignore")


def paths_of(result):
    return [part["path"] for part in result.json["parts"]]


def few_arrays(**more):
    data = cells(pairs=False, **more)
    data.layers = {}
    return data


def along(data, axis, rows):
    return data[:, rows] if axis else data[rows]


@pytest.mark.heavy
@settings(max_examples=settings().max_examples // 5)
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from([0, 1]),
    st.integers(1, 3),
    st.sampled_from([None, 5]),
    st.sampled_from([slice(None), slice(2, None), slice(None, None, -2)]),
    st.sampled_from([slice(None), slice(1, 9), slice(None, None, -3)]),
    st.sampled_from([128, 2**22]),
)
def test_generated_files_with_every_encoding(form, axis, count, seed, ours, other, slab):
    check_parts(cells(form=form, forms=FORMS), axis, count, seed, ours, other, slab)


@pytest.mark.parametrize(
    ("form", "forms", "axis", "seed", "ours", "other", "slab"),
    [
        ("csr", ["csc"], 0, 5, slice(2, None), slice(1, 9), 2**22),
        ("csr", None, 1, 5, slice(None), slice(None, None, -3), 128),
        ("dense", None, 1, None, slice(2, None), slice(None), 2**22),
    ],
)
def test_parts_are_the_same_rows_of_the_whole(form, forms, axis, seed, ours, other, slab):
    check_parts(cells(form=form, forms=forms), axis, 2, seed, ours, other, slab)


def check_parts(data, axis, count, seed, ours, other, slab):
    with new_folder(), slabs_of(slab):
        whole = picked(write(data, "in.h5ad"), *((other, ours) if axis else (ours, other)))
        length = whole.shape[axis]
        order = (
            np.arange(length) if seed is None else np.random.RandomState(seed).permutation(length)
        )
        slices = ",".join(
            f"{('obs', 'var')[a]}={slice_text(s)}" for a, s in ((axis, ours), (1 - axis, other))
        )
        shuffle = "" if seed is None else f"--shuffle --seed {seed}"
        result = run(f"split in.h5ad -a {axis} -n {count} --slice {slices} {shuffle} --json")
        rows = np.array_split(order, count)
        for path, own in zip(paths_of(result), rows, strict=True):
            assert_same_cells(read(path), along(whole, axis, own))
        run("verify in-parts")
        run("join in-parts -o back.h5ad")
        assert_same_cells(read("back.h5ad"), whole)


@pytest.mark.parametrize("forms", [None, pytest.param(FORMS, marks=pytest.mark.heavy)])
@pytest.mark.parametrize(("source", "format"), [("in.zarr", "hdf5"), ("in.h5ad", "zarr")])
def test_formats_convert_into_each_other(source, format, forms):
    whole = write(cells(pairs=False, forms=forms) if forms else few_arrays(), source)
    result = run(f"split {source} -n 2 -f {format} --checksum --json")
    assert result.json["convention"] == "AnnData"
    assert paths_of(result)[1].endswith(".h5ad" if format == "hdf5" else ".zarr")
    assert_same_cells(read(paths_of(result)[1]), whole[12:])
    run("verify in-parts")
    run("verify in-parts --checksums")
    back = source.replace("in", "back")
    run(f"join in-parts -o {back} --check")
    assert_same_cells(read(back), whole)


@pytest.mark.heavy
def test_a_grid_is_cut_and_joined():
    data = cells(pairs=False)
    data.layers, data.obs = {}, data.obs[["kind"]]
    whole = write(data, "in.h5ad")
    result = run("split in.h5ad -a var,obs -n 2,3 --json")
    assert_same_cells(read(paths_of(result)[4]), whole[8:16, 6:])
    run("verify in-parts")
    run("join in-parts -o back.h5ad")
    assert_same_cells(read("back.h5ad"), whole)


def test_pairs_that_cross_a_cut_are_counted_and_come_back():
    data, rng = cells(pairs=False), np.random.default_rng(1)
    data.layers, data.obs = {}, data.obs[[]]
    data.obsp = {name: matrix(rng, 23, 23, name) for name in FORMS}
    whole = write(data, "in.h5ad")
    counts = {
        f"obsp/{name}": np.count_nonzero(values[:12, 12:]) + np.count_nonzero(values[12:, :12])
        for name, own in whole.obsp.items()
        for values in [own if name == "dense" else own.toarray()]
    }
    for line in ("split in.h5ad -n 2", "verify in-parts", "join in-parts -o back.h5ad"):
        assert "Warning" not in run(line).err
    assert_same_cells(read("back.h5ad"), whole)
    manifest = json.loads(Path("in-parts/in.manifest.json").read_text())
    assert manifest["split"]["convention"]["dropped_pairs"] == counts


def test_rows_are_dealt_out_by_a_column():
    whole = write(few_arrays(), "in.h5ad")
    result = run("split in.h5ad --by obs/kind --json")
    assert paths_of(result) == [f"in-parts/in-{kind}.h5ad" for kind in ("B", "NK", "T")]
    assert_same_cells(read("in-parts/in-NK.h5ad"), whole[whole.obs.kind == "NK"])
    run("join in-parts -o back.h5ad")
    assert_same_cells(read("back.h5ad"), whole)
    run("split in.h5ad --fractions 50%,50% --shuffle --stratify obs/kind --names a,b -o halves")
    a, b = (read(f"halves/{name}.h5ad") for name in "ab")
    assert (a.obs.kind.value_counts() - b.obs.kind.value_counts()).abs().max() <= 1
    assert_same_cells(a, whole[a.obs_names])
    for column in ("stage", "count"):
        assert "has no value in row" in refused(f"split in.h5ad --by obs/{column} -o no")


def test_rows_are_selected_by_a_column_and_taken_twice():
    whole = write(cells(), "in.h5ad")
    run("join in.h5ad --select obs/kind=T --select var=gene3 -o t.h5ad")
    assert_same_cells(read("t.h5ad"), picked(whole, whole.obs.kind == "T", ["gene3"]))
    np.save("rows.npy", rows := [5, 2, 5, 0, 22, 2])
    run("split in.h5ad --take rows.npy -n 2")
    assert_same_cells(read("in-parts/in-00000.h5ad"), picked(whole, rows)[:3])
    run("verify in-parts")


@pytest.mark.parametrize(
    ("form", "forms"),
    [("csc", None), *(pytest.param(form, FORMS, marks=pytest.mark.heavy) for form in FORMS)],
)
def test_listed_files_join_as_anndata_concatenates_them(form, forms):
    kinds = ("B", "T", "x"), tuple(f"type {n}" for n in range(200, 0, -1)), ("T", "NK", "x")
    inputs = [
        write(cells(5 + n, form=form, seed=n, first=100 * n, forms=forms, kinds=own), f"{n}.h5ad")
        for n, own in enumerate(kinds)
    ]
    run("join 0.h5ad 1.h5ad 2.h5ad -o all.h5ad")
    found = read("all.h5ad")
    expected = anndata.concat(inputs, merge="same", uns_merge="same", pairwise=True)
    for name in ("obs", "var"):
        assert_same_element(getattr(found, name), getattr(expected, name))
    for name in ("layers", "obsp", "obsm", "varm") if forms else ("layers", "obsp"):
        for key in forms or [form]:
            ours, theirs = (getattr(data, name)[key] for data in (found, expected))
            assert_same_element(
                *(m.toarray() if hasattr(m, "toarray") else m for m in (ours, theirs))
            )
    run("verify all.h5ad --source 0.h5ad 1.h5ad 2.h5ad")
    assert attempt("verify all.h5ad --source 0.h5ad 2.h5ad 1.h5ad").status == 1
    run("split 0.h5ad 2.h5ad --concat --by obs/kind -o kinds")
    names = [name for n in (0, 2) for name in inputs[n].obs_names[inputs[n].obs.kind == "T"]]
    part = read("kinds/joined-T.h5ad")
    assert list(part.obs_names) == names
    assert list(part.obs.kind.cat.categories) == ["B", "NK", "T", "x"]
    assert_same_element(part.X, found[names].copy().X)
    run("verify kinds")


def test_names_and_categories_may_have_a_mask():
    for n, kinds in enumerate([("B", "T", "x"), ("NK", "T", "y", "z")]):
        write(few_arrays(first=100 * n, kinds=kinds), f"{n}.h5ad")
    first, second = map(with_masked_strings, ["0.h5ad", "1.h5ad"])
    run("split 0.h5ad --by obs/kind")
    assert_same_cells(read("0-parts/0-T.h5ad"), first[first.obs.kind == "T"])
    run("join 0-parts -o back.h5ad")
    assert_same_cells(read("back.h5ad"), first)
    assert "needs obs/kind" in refused("join 0.h5ad --select obs/kind=B -d X -o b.h5ad", status=2)
    run("join 0.h5ad --select obs/kind=B -d X -d obs/kind -o b.h5ad")
    assert list(read("b.h5ad").obs_names) == list(first.obs_names[first.obs.kind == "B"])
    run("join 0.h5ad 1.h5ad -o all.h5ad")
    run("verify all.h5ad --source 0.h5ad 1.h5ad")
    kinds = read("all.h5ad").obs.kind
    assert list(kinds) == [*first.obs.kind, *second.obs.kind]
    assert list(kinds.cat.categories) == ["B", "NK", "T", "x", "y", "z"]
    assert "only some" in refused("split 0.h5ad -n 2 --exclude obs/kind/categories/mask -o no")


@pytest.mark.parametrize("masked", ["0.h5ad", "1.h5ad"])
def test_plain_and_nullable_strings_join(masked):
    inputs = [write(few_arrays(first=100 * n), f"{n}.h5ad") for n in range(2)]
    with_masked_strings(masked)
    run("join 0.h5ad 1.h5ad -o all.h5ad")
    found, expected = read("all.h5ad"), anndata.concat(inputs)
    assert list(found.obs_names) == list(expected.obs_names)
    assert list(found.obs.kind) == list(expected.obs.kind)
    assert list(found.var_names) == list(expected.var_names)
    run("split 0.h5ad 1.h5ad --concat -n 2 --slice 20:30")
    assert list(read("joined-parts/joined-00001.h5ad").obs_names) == list(expected.obs_names[25:30])
    run("verify joined-parts")


@pytest.mark.parametrize("options", ["", "--match union --label batch"])
def test_plain_strings_of_another_length_follow_nullable_ones(options):
    inputs = [write(few_arrays(), "0.h5ad"), write(few_arrays(first=100)[:7].copy(), "1.h5ad")]
    with_masked_strings("0.h5ad")
    run(f"join 0.h5ad 1.h5ad -o all.h5ad {options}")
    found, expected = read("all.h5ad"), anndata.concat(inputs)
    assert list(found.obs_names) == list(expected.obs_names)
    assert list(found.var_names) == list(expected.var_names)


def test_categories_may_have_unsigned_codes():
    for n, kinds in enumerate(["BTB", "xNN"]):
        obs = pd.DataFrame({"kind": pd.Categorical([*kinds])}, [f"{n}{row}" for row in "abc"])
        write(anndata.AnnData(np.ones((3, 2), "f4"), obs), f"{n}.h5ad")
        with h5py.File(f"{n}.h5ad", "r+") as file:
            anndata.io.write_elem(file["obs/kind"], "codes", file["obs/kind/codes"][:].astype("u1"))
    run("join 0.h5ad 1.h5ad --slice 1:5 -o all.h5ad")
    assert list(read("all.h5ad").obs.kind) == [*"TBxN"]


def coloured(path, colours, first=0):
    kinds = pd.Categorical([*colours, *colours], categories=list(colours))
    obs = pd.DataFrame({"kind": kinds}, [f"cell{first + n}" for n in range(len(kinds))])
    uns = {"kind_colors": np.array(list(colours.values()), object)}
    return write(anndata.AnnData(np.ones((len(kinds), 2), "f4"), obs=obs, uns=uns), path)


def colours_of(path):
    data = read(path)
    return dict(zip(data.obs.kind.cat.categories, data.uns["kind_colors"], strict=True))


def test_colours_follow_their_categories():
    coloured("a.h5ad", {"B": "blue", "T": "red"})
    coloured("b.h5ad", {"Mono": "green", "NK": "gold", "T": "pink"}, first=9)
    assert "Warning" not in run("join a.h5ad b.h5ad -o all.h5ad").err
    assert colours_of("all.h5ad") == {"B": "blue", "Mono": "green", "NK": "gold", "T": "red"}
    run("split all.h5ad --select obs/kind=NK..T -n 2")
    assert colours_of("all-parts/all-00001.h5ad") == {"NK": "gold", "T": "red"}
    assert list(read("all-parts/all-00001.h5ad").obs.kind) == ["T", "NK", "T"]
    run("verify all-parts")
    assert "4 of the names in obs/_index repeat" in run("join a.h5ad a.h5ad -o twice.h5ad").err


def test_the_graph_of_an_old_file_is_cut_as_pairs():
    graph = matrix(np.random.default_rng(0), 9, 9, "csr")
    with h5py.File("old.h5ad", "w") as file:
        file["X"] = np.ones((9, 4), "f4")
        for name, count in (("obs", 9), ("var", 4)):
            file[name] = np.array([(f"{name}{n}",) for n in range(count)], [("index", "S8")])
        group = file.create_group("uns/neighbors/distances")
        group.attrs.update(h5sparse_format="csr", h5sparse_shape=[9, 9])
        group.update(data=graph.data, indices=graph.indices, indptr=graph.indptr)
    run("split old.h5ad -n 2")
    assert_same_element(read("old-parts/old-00001.h5ad").obsp["distances"], graph[5:, 5:])
    run("verify old-parts")
    run("join old-parts -o back.h5ad")
    assert_same_element(read("back.h5ad").obsp["distances"], graph)


def test_the_indexes_of_inputs_may_have_different_names():
    first, second = few_arrays(), few_arrays(first=50)
    second.obs_names.name, second.var_names.name = "barcode", "symbol"
    inputs = [write(first, "0.h5ad"), write(second, "1.h5ad")]
    run("join 0.h5ad 1.h5ad -o all.h5ad")
    assert_same_element(read("all.h5ad").obs, anndata.concat(inputs).obs)
    run("verify all.h5ad --source 0.h5ad 1.h5ad")


def test_inputs_that_do_not_fit_are_refused_by_their_first_difference():
    write(few_arrays(), "a.h5ad")
    other = few_arrays(first=50)
    other.var_names = [name.replace("gene7", "CD4") for name in other.var_names]
    write(other, "b.h5ad")
    said = refused("join a.h5ad b.h5ad -o x.h5ad")
    assert "at 7, a.h5ad has 'gene7' and b.h5ad has 'CD4'" in said and "--axis var" not in said
    write(few_arrays(columns=12), "c.h5ad")
    assert "at 11, a.h5ad has nothing and c.h5ad has 'gene11'" in refused(
        "join a.h5ad c.h5ad -o x.h5ad"
    )
    other = few_arrays()
    other.X = other.X.tocsc()
    write(other, "d.h5ad")
    assert "one stores X by rows" in refused("join a.h5ad d.h5ad -o x.h5ad")
    other = few_arrays()
    other.obs["kind"] = np.arange(23)
    write(other, "f.h5ad")
    assert "obs/kind is one array in f.h5ad and a group in a.h5ad" in refused(
        "join a.h5ad f.h5ad -o x.h5ad"
    )
    other = few_arrays()
    other.obs["stage"] = pd.Categorical(["hi"] * 23, ["hi", "lo"], ordered=True)
    write(other, "e.h5ad")
    assert "--exclude obs/stage" in refused("join a.h5ad e.h5ad -o x.h5ad")
    run("join a.h5ad e.h5ad -o x.h5ad --exclude obs/stage")
    assert "stage" not in read("x.h5ad").obs


def test_chosen_arrays_make_a_file_that_opens():
    whole = write(cells(form="dense", forms=["dense"], pairs=False), "in.h5ad")
    run("split in.h5ad -n 2 -d obsm/dense")
    part = read("in-parts/in-00001.h5ad")
    assert list(part.obs_names) == list(whole.obs_names[12:])
    assert_same_element(part.obsm["dense"], whole.obsm["dense"][12:])
    run("verify in-parts")
    run("join in-parts -o back.h5ad")
    assert_same_element(read("back.h5ad").obsm["dense"], whole.obsm["dense"])
    run("split in.h5ad -n 2 -d obsm/dense -a 1 -o columns")
    assert_same_element(read("columns/in-00001.h5ad").obsm["dense"], whole.obsm["dense"][:, 2:])
    run("verify columns")
    run("split in.h5ad -n 2 -d raw/X -d obs/kind -o raw")
    assert_same_element(read("raw/in-00000.h5ad").raw.X, whole.raw.X[:12])
    assert "Warning: the output holds" not in run("split in.h5ad -n 2 -d X -f npz -o bare").err
    assert list(np.load("bare/in-00000.npz")) == ["X"]
    assert "is no AnnData" in run("pad in.h5ad -d X --width 1 -o padded.h5").err
    with h5py.File("padded.h5") as file:
        assert "encoding-type" not in file.attrs
        assert_same_element(file["X"][...], np.pad(whole.X, 1))


def test_a_dense_square_by_itself_keeps_all_its_pairs():
    square = write(cells(form="dense"), "in.h5ad").obsp["dense"]
    for axes, expected in (("0", square[12:]), ("0,1", square[12:, 12:])):
        result = run(f"split in.h5ad -d obsp/dense -a {axes} -n 2 -o {axes} --json")
        with h5py.File(paths_of(result)[-1]) as file:
            assert_same_element(file["obsp/dense"][...], expected)
        run(f"verify {axes}")


def test_a_column_that_the_parts_have_gained_may_be_left_out():
    whole = write(few_arrays(), "in.h5ad")
    for path in paths_of(run("split in.h5ad -n 2 --json")):
        part = read(path)
        part.obs["score"], part.obs["new"] = 1.0, part.obs.kind
        write(part, path)
    assert "--dataset" in refused("join in-parts -o out.h5ad")
    assert "obs/score, which the join" in run("join in-parts --dataset X,obs -o out.h5ad").err
    assert_same_element(read("out.h5ad").obs, whole.obs)


def test_raw_goes_with_its_matrix():
    data = cells(form="dense", pairs=False)
    data.raw = anndata.AnnData(np.ones((23, 3)), var={"length": [4, 5, 6]})
    write(data, "in.h5ad")
    assert "all of it is left out" in run("split in.h5ad -n 2 --exclude raw/X").err
    assert read("in-parts/in-00000.h5ad").raw is None
    assert "arrays of raw" in refused("split in.h5ad -n 2 -d raw/var -o no")


def test_a_cast_changes_the_data_alone():
    whole = write(cells(form="csc", pairs=False), "in.h5ad")
    run("join in.h5ad --cast float64 --cast layers/csc=int16 -o out.h5ad")
    found = read("out.h5ad")
    assert_same_element(found.X, whole.X.astype("f8"))
    assert_same_element(found.layers["csc"], whole.layers["csc"].astype("i2"))
    assert_same_element(found.obs, whole.obs)


def test_what_cannot_be_done_is_refused_by_name():
    data = cells(11, 11)
    data.var["is_odd"] = np.arange(11) % 2 == 1
    write(data, "in.h5ad")
    for options, message, status in [
        ("--size 5 --pad edge", "--pad cannot go with AnnData", 2),
        ("--size 1 --squeeze", "--squeeze cannot go with AnnData", 2),
        ("-n 2 --overlap 1", "--overlap cannot go with", 2),
        ("-n 2 -a 2", "It has obs (0), var (1)", 2),
        ("-n 2 --copy obs", "whole copy would not fit", 1),
        ("-n 2 --exclude X/indptr", "only some of the arrays of X", 1),
        ("-n 2 --cast X/indices=float32", "must keep whole numbers", 2),
        ("-n 2 --cast float16", "scipy cannot read float16", 2),
        ("--by var/is_odd", "Give --axis var", 2),
    ]:
        assert message in refused(f"split in.h5ad {options}", status=status)


@pytest.mark.parametrize(
    ("group", "version"), [("obs", "0.3.0"), ("obsm/table", "0.3.0"), ("obsm", "0.2.0")]
)
def test_numbered_keys_are_refused(group, version):
    data = few_arrays()
    data.obsm["table"] = data.obs[["kind"]]
    write(data, "in.h5ad")
    with h5py.File("in.h5ad", "r+") as file:
        file[group].attrs["encoding-version"] = version
        file[group].attrs.pop("_index", None)
        if group == "obs":
            file.move("obs/_index", "obs/column_0")
    assert "numbered keys" in refused("split in.h5ad -n 2")
    if group != "obs":
        run(f"split in.h5ad -n 2 --exclude {group}")
        assert_same_element(read("in-parts/in-00001.h5ad").X, data.X[12:])


def test_verify_sees_a_wrong_shape_and_a_wrong_offset():
    write(cells(), "in.h5ad")
    run("split in.h5ad -n 2")
    with (
        h5py.File("in-parts/in-00000.h5ad", "r+") as first,
        h5py.File("in-parts/in-00001.h5ad", "r+") as second,
    ):
        first["X"].attrs["shape"] = 23, 11
        second["X/indptr"][3] += 1
    said = attempt("verify in-parts").err
    assert "the attribute shape of /X" in said
    assert "X/indptr differs from the source at (3,)" in said


@pytest.mark.heavy
def test_a_file_of_anndata_0_7(corpus):
    shutil.copy(corpus / "hdf5/anndata-v0.7.8-adata.h5ad", "in.h5ad")
    whole = read("in.h5ad")
    run("split in.h5ad -n 2 --shuffle")
    part = read("in-parts/in-00001.h5ad")
    assert_same_cells(part, whole[part.obs_names])
    run("verify in-parts")
    run("join in-parts/in-00000.h5ad in-parts/in-00001.h5ad -o both.h5ad")
    assert_same_element(read("both.h5ad")[whole.obs_names].obs, whole.obs)


@pytest.mark.parametrize("source", ["listed.h5ad", "listed-parts"])
def test_info_lists_the_columns_and_their_categories(source):
    cells = anndata.AnnData(scipy.sparse.csc_matrix(np.eye(4, 3, dtype="f4")))
    cells.obs["type"] = pd.Categorical(["T", "B", "T", "NK"])
    cells.obs["age"] = pd.array([1, None, 3, 4], "Int64")
    cells.obsm["X_pca"] = np.zeros((4, 2))
    cells.write_h5ad("listed.h5ad")
    run("split listed.h5ad -n 2")
    lines = run(f"info {source}").out.splitlines()
    assert len(lines) < 12
    for fact in (
        "X  (4, 3)  float32  CSC with 3 entries",
        "obs/type  3 categories: B, NK, T",
        "obs/age  (4,)  int64  nullable",
        "obsm/X_pca  (4, 2)  float64",
    ):
        assert any(line.endswith(fact) for line in lines), lines
    (file,) = run(f"info {source} --json").json["files"]
    assert {e["name"]: e["values"] for e in file["elements"]}["obs/type"] == ["B", "NK", "T"]
    assert "indptr" in run(f"info {source} -d X").out


@pytest.mark.parametrize("options", ["", "--label sample=a,b"])
def test_rows_that_are_named_by_numbers_keep_them(options):
    for path, numbers in (("a.h5ad", [0, 1, 2]), ("b.h5ad", [2, 3, 4])):
        anndata.AnnData(np.ones((3, 2))).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            del file["obs/_index"]
            anndata.io.write_elem(file["obs"], "_index", np.array(numbers))
    assert "1 of the names in obs/_index" in run(f"join a.h5ad b.h5ad {options} -o both.h5ad").err
    with h5py.File("both.h5ad") as file:
        assert file["obs/_index"][:].tolist() == [0, 1, 2, 2, 3, 4]
