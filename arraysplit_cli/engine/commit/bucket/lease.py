"""The one object by which jobs keep out of each other's way in a bucket.

Every change to it is conditional on the version that its writer last saw, so of two that try at
once one succeeds. Its holder changes it every few seconds. Nobody compares clocks: another takes
it over only after watching it stay unchanged.
"""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.commit.hidden_folder import Busy, unique_name
from arraysplit_cli.errors import Refusal, Unreachable
from arraysplit_cli.partition.names import is_plain
from arraysplit_cli.storage.remote.bucket import BucketPath
from arraysplit_cli.storage.remote.failures import Conflict
from arraysplit_cli.storage.remote.objects import Version

VERSION = 2
"""All releases that have this version keep out of each other's way, whatever their journals."""
RENEWAL_SECONDS = 2.0
PATIENCE_SECONDS = 10.0
"""A holder that changes nothing for so long is taken for dead."""
_MOST_ATTEMPTS = 6
_MAX_BYTES = 2**26


class State(NamedTuple):
    holder: str | None = None
    beat: str = ""
    """It is new at each change, since equal bodies would have equal versions."""
    terms: dict[str, Any] | None = None
    """This is the header of the run's journal, once the place is cleared for that run."""

    @property
    def is_ours(self) -> bool:
        """Whether a run has terms, and those are of this release."""
        return bool(self.terms and self.terms.get("version") == journal.VERSION)

    @property
    def has_shares(self) -> bool:
        return bool(self.is_ours and self.terms and self.terms["shares"])

    @property
    def run(self) -> str | None:
        return self.terms["run"] if self.terms else None


class Superseded(Refusal):
    def __init__(self, shown: str) -> None:
        super().__init__(f"another arraysplit has taken over {shown}, so this one stops.")


def read_state(location: BucketPath) -> tuple[State, Version | None]:
    """An absent lease has no version."""
    if (found := location.read_versioned(_MAX_BYTES)) is None:
        return State(), None
    try:
        document = json.loads(found[0])
        if document["version"] != VERSION:
            raise Refusal(f"{location} is from a newer arraysplit. Use that, or delete it.")
        state = State(*(document[name] for name in State._fields))
        if state.terms is not None and not is_plain(state.terms["run"]):
            raise ValueError
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Refusal(f"{location} is damaged. Delete it, and start again with --force.") from None
    return state, found[1]


