"""GeoTIFF's tags as attributes that any format can hold, and back."""

import json
import re
from typing import Any

import numpy as np

from arraysplit_cli.conventions.georeference import (
    CRS,
    GCPS,
    GEO_KEYS,
    OWN_CRS,
    REGISTRATION,
    RPC,
    TRANSFORM,
)
from arraysplit_cli.formats.tiff.directories import ASCII, DOUBLE, SHORT, Code, Directory, Tag, Tags
from arraysplit_cli.model.contents import Attributes

CODES = (Code.PIXEL_SCALE, Code.TIEPOINTS, Code.MATRIX, Code.GEO_KEYS, Code.RPC)
MODEL, RASTER, GEOGRAPHIC, PROJECTED, VERTICAL = "1024", "1025", "2048", "3072", "4096"
_CITATIONS = ("1026", "2049", "3073", "4097")
_PIXEL_IS_AREA, _PIXEL_IS_POINT, _USER_DEFINED = 1, 2, 32767
_RPC_COUNT = 92

Keys = dict[str, Any]
"""By its number, each key is a code, a text or a list of numbers. "0" has their version."""


def read(page: Directory) -> dict[str, Any]:
    found: dict[str, Any] = {}
    keys, ties = _keys_in(page), page.numbers(Code.TIEPOINTS)
    scale, matrix = page.numbers(Code.PIXEL_SCALE), page.numbers(Code.MATRIX)
    if len(scale) >= 2 and all(scale[:2]) and len(ties) >= 6:
        (column, row, _, x, y), across, down = ties[:5], scale[0], -abs(scale[1])  # As GDAL does.
        found[TRANSFORM] = [across, 0.0, x - column * across, 0.0, down, y - row * down]
    elif len(matrix) == 16:
        found[TRANSFORM] = [matrix[n] for n in (0, 1, 3, 4, 5, 7)]
    elif len(ties) >= 6:
        found[GCPS] = ties[: len(ties) // 6 * 6]
    if keys.pop(RASTER, None) == _PIXEL_IS_POINT:
        found[REGISTRATION] = "node"
    if keys.keys() - {"0"}:
        found = with_keys(keys) | found
    if len(rpc := page.numbers(Code.RPC)) == _RPC_COUNT:
        found[RPC] = rpc
    return found


def _keys_in(page: Directory) -> Keys:
    numbers = page.numbers(Code.GEO_KEYS)
    if len(numbers) < 4 or not all(isinstance(n, int) and 0 <= n < 2**16 for n in numbers):
        return {}
    texts, doubles = page.raw(Code.GEO_TEXTS), page.numbers(Code.GEO_DOUBLES)
    stores: dict[int, list[Any]] = {Code.GEO_KEYS: numbers, Code.GEO_DOUBLES: doubles}
    keys: Keys = {"0": numbers[:3]}
    for first in range(4, min(4 * int(numbers[3]) + 4, len(numbers) - 3), 4):
        key, store, count, value = map(int, numbers[first : first + 4])
        if store == Code.GEO_TEXTS:
            keys[str(key)] = texts[value : value + count].rstrip(b"|\0").decode("latin-1")
        elif key:
            keys[str(key)] = stores.get(store, [])[value : value + count] if store else value
    return keys


def _name_of(keys: Keys) -> str:
    """Files in one CRS have one name, whatever their writers cite."""
    code = keys.get({1: PROJECTED, 2: GEOGRAPHIC, 3: GEOGRAPHIC}.get(_code(keys, MODEL), PROJECTED))
    vertical = _code(keys, VERTICAL)
    # Further keys may override the parameters of a projection that has a code.
    is_amended = any(3074 <= int(key) < 4096 and key != "3076" for key in keys)
    is_amended |= _code(keys, "3076") not in (0, 9001, 9002, 9003)
    if isinstance(code, int) and 0 < code < _USER_DEFINED and not is_amended:
        return f"EPSG:{code}" + (f"+{vertical}" if 0 < vertical < _USER_DEFINED else "")
    defining = {
        k: v for k, v in keys.items() if k != "0" and (k not in _CITATIONS or "[" in str(v))
    }
    return OWN_CRS + json.dumps(defining, sort_keys=True)


def _code(keys: Keys, key: str) -> int:
    return value if isinstance(value := keys.get(key), int) else 0


def keys_of(attributes: Attributes) -> Keys | None:
    """Return None if the attributes name a CRS for which no keys are known."""
    name, text = attributes.get(CRS), attributes.get(GEO_KEYS)
    if not isinstance(name, str):
        return {}
    if isinstance(text, str) and _name_of(keys := json.loads(text)) == name:
        return dict(keys)
    # WKT ends with the code of the whole, and begins with its kind.
    code = re.search(r'(?:AUTHORITY|ID)\["EPSG", ?"?(\d+)"?\]\]\s*$', name)
    if code and int(code[1]) < _USER_DEFINED and name.startswith(("PROJ", "GEOG")):
        model, key = (1, PROJECTED) if name.startswith("PROJ") else (2, GEOGRAPHIC)
        return {MODEL: model, key: int(code[1])}
    return {MODEL: 2, GEOGRAPHIC: 4326} if name.upper() == "EPSG:4326" else None


def with_keys(keys: Keys) -> dict[str, str]:
    return {CRS: _name_of(keys), GEO_KEYS: json.dumps(keys)}


def tags_of(attributes: Attributes) -> Tags:
    tags: Tags = {}
    if TRANSFORM in attributes:
        a, b, x, d, e, y = np.ravel(attributes[TRANSFORM]).tolist()[:6]
        if a > 0 > e and not b and not d:
            tags[Code.PIXEL_SCALE] = Tag(DOUBLE, [a, -e, 0])
            tags[Code.TIEPOINTS] = Tag(DOUBLE, [0, 0, 0, x, y, 0])
        else:
            tags[Code.MATRIX] = Tag(DOUBLE, [a, b, 0, x, d, e, 0, y, *[0] * 7, 1])
    elif GCPS in attributes:
        tags[Code.TIEPOINTS] = Tag(DOUBLE, attributes[GCPS])
    if RPC in attributes:
        tags[Code.RPC] = Tag(DOUBLE, attributes[RPC])
    keys, is_point = keys_of(attributes) or {}, attributes.get(REGISTRATION) == "node"
    if keys or is_point:
        tags |= _key_tags(keys | {RASTER: _PIXEL_IS_POINT if is_point else _PIXEL_IS_AREA})
    return tags


def _key_tags(keys: Keys) -> Tags:
    numbers = [*keys.pop("0", (1, 1, 0)), len(keys)]
    shorts, doubles, texts = list[int](), list[float](), ""
    for key, value in sorted((int(key), value) for key, value in keys.items()):
        if isinstance(value, int):
            numbers += key, 0, 1, value
        elif isinstance(value, str):
            numbers += key, Code.GEO_TEXTS, len(value) + 1, len(texts)
            texts += f"{value}|"
        elif value and isinstance(value[0], int):
            numbers += key, Code.GEO_KEYS, len(value), 4 + 4 * len(keys) + len(shorts)
            shorts += value
        else:
            numbers += key, Code.GEO_DOUBLES, len(value), len(doubles)
            doubles += value
    tags: Tags = {Code.GEO_KEYS: Tag(SHORT, numbers + shorts)}
    if doubles:
        tags[Code.GEO_DOUBLES] = Tag(DOUBLE, doubles)
    if texts:
        tags[Code.GEO_TEXTS] = Tag(ASCII, list(texts.encode("latin-1") + b"\0"))
    return tags
