"""Finds the run behind an ID that the leaderboard shows."""

import re

from balgap.tracking.run_reader import RunRecord, read_finished_runs
from balgap.tracking.schema import STACK_ID_TAG, TASK_ID_TAG
from balgap.tracking.store import TrackingStore
from balgap_registry.errors import BalgapError

SHORT_ID_LENGTH = 8
_SHORT_ID_PATTERN = re.compile(r"[0-9a-f]{6,31}")


def find_run_by_short_id(store: TrackingStore, prefix: str) -> RunRecord | None:
    """Return the finished run whose run, stack or task ID starts with `prefix`, or None if there is none.

    A stack stands for the latest run of its lowest random seed. Raises `BalgapError` if several stacks match.
    """
    if not _SHORT_ID_PATTERN.fullmatch(prefix):
        return None
    runs = [
        run
        for run in reversed(read_finished_runs(store))
        if any(value.startswith(prefix) for value in (run.id, run.tags[STACK_ID_TAG], run.tags[TASK_ID_TAG]))
    ]
    stack_ids = sorted({run.tags[STACK_ID_TAG][:SHORT_ID_LENGTH] for run in runs})
    if len(stack_ids) > 1:
        raise BalgapError(f"The ID {prefix} matches several stacks. Give one of them: {', '.join(stack_ids)}.")
    return min(runs, key=lambda run: int(run.params["seed"]), default=None)
