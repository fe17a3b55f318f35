"""What a manifest may say. One of an old version is checked once it has been rewritten."""

import re
from collections.abc import Mapping
from itertools import pairwise
from math import prod
from typing import Any

from arraysplit_cli.formats import FORMATS
from arraysplit_cli.model.bindings import FORMS
from arraysplit_cli.model.contents import Role
from arraysplit_cli.model.documents import COUNT, INTEGER, Either, check, require
from arraysplit_cli.partition.names import is_plain
from arraysplit_cli.plan.boundary import FOLDING_MODES, STATISTIC_MODES

_NO_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
"""The other halves of characters stand for the bytes of a name that is no UTF-8."""


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and not _NO_PATH.search(value)


def _is_inner_path(value: Any) -> bool:
    """A file of a split lies in the manifest's folder, or in its sidecar."""
    return _is_path(value) and all(map(is_plain, value.split("/", 1)))


def _is_rising(numbers: Any) -> bool:
    if not (isinstance(numbers, list) and numbers and {*map(type, numbers)} == {int}):
        return False
    return all(a <= b for a, b in pairwise([INTEGER.start, *numbers, INTEGER.stop - 1]))


def _are_edges(numbers: Any) -> bool:
    return _is_rising(numbers) and len(numbers) > 1 and numbers[0] >= 0


_POSITIVE, _AXIS, _LONG, _SMALL = COUNT[1:], range(64), range(2**32), range(2**16)
_ANY_AXIS, _ANY_TEXT = Either(None, _AXIS), Either(None, str)
_HASHED = {"path": _is_inner_path, "xxh3_128": str}
_FILE = _HASHED | {"size": COUNT}
_ATTRIBUTES = [{"name": str}]

_TEXT_TYPE = (_LONG, range(2), range(3))
_TEXTS = {str: (_TEXT_TYPE, [range(1, 2)])}
_OF_TIFF = {
    "order": {"<", ">"},
    "samples": Either(None, {"last", "planes"}),
    "bands": _SMALL,
    "strips": Either(None, COUNT),
    "strip_bytes": int,
    "coding": (object, _SMALL, _SMALL),
    "tile_tags": [(_SMALL, range(1, 19), [object])],
    "photometric?": _SMALL,
    "is_mask": bool,
    "tags?": [(_SMALL, range(1, 19), Either(str, [object]))],
    "microscopy?": str,
}
_NATIVE_ARRAYS: dict[str, Any] = {
    "npy": {"header?": str},
    "hdf5": {
        "text?": _TEXT_TYPE,
        "text_attributes?": _TEXTS,
        "filters?": [(_SMALL, _SMALL, [_LONG])],
        "fill_time?": range(3),
        "scale?": str,
        "scales?": [[_is_path]],
        "labels?": [str],
        "dimension_id?": range(-(2**31), 2**31),
        "dimension_ids?": [Either(None, range(-(2**31), 2**31))],
    },
    "netcdf3": {"zeros?": {str: range(2**24)}},
    "zarr": {"document": dict, "conventions": dict},
    "tiff": _OF_TIFF,
}
_NATIVE_FILES: dict[str, Any] = {
    "hdf5": {
        "text_attributes?": {str: _TEXTS},
        "followed?": [str],
        "unusable?": [str],
        "added_links?": {str: (str, bool)},
    },
    "netcdf3": {
        "version?": range(1, 6),
        "dimensions?": [str],
        "unlimited?": str,
        "unused?": {str: COUNT},
        "zeros?": {str: range(2**24)},
        "gaps?": {str: _LONG},
    },
    "zarr": {"consolidated": bool, "nczarr?": {str: (dict, dict)}},
    "safetensors": {"index?": {"metadata?": dict}, "only_in_index?": [str], "elements?": COUNT},
}
_TABLES: dict[str, Any] = {
    "csv": {"head": str, "separator": str, "has_header": bool},
    "parquet": {
        "types": [str],
        "schema": str,
        "metadata": [(str, str)],
        "compression": {str: str},
        "group_rows": Either(None, COUNT),
        "int96": [str],
        "whole_decimals": bool,
    },
}

