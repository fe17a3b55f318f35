"""Rewriting what a manifest of version 1 or 2 says of its split, as version 3 would say it."""

from typing import Any

_PLAIN: dict[str, Any] = dict.fromkeys(("raw", "members", "joined", "rows", "order", "ties"))
_PLAIN |= {"dataset": (), "exclude": (), "copy": (), "offsets": (), "arrays": {}, "unpack": False}


def upgrade(split: dict[str, Any]) -> None:
    old = split.get("derivation", _PLAIN)
    arrays, joined, ties = split["source"]["arrays"], old["joined"], old["ties"]
    for cut in split["cuts"]:
        cut["keeps_margins"] = False
    if split["padding"]:
        split["padding"]["is_literal"] = True
    for array in (array for array in arrays if array["name"] in old["arrays"]):
        array["in_source"] = old["arrays"][array["name"]]
    picks = _declared_picks(split, ties) if ties else _picks(split)
    rows = None
    if files := [file for file in (old["rows"], old["order"]) if file]:
        rows = picks.pop(0) | {"files": files, "dealt": old["dealt"]}
    split["convention"] = ties and ties | {"name": ties["convention"], "facts": {}}
    split["recipe"] = old | {
        "joined": joined and joined | {"stack": False, "sort": False, "unshuffles": True},
        "picks": [pick for pick in picks.values() if pick["runs"]],
        "rows": rows,
        "wraps": (),
        "cast": joined["cast"] if joined else (),
        "may_round_integers": True,
    }


def _declared_picks(split: dict[str, Any], ties: dict[str, Any]) -> dict[Any, Any]:
    """Return the pick of each dimension. That of the first cut has the key 0."""
    return {
        0 if name == split["cuts"][0]["name"] else name: {
            "name": name,
            "length": length,
            "axes": {},
            "runs": ties["slices"].get(name),
        }
        for name, length in ties["source_lengths"].items()
    }


def _picks(split: dict[str, Any]) -> dict[Any, Any]:
    """The slices were listed for each array. Those of a cut have its number as their key."""
    arrays, picks = split["source"]["arrays"], dict[Any, Any]()
    for number, cut in enumerate(split["cuts"]):
        axes = {
            a["name"]: a["cut_axes"][number] for a in arrays if a["cut_axes"][number] is not None
        }
        picks[number] = {"name": cut["name"], "length": -1, "axes": axes, "runs": None}
    for array in (array for array in arrays if "in_source" in array):
        origin, cut_axes = array["in_source"], array["cut_axes"]
        for axis, length in enumerate(origin["shape"]):
            runs = [bounds for own, *bounds in origin["slices"] if own == axis]
            name = array["dims"][axis] if array["dims"] else None
            key = cut_axes.index(axis) if axis in cut_axes else (name, length, str(runs))
            if array["name"] in picks.get(key, {}).get("axes", ()) and axis not in cut_axes:
                key = (key, axis)  # Two axes of one array may be sliced alike.
            pick = picks.setdefault(key, {"name": name, "length": -1, "axes": {}})
            pick["axes"][array["name"]] = axis
            if length > pick["length"]:  # An array may end before its unlimited dimension does.
                pick |= {"length": length, "runs": runs}
    return picks
