"""Threads that compress, or wait on the disk, while their caller goes on.

An executor will not do. It refuses work once Python begins to exit, and all executors share one
lock, which the main thread may hold when a signal makes it wait for a commit.
"""

import collections
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

_Result = TypeVar("_Result")


class Map(Protocol):
    def __call__(
        self, function: Callable[[Any], _Result], items: Iterable[Any], /, count: int
    ) -> Iterator[_Result]: ...


class Helper(threading.Thread):
    """Runs the calls that it finds in `jobs`, until it finds None."""

    def __init__(self, function: Callable[[Any], Any], jobs: queue.SimpleQueue[Any]) -> None:
        super().__init__(daemon=True)
        self._function, self._jobs = function, jobs
        self.start()

    def run(self) -> None:
        for item, future in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._function(item))
                except BaseException as error:
                    future.set_exception(error)


def in_threads(
    function: Callable[[Any], _Result], items: Iterable[Any], /, count: int
) -> Iterator[_Result]:
    """A lazy `map` over `count` threads, which work up to twice as many items ahead."""
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    helpers: list[Helper] = []
    futures: collections.deque[Future[_Result]] = collections.deque()
    try:
        for item in items:
            if len(helpers) < count and threading.main_thread().is_alive():
                helpers.append(Helper(function, jobs))
            if not helpers:  # Python is exiting, and may start no thread
                yield function(item)
                continue
            futures.append(Future())
            jobs.put((item, futures[-1]))
            if len(futures) >= 2 * count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()
        for _ in helpers:
            jobs.put(None)


def in_turn(
    function: Callable[[Any], _Result], items: Iterable[Any], /, count: int
) -> Iterator[_Result]:
    """The same without threads."""
    return map(function, items)
