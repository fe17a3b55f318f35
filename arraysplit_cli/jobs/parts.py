"""Finding the manifest that a user means, and holding the parts against it."""

import os
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli import formats, manifest
from arraysplit_cli.conventions.array_choice import ArrayChoice, select
from arraysplit_cli.engine.commit.hidden_folder import PREFIX, HiddenFolder
from arraysplit_cli.engine.copy.checksums import digest, hashing_plan
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.run import check_shares
from arraysplit_cli.errors import Refusal, UsageError, list_text, naming
from arraysplit_cli.formats import is_store_folder
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.settings import Joining
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.manifest import Manifest
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Plan
from arraysplit_cli.storage import each, is_url, locate
from arraysplit_cli.storage.links import LinkBounds
from arraysplit_cli.storage.overlap import MOST_IN_FLIGHT

if TYPE_CHECKING:
    from arraysplit_cli.manifest.derivation import RowFile
    from arraysplit_cli.manifest.ties import TiedSplit
    from arraysplit_cli.model.index_map import IndexMap


class Parts:
    """The parts of a manifest, and what it says that they hold."""

    def __init__(self, path: str) -> None:
        self.path, self.folder = path, os.path.dirname(path)
        self.manifest: Manifest = manifest.read(path)
        self.file_names = self.manifest.file_names
        original, partition = self.manifest.original, self.manifest.partition
        self.variables = [v for v in original.variables if v.name in self.manifest.stored]
        self._tilings = {v.name: partition.tiling(v, [v.layout]) for v in self.variables}
        self._losses = lru_cache(MOST_IN_FLIGHT)(self._find_losses)

    def __len__(self) -> int:
        return len(self.manifest.parts)

    def path_of(self, number: int) -> str:
        """The numbers after those of the parts are for the lists of rows."""
        return os.path.join(self.folder, self.file_names[number])

    def check_links(self) -> None:
        """Refuse files of the split that are links out of its folder. The user named none."""
        if not is_url(self.path):
            bounds = LinkBounds(self.path)
            names = chain(self.manifest.entries, self.file_names[len(self) :])
            paths = (os.path.join(self.folder, name) for name in names)
            if links := sorted(filter(bounds.leads_out, paths)):
                raise Refusal(f"{links[0]} {bounds.problem(links)}")

    @property
    def is_dealt(self) -> bool:
        """Whether the rows lie in another order than in the source. Members have their names."""
        derivation = self.manifest.derivation
        return bool(derivation and derivation.is_dealt and not derivation.choice.members)

    def paths(self) -> Iterator[str]:
        """Yield the path of each part, to be described, while the next URLs are fetched."""

        def fetch(number: int) -> str:
            path = formats.fetch_ahead(self.path_of(number))
            with suppress(OSError, Refusal):  # The caller's own look will say what is wrong.
                self._losses(number)
            return path

        self.check_links()
        is_remote = is_url(self.folder)
        return each(is_remote, fetch if is_remote else self.path_of, range(len(self)))

    def rows(self, file: "RowFile") -> "IndexMap":
        from arraysplit_cli.manifest.derivation import read_rows

        assert self.manifest.derivation is not None
        origins = self.manifest.derivation.origins.values()
        lengths = [max(origin.shape, default=0) for origin in origins]
        lengths += self.tied.source_lengths.values() if self.tied else ()
        longest = max(self.manifest.partition.cuts[0].length, *lengths)
        return read_rows(os.path.join(self.folder, file.path), file, longest)

    @property
    def tied(self) -> "TiedSplit | None":
        return self.manifest.derivation.ties if self.manifest.derivation else None

    def original(self, choice: ArrayChoice, warn: Warn) -> Contents:
        """Return the chosen arrays of what was split, and warn of what the split dropped."""
        original = self.manifest.original
        derivation = self.manifest.derivation
        partition = self.manifest.partition
        if derivation is None or derivation.ties is None:
            return select(original, choice)
        from arraysplit_cli.conventions.recognition import select_tied
        from arraysplit_cli.jobs.tied import dropped_pairs_text

        def read(name: str) -> Values:
            paths = [self.path_of(number) for number in range(len(self))]
            first = next((path for path in paths if locate(path).kind()), paths[0])
            return sources.read_small(first, self.manifest.parts_format, name)

        if derivation.ties.dropped_pairs:
            warn(dropped_pairs_text(derivation.ties.dropped_pairs, "were"))
        earlier = derivation.choice
        choice = choice._replace(
            offsets=earlier.offsets,
            members=earlier.members,
            may_lack_members=True,
            row_count=partition.cuts[0].length,
        )
        contents = select_tied(original, choice, read, warn)
        if (ties := contents.ties) is None:
            if any(
                v.name in partition.own and v.shape for v in contents.arrays if not choice.is_bare
            ):
                warn("the arrays are joined end to end, as the parts hold them.")
            return contents
        # What the split was told to copy has no dimension.
        axes = dict(ties.axes)
        for number, name in enumerate(str(cut.name) for cut in partition.cuts):
            own = axes.get(name, {}).items()
            axes[name] = {array: a for array, a in own if partition.axes[array][number] is not None}
        lengths = {name: derivation.ties.lengths.get(name, n) for name, n in ties.lengths.items()}
        if ties.members:  # They lie in the order in which they were dealt out.
            present, lengths = set(ties.members), dict(ties.lengths)
            ties = replace(ties, members=[m for m in derivation.ties.members if m in present])
        return replace(contents, ties=replace(ties, axes=axes, lengths=lengths))

    def by_part(
        self, wanted: Sequence[Variable]
    ) -> tuple[list[Variable], dict[int, list[Variable]]]:
        """Return the variables that every part has some of, and those that each holds alone."""
        found: dict[int | None, list[Variable]] = {}
        for variable in wanted:
            found.setdefault(self.manifest.partition.home(variable.name), []).append(variable)
        return found.get(None, []), {n: own for n, own in found.items() if n is not None}

    def describe(
        self, number: int, wanted: Sequence[Variable], advice: str = ""
    ) -> tuple[Contents, list[Variable]]:
        """Return a part, and its arrays in the order of `wanted`. Refuse a wrong shape."""
        path = self.path_of(number)
        if self.manifest.parts_format == "raw":
            (name, stored), *_ = self.manifest.stored.items()
            shape = self._tilings[name].stored_shape(number)
            with naming(path, "read"):
                contents = formats.load("raw").describe_as(path, shape, stored.dtype)
        else:
            contents = sources.describe(path)
        by_name = {variable.name: variable for variable in contents.variables}
        found, lone = [], len(self.variables) == len(contents.arrays) == 1
        for variable in wanted:
            name = self.manifest.stored[variable.name].name
            theirs = contents.arrays[0] if lone else by_name.get(name)
            if theirs is None:
                raise Refusal(f"{path} lacks the array {name}.")
            if theirs.problem:
                raise Refusal(f"{path}: {theirs.label} {theirs.problem}")
            shape = self._tilings[variable.name].stored_shape(number)
            if variable.has_values and theirs.shape != shape:
                fact = f"{path}: {theirs.label} has the shape {theirs.shape}, not {shape}."
                raise Refusal(fact + advice)
            found.append(theirs)
        return contents, found

    @property
    def has_checksums(self) -> bool:
        return all(part.checksums is not None for part in self.manifest.parts)

    def checksum_problems(
        self,
        inputs: Inputs,
        wanted: Sequence[Variable],
        driver: Driver,
    ) -> dict[int, str]:
        """Hash these variables in the parts that are present, and return what is wrong."""
        files, plans = inputs.files([variable.name for variable in wanted]), []
        left_out = files.missing
        for array, variable in enumerate(wanted):
            # A part is hashed whole, with its overlap and its pad.
            whole = self.manifest.partition.tiling(
                variable, inputs.layouts_of(variable)
            ).side_by_side()
            plan = Plan(whole.extent.shape, variable.dtype, whole, whole, array=array)
            (plan,) = with_element_sizes([plan], files)
            blocks = hashing_plan(plan, len(self)).outputs
            for copy in whole.copies:
                stored, hashed = (replace(side, copies=[copy]) for side in (whole, blocks))
                plans.append(plan._replace(sources=stored, outputs=hashed))
        sums, problems = driver.hash(plans, files, left_out, tolerant=True)
        (shared, alone), numbers = self.by_part(wanted), {v: n for n, v in enumerate(wanted)}
        for file in set(range(len(self))) - left_out:
            for variable in (*shared, *alone.get(file, ())):
                recorded = (self.manifest.parts[file].checksums or {}).get(
                    variable.name, f"{0:032x}"
                )
                if recorded != digest(sums, numbers[variable], file):
                    text = f"{self.path_of(file)}: {variable.label} does not match its checksum."
                    problems.setdefault(file, text)
        return problems

    def lost_chunks(self, number: int, contents: Contents) -> str | None:
        if contents.format != self.manifest.parts_format or not (lost := self._losses(number)):
            return None
        return f"{self.path_of(number)} has lost the chunk {list_text(lost, 4)}."

    def _find_losses(self, number: int) -> list[str]:
        if (inventory := self.manifest.parts[number].inventory) is None:
            return []
        try:
            losses = formats.load(self.manifest.parts_format).losses
            return list(islice(losses(self.path_of(number), inventory), 1000))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"{self.path} is damaged: the inventory of part {number}.") from error


