"""Spread independent jobs over local processes or a Dask cluster, through `concurrent.futures`."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from flapenv import checks
from flapenv.learned import own_models
from flapenv.workers.processes import Processes

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
MAX_WORKERS = 1024
JOBS_AHEAD = 3  # for each worker: enough to keep it busy, and few enough to bound memory
CONNECT_SECONDS = 10


@contextlib.contextmanager
def spread(workers: int | None = None, scheduler: str | None = None) -> Iterator[Map]:
    """A lazy `map` whose results come in order, wherever they ran. With neither, it is `map`."""
    if scheduler is not None:
        if workers is not None:
            raise ValueError("give workers or scheduler, not both: a cluster has its own workers")
        with _cluster(scheduler) as cluster_map:
            yield cluster_map
    elif workers is not None:
        count = checks.whole("workers", workers, 1, MAX_WORKERS)
        try:
            with Processes(count) as pool:
                yield _ordered(pool.submit, lambda: count)
        except BrokenExecutor:
            raise OSError(
                "a worker process died: perhaps it ran out of memory, or the script lacks "
                '`if __name__ == "__main__":`. What was finished is kept.'
            ) from None
    else:
        yield map


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[Map]:
    """Dask runs a lost worker's jobs again on another."""
    try:
        import distributed
    except ImportError:
        raise ImportError('a scheduler needs an extra: pip install "flapenv[cluster]"') from None
    with distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        try:
            executor = client.get_executor(pure=False)
            yield _ordered(executor.submit, lambda: max(1, sum(client.nthreads().values())))
        except distributed.KilledWorker as error:
            raise OSError(f"one job killed several workers: {error}") from None


def _ordered(submit: Callable[..., Future[Any]], count_workers: Callable[[], int]) -> Map:
    def run(function: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
        running: collections.deque[Future[Any]] = collections.deque()
        equipped = functools.partial(_with_models, list(own_models.REGISTERED), function)
        for job in jobs:
            running.append(submit(equipped, job))
            while len(running) >= JOBS_AHEAD * count_workers():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    return run


def _with_models(models: list[str], function: Callable[[Any], Any], job: Any) -> Any:
    own_models.register_all(models)
    return function(job)
