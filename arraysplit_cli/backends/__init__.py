"""What a backend offers: it rearranges one slab. Each is imported only when it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.layout import DType, Order, Values
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Fold


class Input(NamedTuple):
    box: Box
    fill: Callable[[Values], None]
    """Fills an array of the box's shape."""


class Slab(NamedTuple):
    """Gather `inputs` into a block, pad it by `folds`, and scatter the result to `outputs`."""

    dtype: DType
    order: Order
    shape: Shape
    """Of the block, which the inputs tile."""
    inputs: Sequence[Input]
    folds: Sequence[Fold] | None
    """One for each axis; None if the block is the slab."""
    outputs: Sequence[Box]
    """Within the slab, and not empty. They may overlap."""


class Rearranger(Protocol):
    """One worker's buffers."""

    device_bytes: int
    """How many bytes of outputs have come from a device."""

    def rearrange(self, slab: Slab) -> Iterator[Values]:
        """The values of each output in turn, each valid until the next is asked for."""


class Backend(Protocol):
    workers: int
    """The fewest threads that keep it busy, if the user names no number."""
    copies: int
    """How many buffers of a slab's size a worker holds beyond those of the CPU backend."""
    room: int
    """The memory to leave for slabs, beyond what is resident, if the user names no cap."""

    def notes(self, plans: Sequence[Plan]) -> Iterator[str]:
        """What the user should know about how these plans will run."""

    def rearranger(self) -> Rearranger:
        """Called on the worker's own thread."""


def may_be_bypassed(name: str) -> bool:
    """Whoever asks for a device gets it, even where a direct copy would have served."""
    return name == "cpu"


def load(name: str, device: int = 0) -> Backend:
    """Refuses, with the remedy, if the backend cannot run here."""
    backend: Backend = import_module(f"{__name__}.{name}").open_backend(device)
    return backend
