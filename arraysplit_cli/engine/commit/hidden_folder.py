"""The hidden folder beside a job's outputs, which holds its notes while it is unfinished."""

import json
import os
import zlib
from contextlib import suppress
from typing import Any

from arraysplit_cli.engine.job import anchored
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.partition.names import is_plain
from arraysplit_cli.storage import is_url, locate

PREFIX = ".arraysplit-"
TEMPORARY = ".arraysplit.stages-"
_MAX_NOTE_BYTES = 2**30


class Busy(Refusal):
    def __init__(self, shown: str) -> None:
        super().__init__(f"another arraysplit is writing {shown}. Let it finish first.")


class HiddenFolder:
    def __init__(self, folder: str, key: str) -> None:
        """Jobs with the same `key`, the name that they publish last, exclude each other."""
        self.folder, self.shown = folder or ".", os.path.join(folder, key)
        self.path = os.path.join(self.folder, f"{PREFIX}{zlib.crc32(os.fsencode(key)):08x}")

    def exists(self) -> bool:
        return locate(self.path).kind() == "folder"

    def read_note(self, name: str) -> Any:
        return read_note(self.path, name)

    def write_note(self, name: str, note: Any) -> None:
        (locate(self.path) / name).write(json.dumps(note).encode())

    def temporary_folder(self, parent: str) -> str:
        """Return the folder for intermediates: that of an earlier run, or else a new one."""
        if noted := self.noted_temporary_folder():
            return noted
        # It is noted first, so that a later run can remove it wherever this one is killed.
        path = anchored(os.path.join(parent, f"{TEMPORARY}{unique_name()}"))
        self.write_note("temporary", path)
        if not is_url(path):
            with naming(parent, "write to"):
                os.makedirs(path, 0o700)
        return path

    def noted_temporary_folder(self) -> str | None:
        with suppress(OSError, TypeError, ValueError):
            path = self.read_note("temporary")
            if os.path.basename(path).startswith(TEMPORARY) and locate(path).kind() == "folder":
                return str(path)
        return None


def read_note(hidden: str, name: str) -> Any:
    if (text := (locate(hidden) / name).read(_MAX_NOTE_BYTES)) is None:
        raise FileNotFoundError(name)
    return json.loads(text)


def claims_in(hidden: str) -> set[str]:
    """Return the names that an unfinished job was giving or taking."""
    with suppress(FileNotFoundError, TypeError, ValueError):  # A power cut may empty the note.
        return set(filter(is_plain, read_note(hidden, "claims")))
    return set()


def unique_name() -> str:
    return os.urandom(8).hex()
