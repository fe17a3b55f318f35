"""What `info` prints."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from arraysplit_cli.cli import terminal
from arraysplit_cli.cli.terminal import plain
from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.cf.coordinates import is_coordinate, is_time
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, count_text, list_text, size_text
from arraysplit_cli.model.contents import Attributes, Variable, base_of, parent_of
from arraysplit_cli.model.elements import dtype_text, from_bytes
from arraysplit_cli.model.small_floats import kind_of
from arraysplit_cli.storage import locate

if TYPE_CHECKING:
    from arraysplit_cli.conventions.anndata.summary import Element

_VALUE_CHARACTERS = 60


def show_json(datasets: Sequence[Dataset], error: str) -> None:
    files = [
        {
            "path": dataset.label,
            "format": (contents := dataset.contents).format,
            "version": contents.version,
            "part_count": dataset.parts and len(dataset.parts),
            "bytes": sum(variable.nbytes for variable in contents.arrays),
            "bytes_on_disk": _stored_bytes(dataset),
            "groups": [{"name": n, "attributes": _json(a)} for n, a in contents.groups.items()],
            "arrays": [_array_json(v) | _meaning_json(dataset, v) for v in contents.arrays],
        }
        | _table_json(dataset)
        | ({"elements": [e._asdict() for e in own]} if (own := _elements(dataset)) else {})
        for dataset in datasets
    ]
    terminal.emit_json({"command": "info", "files": files}, error)


def _table_json(dataset: Dataset) -> dict[str, Any]:
    if not (form := dataset.table_form):
        return {}
    (rows,), types = dataset.variables[""].shape, form.get("types") or repeat("text")
    columns = [{"name": n, "type": kind} for n, kind in zip(form["columns"], types, strict=False)]
    return {"bytes": _stored_bytes(dataset), "arrays": [], "rows": rows, "columns": columns}


def _array_json(variable: Variable) -> dict[str, Any]:
    storage = variable.storage
    return {
        "name": variable.name,
        "shape": variable.shape,
        "dtype": dtype_text(variable.dtype),
        "bytes": variable.nbytes,
        "dimensions": variable.dims or None,
        "order": storage.order,
        "chunks": storage.chunks,
        "shards": storage.shards,
        "compression": str(storage.compression),
        "fill_value": _json(_fill(variable)),
        "attributes": _json(variable.attributes),
        "problem": variable.problem,
    }


def _stored_bytes(dataset: Dataset) -> int | None:
    """Remote stores and parts are not listed just for their size, which could take hours."""
    shards = dataset.contents.depends if dataset.contents.is_checkpoint else ()
    first, *others = locations = list(map(locate, shards or dataset.files.paths))
    if first.is_remote and (others or first.kind() == "folder"):
        return None
    return sum(location.total_bytes() for location in locations if location.kind())


def _meaning_json(dataset: Dataset, variable: Variable) -> dict[str, Any]:
    """Return how far a coordinate runs, and how an array is packed."""
    found: dict[str, Any] = {"coordinate": None, "packing": None} | _image_json(dataset, variable)
    is_column = is_coordinate(variable) and len(variable.shape) == 1
    if (is_column or is_time(variable)) and not variable.problem:
        from arraysplit_cli.dataset.coordinate_values import summary_of

        with suppress(OverflowError, Refusal, ValueError):  # A listing must not fail on values.
            if summary := summary_of(dataset, variable):
                first, last, spacing = map(_plain_number, summary)
                found["coordinate"] = {"first": first, "last": last, "step": spacing}
    if variable.attributes:
        from arraysplit_cli.conventions.cf.packing import Unpack, has_one_packing, unpacked

        for step in unpacked(variable)[1] if has_one_packing(variable) else ():
            assert isinstance(step, Unpack)
            factors = {"scale_factor": step.scale, "add_offset": step.offset}
            found["packing"] = {
                key: _plain_number(step.dtype.type(n)) for key, n in factors.items()
            }
            found["packing"] |= {"unsigned": step.unsigned, "dtype": str(step.dtype)}
    return found


@lru_cache(maxsize=1)
def _as_images(dataset: Dataset) -> Mapping[str, Variable]:
    """An OME-Zarr says in its groups what other images say in their own attributes."""
    if dataset.contents.format == "zarr":
        from arraysplit_cli.conventions.ome_image import as_plain

        with suppress(AttributeError, LookupError, TypeError, ValueError):  # It may be damaged.
            return {variable.name: variable for variable in as_plain(dataset.contents).variables}
    return {}


def _image_json(dataset: Dataset, variable: Variable) -> dict[str, Any]:
    own, sizes = _as_images(dataset).get(variable.name, variable).attributes, {}
    for letter, keys in calibration.KEYS.items() if own else ():
        if (size := calibration.number_in(own, keys.step)) is not None:
            sizes[letter] = {"size": size, "unit": _json(own.get(keys.unit))}
    names = _json(own.get(calibration.NAMES))
    return {"pixel_size": sizes or None, "channels": names if isinstance(names, list) else None}


def _plain_number(value: Any) -> Any:
    """A float32 keeps its short digits, as a user would type them."""
    return _json(float(str(value)) if isinstance(value, np.floating) else value)


def _meaning_lines(meaning: dict[str, Any]) -> Iterator[str]:
    if ends := meaning["coordinate"]:
        step = "" if ends["step"] is None else f", every {ends['step']}"
        yield f"runs {ends['first']}..{ends['last']}{step}"
    if sizes := meaning["pixel_size"]:
        each = (
            f"{axis} {own['size']:g} {own['unit'] or ''}".strip() for axis, own in sizes.items()
        )
        yield f"pixel size: {', '.join(each)}"
    if channels := meaning["channels"]:
        yield f"channels: {list_text(list(map(str, channels)), 64)}"
    if packed := meaning["packing"]:
        stored = "unsigned value" if packed["unsigned"] else "value"
        formula = f"{stored} * {packed['scale_factor']} + {packed['add_offset']}"
        yield f"packed: {formula}, as {packed['dtype']}"


def _fill(variable: Variable) -> Any:
    if variable.fill is None or variable.dtype.hasobject:
        return variable.fill
    return from_bytes(variable.fill, variable.dtype, ())[()]


def _json(value: Any) -> Any:
    """Return strict JSON, in which whatever JSON has no type for becomes text."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "Mm":
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else str(value)


