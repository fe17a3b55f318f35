"""Steps on the file system that stay right while other processes take them too."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress


def upwards(path: str) -> Iterator[str]:
    """Where `path` really is or would be, and each folder above that."""
    below, path = "", os.path.realpath(path)
    while path != below:
        yield path
        below, path = path, os.path.dirname(path)


def unique_name() -> str:
    return os.urandom(8).hex()


def revoke(path: str) -> None:
    """Remove what others may still be writing in, or removing. They lose all of it at once."""
    with suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            os.rename(path, old := os.path.join(os.path.dirname(path), f"{unique_name()}.old"))
            shutil.rmtree(old, ignore_errors=True)
        else:
            os.unlink(path)


def install(draft: str, path: str) -> bool:
    """Give a file, or a folder that is not empty, a name that nothing has yet. Of all who try at
    once, on whichever machines, one succeeds. The draft is gone either way."""
    try:
        (os.rename if os.path.isdir(draft) else os.link)(draft, path)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    finally:
        remove(draft)
    return True


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)
