"""What a file holds, in terms that every format shares. A lone array is a group of one."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraysplit_cli.model.bindings import Schema
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import object_bytes
from arraysplit_cli.model.layout import DType, Layout, Order

T = TypeVar("T")
Attributes = Mapping[str, Any]
"""Values are text, NumPy values or JSON values."""
Groups = Mapping[str, Attributes]
"""These are attributes, by the path of their group. As changes, None drops an attribute."""
Warn = Callable[[str], None]
LeaveOut = Callable[[str], None]
"""It is told some words for each thing that an output lacks as a matter of course."""

UNLIMITED = -1
STACK_DIMENSION = "stack"
COORDINATES = "coordinates"
"""In this attribute, CF lists coordinates that are no dimension's own."""
LONE_NAME = "data"
"""An unnamed array is called this in a format that needs a name."""

LARGE_ATTRIBUTE_BYTES = 2**20
_TRIM_BYTES = 256 * 1024
"""A smaller chunk is kept even where outputs fill little of it."""


class Role(StrEnum):
    DATA = "data"
    SCALE = "scale"
    """Its format marks it as the coordinate of a dimension."""
    DIMENSION = "dimension"
    """It has a length and no values."""
    NULL = "null"
    """It has a type and attributes, and neither shape nor values."""


class Compression(NamedTuple):
    name: str = "none"
    level: int | None = None
    shuffle: bool = False
    checksum: bool = False

    def __str__(self) -> str:
        name = self.name if self.level is None else f"{self.name}:{self.level}"
        steps = (
            "shuffle" if self.shuffle else "none",
            name,
            "checksum" if self.checksum else "none",
        )
        return "+".join(step for step in steps if step != "none") or "none"


