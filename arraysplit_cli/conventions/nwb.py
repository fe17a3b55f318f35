"""NWB, in which each table and each series is a dimension that is named as its group."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.array_choice import ArrayChoice, matching
from arraysplit_cli.conventions.cf.coordinates import text_attribute
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.conventions.offset_forms import check_positions
from arraysplit_cli.conventions.sparse import ROWS
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.bindings import ENDS, Binding, Dimension, Ragged, Schema
from arraysplit_cli.model.contents import (
    Contents,
    Variable,
    Warn,
    ancestors,
    base_of,
    child_of,
    parent_of,
)
from arraysplit_cli.model.elements import string_text

NAME, _INDEX = "NWB", "_index"
_TIMED = ("data", "timestamps", "control")
"""These arrays of a series have a row for each time."""
_OF_CHANNELS = ("electrodes", "channel_conversion", "rois", "features", "feature_units")
_OF_SERIES = (*_TIMED, *_OF_CHANNELS, "control_description", "dimension", "field_of_view")
_ABOUT_THE_SESSION = ("general", "specifications")

Arrays = Mapping[str, Variable]


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    """Without the mark on its root, a file is known only by a ragged column of a table."""
    is_marked = _has_type(whole, "", "NWBFile")
    clocks = _linked_clocks(whole, choice) if is_marked else {}
    _check_clocks(chosen, choice, clocks)
    if choice.datasets and not chosen.arrays[1:]:
        return _without_specifications(chosen) if is_marked else None
    if not choice.may_follow(NAME):
        return None
    contents = _with_session(whole, chosen, choice) if is_marked else chosen
    arrays = {variable.name: variable for variable in contents.arrays if variable.shape}
    tables = _tables(whole, arrays, is_marked)
    series = _series(contents, arrays, clocks) if is_marked else {}
    copied, owned = matching(chosen, choice.copies, "--copy"), series | tables
    if not (groups := sorted(owned, key=lambda g: (copied.issuperset(owned[g]), *_rank(g)))):
        return None
    taken = Counter(map(base_of, groups))
    pointers = [v for v in arrays.values() if v.name not in copied and v.nbytes and _is_pointer(v)]
    ids = {v.name: v.shape[0] for v in whole.arrays if base_of(v.name) == "id" and v.shape}
    dimensions, ragged = dict[str, Dimension](), list[Ragged]()
    for group in groups:
        name, own = (base_of(group) if taken[base_of(group)] == 1 else group) or ROWS, owned[group]
        indices = [n for n in own if group in tables and _is_index(n, arrays)]
        for index in indices:
            check_positions(arrays[index], "offsets")
            if (values := index.removesuffix(_INDEX)) not in indices:
                ragged.append(Ragged(values, index, (values,), name, form=ENDS))
        uneven = {*indices, *(index.removesuffix(_INDEX) for index in indices)}
        length = ids[child_of(group, "id")] if group in tables else arrays[own[0]].shape[0]
        problem = next(_problems(contents, group, group in tables, indices, pointers), None)
        bindings = {n: Binding(0) for n in own if n not in uneven}
        dimensions[name] = Dimension(name, length, bindings, problem=problem)
    # A second thing with an axis leaves it open which the user means.
    first, problem = groups[0], None
    bound = {*owned[first], *copied}
    others = (n for n in arrays if n not in bound and parent_of(n) != first)
    is_open = any(not (is_marked and _is_of_session(n)) for n in others) or _is_of_general(first)
    if is_open and not choice.has_axis and choice.earlier is None:
        problem = (
            f"it has more than one table or series. Name the one to work on, of "
            f"{list_text(list(dimensions))}, with --axis, or choose arrays with --dataset."
        )
    names = contents.arrays_by_name.keys()
    data = {n for own in series.values() for n in own if base_of(n) == "data"}
    data |= {n for g, own in tables.items() if not _is_of_general(g) for n in own}
    schema = Schema(
        NAME,
        tuple(dimensions),
        dimensions,
        ragged=ragged,
        auxiliaries={n for n in names if n not in data or _is_index(n, arrays) or n in ids},
        implied=names - chosen.arrays_by_name.keys(),
        # A series' start and count are set anew, and what an extension adds to it is judged.
        known={n for n in names if parent_of(n) not in series or base_of(n) in _OF_SERIES},
        facts={"clocks": clocks},
        problem=problem,
    )
    contents = _without_specifications(_with_true_columns(contents, whole))
    return replace(contents, schema=schema)


def _has_type(contents: Contents, group: str, kind: str) -> bool:
    own = contents.groups.get(group, {}).get("neurodata_type")
    return isinstance(own, str | bytes) and string_text(own) == kind


def _is_of_general(path: str) -> bool:
    return path.partition("/")[0] in _ABOUT_THE_SESSION


def _is_of_session(array: str) -> bool:
    return _is_of_general(array) or not parent_of(array)


def _rank(group: str) -> tuple[bool, bool]:
    return _is_of_general(group), base_of(group) != "units"


def _is_index(name: str, arrays: Arrays) -> bool:
    return name.endswith(_INDEX) and name.removesuffix(_INDEX) in arrays


def _is_pointer(variable: Variable) -> bool:
    is_region = text_attribute(variable, "neurodata_type") == "DynamicTableRegion"
    return is_region or "idx_start" in (variable.dtype.names or ())


def _with_session(whole: Contents, chosen: Contents, choice: ArrayChoice) -> Contents:
    """No reader opens a file without the facts of its session, so --dataset keeps those too."""
    if not choice.datasets or choice.is_bare:
        return chosen
    names = {v.name for v in whole.variables if _is_of_session(v.name)}
    names -= matching(whole, choice.excludes, "--exclude")
    names |= chosen.by_name.keys()
    holders = {group for name in names for group in ancestors(name)}
    emptied = {g for v in whole.variables for g in ancestors(v.name)} - holders
    # A group without a type is part of the file's frame, and must be there even if it is empty.
    gone = {group for group in emptied if "neurodata_type" in whole.groups.get(group, ())}
    groups = {g: own for g, own in whole.groups.items() if gone.isdisjoint((g, *ancestors(g)))}
    variables = tuple(variable for variable in whole.variables if variable.name in names)
    return replace(chosen, variables=variables, groups=groups)


def _tables(whole: Contents, arrays: Arrays, is_marked: bool) -> dict[str, list[str]]:
    """Return the columns of each table. A table within another is a part of its columns."""
    ids = (v.name for v in whole.arrays if base_of(v.name) == "id" and len(v.shape) == 1)
    groups = set(map(parent_of, ids))
    if is_marked:
        groups = {group for group in groups if "colnames" in whole.groups.get(group, ())}
    else:
        groups &= {parent_of(name) for name in arrays if _is_index(name, arrays)}
    tables: dict[str, list[str]] = {}
    for name in (name for name in arrays if parent_of(name) in groups):
        above = [group for group in ancestors(name) if group in groups]
        tables.setdefault(above[-1 if is_marked else 0], []).append(name)
    return tables


def _linked_clocks(whole: Contents, choice: ArrayChoice) -> dict[str, str]:
    """Return the timestamps of each series that links to another's. A manifest has no links."""
    if choice.earlier is not None:
        return dict(choice.known_facts.get("clocks", {}))
    links = whole.links.items()
    return {parent_of(p): to.lstrip("/") for p, (to, _) in links if base_of(p) == "timestamps"}


