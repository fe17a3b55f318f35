"""A job's report: as JSON, as the table of a dry run, or as the closing line."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod
from typing import Any

from arraysplit_cli.cli import terminal
from arraysplit_cli.cli.terminal import Terminal
from arraysplit_cli.commands.settings import Report
from arraysplit_cli.engine.commit.shares import shares_text
from arraysplit_cli.engine.run import ShareState
from arraysplit_cli.errors import count_text, size_text
from arraysplit_cli.manifest.sidecar import LIST_NAMES
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.plan.routes import Route

_VERBS = {"split": "Split", "join": "Joined", "convert": "Converted", "pad": "Padded"}


def show(command: str, report: Report, as_json: bool, observer: Terminal) -> None:
    seconds = time.monotonic() - observer.started
    if as_json:
        terminal.emit(_json(command, report, seconds, list(observer.warnings)))
    elif report.dry_run:
        from arraysplit_cli.cli.dry_run import show_plan

        show_plan(report, f"{_sources_text(report)} -> {_outputs_text(report)}")
    if not report.dry_run:
        observer.conclude(_summary(command, report, seconds))


def show_splits(reports: Iterable[Report], as_json: bool, observer: Terminal) -> None:
    """Show each split as it ends. The JSON waits for all, since a failure takes its place."""
    entries = []
    for report in reports:
        seconds = time.monotonic() - observer.started
        if as_json:
            entries.append("".join(_json("split", report, seconds, list(observer.warnings))))
        if not (as_json and report.dry_run):
            show("split", report, False, observer)
        observer.started = time.monotonic()
    if as_json:
        terminal.emit(['{"splits": [\n', ",\n".join(map(str.rstrip, entries)), "\n]}\n"])


def _sources_text(report: Report) -> str:
    if new := report.appended and report.appended.paths:
        return new[0] if len(new) == 1 else count_text(len(new), "file")
    paths, kinds = report.job.sources.paths[: report.job.input_count], report.job.sources.kinds
    return paths[0] if len(paths) == 1 else count_text(len(paths) - kinds.count(None), "file")


def _outputs_text(report: Report) -> str:
    job = report.job
    return (
        f"{count_text(len(job.names), 'part')} in {job.folder}" if report.partition else job.path(0)
    )


def _summary(command: str, report: Report, seconds: float) -> str:
    outcome = report.outcome
    if outcome.already_done and report.appended:
        held = count_text(report.appended.skipped, "record")
        return f"Nothing to do: {_outputs_text(report)} already holds the {held}."
    if outcome.already_done:
        return f"Nothing to do: {_outputs_text(report)} already complete."
    nbytes = outcome.share.nbytes if outcome.share else report.job.nbytes
    details = [f"{size_text(nbytes)} in {seconds:.1f} s"]
    if outcome.cluster_workers:
        details.append(f"on {count_text(outcome.cluster_workers, 'worker')}")
    if outcome.budget.stage_count > 1:
        details.append(f"in {outcome.budget.stage_count} stages")
    if outcome.resumed:
        details.append("resumed")
    if outcome.device_bytes:
        details.append(f"{size_text(outcome.device_bytes)} through the GPU")
    if outcome.share:
        return _share_summary(report, outcome.share, ", ".join(details))
    done = f"{_VERBS[command]} {_sources_text(report)} into {_outputs_text(report)}"
    if appended := report.appended:
        done = f"Appended {count_text(appended.added, 'record')} to {_outputs_text(report)}"
        done += f", and skipped {appended.skipped:,} that it held" if appended.skipped else ""
        done += f", and replaced {appended.replaced:,}" if appended.replaced else ""
    return f"{done} ({', '.join(details)})."


def _share_summary(report: Report, share: ShareState, details: str) -> str:
    name = f"Share {share.number}/{share.shares} of {_sources_text(report)}"
    done = f"{name} is done ({details})." if share.written else f"{name} was done already."
    if share.published:
        return f"{done} It published {_outputs_text(report)}."
    if share.missing:
        return f"{done} Still missing: {shares_text(share.missing)}."
    return f"{done} Another is publishing {_outputs_text(report)}."


def _status(report: Report) -> str:
    share = report.outcome.share
    if report.dry_run:
        return "planned"
    if report.outcome.already_done:
        return "already complete"
    return "share done" if share and not share.published else "done"


def _head(command: str, report: Report) -> dict[str, Any]:
    """Return the keys of the JSON that all commands share."""
    job, outcome, budget = report.job, report.outcome, report.outcome.budget
    head = {
        "command": command,
        "status": _status(report),
        "dry_run": report.dry_run,
        "sources": list(job.sources.paths[: job.input_count]),
        "format": job.contents.format,
        "bytes": job.nbytes,
        "convention": report.convention,
        "bindings": job.bindings,
        "left_out": job.left_out,
        "routes": {route.value: outcome.routes[route] for route in Route},
        "device_bytes": outcome.device_bytes,
        "memory": {"estimate": budget.peak, "cap": budget.cap},
        "stages": budget.stage_count,
        "temporary_bytes": budget.temporary_bytes,
        "jobs": budget.workers,
        "resumed": outcome.resumed,
    }
    if outcome.cluster_workers:
        head["workers"] = outcome.cluster_workers
    if appended := report.appended:
        head["sources"] = [job.path(0), *appended.paths]
        head["appended"] = {k: v for k, v in appended._asdict().items() if k != "paths"}
    if share := outcome.share:
        head["share"] = {
            "number": share.number,
            "count": share.shares,
            "bytes": share.nbytes,
            "written": share.written,
            "published": share.published,
            "missing": share.missing,
        }
    return head


def _labels_json(counts: Iterator[tuple[str, int]]) -> Iterator[str]:
    """A part may have a million labels."""
    yield '"labels": {'
    separator = ""
    while some := dict(islice(counts, 1024)):
        yield separator + json.dumps(some)[1:-1]
        separator = ", "
    yield "}, "


def _json(command: str, report: Report, seconds: float, warnings: list[str]) -> Iterator[str]:
    """Yield a line for each part, so that a million of them need no memory."""
    job, partition = report.job, report.partition
    head = _head(command, report) | {"seconds": round(seconds, 3), "warnings": warnings}
    variables = job.contents.variables
    dtypes = [dtype_text(variable.dtype) for variable in variables]

    def contents(file: int) -> dict[str, Any]:
        pairs = zip(job.arrays_in(file), job.shapes(file), strict=True)
        shapes = {array: shape for array, shape in pairs if variables[array].has_values}
        sizes = (
            prod(shape) * (variables[array].dtype.itemsize + job.plans[array].mean_length)
            for array, shape in shapes.items()
        )
        return {
            "bytes": sum(sizes),
            "arrays": [
                {"name": variables[array].name, "shape": shape, "dtype": dtypes[array]}
                for array, shape in shapes.items()
            ],
        }

    if partition is None:
        yield json.dumps(head | {"output": job.path(0)} | contents(0), indent=2) + "\n"
        return
    head |= {"output": job.folder, "manifest": os.path.join(job.folder, job.manifest or "")}
    if job.index:
        head["index"] = os.path.join(job.folder, job.index)
    if job.sidecar:
        head["sidecar"] = os.path.join(job.folder, job.sidecar)
    if job.sidecar and report.has_rows:
        head["rows"] = os.path.join(job.folder, job.sidecar, LIST_NAMES[0])
    yield "{\n"
    yield from (f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
    yield '  "parts": ['
    for file in range(len(job.names)):
        held, core = partition.bounds(file)
        part: dict[str, Any] = {"path": job.path(file), "start": held.start, "stop": held.stop}
        part |= {"core_start": core.start, "core_stop": core.stop}
        yield f"{',' if file else ''}\n    {json.dumps(part)[:-1]}, "
        if report.label_counts:
            yield from _labels_json(report.label_counts(file))
        yield json.dumps(contents(file))[1:]
    yield "\n  ]\n}\n"
