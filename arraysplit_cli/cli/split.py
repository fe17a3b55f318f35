"""arraysplit split"""

import re
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from arraysplit_cli.cli import completion, options, values
from arraysplit_cli.cli.completion import offering
from arraysplit_cli.cli.help import Command
from arraysplit_cli.cli.options import Given, numbers, under
from arraysplit_cli.cli.terminal import Terminal
from arraysplit_cli.cli.values import Parsed
from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage import locate

if TYPE_CHECKING:
    from arraysplit_cli.commands.split.split_options import Rules, SplitOptions
    from arraysplit_cli.dataset import Dataset

T = TypeVar("T")
_RULES = ("sections", "size", "indices", "lengths", "fractions", "max_bytes", "by")
_PERIODS = ("decade", "year", "season", "month", "week", "day", "hour")
_EXCLUSIVE = (
    ("task", "scheduler"),
    ("together", "concat"),
    *(("stride", other) for other in ("overlap", "align")),
    *(("by", other) for other in ("align", "stratify", "group_by")),
    *(("max_bytes", other) for other in ("names", "only", "squeeze", "group_by")),
    *(("group_by", other) for other in ("exact", "align", "drop_last")),
)
_rule, _cut, _part = (
    partial(under("Rule (exactly one)"), **options.ONCE),
    under("Cutting"),
    under("Parts"),
)
_rows, _several = under("Which rows go where"), under("Several sources (default: each by itself)")

_labels = partial(
    _rows,
    type=options.PATH,
    metavar="LABELS",
    shell_complete=offering(completion.labels),
    **options.ONCE,
)

_COMMON = """--sections --size --fractions --max-bytes --by --axis --shuffle --stratify --concat
--select --output --names --format --dry-run --force --resume"""
_EXAMPLES = {
    "Make eight parts.": "readings.npy -n 8",
    "Make a training set and a test set, each with its share of each label.": (
        "shapes.h5 --fractions 80%,20% --shuffle --stratify labels"
    ),
    "Make a file for each year.": "climate.nc --by year",
    "Turn monthly downloads into yearly files for a region.": (
        "monthly/*.nc --concat --unpack --select lat=0..60 --by year -o years"
    ),
    "Turn many shards into two.": "shards/*.npy --concat --sort -n 2 -o two",
    "Give two files the same rows.": "X.npy y.npy --together --shuffle --size 100 -o batches",
    "Cut a table with its array, and keep each patient in one part.": (
        "X.npy patients.csv --together --fractions 80%,20% --group-by patient -o sets"
    ),
    "Cut windows out of a file that has no header.": (
        "tokens.bin --dtype uint16 --size 64 --overlap 0:1 --drop-last"
    ),
    "Make tiles of one shape, with a margin.": (
        "volume.zarr -a y,x --size 24 --overlap 4 --pad reflect"
    ),
    "Make windows that overlap by a quarter.": (
        "volume.zarr -a y,x --size 16 --stride 12 -o windows"
    ),
    "Tile every level of an OME-Zarr pyramid.": "slide.ome.zarr -a y,x --size 32",
    "Make the shards of a checkpoint, with their index.": "model.safetensors --max-bytes 5kB",
    "Go from a bucket to a bucket.": "s3://lab/climate.zarr --by year -o s3://results/years",
    "Try a rule without a file.": "--shape 1000,3 --indices 100,-100",
}

