"""The executor that uses a Dask cluster. Only a job with --scheduler imports this module."""

import json
import logging
import os
import pickle
import queue
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata, util
from typing import Any

from arraysplit_cli import errors
from arraysplit_cli.backends import Backend
from arraysplit_cli.engine.executors import BatchFunction, Capacity, T, dask_worker
from arraysplit_cli.engine.executors.local_cluster import local_cluster
from arraysplit_cli.engine.job import Job, Observer, Resources
from arraysplit_cli.errors import Refusal, SystemRefusal, naming
from arraysplit_cli.limits import usable_cores
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Workload

Answer = tuple[str, str | None, Any]
"""A worker answers with its address, the class of any refusal, and a value or a message."""

CONNECT_SECONDS = 5
_BATCH_BYTES = 2**30
"""A worker's death costs no more than this, unless one file with a sole writer is larger."""
_BATCH_UNITS = 4096
_BATCHES_PER_WORKER = 4
"""There are at least so many, so that a slow worker holds nobody up for long."""
_BYTES_PER_FILE = 1024
"""A worker's copy of the job holds this much for each source and output."""
_TICK_SECONDS = 0.1
_RECOUNT_SECONDS = 1.0


@contextmanager
def connected(resources: Resources, job: Job, observer: Observer) -> Iterator["Cluster"]:
    needed = ["distributed", *["cryptography"] * (resources.scheduler == "local")]
    if lacking := " ".join(name for name in needed if not util.find_spec(name)):
        raise Refusal(f"--scheduler needs the extra dask. Install it: pip install {lacking}")
    assert resources.scheduler is not None
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        if resources.scheduler == "local":
            address, keys = stack.enter_context(local_cluster(resources.jobs or usable_cores()))
        else:
            address, keys = _address(resources.scheduler), {}
        cluster = Cluster(stack.enter_context(_client(address, keys)), address, observer)
        cluster.check_workers(job, resources)
        yield cluster


