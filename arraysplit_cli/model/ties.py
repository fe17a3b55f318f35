"""How the arrays of a file depend on each other, in terms that every convention shares."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple

from arraysplit_cli.model.layout import Values

Groups = Mapping[str, Mapping[str, Any]]
"""These are attributes, by the path of their group. As changes, None drops an attribute."""
Held = Mapping[str, range | Values]
"""An output holds these indices of these dimensions. A range that is padded may pass the ends."""


class Ragged(NamedTuple):
    """Rows of unequal length, which lie end to end in some arrays. A sparse matrix is such."""

    label: str
    offsets: str
    """This array holds where each row starts, and then where the last one ends."""
    values: tuple[str, ...]
    rows: str
    """This names the dimension that counts the rows."""
    keys: str | None = None
    """For a sparse matrix, this array holds the column of each entry."""
    columns: str | None = None
    """This names the dimension that counts the columns. It may be that of the rows."""

    @property
    def entries(self) -> tuple[str, ...]:
        """These arrays have an element for each entry."""
        return (*self.values, self.keys) if self.keys else self.values


@dataclass(frozen=True, eq=False, repr=False)
class Ties:
    """What a convention found in a file. Its subclass keeps the convention's attributes true."""

    name: str
    dimensions: tuple[str, ...] = ()
    """The job may work along these, which also count as the axes 0, 1 and so on."""
    lengths: Mapping[str, int] = field(default_factory=dict)
    """These are the lengths of those dimensions, and of any that only a sparse matrix has."""
    axes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By dimension, these arrays have it on this axis."""
    factors: Mapping[str, Mapping[str, Fraction]] = field(default_factory=dict)
    """By dimension, one element of each of these arrays covers so many indices."""
    spare_axes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By dimension, these arrays have it on this axis with the length 1, and are copied."""
    squares: Set[str] = frozenset()
    """These arrays have one dimension on both of their first two axes."""
    ragged: Sequence[Ragged] = ()
    shape_arrays: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each of these arrays holds the lengths of these dimensions."""
    categories: Mapping[str, str] = field(default_factory=dict)
    """Each of these arrays holds positions in another, with -1 for a missing value."""
    masks: Mapping[str, str] = field(default_factory=dict)
    """For each of these arrays, another is true where its value is missing."""
    indexes: Mapping[str, str] = field(default_factory=dict)
    """By dimension, this array holds the name of each index."""
    members: Sequence[str] = ()
    """If there are such, the one dimension counts these groups or arrays."""
    auxiliaries: Set[str] = frozenset()
    """These arrays are not the data, but are there for its sake."""
    regions: Set[str] = frozenset()
    """These arrays number regions of the data, with 0 for none, so a pad must not invent one."""
    implied: Set[str] = frozenset()
    """The user did not choose these arrays, but the convention's readers need them."""
    known: Set[str] = frozenset()
    """The convention vouches that these arrays stay true where they are copied."""
    own_keys: tuple[str, ...] = ()
    """The convention keeps the attributes of these names true."""
    marks: tuple[str, ...] = ()
    """Readers know the convention by the attributes of these names."""
    allows: Set[str] = frozenset()
    """Of pad, --pad, --squeeze, --stack and --by-coords, it can go with these."""
    suffixes: Mapping[str, str] = field(default_factory=dict)
    """By format, the convention's readers expect a file's name to end so."""
    problem: str | None = None
    """This says why the file can be converted, but neither cut nor joined."""
    unfit: Mapping[str, str] = field(default_factory=dict)
    """This says why a job cannot work along each of these dimensions."""

    @property
    def structure(self) -> set[str]:
        """These arrays hold positions or lengths, and a job chooses their dtype."""
        positions = (name for each in self.ragged for name in (each.offsets, each.keys) if name)
        return {*positions, *self.shape_arrays, *self.categories}

    def step(self, dimension: str | None) -> int:
        """Return the number of which every cut of a dimension must be a multiple."""
        return lcm(*(factor.numerator for factor in self.factors.get(dimension or "", {}).values()))

    def part_attributes(self, groups: Groups, held: Held, dropped: Sequence[str] = ()) -> Groups:
        """Return the changes for an output that holds these indices, and lacks these dimensions."""
        return {}

    def joined_attributes(self, inputs: Sequence["TiedInput"], dimension: str, warn: Any) -> Groups:
        """Return the changes to the first input's attributes, or refuse inputs that do not fit."""
        length = sum(each.ties.lengths[dimension] for each in inputs)
        return self.part_attributes(inputs[0].groups, {dimension: range(length)})

    def listing_attributes(self, groups: Groups, paths: Set[str]) -> Groups:
        """Return the changes for a file that has only the arrays and groups of these paths."""
        return {}

    def zarr_attributes(self, groups: Groups, version: int) -> Groups:
        """Return the changes for a version of Zarr."""
        return {}

    def axis_names(self, groups: Groups) -> Mapping[str, tuple[str, ...]]:
        """Return the arrays whose axes the convention names, which Zarr 3 must repeat."""
        return {}

    def coordinates(self, groups: Groups, dimension: str) -> Values | None:
        """Return the value of each index of a dimension, if the attributes tell it."""
        return None


class TiedInput(NamedTuple):
    path: str
    ties: Ties
    groups: Groups
