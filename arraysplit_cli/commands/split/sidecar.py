"""What of a source no part can hold, and writing that into the split's sidecar."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.commands.output_storage import Target
from arraysplit_cli.commands.outputs import Laid, as_one_file, plan_job
from arraysplit_cli.commands.settings import Settings
from arraysplit_cli.dataset import Dataset, attachments
from arraysplit_cli.dataset.unpacking import as_packed
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job, Observer, Policy
from arraysplit_cli.engine.run import run_job
from arraysplit_cli.formats.attachments import checksum, copy_into
from arraysplit_cli.manifest.contents import is_recordable
from arraysplit_cli.manifest.sidecar import KeptFile, Sidecar
from arraysplit_cli.model.contents import Attachment, Contents, Variable, no_warning
from arraysplit_cli.partition import Partition
from arraysplit_cli.storage import locate


class Leftovers(NamedTuple):
    arrays: Sequence[str]
    """The parts lack these arrays, or some of their values."""
    has_skeleton: bool
    attachments: Sequence[Attachment]


def with_attachments_to_keep(dataset: Dataset, is_partial: bool) -> Dataset:
    """A file may speak of any row, so a split of only some rows keeps none."""
    contents, recipe = dataset.contents, dataset.recipe
    is_partial |= attachments.picks_rows(recipe)
    contents = attachments.keeping(contents, lambda each: not is_partial)
    contents = attachments.still_true(contents, attachments.changes_arrays(recipe))
    return replace(dataset, contents=contents)


def leftovers_of(laid: Laid, job: Job) -> Leftovers:
    contents, held = laid.dataset.contents, set(job.source_names)
    crossing = set(laid.dropped_pairs)
    for matrix in (each for each in contents.schema.ragged if each.label in laid.dropped_pairs):
        crossing.update((matrix.offsets, *matrix.entries))
    arrays = [v.name for v in contents.arrays if v.name in crossing or v.name not in held]
    holders = [*contents.groups.values(), *(v.attributes for v in contents.variables)]
    lends = contents.extras or not all(is_recordable(v) for own in holders for v in own.values())
    # A part in the source's format has all that, unless it has only some of the arrays.
    is_lent = job.contents.format == contents.format and job.holdings is None
    return Leftovers(
        arrays, bool(contents.template and lends and not is_lent), contents.attachments
    )


def write(
    leftovers: Leftovers,
    dataset: Dataset,
    folder: str,
    name: str,
    settings: Settings,
    observer: Observer,
) -> Sidecar:
    """The files are staged in the local `folder`, which will be published under this `name`."""

    def recorded(own: str) -> KeptFile:
        size = locate(path := os.path.join(folder, own)).total_bytes()
        return KeptFile(f"{name}/{own}", size, checksum(Attachment(own, "", size, path, 0)))

    sidecar, contents = Sidecar(), dataset.contents
    if leftovers.arrays:
        job = _write_arrays(dataset, leftovers.arrays, folder, settings, observer)
        names = zip(job.source_names, (v.name for v in job.contents.variables), strict=True)
        sidecar = Sidecar(recorded(job.names[0]), dict(names))
    if leftovers.has_skeleton:
        own = f"skeleton{formats.FORMATS[contents.format].suffixes[0]}"
        packed = replace(contents, variables=tuple(map(as_packed, contents.variables)))
        formats.load(contents.format).create_skeleton(os.path.join(folder, own), packed)
        sidecar = sidecar._replace(skeleton=recorded(own))
    attached = []
    for number, attachment in enumerate(leftovers.attachments):
        with (locate(folder) / (own := f"attachment-{number}")).open("create") as file:
            copy_into(file, 0, attachment)
        attached.append((recorded(own), attachment))
    return sidecar._replace(attachments=attached)


def _write_arrays(
    dataset: Dataset, names: Sequence[str], folder: str, settings: Settings, observer: Observer
) -> Job:
    """This is a job of its own, on this machine. The manifest has the arrays' attributes."""
    resources = settings.resources._replace(backend="cpu", scheduler=None)
    whole = as_one_file(dataset).dataset
    chosen = (whole.variables[name] for name in names)
    contents = Contents("npz", tuple(Variable(v.name, v.shape, v.layout) for v in chosen))
    whole = replace(whole, contents=contents, grid=None, recipe=whole.recipe._replace(picks=()))
    format = "hdf5" if any(v.dtype.hasobject for v in contents.variables) else "npz"
    suffix = formats.FORMATS[format].suffixes[0]
    settings = settings._replace(resources=resources, target=Target(), policy=Policy(fsync=False))
    laid, change = Laid(whole, Partition.of(contents), None, {}), whole.change((), no_warning)
    job = plan_job(laid, change, settings, format, suffix, folder, [f"arrays{suffix}"])
    driver = Driver(resources, observer, folder)
    run_job(job, SourceState.of(job), Hooks(lambda: None), settings.policy, driver, False)
    return job
