"""Reading and editing OME-Zarr's attributes, which 0.5 nests under `ome` and 0.4 does not."""

from collections.abc import Container, Iterator, Mapping, Sequence
from copy import deepcopy
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.calibration import ORDER
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Shape, permuted
from arraysplit_cli.model.contents import Attributes, Groups, child_of
from arraysplit_cli.model.documents import Either, check, require
from arraysplit_cli.model.layout import Values

NAME = "OME-Zarr"
_VERSIONED = ("multiscales", "plate", "well", "image-label", "omero")
_FIELDS = (*_VERSIONED, "labels", "series", "bioformats2raw.layout")
KEYS = ("ome", *_FIELDS)
_VERSIONS = ("0.1", "0.2", "0.3", "0.4", "0.4-dev", "0.5")
_TRANSFORMS = "coordinateTransformations"
_STEPS = {f"{_TRANSFORMS}?": [{"type": str}]}
_PYRAMID = _STEPS | {"datasets": [_STEPS | {"path": str}]}
_AXES = [Either(str, {"name": str, "type?": str, "unit?": str})]
_DISPLAY = {"channels?": [{"window?": dict}], "rdefs?": dict}

Editable = dict[str, dict[str, Any]]


class Level(NamedTuple):
    """One array of a pyramid. It edits the attributes that it was found in."""

    group: str
    pyramid: dict[str, Any]
    entry: dict[str, Any]

    @property
    def path(self) -> str:
        return child_of(self.group, self.entry["path"].strip("/"))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis["name"] for axis in _axes(self.pyramid))

    @property
    def units(self) -> list[str | None]:
        return [axis.get("unit") for axis in _axes(self.pyramid)]

    def kind(self, axis: int) -> str | None:
        kind: str | None = _axes(self.pyramid)[axis].get("type")
        return kind

    @property
    def scale(self) -> list[float]:
        return _vector(self.entry, "scale")

    @property
    def transforms(self) -> list[list[float]]:
        """The whole pyramid has this scale and this translation, after those of the level."""
        count, found = len(self.names), (_vector(self.pyramid, k) for k in ("scale", "translation"))
        return [own or [usual] * count for own, usual in zip(found, (1.0, 0.0), strict=True)]

    @property
    def translation(self) -> list[float]:
        return _vector(self.entry, "translation") or [0.0] * len(self.names)

    def positions(self, axis: int, length: int) -> Values:
        """Return the place of each index in physical units."""
        places: Values = np.arange(length, dtype=float)
        for owner in (self.entry, self.pyramid):
            scale, shift = (_vector(owner, kind) for kind in ("scale", "translation"))
            places = places * (scale[axis] if scale else 1) + (shift[axis] if shift else 0)
        return places

    def move(self, axis: int, indices: range | Values, factor: Fraction) -> None:
        """Say where the level lies once it holds these indices of the largest level."""
        if not isinstance(indices, range) or indices.step < 0:
            if self.kind(axis) != "channel":
                raise Refusal(
                    f"OME-Zarr can only describe evenly spaced, ascending places on "
                    f"{self.names[axis]}. Keep the order, or take one level out with "
                    f"--dataset {self.path} and --format npy."
                )
        elif scale := self.scale:
            translation = self.translation
            translation[axis] += float(indices.start / factor) * scale[axis]
            scale[axis] *= indices.step if len(indices) > 1 else 1
            if not _vector(self.entry, "translation"):
                self.entry[_TRANSFORMS].append({"type": "translation", "translation": translation})

    def drop_zero_translation(self) -> None:
        if self.scale and not any(self.translation):
            self.entry[_TRANSFORMS] = [t for t in self.entry[_TRANSFORMS] if "translation" not in t]


def fields(attributes: Attributes) -> Any:
    nested = attributes.get("ome")
    return nested if isinstance(nested, dict) else attributes


def is_ome(attributes: Attributes) -> bool:
    """Other conventions have multiscales too, but never under "ome", as a list or with datasets."""
    pyramids = (own := fields(attributes)).get("multiscales")
    is_nested = own is not attributes and pyramids is not None
    is_unlisted = isinstance(pyramids, dict) and "datasets" in pyramids
    return isinstance(pyramids, list) or is_nested or is_unlisted or _is_plate(own)


def _is_plate(own: Mapping[str, Any]) -> bool:
    return isinstance(own.get("plate"), dict)


