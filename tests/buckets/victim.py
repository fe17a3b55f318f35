"""The command, with small slabs and parts, killing itself at its n-th change to a bucket.

Usage: victim.py N ARGUMENTS...  Other threads have requests in flight at that moment. With N = 0
it runs to the end and prints how many changes it made.
"""

import itertools
import os
import signal
import sys
from unittest import mock

import obstore

from arraysplit_cli.cli import main
from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.commit.bucket import lease, work
from arraysplit_cli.engine.executors import threads
from arraysplit_cli.plan import slabs
from arraysplit_cli.storage.remote.upload import Upload


def counted(function):
    def step(*arguments, **keywords):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **keywords)

    return step


def leave(status):
    print(next(steps) - 1, flush=True)
    exit_now(status)


if __name__ == "__main__":
    fatal, steps, exit_now = int(sys.argv.pop(1)), itertools.count(1), os._exit
    if "VICTIM_LARGE" not in os.environ:
        mock.patch.multiple(slabs, SLAB_BYTES=512, LARGE_SLAB_BYTES=512).start()
    mock.patch.object(journal, "CHECKPOINT_SECONDS", 0).start()
    mock.patch.object(work, "_CHECKPOINT_SHARE", 1).start()
    mock.patch.object(threads, "_TICK_SECONDS", 0.001).start()
    mock.patch.object(lease, "RENEWAL_SECONDS", 0.15).start()
    for call in ("put", "copy", "delete"):
        setattr(obstore, call, counted(getattr(obstore, call)))
    Upload._send, Upload.finish = counted(Upload._send), counted(Upload.finish)
    os._exit = leave
    main.run()
