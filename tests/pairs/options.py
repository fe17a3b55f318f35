"""The options that are tried in pairs, with the kinds of file on which each works by itself."""

import random
import re
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from tests.pairs.files import CLIMATE, PLAIN, SUFFIXES, TABLES

ALL = set(SUFFIXES)
ROWS = ALL - {"checkpoint"}
"""A checkpoint's tensors are only dealt out in their order."""
ARRAYS = ALL - TABLES
TWO_AXES = ARRAYS - {"ragged", "members", "checkpoint"}
SHAPED = TWO_AXES - {"raw"}
"""A raw source is described once, so all files of a job must have rows of one length."""
DENSE = PLAIN | {"ome"}
UNORDERED = ROWS - {"ome"}
"""The rows of these kinds may be put in any order."""
CHUNKED = {"hdf5", "zarr2", "netcdf4", "xarray"}
SPECIAL = TABLES | {"tiff", "safetensors", "checkpoint"}
NOT_FOR_TIFF = {"--squeeze", "--align", "--group-by", "--stack"}
"""Here these may give an output that is empty or has one axis, which a TIFF cannot be."""

STORAGE = {
    "-f npy": PLAIN,
    "-f npz": PLAIN | {"ragged"},
    "-f raw": PLAIN,
    "-f hdf5": PLAIN | {"ragged", "members"},
    "-f netcdf3": PLAIN,
    "-f zarr": ROWS - TABLES - {"csc"},
    "-f tiff": PLAIN - CLIMATE,
    "-f safetensors": PLAIN,
    "--zarr-format 2": {"xarray", "ome"},
    "--chunks 2,3": CHUNKED | {"ome"},
    "--shards 6,6": {"xarray"},
    "--compression gzip:1": CHUNKED | {"npz", "anndata", "csc", "ome", "ragged", "members"},
    "--dataset data": CLIMATE,
    "--exclude spare": CLIMATE,
}
RUNNING = dict.fromkeys(
    [
        "--dry-run",
        "--force",
        "--no-fsync",
        "--follow .",
        "--resume",
        "--max-memory 300MiB --jobs 1 --temp-dir scratch",
        "--backend gpu",
        "--scheduler ADDRESS",
    ],
    ALL,
)
SUBSET = {
    "--slice 2:10": ROWS,
    "--slice ::-1": UNORDERED,
    "--slice 1=::2": PLAIN | {"anndata", "csc"},
    "--select time=2000-02..2000-04": CLIMATE,
    "--select time.month=4,2..3": CLIMATE,
    "--select time=2000-02-09,2000-02-15.. --nearest": CLIMATE,
    "--select time=2000-02.. --use-bounds": CLIMATE,
    "--select time=2000-02.. --no-use-bounds": CLIMATE,
    "--take indices.txt": UNORDERED,
    "--take 5,0,3,2,1,4": UNORDERED,
    "--unpack": CLIMATE,
    "--no-unpack": CLIMATE,
    "--cast float32": ARRAYS,
    "--cast data=float32": CLIMATE | {"hdf5", "npz", "safetensors", "ragged"},
    "--dims row,column": PLAIN - CLIMATE,
    "--transpose 1,0": PLAIN - CLIMATE,
}
LISTED = {
    "--sort": ALL,
    "--no-sort": ALL,
    "--files-from list.txt": ALL,
    "--by-coords": CLIMATE,
    "--duplicates first": CLIMATE,
    "--tolerance 1e-6": CLIMATE,
    "--attributes first": CLIMATE,
    "--attributes drop": CLIMATE,
}
OF_PARTS = {"--check": ALL, "--no-check": ALL}
RULES = {
    "--sections 5": ALL - {"ome"},
    "--size 4": ALL,
    "--indices 2,4": ALL,
    "--lengths 2,-1": ALL,
    "--fractions 50%,25%,25%": UNORDERED,
    "--max-bytes LIMIT": ALL,
    "--by labels.txt": UNORDERED,
    "--by labels.csv:label": UNORDERED,
    "--by month": CLIMATE,
    "--by month --use-bounds": CLIMATE,
    "--by variable": CLIMATE | {"hdf5", "npz"},
}
SHARED = STORAGE | RUNNING | OF_PARTS
OPTIONS = {
    "split": RULES
    | SUBSET
    | SHARED
    | {f"--concat {words}": kinds for words, kinds in LISTED.items()}
    | {
        "--shuffle --seed 3": UNORDERED,
        "--stratify labels.txt": UNORDERED,
        "--stratify labels.csv:label": UNORDERED,
        "--group-by labels.txt": UNORDERED,
        "--group-by labels.parquet:label": UNORDERED,
        "--axis 1": TWO_AXES,
        "--axis 0,1": TWO_AXES,
        "--exact": ALL,
        "--no-empty": ALL,
        "--align": ROWS,
        "--squeeze": PLAIN,
        "--drop-last": UNORDERED,
        "--overlap 2:0": DENSE | TABLES | {"anndata", "ragged"},
        "--stride 2": DENSE | TABLES | {"anndata", "ragged"},
        "--pad reflect": DENSE,
        "--pad constant --value 7": DENSE,
        "--together": ROWS,
        "--together twice.csv": ROWS - TABLES,
        "--together twice.parquet": ROWS - TABLES,
        "--name {stem}.{start}": ALL,
        "--names a,b": ALL,
        "--checksum": ALL,
        "--only -1": ALL,
        "--task K/2": ALL,
    },
    "join": SUBSET
    | SHARED
    | LISTED
    | {
        "--axis 1": SHAPED,
        "--stack": PLAIN,
        "--fill-missing 7": PLAIN,
        "--from copies": PLAIN - {"raw"},
        "--blend linear": DENSE,
        "--blend mean": DENSE,
        "--trim 1": PLAIN,
        "--append": ARRAYS - {"raw", "members", "checkpoint"},
        "--merge": CLIMATE | {"hdf5", "npz"},
        "--label run=a,b": CLIMATE | {"hdf5", "npz", "zarr2", "anndata"},
        "--match intersection": {"anndata"},
        "--match union": {"anndata"},
    },
    "convert": SUBSET
    | SHARED
    | {"--axis 1": TWO_AXES, "--shuffle --seed 3": UNORDERED - {"members"}},
    "pad": {words: kinds & DENSE for words, kinds in (SUBSET | SHARED).items()}
    | dict.fromkeys(["--width 2:4", "--to 16", "--multiple-of 10", "--axis 1", "--value 7"], DENSE)
    | dict.fromkeys(["--mode wrap", "--mode reflect --reflect-type odd"], DENSE)
    | {"--mode maximum --stat-length 2": DENSE},
}


