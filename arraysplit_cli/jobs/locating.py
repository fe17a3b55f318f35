"""Finding the manifest that a user means."""

import os
from collections.abc import Sequence
from contextlib import suppress

from arraysplit_cli import formats, manifest
from arraysplit_cli.engine.roster import Roster
from arraysplit_cli.engine.staging import PREFIX, Staging
from arraysplit_cli.errors import Refusal, UsageError, list_text, naming
from arraysplit_cli.formats.detection import is_store_folder


def find_manifest(path: str) -> str | None:
    """The manifest that `path` is or holds. None if it is an array file, or nothing."""
    if not os.path.isdir(path):
        if path.lower().endswith(manifest.SUFFIX):
            return _published(path)
        if not os.path.isfile(path) or os.path.basename(path) in formats.ZARR_MARKERS:
            return None
        with naming(path, "read"), open(path, "rb") as file:
            return path if manifest.FORMAT.encode() in file.read(64) else None
    if is_store_folder(path):
        return None
    with naming(path, "read"):
        entries = sorted(os.listdir(path))
    found = [
        name for name in entries if name.endswith(manifest.SUFFIX) and not name.startswith("._")
    ]
    if len(found) > 1:
        raise UsageError(f"{path} has several manifests: {list_text(found)}. Name one.")
    if not found and (hidden := [name for name in entries if name.startswith(PREFIX)]):
        for name in hidden:
            _check_shares(os.path.join(path, name), path)
        raise Refusal(f"the split into {path} is not finished. Run it again with --resume.")
    if not found:
        raise Refusal(f"{path} has no manifest. To join files that have none, list them.")
    return _published(os.path.join(path, found[0]))


def _published(path: str) -> str:
    """While shares are at work, a manifest at `path` is that of the split which they replace."""
    _check_shares(Staging(*os.path.split(path)).path, path)
    return path


def _check_shares(staging: str, shown: str) -> None:
    with suppress(PermissionError):  # Another user's staging folder says nothing.
        if roster := Roster.read(staging):
            roster.check_published(shown, f", or give it up by deleting {staging}")


def manifest_among(paths: Sequence[str]) -> str | None:
    """A shell's `parts/*` lists the manifest with its parts, and means the manifest."""
    if len(paths) == 1:
        return find_manifest(paths[0])
    if (found := next((path for path in paths if path.endswith(manifest.SUFFIX)), None)) is None:
        return None
    folder = os.path.dirname(found)
    own = {os.path.join(folder, part.path) for part in manifest.read(_published(found)).parts}
    if set(paths) - {found} != {path for path in own if os.path.exists(path)}:
        raise UsageError(f"give the manifest {found} alone, or only array files.")
    return found
