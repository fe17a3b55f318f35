""".npy files."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.formats.adapting import warn_of_losses
from arraysplit_cli.formats.base import Access, Array, Format, Store
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.formats.npy_header import (
    Header,
    descr_of,
    header_bytes,
    parse_header,
    read_header,
)
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents, Storage, Variable, Warn
from arraysplit_cli.model.elements import dtype_text, marks, packed
from arraysplit_cli.model.layout import Layout, has_order
from arraysplit_cli.storage import AnyPath, File, locate


class NpyStore(Store):
    def __init__(self, file: File, header: Header | None = None) -> None:
        self.file = file
        try:
            self.header = header or read_header(file, 0, file.size, file.path)
        except BaseException:
            self.close()
            raise

    def array(self, name: str) -> Array:
        header = self.header
        return FlatArray(self.file, len(header.raw), header.shape, header.layout)

    def close(self) -> None:
        self.file.close()


class Npy(Format):
    creates_on_open = True

    def describe(self, path: AnyPath) -> Contents:
        with locate(path).open() as file:
            header = read_header(file, 0, size := file.size, file.path)
        variable = describe_npy("", header, size, file.path)
        extra = size - len(header.raw) - variable.nbytes
        warnings = (
            f"{path} has {extra:,} bytes after its array, which are left out. "
            "If several arrays were saved to it, only the first is read.",
        )
        return Contents(
            "npy", (variable,), warnings=warnings * (extra > 0 and not variable.problem)
        )

    def open(self, path: AnyPath, access: Access = Access.READ) -> Store:
        return open_npy(path, access)

    def adapt(self, wanted: Contents, suffix: str, warn: Warn) -> Contents:
        if len(arrays := wanted.arrays) != 1:
            raise Refusal(
                f"a .npy file holds one array, not {list_text([a.name for a in arrays])}. "
                "Choose one with --dataset and --exclude, or use --format npz."
            )
        variable = replace(adapt_npy(arrays[0], warn), name="")
        warn_of_losses(wanted, "npy", warn)
        return Contents("npy", (variable,))

    def create(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], sparse: bool
    ) -> None:
        create_npy(path, contents.variables[0], shapes[0], sparse).close()

    def create_open(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], sparse: bool
    ) -> Store:
        return create_npy(path, contents.variables[0], shapes[0], sparse)


def open_npy(path: AnyPath, access: Access) -> Store:
    return NpyStore(locate(path).open("read" if access is Access.READ else "update"))


def describe_npy(name: str, header: Header, size: int, where: str) -> Variable:
    layout, problem = header.layout, None
    if header.layout.dtype.hasobject:
        problem = "holds pickled Python objects, which are never loaded. Save plain values instead."
    elif size < (needed := len(header.raw) + flat_bytes(header.shape, layout)):
        raise Refusal(
            f"{where} is truncated: the shape {header.shape} needs {needed:,} bytes, "
            f"and there are {size:,}."
        )
    native = {"format": "npy", "header": header.raw.decode("latin1")}
    return Variable(
        name, header.shape, layout, Storage(header.layout.order), native=native, problem=problem
    )


def adapt_npy(variable: Variable, warn: Warn) -> Variable:
    dtype = variable.dtype
    if dtype.hasobject:
        raise Refusal(
            f"{variable.label} holds {dtype_text(dtype)} elements of no fixed size, which NumPy's "
            "files can only pickle. Use --format hdf5 or zarr."
        )
    if marks(dtype).get("enum"):
        warn(f"NumPy's files cannot hold the names of the enum of {variable.label}.")
    try:
        descr = descr_of(dtype)
    except ValueError:  # The fields are out of order.
        descr = descr_of(dtype := packed(dtype))
    order = variable.storage.order
    native = {"format": "npy", "descr": descr}
    if raw := variable.native_to("npy").get("header"):
        header = parse_header(raw.encode("latin1"))
        if header.layout.dtype == dtype:
            native |= {"descr": header.descr, "header": raw}
    layout = Layout(dtype, order if has_order(variable.shape) else "C", flat=True)
    return Variable(variable.name, variable.shape, layout, Storage(order), native=native)


def create_npy(path: AnyPath, variable: Variable, shape: Shape, sparse: bool) -> Store:
    header = parse_header(header_bytes(variable.native["descr"], shape, variable.layout.order))
    if "header" in variable.native:
        # The same array gets the same header, whichever NumPy wrote it.
        earlier = parse_header(variable.native["header"].encode("latin1"))
        if (earlier.shape, earlier.layout.order) == (shape, variable.layout.order):
            header = earlier
    file = locate(path).open("create")
    try:
        file.grow(len(header.raw) + flat_bytes(shape, variable.layout), sparse)
        file.write(header.raw, 0)
    except BaseException:
        file.close()
        raise
    return NpyStore(file, header)


FORMAT = Npy()
