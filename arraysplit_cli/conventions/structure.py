"""Refusing a job where shapes and values suggest a binding that nobody declared."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from arraysplit_cli.conventions.anndata.elements import NUMBERED, is_numbered
from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.attribute_values import text_in
from arraysplit_cli.conventions.cf.coordinates import is_coordinate
from arraysplit_cli.conventions.interface import Change, Convention, Read
from arraysplit_cli.conventions.members import names_count
from arraysplit_cli.conventions.offset_forms import form_by_name, forms_by_its_ends, has_form, slabs
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.bindings import COUNTS, MEMBER_LISTS, STARTS, Dimension, owners
from arraysplit_cli.model.contents import (
    Contents,
    Variable,
    ancestors,
    base_of,
    child_of,
    parent_of,
)

_TELLING_LENGTH = 20
"""Values span a shorter axis by chance."""
_FEWEST_GROUPS = 3
_MEASURES = ("scale_factor", "flag_values", "flag_masks", "flag_meanings")
_SPARSE_MEMBERS = ({"data", "indices", "indptr"}, {"data", "format", "shape"}, {"data", "ir", "jc"})
_NUMBER = re.compile(r"\d+(?=[^/\d]*$)")


def unknown_conventions(contents: Contents) -> Iterator[str]:
    """Yield the signs of arrays that depend on each other, in ways that no convention binds."""
    members: dict[str, set[str]] = {}
    for variable in contents.arrays:
        members.setdefault(parent_of(variable.name), set()).add(base_of(variable.name))
    if {"X", "obs", "var"} <= contents.groups.keys() | members.get("", set()):
        if is_numbered(contents.groups.get("obs", {})):
            yield f"it {NUMBERED}"
        yield "it looks like AnnData, but its tables have no index"
    for path, own in contents.groups.items():
        if text_in(own, "encoding-type") in ("anndata", "MuData"):
            yield f"/{path} is marked as AnnData, but is not all of a file with its obs and var"
        if "multiscales" in own:
            yield f"/{path} is an OME-Zarr pyramid whose levels are not described as in Zarr"
        if text_in(own, "pandas_type") == "frame":
            yield f"/{path} is a pandas frame, whose row and column labels lie on the same axis"
        if text_in(own, "CLASS") == "TINDEX":
            yield f"/{path} is a PyTables index, which holds the row numbers of its table"
    for path, names in members.items():
        if any(names >= sparse for sparse in _SPARSE_MEMBERS):
            yield f"/{path} is a sparse matrix, whose arrays index each other"


def _check(contents: Contents, change: Change) -> Contents:
    """A split that was once made must still be verified, so it is not judged again."""
    if not (change.dimensions and change.read) or change.choice.earlier is not None:
        return contents
    free = _undeclared_arrays(change)
    for dimension in change.dimensions:
        for message in chain(
            _positions(change, dimension, free, change.read),
            _copies_of_its_length(change, dimension, free),
            _member_counts(change, dimension, free, change.read),
            _episodes(change, dimension),
        ):
            raise Refusal(message)
    return contents


def _undeclared_arrays(change: Change) -> list[Variable]:
    """Return the arrays that neither a convention nor the user vouches for."""
    contents, schema = change.before, change.before.schema
    settled = {name for each in schema.ragged for name in each.entries}
    settled |= schema.structure | schema.known | matching(contents, change.choice.copies, "--copy")
    settled |= schema.facts.get(MEMBER_LISTS, {}).keys()
    settled |= owners(schema.members, contents.arrays_by_name).keys()
    return [v for v in contents.arrays if v.name not in settled and v.nbytes]


def _positions(
    change: Change, dimension: Dimension, free: Sequence[Variable], read: Read
) -> Iterator[str]:
    # The arrays of a join may lie side by side, each family with a length of its own.
    families: dict[int, list[Variable]] = {dimension.length: []}
    for variable in change.before.arrays:
        if (own := dimension.bindings.get(variable.name)) and not (own.scale or own.is_staggered):
            families.setdefault(variable.shape[own.axis], []).append(variable)
    integers = [variable for variable in free if variable.shape and _may_hold_positions(variable)]
    for length, family in families.items():
        # Offsets may be as many as their values by chance, but then the rows are one fewer.
        on_it = {variable.name for variable in family if length - 1 not in families}
        rows = [variable.name for variable in family if dimension.axis(variable.name) == 0]
        for variable in (variable for variable in integers if variable.name not in on_it):
            if doubt := _positions_doubt(variable, rows, length, dimension, change, read):
                yield doubt


def _copies_of_its_length(
    change: Change, dimension: Dimension, free: Sequence[Variable]
) -> Iterator[str]:
    if dimension.length < 2 or _is_of_weights(change):
        return
    for variable in (v for v in free if v.shape and v.name not in dimension.bindings):
        lengths = [n for axis, n in enumerate(variable.shape) if not variable.dim(axis)]
        if change.before.schema.members:
            # A table has a row for each member, and a camera's matrix is as long as few by chance.
            is_small = max(variable.shape) <= (4 if variable.shape[1:] else 2)
            lengths = [] if is_small else lengths[:1]
        if dimension.length in lengths:
            name = shlex.quote(variable.name)
            yield (
                f"{variable.name} has the length {dimension.length:,} of {dimension.label}, but "
                f"would not change with it. If that is right, give --copy {name}. Otherwise "
                f"leave it out with --exclude {name}, and take it by itself with --dataset {name}."
            )


def _member_counts(
    change: Change, dimension: Dimension, free: Sequence[Variable], read: Read
) -> Iterator[str]:
    members = change.before.schema.members
    for variable in (v for v in free if members and not v.shape and v.dtype.kind in "iu"):
        if names_count(base_of(variable.name), members) and read(variable.name) == dimension.length:
            name = shlex.quote(variable.name)
            yield f"{variable.name} counts the members. Give --exclude {name} or --copy {name}."


def _episodes(change: Change, dimension: Dimension) -> Iterator[str]:
    is_dealt = not (change.is_uniform and change.indices)
    if is_dealt and not (change.before.schema or dimension.name or change.choice.has_axis):
        cut = [variable for variable in change.before.arrays if variable.name in dimension.bindings]
        if pattern := _alike_groups(cut):
            yield (
                f"each of the groups {pattern} would be cut through or spliced. To keep each "
                f"whole, give --members '{pattern}'. If their rows go together, give --axis 0."
            )


def _is_of_weights(change: Change) -> bool:
    """A model's tensors share their lengths by design, and keep their order in a plain cut."""
    return change.before.is_checkpoint and not change.indices


