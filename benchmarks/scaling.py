"""Measures how the jobs that a codec bounds speed up with cores: python -m benchmarks.scaling."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.fields import CHUNKS, field

COMMAND = [sys.executable, "-m", "arraysplit_cli"]
SOURCES = {"field.h5": "gzip:4", "field.zarr": "zstd:3"}
JOBS = {
    "field HDF5, 7 parts": "split field.h5 -n 7",
    "field HDF5 to 8 .npy": "split field.h5 -n 8 -f npy",
    "field Zarr, 7 parts": "split field.zarr -n 7",
}
CONTROL = (
    "import random, zlib; data = bytes(random.choices(range(16), k=2**20))\n"
    "for _ in range({}): zlib.compress(data, 4)"
)
"""Processes that share nothing show what the machine itself gives, as with threads of one core."""


def seconds(commands, cores):
    """Run these at once, on so many cores."""
    shutil.rmtree("out", ignore_errors=True)
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    started = time.perf_counter()
    children = [
        subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, allowed))
        for command in commands
    ]
    if {child.wait() for child in children} != {0}:
        sys.exit(f"failed: {commands[0]}")
    return time.perf_counter() - started


def ours(line):
    return [*COMMAND, *line.split(), "-q", "--no-fsync"]


def make_sources(copies):
    import h5py

    # No option adds the shuffle filter, so the source brings it.
    with h5py.File("plain.h5", "w") as file:
        file.create_dataset("data", data=field(256), chunks=CHUNKS, shuffle=True)
    np.save("plain.npy", field(256))
    chunks = ",".join(map(str, CHUNKS))
    for (name, compression), plain in zip(SOURCES.items(), ("plain.h5", "plain.npy"), strict=True):
        storage = f"--chunks {chunks} --compression {compression}"
        subprocess.run(ours(f"convert {plain} -o one-{name} {storage}"), check=True)
        subprocess.run(ours(f"join {f'one-{name} ' * copies} -o {name}"), check=True)
    np.save("tiny.npy", np.zeros(8))


def row(title, times, counts, fixed=0.0):
    gains = [(times[0] - fixed) / (each - fixed) for each in times[1:]]
    cells = [f"{each:.2f} ({gain:.1f})" for each, gain in zip(times[1:], gains, strict=True)]
    print(f"| {title} | {times[0]:.2f} | {' | '.join(cells)} | {gains[-1] / counts[-1]:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=4, help="the size of the field")
    parser.add_argument("--cores", default="1,4,8,16")
    parser.add_argument("--runs", type=int, default=3, help="on more than one core")
    parser.add_argument("--folder")
    options = parser.parse_args()
    counts = [int(count) for count in options.cores.split(",")]
    root = str(Path(__file__).resolve().parents[1])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))

    def best(commands_on):
        runs = [1] + [options.runs] * len(counts[1:])
        pairs = zip(counts, runs, strict=True)
        return [min(seconds(commands_on(n), n) for _ in range(runs)) for n, runs in pairs]

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.chdir(folder)
        make_sources(4 * options.gib)
        start = min(seconds([ours("split tiny.npy -n 2 -o out")], counts[-1]) for _ in range(5))
        print(f"Seconds, and speed-ups without the start-up of {start:.2f} s.\n")
        print(
            f"| Job | {' | '.join(map(str, counts))} | Of linear |\n|---|{'--:|' * len(counts)}--:|"
        )
        for title, line in JOBS.items():
            row(title, best(lambda n, line=line: [ours(f"{line} -o out")]), counts, start)
        control = best(lambda n: [[sys.executable, "-c", CONTROL.format(320 // n)]] * n)
        idle = seconds([[sys.executable, "-c", CONTROL.format(0)]], 1)
        row("zlib in separate processes", control, counts, idle)


if __name__ == "__main__":
    main()
