"""Files with no header, such as those of tokens and embeddings: one array in row-major order."""

from math import prod

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.attachments import copy_into
from arraysplit_cli.formats.base import Access, FileStore, Format, NewFile, Store
from arraysplit_cli.formats.conversion import check_fixed_size, name_losses, only_array
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attachment, Contents, LeaveOut, RawLayout, Variable
from arraysplit_cli.model.elements import dtype_to_json
from arraysplit_cli.model.layout import DType, Layout
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import AnyPath, locate
from arraysplit_cli.storage.base import closed_on_error


def describe_raw(path: AnyPath, raw: RawLayout) -> Contents:
    """Return the contents of a file that a user has described, if its size fits that."""
    with locate(path).open() as file:
        size = file.size - raw.offset
    if size < 0:
        raise Refusal(f"{path} has {size + raw.offset:,} bytes, and --offset is {raw.offset:,}.")
    unit = prod(n for n in raw.shape if n != -1) * raw.dtype.itemsize
    has = f"{path} has {size:,} bytes" + (f" after its first {raw.offset:,}" if raw.offset else "")
    advice = "Check --dtype, --shape and --offset."
    if -1 in raw.shape and (not unit or size % unit):
        each = "a row" if len(raw.shape) > 1 else "an element"
        raise Refusal(f"{has}, which is no multiple of the {unit:,} of {each}. {advice}")
    if -1 not in raw.shape and size != unit:
        raise Refusal(f"{has}, and {raw.shape} of {raw.dtype} takes {unit:,}. {advice}")
    shape = tuple(size // unit if n == -1 else n for n in raw.shape)
    header = Attachment("header", "raw", raw.offset, str(path), 0)
    # The user has said that these bytes are no values.
    attached = (header._replace(describes_arrays=True, is_data=False),) if raw.offset else ()
    return Contents("raw", (_variable(shape, raw.dtype),), attachments=attached)


def _variable(shape: Shape, dtype: DType) -> Variable:
    native = {"format": "raw", "dtype": dtype_to_json(dtype)}
    return Variable("", shape, Layout(dtype, flat=True), native=native)


class RawStore(FileStore):
    """Only the job knows what it holds."""

    def array_as(self, name: str, shape: Shape, layout: Layout) -> Array:
        """The array ends with the file, so whatever lies before it is the offset."""
        if (offset := self.file.size - flat_bytes(shape, layout)) < 0:
            raise Refusal(f"{self.file.path} changed while it was in use.")
        return FlatArray(self.file, offset, shape, layout)


class Raw(Format):
    creates_on_open = True

    def describe(self, path: AnyPath) -> Contents:
        raise Refusal(f"{path} has no header. Describe it with --dtype and --shape.")

    def describe_as(self, path: AnyPath, shape: Shape, dtype: DType) -> Contents:
        if (size := locate(path).total_bytes()) != (needed := prod(shape) * dtype.itemsize):
            raise Refusal(f"{path} has {size:,} bytes, and {shape} of {dtype} takes {needed:,}.")
        return Contents("raw", (_variable(shape, dtype),))

    def open(self, path: AnyPath) -> Store:
        return RawStore(locate(path).open())

    def open_output(self, new: NewFile, access: Access) -> Store:
        return RawStore(new.location.open("update"))

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        check_fixed_size(array := only_array(wanted, "a raw file"), "a raw file cannot hold")
        name_losses(wanted, "raw", leave_out)
        is_big = array.dtype.byteorder == ">" and wanted.format != "raw"
        warnings = (f"the raw output is big-endian, as {array.label} is. See --cast.",) * is_big
        return Contents("raw", (_variable(array.shape, array.dtype),), warnings=warnings)

    def create_open(self, new: NewFile, sparse: bool) -> Store:
        ((variable, shape),), headers = new.shaped, new.contents.attachments
        with closed_on_error(new.location.open("create")) as file:
            file.grow(
                sum(header.size for header in headers) + flat_bytes(shape, variable.layout), sparse
            )
            for header in headers:
                copy_into(file, 0, header)
        return RawStore(file)


FORMAT = Raw()
