"""Fitting what outputs should hold to netCDF-3: its types, its dimensions and its variants."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from arraysplit_cli.errors import Refusal, list_text, size_text
from arraysplit_cli.formats.base import MAX_HEADER_BYTES, Lengths
from arraysplit_cli.formats.conversion import (
    name_losses,
    named,
    plainly_named,
    with_netcdf_type,
    with_stack_dimension,
)
from arraysplit_cli.formats.netcdf3.attributes import Conversion, as_stored, is_name, types_of
from arraysplit_cli.formats.netcdf3.header import (
    DEFAULT_FILLS,
    FILL,
    TYPES,
    VARIANTS,
    Entry,
    Header,
    layouts_of,
)
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import (
    UNLIMITED,
    Contents,
    LeaveOut,
    Role,
    Storage,
    Variable,
    Warn,
    base_of,
    parent_of,
)
from arraysplit_cli.model.elements import dtype_text, from_bytes
from arraysplit_cli.model.layout import DType

NAME = "netcdf3"


def adapt(wanted: Contents, leave_out: LeaveOut) -> Contents:
    is_foreign = wanted.format != NAME
    arrays = [with_stack_dimension(named(array)) for array in plainly_named(wanted.arrays)]
    arrays = list(map(with_netcdf_type, arrays))
    for array in arrays:
        _check_names(array, is_foreign, len(arrays))
    dtypes = [_stored_dtype(array, len(arrays)) for array in arrays]
    native = {"format": NAME, **(_dimensions_of(wanted) if is_foreign else wanted.native)}
    has_all_types = native.get("version") == 5 or not set(dtypes) <= set(VARIANTS[1].types)
    conversion = Conversion(is_foreign, has_all_types, leave_out)
    warnings: list[str] = []
    unlimited = _record_dimension(arrays, warnings.append)

    def stored(array: Variable, dtype: DType) -> Variable:
        dims = tuple(dim and base_of(dim) for dim in array.dims)
        limits = tuple(UNLIMITED if dim == unlimited else None for dim in dims)
        return Variable(
            array.name,
            array.shape,
            array.layout._replace(dtype=dtype),
            Storage(limits=limits if unlimited and any(limits) else None),
            dims,
            conversion.storable(array.attributes, dtype, array.name),
            native={"format": NAME, "zeros": array.native_to(NAME).get("zeros", {})},
        )

    variables = list(map(stored, arrays, dtypes))
    layouts = layouts_of([_entry(variable, variable.shape) for variable in variables])
    variables = [replace(v, layout=x) for v, x in zip(variables, layouts, strict=True)]
    root = conversion.storable(wanted.groups.get("", {}), None, "the file")
    _name_losses(wanted, leave_out)
    return Contents(
        NAME, tuple(variables), {"": root}, wanted.version, native=native, warnings=tuple(warnings)
    )


def _way_out(array: Variable, count: int) -> str:
    """Only one of several arrays can be left out."""
    return "Use --format hdf5" + (f", or --exclude {array.name}." if count > 1 else ".")


def _check_names(array: Variable, is_foreign: bool, count: int) -> None:
    if group := parent_of(array.name):
        raise Refusal(
            f"netCDF-3 has no groups, and {base_of(array.name)} lies in {group}. "
            + _way_out(array, count)
        )
    names = [array.name] if is_foreign else []
    # The one dimension that a file's own variables can gain is that of a stack.
    axes = range(len(array.dims)) if is_foreign else _new_axes(array)
    for name in (*names, *(base_of(dim) for axis in axes if (dim := array.dims[axis]))):
        if not is_name(name):
            raise Refusal(f"netCDF-3 cannot hold the name {name!r}. {_way_out(array, count)}")


def _new_axes(array: Variable) -> list[int]:
    return [axis for axis, old in enumerate(array.axes or ()) if old is None and array.dims]


def _stored_dtype(array: Variable, count: int) -> DType:
    dtype = array.dtype
    if dtype.kind in "iufS" and (big := dtype.newbyteorder(">")) in TYPES:
        return TYPES[TYPES.index(big)]
    advice = _way_out(array, count)
    if cast := dtype.kind == "f" and ("float64" if dtype.itemsize > 8 else "float32"):
        advice = f"Use --cast {f'{array.name}=' if count > 1 else ''}{cast}, or --format hdf5."
    raise Refusal(
        f"{array.name} holds {dtype_text(dtype)[:80]}, for which netCDF-3 has no type. {advice}"
    )


def _dimensions_of(wanted: Contents) -> dict[str, object]:
    """Return the order of another format's dimensions, and the lengths of the unused ones."""
    used = {base_of(dim) for array in wanted.arrays for dim in array.dims if dim}
    numbered = [v for v in wanted.variables if "dimension_id" in v.native]
    numbered.sort(key=lambda variable: variable.native["dimension_id"])
    bare = [v for v in wanted.variables if v.role is Role.DIMENSION and is_name(v.name)]
    return {
        "dimensions": [base_of(variable.name) for variable in numbered],
        "unused": {v.name: v.shape[0] for v in bare if v.name not in used and all(v.shape)},
    }


