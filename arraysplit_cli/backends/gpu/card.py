"""One CUDA device: finding it, its kernels, its memory and its errors. All calls to it are here."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

import numpy as np

from arraysplit_cli.backends.gpu.launches import KERNELS, THREADS, Launch
from arraysplit_cli.errors import Refusal, SystemRefusal, count_text
from arraysplit_cli.model.layout import Values

_OUT_OF_MEMORY = 2
_INSUFFICIENT_DRIVER, _STUB_LIBRARY, _NO_DEVICE = 35, 34, 100
_OR_CPU = "or use --backend cpu."
_INSTALL = "Run pip install 'cupy-cuda13x[ctk]>=14', with 12x if nvidia-smi shows CUDA 12."


def kernel_source() -> str:
    return files(__package__).joinpath("kernels.cu").read_text("ascii")


class DeviceMemory:
    """Memory on the device, which is freed when the last reference to this object goes."""

    def __init__(self, address: int) -> None:
        self.address = address


class Card:
    """A device that all workers share. Its methods are for use inside `selected`, on the calling
    thread's own stream: copies and launches only queue work, which `wait` completes."""

    def __init__(self, number: int) -> None:
        cupy = find_cupy(number)
        self.number, self._runtime = number, cupy.cuda.runtime
        self._errors = (self._runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
        # This is CUDA's per-thread stream. Unlike one of our own, it has no destructor that would
        # raise again once the context has failed.
        self._stream = cupy.cuda.Stream.ptds
        with self.selected():
            self._kernels = self._compiled(cupy)

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Select the device and stream for the calling thread, which begins with device 0."""
        try:
            # `with Device` would not do: its way back to device 0 makes a context there too.
            self._runtime.setDevice(self.number)
            with self._stream:
                yield
        except self._errors as error:
            if error.status == _OUT_OF_MEMORY:
                raise SystemRefusal(
                    f"GPU {self.number} is out of device or pinned memory ({gist(error)}). "
                    "Lower --jobs or --max-memory, or choose another --device."
                ) from error
            raise SystemRefusal(
                f"GPU {self.number} failed: {gist(error)}. "
                f"Check the card with nvidia-smi, {_OR_CPU}"
            ) from error

    def _compiled(self, cupy: Any) -> dict[str, Any]:
        source = kernel_source()
        try:
            module = cupy.RawModule(code=source, options=("--std=c++17",))
            return {name: module.get_function(name) for name in KERNELS}
        except self._errors:
            raise
        except Exception as error:  # Each CuPy release has its own class for a missing NVRTC.
            if isinstance(error, OSError) and error.filename:
                raise _unwritable_cache(error) from error
            raise Refusal(
                f"CuPy cannot compile the kernels: {gist(error)}. It needs NVRTC and the CUDA "
                f"headers. {_INSTALL}"
            ) from error

    def pinned(self, nbytes: int) -> Values:
        """Return page-locked bytes, freed with their last view. CuPy's pool would round up to
        a power of two and keep what is freed, both unseen by the memory budget."""
        address = self._runtime.hostAlloc(nbytes, self._runtime.hostAllocPortable)
        memory = (ctypes.c_uint8 * nbytes).from_address(address)
        self._free_with(memory, self._runtime.freeHost, address)
        return np.frombuffer(memoryview(memory), np.uint8)

    def allocate(self, nbytes: int) -> DeviceMemory:
        memory = DeviceMemory(self._runtime.malloc(nbytes))
        self._free_with(memory, self._runtime.free, memory.address)
        return memory

    def _free_with(self, owner: object, free: Callable[[int], None], address: int) -> None:
        def release() -> None:
            with suppress(*self._errors):  # A failed context repeats its error at every call.
                self._runtime.setDevice(self.number)
                free(address)

        weakref.finalize(owner, release).atexit = False

    def upload(self, target: int, pinned: Values) -> None:
        kind = self._runtime.memcpyHostToDevice
        self._runtime.memcpyAsync(target, pinned.ctypes.data, pinned.nbytes, kind, self._stream.ptr)

    def download(self, pinned: Values, source: int) -> None:
        kind = self._runtime.memcpyDeviceToHost
        self._runtime.memcpyAsync(pinned.ctypes.data, source, pinned.nbytes, kind, self._stream.ptr)

    def launch(self, launch: Launch, source: int, target: int, table: int) -> None:
        # CuPy passes each scalar's bytes unchecked. Every parameter, pointers too, takes eight.
        arguments = tuple(map(np.uint64, (source, target, table, *launch.scalars)))
        self._kernels[launch.kernel]((launch.blocks,), (THREADS,), arguments)

    def wait(self) -> None:
        self._stream.synchronize()


def find_cupy(device: int) -> Any:
    """Return the module `cupy`, once it is known to see `device`."""
    cupy = _imported()
    count = _device_count(cupy.cuda.runtime)
    if count == 0:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        raise Refusal(
            f"CuPy finds a driver, but no CUDA device{hidden}. "
            f"Check that nvidia-smi lists one, {_OR_CPU}"
        )
    if device >= count:
        raise Refusal(
            f"there is no GPU {device}: CuPy finds {count_text(count, 'CUDA device')}. "
            f"Give --device a number below {count}."
        )
    return cupy


def gist(error: BaseException) -> str:
    """Return the last line of an error that says something. CuPy wraps the cause in advice."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip("= \t")]
    return lines[-1].rstrip(".") if lines else type(error).__name__


def _imported() -> Any:
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise Refusal(
                f"--backend gpu needs CuPy, which is not installed. {_INSTALL}"
            ) from error
        raise Refusal(
            f"CuPy is installed, but does not load: {gist(error)}. "
            f"Install the one CuPy package that matches your CUDA version, {_OR_CPU}"
        ) from error
    except OSError as error:  # CuPy 14 makes the folder of its cache as it is imported.
        raise _unwritable_cache(error) from error
    return cupy


def _unwritable_cache(error: OSError) -> SystemRefusal:
    return SystemRefusal(
        f"CuPy cannot keep its compiled kernels in {error.filename}: {error.strerror}. "
        "Set CUPY_CACHE_DIR to a folder that you can write to."
    )


def _device_count(runtime: Any) -> int:
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0
        if error.status not in (_INSUFFICIENT_DRIVER, _STUB_LIBRARY):
            raise Refusal(
                f"CuPy cannot reach the NVIDIA driver: {gist(error)}. "
                f"Check that nvidia-smi works, {_OR_CPU}"
            ) from error
        # CUDA blames an old driver even where there is none.
        if error.status == _INSUFFICIENT_DRIVER and (version := runtime.driverGetVersion()):
            raise Refusal(
                f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, which "
                "is too old for this CuPy. Update the driver, or install CuPy for that version."
            ) from error
        raise Refusal(
            "CuPy finds no NVIDIA driver on this machine. "
            f"Install one (in a container, pass the GPU in), {_OR_CPU}"
        ) from error
