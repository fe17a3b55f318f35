"""Files that other projects wrote survive split and join, or are refused for a pinned reason."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import h5py
import pytest

from tests.formats.reading import arrays_of, assert_same_facts, facts_of, format_of, h5diff
from tests.support import SUFFIXES, assert_same, attempt, new_folder, run

DISAGREE = "the arrays disagree"
PICKLED, ONLY_SCALARS = "pickled Python objects", "nothing to cut"
UNREADABLE = (PICKLED,)
ONE_ARRAY, NO_FIXED_SIZE = "a .npy file holds one array", "can only pickle"
NOT_IN_ZARR, NOT_IN_HDF5 = "cannot be stored", "HDF5 cannot store"
LOST_TARGET = "refers to"
LOSSY, SPARSE = "lossy filter", "is sparse"
OF_CODECS = ("filters", "compressor", "codecs")


class Outcome(NamedTuple):
    """What becomes of one file. A text is part of the refusal, and None means success."""

    split: str | None = None
    npy: str | None = None
    npz: str | None = None
    hdf5: str | None = None
    zarr: str | None = None
    principal: str | None = None
    """The array that goes to .npy, if the others are only its coordinates."""
    lossy: bool = False
    """Whether it has a filter that may be dropped."""
    regions: tuple[str, ...] = ()
    """The arrays that region references point into, which can only be copied."""
    grid: str = "0,1"
    """Two axes on which its arrays agree."""


WORKS = Outcome()
GROUP = Outcome(npy=ONE_ARRAY)
UNEVEN = GROUP._replace(split=DISAGREE)
STRINGS = Outcome(npy=NO_FIXED_SIZE, npz=NO_FIXED_SIZE)
GROUP_WITH_STRINGS = GROUP._replace(npz=NO_FIXED_SIZE)
UNEVEN_WITH_STRINGS = UNEVEN._replace(npz=NO_FIXED_SIZE)
UNEVEN_WITH_HDF5_TYPES = UNEVEN_WITH_STRINGS._replace(zarr=NOT_IN_ZARR)
OUTCOMES = {
    "npy/numpy-win64python2.npy": WORKS,
    "npy/numpy-py2-objarr-PICKLE.npy": Outcome(*[PICKLED] * 5),
    "npy/npzjl-linspace.npy": WORKS,
    "npy/numsharp-version2_large_header.npy": Outcome(hdf5=NOT_IN_HDF5),
    "npy/numsharp-version3_unicode.npy": WORKS,
    "npy/numsharp-empty.npy": WORKS,
    "npy/ndarraynpy-example_c64_big_endian_fortran.npy": WORKS,
    "npy/npyjs-4x4x4x4x4-float16.npy": WORKS,
    "npy/npyz-sparse-csr.npz": GROUP._replace(npy=SPARSE),
    "npy/scipy-stable-loc-scale-sample-data.npy": WORKS,
    "npy/scipy-fftw_longdouble_ref.npz": UNEVEN._replace(zarr=NOT_IN_ZARR),
    "npy/scipy-test.npz": UNEVEN,
    "npy/scipy-_sobol_direction_numbers.npz": GROUP,
    "hdf5/jhdf-links/test_file.hdf5": UNEVEN,
    "hdf5/jhdf-links/test_file_ext.hdf5": WORKS,
    "hdf5/jhdf-100B_max_dimension_size.hdf5": WORKS,
    "hdf5/jhdf-compound_datasets_latest.hdf5": UNEVEN_WITH_HDF5_TYPES,
    "hdf5/jhdf-test_compact_datasets_latest.hdf5": GROUP_WITH_STRINGS,
    "hdf5/jhdf-test_compressed_chunked_datasets_earliest.hdf5": GROUP,
    "hdf5/jhdf-test_odd_datasets_latest.hdf5": UNEVEN,
    "hdf5/jhdf-test_scalar_empty_datasets_latest.hdf5": GROUP_WITH_STRINGS._replace(
        split=ONLY_SCALARS
    ),
    "hdf5/jhdf-test_string_datasets_latest.hdf5": UNEVEN_WITH_STRINGS,
    "hdf5/jhdf-test_vlen_datasets_latest.hdf5": GROUP_WITH_STRINGS._replace(zarr=NOT_IN_ZARR),
    "hdf5/jhdf-test_large_attribute.hdf5": WORKS,
    "hdf5/jhdf-bitfield_datasets.hdf5": UNEVEN,
    "hdf5/jhdf-opaque_datasets_latest.hdf5": GROUP,
    "hdf5/jhdf-test_enum_datasets_latest.hdf5": UNEVEN,
    "hdf5/pyfive-dim_scales.hdf5": GROUP,
    "hdf5/pyfive-references.hdf5": UNEVEN_WITH_HDF5_TYPES._replace(regions=("dataset1",)),
    "hdf5/pyfive-resizable.hdf5": UNEVEN,
    "hdf5/h5py-vlen_string_s390x.h5": GROUP_WITH_STRINGS,
    "hdf5/hdf5json-h5ex_d_sofloat.h5": Outcome(lossy=True),
    "hdf5/hdf5json-h5ex_d_nbit.h5": WORKS,
    "hdf5/hdf5json-compound_committed.h5": WORKS,
    "hdf5/hdf5examples-h5ex_d_zstd.h5": WORKS,
    "hdf5/hdf5plugin-blosc.h5": WORKS,
    "hdf5/hdf5plugin-zfp_054.h5": GROUP._replace(lossy=True),
    "hdf5/versionedhdf5-nested_data_old_data_version.h5": UNEVEN_WITH_HDF5_TYPES,
    "hdf5/matjl-partial.mat": GROUP,
    "hdf5/matjl-cell.mat": UNEVEN_WITH_HDF5_TYPES,
    "hdf5/nexpy-chopper.nxs": UNEVEN_WITH_STRINGS,
    "hdf5/anndata-v0.7.8-adata.h5ad": UNEVEN_WITH_HDF5_TYPES._replace(split=None, npy=SPARSE),
    "netcdf/pyfive-issue23_B.nc": Outcome(principal="tas"),
    "netcdf/pyfive-h5netcdf_test.hdf5": UNEVEN_WITH_STRINGS,
    "netcdf/netcdf4py-test_gold.nc": UNEVEN,
    "netcdf/rioxarray-tmmx_20190121.nc": Outcome(principal="air_temperature"),
    "netcdf/scipy-example_1.nc": GROUP._replace(grid="lat,lon"),
    "zarr/zarrita-v3-data.zarr": UNEVEN_WITH_STRINGS,
    "zarr/zarrita-v3-data.zipped_from_within.zarr.zip": UNEVEN_WITH_STRINGS,
    "zarr/zarrita-v2-3d.chunked.O.zarr": STRINGS,
    "zarr/zarrita-v2-1d.contiguous.delta.shuffle.i2.zarr": WORKS,
    "zarr/zarrita-v2-1d.contiguous.fixedscaleoffset.f4.zarr": Outcome(lossy=True),
    "zarr/zarrs-array_write_read.zarr": WORKS,
    "zarr/zarrs-v3-array_blosc_transpose.zarr": WORKS,
    "zarr/zarrs-cities_v3.zarr": STRINGS,
    "zarr/zarrs-datetime64[10ms].zarr": WORKS,
    "zarr/zarrs-int_v2_fv_null.zarr": WORKS,
    "zarr/zarrs-fixed_length_utf32_v2_be.zarr": WORKS,
    "zarr/zarrjava-ome-v0.4.zarr": GROUP,
    "zarr/zarrjava-ome-v0.5.zarr": GROUP,
    "zarr/pizzarr-bcsd.zarr.zip": GROUP,
    "zarr/anndata-v0.11.4-adata.zarr.zip": GROUP_WITH_STRINGS,
    "zarr/zarrpython-nested.zarr": WORKS,
    "zarr/zarrpython-nested_legacy.zarr": WORKS,
    "zarr/zarrpython-23-1.zarr": WORKS,
}


@pytest.fixture(params=OUTCOMES)
def source(request, corpus):
    return corpus / request.param


def outcome_of(source):
    return next(OUTCOMES[name] for name in OUTCOMES if str(source).endswith(name))


def test_every_file_has_a_pinned_outcome(corpus):
    rows = (corpus / "SOURCES.tsv").read_text().splitlines()[1:]
    assert {row.split("\t")[0] for row in rows} == OUTCOMES.keys()


def as_its_library_needs(source):
    """Old nested stores do not declare their separator, and zarr reads them as all fill."""
    if (source / ".zarray").is_file() and (source / "0").is_dir():
        document = json.loads((source / ".zarray").read_text()) | {"dimension_separator": "/"}
        copy = Path(shutil.copytree(source, "declared.zarr", copy_function=shutil.copyfile))
        (copy / ".zarray").write_text(json.dumps(document))
        return copy.absolute()
    return source


def described(source):
    """The arrays as `info` lists them, once their own library has agreed on names and shapes."""
    arrays = run("info --json", source).json["files"][0]["arrays"]
    shapes = {name: list(values.shape) for name, values in arrays_of(source).items()}
    assert {array["name"]: array["shape"] for array in arrays} == shapes
    return arrays


def survives(source, expected, *options, only=None):
    """Split, verify, join and compare. Returns the message if the split is refused."""
    with new_folder():
        split = attempt("split -o parts", source, *options)
        if split.status:
            assert (split.status, os.listdir()) == (1, []), split.err
            return split.err
        assert outcome_of(source).lossy or LOSSY not in split.err
        run("verify parts")
        joined = "joined" + (".zarr" if format_of(source) == "zarr" else source.suffix)
        if joined.endswith(".h5ad") and not any(n.endswith(".h5ad") for n in os.listdir("parts")):
            joined = "joined.h5"  # An array that is taken by itself is no AnnData.
        run("join parts -o", joined)
        virtual = {name for (name, _), fact in expected.items() if fact == (h5py.h5d.VIRTUAL, None)}

        def comparable(facts):
            return {
                (name, aspect): fact
                for (name, aspect), fact in facts.items()
                if (only is None or (name == only and aspect != "@REFERENCE_LIST"))
                and not (LOSSY in split.err and aspect in OF_CODECS)
                and not (name in virtual and aspect in ("layout", "maxshape"))
            }

        assert_same_facts(comparable(facts_of(joined)), comparable(expected))
        if format_of(source) == "hdf5" and only is None:
            assert h5diff(joined, source) == ""
    return None


def settling_options(arrays):
    """Cut the commonest first axis, by its name if it has one, and copy what lacks it."""
    cuttable = [array for array in arrays if array["shape"]]
    if names := Counter(a["dimensions"][0] for a in cuttable if all(a["dimensions"] or [None])):
        return ["--axis", names.most_common(1)[0][0]]
    length = Counter(array["shape"][0] for array in cuttable).most_common(1)[0][0]
    return [f"--copy={array['name']}" for array in cuttable if array["shape"][0] != length]


def copying_what_is_referred_to(source, expected, *options, only=None):
    """Follows the advice of each refusal."""
    options = list(options)
    while (refusal := survives(source, expected, *options, only=only)) and LOST_TARGET in refusal:
        advice = "--copy=" + refusal.split("--copy ")[1].split(",")[0]
        assert advice not in options, refusal
        options.append(advice)
    return refusal


def test_a_whole_file_survives_or_is_refused_for_its_pinned_reason(source):
    reason = outcome_of(source).split
    if reason in (*UNREADABLE, ONLY_SCALARS):
        assert reason in survives(source, {}, "-n", 2)
        return
    expected, arrays = facts_of(as_its_library_needs(source)), described(source)
    refusal = survives(source, expected, "-n", 2)
    assert refusal is None if reason is None else reason in refusal
    options = settling_options(arrays) if reason else []
    assert copying_what_is_referred_to(source, expected, "--indices", "1,3", *options) is None
    if not reason and max(len(array["shape"]) for array in arrays) > 1:
        assert survives(source, expected, "--axis", outcome_of(source).grid, "-n", "2,3") is None


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_single_arrays_survive(source, every):
    outcome = outcome_of(source)
    if outcome.split in (*UNREADABLE, ONLY_SCALARS) or len(arrays_of(source)) < 2:
        pytest.skip("it has no arrays to choose from")
    expected, cuttable = facts_of(source), [array for array in described(source) if array["shape"]]
    for array in cuttable if every else [max(cuttable, key=lambda array: len(array["shape"]))]:
        name, dims = array["name"], array["dimensions"] or [None] * len(array["shape"])
        axes = {dims[axis] or str(axis): None for axis in (0, len(dims) - 1)}
        options = [f"--dataset={name}", "--axis", ",".join(axes), "-n", 2]
        refusal = copying_what_is_referred_to(source, expected, *options, only=name)
        assert ONLY_SCALARS in refusal if name in outcome.regions else refusal is None, refusal


def test_conversions_have_the_right_values_or_are_refused_for_their_pinned_reason(source):
    outcome = outcome_of(source)
    expected = {} if outcome.split in UNREADABLE else arrays_of(as_its_library_needs(source))
    for format in SUFFIXES.keys() - {format_of(source)}:
        with new_folder():
            result = attempt("join --no-unpack -o", output := "out" + SUFFIXES[format], source)
            if reason := getattr(outcome, format):
                assert (result.status, os.listdir()) == (1, []), (format, result.err)
                assert reason in result.err
                continue
            assert result.status == 0, result.err
            found = arrays_of(output)
            for name in [outcome.principal] if format == "npy" and outcome.principal else expected:
                candidates = (name, name.replace("_nc4_non_coord_", ""), "data", "")
                assert_same(next(found[n] for n in candidates if n in found), expected[name])
