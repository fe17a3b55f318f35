"""The command, with small slabs and constant checkpoints, sending itself a signal at its n-th step.

Usage: victim.py SIGNAL N ARGUMENTS...  A step is a call that changes a file. With N = 0 it runs to
the end and prints how many steps it took.
"""

import itertools
import os
import signal
import sys
import time
from unittest import mock

from arraysplit_cli.cli import main
from arraysplit_cli.engine import memory
from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.commit.folder import staging
from arraysplit_cli.engine.copy.transfer import Transfer
from arraysplit_cli.engine.executors import threads
from arraysplit_cli.plan import slabs, stages

VICTIM = [sys.executable, __file__]


class InstantSync:
    """A killed process loses nothing that is in the page cache."""

    def __init__(self, path):
        pass

    def outcome(self):
        return True

    wait = outcome


def in_stages(count, choose=None):
    """Give every plan that can have them so many stages, with slabs as small as they come."""

    def slabs(model, room):
        plan = model.plan
        if not stages.may_have_stages(plan):
            return []
        first, last = (end.smallest() for end in stages._end_models(plan, 0))
        if choose:
            first, last = (tuple(n * choose.randint(1, 3) for n in end) for end in (first, last))
            first, last = (tuple(map(min, end, plan.outputs.extent.shape)) for end in (first, last))
        return stages._between(first, last, count)

    return mock.patch.object(memory, "choose_slabs", slabs)


def counted(function):
    def step(*arguments, **keywords):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.Signals[name])
            time.sleep(60)
        return function(*arguments, **keywords)

    return step


def finished(self, units, note=journal.Checkpoints.finished):
    """Waits for the main thread's checkpoint, so that no test depends on the threads' timing."""
    earlier = len(self.journal.records)
    note(self, units)
    while not any(units[0] in record.units for record in self.journal.records[earlier:]):
        time.sleep(0.001)


def leave(status):
    print(next(steps) - 1, flush=True)
    exit_now(status)


if __name__ == "__main__":
    name, fatal = sys.argv.pop(1), int(sys.argv.pop(1))
    steps, exit_now = itertools.count(1), os._exit
    # Patching fails if a name has moved, where an assignment would silently do nothing.
    mock.patch.multiple(slabs, SLAB_BYTES=512, LARGE_SLAB_BYTES=512).start()
    mock.patch.multiple(journal, CHECKPOINT_SECONDS=0, BackgroundSync=InstantSync).start()
    mock.patch.object(threads, "_TICK_SECONDS", 0.001).start()
    if "VICTIM_STAGES" in os.environ:
        in_stages(int(os.environ["VICTIM_STAGES"])).start()
    writes = "pwrite", "copy_file_range", "splice"
    if "--append" in sys.argv:
        writes += "link", "chmod"
        swap = (lambda *paths: False) if "VICTIM_CANNOT_SWAP" in os.environ else staging._exchange
        mock.patch.object(staging, "_exchange", counted(swap)).start()
    for call in (*writes, "rename", "replace", "unlink", "rmdir", "mkdir"):
        if hasattr(os, call):
            setattr(os, call, counted(getattr(os, call)))
    Transfer.run = counted(Transfer.run)
    journal.Checkpoints.finished = finished
    os._exit = leave
    main.run()
