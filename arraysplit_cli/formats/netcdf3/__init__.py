"""netCDF-3, in its classic, 64-bit offset and CDF-5 variants.

After the header, each fixed variable lies in one run of big-endian values. Then come the records,
each of which holds one index of the unlimited dimension for all the variables that have it.
"""

from collections.abc import Sequence
from math import prod

from arraysplit_cli.formats.attachments import copy_into
from arraysplit_cli.formats.base import Access, Format, Lengths, NewFile, Store
from arraysplit_cli.formats.netcdf3 import adapting
from arraysplit_cli.formats.netcdf3.adapting import NAME
from arraysplit_cli.formats.netcdf3.attributes import plain, terminators
from arraysplit_cli.formats.netcdf3.header import ALIGNMENT, Entry, layouts_of
from arraysplit_cli.formats.netcdf3.parsing import read_header
from arraysplit_cli.formats.netcdf3.store import NARROW_BYTES, Netcdf3Store
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import (
    UNLIMITED,
    Attachment,
    Contents,
    LeaveOut,
    Role,
    Storage,
    Variable,
)
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.storage import AnyPath, File, locate

_MAX_AXES = 32
_MAX_GAP_BYTES = 2**20
"""Every part repeats its source's unused bytes, unless they are more than this."""


class Netcdf3(Format):
    footprint = 2**16

    def describe(self, path: AnyPath) -> Contents:
        with locate(path).open() as file:
            (header, gaps, surplus), size = read_header(file), file.size
            # netCDF's own library may round a file up with zeros.
            is_rounded = surplus <= _MAX_GAP_BYTES and _ends_in_zeros(file, surplus)
        used = {dim for entry in header.entries for dim in entry.dims}
        native = {
            "version": header.version,
            "dimensions": list(header.dims),
            "unlimited": header.unlimited,
            "unused": {name: length for name, length in header.dims.items() if name not in used},
            "zeros": terminators(header.attributes),
            "gaps": gaps if sum(gaps.values()) <= _MAX_GAP_BYTES else {},
        }
        has_records = bool(header.in_records) and surplus >= header.record_bytes
        warning = (
            f"{path} has {surplus:,} bytes after its values. Its writer may have stopped before "
            "it counted its last records."
        )
        has_more = surplus >= ALIGNMENT and not is_rounded
        trailer = Attachment("trailer", NAME, surplus, str(path), size - surplus)
        trailer = trailer._replace(describes_arrays=True, is_data=has_records)
        return Contents(
            NAME,
            tuple(map(_variable, header.entries, layouts_of(header.entries, surplus >= 0))),
            {"": plain(header.attributes)},
            header.version,
            native=native,
            warnings=(warning,) if has_more and has_records else (),
            attachments=(trailer,) if has_more else (),
        )

    def open(self, path: AnyPath) -> Store:
        return Netcdf3Store(locate(path).open(), Access.READ)

    def open_output(self, new: NewFile, access: Access) -> Store:
        return Netcdf3Store(new.location.open("update"), access)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        return adapting.adapt(wanted, leave_out)

    def with_lengths(self, contents: Contents, lengths: Sequence[Lengths]) -> Contents:
        return adapting.with_lengths(contents, lengths)

    def create(self, new: NewFile, sparse: bool) -> None:
        location, contents, shapes = new
        header = adapting.header_for(contents, shapes).placed(contents.native.get("gaps", {}))
        with location.open("create") as file:
            file.grow(header.end, sparse)
            file.write(header.encoded(), 0)
            for entry in header.fixed:
                if any(entry.padding):
                    file.write(entry.padding, entry.begin + entry.nbytes)
            for trailer in contents.attachments:
                copy_into(file, header.end, trailer)

    def needs_sole_writer(self, contents: Contents) -> bool:
        """One variable of narrow records is written together with the bytes around it."""
        header = adapting.header_for(contents, [v.shape for v in contents.variables])
        has_records = any(entry.nbytes and entry.shape[0] for entry in header.in_records)
        return has_records and len(header.in_records) > 1 and header.record_bytes <= NARROW_BYTES

    def padding(self, variable: Variable, axis: int) -> tuple[int, int]:
        is_record = bool(variable.storage.limits)
        if is_record and not variable.layout.records:
            return 0, 0
        step = prod(without(variable.shape, (axis, 0) if is_record else (axis,)))
        step *= variable.dtype.itemsize
        first = -step % ALIGNMENT
        if is_record and axis == 0:
            return first, -first
        most = max(-step * length % ALIGNMENT for length in range(ALIGNMENT))
        return 0, (most - first) * (variable.shape[0] if is_record else 1)


FORMAT = Netcdf3()


def _ends_in_zeros(file: File, nbytes: int) -> bool:
    return nbytes <= 0 or not file.read(file.size - nbytes, nbytes).strip(b"\0")


def _variable(entry: Entry, layout: Layout) -> Variable:
    limits = (UNLIMITED, *[None] * (len(entry.shape) - 1)) if entry.is_record else None
    return Variable(
        entry.name,
        entry.shape,
        layout,
        Storage(limits=limits),
        entry.dims,
        plain(entry.attributes),
        entry.fill,
        Role.SCALE if entry.dims == (entry.name,) else Role.DATA,
        native={"format": NAME, "netcdf": True, "zeros": terminators(entry.attributes)},
        problem=_problem(entry),
    )


def _problem(entry: Entry) -> str | None:
    if len(entry.shape) > _MAX_AXES:
        return f"has {len(entry.shape)} dimensions; the limit is {_MAX_AXES}."
    for name in (entry.name, *entry.dims):
        if name == "." or "/" in name or min(name) < " ":
            return f"uses the name {name[:80]!r}, which netCDF does not allow."
    return None
