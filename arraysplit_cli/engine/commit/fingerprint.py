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
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.manifest.contents import storage_to_json
from arraysplit_cli.model.elements import dtype_to_json
from arraysplit_cli.plan import Plan

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_KNOWN = WeakKeyDictionary[Job, str]()


def fingerprint(job: Job) -> str:
    if job not in _KNOWN:
        digest = xxhash.xxh3_128()
        for text in _texts(job):
            digest.update(text.encode())
        _KNOWN[job] = digest.hexdigest()
    return _KNOWN[job]


def _canonical_json(fact: Any) -> str:
    return _ENCODER.encode(fact) + "\n"


def _texts(job: Job) -> Iterator[str]:
    filled = ((plan.array, stored_in(plan.source).fill) for plan in job.plans)
    fills = {str(array): canonical(fill).hex() for array, fill in filled if fill is not None}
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
    yield plan.may_move
    for node in plan.source.nodes():
        yield from node.facts()
    if plan.sources.substitutes:
        yield ["files", sorted(plan.sources.substitutes.items())]
    if job.holdings is not None:
        yield ["holders", list(plan.outputs.copies[:2])]
    if (kind := job.sources.kinds[0]) and kind.format == "raw":  # Only the call tells its dtype.
        yield ["raw", dtype_to_json(plan.sources.layouts[0].dtype)]
    if pad := plan.boundary:
        values = [[canonical(value).hex() for value in pair] for pair in pad.values]
        yield [pad.mode, pad.widths, values, pad.stat_lengths, pad.odd]
    for side in (plan.sources, plan.outputs):
        yield [side.strides, side.dropped]
        for spans in side.spans:
            yield from map(list, (spans.edges, spans.starts, spans.stops))
