"""The process that `local_cluster` starts. No other module imports this one.

Dask runs code for whoever connects, so every port asks for a TLS key that is made for this
cluster. The key reaches the client and the workers through pipes.
"""

import json
import os
import shutil
import signal
import sys
import threading

import dask
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker


class _WithoutHttp:
    def start_http_server(self, *arguments: object, **options: object) -> None:
        """Dask would open this port even without a dashboard, and ask for no key there."""


class _Scheduler(_WithoutHttp, Scheduler):  # type: ignore[misc]
    pass


class _Worker(_WithoutHttp, Worker):  # type: ignore[misc]
    pass


def _serve(workers: int, scratch: str) -> None:
    def end_with_client() -> None:
        while os.read(0, 1):
            pass
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGTERM)

    (watch := threading.Thread(target=end_with_client, daemon=True)).start()
    answer = os.dup(1)
    os.dup2(2, 1)
    dask.config.set({"temporary-directory": scratch})
    security = Security.temporary()
    shared = {"host": "127.0.0.1", "protocol": "tls", "security": security, "dashboard": False}
    worker = shared | {"worker_class": _Worker, "nthreads": 1, "memory_limit": 0}
    cluster = SpecCluster(
        scheduler={"cls": _Scheduler, "options": shared | {"port": 0}},
        workers={number: {"cls": Nanny, "options": worker} for number in range(workers)},
        security=security,
    )
    keys = {k: getattr(security, k) for k in ("tls_ca_file", "tls_client_cert", "tls_client_key")}
    os.write(answer, f"{json.dumps([cluster.scheduler_address, keys])}\n".encode())
    watch.join()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
