"""Outlasting a server's bad minutes.

obstore repeats a request for some seconds, and this module repeats that. Left to wait for minutes
itself, obstore would hold up Ctrl-C, repeat a 501, and write long after the job's lease had been
checked. Nor does it repeat a broken listing, or S3's passing faults that come as 400 and 409.
"""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

from arraysplit_cli.storage import session
from arraysplit_cli.storage.remote import clients
from arraysplit_cli.storage.remote.failures import (
    Broken,
    Passing,
    Throttled,
    WrongRegion,
    origin_of,
    translated,
)

T = TypeVar("T")
Check = Callable[[], None]
"""It is called before each attempt, and raises if the job may no longer write."""

PATIENCE_SECONDS = 120.0


def unchecked() -> None:
    return


def request(url: str, action: str, call: Callable[[], T], check: Check = unchecked) -> T:
    """Make a request that may be repeated."""
    origin, answering = origin_of(url), session.current().answering
    failed_at, has_moved = None, False
    is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
    while True:
        check()
        try:
            with translated(url, action):
                result = call()
        except WrongRegion:
            if has_moved or not clients.follow_region(session.current(), origin):
                raise
            has_moved = True
        except Passing as error:
            is_first, failed_at = failed_at is None, failed_at or time.monotonic()
            # A wrong address is reported at once, and a job that is ending does so soon.
            is_patient = answering.get(origin, isinstance(error, Throttled)) and not is_interrupted
            has_time = is_patient and time.monotonic() - failed_at < PATIENCE_SECONDS
            if not (has_time or (is_first and isinstance(error, Broken))):
                answering[origin] = False
                raise
            time.sleep(10 * clients.FIRST_PAUSE_SECONDS)
        except FileNotFoundError:
            answering[origin] = True
            raise
        else:
            answering[origin] = True
            return result