_OPTIONS = options.together(
    options.paths(metavar="[SOURCE]..."),
    _rule(
        "-n",
        "--sections",
        type=numbers(1),
        metavar="N",
        help="Make N parts, as numpy.array_split does.",
    ),
    _rule(
        "--size",
        type=numbers(1),
        metavar="K",
        help="Make parts of length K. The last may be shorter.",
    ),
    _rule(
        "--indices", type=numbers(empty=True), help="Cut before these: 2,5 gives :2, 2:5 and 5:."
    ),
    _rule("--lengths", type=numbers(), help="Make parts of these lengths. One -1 takes the rest."),
    _rule(
        "--fractions",
        type=Parsed("list", values.fractions),
        help="Make parts with these shares: 0.8,0.2 or 80%,20%.",
    ),
    _rule(
        "--max-bytes",
        type=Parsed("size", values.size),
        help="Make parts of at most this size on disk, such as 2GB.",
    ),
    _rule(
        "--by",
        type=options.PATH,
        metavar="PERIOD|LABELS",
        shell_complete=offering(lambda context: (*_PERIODS, "variable"), completion.labels),
        help=f"Make a part for each label, variable, {', '.join(_PERIODS[:-1])} or {_PERIODS[-1]}.",
    ),
    _rows("--shuffle", is_flag=True, help="Deal the rows out in a random order."),
    _rows("--seed", type=Parsed("n", values.seed), help="Seed the shuffle. Default: 0."),
    _labels("--stratify", help="Give each part its share of each label."),
    _labels("--group-by", help="Keep the rows of one label in one part."),
    options.axis(
        _cut,
        "Cut this axis, by number or name. Several make a grid. Default: 0, or time for a period.",
    ),
    _cut("--exact", is_flag=True, help="Refuse --sections or --size that leaves unequal parts."),
    _cut("--no-empty", is_flag=True, help="Refuse a rule that makes empty parts."),
    _cut("--align", is_flag=True, help="Move cuts to chunk edges, so nothing is recompressed."),
    _cut("--squeeze", is_flag=True, help="Drop the cut axis, on which parts have length 1."),
    _cut("--drop-last", is_flag=True, help="Leave out short parts, so that all are equal."),
    _cut(
        "--stride",
        type=numbers(1),
        metavar="K",
        **options.ONCE,
        help="Begin a part of --size at every K, until one reaches the end.",
    ),
    _cut(
        "--overlap",
        type=Parsed("k", values.overlaps),
        **options.ONCE,
        help="Extend parts by K on both sides, or by BEFORE:AFTER.",
    ),
    options.subset,
    _several("--together", is_flag=True, help="Give several sources the same rows and cuts."),
    _several("--concat", is_flag=True, help="Cut several sources as one, joined on the --axis."),
    options.sort(_several),
    options.check(_several),
    options.files_from(_several),
    options.coordinates(_several),
    under("Padding")(
        "--pad",
        type=options.PAD_MODES,
        metavar="MODE",
        help="Give all parts one shape, by any mode of 'arraysplit pad'.",
    ),
    options.pad_details,
    _part(
        "-o",
        "--output",
        type=options.WRITTEN_PATH,
        metavar="DIR",
        callback=options.no_dash,
        help="Write into this folder. Default: <stem>-parts.",
    ),
    _part(
        "--name",
        metavar="TEMPLATE",
        help="Name the parts so. Default: {stem}-{index}. The other fields are {total}, {start}, "
        "{stop}, {period}, {value} and {name}.",
    ),
    _part(
        "--names",
        type=Parsed("list", values.words),
        **options.ONCE,
        help="Name each part, as in train,val,test.",
    ),
    _part(
        "--only",
        type=Parsed("list", values.words),
        **options.ONCE,
        help="Write only these parts, by name or by the number in that.",
    ),
    _part("--checksum", is_flag=True, help="Record hashes, so that verify needs no source."),
    options.arrays,
    options.bindings(),
    options.writing,
    under("Running")(
        "--task",
        type=Parsed("k/n", values.share),
        help="Do share K of N in a job array. K counts from 0.",
    ),
)


