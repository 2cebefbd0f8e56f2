"""Formats a leaderboard and the table across tasks as records, table cells, CSV and Markdown."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from balgap.config.request import AXES
from balgap.metrics.gap_advice import SATURATION_THRESHOLD
from balgap.reporting.cross_task import CrossTaskTable
from balgap.reporting.leaderboard import Leaderboard, LeaderboardRow
from balgap.reporting.legend import SMOKE_MARK, SMOKE_PRESET
from balgap.reporting.paired_differences import PairedDifference
from balgap.reporting.score_matrix import DIFFERENCE_COLUMN
from balgap.structures.leaderboard import LeaderboardRecord
from balgap.tracking.run_lookup import SHORT_ID_LENGTH
from balgap.tracking.schema import HEADLINE_METRICS, MASK_SOURCE_TAG

_COLUMNS_HIDDEN_IF_CONSTANT = ("mask", "paste", "detector", "post")
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"([\\`*|<>&~$]|\](?=\()|(?<!\w)_|_(?!\w))")


def create_records(leaderboard: Leaderboard) -> list[LeaderboardRecord]:
    """Return each row as a flat dictionary, for JSON and CSV. An unmeasured metric has no key."""
    return [_create_record(leaderboard, row) for row in leaderboard.rows]


def format_table(leaderboard: Leaderboard) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows as text for display, without the columns that carry no information."""
    rows = [_format_row(leaderboard, row) for row in leaderboard.rows]
    header = []
    for column in rows[0]:
        distinct_values = {row[column] for row in rows}
        is_redundant = column in _COLUMNS_HIDDEN_IF_CONSTANT and len(distinct_values) == 1
        if any(distinct_values) and not is_redundant:
            header.append(column)
    return header, [[row[column] for column in header] for row in rows]


def create_cross_task_records(table: CrossTaskTable) -> list[LeaderboardRecord]:
    """Return each stack as a flat dictionary, best first. Its score on a task has the key `<metric> <task>`."""
    records: list[LeaderboardRecord] = []
    for label in table.rank_labels():
        stack = table.stacks_by_label[label]
        values = {f"{table.metric} {task}": table.matrix.compute_task_score(label, task) for task in table.matrix.tasks}
        values["mean"] = table.matrix.compute_mean(label)
        comparison = table.matrix.compare_with_baseline(label)
        if comparison:
            values |= _describe_difference(comparison.difference)
            values |= {"wins": comparison.win_count, "losses": comparison.loss_count}
        records.append(
            {
                "stack": label,
                **{key: stack.settings[key] for key in (*AXES, "preset")},
                "baseline": label == table.baseline_label,
                **_round_measured_values(values),
                "runs": " ".join(run_id for row in stack.rows_by_task.values() for run_id in row.run_ids),
            }
        )
    return records


def format_cross_task_table(table: CrossTaskTable) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows as text for display, best first."""
    rows = []
    for label in table.rank_labels():
        stack = table.stacks_by_label[label]
        repeat_counts = sorted(len(row.runs_by_seed) for row in stack.rows_by_task.values())
        repeats_text = " to ".join(map(str, dict.fromkeys((repeat_counts[0], repeat_counts[-1]))))
        marked_label = f"{label} ({SMOKE_MARK})" if stack.settings["preset"] == SMOKE_PRESET else label
        rows.append([marked_label, repeats_text, *table.matrix.format_row(label)])
    return ["stack", "repeats", *table.matrix.header], rows


def format_csv(records: Sequence[Mapping[str, object]]) -> str:
    """Return `records` as one CSV table, in which no text is a spreadsheet formula."""
    columns = list(dict.fromkeys(column for record in records for column in record))
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns)
    writer.writeheader()
    writer.writerows({column: _escape_formula(value) for column, value in record.items()} for record in records)
    return buffer.getvalue()


def format_markdown(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown heading and table."""
    lines = [f"## {_escape_markdown(title)}", "", _format_markdown_row(header), "|" + "---|" * len(header)]
    return "\n".join([*lines, *map(_format_markdown_row, rows), ""])


def _describe_difference(difference: PairedDifference) -> dict[str, float | None]:
    """Return the columns `difference` and `pairs` and, if it has an interval, `low` and `high`."""
    values: dict[str, float | None] = {"difference": difference.mean, "pairs": difference.pair_count}
    if difference.margin is not None:
        values |= {"low": difference.mean - difference.margin, "high": difference.mean + difference.margin}
    return values


def _round_measured_values(values: Mapping[str, float | None]) -> dict[str, float]:
    """Return `values` rounded to three decimals, without those that are None."""
    return {key: round(value, 3) for key, value in values.items() if value is not None}


def _create_record(leaderboard: Leaderboard, row: LeaderboardRow) -> LeaderboardRecord:
    statistics: dict[str, float | None] = {}
    for metric in HEADLINE_METRICS:
        statistics[metric] = row.compute_mean(metric)
        statistics[f"{metric}_sd"] = row.compute_stdev(metric)
    if row.difference:
        statistics |= _describe_difference(row.difference)
    return {
        "task": leaderboard.task_name,
        "task_id": leaderboard.task_id,
        "stack": row.id,
        "name": row.name,
        **{key: row.first_run.params[key] for key in (*AXES, "preset")},
        "details": row.details,
        "saw": row.target_data,
        "seeds": len(row.runs_by_seed),
        "baseline": row is leaderboard.baseline,
        "runs": " ".join(row.run_ids),
        **_round_measured_values(statistics),
    }


def _format_row(leaderboard: Leaderboard, row: LeaderboardRow) -> dict[str, str]:
    """Return the display text of each of the row's cells, by column header."""
    params = row.first_run.params
    return {
        "stack": row.id,
        "name": row.name,
        **{axis: params[axis] for axis in AXES},
        "mask": row.first_run.tags.get(MASK_SOURCE_TAG, params["mask"]),
        "details": row.details,
        "note": SMOKE_MARK if params["preset"] == SMOKE_PRESET else "",
        "saw": row.target_data or "seed images only",
        "repeats": str(len(row.runs_by_seed)),
        **{f"{metric} (%)": _format_metric(row, metric) for metric in (leaderboard.ranking_metric, "map50", "map")},
        DIFFERENCE_COLUMN: "baseline" if row is leaderboard.baseline else str(row.difference or ""),
        **{f"{metric} (0-2)": _format_metric(row, metric) for metric in ("h_fg", "h_bg", "h_gap")},
        "seconds": f"{row.compute_mean('seconds') or 0:.0f}",
        "runs": " ".join(run_id[:SHORT_ID_LENGTH] for run_id in row.run_ids),
    }


def _format_metric(row: LeaderboardRow, metric: str) -> str:
    """Format a score as mean ± standard deviation, and an H-divergence as its mean, marked if saturated."""
    mean = row.compute_mean(metric)
    if mean is None:
        return ""
    if metric.startswith("h_"):
        is_saturated = metric in ("h_fg", "h_bg") and mean > SATURATION_THRESHOLD
        return f"{mean:.2f} (saturated)" if is_saturated else f"{mean:.2f}"
    stdev = row.compute_stdev(metric)
    return f"{mean:.1f}" if stdev is None else f"{mean:.1f} ± {stdev:.1f}"


def _format_markdown_row(texts: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, texts))} |"


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _escape_markdown(text: str) -> str:
    single_line = " ".join(text.split())
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\1", single_line)
