"""Times the installed command against its peers, as whole processes, and checks every output.

This process imports nothing large while it measures, because a child's peak memory starts at its
parent's size.
"""

import argparse
import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from jobs import SUITES

HERE = Path(__file__).resolve().parent
OURS, BASELINE = "arraysplit", "baseline"
COMMAND = str(Path(sys.executable).with_name(OURS))
PROGRAMS = ("cp", "cdo", "ncks", "ncrcat")
PATIENCE_SECONDS = 15
"""A contestant is run no more once it has used this much time."""
MOST_SECONDS = 300
"""A run is stopped after this time, so its ratio is only a lower bound."""
MEMORY_GIB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
TOUCHED_GIB = min(4, MEMORY_GIB / 4)


@dataclass
class Best:
    seconds: float = float("inf")
    peak_mib: float = 0
    output_mb: float = 0


def script(name, arguments, python=sys.executable):
    return [python, str(HERE / name), *arguments.split()]


def is_installed(peer):
    peer = "anndata" if peer == "concat_on_disk" else peer
    return shutil.which(peer) if peer in PROGRAMS else importlib.util.find_spec(peer)


def files(path):
    if os.path.isfile(path):
        yield path
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names)


def clear_output(start=None):
    if os.path.isfile("out"):
        os.remove("out")
    shutil.rmtree("out", ignore_errors=True)
    if start:
        shutil.copytree(start, "out/whole.zarr")
    os.sync()


def prepare_cache(job):
    for path in (file for name in job.inputs for file in files(name)):
        with open(path, "rb", buffering=0) as file:
            if job.cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not job.cold and file.read(2**20):
                pass


def holding_memory(gib):
    """Start a process that fills so much memory, and holds it until its input is closed."""
    program = f"import numpy, sys; held = numpy.ones({int(gib * 2**30)}, 'u1'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([sys.executable, "-uc", program], **pipes)
    child.stdout.readline()
    return child


def measure(command, most_seconds=3600):
    """Return the seconds and the peak MiB of a command, which is killed if it takes too long."""
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    (timer := threading.Timer(most_seconds, child.kill)).start()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    timer.cancel()
    if status and seconds < most_seconds:
        sys.exit(f"failed: {' '.join(command)}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def race(job, runs, baseline, pythons):
    subprocess.run(script("data.py", " ".join(job.inputs)), check=True)
    if job.setup:
        subprocess.run([COMMAND, *job.setup.split(), "-q"], check=True)
    commands = {OURS: script("peers.py", job.ours) if job.is_python else [COMMAND, *job.arguments]}
    if baseline and not job.is_python:
        # A release that lacks --no-fsync syncs only when it is asked to.
        is_durable = b"--no-fsync" in subprocess.check_output([baseline, "split", "--help"])
        older = [*job.ours.split(), "-q", *(["--fsync"] if job.syncs else [])]
        commands[BASELINE] = [baseline, *(job.arguments if is_durable else older)]
    for name, line in job.peers.items():
        if name in pythons:
            commands[name] = script("peers.py", line, pythons[name])
        elif is_installed(name):
            commands[name] = ["sh", "-c", line] if name == "cp" else script("peers.py", line)
    results = {name: Best() for name in commands}
    for run in range(runs):
        for name, command in commands.items():
            best = results[name]
            if run and run * best.seconds > PATIENCE_SECONDS:
                continue
            clear_output(job.continues)
            prepare_cache(job)
            # A virtual machine gives idle memory back to its host, and is slow to get it again.
            holding_memory(0 if job.memory_gib else TOUCHED_GIB).communicate()
            with holding_memory(MEMORY_GIB - job.memory_gib) if job.memory_gib else nullcontext():
                seconds, peak = measure(command, MOST_SECONDS)
            best.seconds, best.peak_mib = min(best.seconds, seconds), max(best.peak_mib, peak)
            if run == 0 and job.check and name != "cp" and seconds < MOST_SECONDS:
                subprocess.run(script("check.py", job.check), check=True)
                best.output_mb = sum(map(os.path.getsize, files("out"))) / 1e6
    clear_output()
    return results


def fastest_peer(results):
    peers = {name: best for name, best in results.items() if name not in (OURS, BASELINE, "cp")}
    return min(peers, key=lambda name: peers[name].seconds, default=None)


def row(job, results):
    ours, name = results[OURS], fastest_peer(results)
    cells = [job.title, f"{ours.seconds:.2f}", f"{ours.peak_mib:.0f}"]
    if name:
        peer = results[name]
        target = f" ({job.target:g})" if job.target else ""
        size = f"{ours.output_mb:.0f} / {peer.output_mb:.0f}" if job.check else ""
        cells += [name, f"{peer.seconds:.2f}", f"{peer.peak_mib:.0f}"]
        cells += [f"**{peer.seconds / ours.seconds:.1f}**{target}", size]
    others = (f"{n} {best.seconds:.2f}" for n, best in results.items() if n not in (OURS, name))
    return cells + [""] * (8 - len(cells)) + [", ".join(others)]


def draw(raced, path):
    from matplotlib import pyplot

    ratios = {
        f"{job.title}\nagainst {name}": (results[name].seconds / results[OURS].seconds, job.target)
        for job, results in reversed(raced)
        if (name := fastest_peer(results))
    }
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS, "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 0.45 * len(ratios) + 1), layout="constrained")
    measured, targets = zip(*ratios.values(), strict=True)
    axes.barh(list(ratios), [ratio - 1 for ratio in measured], 0.6, left=1, color="#4c9fd6")
    for label, (ratio, target) in ratios.items():
        axes.text(1.06 * max(ratio, target or 1), label, f"{ratio:.1f}x", va="center")
    axes.plot(targets, list(ratios), "|", color="black", markersize=16, label="target")
    axes.set(xscale="log", xlabel="The fastest peer's time, divided by ours", xlim=(0.7, 60))
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the data, which is kept for the next run")
    parser.add_argument("--suite", choices=SUITES, default="targets")
    parser.add_argument("--only", default="", help="only the jobs whose title has this text")
    parser.add_argument("--without", default="", help="peers to leave out, such as dask,cubed")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--chart", type=lambda path: Path(path).resolve(), help="an .svg to draw")
    parser.add_argument("--baseline", help="the command of another release, to time beside ours")
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="PEER=PATH",
        help="the interpreter of a peer that needs an environment of its own",
    )
    options = parser.parse_args()
    pythons = dict(entry.split("=", 1) for entry in options.python)
    # pip compiles what it installs, but not an editable install.
    compileall.compile_dir(Path(importlib.util.find_spec("arraysplit_cli").origin).parent, quiet=1)
    os.makedirs(options.folder, exist_ok=True)
    os.chdir(options.folder)
    print(
        "| Job | Ours, s | Peak, MiB | Fastest peer | Its s | Its peak | Ratio (target) "
        "| Output, MB: ours / its | Others, s |\n" + "|---" * 9 + "|"
    )
    raced = []
    for job in SUITES[options.suite]:
        if options.only in job.title:
            for name in options.without.split(","):
                job.peers.pop(name, None)
            raced.append((job, race(job, options.runs, options.baseline, pythons)))
            print(f"| {' | '.join(row(*raced[-1]))} |", flush=True)
    if options.chart:
        draw(raced, options.chart)


if __name__ == "__main__":
    main()
