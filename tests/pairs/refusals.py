"""The pairs that may be refused. Any other refusal is a failure, so that refusing cannot pass."""

import re

RULES = ("--sections", "--size", "--indices", "--lengths", "--fractions", "--max-bytes", "--by ")
UNEVEN_RULES = RULES[2:]
DEALING = ("--shuffle", "--stratify", "--group-by", "--by labels")
FLAT = ("-f npy", "-f raw", "-f netcdf3")
AMOUNTS = ("--width", "--to", "--multiple-of")
MANIFEST, GRID = ("--check", "--fill-missing"), ("--axis 0,1",)

CLASHES = [
    (RULES, (*RULES, "--squeeze", "--exact", "--names")),
    (UNEVEN_RULES, ("--drop-last",)),
    (GRID, (*UNEVEN_RULES, *DEALING, "--slice", "--take", "--names", "--concat")),
    (DEALING, ("--overlap", "--pad")),
    (("--by ",), ("--align", "--stratify", "--group-by")),
    (("--by month",), ("--shuffle", "--axis", "--take", "--slice ::-1")),
    (("--group-by",), ("--max-bytes", "--exact", "--align", "--drop-last", "--squeeze")),
    (("--squeeze",), ("--overlap", "--align", "--names", "--chunks", "--shards")),
    (("--drop-last",), ("--exact", "--names")),
    (("--names",), ("--name ",)),
    (("--overlap",), ("--axis",)),  # A sparse matrix overlaps only along its stored rows.
    (("--together",), ("--concat",)),
    (("--task",), ("--scheduler", "--max-bytes")),
    (("--chunks", "--shards", "--zarr-format"), (*FLAT, "-f npz")),
    (("--shards", "--zarr-format"), ("-f hdf5",)),
    (("--compression",), FLAT),
    (("--shards",), ("--zarr-format",)),
    (("--stack",), ("--chunks", "--shards", "--by-coords", "--duplicates")),
    (MANIFEST, ("--axis", "--stack", "--by-coords", "--duplicates", "--tolerance")),
    (("--fill-missing",), ("--select",)),
    (AMOUNTS, AMOUNTS),
    (("--value",), ("--mode",)),
]
"""An option that begins with a text on the left may clash with one on the right."""


def may_clash(case):
    return case.first != case.second and any(
        one.startswith(left) and other.startswith(right)
        for one, other in ((case.first, case.second), (case.second, case.first))
        for left, right in CLASHES
    )


def assert_refused_by_name(case, message):
    assert may_clash(case), message
    flags = {"--format" if flag == "-f" else flag for flag in case.given}
    assert flags & set(re.findall(r"--[a-z-]+", message)), message
