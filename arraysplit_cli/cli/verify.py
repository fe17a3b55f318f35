"""arraysplit verify"""

import json
from typing import Any

import click

from arraysplit_cli.cli import options, terminal
from arraysplit_cli.cli.options import Command, under
from arraysplit_cli.errors import Refusal, count_text

_EXAMPLES = """\b
Examples:
  arraysplit verify train-parts
  arraysplit verify train-parts --source /archive/train.npy && rm /archive/train.npy"""

_OPTIONS = options.together(
    click.argument("parts", type=options.PATH),
    under("Checking")(
        "--source",
        type=options.PATH,
        metavar="FILE",
        help="Compare with this file. Default: the manifest's source.",
    ),
    under("Checking")("--checksums", is_flag=True, help="Use them even if the source is there."),
    under("Checking")("--structure-only", is_flag=True, help="Check all but the values."),
    options.limits,
    options.reporting,
)


@click.command("verify", cls=Command, epilog=_EXAMPLES, short_help="Check the parts of a split.")
@_OPTIONS
def command(
    parts: str, source: str | None, checksums: bool, structure_only: bool, **given: Any
) -> None:
    """Check that PARTS, a manifest or its folder, is complete and right.

    Values are compared bit for bit with the source. If that is gone, they are compared with the
    checksums of 'split --checksum'.
    """
    if sum(map(bool, (source, checksums, structure_only))) > 1:
        raise click.UsageError("--source, --checksums and --structure-only exclude each other.")
    observer = terminal.Terminal(given["quiet"])

    from arraysplit_cli.cli.settings import resources_of
    from arraysplit_cli.jobs.verify import verify

    against = None if structure_only else "checksums" if checksums else "any"
    verdict = verify(parts, source, against, resources_of(given), observer)
    checked = verdict.against is not None or structure_only
    if given["json"]:
        report = {"command": "verify", "ok": checked and not verdict.problems}
        report |= {
            "manifest": verdict.manifest,
            "part_count": verdict.parts,
            "compared_with": verdict.against,
        }
        report["problems"] = [
            {"path": path, "problem": text} for path, text in verdict.problems.items()
        ]
        terminal.emit([json.dumps(report | {"warnings": list(observer.warnings)}, indent=2), "\n"])
    for problem in verdict.problems.values():
        terminal.say(problem)
    count = count_text(verdict.parts, "part")
    if verdict.problems:
        raise Refusal(f"{verdict.manifest}: {len(verdict.problems):,} of {count} bad.")
    if not checked:
        raise Refusal(
            f"the values of {count} went unchecked: the source {verdict.source} is not there, and "
            "no checksums were recorded. Give --source FILE, or --structure-only."
        )
    done = {"source": f"identical to {verdict.source}", "checksums": "matching the checksums"}
    observer.conclude(
        f"OK: {count} complete, values {done.get(verdict.against or '', 'unchecked')}."
    )
