"""Share blocks among threads.

Plain Python threads over kernels that release the interpreter lock. Numba's own thread pools kill
a forked child, or abort when two threads call at once, and they reset Torch's thread count.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def available() -> int:
    """The cores that this process may use, which on a cluster are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="flapenv")


def share(work: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `work(first, last)` over equal parts of `range(count)`, and wait for all of them."""
    if threads == 1:
        return work(0, count)
    edges = [count * k // threads for k in range(threads + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(work, edges[k], edges[k + 1]) for k in range(1, threads)]
    try:
        work(edges[0], edges[1])
    finally:
        for other in others:
            other.result()
