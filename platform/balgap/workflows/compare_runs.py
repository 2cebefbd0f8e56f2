"""`balgap leaderboard` and `balgap report`: compare the runs that MLflow has recorded."""

import codecs
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from balgap.reporting.cross_task import build_cross_task_table
from balgap.reporting.leaderboard import build_leaderboards
from balgap.reporting.legend import (
    CROSS_TASK_LEGEND,
    GAP_LEGEND,
    REPEATS_LEGEND,
    SCORE_LEGEND,
    SMOKE_LEGEND,
    SMOKE_PRESET,
)
from balgap.reporting.tables import (
    create_cross_task_records,
    create_records,
    format_cross_task_table,
    format_csv,
    format_markdown,
    format_table,
)
from balgap.storage.outputs import open_output_file
from balgap.structures.leaderboard import LeaderboardRecord
from balgap.tracking.run_reader import read_finished_runs
from balgap.tracking.store import TrackingStore
from balgap_registry.errors import create_unknown_name_error

type LeaderboardFormat = Literal["csv", "markdown"]

RANKING_METRICS = ("map50", "map", "voc_map50")
_CSV_PREFIX = codecs.BOM_UTF8 + b"task,task_id,stack,name,"
_EMPTY_CSV = codecs.BOM_UTF8 + b"\r\n"
_MARKDOWN_HEADING_PATTERN = re.compile(rb"## .* \(task [0-9a-f]{8}(, synthetic)?\), by \w+")
_REPORT_TITLE = b"<title>balgap report</title>"
_HEADER_BYTES = 1024


@dataclass(frozen=True)
class Comparison:
    """The leaderboards, or the table across tasks, ready to be printed or written."""

    records: list[LeaderboardRecord]
    tables: list[tuple[str, list[str], list[list[str]]]]
    """The title, the header and the rows of each table, as text."""
    legend: list[str]

    def format_text(self, text_format: LeaderboardFormat) -> str:
        """Return one CSV table, or a Markdown table for each of `tables`."""
        if text_format == "csv":
            return format_csv(self.records)
        return "\n".join(format_markdown(*table) for table in self.tables)

    def write_file(self, output_path: Path, text_format: LeaderboardFormat | None) -> None:
        """Write the tables to a file. Without `text_format`, a `.csv` file is CSV and any other is Markdown."""
        if text_format is None:
            text_format = "csv" if output_path.suffix.lower() == ".csv" else "markdown"
        encoding = "utf-8-sig" if text_format == "csv" else "utf-8"  # Excel needs the byte order mark.
        with open_output_file(output_path, "leaderboard", _is_leaderboard_file) as temporary_path:
            temporary_path.write_text(self.format_text(text_format), encoding=encoding, newline="")


def compare_stacks(
    tasks: Sequence[str] = (),
    baseline: str | None = None,
    *,
    metric: str | None = None,
    across_tasks: bool = False,
    run_ids: Collection[str] | None = None,
) -> Comparison:
    """Compare the stacks of the finished runs, or only of those in `run_ids`. See `build_leaderboards`."""
    runs = [run for run in read_finished_runs(TrackingStore.open()) if run_ids is None or run.id in run_ids]
    leaderboards = build_leaderboards(runs, tasks, baseline, _validate_metric(metric))
    if across_tasks:
        table = build_cross_task_table(leaderboards, baseline)
        records = create_cross_task_records(table) if table else []
        tables = [(table.title, *format_cross_task_table(table))] if table else []
        legend = [SCORE_LEGEND, CROSS_TASK_LEGEND]
    else:
        records = [record for leaderboard in leaderboards for record in create_records(leaderboard)]
        tables = [(leaderboard.title, *format_table(leaderboard)) for leaderboard in leaderboards]
        legend = [SCORE_LEGEND, GAP_LEGEND, REPEATS_LEGEND]
    if any(record["preset"] == SMOKE_PRESET for record in records):
        legend.append(SMOKE_LEGEND)
    return Comparison(records, tables, legend)


def write_report(
    output_path: Path, tasks: Sequence[str] = (), baseline: str | None = None, metric: str | None = None
) -> None:
    """Write a self-contained HTML page that compares the stacks across tasks, and on each task."""
    from balgap.reporting.html_report import render_report  # imports matplotlib

    with open_output_file(output_path, "report", _is_report_file) as temporary_path:
        store = TrackingStore.open()
        leaderboards = build_leaderboards(read_finished_runs(store), tasks, baseline, _validate_metric(metric))
        temporary_path.write_text(render_report(store, leaderboards, baseline), encoding="utf-8")


def _validate_metric(metric: str | None) -> str | None:
    if metric is not None and metric not in RANKING_METRICS:
        raise create_unknown_name_error("metric", metric, RANKING_METRICS)
    return metric


def _is_leaderboard_file(path: Path) -> bool:
    """Return whether `path` holds a leaderboard as CSV, or nothing but leaderboards as Markdown."""
    header = _read_header(path)
    if header == _EMPTY_CSV or header.startswith(_CSV_PREFIX):
        return True
    if not _MARKDOWN_HEADING_PATTERN.match(header):
        return False
    lines = filter(None, path.read_bytes().splitlines())
    return all(line.startswith(b"|") or _MARKDOWN_HEADING_PATTERN.fullmatch(line) for line in lines)


def _is_report_file(path: Path) -> bool:
    header = _read_header(path)
    return header.startswith(b"<!doctype html>") and _REPORT_TITLE in header


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
