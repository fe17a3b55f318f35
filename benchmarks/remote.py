"""Times three jobs against MinIO, behind a proxy that delays each request and counts them.

It needs `minio` on the PATH, and starts it on 127.0.0.1 with keys of its own. Its objects lie in
TMPDIR, which should be in memory, as MinIO syncs each one.
"""

import argparse
import compileall
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from proxy import Proxy
from run import COMMAND, OURS, measure, script


class Job(NamedTuple):
    title: str
    ours: str
    peer: str
    target: float
    most_requests: int


JOBS = [
    Job("Zarr, bucket to bucket", "B/slices.zarr -o B/out", "tensorstore_split", 1, 487),
    Job("netCDF-4, bucket to local .npy", "B/slices.nc -f npy -o out", "h5py_to_npy", 1.5, 38),
    Job(".npy, local to bucket", "slices.npy -o B/out", "boto3_upload", 1.5, 48),
]
KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark"}


@contextmanager
def minio():
    """Start a server, and give its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEYS.values(), strict=True))
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
    with tempfile.TemporaryDirectory() as folder:
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=settings | {"HOME": folder}, **quiet) as server:
            try:
                yield port
            finally:
                server.kill()


def use_endpoint(port):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(KEYS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_REGION="us-east-1")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def step(name, port):
    use_endpoint(port)
    subprocess.run(script("remote_peers.py", name), check=True)


def clear_output():
    shutil.rmtree("out", ignore_errors=True)


def race(job, runs, proxy):
    """Return the best seconds, peak MiB, requests and megabytes of each contestant."""
    ours = f"split {job.ours} -n 4 -q".replace("B/", "s3://benchmark/").split()
    commands = {OURS: [COMMAND, *ours, "--no-fsync"], job.peer: script("remote_peers.py", job.peer)}
    results = {name: [] for name in commands}
    for run in range(runs):
        for name, command in commands.items():
            use_endpoint(proxy.port)
            proxy.counts.clear()
            measured = measure(command)
            results[name].append((*measured, proxy.counts["requests"], proxy.counts["bytes"] / 1e6))
            if run == 0:
                if "B/out" in job.ours:
                    clear_output()
                    step("fetch_output", proxy.server_port)
                subprocess.run(script("check.py", "split slices.npy 0 4"), check=True)
            if "B/out" in job.ours:
                step("clear_bucket", proxy.server_port)
            clear_output()
    return [
        (min(rows)[0], *map(max, list(zip(*rows, strict=True))[1:])) for rows in results.values()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the data, which is kept for the next run")
    parser.add_argument("--only", default="", help="only the jobs whose title has this text")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--delay", type=float, default=30, help="milliseconds for each request")
    options = parser.parse_args()
    compileall.compile_dir(Path(importlib.util.find_spec("arraysplit_cli").origin).parent, quiet=1)
    os.makedirs(options.folder, exist_ok=True)
    os.chdir(options.folder)
    subprocess.run(script("data.py", "slices.npy slices.nc slices.zarr"), check=True)
    print(
        "| Job | Ours, s | Peak, MiB | Requests (most) | MB moved | Peer | Its s | Its peak "
        "| Its requests | Its MB | Ratio (target) |\n" + "|---" * 11 + "|"
    )
    with minio() as port:
        step("fill_bucket", port)
        proxy = Proxy(port, options.delay / 1000)
        for job in (job for job in JOBS if options.only in job.title):
            clear_output()
            ours, peer = race(job, options.runs, proxy)
            cells = [job.title, f"{ours[0]:.2f} | {ours[1]:.0f} | {ours[2]} ({job.most_requests})"]
            cells += [f"{ours[3]:.1f}", job.peer.partition("_")[0]]
            cells.append("{:.2f} | {:.0f} | {} | {:.1f}".format(*peer))
            print(
                f"| {' | '.join(cells)} | **{peer[0] / ours[0]:.1f}** ({job.target:g}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
