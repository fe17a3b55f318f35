"""A Dask cluster on loopback, in a process group of its own.

So Ctrl-C reaches the client alone, the cluster's logs reach no terminal, and one signal ends it.
It also ends itself when its standard input closes, as that does if the client is killed.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from arraysplit_cli.errors import SystemRefusal


@contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, dict[str, str]]]:
    """Start a cluster, and give its scheduler's address and the keys that it asks for."""
    with (
        tempfile.TemporaryDirectory(prefix="arraysplit-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-Pm", f"{__package__}.local_server", str(workers), scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | {"TMPDIR": scratch},  # Python loads a TLS key only from a file.
            start_new_session=True,
        ) as child,
    ):
        try:
            assert child.stdout is not None
            if not (answer := child.stdout.readline()):
                log.seek(0)
                cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise SystemRefusal(
                    f"cannot start a local cluster: {cause}. Leave out --scheduler to use threads."
                )
            address, keys = json.loads(answer)
            yield address, keys
        finally:
            with suppress(ProcessLookupError, PermissionError):
                # Python's resource tracker outlives this signal, and removes the semaphores.
                os.killpg(child.pid, signal.SIGTERM)
