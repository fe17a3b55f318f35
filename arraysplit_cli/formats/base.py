"""The interface that every format offers: the format itself, and an open file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attachment, Contents, LeaveOut, Variable
from arraysplit_cli.model.layout import DType, Layout
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import AnyPath, File, Location

MAX_DEPTH = 100
"""Groups may be nested this deep."""
MAX_HEADER_BYTES = 16 * 2**20
SMALL_FOOTPRINT = 4096

Lengths = Sequence[Sequence[int]]
"""For each axis of an array, these are the lengths that it is cut into, or its one length."""
Count = Callable[[int], None]
"""It is told of so many more bytes that are done."""


def no_count(nbytes: int) -> None:
    pass


class Access(Enum):
    READ = auto()
    SHARED_WRITE = auto()
    """Other processes may be writing other boxes."""
    SOLE_WRITE = auto()


class NewFile(NamedTuple):
    """An output that a format is to make."""

    location: Location
    contents: Contents
    """The format has adapted these."""
    shapes: Sequence[Shape]
    """The variables have these shapes in this file."""

    @property
    def shaped(self) -> Iterator[tuple[Variable, Shape]]:
        return zip(self.contents.variables, self.shapes, strict=True)


class Store(ABC):
    """An open file."""

    @property
    def footprint(self) -> int:
        """The bytes of memory that this file holds while it stays open."""
        return SMALL_FOOTPRINT

    @abstractmethod
    def array(self, name: str) -> Array: ...

    def array_as(self, name: str, shape: Shape, layout: Layout) -> Array:
        """Open an array that is expected to lie so. Only a file with no header has to be told."""
        return self.array(name)

    def close(self) -> None:
        return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class FileStore(Store):
    """The arrays of one file, which is closed with them."""

    def __init__(self, file: File, arrays: Mapping[str, Array] = {}) -> None:
        self.file, self._arrays = file, arrays

    def array(self, name: str) -> Array:
        return self._arrays[name]

    def close(self) -> None:
        self.file.close()


class Format(ABC):
    footprint = SMALL_FOOTPRINT
    """The most that `Store.footprint` can be."""
    creates_on_open = False
    """Whether it has `create_open`, which must do no harm to the values of a file that exists."""

    @abstractmethod
    def describe(self, path: AnyPath) -> Contents:
        """Return what a file holds. Only its metadata is read."""

    def describe_as(self, path: AnyPath, shape: Shape, dtype: DType) -> Contents:
        """Describe a file whose first array is expected to be so, as `Store.array_as` opens one."""
        return self.describe(path)

    @abstractmethod
    def open(self, path: AnyPath) -> Store:
        """Open a file for reading."""

    @abstractmethod
    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        """Return the nearest thing to `wanted` that this format can store, with its true layouts.

        Variables keep their order, and only those without values may be left out. Refuses what
        would change a value, and names the metadata that is lost. Shapes are those of the largest
        output.
        """

    def with_lengths(self, contents: Contents, lengths: Sequence[Lengths]) -> Contents:
        """Complete adapted `contents`, or refuse them, by the shapes of all the outputs."""
        return contents

    def padding(self, variable: Variable, axis: int) -> tuple[int, int]:
        """Return the bytes of padding that each index of `axis` adds to an adapted flat array, and
        the most that is to be added to that and to the padding of a length of 1."""
        return 0, 0

    def entry_bytes(self, variable: Variable) -> int:
        """Return the most that a file takes to list an adapted array, if that is known."""
        return 0

    def create(self, new: NewFile, sparse: bool) -> None:
        """Make a file that is complete but for its values."""
        self.create_open(new, sparse).close()

    def create_skeleton(self, path: AnyPath, contents: Contents) -> None:
        """Make a file with no values that can take the place of these contents' template."""
        raise NotImplementedError

    def create_open(self, new: NewFile, sparse: bool) -> Store:
        """Do `create`, and leave the file open. Only a format that `creates_on_open` has this."""
        raise NotImplementedError

    @abstractmethod
    def open_output(self, new: NewFile, access: Access) -> Store:
        """Open what `create` has made, in any process, so that its values can be written."""

    def check_whole(self, path: AnyPath, names: Sequence[str], reads_all: bool = True) -> None:
        """Check what no single task can check of these arrays. A job calls it once for a source,
        and says whether it `reads_all` their values."""
        return

    def needs_sole_writer(self, contents: Contents) -> bool:
        """Whether only one process may write a file. If so, a half-written file is begun again."""
        return False

    def compresses_at_finish(self, contents: Contents) -> bool:
        """Whether `finish` takes most of a job's time. If so, it counts the values' bytes."""
        return False

    def finish(self, new: NewFile, count: Count = no_count) -> None:
        """Complete a file that has a sole writer, once its values are written and it is closed."""
        return

    def read_attachment(self, attachment: Attachment) -> Iterator[bytearray]:
        """Yield the bytes of an attachment that has no offset in its file."""
        raise NotImplementedError

    def inventory(self, path: AnyPath) -> Any:
        """Return JSON that lets `losses` tell lost data from data that was never stored."""
        return None

    def losses(self, path: AnyPath, taken: Any) -> Iterator[str]:
        return iter(())
