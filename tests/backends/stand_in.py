"""A stand-in for the module `cupy`, with devices that are stricter than real ones.

Work on a stream happens only when the stream is synchronised. New memory is full of junk. Copies
must go between live pinned and device memory, and a kernel's arguments must have the sizes of its
parameters. The kernels that run are the real ones, built for the host.
"""

import ctypes
import threading
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.backends.host import HostKernel

JUNK, GUARD = 0xA5, 256
PINNED = "pinned"
STATUS_TEXTS = {
    2: "cudaErrorMemoryAllocation: out of memory",
    35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    700: "cudaErrorIllegalAddress: an illegal memory access was encountered",
    803: "cudaErrorSystemDriverMismatch: system has unsupported display driver",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(STATUS_TEXTS[status])
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(STATUS_TEXTS[status])
        self.status = status


class Allocation(NamedTuple):
    home: object
    """PINNED, or a device's number."""
    memory: np.ndarray
    """With a guard at each end."""

    @property
    def nbytes(self):
        return len(self.memory) - 2 * GUARD

    def check_guards(self):
        assert (self.memory[:GUARD] == JUNK).all() and (self.memory[-GUARD:] == JUNK).all()


class ThreadState(threading.local):
    def __init__(self):
        self.device, self.streams, self.queue = 0, [], []


class Runtime:
    """`cupy.cuda.runtime`, and a record of what was asked of it."""

    CUDARuntimeError = CUDARuntimeError
    memcpyHostToDevice, memcpyDeviceToHost, hostAllocPortable = 1, 2, 1

    def __init__(self, devices, driver):
        self.devices, self.driver = devices, driver
        self.thread, self.allocations = ThreadState(), {}
        self.calls, self.peaks, self.launches = Counter(), Counter(), []
        self._lock, self._failure, self._sticky = threading.RLock(), None, None

    def fail(self, call, error, after=0):
        """Make the next `call` but `after` fail. Except for memory, every call fails from then."""
        self._failure = (call, self.calls[call] + after + 1, error)

    def enter(self, call):
        with self._lock:
            self.calls[call] += 1
            if self._failure and self._failure[:2] == (call, self.calls[call]):
                error = self._failure[2]
                self._sticky = None if error.status == 2 else error.status
                raise error
        if self._sticky:
            raise CUDARuntimeError(self._sticky)

    def driverGetVersion(self):
        return self.driver

    def getDeviceCount(self):
        self.enter("getDeviceCount")
        if self.driver < 13000 or not self.devices:
            raise CUDARuntimeError(35 if self.driver < 13000 else 100)
        return self.devices

    def setDevice(self, device):
        assert type(device) is int and 0 <= device < self.devices
        self.thread.device = device

    def malloc(self, size):
        self.enter("malloc")
        return self._allocate(self.thread.device, size)

    def hostAlloc(self, size, flags):
        self.enter("hostAlloc")
        assert flags in (0, self.hostAllocPortable)
        return self._allocate(PINNED, size)

    def free(self, ptr):
        self._free(self.thread.device, ptr)

    def freeHost(self, ptr):
        self._free(PINNED, ptr)

    def _allocate(self, home, size):
        assert type(size) is int and size > 0
        raw = np.full(size + 3 * GUARD, JUNK, np.uint8)
        memory = raw[-raw.ctypes.data % GUARD :][: size + 2 * GUARD]
        with self._lock:
            self.allocations[memory.ctypes.data + GUARD] = Allocation(home, memory)
            live = sum(a.nbytes for a in self.live() if a.home == home)
            self.peaks[home] = max(self.peaks[home], live)
        return memory.ctypes.data + GUARD

    def _free(self, home, ptr):
        self.enter("free")
        allocation = self.allocations.pop(ptr)
        assert allocation.home == home
        allocation.memory[:] = JUNK

    def live(self):
        return list(self.allocations.copy().values())

    def holding(self, home, ptr, size=1):
        for start, allocation in self.allocations.copy().items():
            if allocation.home == home and start <= ptr <= start + allocation.nbytes - size:
                return allocation
        raise AssertionError(f"{size} bytes at {ptr:#x} are not in the memory of {home}")

    def memcpyAsync(self, dst, src, size, kind, stream):
        self.enter("memcpyAsync")
        assert all(type(x) is int for x in (dst, src, size, kind, stream))
        assert stream == PerThreadStream.ptr
        device = self.thread.device
        to, start = {1: (device, PINNED), 2: (PINNED, device)}[kind]

        def copy():
            self.holding(to, dst, size)
            self.holding(start, src, size)
            ctypes.memmove(dst, src, size)

        self.thread.queue.append(copy)


class PerThreadStream:
    """`cupy.cuda.Stream.ptds`."""

    ptr = 2

    def __init__(self, runtime):
        self._runtime = runtime

    def __enter__(self):
        self._runtime.thread.streams.append(self)
        return self

    def __exit__(self, *error):
        self._runtime.thread.streams.pop()

    def synchronize(self):
        thread = self._runtime.thread
        queue, thread.queue = thread.queue, []
        self._runtime.enter("synchronize")
        for work in queue:
            work()


class RawKernel:
    def __init__(self, runtime, code, name):
        self._runtime, self._name, self._kernel = runtime, name, HostKernel(code, name)

    def __call__(self, grid, block, args):
        runtime, device = self._runtime, self._runtime.thread.device
        runtime.enter("launch")
        if not all(type(x) is tuple for x in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= 1024
        assert runtime.thread.streams, "launched on the legacy stream, which stalls all others"
        scalars = [_as_cupy_passes(argument) for argument in args]
        runtime.launches.append(SimpleNamespace(kernel=self._name, device=device))

        def run():
            touched = [runtime.holding(device, int(pointer)) for pointer in scalars[:3]]
            self._kernel(blocks, threads, scalars)
            for allocation in touched:
                allocation.check_guards()

        runtime.thread.queue.append(run)


def _as_cupy_passes(argument):
    if type(argument) in (bool, int, float, complex):
        return np.array(argument)[()]
    if not isinstance(argument, np.number | np.bool_):
        raise TypeError(f"Unsupported type {type(argument)}")
    return argument


class StandIn:
    def __init__(self, devices=1, driver=13000):
        self.runtime = Runtime(devices, driver)
        self.cuda = SimpleNamespace(
            runtime=self.runtime,
            driver=SimpleNamespace(CUDADriverError=CUDADriverError),
            Stream=SimpleNamespace(ptds=PerThreadStream(self.runtime)),
        )

    def RawModule(self, code, *, options=()):
        assert type(code) is str and type(options) is tuple
        return SimpleNamespace(get_function=lambda name: RawKernel(self.runtime, code, name))
