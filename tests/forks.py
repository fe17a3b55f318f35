"""Run the command as a fork of a process that has loaded it already, which saves its start-up.

A fork is a process of its own, to be killed or limited. A test of what the command imports, or of
how much memory it takes, needs `tests.support.spawn`.
"""

import gc
import multiprocessing
import os
import re
import resource
import runpy
import sys
import tempfile
from contextlib import chdir
from functools import cache
from itertools import filterfalse
from unittest import mock

from tests.support import COMMAND, ROOT, Result, arguments

_NOT_LOADED = re.compile("__main__|reading|gpu|dask|local_server|remote|bucket|parquet")
"""These modules are programs, or import large libraries that few forks need."""
_SYSTEM_TEMP = tempfile.gettempdir()


def fork(line, *more, limits=None, command=COMMAND, prelude=""):
    """`command` is the program itself, or Python with a script. `prelude` is code to run first."""
    program = command[-1], arguments(line, more), dict(os.environ), limits or {}, prelude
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
    paths = (path.relative_to(ROOT) for path in ROOT.glob("arraysplit_cli/**/*.py"))
    modules = (".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths)
    loaded = filterfalse(_NOT_LOADED.search, sorted(modules))
    context.set_forkserver_preload([__name__, "tests.engine.victim", *loaded])
    with (
        chdir(ROOT),
        mock.patch("tempfile.tempdir", _SYSTEM_TEMP),
        mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"),
    ):
        (first := context.Process()).start()
    first.join()
    return context


def _run(program, words, environment, limits, prelude, paths):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    gc.freeze()  # A collection would make the fork copy all the pages that it shares.
    for stream, path in enumerate(paths, 1):
        os.dup2(fd := os.open(path, os.O_WRONLY | os.O_CREAT), stream)
        os.close(fd)
    for kind, most in limits.items():
        resource.setrlimit(kind, (most, most))
    exec(prelude, {})
    sys.argv = [program, *words]
    (runpy.run_path if program.endswith(".py") else runpy.run_module)(program, run_name="__main__")
