"""arraysplit verify"""

import os
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from arraysplit_cli.cli import options, terminal
from arraysplit_cli.cli.help import Command
from arraysplit_cli.cli.options import Given, under
from arraysplit_cli.errors import UsageError, count_text, list_text, naming

if TYPE_CHECKING:
    from arraysplit_cli.engine.driver import Driver

_checking, _file = under("Checking"), under("Comparing a file with its sources")
_COMMON = "--source --checksums --structure-only --axis --sort --json"
_EXAMPLES = {
    "Compare the parts of a split with their source.": "readings-parts",
    "Check a conversion.": "series.zarr --source climate.nc",
    "Check a join.": "all.npy --source shards/*.npy --sort",
    "Delete a source only if its parts are right.": "readings-parts && rm readings.npy",
}

_OPTIONS = options.together(
    options.paths(required=True, metavar="PARTS...|FILE"),
    _checking(
        "--source",
        type=options.PATH,
        multiple=True,
        callback=options.expand_patterns,
        metavar="FILE...",
        help="Compare with this file, or with these joined. Default: the manifest's source.",
    ),
    _checking(
        "--checksums", is_flag=True, help="Compare with the checksums, even if the source is there."
    ),
    _checking("--structure-only", is_flag=True, help="Check all but the values."),
    options.axis(_file, "The sources were joined along this axis. Default: as the shapes suggest."),
    _file("--stack", is_flag=True, help="They were joined along a new axis."),
    options.sort(_file),
    options.coordinates(_file),
    options.subset,
    options.choice,
    options.ties(),
    options.renumber,
    options.raw,
    options.fsync,
    options.limits,
    options.reporting,
)
_FOR_FILES = """axis stack sort by_coords duplicates tolerance slice select take unpack cast dataset
exclude copy offsets members renumber"""


@click.command(
    "verify",
    cls=Command,
    short_help="Check parts, or a whole file, against their source.",
    common=_COMMON,
    examples=_EXAMPLES,
)
@_OPTIONS
def command(paths: tuple[str, ...], source: tuple[str, ...], **given: Any) -> int:
    """Check that PARTS, a manifest or its folder, is complete and right. Or check that FILE holds
    the values of its --source files, in whichever formats.

    Values are compared bit for bit. If the source of a split is gone, they are compared with the
    checksums of 'split --checksum'. The verdict says what of the source was left out, and what
    passes is synced to the disk.
    """
    if sum(map(bool, (source, given["checksums"], given["structure_only"]))) > 1:
        raise click.UsageError("--source, --checksums and --structure-only exclude each other.")
    if len(paths) > 1 and len(source) > 1:
        raise click.UsageError("Give one PARTS or FILE, and all its sources after one --source.")
    observer = terminal.Terminal(given["quiet"])
    from arraysplit_cli.jobs.parts import each_manifest

    # A shell expands `--source *.npy` into one --source and further arguments.
    sources = [*source, *paths[1:]] if source else []
    targets = paths[:1] if source else [each for path in paths for each in each_manifest(path)]
    reports, failures = [], []
    for path in targets:
        finding = _verify(path, sources, given, observer)
        problems = [{"path": bad, "problem": text} for bad, text in finding.problems.items()]
        report = {"command": "verify", "ok": finding.is_ok, **finding.facts, "problems": problems}
        left_out = finding.left_out if finding.is_ok else None
        report |= {"whole": None if left_out is None else not left_out, "left_out": left_out}
        reports.append(report | {"warnings": list(observer.warnings)})
        for problem in finding.problems.values():
            if problem != finding.summary:
                terminal.say(problem)
        if finding.is_ok:
            observer.conclude(finding.summary)
        else:
            terminal.error(finding.summary)
            failures.append(finding.summary)
    if given["json"]:
        several = {"command": "verify", "ok": not failures, "splits": reports}
        terminal.emit_json(several if len(reports) > 1 else reports[0], " ".join(failures) or None)
    return 1 if failures else 0