class Assembly(NamedTuple):
    """Some files, as the one file that joining them would make."""

    source: Source
    paths: Sequence[str]
    """This is the manifest, or else the listed files in the order in which they are joined."""
    joining: Joining
    choice: ArrayChoice
    """Under these two, those paths give the same source again, with nothing left to find out."""
    parts: Parts | None = None
    """Only inputs with a manifest have this."""
    listed_parts: Sequence[tuple[Parts, Set[int]]] = ()
    """Of these splits, the parts with these numbers were listed."""
    is_reordered: bool = False
    """Whether the rows lie otherwise than they were listed, and no option asked for that."""

    def check_list(self, path: str) -> None:
        """Refuse a file with an entry for each row, if two orders of the rows are likely."""
        if self.is_reordered:
            raise Refusal(
                f"the inputs are joined in another order than they are listed, and {path} may "
                "follow either. If it follows the list, give --no-sort. If not, list the inputs "
                "in its order, or give --by-coords."
            )
        if self.parts and self.parts.is_dealt and not self.joining.unshuffles:
            raise Refusal(
                f"the rows of {self.parts.path} were dealt out, and {path} may follow their first "
                "order or their present one. For the first, join the parts and split that file. "
                "For the present one, list the parts with --concat."
            )


def manifests_in(folder: str) -> list[str]:
    with naming(folder, "read"):
        names = sorted(child.name for child in locate(folder).children())
    return [
        os.path.join(folder, name)
        for name in names
        if name.endswith(manifest.SUFFIX) and not name.startswith("._")
    ]