class Cluster:
    is_remote = True

    def __init__(self, client: Any, address: str, observer: Observer) -> None:
        self.client, self.address, self.observer = client, address, observer
        self.used: set[str] = set()
        self._call = _caller(metadata.version("arraysplit"))
        self._workers: dict[str, int] = {}
        self._counted = -_RECOUNT_SECONDS

    def check_workers(self, job: Job, resources: Resources) -> None:
        """Wait for a worker, and refuse the cluster if any of those present is unfit."""
        names = sorted({job.contents.format, *(k.format for k in job.sources.kinds if k)})
        request = ("load_libraries", names, resources.backend, resources.device)
        with self._translated():
            # Submitting a task makes a cluster that grows on demand start a worker.
            first = self.client.submit(self._call, *request, pure=False)
            while not first.done():
                self._current_workers()
                time.sleep(_TICK_SECONDS / 10)
            answers = [first.result()]
            answers += self.client.run(self._call, *request, on_error="ignore").values()
            threads = max(self.client.nthreads().values(), default=1)
        files = len(job.names) + len(job.sources.paths)
        resident, copies = max(map(_value_of, answers))
        self._capacity = Capacity(resident + files * _BYTES_PER_FILE, copies, 0, threads, True)

    def capacity(self, backend: Backend) -> Capacity:
        """Return the capacity of the largest worker, whose backend the client does not load."""
        return self._capacity

    def map(
        self,
        work: BatchFunction[T],
        workload: Workload,
        wanted: Ranges,
        threads: int,
        show: Callable[[int], None],
        finished: Callable[[range], None],
        paths: Sequence[str],
        starting: Callable[[range], None],
    ) -> Iterator[T]:
        """A batch counts once, however often Dask had to run it."""
        topic, done, ended = f"arraysplit-{os.urandom(8).hex()}", 0, queue.SimpleQueue[Any]()
        running: dict[Any, tuple[range, str | None]] = {}
        under_way: dict[int, int] = {}
        packed = dask_worker.pack(work, paths)
        with self._translated():
            # The work goes as a task, as scattered data would die with the workers that hold it.
            sent = self.client.submit(bytes, packed, key=f"{topic}-work")
            self.client.subscribe_topic(topic, lambda event: under_way.update([event[1]]))
        batches = workload.batches(self._batch_count(workload), wanted)

        def start_batches() -> None:
            workers = self._current_workers()
            busy = Counter(address for _, address in running.values())
            idle: list[str | None] = [address for address in workers if not busy[address]]
            if not (idle or running):  # There is no worker, so a batch waits for whichever comes.
                idle = [None]
            for address, units in zip(idle, batches, strict=False):
                starting(units)
                count = min(threads, workers.get(address or "", 1))
                future = self.client.submit(
                    *(self._call, "run_batch", sent, topic, units.start, units.stop, count),
                    key=f"{topic}-{units.start}",
                    workers=address and [address],
                    allow_other_workers=bool(address),
                )
                running[future] = units, address
                future.add_done_callback(ended.put)

        while True:
            with self._translated():
                start_batches()
            if not running:
                return
            show(done + sum(under_way.get(units.start, 0) for units, _ in running.values()))
            try:
                future = ended.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                continue
            with self._translated():
                result = _value_of(answer := future.result())
            units, _ = running.pop(future)
            future.release()
            under_way.pop(units.start, None)
            self.used.add(answer[0])
            done += workload.bytes_of(Ranges.of(units))
            finished(units)
            yield pickle.loads(result)

    def _batch_count(self, workload: Workload) -> int:
        with self._translated():
            spread = _BATCHES_PER_WORKER * max(len(self._current_workers()), 1)
        return max(spread, workload.nbytes // _BATCH_BYTES + 1, workload.count // _BATCH_UNITS + 1)

    def _current_workers(self) -> dict[str, int]:
        """Return the threads of each worker. Workers may come and go."""
        if self.client.status != "running":
            raise ConnectionError("the connection closed")
        if time.monotonic() - self._counted >= _RECOUNT_SECONDS:
            self._workers, self._counted = self.client.nthreads(), time.monotonic()
            if not self._workers:
                self.observer.warn(f"the scheduler {self.address} has no workers. Waiting for one.")
        return self._workers

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker as error:
            raise SystemRefusal(
                f"one batch was running on {error.allowed_failures + 1} workers when they died, "
                f"the last {error.last_worker.address}. See their logs; if memory ran out, lower "
                "--max-memory."
            ) from error
        except Exception as error:
            lost = isinstance(error, OSError | CancelledError) or self.client.status != "running"
            if not lost or isinstance(error, Refusal):
                raise
            raise SystemRefusal(
                f"lost the scheduler {self.address}. Once it is back, run again with --resume."
            ) from error


def _caller(version: str) -> Callable[..., Answer]:
    """A nested function is pickled whole, so the scheduler needs no arraysplit, and a worker that
    lacks it can say so."""

    def call(name: str, *arguments: Any, dask_worker: Any = None) -> Answer:
        from importlib import import_module, metadata

        from distributed import get_worker

        address = (dask_worker or get_worker()).address
        remedy = f"Install arraysplit {version}, as the client has, on every worker."
        try:
            if (found := metadata.version("arraysplit")) != version:
                return address, "Refusal", f"it has arraysplit {found}. {remedy}"
            module = import_module("arraysplit_cli.engine.executors.dask_worker")
        except ImportError as error:
            return address, "Refusal", f"it cannot load arraysplit ({error}). {remedy}"
        try:
            return address, None, getattr(module, name)(*arguments)
        except module.Refusal as refusal:
            return address, type(refusal).__name__, str(refusal)

    return call


def _value_of(answer: Answer) -> Any:
    address, refusal, value = answer
    if refusal:
        raise getattr(errors, refusal, Refusal)(f"the worker {address}: {value}")
    return value


def _address(scheduler: str) -> str:
    if os.path.isfile(scheduler):
        with naming(scheduler, "read"), open(scheduler, "rb") as file:
            with suppress(LookupError, TypeError, ValueError):
                return str(json.loads(file.read(2**24))["address"])
            raise Refusal(f"{scheduler} is no scheduler file. Give the one that Dask wrote.")
    if "://" in scheduler or re.fullmatch(r"[^/]+:\d+", scheduler):
        return scheduler
    raise Refusal(
        f"there is no scheduler file {scheduler}. "
        "Give --scheduler that file, an address such as tcp://HOST:8786, or local."
    )


@contextmanager
def _client(address: str, keys: dict[str, str]) -> Iterator[Any]:
    """Without `keys`, those of Dask's own configuration count."""
    from distributed import Client, Security

    try:
        client = Client(
            address,
            timeout=CONNECT_SECONDS,
            set_as_default=False,
            name="arraysplit",
            security=Security(**keys),
        )
    except Exception as error:  # Each of Dask's transports has its own.
        cause = f"no answer in {CONNECT_SECONDS} s" if isinstance(error, OSError) else error
        raise SystemRefusal(
            f"cannot reach the scheduler {address}: {cause}. Check the address, and that it runs."
        ) from error
    try:
        yield client
    finally:
        with suppress(Exception):  # Closing cancels the batches, as a dropped connection does.
            client.close(timeout=1)


@contextmanager
def _quiet() -> Iterator[None]:
    """Whatever Dask would log or warn of that matters comes back as an error."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