def _verify(path: str, sources: list[str], given: Given, observer: terminal.Terminal) -> "_Finding":
    from arraysplit_cli.cli.settings import resources_of
    from arraysplit_cli.engine.driver import Driver
    from arraysplit_cli.jobs.parts import find_manifest
    from arraysplit_cli.storage import locate

    manifest = find_manifest(path)
    driver = Driver(resources_of(given), observer, os.path.dirname((manifest or path).rstrip("/")))
    if manifest is None and locate(path).status():
        if not sources:
            raise UsageError(
                f"{path} is no manifest. Give the manifest of a split, or its folder. "
                "To compare a file with others, give --source."
            )
        return _verify_file(path, sources, given, driver)
    if manifest and any(given[name] for name in _FOR_FILES.split()):
        raise click.UsageError("A manifest says how its parts lie, and how they were chosen.")
    return _verify_parts(manifest or path, sources, given, driver)


class _Finding(NamedTuple):
    is_ok: bool
    summary: str
    facts: dict[str, Any]
    problems: dict[str, str]
    left_out: list[str] | None = None


def _verify_parts(manifest: str, sources: list[str], given: Given, driver: "Driver") -> _Finding:
    from arraysplit_cli.jobs.verify import verify

    against = None if given["structure_only"] else "checksums" if given["checksums"] else "any"
    verdict = verify(manifest, sources, against, driver)
    facts = {"manifest": manifest, "part_count": verdict.parts, "compared_with": verdict.against}
    count, problems = count_text(verdict.parts, "part"), verdict.problems
    if problems:
        return _Finding(False, f"{manifest}: {len(problems):,} of {count} bad.", facts, problems)
    if against and not verdict.against:
        summary = (
            f"the values of {count} went unchecked: the source {verdict.source} is not there, and "
            "no checksums were recorded. Give --source FILE, or --structure-only."
        )
        return _Finding(False, summary, facts, {})
    done = {"source": f"identical to {verdict.source}", "checksums": "matching the checksums"}
    values = done.get(verdict.against or "", "unchecked")
    _sync(os.path.dirname(manifest), verdict.entries, given)
    summary = f"OK: {count} complete, values {values}.{_lacking('No part holds', verdict.left_out)}"
    return _Finding(True, summary, facts, {}, verdict.left_out)


def _lacking(opening: str, left_out: list[str] | None) -> str:
    return f" {opening} this of the source: {list_text(left_out)}." if left_out else ""


def _sync(folder: str, names: list[str], given: Given) -> None:
    """What was read may lie only in memory, and the source may be deleted next."""
    from arraysplit_cli.engine.commit.sync import sync_with_names
    from arraysplit_cli.storage import is_url

    if given["fsync"] and not is_url(folder):
        with naming(folder or ".", "sync"):
            sync_with_names(folder or ".", names)


def _verify_file(path: str, sources: list[str], given: Given, driver: "Driver") -> _Finding:
    from arraysplit_cli.cli.settings import choice_of, joining_of, subset_of
    from arraysplit_cli.jobs.settings import Settings
    from arraysplit_cli.jobs.verify_file import compare

    if len(given["axis"] or ()) > 1 and not given["by_coords"]:
        raise click.UsageError("Files are joined along one --axis.")
    settings = Settings(
        choice_of(given), driver.resources, subset=subset_of(given), joining=joining_of(given)
    )
    facts = {"file": path, "sources": sources, "compared_with": "source"}
    difference, left_out = compare(path, sources, settings, driver)
    if difference:
        return _Finding(False, difference, facts, {path: difference})
    others = sources[0] if len(sources) == 1 else f"its {len(sources):,} sources"
    folder, name = os.path.split(path.rstrip("/"))
    _sync(folder, [name], given)
    summary = f"OK: {path} has the values of {others}.{_lacking('It lacks', left_out)}"
    return _Finding(True, summary, facts, {}, left_out)
