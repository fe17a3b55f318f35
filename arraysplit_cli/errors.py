"""The failures that users are told about, and the words that messages share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Refusal(Exception):
    """The data or the system said no. The message names the file, the cause and the way out."""

    exit_code = 1


class UsageError(Refusal):
    """The call was wrong."""

    exit_code = 2


class NoSuchAxes(UsageError):
    """No array has the axes that an option lists. Under --together, another source may."""


class SystemRefusal(Refusal):
    """The system failed, not the data: the same job may succeed when it is resumed."""


class Unreachable(SystemRefusal):
    """A server did not say what it holds. That must never be taken for absence or damage."""


class SourceChanged(Refusal):
    """Nothing that was made of such a source is worth keeping."""


@contextmanager
def naming(path: str, action: str) -> Iterator[None]:
    """Turn an OSError into a message about `path`, whichever hidden file it came from."""
    try:
        yield
    except OSError as error:
        raise system_refusal(error, path, action) from error


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which file a refusal is about, for code that does not know."""
    try:
        yield
    except Refusal as refusal:
        raise type(refusal)(f"{subject}: {refusal}") from refusal


def system_refusal(error: OSError, path: str, action: str) -> SystemRefusal:
    return SystemRefusal(f"cannot {action} {path}: {error.strerror or error}")


def size_text(nbytes: float) -> str:
    """Return text such as '1.5 KiB'."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if nbytes < 1024:
            return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:,.1f} EiB"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def list_text(items: Sequence[str], most: int = 8) -> str:
    """Return the first few items, and how many follow."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def suggestion(typed: str, known: Sequence[str], prefix: str = "") -> str:
    """Return ' Did you mean ...?' if one of `known` is close to `typed`, else nothing."""
    from difflib import get_close_matches

    close = [name for name in known if name.lower() == typed.lower()]
    close = close or get_close_matches(typed, known, n=1)
    if not close:  # One may be short for the other, as lat is for latitude.
        close = [name for name in known if _is_short_for(*sorted([typed, name], key=len))]
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def _is_short_for(short: str, long: str) -> bool:
    return len(short) >= 3 and long.startswith(short)
