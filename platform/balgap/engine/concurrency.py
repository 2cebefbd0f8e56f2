"""Processes several images at once in threads, which uses a CPU's cores better than splitting each operation."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from balgap.contracts.context import TorchModule

MAX_WORKER_COUNT = 4
"""Each worker holds one image's intermediate arrays. Further cores give each worker more of torch's threads."""


def get_worker_count(*plugins: object) -> int:
    """Return how many threads may call `plugins` at once: 1, unless each of them sets `is_thread_safe`."""
    if not all(getattr(plugin, "is_thread_safe", False) for plugin in plugins):
        return 1
    return min(os.process_cpu_count() or 1, MAX_WORKER_COUNT)


def get_module_worker_count(*optional_modules: TorchModule | None) -> int:
    """Return `get_worker_count` for torch modules, within torch's thread count. It is 1 on a GPU, or without any."""
    modules = [module for module in optional_modules if module is not None]
    if not modules or get_worker_count(*modules) == 1:
        return 1
    if not all(parameter.is_cpu for module in modules for parameter in module.parameters()):
        return 1
    import torch

    thread_count = torch.get_num_threads()
    threads_per_worker = math.ceil(thread_count / MAX_WORKER_COUNT)
    return thread_count // threads_per_worker


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order, from `worker_count` threads. If torch is imported, they divide its threads.

    `items` is consumed in the calling thread. torch's gradient mode is local to a thread, so `function` must set it.
    """
    if worker_count <= 1:
        yield from map(function, items)
        return
    thread_count = _get_torch_thread_count()
    worker_arguments = (max(1, thread_count // worker_count),)
    try:
        with ThreadPoolExecutor(worker_count, initializer=_set_torch_thread_count, initargs=worker_arguments) as pool:
            yield from pool.map(function, items, buffersize=2 * worker_count)
    finally:
        _set_torch_thread_count(thread_count)  # a worker's count has become the default of new threads


def _get_torch_thread_count() -> int:
    """Return the calling thread's count, or 0 if torch is not imported."""
    return sys.modules["torch"].get_num_threads() if "torch" in sys.modules else 0


def _set_torch_thread_count(thread_count: int) -> None:
    # The query must come first: a thread's first one resets its count to the default.
    if _get_torch_thread_count() and thread_count:
        sys.modules["torch"].set_num_threads(thread_count)
