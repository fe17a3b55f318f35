"""Reading and copying the bytes of a source that belong to no array."""

from collections.abc import Iterator
from contextlib import ExitStack

import xxhash

from arraysplit_cli.errors import naming
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import File, locate


def blocks(attachment: Attachment) -> Iterator[bytearray]:
    with naming(attachment.path, "read"), ExitStack() as stack:
        location, start = locate(attachment.path), attachment.offset or 0
        if attachment.offset is None and attachment.format == "tiff":
            from arraysplit_cli.formats.tiff import other_pages, other_tags

            if attachment.name == other_tags.NAME:
                yield other_tags.as_bytes(other_tags.read(attachment))
            else:
                yield from other_pages.blocks(attachment)
            return
        if attachment.offset is None:  # The store may be zipped.
            from arraysplit_cli.formats.zarr.store import ZarrStore

            location = stack.enter_context(ZarrStore(location)).root / attachment.name
        file = stack.enter_context(location.open())
        yield from file.blocks(start, start + attachment.size)


def copy_into(file: File, offset: int, attachment: Attachment) -> None:
    file.write_blocks(blocks(attachment), offset)


def checksum(attachment: Attachment) -> str:
    digest = xxhash.xxh3_128()
    for block in blocks(attachment):
        digest.update(block)
    return digest.hexdigest()


def are_equal(first: Attachment, second: Attachment) -> bool:
    return first.size == second.size and checksum(first) == checksum(second)