_OWN_CUTS = {
    "cuts": [
        {
            "axis": _ANY_AXIS,
            "edges": _are_edges,
            "left_out": COUNT,
            "starts?": [INTEGER],
            "stops?": [INTEGER],
        }
    ],
    "squeezed": [_AXIS],
    "diagonal": bool,
}
_ARRAY = {
    "name": _is_path,
    "shape": [COUNT],
    "role": set(Role),
    "dims": [_ANY_TEXT],
    "storage": {
        "order": {"C", "F"},
        "chunks?": [_POSITIVE],
        "shards?": [_POSITIVE],
        "compression": {"name": str, "level?": INTEGER, "shuffle": bool, "checksum": bool},
        "limits?": [Either(None, range(-1, 2**64))],
        "lossy": bool,
    },
    "attributes": _ATTRIBUTES,
    "native": {"format?": set(FORMATS), "derived_attributes?": [str]},
    "native_axes?": [_ANY_AXIS],
    "packed?": {"attributes": _ATTRIBUTES},
    "cut_axes": [_ANY_AXIS],
    "own_cuts?": Either({"part": COUNT}, {"parts": [COUNT]}, _OWN_CUTS),
    "in_source?": {"shape": [COUNT]},
    "in_parts?": {"name": _is_path},
}
_DIMENSION = {"name": _ANY_TEXT, "length": INTEGER, "axes": {str: _AXIS}}
_RECIPE = {
    **{key: [str] for key in ("dataset", "exclude", "copy", "dims?")},
    "raw": Either(None, {"shape": [INTEGER], "offset": COUNT}),
    "offsets": [(str, str)],
    "members": _ANY_TEXT,
    "transpose?": {str: [_AXIS]},
    "for_readers?": {str: [_AXIS]},
    "joined": Either(
        None,
        {
            "axes": [Either(INTEGER, str)],
            **dict.fromkeys(("stack", "sort?", "by_coords", "unshuffles"), bool),
            "duplicates?": {"first", "last"},
            "tolerance": float,
        },
    ),
    "picks": [_DIMENSION | {"runs": [(INTEGER, INTEGER, INTEGER)]}],
    "rows": Either(None, _DIMENSION | {"files": [_HASHED], "dealt": bool}),
    "wraps": [{"coordinate": str, "west": Either(None, float)}],
    "unpack?": bool,
    "cast": [(_ANY_TEXT, object)],
}
_CUT = {
    "name": _ANY_TEXT,
    "edges": _are_edges,
    "overlap": Either((COUNT, COUNT), COUNT),
    "padded_core?": COUNT,
    "left_out?": COUNT,
    "windows?": {"size": _POSITIVE, "stride": _POSITIVE},
    "only?": _is_rising,
}
_SPLIT = {
    "recipe": _RECIPE,
    "convention": Either(
        None,
        {
            "name": str,
            "lengths": {str: COUNT},
            "members": [str],
            "dropped_pairs": {str: COUNT},
            "facts": {"forms?": {str: set(FORMS)}, "clocks?": {str: str}, "lists?": {str: [str]}},
        },
    ),
    "cuts": [_CUT],
    "squeeze": bool,
    "padding": Either(
        None,
        {
            "mode": {"constant", "empty", "fill", "linear_ramp", *FOLDING_MODES, *STATISTIC_MODES},
            "value?": str,
            "stat_length?": str,
            "odd": bool,
        },
    ),
    "parts_format": set(FORMATS),
    "source": {
        "format": set(FORMATS),
        "version?": range(1, 6),
        "native": dict,
        "groups": [(_is_path, _ATTRIBUTES)],
        "arrays": [_ARRAY],
    },
    "sidecar?": {
        "arrays": Either(None, _FILE | {"names": {str: str}}),
        "skeleton": Either(None, _FILE),
        "attachments": [_FILE | {"name": _is_path, "format": set(FORMATS), "group": _is_path}],
    },
    "index?": _FILE,
    "source_stamp": str,
    "fingerprint?": str,
}
_MANIFEST = {"source": _is_path, "more_sources?": [_is_path], "split": _SPLIT, "parts": list}


