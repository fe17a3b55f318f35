"""Files that other projects wrote survive split and join, or are refused for a known reason."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import h5py
import pytest

from tests.formats.reading import arrays_of, assert_same_facts, facts_of, format_of, h5diff
from tests.support import SUFFIXES, assert_same, attempt, new_folder, run

DISAGREE = "the arrays disagree"
TIED = "cannot be cut or joined as a whole"
UNUSABLE = ("pickled Python objects", "nccopy -k nc4", "nothing to cut")
NO_SUCH_TYPE = (
    "cannot be stored",
    "cannot store",
    "can only pickle",
    "a .npy file holds one array",
)
LOST_TARGET = "refers to"
LOSSY = "lossy filter"
OF_CODECS = ("filters", "compressor", "codecs")


def listed():
    folder = os.environ.get("ARRAYSPLIT_CORPUS")
    rows = Path(folder, "SOURCES.tsv").read_text().splitlines()[1:] if folder else []
    return [row.split("\t")[0] for row in rows]


@pytest.fixture(params=listed())
def source(request, corpus):
    return corpus / request.param


def as_its_library_needs(source):
    """Old nested stores do not declare their separator, and zarr reads them as all fill."""
    if (source / ".zarray").is_file() and (source / "0").is_dir():
        document = json.loads((source / ".zarray").read_text()) | {"dimension_separator": "/"}
        copy = Path(shutil.copytree(source, "declared.zarr", copy_function=shutil.copyfile))
        (copy / ".zarray").write_text(json.dumps(document))
        return copy.absolute()
    return source


def is_unusable(source):
    result = attempt("split -n 2 --dry-run", source)
    return any(reason in result.err for reason in UNUSABLE)


def described(source):
    return run("info --json", source).json["files"][0]["arrays"]


def survives(source, expected, *options, only=None):
    """Split, verify, join and compare. Returns the message if the split is refused."""
    with new_folder():
        split = attempt("split -o parts", source, *options)
        if split.status:
            assert (split.status, os.listdir()) == (1, []), split.err
            return split.err
        run("verify parts")
        joined = "joined" + (".zarr" if format_of(source) == "zarr" else source.suffix)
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


def test_a_whole_file_survives_or_is_refused_for_a_known_reason(source, record_property):
    if is_unusable(source):
        assert survives(source, {}, "-n", 2)
        return record_property("outcome", "unusable")
    expected, arrays = facts_of(as_its_library_needs(source)), described(source)
    refusal, options = survives(source, expected, "-n", 2), []
    record_property("outcome", "survives" if not refusal else TIED if TIED in refusal else DISAGREE)
    if refusal and TIED in refusal:
        assert "--dataset" in refusal
        return None
    if refusal:
        assert DISAGREE in refusal
        options = settling_options(arrays)
    assert copying_what_is_referred_to(source, expected, "--indices", "1,3", *options) is None
    if not refusal and max(len(array["shape"]) for array in arrays) > 1:
        refusal = survives(source, expected, "--axis", "0,1", "-n", "2,3")
        assert refusal is None or DISAGREE in refusal
    return None


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_single_arrays_survive(source, every):
    if is_unusable(source) or len(arrays := described(source)) < 2:
        pytest.skip("it has no arrays to choose from")
    expected, cuttable = facts_of(source), [array for array in arrays if array["shape"]]
    for array in cuttable if every else [max(cuttable, key=lambda array: len(array["shape"]))]:
        name, dims = array["name"], array["dimensions"] or [None] * len(array["shape"])
        axes = {dims[axis] or str(axis): None for axis in (0, len(dims) - 1)}
        options = [f"--dataset={name}", "--axis", ",".join(axes), "-n", 2]
        refusal = copying_what_is_referred_to(source, expected, *options, only=name)
        # An array that a region reference points into can only be copied.
        assert refusal is None or "nothing to cut" in refusal, (name, refusal)


def test_conversions_have_the_right_values_or_are_refused(source, record_property):
    expected = {} if is_unusable(source) else arrays_of(as_its_library_needs(source))
    for format in SUFFIXES.keys() - {format_of(source)}:
        with new_folder():
            record_property("converted", converts(source, format, expected))


def converts(source, format, expected):
    output = "out" + SUFFIXES[format]
    result = attempt("join -o", output, source)
    if result.status:
        assert (result.status, os.listdir()) == (1, []), result.err
        assert any(reason in result.err for reason in (*UNUSABLE, *NO_SUCH_TYPE)), result.err
        return False
    found, names = arrays_of(output), list(expected)
    if format == "npy" and len(names) > 1:
        names = [result.err.split("holds only ")[1].split(",")[0]]
    for name in names:
        candidates = (name, name.replace("_nc4_non_coord_", ""), "data", "")
        assert_same(next(found[n] for n in candidates if n in found), expected[name])
    return True
