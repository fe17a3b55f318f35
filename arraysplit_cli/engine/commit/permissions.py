"""Keeping outputs as private as what they are made of, and as what they replace."""

import os
import shutil
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce

Readers = frozenset[tuple[str, int]] | None
"""These users and groups may read something, besides the job's own user. None is everyone."""

_ACL_ENTRY, _ACL_HEADER_BYTES = struct.Struct("<HHI"), 4
_NAMED_USER, _OWN_GROUP, _NAMED_GROUP = 2, 4, 8
"""These are the tags of those entries of an access control list that the mode does not show."""


def common(each: Iterable[Readers]) -> Readers:
    limited = [readers for readers in each if readers is not None]
    return reduce(frozenset.intersection, limited) if limited else None


def readers_of(path: str, status: os.stat_result) -> Readers:
    """Return who may read a file, or enter a folder."""
    bit = 1 if stat.S_ISDIR(status.st_mode) else 4
    entries = _group_class(path, status)
    allowed = {who for who, rights in entries.items() if rights & bit}
    if status.st_mode & bit and len(allowed) == len(entries):
        return None
    # Someone who is shut out by name may belong to a group that is let in.
    is_plain = allowed >= {who for who in entries if who[0] == "user"}
    return frozenset({("user", status.st_uid), *(allowed if is_plain else ())})


def restrict(path: str, readers: Readers) -> None:
    """Take all rights to one file or folder from those who are not among the readers."""
    if readers is None:
        return
    status = os.stat(path)
    reached = {who for who, rights in _group_class(path, status).items() if rights}
    taken = stat.S_IRWXO | (0 if reached <= {*readers, ("user", status.st_uid)} else stat.S_IRWXG)
    if status.st_mode & taken:
        os.chmod(path, stat.S_IMODE(status.st_mode) & ~taken)


def restrict_tree(path: str, readers: Readers) -> None:
    if readers is not None:
        restrict(path, readers)
        for folder, folders, files in os.walk(path):
            for name in (*folders, *files):
                restrict(os.path.join(folder, name), readers)


def make_like(model: str, path: str) -> None:
    """Give a file or folder the owner and the rights of another, as far as that is allowed."""
    status = os.stat(model)
    for owner in (status.st_uid, -1):  # Only root can give a file away.
        with suppress(OSError):
            os.chown(path, owner, status.st_gid)
            break
    shutil.copystat(model, path)
    os.utime(path)
    restrict(path, readers_of(model, status))  # Its group may have had to stay another.


def access_of(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_mode, status.st_uid, status.st_gid


def _group_class(path: str, status: os.stat_result) -> dict[tuple[str, int], int]:
    """Return the rights of a file's group, and of all whom its access control list names."""
    mask = status.st_mode >> 3 & 7
    entries = {("group", status.st_gid): mask}
    with suppress(AttributeError, OSError):  # Only Linux has the call, and few files have a list.
        listed = os.getxattr(path, "system.posix_acl_access")[_ACL_HEADER_BYTES:]
        for tag, rights, number in _ACL_ENTRY.iter_unpack(listed):
            if tag in (_NAMED_USER, _OWN_GROUP, _NAMED_GROUP):
                kind = "user" if tag == _NAMED_USER else "group"
                entries[kind, status.st_gid if tag == _OWN_GROUP else number] = rights & mask
    return entries
