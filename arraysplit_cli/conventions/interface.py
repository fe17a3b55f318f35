"""What a convention offers, and the change to which it answers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents, Warn, no_warning
from arraysplit_cli.model.layout import Values

Read = Callable[..., Values]
"""Given the name of an array, and a slice of its rows unless it is small, it returns the values."""


class Change(NamedTuple):
    """How the arrays of an output differ from those that it is made of."""

    before: Contents
    dimensions: Sequence[Dimension] = ()
    """These get another extent for good. Rows that a join will put back are no such change."""
    warn: Warn = no_warning
    read: Read | None = None
    """If this is given, the arrays from before may be looked at."""
    indices: Sequence[range | Values] = ()
    """The output holds these indices of each of those, if that is known. A pad passes the ends."""
    held: Mapping[str, range | Values] = {}
    """The output holds these indices of these declared dimensions. A pad passes their ends."""
    squeezes: bool = False
    """Whether the output lacks the dimensions that are held."""
    orders: Mapping[str, Shape] = {}
    """These arrays are transposed so."""
    is_uniform: bool = True
    """Whether the new shapes are those of every output, and not only of the largest."""
    inputs: Sequence[tuple[str, Contents]] = ()
    """A join is made of the files with these paths and groups, if they have a schema."""
    choice: ArrayChoice = ArrayChoice()
    """The user's options declare some bindings, and deny others."""


class Convention(NamedTuple):
    """Every convention is asked at every step, and leaves alone what is not its own.

    The law is that a file which was true by a convention is true by it after each function.
    """

    bind: Callable[[Contents, Contents, ArrayChoice, Read, Warn], Contents | None] = lambda *_: None
    """Given a whole file and its chosen arrays, it returns those with their schema, or None."""
    update: Callable[[Contents, Change], Contents] = lambda contents, change: contents
    """Given the arrays after a change, it makes their attributes true, or warns, or refuses."""
    coordinate: Callable[[Contents, Dimension], Values | None] = lambda contents, dimension: None
    """It returns the value of each index of a dimension, if the attributes tell it."""
