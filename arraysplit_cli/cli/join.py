"""arraysplit join"""

from typing import Any

import click

from arraysplit_cli.cli import options
from arraysplit_cli.cli.command import Command, Option
from arraysplit_cli.cli.options import Given
from arraysplit_cli.cli.terminal import Terminal

_COMMON = """--output --append --axis --stack --sort --by-coords --merge --match --from --blend
--select --unpack --dry-run --resume"""
_EXAMPLES = {
    "Undo a split.": "readings-parts -o again.npy",
    "Join files by their numbers.": "shards/*.npy --sort -o all.npy",
    "Join packed downloads, in the order of their times, for a region.": (
        "monthly/*.nc --unpack --select lat=0..60 -o north.nc"
    ),
    "Add a month to an archive.": "monthly/t2m-2020-11.nc --append --unpack -o archive.zarr",
    "Stack files along a new axis.": "X.npy X.npy --stack -o twice.zarr",
}

_SECTIONS = {
    "Output": [
        options.OUTPUT_FILE,
        Option("--append", "Add new records to the output, or start it.", excludes="--force"),
    ],
    "With a manifest": [
        Option(
            "--fill-missing VALUE",
            "Fill the place of missing parts or tiles with VALUE. nan is the missing value.",
        ),
        Option("--allow-missing-chunks", "Read Zarr chunks that vanished since the split as fill."),
        options.CHECK,
    ],
    "Without a manifest": [
        options.axis("Join on this axis, by number or name. Default: that of their split, or 0."),
        Option("--stack", "Join along a new axis, which --axis NAME=POSITION names and places."),
        options.SORT,
        options.FILES_FROM,
        *options.LISTED_FILES,
    ],
    **options.COMBINING,
    options.SUBSET: [*options.PICKING, *options.RECODING],
    options.SEVERAL_ARRAYS: options.ARRAYS,
    options.RAGGED: [*options.bindings(), options.RENUMBER],
    **options.RAW,
    **options.STORAGE,
    "Running": options.RUNNING,
    **options.EVERYWHERE,
}


@click.command(
    "join",
    cls=Command,
    short_help="Join files into one, or undo a split.",
    sections=_SECTIONS,
    common=_COMMON,
    examples=_EXAMPLES,
)
@options.paths("PARTS...")
def command(paths: tuple[str, ...], **given: Any) -> None:
    """Join PARTS into one file. PARTS is a manifest, its folder, or a list of files.

    With a manifest the split is undone, and the source's storage comes back. With --from too,
    the manifest of some tiles places what a model made of them.
    """
    if not paths and not given["files_from"]:
        if given["from"]:
            raise click.UsageError("--from needs the folder of the tiles too, for their manifest.")
        raise click.UsageError("Give a manifest, its folder, or the files to join.")
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.cli.file_list import paths_of
    from arraysplit_cli.cli.settings import settings_of
    from arraysplit_cli.commands.join import join
    from arraysplit_cli.dataset.parts import manifest_among

    listed, settings, run = paths_of(paths, given), settings_of(given, given["output"]), join
    manifest = manifest_among(listed)
    _check_options(given, has_manifest=manifest is not None)
    if given["append"]:
        from arraysplit_cli.commands.append import append as run
    result = run([manifest] if manifest else listed, settings, observer)
    report.show("join", result, given["json"], observer)


def _check_options(given: Given, has_manifest: bool) -> None:
    # Predictions are listed files in all but their places, so some options are for them too.
    if given["from"] is not None:
        given = {**given, **dict.fromkeys(("axis", "copy", "tolerance", "attributes"))}
    if has_manifest and (given["axis"] or given["stack"] or given["copy"]):
        raise click.UsageError(
            "A manifest says how its parts lie: drop --axis, --stack and --copy."
        )
    if has_manifest and any(given[str(option.name)] for option in options.LISTED_FILES):
        raise click.UsageError(
            "--by-coords, --duplicates, --tolerance and --attributes are for listed files."
        )
    is_placed = has_manifest or given["by_coords"] or given["blend"] or given["match"]
    if not is_placed and given["fill_missing"] is not None:
        raise click.UsageError(
            "--fill-missing needs a manifest or --by-coords, which know a missing part's shape."
        )
    if has_manifest and (given["offsets"] or given["members"] or given["renumber"]):
        raise click.UsageError("--offsets, --members and --renumber are for listed files.")