class Storage(NamedTuple):
    order: Order = "C"
    chunks: Shape | None = None
    shards: Shape | None = None
    compression: Compression = Compression()
    limits: tuple[int | None, ...] | None = None
    """Each axis may grow to this length or be UNLIMITED. A fixed one has None."""
    lossy: bool = False
    """Whether encoding the values again could change them."""

    def shards_for(self, chunks: Shape, shape: Shape) -> Shape | None:
        """Where a chunk changes, take the fewest new ones that cover the shard or the output."""
        return self.shards and tuple(
            shard if chunk == old else -(-min(shard, max(n, 1)) // chunk) * chunk
            for shard, chunk, old, n in zip(
                self.shards, chunks, self.chunks or chunks, shape, strict=True
            )
        )


class RawLayout(NamedTuple):
    """What a user says that a file with no header holds."""

    dtype: DType
    shape: Shape = (-1,)
    """A length of -1 follows from the file's size."""
    offset: int = 0


class Attachment(NamedTuple):
    """Bytes of a source that belong to no array: a header, a trailer, or a file in a store."""

    name: str
    """A file in a store has its path in that. --exclude knows an attachment by this name."""
    format: str
    """Only this format has a place for it."""
    size: int
    path: str = ""
    """The bytes lie in this file, or else in this store."""
    offset: int | None = None
    """They begin here in the file. A file in a store has None, as have the pages of a TIFF."""
    group: str = ""
    """A file in a store belongs to this group."""
    describes_arrays: bool = False
    """Whether it is true only while the arrays keep their shapes, order and dtypes."""
    is_data: bool = True
    """Whether to lose it is to lose data, which a job does only if it is told to."""

    @property
    def label(self) -> str:
        is_file = self.format == "zarr"
        return f"the file {self.name}" if is_file else f"the {self.name} of {self.size:,} bytes"


class Packed(NamedTuple):
    """How an array was stored, before it was unpacked for a format that has no attributes."""

    dtype: DType
    attributes: Attributes
    fill: bytes | None


@dataclass(frozen=True, eq=False, repr=False)
class Variable:
    """One array of a file."""

    name: str
    """The name is a path with no leading slash, and is empty for a lone array."""
    shape: Shape
    layout: Layout
    storage: Storage = Storage()
    dims: tuple[str | None, ...] = ()
    """Each axis has a name or None. The tuple is empty if no axis has a name."""
    attributes: Attributes = field(default_factory=dict)
    fill: bytes | None = None
    """The fill value is one element's bytes or a string's UTF-8, or None if the file sets none."""
    role: Role = Role.DATA
    aliases: tuple[str, ...] = ()
    native: Mapping[str, Any] = field(default_factory=dict)
    """Only the format named under "format" reads this JSON, to keep its storage exactly."""
    axes: tuple[int | None, ...] | None = None
    """If axes were dropped or added since `native` was written, this says which each axis was."""
    dropped_dims: tuple[str, ...] = ()
    """The axes that were dropped had these names."""
    rewritten: tuple[str, ...] = ()
    """These attributes were changed or dropped, so those of a template no longer hold."""
    is_retyped: bool = False
    """Whether the job gives the array another dtype than its source has."""
    packed: Packed | None = None
    """If this is given, a join can undo the unpacking."""
    is_linked: bool = False
    """Whether the file holds only a link to this array, which lies in another file."""
    problem: str | None = None
    """This says why the array cannot be copied. The rest of its file still can."""

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize if self.has_values else 0

    @property
    def has_values(self) -> bool:
        return self.role in (Role.DATA, Role.SCALE)

    @property
    def label(self) -> str:
        return self.name or "the array"

    def dim(self, axis: int) -> str | None:
        return self.dims[axis] if self.dims else None

    def dim_name(self, axis: int) -> str:
        """Return the name of an axis without its group, or "" if it has none."""
        return base_of(self.dim(axis) or "")

    def native_to(self, format: str) -> Mapping[str, Any]:
        return self.native if self.native.get("format") == format else {}

    def per_axis(self, native: list[T], new: T) -> list[T]:
        """Return a list from `native`, with an entry for each axis that the array has now."""
        return native if self.axes is None else list(_picked(native, self.axes, new))

    def with_axes(self, axes: tuple[int | None, ...]) -> "Variable":
        """Keep these axes; None adds one of length 1."""
        if axes == tuple(range(len(self.shape))):
            return self
        storage = self.storage._replace(
            chunks=self.storage.chunks and (_picked(self.storage.chunks, axes, 1) or None),
            shards=self.storage.shards and (_picked(self.storage.shards, axes, 1) or None),
            limits=self.storage.limits and _picked(self.storage.limits, axes, None),
        )
        dropped = [dim for axis, dim in enumerate(self.dims) if dim and axis not in axes]
        return replace(
            self,
            shape=_picked(self.shape, axes, 1),
            storage=storage,
            dims=self.dims and _picked(self.dims, axes, None),
            role=Role.DATA if self.role is Role.SCALE and axes[:1] != (0,) else self.role,
            dropped_dims=(*self.dropped_dims, *dropped),
            axes=axes if self.axes is None else _picked(self.axes, axes, None),
        )

    def with_attributes(self, changes: Attributes) -> "Variable":
        """Set these attributes, and drop those that are given as None."""
        attributes, keys = _changed(self.attributes, changes)
        if not keys:
            return self
        return replace(self, attributes=attributes, rewritten=(*self.rewritten, *keys))

    def resized(self, shape: Shape) -> "Variable":
        """A chunk that this shape would leave mostly empty is cut down, unless all is small."""
        storage = self.storage
        chunk_bytes = prod(storage.chunks or ()) * self.dtype.itemsize
        if storage.chunks and max(chunk_bytes, self.nbytes // 4) > _TRIM_BYTES:
            waste = 2 if storage.compression.name == "none" else 4
            sizes = zip(storage.chunks, shape, self.shape, strict=True)
            chunks = tuple(
                max(n, 1) if waste * n <= c and n < whole else c for c, n, whole in sizes
            )
            storage = storage._replace(chunks=chunks, shards=storage.shards_for(chunks, shape))
        return replace(self, shape=shape, storage=storage)

    def with_dtype(self, dtype: DType) -> "Variable":
        return replace(self, layout=self.layout._replace(dtype=dtype))

    def recoded_as(self, dtype: DType, fill: bytes | None) -> "Variable":
        """Return the array as it is once the job has computed new values for it."""
        storage = self.storage._replace(lossy=False)
        return replace(self, storage=storage, fill=fill, is_retyped=True).with_dtype(dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """The arrays and groups of one file."""

    format: str
    variables: tuple[Variable, ...]
    groups: Mapping[str, Attributes] = field(default_factory=dict)
    """The keys are paths, with parents first. The root is ""."""
    version: int | None = None
    template: str | None = None
    """This file of the same format lends what only this format can hold."""
    extras: tuple[str, ...] = ()
    """These words name what the template lends, for the reports of where it is lost."""
    links: Mapping[str, tuple[str, bool]] = field(default_factory=dict)
    """By its path, a link within the file has this target, and is hard or soft."""
    native: Mapping[str, Any] = field(default_factory=dict)
    depends: tuple[str, ...] = ()
    """These other files hold some of the values."""
    warnings: tuple[str, ...] = ()
    is_share: bool = False
    """Whether the file says that other files hold more planes of its image."""
    attachments: tuple[Attachment, ...] = ()
    unread: tuple[str, ...] = ()
    """These words name what the file holds besides, which no output gets."""
    left_out: tuple[str, ...] = ()
    """These words name what outputs lack as a matter of course, for a dry run and the JSON."""
    folder: str | None = None
    """Local outputs will lie in this folder, from which their links must lead."""
    rewritten: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By group, these attributes were changed or dropped, so the template's no longer hold."""
    schema: Schema = Schema()
    nests_chunks: bool = False
    """Whether a convention wants a folder for each axis, where the format has a choice."""
    exact_levels: bool = False
    """Whether the user typed the level of compression, so that no quicker encoder may stand in."""

    def with_attributes(self, group: str, changes: Attributes) -> "Contents":
        return self.with_changes({group: changes})

    def with_changes(self, changes: Groups) -> "Contents":
        """Set these attributes of these groups, and drop those that are given as None."""
        groups, rewritten = dict[str, Attributes](), dict(self.rewritten)
        for group in filter(changes.__getitem__, changes):
            attributes, keys = _changed(self.groups[group], changes[group])
            if keys:
                groups[group], rewritten[group] = attributes, (*rewritten.get(group, ()), *keys)
        if not groups:
            return self
        return replace(self, groups={**self.groups, **groups}, rewritten=rewritten)

    @property
    def arrays(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.has_values]

    @cached_property
    def by_name(self) -> Mapping[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @cached_property
    def arrays_by_name(self) -> Mapping[str, Variable]:
        return {variable.name: variable for variable in self.arrays}

    @property
    def is_checkpoint(self) -> bool:
        """Whether the arrays are tensors, whose names are any text and whose axes are their own."""
        return self.format == "safetensors"


def no_warning(message: str) -> None:
    """This stands for a `Warn` where the user has heard the warnings, or will."""


def attribute_bytes(value: Any) -> int:
    """Return the size of a text or a NumPy value. Other JSON values count as nothing."""
    if isinstance(value, str):
        return len(value) if value.isascii() else sys.getsizeof(value)
    if isinstance(value, np.ndarray | np.generic):
        return object_bytes(value) if value.dtype.hasobject else value.nbytes
    return 0


def large_attributes(attributes: Attributes) -> dict[str, Any]:
    """Return the attributes that a manifest leaves to its parts, and that count as memory."""
    return {k: v for k, v in attributes.items() if attribute_bytes(v) > LARGE_ATTRIBUTE_BYTES}


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def base_of(path: str) -> str:
    return path.rpartition("/")[2]


def child_of(group: str, name: str) -> str:
    return f"{group}/{name}" if group else name


def ancestors(path: str) -> list[str]:
    """Return the groups above a path: for 'a/b/c' they are 'a/b', 'a' and ''."""
    return [parent_of(path), *ancestors(parent_of(path))] if path else []


def lies_in(path: str, group: str) -> bool:
    """Whether a path is this group, or lies below it."""
    return not group or f"{path}/".startswith(f"{group}/")


def _changed(attributes: Attributes, changes: Attributes) -> tuple[Attributes, list[str]]:
    keys = [key for key, value in changes.items() if value is not attributes.get(key)]
    merged = {**attributes, **changes}
    return {key: v for key, v in merged.items() if v is not None or key not in changes}, keys


def _picked(items: Any, axes: tuple[int | None, ...], new: T) -> tuple[T, ...]:
    return tuple(new if axis is None else items[axis] for axis in axes)
