"""Reading and copying the bytes of a source that belong to no array."""

from collections.abc import Iterator

import xxhash

from arraysplit_cli.errors import naming
from arraysplit_cli.formats import load
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import File, locate


def blocks(attachment: Attachment) -> Iterator[bytearray]:
    with naming(attachment.path, "read"):
        if (start := attachment.offset) is None:
            yield from load(attachment.format).read_attachment(attachment)
        else:
            with locate(attachment.path).open() as file:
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
