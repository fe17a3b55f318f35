"""Ragged arrays that --offsets or CF describes."""

from collections.abc import Mapping
from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice, matching
from arraysplit_cli.conventions.cf.coordinates import text_attribute
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.conventions.offset_forms import check_positions, likeliest_form
from arraysplit_cli.conventions.sparse import ROWS
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.bindings import COUNTS, FORMS, STARTS, Binding, Dimension, Ragged, Schema
from arraysplit_cli.model.contents import Contents, Warn, base_of, parent_of

_FORMS, _CF_RAGGED = "forms", "a CF ragged array"


def _bind_offsets(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    if not choice.offsets:
        return None
    variables, (pairs, typed_forms) = chosen.by_name, _typed_pairs(whole, chosen, choice)
    named = [name for offsets, values in pairs.items() for name in (offsets, *values)]
    if twice := [name for name in named if named.count(name) > 1]:
        raise UsageError(
            f"--offsets names {twice[0]} twice. Offsets into offsets are not supported."
        )
    copied = matching(chosen, choice.copies, "--copy")
    if clash := copied.intersection(named):
        raise UsageError(f"{min(clash)} is named by --offsets, so it cannot go with --copy.")
    for name in (name for name in named if not variables[name].shape):
        raise Refusal(f"{name} has no axis, so --offsets cannot point into it.")
    rest = [v for v in chosen.arrays if v.shape and v.name not in (*named, *copied)]
    forms = {**choice.known_facts.get(_FORMS, {}), **typed_forms}
    for offsets, own in pairs.items():
        check_positions(variables[offsets], "offsets")
        if offsets not in forms and choice.earlier is None:
            forms[offsets] = likeliest_form(variables[offsets], variables[own[0]], rest, read)
    return _with_rows(chosen, "a ragged array", pairs, forms, choice)


def _typed_pairs(
    whole: Contents, chosen: Contents, choice: ArrayChoice
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return the chosen arrays that each array of offsets divides, and the forms that are typed."""
    pairs, forms, kept = dict[str, list[str]](), dict[str, str](), chosen.by_name.keys()
    for typed, pattern in choice.offsets:
        form, _, name = typed.partition("=")
        form, typed = (form, name) if form in FORMS and name else ("", typed)
        if len(found := matching(whole, [typed], "--offsets")) > 1:
            raise UsageError(f"--offsets {typed} must name one array, and matches {len(found)}.")
        offsets, values = found.pop(), matching(whole, [pattern], "--offsets") & kept
        if values - {offsets} and offsets not in kept:
            raise UsageError(f"{min(values)} needs {offsets}, so choose both or neither.")
        if values == {offsets} and typed == pattern:
            raise UsageError(f"--offsets {typed}:{pattern} names the same array twice.")
        if offsets in kept:
            forms |= {offsets: form} if form else {}
            pairs.setdefault(offsets, []).extend(sorted(values - {offsets}))
    if not (pairs := {offsets: values for offsets, values in pairs.items() if values}):
        raise UsageError("--offsets names no pair of arrays that the job keeps.")
    return pairs, forms


def _bind_counts(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    """In CF's contiguous form, an array counts the samples of each feature."""
    pairs: dict[str, list[str]] = {}
    for counts in chosen.arrays if choice.may_follow(_CF_RAGGED) else ():
        if dim := text_attribute(counts, "sample_dimension"):
            near = (v for v in chosen.arrays if parent_of(v.name) == parent_of(counts.name))
            if values := [v.name for v in near if v.shape and v.dim_name(0) == dim]:
                check_positions(counts, "offsets")
                pairs[counts.name] = values
    if not pairs:
        return None
    return _with_rows(chosen, _CF_RAGGED, pairs, dict.fromkeys(pairs, COUNTS), choice)


def _with_rows(
    chosen: Contents,
    convention: str,
    pairs: Mapping[str, list[str]],
    forms: Mapping[str, str],
    choice: ArrayChoice,
) -> Contents:
    """Each pair is an array of offsets, and those that it divides."""
    variables, problem = chosen.by_name, None
    ragged = {name for offsets, own in pairs.items() for name in (offsets, *own)}
    # All arrays on the dimension of the values are as ragged as they are.
    for own in pairs.values():
        dims = {variables[name].dim(0) for name in own} - {None}
        own += [v.name for v in chosen.arrays if v.name not in ragged and dims & {*v.dims[:1]}]
        for odd in (v for v in chosen.arrays if dims.intersection(v.dims[1:])):
            problem = (
                f"{odd.name} is ragged on another axis than its first. Leave it out with "
                f"--exclude {odd.name}."
            )
    ragged.update(*pairs.values())
    left = ragged | matching(chosen, choice.copies, "--copy")
    plain = [v for v in chosen.arrays if v.shape and v.name not in left]
    first = variables[next(iter(pairs))]
    has_end = forms.get(first.name, STARTS) == STARTS
    if has_end and not first.shape[0]:
        raise Refusal(f"{first.name} is empty. Even for no rows, offsets begin with 0.")
    length = first.shape[0] - has_end if choice.row_count is None else choice.row_count
    # The rows are the dimension of the offsets, or else of an array that is as long.
    named = [dim for v in plain if v.shape[0] == length and (dim := v.dim(0))]
    named = [dim] if not has_end and (dim := first.dim(0)) else named
    name = base_of(named[0]) if named else ROWS
    axes = {v.name: 0 for v in plain if not (named and v.dims)}
    for variable in (v for v in chosen.variables if named and v.name not in pairs):
        axes |= {variable.name: variable.dims.index(named[0])} if named[0] in variable.dims else {}
    bindings = {array: Binding(axis) for array, axis in axes.items()}
    schema = Schema(
        convention,
        (name,),
        {name: Dimension(name, length, bindings, problem=problem)},
        ragged=[
            Ragged(own[0], offsets, tuple(own), name, form=forms.get(offsets, STARTS))
            for offsets, own in pairs.items()
        ],
        auxiliaries=set(pairs),
        facts={_FORMS: dict(forms)},
    )
    return replace(chosen, schema=schema)


RAGGED_ARRAYS, CF_RAGGED = Convention(_bind_offsets), Convention(_bind_counts)
