"""Turning the options of `split` into its sources and what is asked of them."""

import re
from typing import TypeVar

import click

from arraysplit_cli.cli import values
from arraysplit_cli.cli.file_list import paths_of
from arraysplit_cli.cli.options import Given, exactly_one, flag
from arraysplit_cli.cli.settings import padding_of, settings_of
from arraysplit_cli.commands.split.sources import Group
from arraysplit_cli.commands.split.split_options import (
    Cutting,
    Naming,
    RowOptions,
    Rules,
    SplitOptions,
)
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.selections import PERIODS
from arraysplit_cli.partition import cuts
from arraysplit_cli.partition.names import by_number
from arraysplit_cli.storage import locate

T = TypeVar("T")
_RULES = ("sections", "size", "indices", "lengths", "fractions", "max_bytes", "by")


def groups_and_options(paths: tuple[str, ...], given: Given) -> tuple[list[Group], SplitOptions]:
    has_sources = bool(paths or given["files_from"])
    if not has_sources and given["shape"] is None:
        raise click.UsageError("Give a SOURCE or a --shape.")
    _check_options(given, has_sources)
    if not has_sources:
        without_shape = {**given, "dry_run": True, "shape": None, "dtype": None}
        return [[_of_shape(given)]], _split_options(without_shape, False)
    _check_strays(paths)
    listed = paths_of(paths, given)
    if given["sort"]:
        listed.sort(key=by_number)
    sources = [listed] if given["concat"] else [[path] for path in listed]
    groups: list[Group] = [sources] if given["together"] else [[each] for each in sources]
    return groups, _split_options(given, len(sources) > 1)


def _check_options(given: Given, has_sources: bool) -> None:
    """These are the relations of options that depend on their values."""
    if given["name"] and given["names"] and "{name" not in given["name"]:
        raise click.UsageError("--name and --names exclude each other, unless it has {name}.")
    if given["only"] == ():
        raise click.UsageError("--only needs a part's name or number.")
    if given["output"] == "":
        raise click.UsageError("-o must name a folder.")
    rule, is_grid = exactly_one(given, *_RULES), len(given["axis"] or ()) > 1
    if is_grid and rule not in ("sections", "size"):
        raise click.UsageError(f"A grid is cut by --sections or --size, and not by {flag(rule)}.")
    if rule == "sections" and given["drop_last"] and given["align"]:
        raise click.UsageError("--drop-last and --align exclude each other, under --sections.")
    if given["use_bounds"] and not (_period(given) or given["select"]):
        raise click.UsageError("--use-bounds goes with --select, or with --by and a period.")
    if _period(given) and not has_sources:
        raise click.UsageError("--by and --shape exclude each other.")
    if _period(given) and given["shuffle"]:
        raise click.UsageError("--by and --shuffle exclude each other, if it names a period.")
    dealing = ["shuffle", "stratify", "group_by", *([] if _period(given) else ["by"])]
    for option in map(flag, filter(given.get, dealing)):
        if is_grid:
            raise click.UsageError(f"{option} deals out one --axis, and no grid.")
        for other in map(flag, filter(given.get, ("overlap", "stride", "pad"))):
            raise click.UsageError(
                f"{option} and {other} exclude each other, as rows that are dealt out have no "
                "neighbours."
            )
    if "" in (given[option] for option in ("by", "stratify", "group_by", "take")):
        raise click.UsageError("--by, --stratify, --group-by and --take need a name.")


def _check_strays(paths: tuple[str, ...]) -> None:
    """A list that was typed with spaces leaves its other items among the sources."""
    for path in paths if len(paths) > 1 else ():
        if re.fullmatch(r"[\d.]+%?,?|\w+=[-\d.:,]+", path) and not locate(path).kind():
            raise Refusal(
                f"there is no file {path}. If it belongs to an option's list, write that with "
                "commas and no spaces."
            )


def _period(given: Given) -> str | None:
    return typed if (typed := (given["by"] or "").lower()) in PERIODS else None


def _of_shape(given: Given) -> Dataset:
    if -1 in given["shape"]:
        raise click.UsageError("A --shape with -1 needs a raw SOURCE, whose size tells the length.")
    layout = Layout(given["dtype"] or values.dtype("f8"), flat=True)
    return Dataset.of_file("", Contents("npy", (Variable("", given["shape"], layout),)))


def _split_options(given: Given, is_many: bool) -> SplitOptions:
    axes = given["axis"] or ()
    overlaps = _per_axis("overlap", given["overlap"] or ((0, 0),), len(axes) or 1)
    flags = {name: given[name] for name in ("squeeze", "align", "no_empty", "drop_last")}
    strides = _per_axis("stride", given["stride"], len(axes) or 1) if given["stride"] else ()
    cutting = Cutting(axes, overlaps, padding_of(given["pad"], given), **flags, strides=strides)
    seed = (given["seed"] or 0) if given["shuffle"] else None
    template = given["name"] or ("{stem}-{name}" if is_many and given["names"] else None)
    return SplitOptions(
        _rules(given, len(axes) or 1),
        cutting,
        RowOptions(seed, given["stratify"], given["group_by"]),
        Naming(given["output"], template, given["names"], only=given["only"] or ()),
        given["checksum"],
        settings_of(given, _typed_name(given)),
    )


def _typed_name(given: Given) -> str:
    """Return what the names of the parts end in, as far as it was typed."""
    template: str = given["name"] or "{name}"
    return given["names"][0] if given["names"] and template.endswith("{name}") else template


def _rules(given: Given, axes: int) -> Rules:
    match name := exactly_one(given, *_RULES):
        case "sections" | "size":
            kind = cuts.Sections if name == "sections" else cuts.Size
            return Rules([kind(n, given["exact"]) for n in _per_axis(name, given[name], axes)])
        case "indices":
            return Rules([cuts.Indices(given[name])])
        case "lengths":
            return Rules([cuts.Lengths(given[name])])
        case "fractions":
            return Rules([cuts.Fractions(given[name])])
        case "max_bytes":
            return Rules(max_bytes=given[name])
    if period := _period(given):
        return Rules(period=period, needs_bounds=bool(given["use_bounds"]))
    return Rules(labels=given[name])


def _per_axis(name: str, listed: tuple[T, ...], count: int) -> tuple[T, ...]:
    if len(listed) not in (1, count):
        raise click.UsageError(
            f"--{name} has {len(listed)} numbers, and --axis has {count}. "
            "For a grid, name its axes, as in --axis 0,1."
        )
    return listed * (count // len(listed))
