"""Run the command as a fork of a process that has loaded it already, which saves its start-up.

A fork is a process of its own, to be killed or limited. A test of what the command imports, or of
how much memory it takes, needs `tests.support.spawn`.
"""

import multiprocessing
import os
import resource
import runpy
import sys
import tempfile
from contextlib import chdir
from functools import cache
from unittest import mock

from tests.support import COMMAND, ROOT, Result, arguments

_LOADED = [
    __name__,
    "tests.engine.victim",
    *(f"arraysplit_cli.cli.{name}" for name in ("split", "join", "convert", "pad", "verify")),
    *(f"arraysplit_cli.formats.{name}" for name in ("npy", "npz", "hdf5", "zarr", "tiff")),
]
_SYSTEM_TEMP = tempfile.gettempdir()


def fork(line, *more, limits=None, command=COMMAND):
    """`command` is the program itself, or Python with a script."""
    program = command[-1], arguments(line, more), dict(os.environ), limits or {}
    with tempfile.TemporaryDirectory(dir=_SYSTEM_TEMP) as folder:
        paths = [f"{folder}/out", f"{folder}/err"]
        (child := _server().Process(target=_run, args=(*program, paths), daemon=True)).start()
        try:
            child.join(600)
            assert child.exitcode is not None, "the command hangs"
        finally:
            child.kill()
        with open(paths[0]) as out, open(paths[1]) as err:
            return Result(child.exitcode, out.read(), err.read())


@cache
def _server():
    """It outlives the test that starts it, so it must not depend on that test's folder."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LOADED)
    with (
        chdir(ROOT),
        mock.patch("tempfile.tempdir", _SYSTEM_TEMP),
        mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"),
    ):
        (first := context.Process()).start()
    first.join()
    return context


def _run(program, words, environment, limits, paths):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    for stream, path in enumerate(paths, 1):
        os.dup2(fd := os.open(path, os.O_WRONLY | os.O_CREAT), stream)
        os.close(fd)
    for kind, most in limits.items():
        resource.setrlimit(kind, (most, most))
    sys.argv = [program, *words]
    (runpy.run_path if program.endswith(".py") else runpy.run_module)(program, run_name="__main__")
