"""Each thing that `--backend gpu` can lack has its own message, before anything is written."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.backends.stand_in import CUDARuntimeError
from tests.support import assert_all_same, numbered, parts_of, refused, run, save

LINE = "split in.npy -n 2 --backend gpu"


@pytest.fixture(autouse=True)
def source(in_own_folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A refusal may leave no new file.
    save("in.npy", numbered(4, 3))


@pytest.mark.parametrize(
    "line", ["split in.npy -n 2", "join in.npy -o o.npy", "pad in.npy --width 1 -o o.npy"]
)
def test_no_cupy(monkeypatch, line):
    monkeypatch.setitem(sys.modules, "cupy", None)
    message = refused(f"{line} --backend gpu")
    assert "CuPy, which is not installed" in message and "cupy-cuda13x" in message


def test_a_cupy_that_does_not_load(monkeypatch):
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    Path("cupy.py").write_text(r"raise ImportError('\n====\nAdvice.\n  no libcudart.so\n====\n')")
    monkeypatch.syspath_prepend(".")
    assert "CuPy is installed, but does not load: no libcudart.so." in refused(LINE)


def test_a_home_that_cannot_hold_the_cache_at_the_import(monkeypatch):
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    Path("cupy.py").write_text("import os; os.makedirs('in.npy/.cupy/kernel_cache')")
    monkeypatch.syspath_prepend(".")
    message = refused(LINE)
    assert "in in.npy/.cupy: Not a directory" in message and "CUPY_CACHE_DIR" in message


def test_a_cache_that_cannot_be_written(install):
    install().RawModule = lambda code, options: Path("in.npy/cache").write_text("kernels")
    assert "Set CUPY_CACHE_DIR" in refused(LINE)


def test_no_driver_is_not_called_an_old_one(install):
    install(driver=0)
    message = refused(LINE)
    assert "CuPy finds no NVIDIA driver" in message and "insufficient" not in message


def test_an_old_driver(install):
    install(driver=12040)
    assert "supports CUDA 12.4, which is too old for this CuPy" in refused(LINE)


def test_a_broken_driver(runtime):
    runtime.fail("getDeviceCount", CUDARuntimeError(803))
    assert "CuPy cannot reach the NVIDIA driver: cudaErrorSystemDriverMismatch" in refused(LINE)


def test_no_device(install, monkeypatch):
    install(devices=0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CuPy finds a driver, but no CUDA device (CUDA_VISIBLE_DEVICES is '')" in refused(LINE)


def test_no_such_device(runtime):
    assert "there is no GPU 2: CuPy finds 2 CUDA devices" in refused(f"{LINE} --device 2")
    assert_all_same(parts_of(run(f"{LINE} --device 1 --json")), np.split(numbered(4, 3), 2))


def test_no_compiler(install):
    def missing(code, options):
        raise RuntimeError("CuPy failed to load libnvrtc.so.13")

    install().RawModule = missing
    message = refused(LINE)
    assert "cannot compile the kernels: CuPy failed to load libnvrtc" in message


def test_a_dry_run_needs_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert run(f"{LINE} --dry-run --json").json["routes"]["values"] == 48


def test_the_cpu_backend_imports_nothing_of_the_gpus():
    script = (
        "import sys; from arraysplit_cli.cli.main import main;"
        "assert main(['split', 'in.npy', '-n', '2']) == 0;"
        "print([name for name in sys.modules if 'cupy' in name or 'backends.gpu' in name])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
