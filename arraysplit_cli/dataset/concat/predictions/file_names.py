"""Which file of a folder holds the prediction for each part of a split."""

import os
from collections.abc import Container

from arraysplit_cli import formats
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.errors import Refusal, UsageError, count_text, list_text, naming
from arraysplit_cli.storage import locate, resolved


def find_predictions(
    parts: Parts, folder: str, outputs: Container[str], may_lack: bool
) -> list[str | None]:
    """Files of other kinds, such as logs and previews, are passed over. So are the job's own
    `outputs`, and the parts themselves where predictions were saved beside them."""
    with naming(folder, "read"):
        if locate(folder).kind() != "folder" or formats.is_store_folder(folder):
            raise UsageError(f"--from needs a folder with a file for each part, not {folder}.")
        names = sorted(c.name for c in locate(folder).children() if not c.name.startswith("."))
    is_beside = resolved(folder) == resolved(parts.folder or ".")
    own = parts.manifest.entries if is_beside else set()
    by_stem: dict[str, list[str]] = {}
    for name in names:
        by_stem.setdefault(_stem(name), []).append(name)
    stems = [_stem(part.path) for part in parts.manifest.parts]
    if len(set(stems)) < len(stems):
        raise Refusal(f"the parts of {parts.path} share a stem, by which --from tells them apart.")
    # A model may have rewritten all the parts in place, but not just some of them.
    if own and not any(_of_arrays(by_stem.get(stem, []), own) for stem in stems):
        own = own.difference(part.path for part in parts.manifest.parts)
    candidates = [[name for name in by_stem.pop(stem, []) if name not in own] for stem in stems]
    arrays = [_of_arrays(alike, own) for alike in candidates]
    if not any(arrays):  # Tables are left, and files that only their contents tell.
        arrays = [alike[:1] for alike in candidates]
    for alike in (alike for alike in arrays if alike[1:]):
        raise Refusal(f"{folder} has both {' and '.join(alike)}. Move all but one away.")
    found = [os.path.join(folder, alike[0]) if alike else None for alike in arrays]
    missing = [f"{stem}.*" for stem, path in zip(stems, found, strict=True) if not path]
    # An array of another format than the predictions, such as a checkpoint, is none of them.
    used = {formats.by_suffix(path) for path in found if path}
    extra = [
        name
        for name in _of_arrays([name for each in by_stem.values() for name in each], own)
        if not used or formats.by_suffix(name) in used
        if resolved(os.path.join(folder, name)) not in outputs
    ]
    facts = []
    if missing and (extra or not may_lack or not any(found)):
        count = count_text(len(missing), "prediction")
        facts.append(f"lacks {count} of {len(stems):,}: {list_text(missing, 4)}.")
    if extra:
        facts.append(f"has {list_text(extra, 4)}, and {parts.path} has no part of such a stem.")
    if facts:
        way_out = "Move it away." if extra else "Use --fill-missing VALUE to join anyway."
        if missing and (extra or not any(found)):
            way_out = "Name each prediction as its part, with the extension of its own format."
        raise Refusal(f"{folder} {' It '.join(facts)} {way_out}")
    return found


def _of_arrays(names: list[str], others: Container[str]) -> list[str]:
    return [name for name in names if formats.by_suffix(name) and name not in others]


def _stem(name: str) -> str:
    """A number after a point belongs to the stem, as in tile.12. numpy.save adds its suffix to
    any other, as in tile.tif.npy."""
    stem, suffix = os.path.splitext(name)
    if not suffix[1:2].isalpha():
        return name
    return _stem(stem) if formats.by_suffix(stem) else stem.removesuffix(".ome")
