"""What every command that writes is told, and what it answers."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from arraysplit_cli.commands.output_storage import Target
from arraysplit_cli.engine.job import Job, Policy, Resources
from arraysplit_cli.engine.run import Outcome
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.partition import Partition


class Settings(NamedTuple):
    recipe: Recipe
    resources: Resources
    target: Target
    policy: Policy
    dry_run: bool
    fill: str | None = None
    """A join gives this value, as it was typed, to the places of missing files."""

    def writing_to(self, path: str) -> "Settings":
        return self._replace(target=self.target._replace(name=path))


class Appended(NamedTuple):
    """What --append did with the records of some files."""

    added: int
    skipped: int
    replaced: int
    linked_bytes: int = 0
    """So much of the archive was not written again."""
    paths: Sequence[str] = ()


class Report(NamedTuple):
    job: Job
    outcome: Outcome
    dry_run: bool
    convention: str | None
    partition: Partition | None = None
    label_counts: Callable[[int], Iterator[tuple[str, int]]] | None = None
    """Where rows were dealt out by labels, this counts each label in a part."""
    has_rows: bool = False
    """Whether the sidecar lists the rows."""
    appended: Appended | None = None
