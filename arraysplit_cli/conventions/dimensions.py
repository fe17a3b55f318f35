"""On which axis of each array of a file a dimension lies."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import lcm

from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.cf.coordinates import auxiliaries, dependents
from arraysplit_cli.conventions.staggered import siblings_of
from arraysplit_cli.errors import Refusal, UsageError, list_text, suggestion
from arraysplit_cli.model.bindings import Axis, Binding, Dimension
from arraysplit_cli.model.contents import UNLIMITED, Contents, Role, Variable, base_of, parent_of
from arraysplit_cli.partition.cuts import aligned


def find_dimensions(
    contents: Contents, axes: Sequence[Axis], copies: Sequence[str], each_group: bool = False
) -> list[Dimension]:
    """With `each_group`, tensors and the arrays of different groups may differ in length."""
    copied = matching(contents, copies, "--copy") & contents.arrays_by_name.keys()
    if contents.schema:
        dimensions = [_declared_dimension(contents, axis, copied) for axis in axes]
    else:
        dimensions = [_plain_dimension(contents, axis, copied, each_group) for axis in axes]
    for first, second in combinations(dimensions, 2):
        if first.meets(second):
            bound = (v for v in contents.variables if v.name in first.bindings)
            both = (v for v in bound if first.axis(v.name) == second.axis(v.name))
            of = "" if contents.schema else f" of {next(both).label}"
            raise UsageError(f"--axis names the same axis{of} twice.")
    return dimensions


def _declared_dimension(contents: Contents, axis: Axis, copied: set[str]) -> Dimension:
    schema, names = contents.schema, contents.schema.axes
    if schema.problem:
        raise Refusal(schema.problem)
    if axis not in (*names, *range(-len(names), len(names))):
        has = ", ".join(f"{name} ({number})" for number, name in enumerate(names))
        raise UsageError(f"there is no axis {axis}.{suggestion(str(axis), names)} It has {has}.")
    dimension = schema.dimensions[name := axis if isinstance(axis, str) else names[axis]]
    if dimension.problem:
        raise Refusal(dimension.problem)
    ragged = (a for r in schema.ragged if name in r.dimensions for a in (r.offsets, *r.entries))
    if clash := copied & {*dimension.bindings, *ragged}:
        raise _unfit_copy(min(clash), name)
    for variable in contents.arrays:
        binding = dimension.bindings.get(variable.name)
        axes = binding.axes if binding and not binding.scale else ()
        if any(variable.shape[a : a + 1] not in ((dimension.length,), ()) for a in axes):
            may_copy = variable.name not in schema.known
            copy = f", or keep it whole with --copy {variable.name}" if may_copy else ""
            raise Refusal(
                f"{variable.name} has the shape {variable.shape}, and {name} has the length "
                f"{dimension.length:,}. Leave it out with --exclude {variable.name}{copy}."
            )
    return dimension


def _plain_dimension(
    contents: Contents, axis: Axis, copied: set[str], each_group: bool
) -> Dimension:
    free = [v for v in contents.variables if v.name not in copied and v.role is not Role.NULL]
    if not any(variable.shape for variable in free if variable.has_values):
        but = " but those of --copy" if copied else ""
        raise Refusal(
            f"there is nothing to cut: no array{but} has an axis. To join such, use --stack."
        )
    lengths = _lengths_of_dims(free)
    if isinstance(axis, str):
        places, dims = {}, _dims_called(axis, lengths)
    else:
        places = _votes(axis, free, dependents(contents))
        dims = {dim for variable, place in places.items() if (dim := variable.dim(place))}
        if len({base_of(dim) for dim in dims}) > 1:
            raise _disagreement(f"the name of axis {axis}", places)
    for variable in free:
        named = [place for place, dim in enumerate(variable.dims) if dim in dims]
        if len(named) > 1:
            raise Refusal(
                f"{variable.label} has the dimension {variable.dims[named[0]]} twice, so a cut "
                f"would lose some of it. Use --exclude {variable.name}."
            )
        if named and places.setdefault(variable, named[0]) != named[0]:
            raise _disagreement(f"where the dimension {min(dims)} lies", places)
    length = max(v.shape[place] for v, place in places.items() if v.has_values or len(places) == 1)
    if not ((each_group and contents.is_checkpoint) or _are_as_long(places, length, each_group)):
        refusal = _disagreement(f"the length of axis {axis}", places, is_join=each_group)
        if contents.is_checkpoint:
            refusal.add_note("Only a plain split by --sections cuts each by its own length.")
        raise refusal
    bindings = {variable.name: Binding(place) for variable, place in places.items()}
    siblings = siblings_of(contents, lengths, dims, length) if dims else set()
    for variable in (variable for variable in free if siblings and variable not in places):
        for place in (place for place, dim in enumerate(variable.dims) if dim in siblings):
            bindings[variable.name] = Binding(place, is_staggered=True)
    _check_copies([v for v in contents.variables if v.name in copied], dims, siblings, length)
    return Dimension(base_of(min(dims)) if dims else None, length, bindings)


def _are_as_long(places: Mapping[Variable, int], length: int, each_group: bool) -> bool:
    longest: dict[str, int] = {}
    for variable in (variable for variable in places if each_group and variable.has_values):
        group = parent_of(variable.name)
        longest[group] = max(variable.shape[places[variable]], longest.get(group, 0))
    return all(
        v.shape[place] == longest.get(parent_of(v.name), length) or may_be_short(v, place)
        for v, place in places.items()
    )


def _check_copies(
    copies: Sequence[Variable], dims: set[str], siblings: set[str], length: int
) -> None:
    """Readers trust a dimension to have one length, and fill in or fail where it has two."""
    for variable in copies:
        for axis, dim in enumerate(variable.dims):
            is_as_long = variable.shape[axis] == length or may_be_short(variable, axis)
            if dim in siblings or (dim in dims and is_as_long):
                raise _unfit_copy(variable.name, dim)


def _unfit_copy(array: str, dim: str | None) -> Refusal:
    return Refusal(
        f"{array} has the dimension {dim}, whose length changes, so a whole copy would not fit "
        f"beside the other arrays. Drop --copy for it, or use --exclude {array}."
    )


def _votes(axis: int, free: Sequence[Variable], silent: set[str]) -> dict[Variable, int]:
    arrays = [variable for variable in free if variable.has_values]
    voters = [v for v in arrays if v.name not in silent and v.shape] or arrays
    places = {v: axis % len(v.shape) for v in voters if -len(v.shape) <= axis < len(v.shape)}
    if not places:
        widest = max((variable.shape for variable in voters), key=len)
        raise UsageError(
            f"there is no axis {axis}: the shape {widest} has axes 0 to {len(widest) - 1}, "
            f"or {-len(widest)} to -1."
        )
    return places


def _lengths_of_dims(free: Sequence[Variable]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for variable in free:
        for dim, length in zip(variable.dims, variable.shape, strict=False):
            if dim and variable.has_values:
                lengths[dim] = max(length, lengths.get(dim, 0))
    return lengths


def _dims_called(name: str, lengths: Mapping[str, int]) -> set[str]:
    """Groups may each have a dimension of this name. They count as one if their lengths agree."""
    exact = {name.strip("/")} & lengths.keys()
    alike = {dim for dim in lengths if base_of(dim) == name}
    if not exact and not alike:
        known = sorted(lengths)
        has = f"It has {list_text(known)}." if known else "Its axes have no names; give a number."
        raise UsageError(f"there is no dimension {name}.{suggestion(name, known)} {has}")
    return alike if len({lengths[dim] for dim in alike}) == 1 or not exact else exact


def may_be_short(variable: Variable, axis: int) -> bool:
    """On an unlimited dimension, an array ends where its last record was written."""
    limits = variable.storage.limits
    return bool(limits and limits[axis] == UNLIMITED and variable.dim(axis))


def _disagreement(about: str, places: dict[Variable, int], is_join: bool = False) -> Refusal:
    from arraysplit_cli.conventions.structure import way_out_of

    kinds: dict[str, list[str]] = {}
    for variable, place in places.items():
        if variable.has_values:
            kind = f"{variable.dim(place)}=" if variable.dim(place) else ""
            kinds.setdefault(f"{kind}{variable.shape[place]}", []).append(variable.label)
    listing = [f"{kind} ({list_text(names, 3)})" for kind, names in kinds.items()]
    way_out = way_out_of(places, is_join)
    return Refusal(f"the arrays disagree on {about}: {list_text(listing, 6)}. {way_out}")


def check_multiples(dimension: Dimension, places: Iterable[int], what: str, advice: str) -> None:
    """Refuse places that would cut through an element of a smaller level."""
    step, length = dimension.step, dimension.length
    if odd := sorted({place for place in places if place % step and place < length}):
        below = [n // step * step for n in odd]
        nearest = aligned([0, *odd, length], step)[1:-1] if odd[0] > 0 else below
        raise Refusal(
            f"{what} on {dimension.name} falls at {list_text(list(map(str, odd)), 6)}, but the "
            f"levels of the pyramid need multiples of {step}. The nearest "
            f"{'are' if nearest[1:] else 'is'} {list_text(list(map(str, nearest)), 6)}. {advice}."
        )


def chunk_length(files: Sequence[tuple[Contents, Dimension]], parts: int) -> int | None:
    """Return the step of --align: every array's chunks if there is room, else the largest's."""
    lengths, step = [], 1
    for contents, dimension in files:
        silent, step = auxiliaries(contents), lcm(step, dimension.step)
        lengths += [
            (v.name not in silent, v.nbytes, v.layout.chunk[own.axis] * (own.scale or 1).numerator)
            for v in contents.arrays
            if (own := dimension.bindings.get(v.name)) and v.layout.chunk
        ]
    if not lengths:
        return None
    common = lcm(step, *(length for is_data, _, length in lengths if is_data))
    largest, room = lcm(step, max(lengths)[2]), dimension.length // parts
    return common if 1 < common <= room else largest if step == 1 or largest <= room else step
