"""Collective operations for the processes of one `torchrun`. With a single process, they call the function directly.

Every process must make the same calls in the same order, or the others block.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from torch import distributed


def get_process_count() -> int:
    """Return the world size, or 1 outside distributed training."""
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def broadcast_from_main_process[Result](compute: Callable[[], Result]) -> Result:
    """Call `compute` on rank 0 only, and return its result on every rank. Tensors in it must be on the CPU."""
    if get_process_count() == 1:
        return compute()
    objects: list[Any] = [compute() if distributed.get_rank() == 0 else None]
    distributed.broadcast_object_list(objects)
    return objects[0]


def map_across_processes[Item, Result](compute: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `compute` to `items`, sharded round-robin across ranks, and return all results in order on every rank."""
    process_count = get_process_count()
    if process_count == 1:
        return [compute(item) for item in items]
    local_results = [compute(item) for item in islice(items, distributed.get_rank(), None, process_count)]
    results_by_rank: list[Any] = [None] * process_count
    distributed.all_gather_object(results_by_rank, local_results)
    item_count = sum(map(len, results_by_rank))
    return [results_by_rank[index % process_count][index // process_count] for index in range(item_count)]
