"""The pairs that must be refused. No other may be, so that refusing cannot pass for working."""

import re

from tests.pairs.files import CLIMATE

RULES = ("--sections", "--size", "--indices", "--lengths", "--fractions", "--max-bytes", "--by ")
UNEVEN_RULES = RULES[2:]
DEALING = ("--shuffle", "--stratify", "--group-by", "--by labels")
FLAT = ("-f npy", "-f raw", "-f netcdf3", "-f safetensors")
AMOUNTS = ("--width", "--to", "--multiple-of")
MANIFEST, GRID = ("--check ", "--fill-missing", "--blend"), ("--axis 0,1",)
CHUNKED = {"anndata", "csc", "hdf5", "netcdf4", "ome", "tiff", "xarray", "zarr2"}

CLASHES = [
    (RULES, (*RULES, "--squeeze")),
    (("--sections", *UNEVEN_RULES), ("--exact",)),
    (tuple(rule for rule in RULES if rule != "--lengths"), ("--names",)),
    (UNEVEN_RULES, ("--drop-last",)),
    (GRID, (*UNEVEN_RULES, *DEALING, "--slice 2", "--slice ::", "--take", "--names")),
    (DEALING, ("--overlap", "--stride", "--pad")),
    (("--stride",), ("--sections", *UNEVEN_RULES, "--overlap", "--align", "--squeeze", "--names")),
    (("--by ",), ("--align", "--stratify", "--group-by")),
    (("--by month",), ("--shuffle", "--axis", "--take", "--slice ::-1")),
    (("--by variable",), ("--shuffle", "--axis", "--overlap", "--pad", "--together")),
    (("--group-by",), ("--max-bytes", "--exact", "--align", "--drop-last", "--squeeze")),
    (("--squeeze",), ("--overlap", "--names", "--chunks", "--shards")),
    (("--drop-last",), ("--exact",)),
    (("--names",), ("--name ",)),
    (("--only",), ("--max-bytes",)),
    (("--together", "--check "), ("--concat",)),
    (("--together twice",), (*GRID, "--pad")),
    (("--task",), ("--scheduler",)),
    (("--chunks", "--shards", "--zarr-format"), (*FLAT, "-f npz")),
    (("--shards", "--zarr-format"), ("-f hdf5", "-f tiff")),
    (("--compression",), FLAT),
    (("--shards",), ("--zarr-format",)),
    (("--stack",), ("--transpose", "--chunks", "--shards", "--by-coords", "--duplicates")),
    (MANIFEST, ("--stack", "--by-coords", "--duplicates", "--tolerance", "--attributes")),
    (("--fill-missing",), ("--select",)),
    (("--from",), ("--axis", "--stack", "--by-coords", "--duplicates", "--check ")),
    (("--trim",), ("--stack", "--duplicates")),
    (("--append",), ("--force", "-f raw")),
    (("--merge", "--label", "--match"), (*MANIFEST, "--from")),
    (("--merge",), ("--axis", "--stack", "--by-coords", "--duplicates", "--trim", "--label")),
    (("--label",), ("-f npy", "-f raw", "-f tiff", "-f safetensors")),
    (AMOUNTS, AMOUNTS),
    (("--value",), ("--mode",)),
]
"""An option that begins with a text on the left clashes with one on the right."""
ON_SOME_KINDS = [
    (("--squeeze",), ("--align",), CHUNKED - {"netcdf4"}),
    (("--task",), ("--max-bytes",), CHUNKED),
    # A sparse matrix overlaps only along its rows.
    (("--overlap", "--stride"), ("--axis",), {"anndata"}),
    # The times of a missing part are unknown.
    (("--append",), ("--fill-missing",), CLIMATE),
    # Members lie in the order of their names, and a table beside them must too.
    (("--together twice.",), ("--slice ::-1",), {"members"}),
    (("--only",), GRID, {"anndata", "csc"}),
]


def must_clash(case):
    clashes = CLASHES + [
        (left, right) for left, right, kinds in ON_SOME_KINDS if case.kind in kinds
    ]
    clashes += [(MANIFEST, ("--axis",))] if case.command == "join" else []
    return case.first != case.second and any(
        f"{one} ".startswith(left) and f"{other} ".startswith(right)
        for one, other in ((case.first, case.second), (case.second, case.first))
        for left, right in clashes
    )


def assert_refused_by_name(case, message):
    flags = {"--format" if flag == "-f" else flag for flag in case.given}
    assert flags & set(re.findall(r"--[a-z-]+", message)), message
