import compileall
import gc
import os
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import slabs_of

pytest_plugins = ["tests.buckets.fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("ARRAYSPLIT_EXAMPLES", 30)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Hundreds of tests start the command. Where Python writes no bytecode, each would compile."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(config.rootpath / "arraysplit_cli", quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries and the list of tests live to the end, so the collector need not visit them.
    Afterwards it runs seldom, as it does in the command."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr|numcodecs")
        yield


@pytest.fixture(autouse=True)
def in_small_process(monkeypatch):
    """What earlier tests left in memory must not count against a job in this process."""
    for module in ("room", "engine.driver", "engine.executors.threads"):
        monkeypatch.setattr(f"arraysplit_cli.{module}.resident_memory", lambda: 2**26)
    monkeypatch.setattr("arraysplit_cli.engine.driver.peak_memory", lambda: 2**26)
    # Nor is the allocator made to trim so large a heap for each job, which is slow.
    monkeypatch.setattr("arraysplit_cli.limits.ctypes", None)


@pytest.fixture(autouse=True)
def with_quick_disk(monkeypatch):
    """Jobs in this process go through all their syncs, but the disk is not made to wait."""
    monkeypatch.setattr("os.fsync", lambda fd: None)
    monkeypatch.setattr("arraysplit_cli.engine.commit.sync.sync_file_system", lambda path: None)
    monkeypatch.setattr("arraysplit_cli.engine.commit.sync.start_write_back", lambda path: None)
    monkeypatch.setattr("arraysplit_cli.engine.commit.sync._SYNCS_AT_ONCE", 2)


@pytest.fixture
def tiny_slabs():
    with slabs_of(64):
        yield


@pytest.fixture
def corpus():
    if not (folder := os.environ.get("ARRAYSPLIT_CORPUS")):
        pytest.skip("ARRAYSPLIT_CORPUS is not set")
    return Path(folder)
