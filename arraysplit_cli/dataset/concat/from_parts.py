"""A join with a manifest: checking the parts, and laying them out as their source."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import (
    ArrayChoice,
    left_behind,
    select,
    without_other_members,
)
from arraysplit_cli.conventions.cf.agreement import Agreement
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat import Grid
from arraysplit_cli.dataset.concat.restoring import restored_contents, with_own_attributes
from arraysplit_cli.dataset.files import read_small
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.errors import Refusal, Unreachable, about, count_text, list_text
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Schema
from arraysplit_cli.model.contents import (
    Attributes,
    Contents,
    Variable,
    Warn,
    no_warning,
)
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.model.layout import Values
from arraysplit_cli.room import check_room
from arraysplit_cli.storage import locate

_ROW_BYTES = 12
"""Reading a list of rows and inverting it takes this much memory for each."""
_LIST_THEM = (
    " If a model changed its other axes, add --from {folder}. To join parts of other lengths end "
    "to end, list them in the manifest's place."
)


Inspect = Callable[[int, Contents, dict[str, Variable]], None]
"""It is given a part's number, the part, and what that has for each array. It may refuse."""


def scan(
    parts: Parts,
    wanted: Sequence[Variable],
    inspect: Inspect = lambda number, contents, found: None,
    problems: dict[int, str] | None = None,
    listed: Container[int] | None = None,
) -> Grid:
    """Describe the parts that are there, or only those that are `listed`. With `problems`, a bad
    part is noted in that, and counts as missing."""
    by_home: dict[int | None, list[Variable]] = {None: []}
    for variable in wanted:
        for home in parts.manifest.partition.homes(variable.name) or (None,):
            by_home.setdefault(home, []).append(variable)
    grid = Grid([v.name for v in by_home[None]])
    advice = _LIST_THEM.format(folder=parts.folder or ".") if problems is None else ""
    paths = parts.paths() if listed is None else map(parts.path_of, range(len(parts)))
    for number, path in enumerate(paths):
        format, found = None, dict[str, Variable]()
        try:
            if (listed is None or number in listed) and locate(path).kind():
                contents, own = parts.describe(
                    number, by_home[None] + by_home.get(number, []), advice
                )
                inspect(number, contents, own)
                format, found = contents.format, own
        except Refusal as refusal:
            if problems is None or isinstance(refusal, Unreachable):
                raise
            problems[number] = str(refusal)
        grid.add(path, format, found)
    return grid


def as_they_lie(parts: Parts, grid: Grid) -> Dataset:
    """Return the arrays of the parts, with nothing restored."""
    arrays = tuple(variable for variable in parts.variables if variable.has_values)
    return grid.concat(replace(parts.manifest.original, variables=arrays), parts.manifest.partition)


def original_of(parts: Parts, choice: ArrayChoice, warn: Warn) -> Contents:
    """Return the chosen arrays of what was split, and warn of what the split lost."""
    manifest, partition = parts.manifest, parts.manifest.partition
    if (declared := manifest.convention) is None:
        return select(parts.original, choice)
    from arraysplit_cli.conventions.registry import bound
    from arraysplit_cli.dataset.cut import dropped_pairs_text

    def read(name: str) -> Values:
        paths = [parts.path_of(number) for number in range(len(parts))]
        first = next((path for path in paths if locate(path).kind()), paths[0])
        return read_small(first, manifest.parts_format, name)

    if declared.dropped_pairs and not manifest.sidecar.arrays:  # Release 0.2 kept none.
        warn(dropped_pairs_text(declared.dropped_pairs, "were"))
    choice = _as_declared(parts, choice)
    if declared.members and parts.original.is_checkpoint:  # They get their axes back.
        choice = choice._replace(needs=())
    choice = choice._replace(
        may_lack_members=True, earlier=declared._asdict(), row_count=partition.cuts[0].length
    )
    contents = bound(parts.original, choice, read, warn)
    if not (schema := contents.schema):
        whole = bound(parts.original, choice._replace(datasets=(), excludes=()), read, no_warning)
        _check_end_to_end(parts, contents, whole.schema)
        return contents
    if present := set(schema.members):  # They lie in the order in which they were dealt out.
        schema = schema._replace(members=[name for name in declared.members if name in present])
        return replace(contents, schema=schema)
    dimensions = dict(schema.resized(declared.lengths).dimensions)
    for number, cut in enumerate(partition.cuts):
        if dimension := dimensions.get(str(cut.name)):  # What was copied has no binding.
            each = dimension.bindings.items()
            bindings = {name: own for name, own in each if partition.axes[name][number] is not None}
            dimensions[str(cut.name)] = dimension._replace(bindings=bindings)
    return replace(contents, schema=schema._replace(dimensions=dimensions))


