"""How the arrays of a file are bound to its dimensions, in terms that every convention shares."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import compress
from math import lcm
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from fractions import Fraction

Axis = int | str
"""A user names a dimension by its number or by its name."""

STARTS, ENDS, COUNTS, INTERVALS = FORMS = "starts", "ends", "counts", "intervals"
"""Offsets hold each row's start and then the last end, or its end, its length, or both its ends."""
MEMBER_LISTS = "lists"
"""Among a schema's facts, this has the names in each array that lists members."""


class Binding(NamedTuple):
    """How one array has a dimension."""

    axis: int
    scale: "Fraction | None" = None
    """One element of the array covers so many indices, as in a smaller level of a pyramid."""
    is_square: bool = False
    """Whether the array has the dimension on both of its first two axes."""
    is_staggered: bool = False
    """Whether the axis is a sibling of the dimension, such as the edges of its cells."""

    @property
    def axes(self) -> tuple[int, ...]:
        return (0, 1) if self.is_square else (self.axis,)


class Dimension(NamedTuple):
    name: str | None
    length: int
    bindings: Mapping[str, Binding] = {}
    """An array that is not named here is independent of the dimension, and is copied."""
    spare_axes: Mapping[str, int] = {}
    """These copied arrays have the length 1 on this axis, which is squeezed with the dimension."""
    labels: str | None = None
    """This array holds the name of each index."""
    problem: str | None = None
    """This says why a job cannot work along the dimension."""

    def axis(self, array: str) -> int | None:
        return binding.axis if (binding := self.bindings.get(array)) else None

    @property
    def label(self) -> str:
        return self.name or f"axis {min((own.axis for own in self.bindings.values()), default=0)}"

    @property
    def step(self) -> int:
        """Every cut must be a multiple of this."""
        return lcm(*(each.scale.numerator for each in self.bindings.values() if each.scale))

    def meets(self, other: "Dimension") -> bool:
        """Whether the two are one, or share an axis of some array."""
        shared = (binding.axis == other.axis(name) for name, binding in self.bindings.items())
        return any(shared) or (self.name, self.bindings) == (other.name, other.bindings)


class Ragged(NamedTuple):
    """Rows of unequal length, which lie end to end in some arrays. A sparse matrix is such."""

    label: str
    offsets: str
    """This array says where each row lies, in the way that `form` names."""
    values: tuple[str, ...]
    rows: str
    """This names the dimension that counts the rows."""
    keys: str | None = None
    """For a sparse matrix, this array holds the column of each entry."""
    columns: str | None = None
    """This names the dimension that counts the columns. It may be that of the rows."""
    form: str = STARTS

    @property
    def dimensions(self) -> tuple[str, ...]:
        return (self.rows, self.columns) if self.columns else (self.rows,)

    @property
    def entries(self) -> tuple[str, ...]:
        """These arrays have an element for each entry."""
        return (*self.values, self.keys) if self.keys else self.values


class Schema(NamedTuple):
    """What a convention declares of a file. A plain file has the empty schema, which is false."""

    convention: str = ""
    axes: tuple[str, ...] = ()
    """A job may work along these dimensions, which also count as the axes 0, 1 and so on."""
    dimensions: Mapping[str, Dimension] = {}
    """These are those dimensions, and any that only a sparse matrix has."""
    ragged: Sequence[Ragged] = ()
    shape_arrays: Mapping[str, tuple[str, ...]] = {}
    """Each of these arrays holds the lengths of these dimensions."""
    categories: Mapping[str, str] = {}
    """Each of these arrays holds positions in another, with -1 for a missing value."""
    masks: Mapping[str, str] = {}
    """For each of these arrays, another is true where its value is missing."""
    colours: Mapping[str, str] = {}
    """For each of these arrays of categories, another holds a colour for each."""
    members: Sequence[str] = ()
    """If there are such, the one dimension counts these groups or arrays."""
    member_counts: Mapping[tuple[str, str], Mapping[str, int]] = {}
    """By its group and its name, an attribute is the sum of these numbers of the members."""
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
    suffixes: Mapping[str, str] = {}
    """By format, the convention's readers expect a file's name to end so."""
    facts: Mapping[str, Any] = {}
    """This JSON says what only the values told. A manifest keeps it, as its arrays are cut."""
    problem: str | None = None
    """This says why the file can be converted, but neither cut nor joined."""

    def __bool__(self) -> bool:
        return bool(self.convention)

    @property
    def lengths(self) -> dict[str, int]:
        return {name: dimension.length for name, dimension in self.dimensions.items()}

    @property
    def structure(self) -> set[str]:
        """These arrays hold positions or lengths, and a job chooses their dtype."""
        positions = (name for each in self.ragged for name in (each.offsets, each.keys) if name)
        return {*positions, *self.shape_arrays, *self.categories}

    def declared(self, dimension: Dimension) -> Dimension:
        """Return the convention's own dimension of this name, if it has one."""
        return self.dimensions.get(dimension.name or "", dimension)

    def binding_word(self, dimension: Dimension, array: str) -> str:
        if binding := dimension.bindings.get(array):
            kinds = binding.is_square, binding.scale, binding.is_staggered, True
            return next(compress(("square", "scaled", "staggered", "axis"), kinds))
        if array in self.facts.get(MEMBER_LISTS, ()):
            return "pointer"
        for each in (each for each in self.ragged if array in (each.offsets, *each.entries)):
            if dimension.name in each.dimensions:
                return "square" if each.rows == each.columns else "ragged"
        return "none"

    def dimensions_of(self, array: str) -> list[str]:
        return [name for name, dimension in self.dimensions.items() if array in dimension.bindings]

    def resized(self, lengths: Mapping[str, int]) -> "Schema":
        each = self.dimensions.items()
        dimensions = {name: d._replace(length=lengths.get(name, d.length)) for name, d in each}
        return self._replace(dimensions=dimensions)


def owners(members: Sequence[str], paths: Iterable[str]) -> dict[str, str]:
    """Return the member that each of these paths is or lies in, if there is one."""
    known, depth = set(members), members[0].count("/") + 1 if members else 0
    tops = ((p, p if p in known else "/".join(p.split("/")[:depth])) for p in paths)
    return {path: top for path, top in tops if top in known}
