"""Every array is bound to a dimension that changes, or the job is refused."""

import re

import h5py
import numpy as np
import pytest
from scipy import sparse
from xarray.testing import assert_identical

from tests.conventions.climate import opened, write
from tests.support import assert_same, load, numbered, refused, run

pytestmark = pytest.mark.filterwarnings("ignore")


def paths_of(line):
    report = run(f"{line} --json").json
    assert not report["warnings"]
    return [part["path"] for part in report.get("parts", ())] or [report["output"]]


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update({name.replace("__", "/"): values for name, values in arrays.items()})
    return path


def wrf(path="in.nc", format="NETCDF4"):
    variables = {
        "T": ("Time south_north west_east", numbered(2, 4, 8)),
        "U": ("Time south_north west_east_stag", numbered(2, 4, 9)),
        "V": ("Time south_north_stag west_east", numbered(2, 5, 8)),
    }
    sizes = {"WEST-EAST_GRID_DIMENSION": np.int32(9), "WEST-EAST_PATCH_END_UNSTAG": np.int32(8)}
    return opened(write(path, variables, format, **sizes))


def assert_window(path, whole, rows, columns):
    found = opened(path)
    window = {"south_north": slice(*rows), "west_east": slice(*columns)}
    window |= {f"{dim}_stag": slice(own.start, own.stop + 1) for dim, own in window.items()}
    assert found.equals(whole.isel(window))
    assert list(found.attrs.values()) == [columns[1] - columns[0] + more for more in (1, 0)]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("options", ["", "--overlap 1"])
def test_the_edges_of_wrf_are_cut_with_their_cells(format, options):
    whole = wrf(format=format)
    report = run(f"split in.nc -a south_north,west_east -n 2,3 {options} --checksum --json").json
    assert report["bindings"]["west_east"] == {"T": "axis", "U": "staggered", "V": "axis"}
    for part in report["parts"]:
        assert_window(part["path"], whole, *zip(part["start"], part["stop"], strict=True))
    run("verify in-parts")
    assert_identical(opened(*paths_of("join in-parts -o back.nc")), whole)


def test_wrf_is_sliced_padded_and_joined_with_its_edges():
    whole = wrf()
    assert_window(
        *paths_of("convert in.nc --slice west_east=2:5 -o crop.nc"), whole, (0, 4), (2, 5)
    )
    padded = opened(*paths_of("pad in.nc -a west_east --width 1:2 --mode edge -o padded.nc"))
    assert_same(padded.U.values, np.pad(whole.U.values, [(0, 0), (0, 0), (1, 2)], "edge"))
    first, second, third = paths_of("split in.nc -a west_east -n 3 --slice west_east=1:")
    run("verify in-parts")
    assert_window(*paths_of(f"join {second} {third} -o two.nc"), whole, (0, 4), (4, 8))
    assert "no neighbours" in refused(f"join {first} {third} -o no.nc")
    assert "--exclude U" in refused("convert in.nc --slice west_east=::2 -o no.nc")
    assert "--exclude U" in refused("split in.nc -a west_east --size 1 --squeeze -o no")
    assert "Name west_east alone" in refused("split in.nc -a west_east_stag -n 2 -o no")
    copied = paths_of("split in.nc -a west_east -n 2 --copy U -o copied")
    assert_same(load(copied[1], "U"), whole.U.values)


@pytest.mark.parametrize(
    "names",
    [("xi_rho", "xi_u", "xi_v"), ("xi_rho", "xi_psi", "xi_vert"), ("face", "node", "other")],
)
def test_the_inner_edges_of_roms_and_sgrid_are_each_in_one_part(names):
    cells, edges, alike = names
    variables = {"zeta": (cells, numbered(9)), "u": (edges, numbered(8)), "v": (alike, numbered(9))}
    grid = {
        "cf_role": "grid_topology",
        "face_dimensions": "face: node (padding: both)",
        "edge2_dimensions": "other: node (padding: both)",
    }
    whole = opened(write("in.nc", variables | {"grid": ("", 0, grid)}))
    parts = paths_of(f"split in.nc -a {cells} -n 3")
    assert [load(path, "u").tolist() for path in parts] == [[1, 2], [3, 4, 5], [6, 7, 8]]
    assert load(parts[1], "v").tolist() == [4, 5, 6]
    run("verify in-parts")
    for number, inputs in enumerate(["in-parts", " ".join(parts)]):
        assert_identical(opened(*paths_of(f"join {inputs} -o {number}.nc")), whole)
    assert load(*paths_of(f"convert in.nc --slice {cells}=2:5 -o crop.nc"), "u").tolist() == [3, 4]


