"""Ragged arrays that --offsets or CF describes, and scipy's sparse matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice, matching
from arraysplit_cli.conventions.cf.coordinates import text_attribute
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.conventions.offset_forms import form_by_name, forms_by_its_ends, has_form
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.bindings import (
    COUNTS,
    ENDS,
    FORMS,
    INTERVALS,
    STARTS,
    Binding,
    Dimension,
    Ragged,
    Schema,
)
from arraysplit_cli.model.contents import Contents, Variable, Warn, base_of, parent_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.partition.cuts import MAX_PARTS

ROWS, COLUMNS = "rows", "columns"
_FORMS, _CF_RAGGED = "forms", "a CF ragged array"


def _bind_offsets(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    if not choice.offsets:
        return None
    variables = {variable.name: variable for variable in chosen.variables}
    pairs: dict[str, list[str]] = {}
    forms = dict(choice.known_facts.get(_FORMS, {}))
    for typed, pattern in choice.offsets:
        form, _, name = typed.partition("=")
        form, typed = (form, name) if form in FORMS and name else ("", typed)
        if len(found := matching(whole, [typed], "--offsets")) > 1:
            raise UsageError(f"--offsets {typed} must name one array, and matches {len(found)}.")
        offsets, values = found.pop(), matching(whole, [pattern], "--offsets") & variables.keys()
        if values - {offsets} and offsets not in variables:
            raise UsageError(f"{min(values)} needs {offsets}, so choose both or neither.")
        if values == {offsets} and typed == pattern:
            raise UsageError(f"--offsets {typed}:{pattern} names the same array twice.")
        if offsets in variables:
            forms |= {offsets: form} if form else {}
            pairs.setdefault(offsets, []).extend(sorted(values - {offsets}))
    if not (pairs := {offsets: values for offsets, values in pairs.items() if values}):
        raise UsageError("--offsets names no pair of arrays that the job keeps.")
    tied = [name for offsets, values in pairs.items() for name in (offsets, *values)]
    if twice := [name for name in tied if tied.count(name) > 1]:
        raise UsageError(
            f"--offsets names {twice[0]} twice. Offsets into offsets are not supported."
        )
    copied = matching(chosen, choice.copies, "--copy")
    if clash := copied.intersection(tied):
        raise UsageError(f"{min(clash)} is named by --offsets, so it cannot go with --copy.")
    for name in (name for name in tied if not variables[name].shape):
        raise Refusal(f"{name} has no axis, so --offsets cannot point into it.")
    for name in pairs:
        check_positions(variables[name], "offsets")
    rest = [v for v in chosen.arrays if v.shape and v.name not in (*tied, *copied)]
    for offsets, own in pairs.items():
        if offsets not in forms and choice.earlier is None:
            forms[offsets] = _form_of(variables[offsets], variables[own[0]], rest, read)
    return _with_rows(chosen, "a ragged array", pairs, forms, choice)


def _form_of(offsets: Variable, values: Variable, rest: Sequence[Variable], read: Read) -> str:
    """If no form fits, it is taken for the usual one, and the job says what is wrong with it."""
    total, named = values.shape[0], form_by_name(offsets)
    if offsets.shape == (0,):
        return named or ENDS
    forms = forms_by_its_ends(offsets, read, total)
    if STARTS in forms and "sample_dimension" not in offsets.attributes:
        lengths = {variable.shape[0] for variable in rest}
        is_one_each = offsets.shape[0] in lengths or offsets.name.endswith("ends")
        if offsets.shape[0] - 1 in lengths or not is_one_each:
            return STARTS
    if COUNTS in forms and not has_form(offsets, read, total, COUNTS):
        forms.remove(COUNTS)
    if ENDS in forms and COUNTS in forms and not named:
        raise UsageError(
            f"{offsets.name} may hold the end of each row or its length. Say which, as in "
            f"--offsets ends={offsets.name}:{values.name} or counts={offsets.name}:{values.name}."
        )
    forms = [form for form in forms if form != STARTS]
    return str(named) if named in forms else (*forms, INTERVALS if offsets.shape[1:] else STARTS)[0]


def _bind_counts(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    """In CF's contiguous form, an array counts the samples of each feature."""
    pairs: dict[str, list[str]] = {}
    for counts in chosen.arrays if choice.may_follow(_CF_RAGGED) else ():
        if dim := text_attribute(counts, "sample_dimension"):
            near = (v for v in chosen.arrays if parent_of(v.name) == parent_of(counts.name))
            if values := [v.name for v in near if v.shape and base_of(v.dim(0) or "") == dim]:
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
    variables = {variable.name: variable for variable in chosen.variables}
    tied, problem = {name for offsets, own in pairs.items() for name in (offsets, *own)}, None
    # All arrays on the dimension of the values are as ragged as they are.
    for own in pairs.values():
        dims = {variables[name].dim(0) for name in own} - {None}
        own += [v.name for v in chosen.arrays if v.name not in tied and dims & {*v.dims[:1]}]
        for odd in (v for v in chosen.arrays if dims.intersection(v.dims[1:])):
            problem = (
                f"{odd.name} is ragged on another axis than its first. Leave it out with "
                f"--exclude {odd.name}."
            )
    tied.update(*pairs.values())
    left = tied | matching(chosen, choice.copies, "--copy")
    plain = [v for v in chosen.arrays if v.shape and v.name not in left]
    first = variables[next(iter(pairs))]
    has_end = forms.get(first.name, STARTS) == STARTS
    if has_end and not first.shape[0]:
        raise Refusal(f"{first.name} is empty. Even for no rows, offsets begin with 0.")
    length = first.shape[0] - has_end if choice.row_count is None else choice.row_count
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


