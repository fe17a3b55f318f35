"""What a manifest records of the things that no part can hold, and the names of their files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arraysplit_cli.formats import FOLDER_NOTES
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import AnyPath, locate

SIDECAR_SUFFIX = ".sidecar"
LIST_NAMES = "rows.npy", "order.npy"
"""Version 2 of the manifest had these beside the parts, after the stem and a dot."""
_OWN_NAME = rf"(rows|order)\.npy|(arrays|skeleton)\.(npz|h5)|attachment-\d+|{FOLDER_NOTES}"
_OF_ATTACHMENTS = "name", "format", "group", "describes_arrays", "is_data"


class KeptFile(NamedTuple):
    path: str
    """The path begins in the manifest's folder."""
    size: int
    checksum: str


class Sidecar(NamedTuple):
    arrays: KeptFile | None = None
    """This file holds some arrays whole, with their rows in the order of the parts."""
    names: Mapping[str, str] = {}
    """By the source's name for each, the file has this name for it."""
    skeleton: KeptFile | None = None
    """This is the source without its values, and lends a join its links and the like."""
    attachments: Sequence[tuple[KeptFile, Attachment]] = ()

    @property
    def files(self) -> list[KeptFile]:
        return [*filter(None, (self.arrays, self.skeleton)), *(f for f, _ in self.attachments)]


def is_only_a_sidecar(path: AnyPath) -> bool:
    """Whether a folder holds nothing but a sidecar's own files, so that it may be replaced."""
    folder = locate(path)
    return folder.name.endswith(SIDECAR_SUFFIX) and all(
        re.fullmatch(_OWN_NAME, name) and not is_folder for name, is_folder, _ in folder.children()
    )


def file_to_json(file: KeptFile) -> dict[str, Any]:
    return {"path": file.path, "size": file.size, "xxh3_128": file.checksum}


def sidecar_to_json(sidecar: Sidecar) -> dict[str, Any]:
    return {
        "arrays": sidecar.arrays and file_to_json(sidecar.arrays) | {"names": sidecar.names},
        "skeleton": sidecar.skeleton and file_to_json(sidecar.skeleton),
        "attachments": [
            file_to_json(file) | {key: getattr(attachment, key) for key in _OF_ATTACHMENTS}
            for file, attachment in sidecar.attachments
        ],
    }


def sidecar_from_json(entry: dict[str, Any]) -> Sidecar:
    arrays, skeleton, attached = entry["arrays"], entry["skeleton"], entry["attachments"]
    return Sidecar(
        arrays and file_from_json(arrays),
        arrays["names"] if arrays else {},
        skeleton and file_from_json(skeleton),
        [(file_from_json(each), _attachment_from_json(each)) for each in attached],
    )


def _attachment_from_json(entry: dict[str, Any]) -> Attachment:
    return Attachment(size=entry["size"], **{key: entry[key] for key in _OF_ATTACHMENTS})


def file_from_json(entry: dict[str, Any]) -> KeptFile:
    return KeptFile(entry["path"], entry["size"], entry["xxh3_128"])
