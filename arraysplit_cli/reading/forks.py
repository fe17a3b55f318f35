"""Reaching a bucket from a forked process, such as a worker of PyTorch's DataLoader.

obstore's threads do not survive a fork, and a request in the child would wait for them for ever.
So the child starts one fresh process, which makes its requests and ends when the child does.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_lock = threading.Lock()
_is_cut_off = False
_helper: "subprocess.Popen[bytes] | None" = None
_copies: dict[bytes, Any] = {}
"""The helper has these objects. The process that it serves knows only their keys."""


def is_cut_off() -> bool:
    """Whether this process was forked from one that may have made requests."""
    return _is_cut_off


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return what a function of a module returns in the helper, or raise what it raises."""
    global _helper
    with _lock:
        if _helper is None:
            _copies.clear()
            start = (
                f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _serve; _serve()"
            )
            _helper = subprocess.Popen(
                [sys.executable, "-c", start], -1, None, subprocess.PIPE, subprocess.PIPE
            )
        assert _helper.stdin and _helper.stdout
        try:
            pickle.dump((function, arguments), _helper.stdin)
            _helper.stdin.flush()
            error, result = pickle.load(_helper.stdout)
        except BaseException as failure:  # A late answer must not be taken for the next one.
            _helper.kill()
            _helper = None
            if isinstance(failure, EOFError | BrokenPipeError):
                raise OSError("the process that reads the bucket has ended.") from failure
            raise
    if error:
        raise error
    return result


def call_on_copy(key: bytes, owner: Any, method: str, *arguments: Any) -> Any:
    """Call a method of the helper's copy of an object, which is sent only once."""
    result = in_new_process(
        _call, key, None if _helper and key in _copies else owner, method, arguments
    )
    _copies[key] = None
    return result


def _call(key: bytes, owner: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_copies.setdefault(key, owner), method)(*arguments)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(BrokenPipeError, EOFError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = None, function(*arguments)
            except Exception as error:
                answer = error, None  # type: ignore[assignment]
            pickle.dump(answer, answers)
            answers.flush()


def _after_fork() -> None:
    global _helper, _is_cut_off, _lock
    _helper, _is_cut_off, _lock = None, "obstore" in sys.modules, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
