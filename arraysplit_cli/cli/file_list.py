"""The files that were named on the command line, and in the list of --files-from."""

import io
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence

import click

from arraysplit_cli.cli.options import Given
from arraysplit_cli.dataset.source import checkpoint_or
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.model.lines import short_lines
from arraysplit_cli.partition.cuts import MAX_PARTS
from arraysplit_cli.room import counted
from arraysplit_cli.storage import is_url, locate
from arraysplit_cli.storage.session import public_name

_BOM = os.fsdecode(BOM_UTF8)
_NAME_BYTES = 320
"""A listed name of up to 250 characters takes so much memory."""


def paths_of(paths: Sequence[str], given: Given) -> list[str]:
    listed = _read_list(given["files_from"]) if given["files_from"] else ()
    return [*map(checkpoint_or, paths), *listed]


def _read_list(path: str) -> list[str]:
    """Blank lines are skipped. Spaces and quotes around a name go, unless a file has them."""
    shown = "stdin" if path == "-" else path
    with naming(path, "read"):
        stream = locate(path).stream() if is_url(path) else click.open_file(path, "rb")
        with stream as file:
            text = io.TextIOWrapper(file, sys.getfilesystemencoding(), "surrogateescape")
            lines = _names_in(short_lines(text, shown), shown)
            names = list(counted(lines, f"the list of files in {shown}", _NAME_BYTES))
            text.detach()
    for number, line in enumerate(names):
        if is_url(line) or not locate(line).kind():
            names[number] = public_name(line.strip().strip('"'))
    if not names:
        raise Refusal(f"{shown} lists no files.")
    return names


def _names_in(lines: Iterable[str], shown: str) -> Iterator[str]:
    count = 0
    for line in lines:
        if "\0" in line:
            raise Refusal(f"{shown} is not UTF-8 text with one name a line. Save it as that.")
        if (name := line.removeprefix(_BOM).removesuffix("\n")).strip():
            if (count := count + 1) > MAX_PARTS:
                raise Refusal(f"{shown} lists over {MAX_PARTS:,} files, which is the limit.")
            yield name
