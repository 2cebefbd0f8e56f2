"""Groups finished runs by test set and stack, and compares each stack with a baseline."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from balgap.reporting.paired_differences import PairedDifference, compute_paired_difference
from balgap.reporting.redaction import redact_paths
from balgap.reporting.stack_details import describe_revisions, describe_stack_details
from balgap.tracking import schema
from balgap.tracking.run_lookup import SHORT_ID_LENGTH
from balgap.tracking.run_reader import RunRecord
from balgap_registry.errors import BalgapError, create_unknown_name_error

METHOD_AXES = ("fg", "bg", "da")


@dataclass(frozen=True)
class LeaderboardRow:
    """The runs of one stack on one task."""

    id: str
    runs_by_seed: Mapping[str, RunRecord]
    """The latest run of each random seed."""
    details: str = ""
    """The preset, device, data and options that distinguish this stack from the others, as `key=value` pairs."""
    difference: PairedDifference | None = None
    sequence_number: int = 0
    """The index of this stack among those of its leaderboard, in the order of their first runs."""

    @property
    def run_ids(self) -> list[str]:
        """The ID of each run, in the order of the random seeds."""
        return [self.runs_by_seed[seed].id for seed in sorted(self.runs_by_seed, key=int)]

    @property
    def first_run(self) -> RunRecord:
        """The run with the lowest random seed."""
        return self.runs_by_seed[min(self.runs_by_seed, key=int)]

    @cached_property
    def params(self) -> dict[str, str]:
        """The runs' parameters. Values that differ between random seeds, as `auto` allows, are joined by "/"."""
        values_by_key: defaultdict[str, set[str]] = defaultdict(set)
        for run in self.runs_by_seed.values():
            for key, value in run.params.items():
                values_by_key[key].add(value)
        return {key: "/".join(sorted(values)) for key, values in values_by_key.items()}

    @property
    def name(self) -> str:
        """The first `--name` among the runs, or an empty string."""
        names = (run.tags[schema.NAME_TAG] for run in self.runs_by_seed.values())
        return next(filter(None, names), "")

    @property
    def label(self) -> str:
        """The stack's name, or else its diversifier, simplifier and adapter."""
        return self.name or " ".join(f"{axis}={self.first_run.params[axis]}" for axis in METHOD_AXES)

    @property
    def target_data(self) -> str:
        """The kinds of target-domain data that the stack used, separated by commas."""
        tags = self.first_run.tags
        kinds = [tags[schema.TARGET_DATA_TAG]]
        if tags[schema.TRANSDUCTIVE_TAG] == "true":
            kinds.append("test photos")
        return ", ".join(filter(None, kinds))

    def get_values_by_seed(self, metric: str) -> dict[str, float]:
        """Return the value of `metric` for each random seed whose run measured it."""
        return {seed: run.metrics[metric] for seed, run in self.runs_by_seed.items() if metric in run.metrics}

    def compute_mean(self, metric: str) -> float | None:
        """Return the mean of `metric` over the random seeds, or None if no run measured it."""
        values = self.get_values_by_seed(metric).values()
        return statistics.fmean(values) if values else None

    def compute_stdev(self, metric: str) -> float | None:
        """Return the sample standard deviation of `metric` over the random seeds, or None for fewer than two."""
        values = self.get_values_by_seed(metric).values()
        return statistics.stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class Leaderboard:
    """The stacks that share a test set and its classes, sorted by descending `ranking_metric`."""

    task_id: str
    """The task ID of the oldest run."""
    task_name: str
    is_synthetic: bool
    ranking_metric: str
    rows: Sequence[LeaderboardRow]
    baseline: LeaderboardRow

    @property
    def title(self) -> str:
        synthetic_note = ", synthetic" if self.is_synthetic else ""
        return f"{self.task_name} (task {self.task_id}{synthetic_note}), by {self.ranking_metric}"


def build_leaderboards(
    runs: Sequence[RunRecord], tasks: Sequence[str] = (), baseline: str | None = None, metric: str | None = None
) -> list[Leaderboard]:
    """Build a leaderboard for each test set of `runs`, which are oldest first.

    `tasks` selects leaderboards by name, directory or ID. `baseline` is the ID of a stack or of one of its runs, a
    name, or parameters such as "fg=none bg=none"; the default is the simplest stack. `metric` replaces the runs' own
    `score.rank_by`.
    """
    groups = _select_groups(_group_by_test_set(runs), tasks)
    rows_per_group = [_create_rows(group) for group in groups]
    all_rows = [row for rows in rows_per_group for row in rows]
    if baseline and all_rows and not any(matches_baseline(row, baseline) for row in all_rows):
        raise BalgapError(f"--baseline {baseline!r} matches no stack. Use an ID or name from `balgap leaderboard`.")
    return [_rank_rows(group, rows, baseline, metric) for group, rows in zip(groups, rows_per_group, strict=True)]


