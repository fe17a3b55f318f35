"""arraysplit convert"""

from typing import Any

import click

from arraysplit_cli.cli import options
from arraysplit_cli.cli.command import Command
from arraysplit_cli.cli.terminal import Terminal

_COMMON = """--output --format --chunks --compression --slice --select --shuffle --cast
--dataset --dry-run --force --resume"""
_EXAMPLES = {
    "Convert to Zarr, and turn maps into time series.": (
        "climate.nc --chunks time=-1,lat=2,lon=2 -o series.zarr"
    ),
    "Cut out a region.": "climate.nc --select lat=0..60 -o region.nc",
    "Make a small copy.": "readings.npy --slice ::10 --cast float16 -o small.npy",
    "Shuffle all arrays alike.": "shapes.h5 --shuffle --seed 1 -o shuffled.h5",
}

_SECTIONS = {
    "Output": [options.OUTPUT_FILE],
    options.SUBSET: [
        options.axis(
            "--slice, --take and --shuffle work on this axis. Default: that of a split, or 0."
        ),
        *options.PICKING,
        *options.SHUFFLING,
        *options.RECODING,
    ],
    options.SEVERAL_ARRAYS: options.ARRAYS,
    options.RAGGED: options.bindings(),
    "The parts of a split": [options.CHECK],
    **options.RAW,
    **options.STORAGE,
    "Running": options.RUNNING,
    **options.EVERYWHERE,
}


@click.command(
    "convert",
    cls=Command,
    short_help="Copy a file into another format, layout, dtype or selection.",
    sections=_SECTIONS,
    common=_COMMON,
    examples=_EXAMPLES,
)
@click.argument("source", type=options.PATH)
def command(source: str, output: str, **given: Any) -> None:
    """Make one file of SOURCE: convert, rechunk, select, cast or shuffle it.

    SOURCE is a file, a URL, or the folder of a split, whose rows are taken as they lie.
    """
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.cli.settings import settings_of
    from arraysplit_cli.commands.convert import convert

    result = convert(source, given["axis"] or (), settings_of(given, output), observer)
    report.show("convert", result, given["json"], observer)
