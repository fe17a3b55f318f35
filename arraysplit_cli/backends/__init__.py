"""Backends rearrange one slab. Each is imported only when it is asked for."""

from importlib import import_module

from arraysplit_cli.backends.base import Backend


def may_be_bypassed(name: str) -> bool:
    """Whoever asks for a device gets it, even where a direct copy would have served."""
    return name == "cpu"


def load(name: str, device: int = 0) -> Backend:
    """Refuses, with the remedy, if the backend cannot run here."""
    backend: Backend = import_module(f"{__name__}.{name}").open_backend(device)
    return backend
