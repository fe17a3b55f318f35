"""From the arrays that outputs should hold to what their format makes of them, and the plans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from arraysplit_cli import backends, formats
from arraysplit_cli.conventions.cf.coordinates import (
    auxiliaries,
    data_variables,
    dependents,
    with_scalar_coordinates,
)
from arraysplit_cli.engine.job import FileSet, Job
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.settings import Settings
from arraysplit_cli.jobs.storage import check_options, storage_for
from arraysplit_cli.model.contents import (
    Contents,
    Variable,
    Warn,
    attribute_bytes,
    large_attributes,
)
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.storage import is_url, resolved

_ATTRIBUTE_COPIES = 8
"""While an attribute passes from one file to another, this many copies of it may be in memory."""


class Design(NamedTuple):
    contents: Contents
    plans: list[Plan]
    names: tuple[str, ...]
    """Each plan's variable was wanted under this name."""
    attribute_memory: int

    def job(self, sources: FileSet, folder: str, names: Sequence[str], **more: Any) -> Job:
        """`more` are the further fields of a job."""
        more["attribute_memory"] = self.attribute_memory
        contents = replace(self.contents, folder=None if is_url(folder) else resolved(folder))
        job = Job(self.plans, sources, contents, folder, names, **more)
        measured = {plan.array: plan for plan in with_element_sizes(job.work, sources)}
        return replace(job, plans=[measured.get(plan.array, plan) for plan in self.plans])


def plan_outputs(
    wanted: Contents,
    settings: Settings,
    format: str,
    suffix: str,
    make_plan: Callable[[Variable, Variable], Plan],
    warn: Warn,
) -> Design:
    """`wanted` has the shapes of the largest output. `make_plan` is given each wanted variable
    with what the format made of it."""
    target, direct = settings.target, backends.may_be_bypassed(settings.resources.backend)
    attribute_memory = _attribute_memory(wanted, format)
    wanted = (
        _lone(wanted, warn) if formats.FORMATS[format].lone else with_scalar_coordinates(wanted)
    )
    check_options(wanted, target, format)
    version = target.version_for(format, wanted)
    if wanted.ties and format == "zarr":
        wanted = _in_zarr_version(wanted, version or 3)
    silent = auxiliaries(wanted)
    variables = [
        replace(v, storage=storage_for(v, target, format, v.name in silent)) if v.has_values else v
        for v in wanted.variables
    ]

    def attempt() -> tuple[list[Variable], Contents, list[Plan]]:
        contents = replace(wanted, variables=tuple(variables), version=version)
        adapted = formats.load(format).adapt(contents, suffix, warn)
        kept = variables if len(variables) == len(adapted.variables) else contents.arrays
        plans = [make_plan(*pair) for pair in zip(kept, adapted.variables, strict=True)]
        plans = [p._replace(array=n, direct=direct and p.direct) for n, p in enumerate(plans)]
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
    adapted = formats.load(format).with_lengths(adapted, lengths)
    return Design(adapted, plans, tuple(variable.name for variable in kept), attribute_memory)


def with_true_extent(
    contents: Contents, changed: Mapping[str, Sequence[int]], warn: Warn, *known: Any
) -> Contents:
    """Return the contents for outputs in which these axes change. A bare array imports nothing."""
    if not any([*contents.groups.values(), *(v.attributes or v.dims for v in contents.variables)]):
        return contents
    from arraysplit_cli.conventions.cf import extent

    return extent.with_true_extent(contents, changed, warn, *known)


def _in_output_byte_order(plan: Plan) -> Plan:
    """A transform can swap the bytes of its results, which spares them another pass."""
    dtype = plan.outputs.layouts[0].dtype
    is_swapped = plan.transforms and dtype.kind in "iuf" and dtype == plan.dtype.newbyteorder()
    is_plain = not (plan.boundary or plan.views) and plan.gap is None
    return plan._replace(dtype=dtype) if is_swapped and is_plain else plan


def _in_zarr_version(wanted: Contents, version: int) -> Contents:
    """Zarr 3 names an array's axes itself. In Zarr 2, only the convention's attributes do."""
    assert wanted.ties is not None
    if version == wanted.version or not (names := wanted.ties.axis_names(wanted.groups)):
        return wanted
    variables = tuple(
        replace(
            v, dims=tuple(v.per_axis(list[str | None](names[v.name]), None)) if version == 3 else ()
        )
        if v.name in names
        else v
        for v in wanted.variables
    )
    wanted = wanted.with_changes(wanted.ties.zarr_attributes(wanted.groups, version))
    return replace(wanted, variables=variables, nests_chunks=True)


def _lone(wanted: Contents, warn: Warn) -> Contents:
    """For a file of one array, the coordinates that came with it are left behind."""
    named = with_scalar_coordinates(wanted)  # A squeezed coordinate is still one.
    names, silent = {variable.name for variable in data_variables(named)}, dependents(named)
    for matrix in wanted.ties.ragged if wanted.ties else ():
        if matrix.keys and matrix.values[0] in names:
            raise Refusal(
                f"{matrix.label} is sparse, and so is several arrays. Use --format hdf5 or zarr."
            )
    chosen = [variable for variable in wanted.arrays if variable.name in names]
    chosen = [variable for variable in chosen if variable.name not in silent] or chosen
    is_tied = wanted.ties and len(wanted.arrays) - len(wanted.ties.implied) > 1
    if len(chosen) != 1 or len(wanted.arrays) == 1 or is_tied:
        return wanted
    left = [array.name for array in wanted.arrays if array not in chosen]
    warn(f"the output holds only {chosen[0].name}, without its coordinates: {list_text(left)}.")
    return replace(wanted, variables=tuple(chosen))


def _attribute_memory(contents: Contents, format: str) -> int:
    """Within one format, large attributes are copied in turn. A conversion encodes all at once."""
    owners = [*contents.groups.values(), *(variable.attributes for variable in contents.variables)]
    sizes = [attribute_bytes(value) for each in owners for value in large_attributes(each).values()]
    return _ATTRIBUTE_COPIES * (max(sizes, default=0) if format == contents.format else sum(sizes))
