"""The options that are tried in pairs, with the kinds of file on which each works by itself."""

import random
import re
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from tests.pairs.files import CLIMATE, PLAIN, SUFFIXES

ALL = set(SUFFIXES)
TWO_AXES = ALL - {"ragged", "members"}
SHAPED = TWO_AXES - {"raw"}
"""A raw source is described once, so all files of a job must have rows of one length."""
DENSE = PLAIN | {"ome"}
UNORDERED = ALL - {"ome"}
"""The rows of these kinds may be put in any order."""
CHUNKED = {"hdf5", "zarr2", "netcdf4", "xarray"}
NOT_FOR_TIFF = {"--squeeze", "--align", "--group-by labels.txt", "--stack"}
"""Here these may give an output that is empty or has one axis, which a TIFF cannot be."""

STORAGE = {
    "-f npy": PLAIN,
    "-f npz": PLAIN | {"ragged"},
    "-f raw": PLAIN,
    "-f hdf5": PLAIN | {"ragged", "members"},
    "-f netcdf3": PLAIN,
    "-f zarr": ALL - {"csc"},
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
    "--slice 2:10": ALL,
    "--slice ::-1": UNORDERED,
    "--slice 1=::2": PLAIN | {"anndata", "csc"},
    "--select time=2000-02..2000-04": CLIMATE,
    "--select time.month=4,2..3": CLIMATE,
    "--select time=2000-02-09,2000-02-15.. --nearest": CLIMATE,
    "--take indices.txt": UNORDERED,
    "--unpack": CLIMATE,
    "--cast float32": ALL,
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
}
RULES = {
    "--sections 5": UNORDERED,
    "--size 4": ALL,
    "--indices 2,4": ALL,
    "--lengths 2,-1": ALL,
    "--fractions 50%,25%,25%": UNORDERED,
    "--max-bytes LIMIT": ALL,
    "--by labels.txt": UNORDERED,
    "--by month": CLIMATE,
    "--by variable": CLIMATE | {"hdf5", "npz"},
}
SHARED = STORAGE | RUNNING
OPTIONS = {
    "split": RULES
    | SUBSET
    | SHARED
    | {f"--concat {words}": kinds for words, kinds in LISTED.items()}
    | {
        "--shuffle --seed 3": UNORDERED,
        "--stratify labels.txt": UNORDERED,
        "--group-by labels.txt": UNORDERED,
        "--axis 1": TWO_AXES,
        "--axis 0,1": TWO_AXES,
        "--exact": ALL,
        "--no-empty": ALL,
        "--align": ALL,
        "--squeeze": PLAIN,
        "--drop-last": UNORDERED,
        "--overlap 2:0": DENSE | {"anndata", "ragged"},
        "--stride 2": DENSE | {"anndata", "ragged"},
        "--pad reflect": DENSE,
        "--pad constant --value 7": DENSE,
        "--together": ALL,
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
        "--check": ALL,
        "--no-check": ALL,
        "--fill-missing 7": PLAIN,
        "--from copies": PLAIN - {"raw"},
        "--blend linear": DENSE,
        "--trim 1": PLAIN,
        "--append": ALL - {"raw", "members"},
        "--merge": CLIMATE | {"hdf5", "npz"},
        "--label run=a,b": CLIMATE | {"hdf5", "npz", "zarr2", "anndata"},
        "--match intersection": {"anndata"},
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
    """Yield each option and each pair, on one plain kind and one tied kind that suit both.
    A fifth of them are also tried on a TIFF."""
    choice, share = random.Random(seed).choice, random.Random(seed).random
    for command, options in OPTIONS.items():
        for pair in combinations_with_replacement(options, 2):
            flags = [words.removeprefix("--concat ").split()[0] for words in set(pair)]
            if any(one == other for one, other in combinations(flags, 2)):
                continue
            kinds = options[pair[0]] & options[pair[1]]
            if {"--sort", "--no-sort"} <= set(flags) or {"--check", "--no-check"} <= set(flags):
                continue
            for family in filter(None, (kinds & PLAIN - {"tiff"}, kinds - PLAIN)):
                yield Case(command, choice(sorted(family)), *pair)
            if "tiff" in kinds and NOT_FOR_TIFF.isdisjoint(pair) and share() < 0.2:
                yield Case(command, "tiff", *pair)
