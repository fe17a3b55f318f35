"""arraysplit split"""

from typing import TYPE_CHECKING, Any, TypeVar

import click

from arraysplit_cli.cli import options, values
from arraysplit_cli.cli.options import Command, Given, numbers, under
from arraysplit_cli.cli.terminal import Terminal
from arraysplit_cli.cli.values import Parsed

if TYPE_CHECKING:
    from arraysplit_cli.jobs.split.planning import SplitRequest
    from arraysplit_cli.plan.cuts import Rule

T = TypeVar("T")
_RULES = ("sections", "size", "indices", "lengths", "fractions", "max_bytes", "by")
_EXCLUSIVE = (
    ("name", "names"),
    ("task", "scheduler"),
    ("by", "align"),
    ("by", "shape"),
    ("max_bytes", "names"),
    ("max_bytes", "squeeze"),
)
_rule, _cut, _part = under("Rule (exactly one)"), under("Cutting"), under("Parts")

_EXAMPLES = """\b
Examples:
  arraysplit split train.npy -n 8
  arraysplit split set.h5 --fractions 80%,10%,10% --names train,val,test
  arraysplit split scan.zarr -a 0,1 --size 256 --overlap 16 --pad reflect
  arraysplit split climate.nc --by year
  arraysplit split --shape 1000,3 --indices 100,-100"""

_OPTIONS = options.together(
    click.argument("source", required=False, type=options.PATH),
    _rule(
        "-n",
        "--sections",
        type=numbers(1),
        metavar="N",
        help="N parts; the first ones are one longer if need be.",
    ),
    _rule("--size", type=numbers(1), metavar="K", help="K elements each; the last may be shorter."),
    _rule(
        "--indices", type=numbers(empty=True), help="Cut before these: 2,5 gives :2, 2:5 and 5:."
    ),
    _rule("--lengths", type=numbers(), help="These lengths; one -1 takes the rest."),
    _rule(
        "--fractions",
        type=Parsed("list", values.fractions),
        help="Shares that add up to 1: 0.8,0.2 or 80%,20%.",
    ),
    _rule(
        "--max-bytes",
        type=Parsed("size", values.size),
        help="Few parts, none larger on disk than this: 2GB, 500MiB.",
    ),
    _rule(
        "--by",
        type=values.choice("year", "month", "day", "hour"),
        metavar="PERIOD",
        help="year, month, day or hour, by the time coordinate.",
    ),
    options.axis(
        _cut, "A number or a dimension's name. Default: 0, or time under --by. Several cut a grid."
    ),
    _cut("--exact", is_flag=True, help="Refuse --sections or --size that leaves unequal parts."),
    _cut("--no-empty", is_flag=True, help="Refuse a rule that makes empty parts."),
    _cut("--align", is_flag=True, help="Move cuts to chunk edges, so nothing is recompressed."),
    _cut("--squeeze", is_flag=True, help="Drop the cut axis, on which parts have length 1."),
    _cut("--overlap", type=numbers(0), metavar="K", help="Extend parts by K on both sides."),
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
        type=options.PATH,
        metavar="DIR",
        callback=options.no_dash,
        help="Default: <stem>-parts.",
    ),
    _part(
        "--name",
        metavar="TEMPLATE",
        help="Default: {stem}-{index}. Also {total}, {start}, {stop} and {period}.",
    ),
    _part("--names", type=Parsed("list", values.words), help="One name for each part."),
    _part("--checksum", is_flag=True, help="Record hashes, so that verify needs no source."),
    _part("--shape", type=numbers(0, empty=True), help="In place of SOURCE: a dry run on a shape."),
    _part("--dtype", type=Parsed("dtype", values.dtype), help="For --shape. Default: float64."),
    options.writing,
    under("Running")(
        "--task",
        type=Parsed("k/n", values.share),
        help="Do the K-th of N shares, K from 0: for job arrays.",
    ),
)


@click.command("split", cls=Command, epilog=_EXAMPLES, short_help="Cut a file into parts.")
@_OPTIONS
def command(source: str | None, **given: Any) -> None:
    """Cut SOURCE into one file for each sub-array, and write a manifest beside them."""
    if (source is None) == (given["shape"] is None):
        raise click.UsageError("Give a SOURCE or a --shape" + (", not both." if source else "."))
    if source is not None and given["dtype"] is not None:
        raise click.UsageError("--dtype goes with --shape. A source's values are never cast.")
    for first, second in _EXCLUSIVE:
        if given[first] not in (None, False) and given[second] not in (None, False):
            raise click.UsageError(
                f"{options.flag(first)} and {options.flag(second)} exclude each other."
            )
    if given["output"] == "" or "://" in (given["output"] or ""):
        raise click.UsageError("-o must name a local folder. URLs are not supported.")
    observer = Terminal(given["quiet"])
    name, axes = options.exactly_one(given, *_RULES), given["axis"] or (0,)
    if given["exact"] and name not in ("sections", "size"):
        raise click.UsageError("--exact goes with --sections or --size.")
    if len(axes) > 1 and name not in ("sections", "size"):
        raise click.UsageError("A grid is cut by --sections or --size.")

    from arraysplit_cli.cli import report
    from arraysplit_cli.jobs import split

    rules = _rules(name, given, len(axes))
    request = _request(source, axes, given, observer)
    if name == "by":
        result = split.by_period(request, given["by"], given["axis"] and axes[0], observer)
    elif name == "max_bytes":
        result = split.by_bytes(request, given["max_bytes"], observer)
    else:
        result = split.by_rules(request, rules, observer)
    report.show("split", result, given["json"], observer)


def _rules(name: str, given: Given, axes: int) -> "list[Rule]":
    """Return the rule of each axis, or none for the two that have to look at the data."""
    from arraysplit_cli.plan import cuts

    match name:
        case "sections" | "size":
            kind = cuts.Sections if name == "sections" else cuts.Size
            return [kind(number, given["exact"]) for number in _per_axis(name, given[name], axes)]
        case "indices":
            return [cuts.Indices(given[name])]
        case "lengths":
            return [cuts.Lengths(given[name])]
        case "fractions":
            return [cuts.Fractions(given[name])]
    return []


def _request(
    source: str | None, axes: tuple[int | str, ...], given: Given, observer: Terminal
) -> "SplitRequest":
    from arraysplit_cli.cli.settings import padding_of, settings_of
    from arraysplit_cli.jobs.sources import Source
    from arraysplit_cli.jobs.split.planning import Cutting, Naming, SplitRequest

    overlaps = _per_axis("overlap", given["overlap"] or (0,), len(axes))
    padding = padding_of(given["pad"], given)
    cutting = Cutting(axes, overlaps, padding, given["squeeze"], given["align"], given["no_empty"])
    settings = settings_of({**given, "dry_run": given["dry_run"] or source is None})
    if source is None:
        described = Source.of_shape(given["shape"], given["dtype"] or values.dtype("f8"))
    else:
        described = Source.of_file(source, settings.selection, observer.warn)
    naming = Naming(given["output"], given["name"], given["names"])
    return SplitRequest(described, cutting, naming, given["checksum"], settings)


def _per_axis(name: str, listed: tuple[T, ...], count: int) -> tuple[T, ...]:
    if len(listed) not in (1, count):
        raise click.UsageError(
            f"--{name} has {len(listed)} numbers, and --axis has {count}. "
            "For a grid, name its axes, as in --axis 0,1."
        )
    return listed * (count // len(listed))
