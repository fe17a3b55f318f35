"""arraysplit split"""

from typing import Any

import click

from arraysplit_cli.cli import completion, options, values
from arraysplit_cli.cli.command import Command, Option
from arraysplit_cli.cli.completion import offering
from arraysplit_cli.cli.terminal import Terminal
from arraysplit_cli.cli.values import at_least
from arraysplit_cli.model.selections import PERIODS

_COMMON = """--sections --size --fractions --max-bytes --by --axis --overlap --shuffle --stratify
--group-by --together --concat --select --output --names --dry-run --resume"""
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

_COUNTS = at_least(1, values.integers)


def _rule(usage: str, help: str, type: Any, **settings: Any) -> Option:
    return Option(usage, help, type, once=True, **settings)


def _labels(usage: str, help: str, excludes: str = "") -> Option:
    names = offering(completion.labels)
    return Option(usage, help, options.PATH, once=True, excludes=excludes, shell_complete=names)


_SECTIONS = {
    "Rule (exactly one)": [
        _rule("-n, --sections N", "Make N parts, as numpy.array_split does.", _COUNTS),
        _rule("--size K", "Make parts of length K. The last may be shorter.", _COUNTS),
        _rule("--indices LIST", "Cut before these: 2,5 gives :2, 2:5 and 5:.", values.any_integers),
        _rule(
            "--lengths LIST", "Make parts of these lengths. One -1 takes the rest.", values.integers
        ),
        _rule(
            "--fractions LIST",
            "Make parts with these shares: 0.8,0.2 or 80%,20%.",
            values.fractions,
        ),
        _rule(
            "--max-bytes SIZE",
            "Make parts of at most this size on disk, such as 2GB.",
            values.size,
            excludes="--names --only --squeeze --group-by",
        ),
        _rule(
            "--by PERIOD|LABELS",
            f"Make a part for each label, variable, {', '.join(PERIODS[:-1])} or {PERIODS[-1]}.",
            options.PATH,
            excludes="--align --stratify --group-by",
            shell_complete=offering(*PERIODS, "variable", completion.labels),
        ),
    ],
    "Which rows go where": [
        Option("--shuffle", "Deal the rows out in a random order."),
        options.SEED,
        _labels("--stratify LABELS", "Give each part its share of each label."),
        _labels(
            "--group-by LABELS",
            "Keep the rows of one label in one part.",
            excludes="--exact --align --drop-last",
        ),
    ],
    "Cutting": [
        options.axis(
            "Cut this axis, by number or name. Several make a grid. Default: 0, or time for a "
            "period."
        ),
        Option(
            "--exact",
            "Refuse --sections or --size that leaves unequal parts.",
            needs="--sections --size",
        ),
        Option("--no-empty", "Refuse a rule that makes empty parts."),
        Option("--align", "Move cuts to chunk edges, so nothing is recompressed."),
        Option("--squeeze", "Drop the cut axis, on which parts have length 1."),
        Option(
            "--drop-last",
            "Leave out short parts, so that all are equal.",
            needs="--sections --size",
        ),
        Option(
            "--stride K",
            "Begin a part of --size at every K, until one reaches the end.",
            _COUNTS,
            once=True,
            needs="--size",
            excludes="--overlap --align",
        ),
        Option(
            "--overlap K",
            "Extend parts by K on both sides, or by BEFORE:AFTER.",
            values.overlaps,
            once=True,
        ),
    ],
    options.SUBSET: [*options.PICKING, *options.RECODING],
    "Several sources (default: each by itself)": [
        Option("--together", "Give several sources the same rows and cuts.", excludes="--concat"),
        Option("--concat", "Cut several sources as one, joined on the --axis."),
        options.SORT,
        options.CHECK,
        options.FILES_FROM,
        *options.LISTED_FILES,
    ],
    "Padding": [
        Option(
            "--pad MODE",
            "Give all parts one shape, by any mode of 'arraysplit pad'.",
            options.PAD_MODES,
        ),
        *options.PAD_DETAILS,
    ],
    "Parts": [
        Option(
            "-o, --output DIR",
            "Write into this folder. Default: <stem>-parts.",
            options.WRITTEN_PATH,
            callback=options.no_dash,
        ),
        Option(
            "--name TEMPLATE",
            "Name the parts so. Default: {stem}-{index}. The other fields are {total}, {start}, "
            "{stop}, {period}, {value} and {name}.",
        ),
        Option("--names LIST", "Name each part, as in train,val,test.", values.words, once=True),
        Option(
            "--only LIST",
            "Write only these parts, by name or by the number in that.",
            values.words,
            once=True,
        ),
        Option("--checksum", "Record hashes, so that verify needs no source."),
    ],
    options.SEVERAL_ARRAYS: options.ARRAYS,
    options.RAGGED: options.bindings(),
    **options.RAW,
    **options.STORAGE,
    "Running": [
        *options.RUNNING,
        Option(
            "--task K/N",
            "Do share K of N in a job array. K counts from 0.",
            values.share,
            excludes="--scheduler",
        ),
    ],
    **options.EVERYWHERE,
}


@click.command(
    "split",
    cls=Command,
    short_help="Cut files into parts: shards, training sets, years or tiles.",
    sections=_SECTIONS,
    common=_COMMON,
    examples=_EXAMPLES,
)
@options.paths("[SOURCE]...")
def command(paths: tuple[str, ...], **given: Any) -> None:
    """Cut each SOURCE into parts, and write a manifest beside them for join and verify.

    SOURCE is a file, a URL, or the folder of an earlier split. LABELS is an array of the source,
    a .npy file, text with one label on each line, or TABLE:COLUMN of a CSV or Parquet table.
    Under --together, such a table is cut with the arrays, and LABELS may name its columns.
    With no --axis, the tensors of safetensors are dealt out whole, as shards with an index.
    """
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.cli.split_settings import groups_and_options
    from arraysplit_cli.commands.split import split

    groups, asked = groups_and_options(paths, given)
    reports = split(groups, asked, observer)
    # The form of the JSON must not depend on how many lines a list happens to have.
    if groups[1:] or given["together"] or (given["files_from"] and not given["concat"]):
        report.show_splits(reports, given["json"], observer)
    else:
        report.show("split", next(reports), given["json"], observer)
