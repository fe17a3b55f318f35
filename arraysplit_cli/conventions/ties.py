"""Recognising files in which one array's values or metadata are positions in another."""

from collections.abc import Iterator

from arraysplit_cli.conventions.cf.coordinates import followers
from arraysplit_cli.conventions.selection import Selection, matching
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Attributes, Contents, base_of, parent_of

_SPARSE_MEMBERS = ({"data", "indices", "indptr"}, {"data", "format", "shape"}, {"data", "ir", "jc"})
_CF_INDEX_MARKS = {"sample_dimension", "instance_dimension"}


def check_independent(contents: Contents, selection: Selection) -> None:
    """Refuse such a file, unless only one of its arrays is chosen."""
    names = {variable.name for variable in contents.arrays}
    if selection.datasets:
        names -= followers(contents) | matching(contents, selection.copies, "--copy")
    if len(names) > 1 and (tie := next(_ties(contents), None)):
        raise Refusal(
            f"{tie}, so it cannot be cut or joined as a whole. Choose one array with --dataset."
        )


def _ties(contents: Contents) -> Iterator[str]:
    members: dict[str, set[str]] = {}
    for variable in contents.arrays:
        members.setdefault(parent_of(variable.name), set()).add(base_of(variable.name))
    root = contents.groups.get("", {})
    top = contents.groups.keys() | members.get("", set())
    if _says(root, "encoding-type", "anndata", "MuData") or {"X", "obs", "var"} <= top:
        yield "it is AnnData, whose tables, matrices and graphs index each other"
    for path, attributes in contents.groups.items():
        ome = attributes.get("ome")
        if "multiscales" in attributes or (isinstance(ome, dict) and "multiscales" in ome):
            yield f"/{path} is an OME-Zarr pyramid, whose levels have different resolutions"
        if _says(attributes, "pandas_type", "frame"):
            yield f"/{path} is a pandas frame, whose row and column labels lie on the same axis"
        if _says(attributes, "CLASS", "TINDEX"):
            yield f"/{path} is a PyTables index, which holds the row numbers of its table"
    for path, names in members.items():
        if any(names >= sparse for sparse in _SPARSE_MEMBERS):
            yield f"/{path} is a sparse matrix, whose arrays index each other"
    for variable in contents.arrays:
        if any(isinstance(variable.attributes.get(key), str) for key in _CF_INDEX_MARKS):
            yield f"{variable.name} indexes a CF ragged array"


def _says(attributes: Attributes, key: str, *texts: str) -> bool:
    return isinstance(value := attributes.get(key), str) and value in texts