ROWS = [np.arange(10 * n, 10 * n + length) for n, length in enumerate([3, 0, 4, 1, 2])]
FORMS = {
    "starts": lambda lengths: np.cumsum([0, *lengths]),
    "ends": np.cumsum,
    "counts": np.array,
    "intervals": lambda lengths: np.cumsum(lengths)[:, None] - np.outer(lengths, [1, 0]),
}


def assert_rows(path, form, numbers):
    assert load(path, "marks").tolist() == FORMS[form]([len(ROWS[n]) for n in numbers]).tolist()
    assert load(path, "values").tolist() == [value for n in numbers for value in ROWS[n]]
    assert load(path, "label").tolist() == list(numbers)


@pytest.mark.parametrize("form", FORMS)
def test_offsets_of_every_form_keep_that_form(form):
    marks = FORMS[form](list(map(len, ROWS)))
    hdf5("in.h5", marks=marks, values=np.concatenate(ROWS), label=np.arange(5))
    options, order = "--offsets marks:values", np.random.RandomState(3).permutation(5)
    parts = paths_of(f"split in.h5 {options} -n 2 --shuffle --seed 3")
    for path, numbers in zip(parts, np.array_split(order, 2), strict=True):
        assert_rows(path, form, numbers)
    run("verify in-parts")
    assert_rows(*paths_of("join in-parts -o back.h5"), form, range(5))
    assert_rows(
        *paths_of(f"join in.h5 {parts[1]} {options} -o 2.h5"), form, [*range(5), *order[3:]]
    )
    assert_rows(paths_of(f"split in.h5 {options} -n 2 --overlap 1 -o wide")[1], form, [2, 3, 4])
    assert_rows(*paths_of("join wide -o narrow.h5"), form, range(5))


def test_one_row_does_not_tell_an_end_from_a_count():
    hdf5("in.h5", marks=[3], values=np.arange(3))
    assert "counts=marks:values" in refused(
        "join in.h5 in.h5 --offsets marks:values -o x.h5", status=2
    )
    for form, expected in (("ends", [3, 6]), ("counts", [3, 3])):
        run(f"join in.h5 in.h5 --offsets {form}=marks:values -o {form}.h5")
        assert load(f"{form}.h5", "marks").tolist() == expected


@pytest.mark.parametrize("form", ["starts", "ends", "intervals"])
def test_undeclared_offsets_are_refused_with_the_option_that_declares_them(form):
    steps = numbered(9, 3)
    hdf5("in.h5", data__state=steps, data__action=-steps, meta__marks=FORMS[form]([2, 3, 4]))
    option = re.search("--offsets '.*?'", refused("join in.h5 in.h5 -o out.h5"))[0]
    run(f"join in.h5 in.h5 {option} -o out.h5")
    assert load("out.h5", "meta/marks").tolist() == FORMS[form]([2, 3, 4] * 2).tolist()


def test_offsets_that_are_as_many_as_their_values_are_seen():
    hdf5("in.h5", x=[1.0, 2.0], s__data=np.frombuffer(b"abc", "u1"), s__indices=[0, 2, 3])
    run("join in.h5 in.h5 --offsets s/indices:s/data -o out.h5")
    assert "--offsets s/indices:s/data" in refused("join in.h5 in.h5 -o no.h5")


@pytest.mark.parametrize(
    ("values", "attributes", "is_refused"),
    [
        (np.arange(30), {}, True),
        (np.arange(30, 0, -1), {}, True),
        ([10, 12, 8], {}, True),
        ([0, 28], {}, False),
        ([0, 29, 31], {}, False),
        (np.arange(30), {"units": "m"}, False),
    ],
)
def test_integers_beside_a_dimension_are_judged_by_their_values(values, attributes, is_refused):
    write("in.nc", {"h": ("node", np.ones(30)), "table": ("other", values, attributes)})
    line = "split in.nc -a node -n 2"
    if is_refused:
        assert "--copy table" in refused(line)
        line += " --copy table"
    assert load(paths_of(line)[1], "table").tolist() == list(values)


