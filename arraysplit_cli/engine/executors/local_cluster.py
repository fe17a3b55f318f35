"""A Dask cluster on loopback, in a process group of its own.

So Ctrl-C reaches the client alone, the cluster's logs reach no terminal, and one signal ends it.
It also ends itself when its standard input closes, as that does if the client is killed.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from arraysplit_cli.errors import SystemRefusal


@contextmanager
def local_cluster(workers: int) -> Iterator[str]:
    """Start a cluster, and give its scheduler's address."""
    with (
        tempfile.TemporaryDirectory(prefix="arraysplit-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-Pm", __name__, str(workers), scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        ) as child,
    ):
        try:
            assert child.stdout is not None
            if not (address := child.stdout.readline().decode().strip()):
                log.seek(0)
                cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise SystemRefusal(
                    f"cannot start a local cluster: {cause}. Leave out --scheduler to use threads."
                )
            yield address
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)


def _serve(workers: int, scratch: str) -> None:
    def end_with_client() -> None:
        while os.read(0, 1):
            pass
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    (watch := threading.Thread(target=end_with_client, daemon=True)).start()
    answer = os.dup(1)
    os.dup2(2, 1)
    import dask
    from distributed import LocalCluster

    dask.config.set({"temporary-directory": scratch})
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        memory_limit=0,
        dashboard_address=None,
        # Even without a dashboard there is an HTTP server, by default on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    os.write(answer, f"{cluster.scheduler_address}\n".encode())
    watch.join()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