def check_manifest(document: Any) -> None:
    """Raise a ValueError if an entry has a wrong type, or contradicts another."""
    check(document, _MANIFEST)
    split = document["split"]
    source, convention = split["source"], split["convention"]
    check(source["native"], _NATIVE_FILES.get(source["format"], dict), "native")
    for cut in split["cuts"]:
        require(min(cut.get("only") or [0]) >= 0, "a cut numbers a part below 0")
        length = cut["edges"][-1] + cut.get("left_out", 0)
        if convention:  # Members that are left out do not count to its length.
            declared = convention["lengths"].get(cut["name"])
            fits = declared == length or (declared is not None and convention["members"])
            require(fits, "a cut falls on no dimension of its convention")
    ranks = {array["name"]: len(array["shape"]) for array in source["arrays"]}
    require(len(ranks) == len(source["arrays"]), "it lists an array twice")
    require(any(array.get("in_parts") for array in source["arrays"]), "its parts hold no array")
    count = prod(len(cut.get("only") or cut["edges"][1:]) for cut in split["cuts"])
    for array in source["arrays"]:
        _check_array(array, split["parts_format"])
        fits = _fits_cuts(array, len(split["cuts"]), count)
        require(fits, f"the cuts of {array['name']!r} do not fit it")
    _check_recipe(split["recipe"], ranks)


def _check_array(array: Mapping[str, Any], parts_format: str) -> None:
    native, storage = array["native"], array["storage"]
    check(native, _NATIVE_ARRAYS.get(native.get("format"), dict), "native")
    if table := _TABLES.get(parts_format):
        rows = {"dtype": {"metadata": {"table": table | {"columns": [str], "heading": str}}}}
        check(array, rows | {"in_parts": rows})
    per_axis = [array["dims"], array.get("native_axes")]
    per_axis += map(storage.get, ("chunks", "shards", "limits"))
    require(
        {len(own) for own in per_axis if own} <= {len(array["shape"])},
        f"it is unclear how many axes {array['name']!r} has",
    )


def _fits_cuts(array: Mapping[str, Any], cut_count: int, part_count: int) -> bool:
    """Whether the cuts fall on axes that it has, and its own give it a piece in each part."""
    own, axes = array.get("own_cuts") or {}, array["cut_axes"]
    cuts = own.get("cuts", ())
    named = [*axes, *(cut["axis"] for cut in cuts), *own.get("squeezed", ())]
    named += [1] if own.get("diagonal") else []
    if len(axes) != cut_count or any(n is not None and n >= len(array["shape"]) for n in named):
        return False
    if "cuts" not in own:
        return all(part < part_count for part in own.get("parts", [own.get("part", 0)]))
    return prod(len(cut["edges"]) - 1 for cut in cuts) == part_count and all(
        len(cut[key]) == len(cut["edges"]) - 1
        for cut in cuts
        for key in cut.keys() & {"starts", "stops"}
    )


def _check_recipe(recipe: Mapping[str, Any], ranks: Mapping[str, int]) -> None:
    rows = recipe["rows"]
    require(not rows or rows["files"], "it names no list of rows")
    for pick in (*recipe["picks"], *filter(None, [rows])):
        has_axes = all(axis < ranks.get(name, axis + 1) for name, axis in pick["axes"].items())
        require(has_axes, "its recipe picks from an axis that an array lacks")
    for pick in recipe["picks"]:
        runs = (range(*bounds) for bounds in pick["runs"])
        ends = (end for run in runs if run for end in (run[0], run[-1]))
        require(all(0 <= end < pick["length"] for end in ends), "a pick leaves its dimension")
    for key in ("transpose", "for_readers"):
        for order in recipe.get(key, {}).values():
            require(sorted(order) == list(range(len(order))), f"{order} is no order of axes")
