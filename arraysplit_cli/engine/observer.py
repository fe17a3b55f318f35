"""How a job speaks. Nothing below the command line prints."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Observer(Protocol):
    def warn(self, message: str) -> None: ...

    def note(self, message: str) -> None: ...

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Gives a function that is told how many bytes are done."""
