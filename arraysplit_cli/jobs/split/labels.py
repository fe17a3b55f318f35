"""The labels by which a split deals out its rows, and the values that name its parts."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from arraysplit_cli.conventions.cf.coordinates import coordinate_of
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.engine.memory import check_room
from arraysplit_cli.errors import Refusal, UsageError, suggestion
from arraysplit_cli.jobs import lists
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.partition import Dimension
from arraysplit_cli.partition.cuts import MAX_PARTS
from arraysplit_cli.partition.row_order import Labels, RowOrder
from arraysplit_cli.storage import locate

if TYPE_CHECKING:
    from arraysplit_cli.jobs.parts import Assembly

_ORDER_BYTES, _LABELLED_BYTES, _GROUP_BYTES = 4, 20, 120
"""Planning takes so much memory for each row, without and with labels, and for each group."""


class Labelled(NamedTuple):
    """A source in which labels may be found."""

    source: Source
    dimension: Dimension
    open_array: Callable[[str], Source]
    """It opens an array that the job leaves out, and raises UsageError if there is none."""
    assembly: "Assembly | None"


def dealing_for(
    sources: Sequence[Labelled],
    seed: int | None,
    names: dict[str, str | None],
    resources: Resources,
    warn: Warn,
) -> RowOrder:
    """`names` has what was typed for --stratify, --group-by and --by, by the option."""
    length = sources[0].dimension.length
    what, each = f"the order of {length:,} rows", _LABELLED_BYTES
    check_room(what, length * (each if any(names.values()) else _ORDER_BYTES), resources)
    strata, groups, by = (name and _labels(name, key, sources) for key, name in names.items())
    for option, labels in (("--stratify", strata), ("--group-by", groups)):
        if labels and len(labels.values) == length > 1:
            fact = f"each row has a label of its own in {names[option]}, so {option} does nothing"
            if all(isinstance(label, str) and " " in label for label in labels.values):
                raise Refusal(
                    f"{fact}. It looks like a table, so save its column of labels by itself."
                )
            warn(f"{fact}.")
    if groups:
        check_room(what, length * each + len(groups.values) * _GROUP_BYTES, resources)
    if by and not length:
        raise Refusal(f"{sources[0].source.label} has no rows, so --by would make no part.")
    if by and len(by.values) > MAX_PARTS:
        raise Refusal(
            f"--by {names['--by']} has {len(by.values):,} distinct values, and a split makes "
            f"at most {MAX_PARTS:,} parts. To keep each value within one part, use --group-by "
            "with a rule such as --sections."
        )
    return RowOrder(seed, strata or None, groups or None, by or None)


def _labels(name: str, option: str, sources: Sequence[Labelled]) -> Labels:
    """Return the labels of the rows that are split. Given labels go with the source's own rows."""
    source, dimension, *_ = sources[0]
    labels, rows = _found(name, option, sources), source.picks_on(dimension)
    whole = (source.whole or source).contents
    if whole.ties:
        length = whole.ties.lengths[str(dimension.name)]
    else:
        pairs = zip(whole.variables, dimension.axes, strict=True)
        length = max(v.shape[axis] for v, axis in pairs if axis is not None and v.has_values)
    if len(labels.codes) in (length, dimension.length):
        rows = rows if len(labels.codes) == length else None
        if (row := labels.first_unlabelled(rows)) is not None:
            raise Refusal(
                f"{option} {name} has no value in row {row:,}, or NaN. Give such rows a label of "
                "their own, or leave them out with --select or --take."
            )
        return labels if rows is None else labels.picked(rows)
    hint = (
        " If its first line is a heading, remove that." if len(labels.codes) == length + 1 else ""
    )
    raise Refusal(
        f"{option} {name} has {len(labels.codes):,} labels, and {source.label} has {length:,} "
        f"rows.{hint}"
    )


def _found(name: str, option: str, sources: Sequence[Labelled]) -> Labels:
    """An array of a source wins over a file of the same name."""
    path, known = name.strip("/"), []
    for source, _, open_array, _ in sources if path else ():
        holder = source.whole or source
        path = next((v.name for v in holder.contents.arrays if path in v.aliases), path)
        try:
            is_there = path in holder.variables or path in holder.contents.groups
            holder = holder if is_there else open_array(path)
        except UsageError:
            known += [v.name.removesuffix("/codes") for v in holder.contents.arrays if v.name]
        if holder.contents.ties:
            from arraysplit_cli.jobs.tied.labels import column_labels

            if labels := column_labels(holder, path, sources[0].dimension):
                return labels
        if path in holder.variables and holder.variables[path].has_values:
            return lists.labels_in_array(holder, holder.variables[path], f"{source.label}: {path}")
    if not locate(name).kind():
        periods = ["year", "month", "day", "hour", "decade", "season", "week"]
        nor = "period, array or file" if option == "--by" else "array of the source, and no file"
        close = suggestion(path, known + periods if option == "--by" else known)
        raise UsageError(f"{option} {name} is no {nor}.{close}")
    for assembly in filter(None, (each.assembly for each in sources)):
        assembly.check_list(name)
    return lists.labels_in_file(name)


def first_coordinates(source: Source, dimension: Dimension, starts: Sequence[int]) -> list[Any]:
    """Return the coordinate of a dimension at these indices, with times as dates."""
    from arraysplit_cli.jobs.coordinates import shown, values_at

    coordinate = coordinate_of(source.contents, dimension.axes)
    if source.contents.ties:
        from arraysplit_cli.jobs.tied.labels import coordinate_in

        source, coordinate = coordinate_in(source, dimension) or (source, None)
    if coordinate is None or max(starts) >= coordinate.shape[0]:
        raise UsageError(
            "{value} needs --by, or a coordinate on the cut axis with a value in every part. "
            "Use {index} or {start}."
        )
    return [shown(coordinate, value, "") for value in values_at(source, coordinate, starts)]