def check_groups(groups: Groups) -> None:
    """Check all that the functions below rely on. Damage raises a ValueError."""
    for attributes in groups.values():
        own = fields(attributes)
        check(pyramids := own.get("multiscales") or [], [dict], "multiscales")
        # A later version may place its images in ways that a cut would spoil.
        versioned = pyramids if own is attributes else [own, *pyramids]
        for each in versioned if is_ome(attributes) else ():
            if (version := str(each.get("version", "0.4"))) not in _VERSIONS:
                raise Refusal(
                    f"it is OME-Zarr {version}, and only the versions up to 0.5 are known. To take "
                    "one array out of it, give --dataset NAME and --format npy."
                )
        check(_display(attributes), _DISPLAY, "omero")
        check(pyramids, [_PYRAMID], "multiscales")
        for pyramid in pyramids:
            _check_pyramid(pyramid)


def _check_pyramid(pyramid: Mapping[str, Any]) -> None:
    check(_listed_axes(pyramid), _AXES, "axes")
    names = [axis["name"] for axis in _axes(pyramid)]
    require(len(set(names)) == len(names), "two axes have one name")
    for owner in (pyramid, *pyramid["datasets"]):
        for step in owner.get(_TRANSFORMS) or ():
            if (kind := step["type"]) in ("scale", "translation"):
                check(step, {kind: [float]})
                require(len(step[kind]) == len(names), f"a {kind} has not one number for each axis")


def levels(groups: Groups) -> Iterator[Level]:
    for group, attributes in groups.items():
        pyramids = fields(attributes).get("multiscales")
        for pyramid in pyramids if isinstance(pyramids, list) else ():
            yield from (Level(group, pyramid, entry) for entry in pyramid["datasets"])


def axis_names(groups: Groups) -> dict[str, tuple[str, ...]]:
    return {level.path: level.names for level in levels(groups)}


def _display(attributes: Attributes) -> Any:
    """In a group that is no image, an attribute of this name is the user's own."""
    return (fields(attributes).get("omero") if is_ome(attributes) else None) or {}


def channels(attributes: Attributes) -> list[dict[str, Any]]:
    return _display(attributes).get("channels") or []


def editable(groups: Groups) -> Editable:
    """Return a copy of OME's attributes."""
    own = ((g, {k: deepcopy(v) for k, v in a.items() if k in KEYS}) for g, a in groups.items())
    return {group: attributes for group, attributes in own if attributes}


def changes(groups: Groups, edited: Editable) -> Groups:
    return {
        group: {key: own.get(key) for key in KEYS if _differ(own.get(key), groups[group].get(key))}
        for group, own in edited.items()
    }


def cut_display(
    attributes: Attributes, name: str, kind: str | None, indices: range | Values, length: int
) -> None:
    """Keep the channels that an output holds, and a default plane that it has."""
    if kind == "channel" and (listed := channels(attributes)):
        if len(listed) != length or not all(0 <= index < length for index in indices):
            raise Refusal(
                f"each index of {name} needs an entry in omero's channels, which has "
                f"{len(listed)}. Choose the other axes, with --axis."
            )
        listed[:] = [listed[index] for index in indices]
    defaults = _display(attributes).get("rdefs") or {}
    key = "defaultT" if kind == "time" else "defaultZ" if name == "z" else None
    if isinstance(defaults.get(key), int) and len(indices):
        defaults[key] = int(abs(np.asarray(indices, np.int64) - defaults[key]).argmin())


def drop_axis(attributes: Attributes, name: str) -> None:
    for pyramid in fields(attributes).get("multiscales") or ():
        axes = _axes(pyramid)
        for axis in (n for n, own in enumerate(axes) if own["name"] == name):
            if sum(own.get("type") == "space" for own in axes if own["name"] != name) < 2:
                raise Refusal(f"OME-Zarr needs two axes of space, so {name} cannot be squeezed.")
            pyramid["axes"] = [own for n, own in enumerate(_listed_axes(pyramid)) if n != axis]
            for vector in _vectors(pyramid, *pyramid["datasets"]):
                del vector[axis]


def transpose(level: Level, order: Shape) -> None:
    """The first level reorders what the whole pyramid has for each axis too."""
    owners = [level.entry]
    if level.entry is level.pyramid["datasets"][0]:
        level.pyramid["axes"] = list(permuted(_listed_axes(level.pyramid), order))
        owners.append(level.pyramid)
    for vector in _vectors(*owners):
        vector[:] = permuted(vector, order)