@click.command(
    "split",
    cls=Command,
    short_help="Cut files into parts: shards, training sets, years or tiles.",
    common=_COMMON,
    examples=_EXAMPLES,
)
@_OPTIONS
def command(paths: tuple[str, ...], **given: Any) -> None:
    """Cut each SOURCE into parts, and write a manifest beside them for join and verify.

    SOURCE is a file, a URL, or the folder of an earlier split. LABELS is an array of the source,
    a .npy file, text with one label on each line, or TABLE:COLUMN of a CSV or Parquet table.
    Under --together, such a table is cut with the arrays, and LABELS may name its columns.
    With no --axis, the tensors of safetensors are dealt out whole, as shards with an index.
    """
    has_sources = bool(paths or given["files_from"])
    if not has_sources and given["shape"] is None:
        raise click.UsageError("Give a SOURCE or a --shape.")
    _check_options(given, has_sources)
    _check_strays(paths)
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.commands.split import split

    groups: list[list[list[str] | Dataset]]
    if has_sources:
        groups = _groups(paths, given)
    else:
        groups = [[_of_shape(given)]]
        given |= {"dry_run": True, "shape": None, "dtype": None}
    is_many = sum(map(len, groups)) > 1
    reports = split(groups, _split_options(given, is_many), observer)
    # The form of the JSON must not depend on how many lines a list happens to have.
    if is_many or given["together"] or (given["files_from"] and not given["concat"]):
        report.show_splits(reports, given["json"], observer)
    else:
        report.show("split", next(reports), given["json"], observer)


def _check_options(given: Given, has_sources: bool) -> None:
    options.exclude_each_other(given, *_EXCLUSIVE)
    if given["name"] and given["names"] and "{name" not in given["name"]:
        raise click.UsageError("--name and --names exclude each other, unless it has {name}.")
    if given["only"] == ():
        raise click.UsageError("--only needs a part's name or number.")
    if given["output"] == "":
        raise click.UsageError("-o must name a folder.")
    name, is_grid = options.exactly_one(given, *_RULES), len(given["axis"] or ()) > 1
    if given["exact"] and name not in ("sections", "size"):
        raise click.UsageError("--exact goes with --sections or --size.")
    if given["stride"] and name != "size":
        raise click.UsageError(f"--stride goes with --size, and not with {options.flag(name)}.")
    if is_grid and name not in ("sections", "size"):
        raise click.UsageError(
            f"A grid is cut by --sections or --size, and not by {options.flag(name)}."
        )
    if given["drop_last"] and name not in ("sections", "size"):
        raise click.UsageError("--drop-last goes with --sections or --size.")
    if name == "sections":
        options.exclude_each_other(given, ("drop_last", "align"), why=", under --sections")
    if given["use_bounds"] and not (_period(given) or given["select"]):
        raise click.UsageError("--use-bounds goes with --select, or with --by and a period.")
    if not given["concat"] and any(given[n] for n in options.OF_LISTED_FILES):
        raise click.UsageError(
            "--by-coords, --duplicates, --tolerance and --attributes go with --concat."
        )
    if given["seed"] is not None and not given["shuffle"]:
        raise click.UsageError("--seed goes with --shuffle.")
    dealing = [option for option in ("shuffle", "stratify", "group_by") if given[option]]
    if _period(given):
        if not has_sources:
            raise click.UsageError("--by and --shape exclude each other.")
        options.exclude_each_other(given, ("by", "shuffle"), why=", if it names a period")
    elif name == "by":
        dealing.append("by")
    if dealing and is_grid:
        raise click.UsageError(f"{options.flag(dealing[0])} deals out one --axis, and no grid.")
    for option in dealing:
        why = ", as rows that are dealt out have no neighbours"
        pairs = ((option, other) for other in ("overlap", "stride", "pad"))
        options.exclude_each_other(given, *pairs, why=why)
    if "" in (given[option] for option in ("by", "stratify", "group_by", "take")):
        raise click.UsageError("--by, --stratify, --group-by and --take need a name.")


def _check_strays(paths: tuple[str, ...]) -> None:
    """A list that was typed with spaces leaves its other items among the sources."""
    for path in paths if len(paths) > 1 else ():
        if re.fullmatch(r"[\d.]+%?,?|\w+=[-\d.:,]+", path) and not locate(path).kind():
            raise Refusal(
                f"there is no file {path}. If it belongs to an option's list, write that with "
                "commas and no spaces."
            )


