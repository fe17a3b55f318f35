"""TIFF and GeoTIFF. A tile or a strip is a chunk, and plain strips in one run are a flat array."""

from collections.abc import Iterator, Sequence

from arraysplit_cli import room
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Access, Format, Lengths, NewFile, Store
from arraysplit_cli.formats.tiff import adapting, attachments, writing
from arraysplit_cli.formats.tiff.description import describe
from arraysplit_cli.formats.tiff.side_files import with_side_files
from arraysplit_cli.formats.tiff.store import open_with_mask, parsing
from arraysplit_cli.model.contents import Attachment, Contents, LeaveOut
from arraysplit_cli.storage import AnyPath


class Tiff(Format):
    footprint = 2**20

    def describe(self, path: AnyPath) -> Contents:
        with open_with_mask(path) as store, parsing(store.file):
            contents = describe(store, str(path))
            room.current().largest_file = max(room.current().largest_file, store.footprint)
        return with_side_files(contents, str(path))

    def open(self, path: AnyPath) -> Store:
        return open_with_mask(path)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        return adapting.adapt(wanted, suffix, leave_out)

    def with_lengths(self, contents: Contents, lengths: Sequence[Lengths]) -> Contents:
        if any(not 0 < n < 2**32 for array in lengths for axis in array for n in axis):
            raise Refusal(
                "a TIFF cannot be empty, nor have an axis of 2^32. Use --format zarr, hdf5 or npy."
            )
        return contents

    def create(self, new: NewFile, sparse: bool) -> None:
        writing.create(new, sparse)

    def open_output(self, new: NewFile, access: Access) -> Store:
        return writing.Unfinished(new)

    def needs_sole_writer(self, contents: Contents) -> bool:
        return not all(variable.layout.flat for variable in contents.variables)

    def read_attachment(self, attachment: Attachment) -> Iterator[bytearray]:
        return attachments.blocks(attachment)


FORMAT = Tiff()
