"""Prints results on standard output."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from rich.console import Console
from rich.table import Table
from rich.text import Text

from balgap.metrics.gap_advice import SATURATION_THRESHOLD
from balgap.reporting.legend import GAP_SCALE, SCORE_LEGEND, SMOKE_LEGEND, SMOKE_PRESET
from balgap.storage.json_text import format_json
from balgap.workflows.progress_display import format_duration
from balgap.workflows.result_types import EvaluationResult, GapResult, RunResult

SCORE_KEYS = ("map50", "map", "voc_map50", "mask_map50", "mask_map", "precision", "recall")
GAP_KEYS = ("h_fg", "h_bg", "h_gap", "h_object")
UNLIMITED_WIDTH = 10_000
"""The console width that keeps a table's rows from wrapping in a file or a pipe."""


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(format_json(value, indent=1))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are plain text, never markup, and None is an empty cell."""
    table = Table(box=None, pad_edge=False)
    for column_name in header:
        table.add_column(Text(column_name), overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH).print(table)


def print_records(keys: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
    """Print a table with a column for each key and a row for each record."""
    print_table(keys, [[record.get(key) for key in keys] for record in records])


def print_run(result: RunResult, output_directory: Path | None) -> None:
    """Print a run's stack, scores, gaps and notes, and where its files are."""
    from balgap.cli.target_display import print_target_results  # imports this module

    plugin_names = result["stack"] | {"mask": result["mask_source"]}
    stack = " ".join(f"{kind}={name}" for kind, name in plugin_names.items())
    print(f"\n{result['task']}, preset {result['preset']}: {stack} ({format_duration(result['seconds'])} of compute)")
    print_scores(result)
    print_gaps(result)
    print_target_results(result)
    print_lines(result["notes"])
    if result["preset"] == SMOKE_PRESET:
        print(SMOKE_LEGEND)
    print(f"MLflow run {result['run_id']} has the model, curves and visualizations; open it with `balgap ui`.")
    if output_directory:
        print(f"A copy is in {output_directory}.")
    else:
        print("Add --out DIR for a copy; the stages are cached, so nothing is recomputed.")


def print_scores(result: RunResult | EvaluationResult) -> None:
    """Print a table of the scores of each class and of their mean, if the result has any."""
    per_class = result.get("per_class")
    if not per_class:
        return
    keys = [key for key in SCORE_KEYS if key in result]
    rows = []
    for name, scores in [*per_class.items(), ("mean", result)]:
        values = [scores.get(key) for key in keys]
        rows.append([name, *("" if value is None else f"{value:.1f}" for value in values)])
    print_table(["class", *(f"{key} (%)" for key in keys)], rows)
    print(SCORE_LEGEND)


def print_gaps(result: RunResult | GapResult) -> None:
    """Print the measured domain gaps on one line, if the result has any."""
    gaps = cast("Mapping[str, float]", result)
    descriptions = [_format_gap(key, gaps[key], gaps.get(f"{key}_sd")) for key in GAP_KEYS if key in gaps]
    if descriptions:
        print("Domain gaps: " + ", ".join(descriptions))
        print(f"h_fg is measured on objects and h_bg on backgrounds: {GAP_SCALE}.")


def print_lines(lines: Iterable[str]) -> None:
    """Print each string on its own line."""
    for line in lines:
        print(line)


def _format_gap(key: str, value: float, standard_deviation: float | None) -> str:
    """Format an H-divergence as `key value ± standard_deviation`, marked if it is saturated."""
    text = f"{key} {value:.2f}"
    if standard_deviation is not None:
        text += f" ± {standard_deviation:.2f}"
    if key != "h_gap" and value > SATURATION_THRESHOLD:
        text += " (saturated)"
    return text