def _record_dimension(arrays: Sequence[Variable], warn: Warn) -> str | None:
    """An axis with no name is never the record dimension, even if it can grow."""
    users = {
        base_of(dim): array
        for array in arrays
        for dim, limit in zip(array.dims, array.storage.limits or (), strict=False)
        if dim and limit == UNLIMITED
    }
    if len(users) > 1:
        raise Refusal(
            f"netCDF-3 has one unlimited dimension, not {list_text(list(users))}. "
            "Use --format hdf5, or choose arrays with --dataset."
        )
    name = next(iter(users), None)
    inner = [a for a in arrays if name and name in (dim and base_of(dim) for dim in a.dims[1:])]
    if not inner:
        return name
    if unstacked := [array for array in inner if 0 not in _new_axes(array)]:
        raise Refusal(
            f"the unlimited dimension {name} is not the first of {unstacked[0].name}, as netCDF-3 "
            f"demands. {_way_out(unstacked[0], len(arrays))}"
        )
    new = inner[0].dims[0]
    warn(f"only a first dimension can be unlimited in netCDF-3, so {new} is, and {name} is not.")
    return new


def _name_losses(wanted: Contents, leave_out: LeaveOut) -> None:
    def is_usual(array: Variable) -> bool:
        if FILL in array.attributes or not any(array.fill or b""):
            return True
        big = array.dtype.newbyteorder(">")
        return from_bytes(array.fill, array.dtype, ()).astype(big).tobytes() == DEFAULT_FILLS[big]

    lost = [f"the group {path}" for path in wanted.groups if path]
    if wanted.format != NAME:
        lost += [f"the fill value of {a.label}" for a in wanted.arrays if not is_usual(a)]
    for words in lost:
        leave_out(words)
    name_losses(wanted, NAME, leave_out)


def with_lengths(contents: Contents, lengths: Sequence[Lengths]) -> Contents:
    """Name the axes that have no name, and choose the variant."""
    variables = _with_dimensions(contents.variables, lengths)
    for variable, axes in zip(variables, lengths, strict=True):
        first_fixed = 1 if variable.storage.limits else 0
        for dim, each in list(zip(variable.dims, axes, strict=True))[first_fixed:]:
            if 0 in each:
                fewer = ", or cut so that no part is empty" if any(each) else ""
                raise Refusal(
                    f"{dim} would have the length 0 in {variable.name}, which netCDF-3 allows only "
                    f"an unlimited dimension. Use --format hdf5{fewer}."
                )
    contents = replace(contents, variables=variables)
    return replace(contents, version=_version(contents))


def _with_dimensions(
    variables: Sequence[Variable], lengths: Sequence[Lengths]
) -> tuple[Variable, ...]:
    """Axes with no name share a dimension if they have one number, and one length in each file."""
    known: dict[str, tuple[Variable, Sequence[int]]] = {}
    pairs = list(zip(variables, lengths, strict=True))
    for variable, axes in pairs:
        for dim, each in zip(variable.dims, axes, strict=False):
            if not dim:
                continue
            first, theirs = known.setdefault(dim, (variable, each))
            if theirs != each and (odd := _first_difference(theirs, each)):
                shorter = first if odd[0] < odd[1] else variable
                raise Refusal(
                    f"{dim} would have the length {odd[0]:,} in {first.name} and {odd[1]:,} in "
                    f"{variable.name}, and netCDF-3 allows it one. "
                    + _way_out(shorter, len(variables))
                )
    taken = {*known, *(variable.name for variable in variables)}
    invented: dict[tuple[int, ...], str] = {}

    def new_name(axis: int, each: Sequence[int]) -> str:
        if (key := (axis, *each)) not in invented:
            name = f"dim_{axis}"
            while name in taken:
                name = f"dim_{axis}_{len(invented)}" if name == f"dim_{axis}" else f"{name}_"
            taken.add(invented.setdefault(key, name))
        return invented[key]

    return tuple(
        replace(v, dims=tuple(v.dim(axis) or new_name(axis, n) for axis, n in enumerate(axes)))
        for v, axes in pairs
    )


