"""What is done of a job in a folder: holding its staged files against the journal.

Work that an earlier run or another share staged is never trusted on the journal's word alone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, starmap

from arraysplit_cli.engine.commit.journal import Checkpoints, Journal, Record, units_of
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.staged_files import keep_only, staged_files, staged_in
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileSet, Job
from arraysplit_cli.errors import Refusal, SystemRefusal
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import locate

SAMPLE_BYTES = 256 * 2**20
"""So much of the work that passes the cheap checks is also compared with the source."""


class StagedWork(OutputWork):
    def __init__(
        self, job: Job, units: Units, journal: Journal, driver: Driver, folder: str | None = None
    ) -> None:
        """Outputs lie in the `folder` of their run, and a stage in that of its own job."""
        super().__init__(job, units, journal, driver)
        self._is_stage, self.folder = folder is None, folder or job.folder
        self.key = job.names[0] if self._is_stage else self.key
        self.staged = partial(staged_in, self.folder)

    def progress(self) -> Checkpoints:
        return Checkpoints(self.journal, self._new_record, self.folder)

    def _new_record(self, units: Ranges) -> Record:
        return Record(self.key, units, self._stored_bytes(units))

    def assign_share(self, stretch: Ranges, finished: Ranges) -> Assignment:
        """Assign the rest of a share. `finished` are the units that any share has journalled."""
        kept = units_of(self.journal.records)
        files = self.units.files_of(stretch - kept)
        if not self.units.are_files:
            # Creating or extending a damaged file would hide its loss from the publisher.
            begun = files & self.units.files_of(finished)
            self._skipped = self._broken(begun, self.staged)
        new = files - self._skipped
        return Assignment(self.folder, stretch - kept, kept, new, self._skipped, True, True)

    def assign_rest(self, published: Ranges, sparse: bool) -> Assignment:
        """Assign all that is neither `published` nor soundly staged, and remove what is unsound."""
        files, journal = self.job.files, self.journal
        if journal.complete and not self._is_stage:
            # Nothing else tells a published output from one of the job that it was to replace.
            records, damaged = list[Record](), self._differing(files, self.current_paths())
            self._skipped = keep = files - damaged
        else:
            self._skipped = published
            records, damaged = self._sound(self._records)
            keep = self.units.files_of(units_of(records)) - published
        if damaged:
            self._give_up(damaged, records)
            journal.complete &= self._is_stage
            journal.write()
        keep_only(self.folder, keep)
        kept = units_of(records)
        todo = self.units.all - kept if files - self._skipped else Ranges()
        if self.units.are_files:
            todo -= self._skipped
        new = files - keep - self._skipped
        return Assignment(self.folder, todo, kept, new, self._skipped, sparse)

    def current_paths(self) -> Callable[[int], str]:
        """Return what tells where each output lies now: staged, or under its final name."""
        staged = staged_files(self.folder)
        return lambda file: self.staged(file) if file in staged else self.job.path(file)

    def _sound(self, records: Sequence[Record]) -> tuple[list[Record], Ranges]:
        """Return the records whose work is still there, and the files that were found damaged."""
        if not records:
            return [], Ranges()
        units = self.units
        files = [units.files_of(record.units) - self._skipped for record in records]
        begun = Ranges(pair for each in files for pair in each.to_json())
        damaged, shrunk = self._broken(begun, self.staged), Ranges()
        sound = []
        for record, own in zip(records, files, strict=True):
            if not own & damaged:
                if record.stored_bytes == self._stored_bytes(record.units):
                    sound.append((record, own))
                else:
                    shrunk |= own
        doubted = self._sample(units_of(record for record, _ in sound))
        if units.are_files:
            damaged |= self._differing(doubted - self._skipped, self.staged)
        elif doubted:
            stored = self.job.outputs(self.staged)
            damaged |= self._faulty(units.plans, stored, self._skipped, (units, doubted))
        return [record for record, own in sound if not own & damaged], damaged | shrunk

    def _sample(self, kept: Ranges) -> Ranges:
        """Return units that are spread evenly over `kept`, and hold about `SAMPLE_BYTES`."""
        step = self.units.bytes_of(kept) // SAMPLE_BYTES + 1
        return Ranges.of(islice(kept, step - 1, None, step))

    def _stored_bytes(self, units: Ranges) -> int:
        """Return the space that these units take, or -1 if that cannot be told."""
        try:
            if self.units.are_files:
                return sum(locate(self.staged(file)).total_bytes() for file in units)
            if all(plan.outputs.layouts[0].flat for plan in self.units.plans):
                return 0  # Such a file has its full size from the start.
            return sum(starmap(self._region_bytes, self.units.regions(units)))
        except (OSError, Refusal):
            return -1

    def _region_bytes(self, plan: Plan, piece: Piece, box: Box) -> int:
        if piece.file in self._skipped:
            return 0
        if box == piece.box and len(self.units.plans) == 1:
            # Opening each of many small parts would take a fifth as long as writing it.
            return locate(self.staged(piece.file)).total_bytes()
        with self.format.open(self.staged(piece.file)) as store:
            array = store.array(self.job.contents.variables[plan.array].name)
            return array.stored_bytes(piece.local(box))

    def _describe(self, file: int, path: str) -> Contents | None:
        """Return what an output holds, if it opens and has all its arrays in their shapes."""
        try:
            found = self.job.describe(file, path)
        except (OSError, Refusal):
            return None
        shapes = {v.name: v.shape for v in found.variables if not v.problem}
        wanted = zip(self.job.contents_of(file).variables, self.job.shapes(file), strict=True)
        is_whole = all(shapes.get(v.name) == shape for v, shape in wanted if v.has_values)
        return found if is_whole else None

    def _broken(self, files: Ranges, path: Callable[[int], str]) -> Ranges:
        return Ranges.of(file for file in files if not self._describe(file, path(file)))

    def _differing(self, files: Ranges, path: Callable[[int], str]) -> Ranges:
        """Return those of these finished files that do not hold the job's values."""
        job, broken = self.job, self._broken(files, path)
        largest = max(files - broken, key=job.file_bytes, default=None)
        if largest is None or not (found := self._describe(largest, path(largest))):
            return files
        skipped = job.files - (files - broken)
        from arraysplit_cli.engine.copy.comparison import as_read

        return broken | self._faulty(as_read(job, found), job.outputs(path), skipped)

    def _faulty(
        self,
        plans: Sequence[Plan],
        stored: FileSet,
        skipped: Ranges,
        tasks: tuple[Units, Ranges] | None = None,
    ) -> Ranges:
        try:
            faulty = self.driver.compare(plans, self.job.sources, stored, skipped, tasks)
        except SystemRefusal:
            raise
        except Refusal:  # Chunks that move undecoded may lack a codec here, or the memory for it.
            return Ranges()
        return Ranges.of(sorted(faulty))
