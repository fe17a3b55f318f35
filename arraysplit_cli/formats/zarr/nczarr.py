"""NCZarr: the keys in which netCDF-C records the dimensions and members of a Zarr 2 store.

netCDF-C trusts these keys over the arrays' own shapes, so they are written afresh for each output.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arraysplit_cli.formats.zarr.attributes import DIMENSIONS, SCALAR_DIMENSION
from arraysplit_cli.formats.zarr.metadata import Document, Metadata, Node
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attributes, Variable, ancestors, base_of, parent_of
from arraysplit_cli.model.layout import Layout

PLANNED_CHUNKS = "arraysplit_chunks"
"""This key holds the chunk shape that an array would have if netCDF-C needed no shorter one."""
_WIDENED = "arraysplit_scalar"
"""This key marks an array of no axes that is stored with the shape [1], as netCDF-C needs."""


class _Spelling(NamedTuple):
    """What a release of netCDF-C calls its keys, and where it keeps them."""

    in_attributes: bool
    group: str
    array: str
    dimensions: str
    arrays: str
    references: str

    def holder(self, node: Node) -> dict[str, Any]:
        return node.attributes if self.in_attributes else node.document


_SPELLINGS = (
    _Spelling(
        True, "_nczarr_group", "_nczarr_array", "dimensions", "arrays", "dimension_references"
    ),
    _Spelling(False, "_nczarr_group", "_nczarr_array", "dims", "vars", "dimrefs"),
    _Spelling(False, "_NCZARR_GROUP", "_NCZARR_ARRAY", "dims", "vars", "dimrefs"),
)
"""These are of netCDF-C 4.9.3 and later, of 4.9.1 and 4.9.2, and of 4.8 and 4.9.0."""


def own_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a document or of attributes that are NCZarr's records."""
    return {
        key: value
        for key, value in stored.items()
        if isinstance(value, dict) and key.lower().startswith("_nczarr_")
    }


def without_own_keys(attributes: Attributes) -> dict[str, Any]:
    own = own_keys(attributes)
    return {key: value for key, value in attributes.items() if key not in own}


def dimension_paths(node: Node) -> tuple[str, ...]:
    """Return the paths of an array's dimensions, if NCZarr records one for each axis."""
    for spelling in _SPELLINGS:
        paths = _record(spelling.holder(node), spelling.array).get(spelling.references)
        if isinstance(paths, list) and len(paths) == len(node.document["shape"]):
            return tuple(str(path).lstrip("/") for path in paths)
    return ()


def planned_layout(metadata: Metadata) -> Layout:
    """Return the layout that all outputs of a job share, before `_shorten_chunks` changes some.

    A stored chunk may not fit a shortened one, so such arrays are always decoded.
    """
    if not _limits_chunks(metadata.document):
        return metadata.layout
    chunks = metadata.document.get(PLANNED_CHUNKS, metadata.chunk)
    return Metadata(metadata.document | {"chunks": chunks}).layout._replace(encoding=None)


def with_true_shape(document: Document) -> Document:
    """Undo what `update_records` does to an array of no axes. Its one chunk has the same key."""
    if not document.get(_WIDENED) or document.get("shape") != [1]:
        return document
    return {k: v for k, v in document.items() if k != _WIDENED} | {"shape": [], "chunks": []}


def update_records(nodes: Mapping[str, Node], variables: Sequence[Variable]) -> None:
    """If the root has NCZarr's keys, make all of them agree with the nodes, in place."""
    root = nodes[""]
    spelling = next((s for s in _SPELLINGS if _record(s.holder(root), s.group)), None)
    if spelling is None:
        return
    lengths: dict[str, int] = {}
    for variable in variables:
        node = nodes[variable.name]
        holder, shape = spelling.holder(node), node.document["shape"]
        record = _record(holder, spelling.array)
        was_scalar = record.get(spelling.references) == []
        if not shape or (was_scalar and shape == (1,)):
            record = _scalar_record(record, spelling)
            node.attributes[DIMENSIONS] = [SCALAR_DIMENSION]
            if not shape:
                node.document.update({"shape": [1], "chunks": [1], _WIDENED: True})
        else:
            paths = [f"/{path}" for path in _claim_dimensions(variable, shape, lengths)]
            record = record | {spelling.references: paths, "storage": "chunked"}
            record.pop("scalar", None)
            _shorten_chunks(node.document)
        holder[spelling.array] = record
    _update_groups(nodes, variables, lengths, spelling)


def _limits_chunks(document: Document) -> bool:
    """Whether an older netCDF-C wrote the array. It refuses a chunk longer than its axis."""
    return any(not s.in_attributes and s.array in document for s in _SPELLINGS)


def _shorten_chunks(document: Document) -> None:
    """Cut chunks down to the array. Such an axis has one chunk either way, so the grid stays."""
    planned = document["chunks"]
    fitting = [max(min(pair), 1) for pair in zip(planned, document["shape"], strict=True)]
    if fitting != planned and _limits_chunks(document):
        document.update({"chunks": fitting, PLANNED_CHUNKS: planned})


def _record(holder: Mapping[str, Any], key: str) -> Document:
    record = holder.get(key)
    return record if isinstance(record, dict) else {}


def _scalar_record(record: Document, spelling: _Spelling) -> Document:
    marks = {"scalar": 1, "storage": "chunked"} if spelling.in_attributes else {"storage": "scalar"}
    return record | {spelling.references: []} | marks


def _claim_dimensions(variable: Variable, shape: Shape, lengths: dict[str, int]) -> list[str]:
    """Return the path of each axis's dimension, and enter its length in `lengths`.

    An axis gets a dimension of netCDF-C's anonymous kind if it has no name that fits it.
    """
    paths = []
    for axis, length in enumerate(shape):
        path = variable.dim(axis)
        is_visible = path and parent_of(path) in ancestors(variable.name)
        if not path or not is_visible or lengths.get(path, length) != length:
            path = f"_Anonymous_Dim_{length}"
        lengths[path] = length
        paths.append(path)
    return paths


def _update_groups(
    nodes: Mapping[str, Node],
    variables: Sequence[Variable],
    lengths: Mapping[str, int],
    spelling: _Spelling,
) -> None:
    arrays = {variable.name for variable in variables}
    squeezed = {path for variable in variables for path in variable.dropped_dims}
    members: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for path in filter(None, nodes):
        members[parent_of(path), path in arrays].append(base_of(path))
    for path in nodes.keys() - arrays:
        holder = spelling.holder(nodes[path])
        record = _record(holder, spelling.group)
        dimensions = dict(_record(record, spelling.dimensions))
        for dimension in squeezed - lengths.keys():
            if parent_of(dimension) == path:
                dimensions.pop(base_of(dimension), None)
        for dimension, length in lengths.items():
            if parent_of(dimension) == path:
                # An unlimited dimension is an object that holds its size.
                unlimited = _record(dimensions, name := base_of(dimension))
                dimensions[name] = unlimited | {"size": length} if unlimited else length
        holder[spelling.group] = record | {
            spelling.dimensions: dimensions,
            spelling.arrays: _ordered_like(record.get(spelling.arrays), members[path, True]),
            "groups": _ordered_like(record.get("groups"), members[path, False]),
        }


def _ordered_like(earlier: Any, names: list[str]) -> list[str]:
    """Sort `names` as they were listed earlier, since netCDF-C numbers members in that order."""
    rank = {str(name): n for n, name in enumerate(earlier if isinstance(earlier, list) else [])}
    return sorted(names, key=lambda name: rank.get(name, len(rank)))
