"""Whole-process time of split, join and pad on each backend, with all cores and a warm cache."""

import argparse
import filecmp
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from arraysplit_cli.limits import usable_cores
from benchmarks.gpu import cuts

ROUNDS = 3
MEMORY = "4GiB"
"""So that the cap costs neither backend a worker."""


def make_source(path: Path, cut: cuts.Cut, mib: int) -> None:
    array = np.lib.format.open_memmap(path, "w+", cut.dtype, cut.shape(mib))
    flat, random = array.reshape(-1), np.random.default_rng(0)
    for start in range(0, flat.size, 2**22):
        random.random(dtype=flat.dtype, out=flat[start : start + 2**22])
    array.flush()


def seconds(arguments: list[str], output: Path) -> float:
    """The last run's output stays. The first run is not counted: it compiles and fills caches."""
    times = []
    for _ in range(1 + ROUNDS):
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "arraysplit_cli", *arguments], check=True)
        times.append(time.perf_counter() - start)
    return median(times[1:])


def same_arrays(ours: Path, theirs: Path) -> bool:
    names = sorted(path.name for path in theirs.glob("*.npy"))
    return bool(names) and filecmp.cmpfiles(ours, theirs, names, shallow=False)[0] == names


def measure(folder: Path, cut: cuts.Cut, mib: int, device: int) -> None:
    source, parts = folder / "in.npy", folder / "parts"
    make_source(source, cut, mib)
    backends = {"cpu": [], "gpu": ["--backend=gpu", f"--device={device}"]}
    for command, arguments, name in (
        ("split", [source, f"--sections={cut.parts}", "--axis=1"], ""),
        ("join", [parts], "out.npy"),
        ("pad", [source, "--width=2", "--mode=reflect"], "out.npy"),
    ):
        line = [command, *map(str, arguments), "-q", "--no-fsync", f"--max-memory={MEMORY}"]
        cpu, gpu = (
            seconds([*line, *flags, f"--output={folder / backend / name}"], folder / backend)
            for backend, flags in backends.items()
        )
        if not same_arrays(folder / "gpu", folder / "cpu"):
            sys.exit(f"the backends disagree on {command} for {cut}")
        print(f"| {cut} | {command} | {cpu:.2f} | {gpu:.2f} | {cpu / gpu:.2f} |", flush=True)
        if command == "split":
            (folder / "cpu").rename(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--mib", type=int, default=2048)
    parser.add_argument("--folder")
    options = parser.parse_args()
    print(f"Files of {options.mib:,} MiB, {usable_cores()} cores, median of {ROUNDS} runs.\n")
    print("| Cut | Command | CPU (s) | GPU (s) | Times the CPU's speed |\n|---|---|--:|--:|--:|")
    for cut in (cuts.WIDE, cuts.NARROW, cuts.MANY):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            measure(Path(folder), cut, options.mib, options.device)


if __name__ == "__main__":
    main()
