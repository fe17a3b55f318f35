"""Making a zip archive of a local file in which the members' bytes are in place already."""

import os
import shutil
import zipfile
from collections.abc import Callable, Collection
from typing import NamedTuple

import deflate

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Compression
from arraysplit_cli.storage.base import BLOCK_BYTES, Location
from arraysplit_cli.storage.local import LocalFile

_LOCAL_HEADER_BYTES = 50
"""A local header with 64-bit sizes takes this much besides its name."""


class NewMember(NamedTuple):
    name: str
    offset: int
    """Its local header belongs here."""
    head: bytes
    """It begins with these bytes, which are not yet in the file."""
    size: int
    compression: Compression

    @property
    def start(self) -> int:
        return self.offset + _LOCAL_HEADER_BYTES + len(self.name.encode(errors="surrogatepass"))

    @property
    def stop(self) -> int:
        return self.start + self.size


def complete(
    target: Location,
    members: Collection[NewMember],
    template: Location | None,
    count: Callable[[int], None],
) -> None:
    """Finish the archive. The members of `template` that are no .npy follow its own.

    Unless all members stay in place, `count` is told of the bytes that are packed.
    """
    is_stored = all(member.compression.name == "none" for member in members)
    path = target.path if is_stored else f"{target.path}.packed"
    with (
        LocalFile(target.path, "update") as file,
        open(path, "r+b" if is_stored else "xb") as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        for member in members:
            if is_stored:
                _add_in_place(archive, file, member)
            else:
                _add_copy(archive, file, member, count)
        if template:
            _copy_other_members(template, archive)
    os.replace(path, target.path)


def _add_in_place(archive: zipfile.ZipFile, file: LocalFile, member: NewMember) -> None:
    info = zipfile.ZipInfo(member.name)
    info.header_offset, info.external_attr = member.offset, 0o600 << 16
    info.file_size = info.compress_size = member.size
    info.CRC = deflate.crc32(member.head)
    for block in file.blocks(member.start + len(member.head), member.stop):
        info.CRC = deflate.crc32(block, info.CRC)
    header = info.FileHeader(zip64=True)
    assert member.offset + len(header) == member.start
    file.write(header + member.head, member.offset)
    archive.filelist.append(info)
    archive.start_dir = member.stop


def _add_copy(
    archive: zipfile.ZipFile, file: LocalFile, member: NewMember, count: Callable[[int], None]
) -> None:
    is_stored = member.compression.name == "none"
    archive.compression = zipfile.ZIP_STORED if is_stored else zipfile.ZIP_DEFLATED
    archive.compresslevel = member.compression.level
    with archive.open(member.name, "w", force_zip64=True) as out:
        out.write(member.head)
        for block in file.blocks(member.start + len(member.head), member.stop):
            out.write(block)
            count(len(block))
    file.release(member.start, member.size)


def _copy_other_members(template: Location, archive: zipfile.ZipFile) -> None:
    with template.stream() as stream, zipfile.ZipFile(stream) as original:
        for info in (info for info in original.infolist() if not info.filename.endswith(".npy")):
            try:
                with original.open(info) as source, archive.open(info, "w") as target:
                    shutil.copyfileobj(source, target, BLOCK_BYTES)
            except Exception as error:  # Each method of packing has its own error.
                if isinstance(error, Refusal) or (isinstance(error, OSError) and error.errno):
                    raise
                reason = str(error) or "it ends early"
                raise Refusal(f"{info.filename} in {template} is damaged: {reason}") from error