class Lease:
    def __init__(self, location: BucketPath, shown: str, note: Callable[[str], None]) -> None:
        self.location, self._shown, self._note = location, shown, note
        self.state, self.is_held = State(), False
        self._version: Version | None = None
        self._drops_quotes = False
        """Ceph and DigitalOcean Spaces match an ETag only without its quotes."""
        self._token, self._changed_at = unique_name(), 0.0
        self._lock, self._ended = threading.RLock(), threading.Event()

    def read(self) -> State:
        with self._lock:
            self.state, self._version = read_state(self.location)
        return self.state

    def acquire(
        self,
        is_wanted: Callable[[State], bool] = lambda state: True,
        waits_for: Callable[[State], bool] = lambda state: False,
    ) -> bool:
        """Become the holder, unless the lease is or comes into a state that is not wanted. A live
        holder is refused, unless one `waits_for` it. It begins with the state last read."""
        watched, since = None, 0.0
        while is_wanted(state := self.state):
            if state.holder and state != watched:
                if watched and not waits_for(state):
                    raise Busy(self._shown)
                if not (watched or waits_for(state)):
                    self._note(
                        f"a job has claimed {self._shown}. If it shows no life for "
                        f"{PATIENCE_SECONDS:g} s, this one takes over."
                    )
                watched, since = state, time.monotonic()
            if not state.holder or time.monotonic() - since >= PATIENCE_SECONDS:
                if self._change(state._replace(holder=self._token)):
                    self.is_held, self._ended = True, threading.Event()
                    threading.Thread(target=self._renew, args=(self._ended,), daemon=True).start()
                    return True
            else:
                time.sleep(RENEWAL_SECONDS / 8)
                self.read()
        return False

    def check_conditions(self) -> None:
        """Refuse a server that would let two jobs hold the lease."""
        with self._lock, suppress(Conflict):
            self._version = self.location.write_if("create", self._body(self.state))
            raise Refusal(
                f"the server of {self._shown} ignores the conditions of writes, so nothing could "
                "keep two jobs apart there. Write to a folder, and upload that."
            )

    def update(self, **changes: Any) -> None:
        """Change the lease, or refuse if it is no longer ours."""
        with self._lock:
            # MinIO would let a late renewal bring back a lease that was deleted.
            if self.is_held and time.monotonic() - self._changed_at > PATIENCE_SECONDS / 2:
                self.is_held = self.read().holder == self._token
            self.is_held = self.is_held and self._change(self.state._replace(**changes))
            if not self.is_held:
                raise Superseded(self._shown)

    def check(self) -> None:
        """Refuse unless the lease is ours, and will stay so for some seconds."""
        if not self.is_held or time.monotonic() - self._changed_at > PATIENCE_SECONDS / 2:
            self.update()

    def release(self) -> None:
        """Let the next job go on at once. If that fails, it only has to wait."""

        def give_up() -> None:
            with self._lock, suppress(Refusal):
                self.update(holder=None)
                self.is_held = False

        self._ended.set()
        if self.is_held:  # Ctrl-C must not wait for a server that is down.
            (thread := threading.Thread(target=give_up, daemon=True)).start()
            thread.join(PATIENCE_SECONDS / 2)
        self.is_held = False

    def delete(self) -> None:
        self._ended.set()
        with self._lock:
            self.check()
            with suppress(Superseded):  # It is gone already, or another's by now.
                self.location.remove_object(self.check)
            self.state, self._version, self.is_held = State(), None, False

    def _renew(self, ended: threading.Event) -> None:
        with suppress(Refusal):
            while not ended.wait(RENEWAL_SECONDS):
                with suppress(Unreachable):
                    self.update()

    def _change(self, state: State) -> bool:
        """Return False if another has changed the lease first."""
        state, began = state._replace(beat=unique_name()), time.monotonic()
        for attempt in count():
            tried = self._version
            try:
                self._version = self.location.write_if(self._condition(), self._body(state))
                break
            except Conflict as conflict:
                # An earlier attempt may have landed, though its answer was lost.
                if self.read().beat == state.beat:
                    break
                if self._version == tried:  # Nobody has changed it, so the condition was true.
                    self._drops_quotes ^= bool(tried)
                elif self.state.holder != self._token:
                    return False
                if attempt == _MOST_ATTEMPTS:
                    conflict.add_note("It refuses conditional writes whose conditions hold.")
                    raise
                time.sleep(attempt * RENEWAL_SECONDS / 8)
        self.state, self._changed_at = state, began
        return True

    def _condition(self) -> str | Version:
        if self._version and self._drops_quotes:
            return self._version | {"e_tag": (self._version["e_tag"] or "").strip('"')}
        return self._version or "create"

    @staticmethod
    def _body(state: State) -> bytes:
        return json.dumps({"version": VERSION, **state._asdict()}).encode()


class Fence:
    """It stops a writer, on whichever machine, whose run is over. Writers of one run need not be
    kept apart, since they write the same values."""

    def __init__(self, location: BucketPath, run: str, shown: str, is_fresh: bool = False) -> None:
        self._facts = location, run, shown
        self._seen = time.monotonic() if is_fresh else -float("inf")
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fence, self._facts

    def __call__(self) -> None:
        location, run, shown = self._facts
        with self._lock:
            if (now := time.monotonic()) - self._seen > RENEWAL_SECONDS:
                if read_state(location)[0].run != run:
                    raise Superseded(shown)
                self._seen = now


def outwait_fences() -> None:
    """Wait until the writers of a run that was just ended have noticed."""
    time.sleep(1.5 * RENEWAL_SECONDS)
