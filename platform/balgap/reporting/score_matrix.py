"""A table of stacks by tasks for one metric, with each stack's mean and its comparison with a baseline."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from balgap.reporting.paired_differences import ScoresByTask, TaskComparison, compare_across_tasks

DIFFERENCE_COLUMN = "difference [95%]"


@dataclass(frozen=True)
class ScoreMatrix:
    """The scores of several stacks on several tasks. `baseline` is one of the stacks."""

    tasks: Sequence[str]
    scores_by_stack: Mapping[str, ScoresByTask]
    baseline: str

    def compute_task_score(self, stack: str, task: str) -> float | None:
        """Return the mean over the random seeds, or None if `stack` has no score on `task`."""
        values = self.scores_by_stack[stack].get(task, {}).values()
        return statistics.fmean(values) if values else None

    def compute_mean(self, stack: str) -> float | None:
        """Return the mean over the tasks, or None if one is missing: means over different tasks are not comparable."""
        task_scores = [self.compute_task_score(stack, task) for task in self.tasks]
        measured_scores = [score for score in task_scores if score is not None]
        return statistics.fmean(measured_scores) if len(measured_scores) == len(self.tasks) else None

    def compare_with_baseline(self, stack: str) -> TaskComparison | None:
        """Return None for the baseline itself, and for a stack that shares no task and random seed with it."""
        if stack == self.baseline:
            return None
        return compare_across_tasks(self.scores_by_stack[stack], self.scores_by_stack[self.baseline])

    @property
    def header(self) -> list[str]:
        """The column names of `format_row`."""
        return [*self.tasks, "mean", DIFFERENCE_COLUMN, "wins", "losses"]

    def format_row(self, stack: str) -> list[str]:
        """Return the cells of `stack` as text. A missing value is an empty string."""
        scores = [*(self.compute_task_score(stack, task) for task in self.tasks), self.compute_mean(stack)]
        score_cells = ["" if score is None else f"{score:.1f}" for score in scores]
        comparison = self.compare_with_baseline(stack)
        if comparison is None:
            return [*score_cells, "baseline" if stack == self.baseline else "", "", ""]
        return [*score_cells, str(comparison.difference), str(comparison.win_count), str(comparison.loss_count)]