def pruned(groups: Groups, arrays: Container[str] | None) -> Groups:
    """Return the changes after which the attributes list only the groups and arrays that exist.

    With None, all levels of the remaining pyramids do.
    """
    edited = editable(groups)
    for group, attributes in edited.items():
        own = fields(attributes)
        if arrays is not None and isinstance(pyramids := own.get("multiscales"), list):
            for pyramid in pyramids:
                listed = (Level(group, pyramid, entry) for entry in pyramid["datasets"])
                pyramid["datasets"] = [level.entry for level in listed if level.path in arrays]
            pyramids[:] = [pyramid for pyramid in pyramids if pyramid["datasets"]]
            for key in () if pyramids else ("multiscales", "omero", "image-label"):
                own.pop(key, None)
        for entries, base in _lists(own, group):
            entries[:] = [entry for entry in entries if child_of(base, _path(entry)) in groups]
        if own.keys() == {"version"}:
            attributes.clear()
    return changes(groups, edited)


def listed_groups(groups: Groups) -> Iterator[tuple[str, str]]:
    """Yield each group that lists another by name, with that other."""
    for group, attributes in groups.items():
        for entries, base in _lists(fields(attributes), group):
            yield from ((group, child_of(base, _path(entry))) for entry in entries)


def merged(inputs: Sequence[Groups], paths: Sequence[str]) -> Groups:
    """Return the changes after which the first input lists the wells and images of all."""
    groups = {g: a for own in reversed(inputs) for g, a in own.items()}
    edited = editable(groups)
    for group, attributes in edited.items():
        ours = fields(attributes)
        for path, theirs in zip(paths, (fields(own.get(group, {})) for own in inputs), strict=True):
            for key in ("rows", "columns") if _is_plate(ours) and _is_plate(theirs) else ():
                if ours["plate"].get(key) != theirs["plate"].get(key):
                    raise Refusal(f"{paths[0]} and {path} are plates with different {key}.")
            pairs = zip(_lists(ours, group), _lists(theirs, group), strict=False)
            for (entries, _), (more, _) in pairs:
                known = set(map(_path, entries))
                entries += [entry for entry in more if _path(entry) not in known]
    return changes(groups, edited)


def in_version(groups: Groups, version: int) -> Groups:
    """Return the changes that make OME-Zarr 0.4 for Zarr 2, or 0.5 for Zarr 3."""
    edited = editable(groups)
    for group, attributes in edited.items():
        own = fields(attributes)
        if (own is not attributes) == (version == 3):
            continue
        if version == 3 and not all(level.scale for level in levels({group: attributes})):
            raise Refusal("OME-Zarr before 0.4 has no scales, so it has to stay in Zarr 2.")
        for value in (own.get(key) for key in _VERSIONED):
            for entry in value if isinstance(value, list) else [value]:
                if entry and isinstance(entry, dict):  # A user may have a "well" such as "A1".
                    entry.pop("version", None)
                    entry.update({"version": "0.4"} if version == 2 else {})
        own.pop("version", None)
        edited[group] = own if version == 2 else {"ome": {"version": "0.5", **own}}
    return changes(groups, edited)


def _lists(own: Mapping[str, Any], group: str) -> Iterator[tuple[list[Any], str]]:
    """Yield the lists of other groups, each with the group that its paths start from."""
    for owner, key in ((own.get("plate"), "wells"), (own.get("well"), "images"), (own, "labels")):
        if isinstance(owner, Mapping) and isinstance(owner.get(key), list):
            yield owner[key], group
    if isinstance(own.get("series"), list):
        yield own["series"], ""


def _path(entry: Any) -> str:
    return str(entry.get("path") if isinstance(entry, dict) else entry)


def type_of_axis(letter: str | None) -> str:
    return "time" if letter == "t" else "channel" if letter == "c" else "space"


def _listed_axes(pyramid: Mapping[str, Any]) -> Any:
    """Before 0.3, every image had the same five axes."""
    return pyramid.get("axes", ORDER)


def _axes(pyramid: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Before 0.4, an axis had only a name."""
    listed = _listed_axes(pyramid)
    return [a if isinstance(a, dict) else {"name": a, "type": type_of_axis(a)} for a in listed]


def _vectors(*owners: Mapping[str, Any]) -> Iterator[list[float]]:
    """Yield each scale and translation, which has a number for each axis."""
    return filter(None, (_vector(own, k) for own in owners for k in ("scale", "translation")))


def _vector(owner: Mapping[str, Any], kind: str) -> list[float]:
    found = (each[kind] for each in owner.get(_TRANSFORMS) or () if each["type"] == kind)
    return next(found, [])


def _differ(first: Any, second: Any) -> bool:
    """HDF5 may have an array under one of OME's names, which is never edited."""
    return not isinstance(second, np.ndarray) and bool(first != second)
