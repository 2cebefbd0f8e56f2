import pytest

from balgap import BalgapError
from balgap.tracking.model_registry import resolve_run_id
from balgap.tracking.store import TrackingStore
from tracking_helpers import log_run


def test_run_stack_and_task_ids_resolve_to_a_run(isolated_home):
    later_id, first_id = (log_run(seed=seed, task_id="f" * 24, tags={"stack": "a" * 24}) for seed in (1, 0))
    store = TrackingStore.open()
    assert resolve_run_id(store, later_id[:8]) == later_id
    assert resolve_run_id(store, "a" * 8) == resolve_run_id(store, "f" * 8) == first_id

    log_run(task_id="f" * 24, tags={"stack": "b" * 24})
    with pytest.raises(BalgapError, match="aaaaaaaa, bbbbbbbb"):
        resolve_run_id(store, "f" * 8)
