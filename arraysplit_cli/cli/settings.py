"""Turning the options that commands share into the settings of a job."""

from itertools import chain

import click

from arraysplit_cli import formats
from arraysplit_cli.cli.options import Given, flag
from arraysplit_cli.commands.output_storage import Target
from arraysplit_cli.commands.settings import Settings
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.dataset.source import unpacking_before_casts
from arraysplit_cli.engine.commit.read_files import ReadFiles
from arraysplit_cli.engine.job import Policy, Resources
from arraysplit_cli.manifest.recipe import Joining, Label, Recipe, Subset
from arraysplit_cli.model.contents import RawLayout
from arraysplit_cli.model.selections import with_lists
from arraysplit_cli.plan.boundary import STATISTIC_MODES
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.storage import resolved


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
    backend, device = given.get("backend") or "cpu", given.get("device")
    if device is not None and backend != "gpu":
        raise click.UsageError("--device goes with --backend gpu.")
    return Resources(
        given["jobs"],
        given["max_memory"],
        backend,
        device or 0,
        given.get("scheduler"),
        given["temp_dir"] or None,
    )


def settings_of(given: Given, output_name: str) -> Settings:
    """The suffix of `output_name`, which may be a template, can choose the format."""
    output_name = output_name.rstrip("/")
    version = given["zarr_format"] and int(given["zarr_format"])
    recipe = recipe_of(given, given["format"] or formats.by_suffix(output_name))
    is_ome = bool(formats.OME_SUFFIX.search(output_name))
    return Settings(
        recipe._replace(choice=recipe.choice._replace(is_ome=is_ome)),
        resources_of(given),
        Target(
            given["format"],
            version,
            given["chunks"],
            given["shards"],
            given["compression"],
            output_name,
        ),
        _policy_of(given),
        given["dry_run"],
        given.get("fill_missing"),
    )


def recipe_of(given: Given, output_format: str | None = None) -> Recipe:
    recipe = Recipe(choice_of(given, output_format), joining_of(given), subset=subset_of(given))
    return unpacking_before_casts(recipe)


def _policy_of(given: Given) -> Policy:
    """A name of labels that is no file, but an array or a period, does no harm here."""
    names = filter(None, map(given.get, ("take", "stratify", "group_by", "by")))
    lists = [formats.file_and_column(name)[0] for name in names]
    read = ReadFiles(filter(None, [*lists, given.get("files_from"), given["scheduler"]]))
    share, append = given.get("task"), given.get("append")
    return Policy(given["force"], given["resume"], given["fsync"], share, read, lists, append)


def choice_of(given: Given, output_format: str | None = None) -> ArrayChoice:
    if (members := given["members"]) is not None and (given["offsets"] or given["axis"]):
        raise click.UsageError("--members works on no axis, so drop --axis and --offsets.")
    if members == "":
        raise click.UsageError("--members needs a pattern.")
    needs = "pad", "squeeze", "stack", "by_coords", "duplicates"
    is_ordered = any(map(given.get, ("shuffle", "stratify", "group_by", "by", "take")))
    is_reversed = any((part.step or 1) < 0 for _, part in subset_of(given).slices)
    return ArrayChoice(
        given["dataset"],
        given["exclude"],
        given["copy"],
        raw_layout_of(given),
        given["offsets"],
        members,
        needs=tuple(flag(name) for name in needs if given.get(name)),
        is_bare=bool(output_format and formats.FORMATS[output_format].bare),
        is_tiff=output_format == "tiff",
        reorders=is_ordered or is_reversed or bool(given["transpose"]),
        dims=given["dims"] or (),
        has_axis=bool(given["axis"]),
        attributes=given.get("attributes"),
    )


def raw_layout_of(given: Given) -> RawLayout | None:
    dtype, shape, offset = given["dtype"], given["shape"], given["offset"]
    if dtype is None:
        if shape is not None or offset is not None:
            raise click.UsageError(
                "--shape and --offset describe a raw file, and need its --dtype."
            )
        return None
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise click.UsageError(f"--dtype {dtype} is no element of a fixed size. See --shape.")
    if shape and shape.count(-1) > 1:
        raise click.UsageError("--shape may have only one -1.")
    return RawLayout(dtype, (-1,) if shape is None else shape, offset or 0)


def subset_of(given: Given) -> Subset:
    slices, selects, casts = (list(chain(*given[n])) for n in ("slice", "select", "cast"))
    # A command that takes a rule deals its rows out later.
    is_shuffled = given.get("shuffle", False) and "sections" not in given
    return Subset(
        slices,
        with_lists(selects),
        given["use_bounds"] is False,
        given["take"],
        is_nearest=given["nearest"],
        shuffle=is_shuffled,
        seed=(is_shuffled and given["seed"]) or 0,
        unpack=given["unpack"],
        casts=casts,
        transpose=given["transpose"] or (),
    )


def joining_of(given: Given) -> Joining:
    if "by_coords" not in given:
        return Joining(check=given["check"])
    if (predictions := given.get("from")) is not None and given.get("check"):
        raise click.UsageError("--from and --check exclude each other: only parts have checksums.")
    axes, may_cut = given["axis"] or (), "concat" in given
    if axes[1:] and not (may_cut or given["by_coords"] or predictions):
        raise click.UsageError(
            "Files are joined along one --axis. A grid needs its manifest, or --by-coords."
        )
    return Joining(
        axes,
        given.get("stack", False),
        given["sort"],
        given["by_coords"],
        given["duplicates"],
        given["tolerance"] or 0,
        fills_parts=given.get("fill_missing") is not None,
        fills_chunks=given.get("allow_missing_chunks", False),
        renumber=given.get("renumber", False),
        check=given.get("check", False),
        predictions=predictions,
        outputs=[resolved(given["output"].rstrip("/"))] if predictions else [],
        blend=given.get("blend"),
        trim=given.get("trim") or 0,
        merges=given.get("merge", False),
        label=Label(*given["label"]) if given.get("label") else None,
        match=given.get("match"),
    )
