import os
import sys

import pytest

from arraysplit_cli import backends
from arraysplit_cli.errors import Refusal
from tests.backends.stand_in import StandIn


@pytest.fixture
def install(monkeypatch):
    """Puts a stand-in in CuPy's place."""

    def install(**machine):
        monkeypatch.setitem(sys.modules, "cupy", cupy := StandIn(**machine))
        return cupy

    return install


@pytest.fixture
def runtime(install):
    return install(devices=2).runtime


@pytest.fixture(scope="session")
def card():
    """ARRAYSPLIT_GPU names a device that must work. Without it, device 0 is used if it is there."""
    from arraysplit_cli.backends.gpu.card import find_cupy

    if "ARRAYSPLIT_GPU" not in os.environ:
        try:
            find_cupy(0)
        except Refusal as refusal:
            pytest.skip(str(refusal))
    return int(os.environ.get("ARRAYSPLIT_GPU", 0))


@pytest.fixture(params=["stand_in", "card"])
def device(request):
    """The number of a GPU."""
    if request.param == "card":
        return request.getfixturevalue("card")
    request.getfixturevalue("runtime")
    return 1


@pytest.fixture(params=["cpu", "stand_in", "card"])
def backend(request):
    if request.param == "card":
        return backends.load("gpu", request.getfixturevalue("card"))
    if request.param == "stand_in":
        request.getfixturevalue("runtime")
        return backends.load("gpu", 1)
    return backends.load("cpu")
