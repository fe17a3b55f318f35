"""Reading the lines of a text file, none of which may fill the memory."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO

from arraysplit_cli import room
from arraysplit_cli.errors import Refusal, size_text

MOST_LINE_BYTES = 2**20


def short_lines(file: IO[str], path: str, most: int = MOST_LINE_BYTES) -> Iterator[str]:
    """Yield the lines of a file. One that was given by mistake may have no line ends at all."""
    for line in iter(partial(file.readline, MOST_LINE_BYTES), ""):
        # Each caller has its own words for a file that is no text.
        while len(line) >= MOST_LINE_BYTES and line[-1] not in "\r\n" and "\0" not in line:
            if len(line) >= most:
                raise Refusal(f"{path} has a line of over {size_text(most)}, which is the limit.")
            room.check_room(f"a line of {path}", 16 * len(line), 16 * most)
            if not (rest := file.readline(len(line))):
                break
            line += rest
        yield line


def first_lines(lines: Iterator[str], count: int) -> list[str]:
    """Return so many lines, or fewer if they are long."""
    found, size = [], 0
    for line in islice(lines, count):
        found.append(line)
        if (size := size + len(line)) >= MOST_LINE_BYTES and ("\0" in line or found[2:]):
            break
    return found
