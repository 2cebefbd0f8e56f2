import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from balgap.engine.concurrency import get_module_worker_count, get_worker_count, map_in_threads

THREAD_SAFE_PLUGIN = SimpleNamespace(is_thread_safe=True)


class ThreadSafeModule(torch.nn.Linear):
    is_thread_safe = True


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)


@given(delays=st.lists(st.integers(0, 3), max_size=12), worker_count=st.integers(0, 4))
def test_results_keep_the_order_of_the_items(delays, worker_count):
    def return_after_delay(index):
        time.sleep(delays[index] / 1000)
        return index

    assert list(map_in_threads(return_after_delay, range(len(delays)), worker_count)) == list(range(len(delays)))


def test_workers_run_concurrently():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(3), 3)) == [0, 1, 2]


def test_an_endless_input_is_consumed_lazily():
    items = count()
    assert list(islice(map_in_threads(str, items, 2), 3)) == ["0", "1", "2"]
    assert next(items) <= 8


def test_workers_divide_the_torch_threads_and_an_error_restores_them(set_torch_threads):
    set_torch_threads(4)
    assert list(map_in_threads(lambda _: torch.get_num_threads(), range(6), 2)) == [2] * 6
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda divisor: 1 / divisor, [1, 0, 2], 2))
    with ThreadPoolExecutor(1) as pool:
        assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (4, 4)


def test_one_plugin_without_the_flag_disables_threads():
    assert get_worker_count(THREAD_SAFE_PLUGIN, THREAD_SAFE_PLUGIN) == 4
    assert get_worker_count(THREAD_SAFE_PLUGIN, object()) == 1


@pytest.mark.parametrize(("thread_count", "expected"), [(1, 1), (2, 2), (4, 4), (6, 3), (16, 4)])
def test_module_workers_fit_the_torch_thread_count(set_torch_threads, thread_count, expected):
    set_torch_threads(thread_count)
    assert get_module_worker_count(ThreadSafeModule(1, 1), None) == expected


def test_modules_get_one_worker_if_unflagged_absent_or_on_another_device(set_torch_threads):
    set_torch_threads(4)
    assert get_module_worker_count(ThreadSafeModule(1, 1), torch.nn.Linear(1, 1)) == 1
    assert get_module_worker_count(None) == 1
    assert get_module_worker_count(ThreadSafeModule(1, 1, device="meta")) == 1
