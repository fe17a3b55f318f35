"""arraysplit join"""

from typing import Any

import click

from arraysplit_cli.cli import combining, options
from arraysplit_cli.cli.help import Command
from arraysplit_cli.cli.options import Given, under
from arraysplit_cli.cli.terminal import Terminal

_listed, _parts = under("Without a manifest"), under("With a manifest")

_COMMON = """--output --axis --stack --sort --by-coords --from --blend --select
--unpack --dry-run --force --resume"""
_EXAMPLES = {
    "Undo a split.": "readings-parts -o again.npy",
    "Join files by their numbers.": "shards/*.npy --sort -o all.npy",
    "Join packed downloads, in the order of their times, for a region.": (
        "monthly/*.nc --unpack --select lat=0..60 -o north.nc"
    ),
    "Stack files along a new axis.": "X.npy X.npy --stack -o twice.zarr",
}

_OPTIONS = options.together(
    options.paths(metavar="PARTS..."),
    options.output_file,
    under("Output")(
        "--append",
        is_flag=True,
        help="Add to the output the records that it lacks, or start it if there is none.",
    ),
    _parts(
        "--fill-missing",
        metavar="VALUE",
        help="Fill the place of missing parts or tiles with VALUE. nan is the missing value.",
    ),
    _parts(
        "--allow-missing-chunks",
        is_flag=True,
        help="Read Zarr chunks that vanished since the split as fill.",
    ),
    options.check(_parts),
    options.axis(
        _listed, "Join on this axis, by number or name. Default: that of their split, or 0."
    ),
    _listed(
        "--stack",
        is_flag=True,
        help="Join along a new axis, which --axis NAME=POSITION names and places.",
    ),
    options.sort(_listed),
    options.files_from(_listed),
    options.coordinates(_listed),
    combining.OPTIONS,
    options.stitching,
    options.subset,
    options.arrays,
    options.bindings(),
    options.renumber,
    options.writing,
)


@click.command(
    "join",
    cls=Command,
    short_help="Join files into one, or undo a split.",
    common=_COMMON,
    examples=_EXAMPLES,
)
@_OPTIONS
def command(paths: tuple[str, ...], output: str, **given: Any) -> None:
    """Join PARTS into one file. PARTS is a manifest, its folder, or a list of files.

    With a manifest the split is undone, and the source's storage comes back.
    """
    if not paths and not given["files_from"]:
        raise click.UsageError("Give a manifest, its folder, or the files to join.")
    if len(given["axis"] or ()) > 1 and not (given["by_coords"] or given["predictions"]):
        raise click.UsageError(
            "Files are joined along one --axis. A grid needs its manifest, or --by-coords."
        )
    options.exclude_each_other(given, ("append", "force"))
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.cli.settings import paths_of, settings_of
    from arraysplit_cli.commands.join import join
    from arraysplit_cli.dataset.parts import manifest_among

    listed, settings = paths_of(paths, given), settings_of(given | {"output": output}, output)
    settings = settings._replace(recipe=combining.applied(settings.recipe, given))
    manifest = manifest_among(listed)
    _check_options(given, has_manifest=manifest is not None)
    settings, run = settings._replace(policy=settings.policy._replace(append=given["append"])), join
    if given["append"]:
        from arraysplit_cli.commands.append import append as run
    result = run(
        [manifest] if manifest else listed, output, given["fill_missing"], settings, observer
    )
    report.show("join", result, given["json"], observer)


def _check_options(given: Given, has_manifest: bool) -> None:
    # Predictions are listed files in all but their places, so some options are for them too.
    if given["predictions"] is not None:
        given = {**given, **dict.fromkeys(("axis", "copy", "tolerance", "attributes"))}
    if has_manifest and (given["axis"] or given["stack"] or given["copy"]):
        raise click.UsageError(
            "A manifest says how its parts lie: drop --axis, --stack and --copy."
        )
    if has_manifest and any(given[name] for name in options.OF_LISTED_FILES):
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