class Case(NamedTuple):
    command: str
    kind: str
    first: str
    second: str

    def __str__(self):
        return " ".join(self)

    @property
    def given(self):
        """Each flag of the pair has its value here, or an empty text."""
        flags = re.split(r" -(?!\d)", f" {self.first} {self.second}")[1:]
        return dict(f"-{flag}".partition(" ")[::2] for flag in flags)


def cases(seed):
    """Yield each option and each pair, on a plain, a tied and a special kind that suit both."""
    choice = random.Random(seed).choice
    for command, options in OPTIONS.items():
        for pair in combinations_with_replacement(options, 2):
            flags = [words.removeprefix("--concat ").split()[0] for words in set(pair)]
            flags = [flag.replace("--no-", "--") for flag in flags]
            if "bounds" in pair[0] and "--select" in pair[1] and "--by" in pair[0]:
                continue  # The bounds would move what the other option selects.
            if any(one == other for one, other in combinations(flags, 2)):
                continue
            kinds = options[pair[0]] & options[pair[1]]
            if NOT_FOR_TIFF.intersection(flags):
                kinds = set() if "-f tiff" in pair else kinds - {"tiff"}
            for family in (kinds & PLAIN - SPECIAL, kinds - PLAIN - SPECIAL, kinds & SPECIAL):
                if family:
                    yield Case(command, choice(sorted(family)), *pair)