def show_tree(dataset: Dataset) -> None:
    from rich.text import Text
    from rich.tree import Tree

    from arraysplit_cli.cli.dry_run import storage_text

    def label(name: str, style: str, facts: str, details: Iterable[str]) -> Text:
        lines = "".join(f"\n  {plain(line)}" for line in details)
        return Text.assemble((plain(name), style), facts and f"  {plain(facts)}", (lines, "dim"))

    def array_label(variable: Variable) -> Text:
        storage = storage_text(variable.storage)
        if variable.fill is not None:
            value = _json(_fill(variable))
            storage += f", fill {value if kind_of(variable.dtype) in 'fc' else repr(value)}"
        meaning = _meaning_lines(_meaning_json(dataset, variable))
        details = [storage, *meaning, *_attribute_lines(variable.attributes)]
        return label(
            base_of(variable.name) or "array", "bold cyan", _array_facts(variable), details
        )

    contents = dataset.contents
    attributes = _attribute_lines(contents.groups.get("", {}))
    nodes = {"": Tree(label(dataset.label, "bold", _file_facts(dataset), attributes))}
    if outline := list(_outline(dataset)):
        for name, facts in outline:
            nodes[""].add(label(name, "bold cyan", facts, ()))
        return terminal.render(nodes[""])
    members = defaultdict(list)
    for variable in contents.arrays:
        members[parent_of(variable.name) if contents.groups else ""].append(variable)
    for group in contents.groups or [""]:
        if group:
            attributes = _attribute_lines(contents.groups[group])
            heading = label(f"{base_of(group)}/", "bold", "", attributes)
            nodes[group] = nodes[parent_of(group)].add(heading)
        for variable in members[group]:
            nodes[group].add(array_label(variable))
    return terminal.render(nodes[""])


def _outline(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield a name and its facts for each thing that users know in the place of the arrays."""
    if dataset.contents.is_checkpoint:
        from arraysplit_cli.cli.tensor_listing import tensor_lines

        yield from tensor_lines(dataset.contents.arrays)
    for column in _table_json(dataset).get("columns", ()):
        yield column["name"] or "(no name)", column["type"]
    for element in _elements(dataset):
        yield element.name, element.text


def _elements(dataset: Dataset) -> "list[Element]":
    """Those of AnnData's that --dataset has chosen are shown as they are stored."""
    if "_index" not in dataset.contents.groups.get("obs", {}) or dataset.recipe.choice.datasets:
        return []
    from arraysplit_cli.conventions.anndata.summary import elements_of

    return list(elements_of(dataset.contents, dataset.values))


def _file_facts(dataset: Dataset) -> str:
    contents, parts = dataset.contents, dataset.parts
    kind, size = f"{contents.format} {contents.version or ''}".strip(), _size(contents.arrays)
    if parts:
        kind += f", split into {count_text(len(parts), f'{parts.manifest.parts_format} part')}"
    if table := _table_json(dataset):
        counts = count_text(table["rows"], "row"), count_text(len(table["columns"]), "column")
        return ", ".join([kind, *counts, *([size_text(table["bytes"])] if table["bytes"] else [])])
    if contents.is_checkpoint:
        kind += f" in {count_text(len(contents.depends), 'shard')}" if contents.depends else ""
        size = f"{sum(math.prod(v.shape) for v in contents.arrays):,} elements, {size}"
    if (stored := _stored_bytes(dataset)) is not None:
        size += f" in {size_text(stored)}"
    return ", ".join([kind, count_text(len(contents.arrays), "array"), size, *contents.extras])


def _array_facts(variable: Variable) -> str:
    lengths = (
        f"{base_of(dim)}={length}" if (dim := variable.dim(axis)) else str(length)
        for axis, length in enumerate(variable.shape)
    )
    shape = f"({', '.join(lengths)})" if variable.dims else variable.shape
    return f"{shape}  {dtype_text(variable.dtype)[:200]}  {_size([variable])}"


def _size(arrays: Sequence[Variable]) -> str:
    """Metadata does not tell how long variable-length elements are."""
    text = size_text(sum(array.nbytes for array in arrays))
    return f"over {text}" if any(a.dtype.hasobject and a.nbytes for a in arrays) else text


def _attribute_lines(attributes: Attributes) -> Iterator[str]:
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):  # Only the start is shown, and it may be huge.
            value = value[(slice(_VALUE_CHARACTERS),) * value.ndim + (...,)]
        text = str(value if isinstance(value, np.generic) else _json(value))
        yield f"@{key} = {text[:_VALUE_CHARACTERS]}{'...' if text[_VALUE_CHARACTERS:] else ''}"