def _group_by_test_set(runs: Sequence[RunRecord]) -> list[list[RunRecord]]:
    """Group runs by test set. One that records none joins the runs of its task. Paths in parameters are redacted."""
    test_set_ids = {
        run.tags[schema.TASK_ID_TAG]: run.tags[schema.TEST_SET_TAG] for run in runs if schema.TEST_SET_TAG in run.tags
    }
    groups: defaultdict[str, list[RunRecord]] = defaultdict(list)
    for run in runs:
        task_id = run.tags[schema.TASK_ID_TAG]
        redacted_params = {key: redact_paths(value) for key, value in run.params.items()}
        groups[test_set_ids.get(task_id, task_id)].append(replace(run, params=redacted_params))
    return list(groups.values())


def _get_task_id(run: RunRecord) -> str:
    return run.tags[schema.TASK_ID_TAG][:SHORT_ID_LENGTH]


def _select_groups(groups: Sequence[Sequence[RunRecord]], queries: Sequence[str]) -> list[Sequence[RunRecord]]:
    """Return the groups with a run whose task ID, name or directory is among `queries`, or all without a query."""
    keys_per_group = [{key for run in group for key in (_get_task_id(run), run.params["task"])} for group in groups]
    selected_indices: list[int] = []
    for query in queries:
        indices = [index for index, keys in enumerate(keys_per_group) if query in keys or Path(query).name in keys]
        if not indices:
            raise create_unknown_name_error("task", query, sorted({key for keys in keys_per_group for key in keys}))
        selected_indices += indices
    return [groups[index] for index in dict.fromkeys(selected_indices)] if queries else list(groups)


def _create_rows(runs: Sequence[RunRecord]) -> list[LeaderboardRow]:
    """Group one test set's `runs`, which are oldest first, into a row for each stack."""
    runs_by_stack: defaultdict[str, dict[str, RunRecord]] = defaultdict(dict)
    for run in runs:
        runs_by_stack[run.tags[schema.STACK_ID_TAG][:SHORT_ID_LENGTH]][run.params["seed"]] = run
    rows = [LeaderboardRow(*item, sequence_number=index) for index, item in enumerate(runs_by_stack.items())]
    params_per_row = [row.params for row in rows]
    descriptions = zip(rows, describe_stack_details(params_per_row), describe_revisions(params_per_row), strict=True)
    return [replace(row, details=f"{details} {revision}".strip()) for row, details, revision in descriptions]


def _rank_rows(
    runs: Sequence[RunRecord], rows: Sequence[LeaderboardRow], baseline_query: str | None, requested_metric: str | None
) -> Leaderboard:
    """Select the baseline, compare each other row with it, and sort the rows."""
    metric = requested_metric or statistics.mode(row.first_run.params.get("score.rank_by", "map50") for row in rows)
    matching_rows = [row for row in rows if baseline_query and matches_baseline(row, baseline_query)]
    baseline = min(matching_rows or rows, key=get_complexity_key)
    baseline_by_seed = baseline.get_values_by_seed(metric)

    ranked_rows = []
    for row in rows:
        difference = compute_paired_difference(row.get_values_by_seed(metric), baseline_by_seed)
        ranked_rows.append(row if row is baseline else replace(row, difference=difference))
    ranked_rows.sort(key=lambda row: row.compute_mean(metric) or 0, reverse=True)
    task_name = [run.params["task"] for run in runs if _get_task_id(run) == _get_task_id(runs[0])][-1]
    is_synthetic = baseline.first_run.tags[schema.SYNTHETIC_TAG] == "true"
    return Leaderboard(_get_task_id(runs[0]), task_name, is_synthetic, metric, ranked_rows, baseline)


def matches_baseline(row: LeaderboardRow, query: str) -> bool:
    """Return whether `query` is the row's ID or name, a run's ID, or `key=value` pairs that match its parameters."""
    names_run = len(query) >= SHORT_ID_LENGTH and any(run_id.startswith(query) for run_id in row.run_ids)
    if names_run or query in (row.id, row.name):
        return True
    assignments = [assignment.partition("=") for assignment in query.replace(",", " ").split()]
    return all(row.first_run.params.get(key) == redact_paths(value) for key, _, value in assignments)


def get_complexity_key(row: LeaderboardRow) -> tuple[bool, int, int, int, int]:
    """Sort first the stack that pastes, uses the least target data and the fewest methods, and has the most runs."""
    params = row.first_run.params
    method_count = sum(params[axis] != "none" for axis in (*METHOD_AXES, "post"))
    return (
        params["paste"] == "none",
        len(row.target_data),
        method_count,
        -len(row.runs_by_seed),
        len(row.details.split()),
    )
