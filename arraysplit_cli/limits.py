"""The memory, cores and open files that the system allows this process."""

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil

_PROCESS = "/proc/self"
_M_MMAP_THRESHOLD = -3


def usable_cores() -> int:
    cores = os.cpu_count() or 1
    with suppress(AttributeError, OSError):  # Only Linux has the call.
        cores = len(os.sched_getaffinity(0))
    for folder in _control_groups("cpu"):
        quota = _numbers(folder, "cpu.max") or _numbers(
            folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, ceil(quota[0] / quota[1]))
    # Slurm may trust a job to keep to what it was given, and enforce nothing.
    return min(cores, _of_slurm("CPUS_PER_TASK") or _of_slurm("CPUS_ON_NODE") or cores)


def group_memory() -> int:
    """Return the memory of the machine, or as much of it as control groups and Slurm allow."""
    mib = _of_slurm("MEM_PER_NODE") or _of_slurm("MEM_PER_CPU") * _of_slurm("CPUS_ON_NODE")
    limits = [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize(), mib * 2**20]
    for folder in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder, name)
    return min(limit for limit in limits if limit > 0)


def available_memory() -> int:
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in (group_memory(), *limits) if limit > 0)


def resident_memory() -> int:
    # On Linux, the peak that getrusage gives starts at that of the parent process.
    if pages := _numbers(_PROCESS, "statm"):
        return pages[1] * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def peak_memory() -> int:
    """Return the most that has been resident so far."""
    with suppress(OSError, IndexError):
        return int(_text(_PROCESS, "status").split("VmHWM:")[1].split()[0]) * 1024
    return resident_memory()


def release_large_blocks() -> None:
    """Make glibc give freed blocks of over 4 MiB back, instead of keeping some per thread."""
    with suppress(AttributeError):  # Only glibc has the call.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)


def release_free_memory() -> None:
    """Make glibc give back what an earlier job's threads freed, which no later one may reuse."""
    with suppress(AttributeError):  # Only glibc has the call.
        ctypes.CDLL(None).malloc_trim(0)


def _of_slurm(name: str) -> int:
    """Return 0 where Slurm sets no limit."""
    return int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0


@cache
def _control_groups(controller: str) -> list[str]:
    """Return the folders of this process's groups and of those above them, in cgroup v1 and v2."""
    try:
        return list(_group_folders(controller))
    except (OSError, ValueError):
        return []


def _group_folders(controller: str) -> Iterator[str]:
    groups = {}
    for line in _text(_PROCESS, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = path
    for line in _text(_PROCESS, "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            # A container's mount may show only a part of the tree, from its own group down.
            below = os.path.relpath(groups[kind], root).split("/")
            depth = 0 if below[0] in (".", "..") else len(below)
            yield from (os.path.join(mount_point, *below[:n]) for n in range(depth + 1))


def _numbers(folder: str, *names: str) -> list[int]:
    """Return the numbers in these files, or none if a file is absent or says "max"."""
    try:
        return [int(word) for name in names for word in _text(folder, name).split()]
    except (OSError, ValueError):
        return []


def _text(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), errors="surrogateescape") as file:
        return file.read()