def _check_end_to_end(parts: Parts, chosen: Contents, schema: Schema) -> None:
    """Taken by itself, an array of a ragged one is its pieces end to end, which may be wrong."""
    manifest, names = parts.manifest, {variable.name for variable in chosen.arrays}
    names &= manifest.partition.own.keys() - manifest.sidecar.names.keys()
    for ragged in schema.ragged:
        is_by_rows = {cut.name for cut in manifest.partition.cuts} == {ragged.rows}
        others = () if is_by_rows and not parts.is_dealt else ragged.entries
        if wrong := names & {ragged.offsets, *others}:
            raise Refusal(
                f"{min(wrong)} cannot be joined without the rest of {ragged.label}. Join the parts "
                "first, and take it from that file."
            )


def _as_declared(parts: Parts, choice: ArrayChoice) -> ArrayChoice:
    earlier = parts.manifest.recipe.choice
    return choice._replace(offsets=earlier.offsets, members=earlier.members)


def join_parts(parts: Parts, recipe: Recipe, warn: Warn) -> Dataset:
    choice, joining = recipe.choice, recipe.joining or Joining()
    with about(parts.path):
        original = original_of(parts, choice, warn)
    dataset = _in_their_grid(parts, original, recipe, warn)
    if parts.manifest.sidecar.files:
        from arraysplit_cli.dataset.concat.from_sidecar import with_sidecar

        dataset = _with_true_attachments(with_sidecar(dataset, parts, choice), parts, joining)
    if joining.blend or joining.trim:
        from arraysplit_cli.dataset.blending import with_overlaps

        dataset = with_overlaps(dataset, joining)
    dataset = _with_source_packing(dataset)
    if parts.manifest.partition.own or _deals_whole_arrays(parts, original):
        from arraysplit_cli.dataset.scalars import with_whole_scalars

        dataset = with_whole_scalars(dataset)
    # Members have their names, and need no order.
    return dataset if original.schema.members else in_order(dataset, parts, joining)


