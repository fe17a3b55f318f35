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
    """This function fills an array of the box's shape with the input's values."""


class Slab(NamedTuple):
    """Gather `inputs` into a block, pad it by `folds`, and scatter the result to `outputs`."""

    dtype: DType
    order: Order
    shape: Shape
    """This is the shape of the block, which the inputs tile."""
    inputs: Sequence[Input]
    folds: Sequence[Fold] | None
    """There is a fold for each axis, or None if the block needs no padding."""
    outputs: Sequence[Box]
    """These boxes lie within the slab and are not empty. They may overlap."""


class Rearranger(Protocol):
    """Rearranges slabs for one worker, in buffers of its own."""

    device_bytes: int
    """This many bytes of outputs have come from a device."""

    def rearrange(self, slab: Slab) -> Iterator[Values]:
        """Yield the values of each output in turn. Each is valid until the next is asked for."""


class Backend(Protocol):
    workers: int
    """At least this many threads are needed to keep the backend busy."""
    copies: int
    """A worker holds this many buffers of a slab's size beyond those of the CPU backend."""
    room: int
    """If the user names no cap, this much memory is left for slabs beyond what is resident."""

    def notes(self, plans: Sequence[Plan]) -> Iterator[str]:
        """Yield what the user should know about how these plans will run."""

    def rearranger(self) -> Rearranger:
        """Make a worker's rearranger. This is called on the worker's own thread."""


def may_be_bypassed(name: str) -> bool:
    """Whether direct copies may skip the backend. Whoever asks for a device always gets it."""
    return name == "cpu"


def load(name: str, device: int = 0) -> Backend:
    """Open a backend, or refuse with the remedy if it cannot run here."""
    backend: Backend = import_module(f"{__name__}.{name}").open_backend(device)
    return backend
