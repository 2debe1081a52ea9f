"""Run calls in local processes or on a Dask cluster. A call that fails, or kills its worker, fails alone."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any, Protocol

from kiwicha.hw.config import InputError

_log = logging.getLogger("kiwicha")
_CONNECT_SECONDS, _WORKER_SECONDS = 10, 600

Outcomes = Generator[tuple[int, Any], None, None]


class Workers(Protocol):
    def run(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> Outcomes:
        """As each call ends, its index with its result or exception. Closing this cancels the rest."""
        ...


def _end_with(parent: int) -> None:
    """In a worker: end, with any tool that it runs, once `parent` has, even if that was killed."""
    import psutil

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        for tool in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                tool.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Processes:
    def __init__(self, jobs: int | None) -> None:
        import loky

        self._loky, self._jobs = loky, jobs or loky.cpu_count()

    def _new_pool(self) -> Any:
        return self._loky.ProcessPoolExecutor(max_workers=1, initializer=_end_with, initargs=(os.getpid(),))

    def run(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> Outcomes:
        # A process that dies breaks its whole pool, so each has a pool of its own.
        waiting, idle, busy = list(enumerate(calls))[::-1], [], {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self._jobs:
                    index, arguments = waiting.pop()
                    pool = idle.pop() if idle else self._new_pool()
                    busy[pool.submit(function, *arguments)] = index, pool
                for future in wait(busy, return_when=FIRST_COMPLETED).done:
                    (index, pool), error = busy.pop(future), future.exception()
                    if error is None:
                        idle.append(pool)
                    else:
                        pool.shutdown(kill_workers=True)
                    yield index, future.result() if error is None else error
        finally:
            for pool in (*idle, *(pool for _, pool in busy.values())):
                pool.shutdown(kill_workers=True)


class _Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def run(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> Outcomes:
        from distributed import as_completed

        if calls and not self._client.nthreads():
            _log.info("Waiting for the cluster's first worker")
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        futures = {self._client.submit(function, *each, pure=False): at for at, each in enumerate(calls)}
        try:
            for future in as_completed(futures, loop=self._client.loop):
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = error
                yield futures[future], outcome
        finally:
            if self._client.status == "running":
                self._client.cancel(list(futures))


@contextlib.contextmanager
def open_workers(jobs: int | None, scheduler: str | None) -> Iterator[Workers]:
    """The cluster whose scheduler has this address, or else `jobs` processes, by default one a processor."""
    if jobs is not None and (jobs < 1 or scheduler is not None):
        raise InputError("jobs counts local processes; give 1 or more, and no scheduler with it")
    if scheduler is None:
        yield _Processes(jobs)
        return
    from distributed import Client

    try:
        if not scheduler.strip():
            raise ValueError("it is empty")
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    with contextlib.closing(client):
        yield _Cluster(client)
