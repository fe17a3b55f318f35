"""From the shared options to what a job is told."""

import click

from arraysplit_cli.cli.options import Given, flag
from arraysplit_cli.engine.job import Policy, Resources
from arraysplit_cli.jobs.settings import Settings
from arraysplit_cli.jobs.storage import Target
from arraysplit_cli.plan.boundary import STATISTIC_MODES
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.plan.selection import Selection


def padding_of(mode: str | None, given: Given) -> Padding | None:
    for name, modes in (
        ("value", ("constant",)),
        ("stat_length", STATISTIC_MODES),
        ("end_values", ("linear_ramp",)),
        ("reflect_type", ("reflect", "symmetric")),
    ):
        if given[name] is not None and mode not in modes:
            raise click.UsageError(f"{flag(name)} needs the pad mode {' or '.join(modes)}.")
    if mode is None:
        return None
    value = given["end_values"] if mode == "linear_ramp" else given["value"]
    return Padding(mode, value, given["stat_length"], given["reflect_type"] == "odd")


def resources_of(given: Given) -> Resources:
    backend, device = given.get("backend", "cpu"), given.get("device")
    if device is not None and backend != "gpu":
        raise click.UsageError("--device goes with --backend gpu.")
    if "://" in (temp_dir := given["temp_dir"] or ""):
        raise click.UsageError("--temp-dir must name a local folder. URLs are not supported.")
    return Resources(
        given["jobs"],
        given["max_memory"],
        backend,
        device or 0,
        given.get("scheduler"),
        temp_dir or None,
    )


def settings_of(given: Given) -> Settings:
    version = given["zarr_format"] and int(given["zarr_format"])
    return Settings(
        Selection(given["dataset"], given["exclude"], given["copy"]),
        Target(given["format"], version, given["chunks"], given["shards"], given["compression"]),
        resources_of(given),
        Policy(given["force"], given["resume"], given["fsync"], given.get("task")),
        given["dry_run"],
    )
