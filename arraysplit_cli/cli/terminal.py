"""Everything that is printed passes here: stdout for what was asked for, stderr for the rest."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import click

if TYPE_CHECKING:
    from rich.console import RenderableType

_BAR_DELAY_SECONDS = 0.4
"""A quicker job is spared the bar, and the import of rich."""
_PIPE_COLUMNS = 1000


def plain(text: object) -> str:
    """Return users' text with escape codes, newlines and stray bytes spelled out."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def emit(pieces: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    try:
        for piece in pieces:
            stream.write(piece)
        stream.flush()
    except BrokenPipeError:  # The reader has seen enough, which changes nothing for the job.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit_json(report: dict[str, Any], error: str | None = None) -> None:
    failure = {"status": "failed", "error": error} if error else {}
    emit([json.dumps(failure | report, indent=2), "\n"])


def render(*renderables: "RenderableType") -> None:
    from rich.console import Console

    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else _PIPE_COLUMNS
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as captured:
        for renderable in renderables:
            console.print(renderable)
    text = captured.get().encode(console.encoding, "backslashreplace").decode(console.encoding)
    emit(f"{line.rstrip()}\n" for line in text.splitlines())


def error(message: str) -> None:
    _say("Error: ", "red", message)


def say(message: str) -> None:
    _say("", None, message)


def _say(label: str, colour: str | None, message: str) -> None:
    if colour and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        label = click.style(label, fg=colour, bold=True)
    emit([f"{label}{plain(message)}\n"], sys.stderr)


class Terminal:
    """It shows what a job reports while it runs: warnings, notes and progress."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.warnings: dict[str, None] = {}
        self.started = time.monotonic()
        self._has_bar = False

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings[message] = None
            _say("Warning: ", "yellow", message)

    def note(self, message: str) -> None:
        if not self.quiet:
            _say("Note: ", "cyan", message)

    def conclude(self, message: str) -> None:
        if not self.quiet:
            say(message)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        # A short check between two stages gets no bar of its own.
        shown = sys.stderr.isatty() and not self.quiet and not self._has_bar
        update: Callable[[int], None] | None = None

        def show(done: int) -> None:
            nonlocal update
            if shown and time.monotonic() - self.started > _BAR_DELAY_SECONDS:
                update = update or stack.enter_context(_bar(label, total, done))
                self._has_bar = True
                update(done)

        with ExitStack() as stack:
            stack.callback(setattr, self, "_has_bar", self._has_bar)
            yield show


@contextmanager
def _bar(label: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(label),
        progress.BarColumn(bar_width=None),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda done: bar.update(task, completed=done, refresh=True)