def _first_difference(first: Sequence[int], second: Sequence[int]) -> tuple[int, int] | None:
    """An axis that is not cut has one length for all files."""
    is_by_file = len(first) == len(second)
    pairs = zip(first, second, strict=True) if is_by_file else product(set(first), set(second))
    return next(((a, b) for a, b in pairs if a != b), None)


def _version(contents: Contents) -> int:
    """Keep the variant that is asked for, or else find the oldest that holds the largest output."""
    least, shapes = contents.native.get("version", 1), [v.shape for v in contents.variables]
    header = header_for(replace(contents, version=5), shapes)
    problems = {
        version: next(_problems(contents, replace(header, version=version)), None)
        for version in VARIANTS
        if version >= least
    }
    oldest = next((version for version, problem in problems.items() if not problem), None)
    if oldest is None:
        raise Refusal(f"{problems[5]}, which netCDF-3 cannot hold. Use --format hdf5.")
    if contents.version and (problem := problems[contents.version]):
        raise Refusal(
            f"{problem}, which a {VARIANTS[contents.version].title} netCDF-3 file cannot hold. "
            f"Use --format netcdf3 for the {VARIANTS[oldest].title} variant, or --format hdf5."
        )
    return contents.version or oldest


def _problems(contents: Contents, header: Header) -> Iterator[str]:
    """Yield what the header's variant cannot hold. Only the first is meaningful."""
    variant = header.variant
    for entry in header.entries:
        if entry.dtype not in variant.types:
            yield f"{entry.name} holds {entry.dtype.newbyteorder('=')}"
    for attributes in (contents.groups[""], *(v.attributes for v in contents.variables)):
        for key, dtype in types_of(attributes).items():
            if dtype not in variant.types:
                yield f"the attribute {key} holds {dtype.newbyteorder('=')}"
    for name, length in header.dims.items():
        if length > variant.most:
            yield f"{name} has the length {length:,}"
    # No offset follows from the size of the last variable, so that one may be of any size.
    for entry in [*header.fixed, *header.in_records][:-1]:
        if entry.nbytes > variant.most:
            each = " in each record" if entry.is_record else ""
            yield f"{entry.name} takes {size_text(entry.nbytes)}{each}"
    if (nbytes := len(header.encoded())) > MAX_HEADER_BYTES:
        yield f"the attributes and names take {size_text(nbytes)}"
    for entry in header.placed(contents.native.get("gaps", {})).entries:
        if entry.begin >= 2 ** (8 * variant.offset_bytes - 1):
            yield f"{entry.name} would begin after {size_text(entry.begin)}"


def header_for(contents: Contents, shapes: Sequence[Shape]) -> Header:
    """Return the header of one output, in which the variables have no place yet."""
    native, pairs = contents.native, zip(contents.variables, shapes, strict=True)
    entries = [_entry(variable, shape) for variable, shape in pairs]
    lengths = {dim: n for e in entries for dim, n in zip(e.dims, e.shape, strict=True)}
    unlimited = next((entry.dims[0] for entry in entries if entry.is_record), None)
    for name, length in native.get("unused", {}).items():
        if name not in lengths and (name != native.get("unlimited") or unlimited is None):
            lengths[name] = length
            unlimited = name if name == native.get("unlimited") else unlimited
    order = [name for name in (*native.get("dimensions", ()), *lengths) if name in lengths]
    attributes = as_stored(contents.groups[""], native.get("zeros", {}))
    assert contents.version is not None
    return Header(contents.version, {n: lengths[n] for n in order}, unlimited, attributes, entries)


def _entry(variable: Variable, shape: Shape) -> Entry:
    attributes = as_stored(variable.attributes, variable.native["zeros"])
    dims, is_record = tuple(dim or "" for dim in variable.dims), bool(variable.storage.limits)
    return Entry(variable.name, dims, shape, variable.dtype, attributes, is_record)