def _may_hold_positions(variable: Variable) -> bool:
    has_units = str(variable.attributes.get("units", "")).lower() not in ("", "1", "none", "count")
    is_measured = has_units or any(key in variable.attributes for key in _MEASURES)
    return variable.dtype.kind in "iu" and not (is_measured or is_coordinate(variable))


def _positions_doubt(
    variable: Variable,
    rows: Sequence[str],
    length: int,
    dimension: Dimension,
    change: Change,
    read: Read,
) -> str | None:
    contents = change.before
    name, is_joined = shlex.quote(variable.name), variable.name in dimension.bindings
    is_on_it = is_joined and variable.shape[dimension.bindings[variable.name].axis] == length
    way_out = f"--exclude {name}" + ("" if is_joined else f" or --copy {name}")
    has_values = any(other != variable.name for other in rows)
    # A few small numbers on a dimension of their own often end at a length or sum to it.
    is_telling = length >= _TELLING_LENGTH or is_joined or not variable.dim(0)
    is_count = form_by_name(variable) == COUNTS and variable.shape == (1,)
    if has_values and length and is_telling and not (is_joined and is_count):
        forms = forms_by_its_ends(variable, read, length)
        # Counts stay true where they are joined side by side with what they count.
        forms = [form for form in forms if not (is_joined and form == COUNTS)]
        forms = [form for form in forms if form == STARTS or not is_on_it]
        if any(has_form(variable, read, length, form) for form in forms):
            values = [other for other in rows if other != variable.name]
            option = _offsets_option(variable.name, values, [v.name for v in contents.arrays])
            return (
                f"{variable.name} divides the {length:,} rows of {list_text(values, 3)}, and would "
                f"no longer fit them. If that is what it is for, give {option}. If not, {way_out}."
            )
    may_span = length >= _TELLING_LENGTH and variable.dtype.itemsize > 1 and not is_on_it
    if may_span and not _is_of_weights(change) and _spans(variable, read, length):
        return (
            f"{variable.name} seems to hold positions on {dimension.label}, as its values span "
            f"the {length:,} that there are, and they cannot be rewritten. Give {way_out}."
        )
    return None


