"""arraysplit pad"""

from typing import Any

import click

from arraysplit_cli.cli import options, values
from arraysplit_cli.cli.command import Command, Option
from arraysplit_cli.cli.terminal import Terminal
from arraysplit_cli.cli.values import at_least

_COMMON = "--output --width --to --multiple-of --axis --mode --value --dry-run --force --resume"
_EXAMPLES = {
    "Add a reflected border.": "readings.npy --width 2 --mode reflect -o border.npy",
    "Give each edge its own width.": "readings.npy --width 1:2,0:3 --value -1 -o edges.npy",
    "Fit a model's block size.": "volume.zarr --multiple-of 48 --axis y,x -o blocks.zarr",
}

_SECTIONS = {
    "Output": [options.OUTPUT_FILE],
    "How much (exactly one)": [
        Option(
            "--width WIDTHS",
            "Add 2 all round, 1:2 before and after, or 1:2,0:3 by axis.",
            values.widths,
            once=True,
        ),
        Option(
            "--to SHAPE",
            "Pad at the end to this shape; -1 keeps a length.",
            at_least(-1, values.integers),
            once=True,
        ),
        Option(
            "--multiple-of N",
            "Pad at the end to a multiple of N.",
            at_least(1, values.integers),
            once=True,
        ),
    ],
    "Padding": [
        options.axis("Pad only these axes, by number or name. Default: all but a TIFF's bands."),
        Option(
            "--mode MODE",
            f"{', '.join(options.PAD_MODES.choices)}. Default: constant with a --value. Else "
            "empty: missing values where an array declares them, and otherwise zeros.",
            options.PAD_MODES,
        ),
        *options.PAD_DETAILS,
    ],
    options.SUBSET: [*options.PICKING, *options.RECODING],
    options.SEVERAL_ARRAYS: options.ARRAYS,
    options.RAGGED: options.bindings(hidden=True),  # They are refused, with the way out.
    "The parts of a split": [options.CHECK],
    **options.RAW,
    **options.STORAGE,
    "Running": options.RUNNING,
    **options.EVERYWHERE,
}


@click.command(
    "pad",
    cls=Command,
    short_help="Pad a file, as numpy.pad does.",
    sections=_SECTIONS,
    common=_COMMON,
    examples=_EXAMPLES,
)
@click.argument("source", type=options.PATH)
def command(source: str, output: str, **given: Any) -> None:
    """Pad SOURCE as numpy.pad would. It is a file, a URL, or the folder of a split."""
    options.exactly_one(given, "width", "to", "multiple_of")
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.cli.settings import padding_of, settings_of
    from arraysplit_cli.commands.pad import Amount, pad

    amount = Amount(given["width"] or (), given["to"] or (), given["multiple_of"] or ())
    padding = padding_of(
        given["mode"] or ("empty" if given["value"] is None else "constant"), given
    )
    assert padding is not None
    settings = settings_of(given, output)
    result = pad(source, given["axis"], amount, padding, settings, observer)
    report.show("pad", result, given["json"], observer)
