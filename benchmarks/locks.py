"""Measures how much of each job holds a lock, and projects the speed-up on many cores from that.

Each job runs twice on one thread under py-spy: once for all samples, and once for those that hold
the interpreter's lock.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from jobs import SUITES
from run import COMMAND, clear_output, prepare_cache, script

RATE = 200
CORES = (16, 64)
PY_SPY = str(Path(sys.executable).with_name("py-spy"))


def samples(job, *options):
    """Count the samples by where they fall: outside the tasks, in HDF5, or elsewhere in a task."""
    clear_output()
    prepare_cache(job)
    spy = [PY_SPY, "record", "--full-filenames", "-f", "raw", "-o", "stacks.txt", "-r", str(RATE)]
    command = [*spy, *options, "--", COMMAND, *job.arguments, "-j", "1"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    counts = Counter()
    for line in Path("stacks.txt").read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        is_hdf5 = any(name in stack.rpartition(";")[2] for name in ("/h5py/", "/formats/hdf5/"))
        is_hdf5 |= "_attempt (" in stack  # HDF5 calls this to write to an output's stream.
        counts["fixed" if "run_task" not in stack else "hdf5" if is_hdf5 else "other"] += int(count)
    os.remove("stacks.txt")
    return counts


def row(job):
    subprocess.run(script("data.py", " ".join(job.inputs)), check=True)
    if job.setup:
        subprocess.run([COMMAND, *job.setup.split(), "-q"], check=True)
    every, held = samples(job), samples(job, "--gil")
    tasks = every["hdf5"] + every["other"]
    interpreter, hdf5 = min((held["hdf5"] + held["other"]) / tasks, 1), every["hdf5"] / tasks
    either = min(hdf5 + held["other"] / tasks, 1)
    fixed = every["fixed"] / every.total()
    shares = [f"{share:.0%}" for share in (fixed, interpreter, hdf5)]
    return [job.title, *shares, *(f"{1 / (either + (1 - either) / n):.1f}" for n in CORES)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the data, which is kept for the next run")
    parser.add_argument("--suite", choices=SUITES, default="targets")
    parser.add_argument("--only", default="", help="only the jobs whose title has this text")
    options = parser.parse_args()
    os.makedirs(options.folder, exist_ok=True)
    os.chdir(options.folder)
    heads = ["Job", "Outside the tasks", "Interpreter's lock", "h5py's lock"]
    heads += [f"{n} cores" for n in CORES]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for job in SUITES[options.suite]:
        if options.only in job.title and not job.cold:
            print(f"| {' | '.join(row(job))} |", flush=True)
    clear_output()


if __name__ == "__main__":
    main()
