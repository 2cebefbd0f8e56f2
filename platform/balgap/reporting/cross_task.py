"""Matches the stacks of several leaderboards by their settings, and compares them over the tasks."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from balgap.config.request import AXES
from balgap.reporting.leaderboard import METHOD_AXES, Leaderboard, LeaderboardRow, get_complexity_key, matches_baseline
from balgap.reporting.score_matrix import ScoreMatrix
from balgap.reporting.stack_details import describe_stack_details
from balgap.tracking.schema import ABSENT_DATA, DATA_PARAM_PREFIX
from balgap_registry.errors import BalgapError

_SUPERVISION_KEYS = (f"{DATA_PARAM_PREFIX}real", f"{DATA_PARAM_PREFIX}feedback")
"""Across tasks, these roles count by their presence. Another role counts if it differs from the task's first run."""


@dataclass(frozen=True)
class CrossTaskStack:
    """One choice of plugins and settings, with its row on each task. Of rows that differ only in code, the latest."""

    settings: Mapping[str, str]
    """The parameters that do not depend on the task."""
    rows_by_task: dict[str, LeaderboardRow]
    """By task ID."""

    @property
    def name(self) -> str:
        """The first `--name` among the rows, or an empty string."""
        return next((row.name for row in self.rows_by_task.values() if row.name), "")


@dataclass(frozen=True)
class CrossTaskTable:
    """Stacks by tasks, for one metric."""

    metric: str
    task_labels: Mapping[str, str]
    """A distinct label for each task ID."""
    stacks_by_label: Mapping[str, CrossTaskStack]
    baseline_label: str

    @property
    def title(self) -> str:
        return f"Across tasks, by {self.metric} (%)"

    @cached_property
    def matrix(self) -> ScoreMatrix:
        """The scores, by stack label and task label."""
        scores_by_stack = {
            label: {
                self.task_labels[task_id]: row.get_values_by_seed(self.metric)
                for task_id, row in stack.rows_by_task.items()
            }
            for label, stack in self.stacks_by_label.items()
        }
        return ScoreMatrix(list(self.task_labels.values()), scores_by_stack, self.baseline_label)

    def rank_labels(self) -> list[str]:
        """Return the stacks that ran on every task by descending mean, and then the others by their difference."""

        def get_sort_key(label: str) -> tuple[bool, float]:
            mean = self.matrix.compute_mean(label)
            if mean is not None:
                return True, mean
            comparison = self.matrix.compare_with_baseline(label)
            return False, comparison.difference.mean if comparison else 0

        return sorted(self.stacks_by_label, key=get_sort_key, reverse=True)


def match_stacks(leaderboards: Sequence[Leaderboard]) -> list[CrossTaskStack]:
    """Group the rows of `leaderboards` by their task-independent settings."""
    stacks: dict[frozenset[tuple[str, str]], CrossTaskStack] = {}
    for leaderboard in leaderboards:
        rows = sorted(leaderboard.rows, key=lambda row: row.sequence_number)
        first_params = {key: value for row in reversed(rows) for key, value in row.first_run.params.items()}
        for row in rows:
            settings = _select_settings(row.first_run.params, first_params)
            stack = stacks.setdefault(frozenset(settings.items()), CrossTaskStack(settings, {}))
            stack.rows_by_task[leaderboard.task_id] = row
    return list(stacks.values())


def build_cross_task_table(leaderboards: Sequence[Leaderboard], baseline: str | None = None) -> CrossTaskTable | None:
    """Return the table of the tasks on which several stacks were scored or, if there is none, of all scored tasks.

    `baseline` is as for `build_leaderboards`. The default is the simplest of the stacks with the most tasks. Returns
    None if no run has a score.
    """
    if not leaderboards:
        return None
    metric = statistics.mode(leaderboard.ranking_metric for leaderboard in leaderboards)
    scored = [item for item in leaderboards if any(row.get_values_by_seed(metric) for row in item.rows)]
    compared = [leaderboard for leaderboard in scored if len(match_stacks([leaderboard])) > 1] or scored
    if not compared:
        return None
    stacks = match_stacks(compared)
    stacks_by_label = dict(zip(_create_stack_labels(stacks), stacks, strict=True))

    def get_baseline_key(label: str) -> tuple[object, ...]:
        rows = list(stacks_by_label[label].rows_by_task.values())
        return -len(rows), *get_complexity_key(rows[0])

    candidates = [
        label
        for label, stack in stacks_by_label.items()
        if not baseline
        or label == baseline
        or any(matches_baseline(row, baseline) for row in stack.rows_by_task.values())
    ]
    if not candidates:
        raise BalgapError(f"--baseline {baseline!r} matches none of the compared stacks: {', '.join(stacks_by_label)}.")
    return CrossTaskTable(metric, _create_task_labels(compared), stacks_by_label, min(candidates, key=get_baseline_key))


def _select_settings(params: Mapping[str, str], first_params: Mapping[str, str]) -> dict[str, str]:
    """Return the parameters that are equal when one command is given for different tasks."""
    task_specific_prefixes = ("format.", *(f"{axis}." for axis in AXES if params[axis] == "auto"))
    settings = {}
    for key, value in params.items():
        if key in _SUPERVISION_KEYS:
            settings[key] = ABSENT_DATA if value == ABSENT_DATA else "given"
        elif key.startswith(DATA_PARAM_PREFIX):
            settings[key] = "original" if value == first_params[key] else "changed"
        elif key not in ("task", "seed") and not key.startswith(task_specific_prefixes):
            settings[key] = value
    return settings


def _create_stack_labels(stacks: Sequence[CrossTaskStack]) -> list[str]:
    """Return a distinct label for each stack: its name, or else the plugins that vary, and then its details."""
    varied_axes = [axis for axis in AXES if len({stack.settings[axis] for stack in stacks}) > 1]
    name_counts = Counter(stack.name for stack in stacks)
    labels = []
    for stack, details in zip(stacks, describe_stack_details([stack.settings for stack in stacks]), strict=True):
        if stack.name and name_counts[stack.name] == 1:
            labels.append(stack.name)
            continue
        plugin_names = [f"{axis}={stack.settings[axis]}" for axis in varied_axes]
        label = " ".join(filter(None, [stack.name, *plugin_names, details]))
        labels.append(label or " ".join(f"{axis}={stack.settings[axis]}" for axis in METHOD_AXES))
    stack_ids = [next(iter(stack.rows_by_task.values())).id for stack in stacks]
    return _append_ids_to_duplicates(labels, stack_ids)


def _create_task_labels(leaderboards: Sequence[Leaderboard]) -> dict[str, str]:
    """Return a unique display name for each task, by task ID."""
    task_ids = [leaderboard.task_id for leaderboard in leaderboards]
    names = [item.task_name + (" (synthetic)" if item.is_synthetic else "") for item in leaderboards]
    return dict(zip(task_ids, _append_ids_to_duplicates(names, task_ids), strict=True))


def _append_ids_to_duplicates(labels: Sequence[str], ids: Sequence[str]) -> list[str]:
    return [label if labels.count(label) == 1 else f"{label} ({id})" for label, id in zip(labels, ids, strict=True)]