def each_manifest(path: str) -> list[str]:
    """Return the manifests of a folder that holds several, or else `path` itself."""
    found = manifests_in(path) if locate(path).kind() == "folder" else []
    return found if len(found) > 1 else [path]


def holds_split(folder: str) -> bool:
    """Whether a folder has a manifest, or an unfinished split that will write one."""
    with naming(folder, "read"):
        names = [child.name for child in locate(folder).children()]
    return any(name.endswith(manifest.SUFFIX) or name.startswith(PREFIX) for name in names)


def find_manifest(path: str) -> str | None:
    """Return the manifest that `path` is or holds, or None if it is an array file or absent."""
    if (kind := (location := locate(path)).kind()) != "folder":
        if path.lower().endswith(manifest.SUFFIX):
            return _published(path)
        if kind != "file" or location.name in formats.ZARR_MARKERS:
            return None
        with naming(path, "read"), location.open() as file:
            return path if manifest.FORMAT.encode() in file.read(0, min(file.size, 64)) else None
    if is_store_folder(path):
        return None
    if len(found := manifests_in(path)) > 1:
        names = list_text([os.path.basename(each) for each in found])
        raise UsageError(f"{path} has several manifests: {names}. Name one.")
    hidden = [] if found else [c.name for c in location.children() if c.name.startswith(PREFIX)]
    if hidden:
        for name in hidden:
            _check_shares(os.path.join(path, name), path)
        raise Refusal(f"the split into {path} is not finished. Run it again with --resume.")
    if not found:
        raise Refusal(f"{path} has no manifest. To join files that have none, list them.")
    return _published(found[0])


def _published(path: str) -> str:
    """While shares are at work, a manifest at `path` is that of the split which they replace."""
    if not is_url(path):  # In a bucket, that manifest is deleted first.
        _check_shares(HiddenFolder(*os.path.split(path)).path, path)
    return path


def _check_shares(staging: str, shown: str) -> None:
    with suppress(PermissionError):  # Another user's staging folder says nothing.
        check_shares(staging, shown)


def manifest_among(paths: Sequence[str]) -> str | None:
    """A shell's `parts/*` lists the manifest with its parts, and means the manifest."""
    if len(paths) == 1:
        return find_manifest(paths[0])
    if (found := next((path for path in paths if path.endswith(manifest.SUFFIX)), None)) is None:
        return None
    folder = os.path.dirname(found)
    own = {os.path.join(folder, name) for name in manifest.read(_published(found)).entries}
    if set(paths) - {found} != {path for path in own if locate(path).kind()}:
        raise UsageError(f"give the manifest {found} alone, or only array files.")
    return found
