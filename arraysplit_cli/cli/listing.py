"""What `info` prints."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraysplit_cli.cli import terminal
from arraysplit_cli.cli.terminal import plain
from arraysplit_cli.errors import count_text, size_text
from arraysplit_cli.model.contents import Attributes, Contents, Variable, base_of, parent_of
from arraysplit_cli.model.elements import dtype_text, from_bytes
from arraysplit_cli.storage.local import disk_bytes

_VALUE_CHARACTERS = 60


def show_json(described: Sequence[tuple[str, Contents]], error: str) -> None:
    files = [
        {
            "path": path,
            "format": contents.format,
            "version": contents.version,
            "bytes": sum(variable.nbytes for variable in contents.arrays),
            "bytes_on_disk": disk_bytes(path),
            "groups": [{"name": n, "attributes": _json(a)} for n, a in contents.groups.items()],
            "arrays": list(map(_array_json, contents.arrays)),
        }
        for path, contents in described
    ]
    terminal.emit_json({"command": "info", "files": files}, error)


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


def show_trees(described: Sequence[tuple[str, Contents]]) -> None:
    from rich.text import Text
    from rich.tree import Tree

    from arraysplit_cli.cli.tables import storage_text

    def label(variable: Variable) -> Text:
        dims = [
            f"{base_of(d)}={n}" if (d := variable.dim(i)) else str(n)
            for i, n in enumerate(variable.shape)
        ]
        shape = f"({', '.join(dims)})" if variable.dims else variable.shape
        facts = f"{shape}  {dtype_text(variable.dtype)[:200]}  {_size([variable])}"
        text = Text.assemble(
            (plain(base_of(variable.name) or "array"), "bold cyan"), "  ", plain(facts)
        )
        value = _json(_fill(variable))
        shown = value if variable.dtype.kind in "fc" else repr(value)
        fill = [] if variable.fill is None else [f"fill {shown}"]
        details = [
            ", ".join([storage_text(variable.storage), *fill]),
            *_attribute_lines(variable.attributes),
        ]
        return text.append("".join(f"\n  {plain(line)}" for line in details), "dim")

    def group_label(title: Text, attributes: Attributes) -> Text:
        return title.append(
            "".join(f"\n  {plain(line)}" for line in _attribute_lines(attributes)), "dim"
        )

    for path, contents in described:
        arrays = contents.arrays
        facts = [
            f"{contents.format} {contents.version or ''}".strip(),
            count_text(len(arrays), "array"),
        ]
        facts += [
            f"{_size(arrays)} in {size_text(disk_bytes(path))}",
            *contents.extras,
        ]
        title = Text.assemble((plain(path), "bold"), "  ", plain(", ".join(facts)))
        nodes = {"": Tree(group_label(title, contents.groups.get("", {})))}
        members: dict[str, list[Variable]] = {}
        for variable in arrays:
            members.setdefault(parent_of(variable.name) if contents.groups else "", []).append(
                variable
            )
        for group in contents.groups or [""]:
            if group:
                heading = Text.assemble((f"{plain(base_of(group))}/", "bold"))
                nodes[group] = nodes[parent_of(group)].add(
                    group_label(heading, contents.groups[group])
                )
            for variable in members.get(group, ()):
                nodes[group].add(label(variable))
        terminal.render(nodes[""])


def _size(arrays: Sequence[Variable]) -> str:
    """Metadata does not tell how long variable-length elements are."""
    text = size_text(sum(array.nbytes for array in arrays))
    return f"over {text}" if any(a.dtype.hasobject and a.nbytes for a in arrays) else text


def _attribute_lines(attributes: Attributes) -> Iterator[str]:
    for key, value in attributes.items():
        text = str(value if isinstance(value, np.generic) else _json(value))
        yield f"@{key} = {text[:_VALUE_CHARACTERS]}{'...' * (len(text) > _VALUE_CHARACTERS)}"