@pytest.mark.parametrize("line", ["split in.h5 -n 2", "join in.h5 in.h5", "pad in.h5 --width 1"])
def test_a_copied_array_of_the_changing_length_is_refused(line):
    hdf5("in.h5", x=np.ones((3, 4)), features=np.ones(4), labels=np.ones(3))
    line += " --axis 1 -o out" + ("" if "split" in line else ".h5")
    assert "--copy features" in (said := refused(line)) and "labels" not in said
    assert paths_of(f"{line} --copy features")


MESH = {"cf_role": "mesh_topology", "node_coordinates": "x", "face_node_connectivity": "table"}
LINES = {"geometry_type": "line", "node_count": "table", "node_coordinates": "x"}


@pytest.mark.parametrize(
    ("container", "attributes"),
    [
        (MESH, {}),
        (LINES, {}),
        ({}, {"compress": "node"}),
        ({}, {"instance_dimension": "node"}),
        ({"tie_point_mapping": "node: table tie"}, {}),
    ],
)
def test_positions_that_cf_declares_are_refused(container, attributes):
    variables = {"about": ("", 0, container), "x": ("node", np.arange(5.0))}
    write("in.nc", variables | {"table": ("face", [3, 2], attributes)})
    assert "table goes by positions on the dimension node" in refused("split in.nc -a node -n 2")
    if container is LINES:
        option = re.search(r"--offsets \S+x", refused("split in.nc -a face -n 2"))[0]
        assert load(paths_of(f"split in.nc {option} -n 2")[1], "x").tolist() == [3, 4]
    else:
        assert load(paths_of("split in.nc -a face -n 2")[1], "table").tolist() == [2]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_ragged_array_of_cf_needs_no_option(format):
    def buoys(path, numbers):
        counts = np.int32([len(ROWS[n]) for n in numbers])
        variables = {
            "label": ("traj", np.int32(numbers)),
            "marks": ("traj", counts, {"sample_dimension": "obs"}),
            "values": ("obs", np.concatenate([ROWS[n] for n in numbers]).astype("f4")),
        }
        return write(path, variables, format)

    run(f"join {buoys('a.nc', [0])} {buoys('b.nc', [2])} {buoys('c.nc', [3, 4])} -o all.nc")
    for path, numbers in zip(paths_of("split all.nc --lengths 1,3"), ([0], [2, 3, 4]), strict=True):
        assert_identical(opened(path), opened(buoys("expected.nc", numbers)))
    run("verify all-parts")
    assert_identical(opened(*paths_of("join all-parts -o back.nc")), opened("all.nc"))


def tenx(path, values, first=0):
    matrix, (genes, cells) = sparse.csc_matrix(values), values.shape
    parts = {f"matrix__{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")}
    return hdf5(
        path,
        matrix__shape=np.int32(matrix.shape),
        matrix__barcodes=np.array([f"c{first + n}" for n in range(cells)], "S3"),
        matrix__features__id=np.array([f"g{n}" for n in range(genes)], "S3"),
        **parts,
    )


def counts_in(path):
    with h5py.File(path) as file:
        data, indices, indptr, shape = (
            file[f"matrix/{n}"][:] for n in ("data", "indices", "indptr", "shape")
        )
        assert [len(file["matrix/features/id"]), len(file["matrix/barcodes"])] == list(shape)
    return sparse.csc_matrix((data, indices, indptr), tuple(shape)).toarray()


def test_the_matrices_of_cell_ranger_need_no_option():
    values = numbered(7, 9) % 4
    run(f"join {tenx('a.h5', values[:, :4])} {tenx('b.h5', values[:, 4:], 4)} -o all.h5")
    assert_same(counts_in("all.h5"), values)
    assert_same(counts_in(paths_of("split all.h5 -n 2 --slice features=2:")[1]), values[2:, 5:])
    run("verify all-parts")
    assert_same(counts_in(*paths_of("join all-parts -o back.h5")), values[2:])
    assert_same(counts_in(paths_of("split all.h5 -a features -n 2 -o genes")[1]), values[4:])
    assert_same(counts_in(*paths_of("join genes -o again.h5")), values)


def test_what_lies_beside_a_matrix_of_cell_ranger_is_accounted_for():
    values = numbered(7, 9) % 4
    with h5py.File(tenx("in.h5", values), "r+") as file:
        file["matrix/filtered_barcodes"] = passed = np.arange(9) % 2 == 0
        file["matrix/other"] = np.ones(9)
        file.copy("matrix", "mouse")
    assert "--dataset matrix." in refused("split in.h5 -n 2")
    assert "--exclude matrix/other" in refused("split in.h5 -n 2 --dataset matrix")
    part = paths_of("split in.h5 -n 2 --dataset matrix --exclude matrix/other")[1]
    assert_same(counts_in(part), values[:, 5:])
    assert_same(load(part, "matrix/filtered_barcodes"), passed[5:])


