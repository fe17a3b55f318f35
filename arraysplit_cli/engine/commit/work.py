"""Holding the unpublished outputs against the journal, to decide what is yet to be written."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.journal import Journal, Progress, Record
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import list_text
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import AnyPath


class OutputWork(ABC):
    """The unpublished outputs of one job or stage."""

    def __init__(self, job: Job, units: Units, journal: Journal, driver: Driver) -> None:
        self.job, self.units, self.journal, self.driver = job, units, journal, driver
        self.format = formats.load(job.contents.format)
        self.key = "files" if units.are_files else "tasks"
        """The journal's records of this work have this key."""
        self._skipped = Ranges()

    @abstractmethod
    def assign_rest(self, published: Ranges, sparse: bool) -> Assignment:
        """Assign all that is neither `published` nor soundly written."""

    def progress(self) -> Progress:
        """Return what journals the assigned units as they are finished."""
        return Progress()

    def current_paths(self) -> Callable[[int], AnyPath]:
        """Return what tells where each finished output can be read."""
        return self.job.path

    @property
    def _records(self) -> list[Record]:
        return [record for record in self.journal.records if record.key == self.key]

    def _give_up(self, damaged: Ranges, sound: list[Record]) -> None:
        """Tell of the `damaged` files, and leave the journal only the `sound` records of ours."""
        names = list_text([self.job.names[file] for file in damaged], 4)
        self.driver.observer.warn(f"the work on {names} was lost or damaged, so it is done again.")
        self.journal.records = [r for r in self.journal.records if r.key != self.key] + sound
