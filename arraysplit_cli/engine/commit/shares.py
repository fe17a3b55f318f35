"""The shares of a job array, and the rules that hold for them in every kind of place."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, suppress

from arraysplit_cli.engine.commit.destination import Destination, PlanGrids
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units

RUN_SHARE_AGAIN = "Finished work is kept. Run this share again to go on."


class Share(ABC):
    """One of the N shares of a job, which have no coordinator. The last to finish publishes."""

    def __init__(self, destination: Destination, number: int, count: int) -> None:
        self.destination, self.number, self.count = destination, number, count
        self.policy = destination.policy

    @abstractmethod
    def claimed(self, plan_grids: PlanGrids) -> AbstractContextManager[Journal]:
        """Lock out jobs that are no shares, and give the terms that all shares agree on."""

    @abstractmethod
    def missing(self) -> list[int]:
        """Return the shares that are not done."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Mark the share as done at the end."""

    @abstractmethod
    def assign(self, units: Units, stretch: Ranges) -> tuple[OutputWork, Assignment]:
        """Return the outputs with this share's journal, and what is left of its stretch."""

    @abstractmethod
    def become_publisher(self, from_publisher: bool) -> bool:
        """Return whether this share is to publish. It may take that from one that was killed."""

    @abstractmethod
    def publishing(self) -> AbstractContextManager[None]:
        """Remove the hidden folder at the end."""

    @abstractmethod
    def merged_journal(self) -> Journal:
        """Return the publisher's journal, which begins with the records of all shares."""

    @abstractmethod
    def clear_leftovers(self) -> None:
        """Remove what a publisher left that was killed as it cleared up."""

    def is_finished(self) -> bool:
        """Even --force leaves a finished job alone. A share that is run once more looks just like
        the first of a new round, for which the others would never come."""
        with suppress(Refusal):
            return self.destination.is_finished()
        return False

    def difference(self, terms: Journal) -> str | None:
        if changed := self.destination.what_changed(terms):
            return (
                "another source, or it has changed since"
                if changed == "source"
                else "other options"
            )
        if terms.shares != self.count:
            return f"--task K/{terms.shares}, not K/{self.count}"
        return None

    def check_terms(self, terms: Journal) -> None:
        """Not even --force overrules the terms, since the other shares may be running."""
        if difference := self.difference(terms):
            shown = self.destination.hidden.shown
            raise Refusal(f"the shares of {shown} were begun with {difference}. {self.afresh}")

    @property
    def afresh(self) -> str:
        return f"To start again, delete {self.destination.hidden.path} while no share runs."

    def interrupted_whole(self) -> Refusal:
        return Refusal(
            f"a job writing {self.destination.hidden.shown} without --task was interrupted. "
            "Finish it with --resume and no --task, or use --force."
        )


def done_mark(share: int) -> str:
    return f"{share}.done"


def not_done(count: int, names: Container[str]) -> list[int]:
    """Return the shares whose marks are not among the `names` in the folder of their run."""
    return [share for share in range(count) if done_mark(share) not in names]


def unfinished_shares(shown: str, count: int, missing: Sequence[int], other_remedy: str) -> Refusal:
    unfinished = f"the split into {shown} is not finished"
    if not missing:
        return Refusal(
            f"{unfinished}: all shares are done, but not yet published. If none is "
            f"running, run any again, as in --task 0/{count}{other_remedy}."
        )
    verb, them = ("is", "it") if len(missing) == 1 else ("are", "each")
    return Refusal(
        f"{unfinished}: {shares_text(missing)} of {count:,} {verb} missing. "
        f"Run {them}, as in --task {missing[0]}/{count}{other_remedy}."
    )


def shares_text(shares: Sequence[int]) -> str:
    """Return text such as 'shares 1, 4-7', as job arrays list them."""
    pairs = Ranges.of(shares).to_json()
    runs = [f"{start}-{stop - 1}" if stop - start > 1 else str(start) for start, stop in pairs]
    return f"{'shares' if len(shares) > 1 else 'share'} {list_text(runs, 40)}"
