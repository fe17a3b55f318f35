"""Everything that needs a GPU: python -m benchmarks.gpu, from the repository's root."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from arraysplit_cli.backends.gpu.card import find_cupy
from arraysplit_cli.errors import Refusal

ROOT = Path(__file__).parents[2]
STEPS = ("tests", "sanitizer", "kernels", "commands")


def sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def commands_of(step: str, options: argparse.Namespace) -> list[list[str]]:
    python, device = [sys.executable, "-m"], f"--device={options.device}"
    pytest = [*python, "pytest", "-q", "-k", "card"]
    kernels = [*python, "benchmarks.gpu.kernels", device]
    if step == "tests":
        return [[*pytest, "tests/backends"]]
    if step == "kernels":
        return [[*kernels, f"--mib={options.kernel_mib}"]]
    if step == "commands":
        folder = [f"--folder={options.folder.resolve()}"] if options.folder else []
        return [[*python, "benchmarks.gpu.commands", device, f"--mib={options.file_mib}", *folder]]
    memcheck = [str(sanitizer()), "--tool=memcheck", "--error-exitcode=1", "--report-api-errors=no"]
    # The backend's buffers have room to spare; those of the second command end with their data.
    return [
        [*memcheck, *pytest, "tests/backends/test_contract.py"],
        [*memcheck, *kernels, "--mib=2", "--check-only"],
    ]


def verdict(step: str, options: argparse.Namespace) -> str:
    if step == "sanitizer" and not sanitizer():
        return "NOT RUN: compute-sanitizer is not on PATH; it comes with the CUDA Toolkit"
    environment = os.environ | {"ARRAYSPLIT_GPU": str(options.device)}
    statuses = [
        subprocess.run(command, cwd=ROOT, env=environment).returncode
        for command in commands_of(step, options)
    ]
    return "FAILED" if any(statuses) else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", action="append", choices=STEPS, help="may be repeated")
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--kernel-mib", type=int, default=512, help="size of the kernels' arrays")
    parser.add_argument("--file-mib", type=int, default=2048, help="size of the commands' files")
    parser.add_argument("--folder", type=Path, help="where those go; default: the temporary folder")
    options = parser.parse_args()
    try:
        cupy = find_cupy(options.device)
    except Refusal as refusal:
        sys.exit(f"Error: {refusal}")
    runtime = cupy.cuda.runtime
    name = runtime.getDeviceProperties(options.device)["name"].decode()
    print(f"{name}, CuPy {cupy.__version__}, driver API {runtime.driverGetVersion()}")

    verdicts = {}
    for step in options.only or STEPS:
        print(f"\n## {step}\n", flush=True)
        verdicts[step] = verdict(step, options)
    print("", *(f"{step}: {text}" for step, text in verdicts.items()), sep="\n")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