def _check_clocks(chosen: Contents, choice: ArrayChoice, clocks: Mapping[str, str]) -> None:
    names = set(chosen.arrays_by_name)
    for group, clock in () if choice.is_bare or choice.is_everything else clocks.items():
        if f"{group}/data" in names.difference(choice.datasets) and clock not in names:
            raise Refusal(
                f"{group} has the timestamps of {parent_of(clock)}, which is left out. "
                "Keep both, or leave out both."
            )


def _series(contents: Contents, arrays: Arrays, clocks: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the arrays of each series. Those that share their timestamps are cut as one."""
    names, series = contents.arrays_by_name.keys(), dict[str, list[str]]()
    for group in dict.fromkeys(parent_of(name) for name in arrays if base_of(name) in _TIMED[:2]):
        home = parent_of(clocks[group]) if group in clocks else group
        has_clock = not names.isdisjoint((f"{home}/timestamps", f"{home}/starting_time"))
        if has_clock and f"{group}/external_file" not in names:
            own = (f"{group}/{key}" for key in _TIMED)
            series.setdefault(home, []).extend(name for name in own if name in arrays)
    return series


def _problems(
    contents: Contents, group: str, is_table: bool, indices: list[str], pointers: list[Variable]
) -> Iterator[str]:
    for twice in (index for index in indices if index.removesuffix(_INDEX) in indices):
        column = twice.removesuffix(2 * _INDEX)
        yield f"{column} is ragged twice over. Leave it out with --exclude '{column}*'."
    for pointer in (v for v in pointers if is_table != bool(v.dtype.names)):
        # The names that NWB itself gives to regions tell their table.
        name = base_of(pointer.name)
        known = {
            "electrodes": base_of(group) == name,
            "rois": _has_type(contents, group, "PlaneSegmentation"),
        }
        if known.get(name, True):
            holder, path = shlex.quote(parent_of(pointer.name)), shlex.quote(pointer.name)
            is_sure = name in known or group in ancestors(pointer.name)
            other = "" if is_sure else f", or give --copy {path} if it does not"
            yield (
                f"{pointer.name} {'numbers' if name in known else 'may number'} the rows of "
                f"{group}. Leave it out with --exclude {holder}{other}."
            )
    for path, (target, _) in () if is_table else contents.links.items():
        if target.lstrip("/") == f"{group}/data" and base_of(path) == "data":
            other = shlex.quote(parent_of(path))
            yield f"{path} is the data of {group} at other times. Use --exclude {other}."
        if path == f"{group}/data":
            yield f"{path} is only a link to {target}, so {group} cannot be cut by itself."


def _with_true_columns(contents: Contents, whole: Contents) -> Contents:
    """A table lists its columns, and a reader fails on one that is left out."""
    gone = whole.arrays_by_name.keys() - contents.arrays_by_name.keys()
    changes = {}
    for group in set(map(parent_of, gone)) & contents.groups.keys():
        if isinstance(listed := contents.groups[group].get("colnames"), np.ndarray | list):
            kept = [child_of(group, string_text(name)) not in gone for name in listed]
            if not all(kept):
                left = np.asarray(listed)[kept]
                changes[group] = {"colnames": left.tolist() if isinstance(listed, list) else left}
    return contents.with_changes(changes)


def _without_specifications(contents: Contents) -> Contents:
    """The root refers to the specifications, which may have been left out."""
    is_true = "specifications" in contents.groups or "" not in contents.groups
    return contents if is_true else contents.with_attributes("", {".specloc": None})


NWB = Convention(_bind)
