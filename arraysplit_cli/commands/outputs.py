"""Laying a dataset out in the outputs of a job. All commands plan through this."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from arraysplit_cli import backends, formats
from arraysplit_cli.commands.output_storage import (
    Target,
    check_options,
    check_small_floats,
    check_tensor_names,
    storage_for,
)
from arraysplit_cli.commands.settings import Settings
from arraysplit_cli.conventions.cf.coordinates import (
    auxiliaries,
    data_variables,
    dependents,
    with_scalar_coordinates,
)
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset, is_bare, updated
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError, about, list_text, naming
from arraysplit_cli.formats.conversion import out_of_netcdf3
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import (
    Contents,
    Variable,
    Warn,
    attribute_bytes,
    large_attributes,
)
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.partition import Partition, largest_shape
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.storage import is_url, resolved

_ATTRIBUTE_COPIES = 8
"""While an attribute passes from one file to another, this many copies of it may be in memory."""


class Laid(NamedTuple):
    """A dataset as it lies in its outputs, which is all that writing or verifying them needs."""

    dataset: Dataset
    """Each of its ragged arrays is those of all the outputs, end to end."""
    partition: Partition
    padding: Padding | None
    dropped_pairs: dict[str, int]

    def planner(self) -> Callable[[str, Sequence[Layout]], Plan]:
        """Return what plans an array, given the layout of all its outputs or of each."""
        dataset, partition, boundary_of = self.dataset, self.partition, None
        if self.padding:
            from arraysplit_cli.dataset.padding import boundaries

            boundary_of = boundaries(dataset, self.padding)

        def plan(name: str, layouts: Sequence[Layout]) -> Plan:
            outputs = partition.tiling(variable := dataset.variables[name], layouts)
            boundary = boundary_of(variable, outputs, partition.axes[name]) if boundary_of else None
            if (array := dataset.arrays[name]).maps and not boundary:
                from arraysplit_cli.lazy.take import with_movable_chunks

                array = with_movable_chunks(array, outputs.layouts[0])
            return Plan(array, outputs, boundary)

        return plan


def lay_out(dataset: Dataset, partition: Partition, padding: Padding | None) -> Laid:
    if padding and dataset.table_form:
        raise UsageError(
            "a table cannot be padded, by pad or by --pad, as its new rows would have no cells."
        )
    if is_bare(dataset.contents):
        return Laid(dataset, partition, padding, {})
    from arraysplit_cli.dataset.cut import cut_declared

    dataset, partition, dropped_pairs = cut_declared(dataset, partition)
    return Laid(dataset, partition, padding, dropped_pairs)


def for_target(
    dataset: Dataset, dimensions: Sequence[Dimension], target: Target
) -> tuple[Dataset, Sequence[Dimension]]:
    """Return a dataset as the readers of its outputs need it, and the dimensions to cut in that."""
    format = target.format_for(dataset.contents.format)
    if dataset.contents.format == "tiff" and not target.is_ome:
        from arraysplit_cli.dataset.rasters import with_bands_first

        return with_bands_first(dataset, dimensions, format)
    if not target.is_ome or format != formats.by_suffix(target.name) or dataset.contents.schema:
        return dataset, dimensions
    from arraysplit_cli.dataset.images import as_image, is_image

    if target.format and not is_image(dataset):  # The user vouches for the name.
        return dataset, dimensions
    with about(dataset.label):
        return as_image(dataset, dimensions, format)


def as_one_file(dataset: Dataset) -> Laid:
    with about(dataset.label):
        return lay_out(dataset, Partition.of(dataset.contents), None)


def plan_job(
    laid: Laid,
    change: Change,
    settings: Settings,
    format: str,
    suffix: str,
    folder: str,
    names: Sequence[str],
) -> Job:
    """`change` says how the outputs differ from the dataset."""
    dataset, partition, warn = laid.dataset, laid.partition, change.warn

    def as_largest(variable: Variable) -> Variable:
        part = variable.resized(largest_shape(partition.tiling(variable, [variable.layout])))
        return part.with_axes(without(tuple(range(len(part.shape))), partition.dropped(variable)))

    wanted = dataset.contents
    if laid.padding:
        from arraysplit_cli.dataset.padding import padded_contents

        wanted = padded_contents(replace(dataset, contents=wanted), change.dimensions, laid.padding)
    if partition.cuts:
        parts = map(as_largest, filter(partition.is_in_parts, wanted.variables))
        wanted = updated(replace(wanted, variables=tuple(parts)), change)
    is_image = dataset.recipe.for_ome
    suffix = f".ome{suffix}" if is_image else suffix
    kept, contents, plans = _in_format(wanted, settings, format, suffix, laid, warn)
    if read := settings.policy.read:
        read.add(parts.path for parts, _ in dataset.listed_parts)
    contents = replace(contents, folder=None if is_url(folder) else resolved(folder))
    job = Job(plans, dataset.files, contents, folder, names, source_names=[v.name for v in kept])
    if is_image and format == "zarr":
        from arraysplit_cli.conventions.ome_image import with_multiscales

        step = partial(with_multiscales, kept[0].dims, plans[0].outputs.stored_shape)
        job = replace(job, own_metadata=[step])
    measured = {plan.array: plan for plan in with_element_sizes(job.work, dataset.files)}
    return replace(
        job,
        plans=[measured.get(plan.array, plan) for plan in plans],
        depends=dataset.depends,
        input_count=len(dataset.parts) if dataset.parts else None,
        bindings=dataset.bindings_of(change.dimensions),
        left_out=list(dict.fromkeys((*wanted.unread, *wanted.left_out, *contents.left_out))),
        attribute_memory=_attribute_memory(wanted, format),
    )


def _in_format(
    wanted: Contents,
    settings: Settings,
    format: str,
    suffix: str,
    laid: Laid,
    warn: Warn,
) -> tuple[list[Variable], Contents, list[Plan]]:
    """Return the wanted variables that a format keeps, what it makes of them, and their plans."""
    target, direct = settings.target, backends.may_be_bypassed(settings.resources.backend)
    is_own = format == wanted.format and all(
        variable.native_to(format) for variable in wanted.arrays
    )
    is_level = format == "zarr" and suffix.startswith(".ome.")
    row, plan_of = formats.FORMATS[format], laid.planner()
    is_apart = row.lone and row.bare and laid.partition.is_by_variable
    is_lone = is_level or (row.lone and not (is_own or is_apart))
    wanted = _lone(wanted) if is_lone else with_scalar_coordinates(wanted)
    if formats.FORMATS[format].bare and settings.recipe.subset.unpack is not False:
        wanted = out_of_netcdf3(wanted)
    check_options(wanted, target, format)
    check_small_floats(wanted, format)
    check_tensor_names(wanted, format)
    version = target.version_for(format, wanted)
    if wanted.schema and format == "zarr":
        from arraysplit_cli.conventions.ome import in_zarr

        wanted = in_zarr(wanted, version or 3)
    silent = auxiliaries(wanted)
    variables = [
        replace(v, storage=storage_for(v, target, format, v.name in silent)) if v.has_values else v
        for v in wanted.variables
    ]

    def attempt() -> tuple[list[Variable], Contents, list[Plan]]:
        contents = replace(wanted, variables=tuple(variables), version=version)
        if is_level:
            from arraysplit_cli.conventions.ome_image import as_level

            contents = as_level(contents)
        lost = list(contents.left_out)
        files = [replace(contents, variables=(v,)) for v in variables] if is_apart else [contents]
        each = [formats.load(format).adapt(own, suffix, lost.append) for own in files]
        adapted = replace(each[0], variables=tuple(v for own in each for v in own.variables))
        is_typed = bool(target.compression and target.compression[1] is not None)
        adapted = replace(adapted, left_out=tuple(lost), exact_levels=is_typed)
        empty = {variable.name for variable in adapted.variables if not variable.has_values}
        kept = variables
        if len(variables) > len(adapted.variables):
            kept = [v for v in variables if v.has_values or v.name in empty]
        plans = [
            plan_of(v.name, [new.layout]) for v, new in zip(kept, adapted.variables, strict=True)
        ]
        plans = [p._replace(array=n, direct=direct) for n, p in enumerate(plans)]
        return kept, adapted, list(map(_in_output_byte_order, plans))

    kept, adapted, plans = attempt()
    spoiled = [
        variable
        for variable, stored, plan in zip(kept, adapted.variables, plans, strict=True)
        if stored.storage.lossy and survey(plan)[Route.VALUES]
    ]
    if spoiled:
        variables = [
            replace(v, storage=v.storage._replace(lossy=False)) if v in spoiled else v
            for v in variables
        ]
        _, adapted, plans = attempt()
    for warning in adapted.warnings:
        warn(warning)
    lossy = [
        v.label
        for v, new in zip(kept, adapted.variables, strict=True)
        if v.storage.lossy > new.storage.lossy
    ]
    if lossy and formats.FORMATS[format].chunked:
        warn(
            f"the lossy filter of {list_text(lossy)} is dropped, "
            "as applying it again could change values."
        )
    lengths = [plan.outputs.stored_lengths() for plan in plans]
    return kept, formats.load(format).with_lengths(adapted, lengths), plans


def _in_output_byte_order(plan: Plan) -> Plan:
    """A transform can swap the bytes of its results, which spares them another pass."""
    dtype, source = plan.outputs.layouts[0].dtype, plan.source
    is_swapped = source.converts and dtype.kind in "iuf" and dtype == plan.dtype.newbyteorder()
    if not is_swapped or plan.boundary or source.is_by_rows:
        return plan
    return plan._replace(source=source.but(dtype=dtype))


def _lone(wanted: Contents) -> Contents:
    """For a file of one array, the coordinates that came with it are left behind."""
    named = with_scalar_coordinates(wanted)  # A squeezed coordinate is still one.
    names, silent = {variable.name for variable in data_variables(named)}, dependents(named)
    for matrix in wanted.schema.ragged:
        if matrix.keys and matrix.values[0] in names:
            raise Refusal(
                f"{matrix.label} is sparse, and so is several arrays. Use --format hdf5 or zarr."
            )
    chosen = [variable for variable in wanted.arrays if variable.name in names]
    chosen = [variable for variable in chosen if variable.name not in silent] or chosen
    is_bound = wanted.schema and len(wanted.arrays) - len(wanted.schema.implied) > 1
    if len(chosen) != 1 or len(wanted.arrays) == 1 or is_bound:
        return wanted
    left = [array.name for array in wanted.arrays if array not in chosen]
    lost = f"the coordinates of {chosen[0].name} ({list_text(left)})"
    return replace(wanted, variables=tuple(chosen), left_out=(*wanted.left_out, lost))


def _attribute_memory(contents: Contents, format: str) -> int:
    """Within one format, large attributes are copied in turn. A conversion encodes all at once."""
    owners = [*contents.groups.values(), *(variable.attributes for variable in contents.variables)]
    sizes = [attribute_bytes(value) for each in owners for value in large_attributes(each).values()]
    return _ATTRIBUTE_COPIES * (max(sizes, default=0) if format == contents.format else sum(sizes))


@contextmanager
def empty_output(job: Job) -> Iterator[str]:
    """Give the path of a scratch copy of the job's first output, with no values in it."""
    import tempfile

    format = formats.load(job.contents.format)
    with naming(tempfile.gettempdir(), "write to"), tempfile.TemporaryDirectory() as folder:
        new = job.new_file(0, path := os.path.join(folder, "part"))
        format.create(new, sparse=True)
        format.finish(new)
        yield path