def test_the_attributes_of_loom_follow_their_axes():
    values = numbered(4, 4)
    arrays = {"matrix": values, "layers__spliced": -values, "attrs__title": "x"}
    hdf5("in.loom", row_attrs__Gene=values[:, 0], col_attrs__CellID=values[0], **arrays)
    with h5py.File(paths_of("split in.loom -a 1 -n 2")[1]) as part:
        assert_same(part["layers/spliced"], -values[:, 2:])
        assert_same(part["col_attrs/CellID"], values[0, 2:])
        assert_same(part["row_attrs/Gene"], values[:, 0])
    run("verify in-parts")
    run("join in-parts -o back.loom")
    run("verify back.loom --source in.loom")
    with h5py.File("in.loom", "r+") as file:
        file.update({f"col_graphs/knn/{name}": [0, 3] for name in "abw"})
    assert "--exclude 'col_graphs/*'" in refused("split in.loom -a 1 -n 2 -o no")
    assert paths_of("split in.loom -a 0 -n 2 -o genes")


def test_a_table_of_nwb_needs_no_option():
    units = {"units__id": [7, 8, 9], "units__spikes": np.arange(300.0)}
    hdf5("in.nwb", units__spikes_index=np.uint16([0, 100, 300]), **units)
    with h5py.File(paths_of("split in.nwb --lengths 2,1")[1]) as part:
        assert [part[f"units/{name}"][0] for name in ("id", "spikes", "spikes_index")] == [
            9,
            100,
            200,
        ]
    run("verify in-parts")
    run("join in-parts -o back.h5")
    run("verify back.h5 --source in.nwb")
    with h5py.File("in.nwb", "r+") as file:
        file["acquisition/data"] = np.ones(3)
    assert "with --axis" in refused("split in.nwb -n 2 -o no")
    with h5py.File(paths_of("split in.nwb -n 2 -a units -o units")[1]) as part:
        assert (len(part["units/id"]), len(part["acquisition/data"])) == (1, 3)


@pytest.mark.parametrize("surplus", [0, 1])
def test_staggered_tiles_are_placed_by_the_coordinates_of_their_cells(surplus):
    shifted = {"axis": "X", "c_grid_axis_shift": -0.5}
    variables = {
        "XC": ("XC", np.arange(6) + 0.5, {"axis": "X"}),
        "XG": ("XG", np.arange(6.0 + surplus), shifted),
        "Y": ("Y", np.arange(4.0)),
        "T": ("Y XC", numbered(4, 6)),
        "U": ("Y XG", numbered(4, 6 + surplus)),
    }
    whole = opened(write("in.nc", variables))
    tiles = paths_of("split in.nc -a Y,XC -n 2,2")[::-1]
    if surplus:
        assert "with --axis XC" in refused("join --by-coords -o out.nc", *tiles)
    run("join -o out.nc", *(["-a", "XC", *tiles[:1:-1]] if surplus else ["--by-coords", *tiles]))
    assert opened("out.nc").equals(whole.isel(Y=slice(2 if surplus else 4)))


def test_a_file_is_not_opened_anew_for_each_array_that_is_judged(monkeypatch):
    from arraysplit_cli.engine.copy.open_files import OpenFiles

    opens, open_store = [], OpenFiles.open_store
    monkeypatch.setattr(OpenFiles, "open_store", lambda *a: opens.append(a) or open_store(*a))
    variables = {f"flag{n}": ("y", np.ones(3, "i4")) for n in range(40)}
    write("in.nc", variables | {"x": ("time", numbered(30))}, "NETCDF3_CLASSIC")
    run("split in.nc -a time -n 2 --dry-run")
    assert 0 < len(opens) < 10


def test_the_nodes_of_exodus_are_not_cut_from_under_a_block_that_uses_few():
    block = ("num_el_in_blk1 corner", [[1, 2, 3]], {"elem_type": "TRI"})
    write("in.nc", {"coordx": ("num_nodes", np.ones(6)), "connect1": block})
    assert "--exclude connect1" in refused("split in.nc -a num_nodes -n 2")
