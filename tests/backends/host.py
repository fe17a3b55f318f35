"""The kernels' own source, built for the host."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from arraysplit_cli.backends.gpu.launches import KERNELS

PRELUDE = Path(__file__).with_name("host.hpp")


@cache
def _library(source):
    if not (compiler := shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("no C++ compiler")
    text = PRELUDE.read_text() + source + "".join(f"EXPORT({name})\n" for name in KERNELS)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "host.cpp").write_text(text)
        # Two steps, so that the sanitizer's library is not linked: host.hpp has the handler.
        for options in (
            ["-std=c++17", "-Og", "-fPIC", "-fsanitize=alignment", "-c", "host.cpp"],
            ["-shared", "host.o", "-o", "host.so"],
        ):
            subprocess.run([compiler, *options], cwd=folder, check=True)
        # PyDLL keeps the interpreter's lock, which guards threadIdx and its friends.
        return ctypes.PyDLL(str(Path(folder, "host.so")))


class HostKernel:
    def __init__(self, source, name):
        library = _library(source)
        self._run, sizes = library[f"run_{name}"], library[f"sizes_{name}"]
        sizes.restype = ctypes.c_char_p
        self.parameter_sizes = list(sizes())

    def __call__(self, blocks, threads, scalars, first_block=0):
        """`scalars` are NumPy's, and passed as their bytes."""
        assert [scalar.nbytes for scalar in scalars] == self.parameter_sizes
        held = [np.array(scalar) for scalar in scalars]
        pointers = (ctypes.c_void_p * len(held))(*(array.ctypes.data for array in held))
        assert not self._run(pointers, blocks, threads, first_block), "misaligned address"
