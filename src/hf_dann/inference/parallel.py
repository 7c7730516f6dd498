"""Batch-level parallelism. The operations of one batch are too small for intra-op parallelism to use all cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

MAX_WORKERS = 8


@cache
def get_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    """Return a cached pool of `worker_count` threads, each with one torch intra-op thread."""
    barrier = threading.Barrier(worker_count)

    def limit_torch_threads(_: int) -> None:
        torch.get_num_threads()  # triggers lazy initialization, which would otherwise reset the thread count
        torch.set_num_threads(1)
        barrier.wait()

    pool, previous_thread_count = ThreadPoolExecutor(worker_count, "hf-dann"), torch.get_num_threads()
    list(pool.map(limit_torch_threads, range(worker_count)))
    torch.set_num_threads(previous_thread_count)  # the setting is also the default for new threads
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=get_thread_pool.cache_clear)


def get_worker_count() -> int:
    """Return the number of batches to run concurrently."""
    return min(torch.get_num_threads(), MAX_WORKERS)


def map_in_order(function: Callable[[Any], Any], items: Iterable[Any], worker_count: int) -> Iterator[Any]:
    """Map `function` over `items` on `worker_count` threads, in order and with bounded read-ahead."""
    if worker_count == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Any]] = deque()
    for item in items:
        pending.append(get_thread_pool(worker_count).submit(function, item))
        if len(pending) > 2 * worker_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
