"""arraysplit join"""

from typing import TYPE_CHECKING, Any

import click

from arraysplit_cli.cli import options
from arraysplit_cli.cli.options import Command, Given, under
from arraysplit_cli.cli.terminal import Terminal
from arraysplit_cli.errors import Refusal, naming

if TYPE_CHECKING:
    from arraysplit_cli.jobs.parts import Assembly
    from arraysplit_cli.model.contents import Warn
    from arraysplit_cli.plan.selection import Selection

_listed, _parts = under("Without a manifest"), under("With a manifest")

_EXAMPLES = """\b
Examples:
  arraysplit join train-parts -o train.npy
  arraysplit join 2020.nc 2021.nc --axis time -o both.nc
  arraysplit join frame*.npy --sort --stack -o movie.zarr
  arraysplit join big.h5 --chunks 64,64 --compression zstd -o big.zarr"""

_OPTIONS = options.together(
    click.argument("paths", nargs=-1, metavar="PARTS...", type=options.PATH),
    options.output_file,
    _parts("--fill-missing", metavar="VALUE", help="Fill the place of missing parts with VALUE."),
    _parts(
        "--allow-missing-chunks",
        is_flag=True,
        help="Read Zarr chunks that vanished since the split as fill.",
    ),
    _parts(
        "--check",
        is_flag=True,
        help="Refuse a part that differs from its checksum, in place of a warning.",
    ),
    options.axis(_listed, "A number or a dimension's name. Default: 0."),
    _listed("--stack", is_flag=True, help="Join along a new axis, which --axis places or names."),
    _listed("--sort", is_flag=True, help="Order the files by the numbers in their names."),
    _listed(
        "--files-from",
        type=options.PATH,
        metavar="LIST",
        help="Read names from this file, one a line, or from - for stdin.",
    ),
    options.writing,
)


@click.command("join", cls=Command, epilog=_EXAMPLES, short_help="Join parts into one file.")
@_OPTIONS
def command(paths: tuple[str, ...], output: str, **given: Any) -> None:
    """Join PARTS into one file. PARTS is a manifest, its folder, or a list of files.

    With a manifest the split is undone, and the source's storage comes back. Joining one file
    converts or rechunks it.
    """
    listed = [*paths, *(_read_list(given["files_from"]) if given["files_from"] else ())]
    if not listed:
        raise click.UsageError("Give a manifest, its folder, or the files to join.")
    if len(given["axis"] or ()) > 1:
        raise click.UsageError("Files are joined along one --axis. A grid needs its manifest.")
    observer = Terminal(given["quiet"])

    from arraysplit_cli.cli import report
    from arraysplit_cli.cli.settings import settings_of
    from arraysplit_cli.jobs.join import join

    settings = settings_of(given)
    assembly = _assembly(listed, given, settings.selection, observer.warn)
    result = join(assembly, output, given["fill_missing"], given["check"], settings, observer)
    report.show("join", result, given["json"], observer)


def _assembly(paths: list[str], given: Given, selection: "Selection", warn: "Warn") -> "Assembly":
    from arraysplit_cli.jobs.join import listed, order, restoring
    from arraysplit_cli.jobs.parts import Parts, manifest_among

    fill = given["fill_missing"] is not None
    if manifest := manifest_among(paths):
        if given["axis"] or given["stack"] or selection.copies:
            raise click.UsageError(
                "A manifest says how its parts lie: drop --axis, --stack and --copy."
            )
        return restoring.from_manifest(
            Parts(manifest), selection, fill, given["allow_missing_chunks"], warn
        )
    if fill:
        raise click.UsageError(
            "--fill-missing needs a manifest, which knows a missing part's shape."
        )
    if given["check"]:
        raise click.UsageError("--check needs a manifest, which holds the checksums.")
    if given["sort"]:
        paths.sort(key=order.by_number)
    else:
        order.check_order(paths, warn)
    assembly = listed.from_files(paths, (given["axis"] or (0,))[0], given["stack"], selection, warn)
    if not given["dry_run"]:
        order.check_times(assembly, warn)
    return assembly


def _read_list(path: str) -> list[str]:
    """Blank lines are skipped. Spaces and quotes around a name go, unless a file has them."""
    with (
        naming(path, "read"),
        click.open_file(path, encoding="utf-8-sig", errors="surrogateescape") as file,
    ):
        text = file.read()
    if "\0" in text:
        raise Refusal(f"{path} is not UTF-8 text with one name a line. Save it as that.")
    from arraysplit_cli.storage import locate

    lines = (line for line in text.split("\n") if line.strip())
    names = [line if locate(line).kind() else line.strip().strip('"') for line in lines]
    if not names:
        raise Refusal(f"{'stdin' if path == '-' else path} lists no files.")
    return names