def _period(given: Given) -> str | None:
    return typed if (typed := (given["by"] or "").lower()) in _PERIODS else None


def _groups(paths: tuple[str, ...], given: Given) -> "list[list[list[str] | Dataset]]":
    """Return the groups of sources that get the same cuts. A source is the files that make it."""
    from arraysplit_cli.cli.settings import paths_of

    listed = paths_of(paths, given)
    if given["sort"]:
        from arraysplit_cli.partition.names import by_number

        listed.sort(key=by_number)
    if given["concat"]:
        return [[listed]]
    return [[[path] for path in listed]] if given["together"] else [[[path]] for path in listed]


def _of_shape(given: Given) -> "Dataset":
    from arraysplit_cli.dataset import Dataset
    from arraysplit_cli.model.contents import Contents, Variable
    from arraysplit_cli.model.layout import Layout

    if -1 in given["shape"]:
        raise click.UsageError("A --shape with -1 needs a raw SOURCE, whose size tells the length.")
    layout = Layout(given["dtype"] or values.dtype("f8"), flat=True)
    return Dataset.of_file("", Contents("npy", (Variable("", given["shape"], layout),)))


def _split_options(given: Given, is_many: bool) -> "SplitOptions":
    from arraysplit_cli.cli.settings import padding_of, settings_of
    from arraysplit_cli.commands.split.split_options import (
        Cutting,
        Naming,
        RowOptions,
        SplitOptions,
    )

    axes = given["axis"] or ()
    overlaps = _per_axis("overlap", given["overlap"] or ((0, 0),), len(axes) or 1)
    flags = {name: given[name] for name in ("squeeze", "align", "no_empty", "drop_last")}
    strides = _per_axis("stride", given["stride"], len(axes) or 1) if given["stride"] else ()
    cutting = Cutting(axes, overlaps, padding_of(given["pad"], given), **flags, strides=strides)
    seed = (given["seed"] or 0) if given["shuffle"] else None
    template = given["name"] or ("{stem}-{name}" if is_many and given["names"] else None)
    return SplitOptions(
        _rules(given, len(axes) or 1),
        cutting,
        RowOptions(seed, given["stratify"], given["group_by"]),
        Naming(given["output"], template, given["names"], only=given["only"] or ()),
        given["checksum"],
        settings_of(given, _typed_name(given)),
    )


def _typed_name(given: Given) -> str:
    """Return what the names of the parts end in, as far as it was typed."""
    template: str = given["name"] or "{name}"
    return given["names"][0] if given["names"] and template.endswith("{name}") else template


def _rules(given: Given, axes: int) -> "Rules":
    from arraysplit_cli.commands.split.split_options import Rules
    from arraysplit_cli.partition import cuts

    match name := options.exactly_one(given, *_RULES):
        case "sections" | "size":
            kind = cuts.Sections if name == "sections" else cuts.Size
            return Rules([kind(n, given["exact"]) for n in _per_axis(name, given[name], axes)])
        case "indices":
            return Rules([cuts.Indices(given[name])])
        case "lengths":
            return Rules([cuts.Lengths(given[name])])
        case "fractions":
            return Rules([cuts.Fractions(given[name])])
        case "max_bytes":
            return Rules(max_bytes=given[name])
    if period := _period(given):
        return Rules(period=period, needs_bounds=bool(given["use_bounds"]))
    return Rules(labels=given[name])


def _per_axis(name: str, listed: tuple[T, ...], count: int) -> tuple[T, ...]:
    if len(listed) not in (1, count):
        raise click.UsageError(
            f"--{name} has {len(listed)} numbers, and --axis has {count}. "
            "For a grid, name its axes, as in --axis 0,1."
        )
    return listed * (count // len(listed))