def _spans(variable: Variable, read: Read, length: int) -> bool:
    """Whether the values reach from the first index to the last, counted from 0 or from 1."""
    low, high, fill = length, 0, variable.attributes.get("_FillValue")
    for slab in slabs(variable, read):
        # A mesh marks an absent neighbour with -1, with its fill value, or from 1 with 0.
        slab = slab[(slab != -1) & (slab != (-1 if isinstance(fill, str | None) else fill))]
        if slab.size:
            low, high = min(low, int(slab.min())), max(high, int(slab.max()))
        if low < 0 or high > length:
            return False
    return (low, high) in ((0, length - 1), (1, length), (0, length))


def way_out_of(places: dict[Variable, int], is_join: bool) -> str:
    """Say which options fit arrays that disagree on these of their axes."""
    plain = "with --axis NAME, --dataset, --exclude or --copy."
    if pattern := _episode_pattern(list(places)):
        return f"Deal out whole groups with --members '{pattern}', or settle it {plain}"
    lengths = {variable.shape[place] for variable, place in places.items()}
    longest = max(places, key=lambda variable: variable.shape[places[variable]])
    for variable in places:
        is_column = len(variable.shape) == 1 and variable.dtype.kind in "iu"
        words = "offset", "ptr", "splits", "_ends", "_index"
        is_named = any(word in variable.name.lower() for word in words)
        is_beside = parent_of(variable.name) == parent_of(longest.name)
        fits = is_column and is_beside and variable.shape[0] - 1 in lengths
        is_fewer = 2 < variable.shape[0] < longest.shape[places[longest]]
        if is_column and is_fewer and (is_named or fits):
            values = [v.name for v in places if v.shape[:1] == longest.shape[:1]] or [longest.name]
            pair = _offsets_option(variable.name, values, [v.name for v in places])
            return f"If they make a ragged array, use {pair}. Otherwise settle it {plain}"
    largest = max(places, key=lambda variable: variable.nbytes)
    odd = [v for v, place in places.items() if v.shape[place] != largest.shape[places[largest]]]
    # Such an array is most often a table for all rows, such as the names of the classes.
    if len(odd) == 1 and not any(variable.dim(place) for variable, place in places.items()):
        name = odd[0].name
        if is_join:  # Left out, it could not show that the inputs mean other things by their codes.
            return (
                f"To keep {name} once, and check that all inputs agree in it, give --copy {name}."
            )
        return (
            f"Keep {name} whole with --copy {name}, leave it out with --exclude {name}, "
            "or choose arrays with --dataset."
        )
    return f"Settle it {plain}"


def _offsets_option(offsets: str, values: Sequence[str], names: Sequence[str]) -> str:
    """Return the option that binds these arrays, by their group if it holds no others."""
    group = parent_of(values[0])
    is_all = {name for name in names if group in ancestors(name)} - {offsets} == set(values)
    pattern = child_of(group, "*") if is_all and values[1:] else ",".join(values)
    return f"--offsets {shlex.quote(f'{offsets}:{pattern}')}"


def _episode_pattern(arrays: Sequence[Variable]) -> str | None:
    """Return the pattern of the most groups whose names differ only in a number."""
    groups = {group for array in arrays for group in ancestors(array.name) if group}
    patterns = Counter(_NUMBER.sub("*", group) for group in sorted(groups))
    return next((pattern for pattern, count in patterns.most_common(1) if count > 1), None)


def _alike_groups(arrays: Sequence[Variable]) -> str | None:
    """Return the pattern of the numbered groups, if enough of them hold the same arrays."""
    pattern, held = _episode_pattern(arrays), dict[str, set[str]]()
    for array in arrays if pattern else ():
        for group in (own for own in ancestors(array.name) if _NUMBER.sub("*", own) == pattern):
            held.setdefault(group, set()).add(array.name[len(group) :])
    counts = Counter(map(frozenset, held.values()))
    return pattern if max(counts.values(), default=0) >= _FEWEST_GROUPS else None


UNDECLARED = Convention(update=_check)
