"""The hash by which a journal or a manifest knows its job.

Two jobs have the same fingerprint if they make the same files from the same sources. Every fact is
named here, so that renaming a class or adding a field cannot change what users have stored.
"""

import json
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import xxhash

from arraysplit_cli.engine.copy.checksums import canonical
from arraysplit_cli.engine.job import Job
from arraysplit_cli.manifest.contents import storage_to_json
from arraysplit_cli.model.contents import Storage
from arraysplit_cli.model.elements import dtype_to_json
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Boundary
from arraysplit_cli.plan.placement import Tiling

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_KNOWN = WeakKeyDictionary[Job, dict[int, str]]()


def fingerprint(job: Job, version: int = 2) -> str:
    if version not in (known := _KNOWN.setdefault(job, {})):
        digest = xxhash.xxh3_128()
        for text in _version_1_texts(job) if version == 1 else _texts(job):
            digest.update(text.encode())
        known[version] = digest.hexdigest()
    return known[version]


def _canonical_json(fact: Any) -> str:
    return _ENCODER.encode(fact) + "\n"


def _texts(job: Job) -> Iterator[str]:
    fills = {str(array): canonical(value).hex() for array, value in job.sources.fills.items()}
    yield from map(_canonical_json, (list(job.names), job.contents.format, job.salt, fills))
    form, storage, plan_text, storage_text = None, None, "", ""
    for plan, variable in zip(job.plans, job.contents.variables, strict=True):
        # Neighbouring arrays are often alike, and there may be thousands.
        if variable.storage is not storage:
            storage_text = _canonical_json(storage_to_json(storage := variable.storage))
        if plan.form != form:
            form, plan_text = plan.form, "".join(map(_canonical_json, _plan_facts(plan, job)))
        yield from (_canonical_json(variable.name), storage_text)
        yield from (_canonical_json(variable.native), plan_text)


def _plan_facts(plan: Plan, job: Job) -> Iterator[Any]:
    yield from (plan.direct, *_picking(plan, job))
    if pad := plan.boundary:
        values = [[canonical(value).hex() for value in pair] for pair in pad.values]
        yield [pad.mode, pad.widths, values, pad.stat_lengths, pad.odd]
    for side in (plan.sources, plan.outputs):
        yield [side.strides, side.dropped]
        for spans in side.spans:
            yield from map(list, (spans.edges, spans.starts, spans.stops))


def _picking(plan: Plan, job: Job) -> Iterator[Any]:
    """A plain plan adds nothing here, so it keeps the hash that releases gave it."""
    for steps in plan.transforms:
        yield ["transform", *(step.facts() for step in steps)]
    for view in plan.views:
        yield ["view", view.facts()]
    if job.holdings is not None:
        yield ["holders", list(plan.outputs.copies[:2])]
    if (kind := job.sources.kinds[0]) and kind.format == "raw":  # Only the call tells its dtype.
        yield ["raw", dtype_to_json(plan.sources.layouts[0].dtype)]
    for axis, map in sorted(plan.maps.items()):
        is_range = isinstance(indices := map.indices, range)
        yield ["map", axis, [int(indices[0]), int(indices[-1])] if is_range else map.checksum]


def _version_1_texts(job: Job) -> Iterator[str]:
    """Version 1 hashed Python's text for these values, which rounds the constants of a pad."""
    yield from map(ascii, (job.names, job.contents.format, job.salt, job.sources.fills))
    for plan, variable in zip(job.plans, job.contents.variables, strict=True):
        yield from (ascii(variable.name), _storage_text(variable.storage), ascii(variable.native))
        yield from (_boundary_text(plan.boundary), ascii(plan.direct))
        yield from map(_tiling_text, (plan.sources, plan.outputs))
        yield from map(_canonical_json, _picking(plan, job))


def _storage_text(s: Storage) -> str:
    c = s.compression
    return (
        f"Storage(order={s.order!a}, chunks={s.chunks}, shards={s.shards}, compression=Compression("
        f"name={c.name!a}, level={c.level!a}, shuffle={c.shuffle!a}, checksum={c.checksum!a}), "
        f"limits={s.limits}, lossy={s.lossy!a})"
    )


def _boundary_text(b: Boundary | None) -> str:
    if b is None:
        return "None"
    return (
        f"Boundary(mode={b.mode!a}, widths={b.widths}, values={b.values!a}, "
        f"stat_lengths={b.stat_lengths}, odd={b.odd})"
    )


def _tiling_text(t: Tiling) -> str:
    spans = [f"Spans(edges={s.edges}, starts={s.starts}, stops={s.stops})" for s in t.spans]
    listed = f"{spans[0]}," if len(spans) == 1 else ", ".join(spans)
    return f"(({listed}), {t.strides}, {t.dropped})"