def _in_their_grid(parts: Parts, original: Contents, recipe: Recipe, warn: Warn) -> Dataset:
    """Check each part, and return what they hold together, with the metadata of their source."""
    choice, joining, stored = recipe.choice, recipe.joining or Joining(), parts.manifest.stored
    # Parts may lack what has no values, and then the manifest alone brings it back.
    sidecar = parts.manifest.sidecar
    held = stored.keys() | sidecar.names.keys()
    kept = tuple(v for v in original.variables if v.name in held or not v.has_values)
    if not (original := replace(original, variables=kept)).arrays:
        raise Refusal(f"{parts.path}: the parts hold none of the chosen arrays.")
    agreements, known = defaultdict[str, Agreement](Agreement), {a.name for a in stored.values()}
    first: list[Contents] = []
    seen, groups, linking = dict[str, Variable](), dict[str, Attributes](), list[Contents]()
    depends, are_whole = [parts.path], _deals_whole_arrays(parts, original)

    def inspect(number: int, contents: Contents, found: dict[str, Variable]) -> None:
        path = parts.path_of(number)
        _check_unjoined(path, set(contents.arrays).difference(found.values()), known, choice, warn)
        if not joining.fills_chunks and (loss := parts.lost_chunks(number, contents)):
            raise Refusal(f"{loss} If it was rewritten in place, use --allow-missing-chunks.")
        for name, variable in found.items():
            agreements[name].add(path, variable)
            seen.setdefault(name, variable)
        if are_whole or not first:
            groups.update({g: own for g, own in contents.groups.items() if g not in groups})
        if are_whole and first and contents.extras:
            linking.append(replace(contents, variables=()))
        first[:] = first or [contents]
        depends.extend(contents.depends)

    wanted = [variable for variable in kept if variable.name in stored]
    if (
        joining.trusts_parts
        and not (parts.manifest.convention or are_whole)
        and (model := parts.first_with_values()) is not None
    ):
        parts.check_links()
        grid = scan(parts, wanted, inspect, listed={model})
        grid.cells = [grid.cells[model]] * len(parts)
    else:
        grid = scan(parts, wanted, inspect)
    _check_missing(parts, grid, original, joining, warn)
    check_gaps(parts, original, joining)
    lender = without_other_members(replace(first[0], groups=groups), choice)
    contents = restored_contents(original, parts, lender, seen)
    if parts.manifest.convention:
        contents = with_own_attributes(contents, original, lender)
    if are_whole and contents.template and not sidecar.skeleton:
        from arraysplit_cli.dataset.concat.member_files import beyond_template, with_links_of

        contents = beyond_template(contents, first[0])
        for part in linking:  # Release 0.2 kept no skeleton.
            contents = with_links_of(contents, part, {})
    if not choice.is_everything:
        whole = parts.manifest.original
        whole = replace(whole, variables=tuple(v for v in whole.variables if v.name in held))
        contents = replace(contents, unread=left_behind(whole, contents))
    depends += parts.present_beside()
    return replace(
        grid.concat(contents, parts.manifest.partition),
        paths=[parts.path],
        recipe=recipe._replace(choice=_as_declared(parts, choice)),
        depends=depends,
        parts=parts,
    )


def _deals_whole_arrays(parts: Parts, original: Contents) -> bool:
    return bool(original.schema.members) or parts.manifest.partition.is_by_variable


def _with_true_attachments(dataset: Dataset, parts: Parts, joining: Joining) -> Dataset:
    from arraysplit_cli.dataset.attachments import still_true

    manifest = parts.manifest
    dtypes = {variable.name: dtype_text(variable.dtype) for variable in manifest.original.arrays}
    is_changed = (
        (parts.is_dealt and not joining.unshuffles)
        or any(len(cut.owned) - cut.skipped < cut.length for cut in manifest.partition.cuts)
        or any(dtype_text(v.dtype) != dtypes[v.name] for v in dataset.contents.arrays)
    )
    return replace(dataset, contents=still_true(dataset.contents, is_changed))


def _with_source_packing(dataset: Dataset) -> Dataset:
    """Values that the split unpacked are packed again, unless they would only be unpacked anew."""
    recipe, contents = dataset.recipe, dataset.contents
    if not any(variable.packed for variable in contents.variables):
        return dataset
    if recipe.subset.unpack:
        return dataset.with_variables(replace(v, packed=None) for v in contents.variables)
    if recipe.choice.is_bare and recipe.subset.unpack is None:
        return dataset
    from arraysplit_cli.dataset.unpacking import packed_again

    return packed_again(dataset).as_opened()