def _bind_scipy(
    whole: Contents,
    chosen: Contents,
    choice: ArrayChoice,
    read: Read,
    warn: Warn,
) -> Contents | None:
    variables = {variable.name: variable for variable in chosen.arrays}
    if not variables.keys() >= {"data", "format", "shape"} or variables["format"].shape:
        return None
    name, lengths = "a sparse matrix", variables["shape"]
    is_small = len(lengths.shape) == 1 and lengths.shape[0] <= 2 * MAX_PARTS
    if (
        variables["format"].dtype.kind not in "SUO"
        or lengths.dtype.kind not in "iu"
        or not is_small
    ):
        return None
    form, shape = string_text(read("format").item()), read("shape").tolist()
    if form not in ("csr", "csc") or len(shape) != 2:
        problem = (
            f"it is a sparse matrix of the form {form} and the shape {tuple(shape)}. Only CSR and "
            "CSC with two axes can be cut or joined, so save it after .tocsr()."
        )
        return replace(chosen, schema=Schema(name, problem=problem))
    if lacking := {"indices", "indptr"} - variables.keys():
        raise Refusal(f"the sparse matrix lacks {list_text(sorted(lacking))}. Choose all or one.")
    dimensions = ROWS, COLUMNS
    rows, columns = dimensions if form == "csr" else dimensions[::-1]
    matrix = Ragged("the matrix", "indptr", ("data",), rows, "indices", columns)
    check_matrix(matrix, variables)
    schema = Schema(
        name,
        dimensions,
        {own: Dimension(own, n) for own, n in zip(dimensions, shape, strict=True)},
        ragged=[matrix],
        shape_arrays={"shape": dimensions},
        auxiliaries=variables.keys() - {"data"},
    )
    return replace(chosen, schema=schema)


def check_matrix(matrix: Ragged, variables: dict[str, Variable]) -> None:
    assert matrix.keys is not None
    check_positions(variables[matrix.offsets], "offsets")
    check_positions(keys := variables[matrix.keys], "indices")
    if (data := variables[matrix.values[0]]).shape != keys.shape:
        raise Refusal(f"{data.name} has the shape {data.shape}, and {keys.name} {keys.shape}.")


def check_positions(variable: Variable, what: str) -> None:
    inner = ((), (2,)) if what == "offsets" else ((),)
    if variable.dtype.kind not in "iu" or not variable.shape or variable.shape[1:] not in inner:
        raise Refusal(
            f"{variable.name} holds {variable.dtype} in the shape {variable.shape}. As {what}, it "
            "must hold whole numbers on one axis."
        )


RAGGED_ARRAYS, CF_RAGGED = Convention(_bind_offsets), Convention(_bind_counts)
SCIPY_SPARSE = Convention(_bind_scipy)
