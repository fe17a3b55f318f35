"""arraysplit verify"""

import os
from typing import TYPE_CHECKING, Any

import click

from arraysplit_cli.cli import options, terminal
from arraysplit_cli.cli.command import Command, Option
from arraysplit_cli.cli.options import Given
from arraysplit_cli.errors import UsageError, naming

if TYPE_CHECKING:
    from arraysplit_cli.commands.verify.verdict import Verdict

_COMMON = "--source --checksums --structure-only --axis --sort --json"
_EXAMPLES = {
    "Compare the parts of a split with their source.": "readings-parts",
    "Check a conversion.": "series.zarr --source climate.nc",
    "Check a join.": "all.npy --source shards/*.npy --sort",
    "Delete a source only if its parts are right.": "readings-parts && rm readings.npy",
}

_FOR_FILES = {
    "Comparing a file with its sources": [
        options.axis("The sources were joined along this axis. Default: as the shapes suggest."),
        Option("--stack", "They were joined along a new axis."),
        options.SORT,
        *options.LISTED_FILES,
    ],
    **options.COMBINING,
    options.SUBSET: [*options.PICKING, *options.SHUFFLING, *options.RECODING],
    options.SEVERAL_ARRAYS: options.ARRAYS,
    options.RAGGED: [*options.bindings(), options.RENUMBER],
}
_SECTIONS = {
    "Checking": [
        Option(
            "--source FILE...",
            "Compare with this file, or with these joined. Default: the manifest's source.",
            options.PATH,
            multiple=True,
            callback=options.expand_patterns,
            excludes="--checksums --structure-only",
        ),
        Option("--checksums", "Compare with the checksums, even if the source is there."),
        Option("--structure-only", "Check all but the values.", excludes="--checksums"),
    ],
    **_FOR_FILES,
    **options.RAW,
    "Running": options.LIMITS,
    **options.EVERYWHERE,
}


@click.command(
    "verify",
    cls=Command,
    short_help="Check parts, or a whole file, against their source.",
    sections=_SECTIONS,
    common=_COMMON,
    examples=_EXAMPLES,
)
@options.paths("PARTS...|FILE", required=True)
def command(paths: tuple[str, ...], source: tuple[str, ...], **given: Any) -> int:
    """Check that PARTS, a manifest or its folder, is complete and right. Or check that FILE holds
    the values of its --source files, in whichever formats. Give the options that chose its values
    again, such as --select and --unpack.

    Values are compared bit for bit. If the source of a split is gone, they are compared with the
    checksums of 'split --checksum'. The verdict says what of the source was left out, and what
    passes is synced to the disk.
    """
    if len(paths) > 1 and len(source) > 1:
        raise click.UsageError("Give one PARTS or FILE, and all its sources after one --source.")
    observer = terminal.Terminal(given["quiet"])
    from arraysplit_cli.dataset.parts import each_manifest

    # A shell expands `--source *.npy` into one --source and further arguments.
    sources = [*source, *paths[1:]] if source else []
    targets = paths[:1] if source else [each for path in paths for each in each_manifest(path)]
    reports, failures = [], []
    for path in targets:
        verdict = _verify(path, sources, given, observer)
        problems = [{"path": bad, "problem": text} for bad, text in verdict.problems.items()]
        report = {"command": "verify", "ok": verdict.is_ok, **verdict.facts, "problems": problems}
        left_out = verdict.left_out
        report |= {"whole": None if left_out is None else not left_out, "left_out": left_out}
        reports.append(report | {"warnings": list(observer.warnings)})
        for problem in verdict.problems.values():
            if problem != verdict.summary:
                terminal.say(problem)
        if verdict.is_ok:
            observer.conclude(verdict.summary)
        else:
            terminal.error(verdict.summary)
            failures.append(verdict.summary)
    if given["json"]:
        several = {"command": "verify", "ok": not failures, "splits": reports}
        terminal.emit_json(several if len(reports) > 1 else reports[0], " ".join(failures) or None)
    return 1 if failures else 0


def _verify(path: str, sources: list[str], given: Given, observer: terminal.Terminal) -> "Verdict":
    from arraysplit_cli.cli.settings import recipe_of, resources_of
    from arraysplit_cli.commands.verify.parts import verify_parts
    from arraysplit_cli.dataset.parts import find_manifest, manifest_of_index
    from arraysplit_cli.dataset.source import checkpoint_or
    from arraysplit_cli.engine.commit.sync import sync_with_names
    from arraysplit_cli.engine.driver import Driver
    from arraysplit_cli.storage import is_url, locate

    path, sources = checkpoint_or(path), list(map(checkpoint_or, sources))
    manifest = find_manifest(path) or (None if sources else manifest_of_index(path))
    folder = os.path.dirname((manifest or path).rstrip("/"))
    driver = Driver(resources_of(given), observer, folder)
    if manifest and any(given[str(each.name)] for own in _FOR_FILES.values() for each in own):
        raise click.UsageError("A manifest says how its parts lie, and how they were chosen.")
    if manifest or not locate(path).status():
        against = None if given["structure_only"] else "checksums" if given["checksums"] else "any"
        verdict = verify_parts(manifest or path, sources, against, driver)
    elif not sources:
        raise UsageError(
            f"{path} is no manifest. Give the manifest of a split, or its folder. "
            "To compare a file with others, give --source."
        )
    else:
        from arraysplit_cli.commands.verify.single_file import verify_file

        verdict = verify_file(path, sources, recipe_of({**given, "output": path}), driver)
    # What was read may lie only in memory, and the source may be deleted next.
    if verdict.is_ok and given["fsync"] and not is_url(folder):
        with naming(folder or ".", "sync"):
            sync_with_names(folder or ".", list(verdict.names))
    return verdict