def _check_missing(
    parts: Parts, grid: Grid, original: Contents, joining: Joining, warn: Warn
) -> None:
    if missing := [path for path, cell in zip(grid.paths, grid.cells, strict=True) if not cell]:
        fact = (
            f"{count_text(len(missing), 'part')} of {len(parts):,} missing: {list_text(missing, 4)}"
        )
        are_any = any(grid.cells)
        if _deals_whole_arrays(parts, original) or not _can_fill(original):
            raise Refusal(f"{parts.path}: {fact}. To join the others, list them.")
        if not (joining.fills_parts and are_any):
            way_out = " Use --fill-missing VALUE to join anyway." if are_any else ""
            raise Refusal(f"{parts.path}: {fact}.{way_out}")
        warn(f"{fact}; filled in.")


def _can_fill(original: Contents) -> bool:
    """No one value can stand for ragged rows, for categories or for the cells of a table."""
    schema = original.schema
    return not (schema.ragged or schema.categories or formats.FORMATS[original.format].is_table)


def check_gaps(parts: Parts, original: Contents, joining: Joining) -> None:
    can_fill = _can_fill(original)
    for cut in parts.manifest.partition.cuts:
        if cut.skipped and not (can_fill and joining.fills_parts):
            why = "--only left some out" if cut.only else "--stride was larger than --size"
            way_out = " To fill the gaps, use join --fill-missing VALUE." if can_fill else ""
            raise Refusal(
                f"{parts.path}: the parts lack {cut.skipped:,} indices, as {why}. To join them end "
                f"to end, list them and give --axis.{way_out}"
            )


def _check_unjoined(
    part: str, arrays: set[Variable], known: set[str], choice: ArrayChoice, warn: Warn
) -> None:
    """Refuse, or warn of, those arrays of a part that the join would leave out."""
    # Version 0.1 copied a link into each part, and its manifest omits what lies behind it.
    if linked := sorted(v.name for v in arrays if v.is_linked and v.name not in known):
        warn(
            f"the manifest does not know {list_text(linked)}, which the parts only link to. "
            "That is not joined, and an HDF5 output keeps the links of the first part."
        )
    added = sorted({variable.name for variable in arrays}.difference(linked))
    if added and choice.is_everything:
        raise Refusal(
            f"{part} has gained {list_text(added)}, which the manifest does not know. "
            "List the parts in its place to join that too, or choose arrays with --dataset."
        )
    if gained := [name for name in added if name not in known]:
        warn(f"the manifest does not know {list_text(gained)}, which the join leaves out.")


def in_order(dataset: Dataset, parts: Parts, joining: Joining) -> Dataset:
    """Return the arrays without what no part owns, and perhaps with their rows put back."""
    partition, listed = dataset.grid or parts.manifest.partition, parts.manifest.recipe.rows
    for number, cut in enumerate(partition.cuts):
        if len(cut.owned) < cut.length and partition.own and dataset.contents.is_checkpoint:
            from arraysplit_cli.dataset.checkpoints import each_cropped

            dataset = each_cropped(dataset, partition, number)
        elif len(cut.owned) < cut.length:
            dataset = dataset.cropped(partition.dimension(number), cut.owned)
    if listed and listed.is_dealt and joining.unshuffles:
        file, dimension = listed.files[-1], partition.dimension(0)
        if not locate(path := os.path.join(parts.folder, file.path)).kind():
            raise Refusal(
                f"{path} is missing, and only it knows the order of the rows. To join them "
                "as they lie, list the parts."
            )
        nbytes = dimension.length * _ROW_BYTES
        check_room(f"the order of {dimension.length:,} rows", nbytes, nbytes)
        dataset = dataset.take(dimension, parts.rows(file).sorting())
    if orders := parts.manifest.recipe.for_readers:
        from arraysplit_cli.dataset.transpose import transposed, undoing

        # A prediction that has other axes than its part keeps its own order.
        alike = {
            name: order
            for name, order in orders.items()
            if name in dataset.variables
            and len(dataset.variables[name].shape) == len(order)
            and partition.axes[name] == parts.manifest.partition.axes[name]
        }
        dataset = transposed(dataset, undoing(alike))
    return dataset.as_opened()
