"""Compares a stack with a baseline by paired differences: over random seeds on one task, and over several tasks."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

type ScoresByTask = Mapping[str, Mapping[str, float]]
"""One stack's scores, by task and then by random seed."""


@dataclass(frozen=True)
class PairedDifference:
    """The mean of a stack's scores minus the baseline's."""

    mean: float
    margin: float | None
    """Half the width of Student's 95% confidence interval, or None for a single pair."""
    pair_count: int

    def __str__(self) -> str:
        if self.margin is None:
            return f"{self.mean:+.1f}"
        return f"{self.mean:+.1f} [{self.mean - self.margin:+.1f}, {self.mean + self.margin:+.1f}]"


@dataclass(frozen=True)
class TaskComparison:
    """A stack against the baseline, over the tasks on which both have a score for the same random seed."""

    difference: PairedDifference
    """Each task is one pair, however many random seeds it has."""
    win_count: int
    loss_count: int


def compute_paired_difference(
    values_by_seed: Mapping[str, float], baseline_by_seed: Mapping[str, float]
) -> PairedDifference | None:
    """Return the difference over the random seeds that both mappings have, or None if they share none."""
    differences = [value - baseline_by_seed[seed] for seed, value in values_by_seed.items() if seed in baseline_by_seed]
    return _summarize_differences(differences) if differences else None


def compare_across_tasks(scores: ScoresByTask, baseline_scores: ScoresByTask) -> TaskComparison | None:
    """Return the comparison of two stacks over their shared tasks, or None if no run has a counterpart."""
    paired = [compute_paired_difference(values, baseline_scores.get(task, {})) for task, values in scores.items()]
    differences = [difference.mean for difference in paired if difference]
    if not differences:
        return None
    win_count = sum(difference > 0 for difference in differences)
    loss_count = sum(difference < 0 for difference in differences)
    return TaskComparison(_summarize_differences(differences), win_count, loss_count)


def _summarize_differences(differences: Sequence[float]) -> PairedDifference:
    """Return the mean difference and, with two or more pairs, the margin of its 95% t-interval."""
    from scipy.special import stdtrit

    pair_count = len(differences)
    margin = None
    if pair_count > 1:
        t_quantile = float(stdtrit(pair_count - 1, 0.975))
        margin = t_quantile * statistics.stdev(differences) / pair_count**0.5
    return PairedDifference(statistics.fmean(differences), margin, pair_count)
