"""Renders one self-contained HTML page that compares the stacks across tasks, and on each task."""

import base64
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from importlib.resources import files
from itertools import count
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.colors import to_hex
from numpy.typing import NDArray

from balgap.reporting import legend
from balgap.reporting.charts import (
    plot_patch_embeddings,
    plot_precision_recall,
    plot_score_against_gaps,
    plot_scores_across_tasks,
)
from balgap.reporting.cross_task import CrossTaskTable, build_cross_task_table, match_stacks
from balgap.reporting.leaderboard import Leaderboard, LeaderboardRow
from balgap.reporting.tables import format_cross_task_table, format_table
from balgap.structures.scores import Scores
from balgap.tracking.schema import GAP_DIRECTORY_NAME, RESULT_FILE_NAME, VISUALIZATION_DIRECTORY_NAME
from balgap.tracking.store import TrackingStore
from balgap_registry.errors import BalgapError

_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7a4fa3", "#8c6d31")
_VISUALIZATION_TITLES = {
    "detections": "Detections",
    "misses": "Worst false negatives",
    "false-alarms": "Worst false positives",
    "target-detections": "Detections on the target images",
}
"""By the file stem under which a run stores each visualization."""


@dataclass(frozen=True)
class _StackArtifacts:
    """A stack, with the artifacts of its run that has the lowest random seed."""

    role: str
    """One of "baseline", "best" and "runner-up"."""
    row: LeaderboardRow
    per_class: dict[str, Scores]
    """Empty without test images, like `precision_by_recall`."""
    precision_by_recall: dict[str, list[float]]
    visualizations: dict[str, bytes]
    """JPEG files, by stem."""
    embeddings: dict[str, NDArray[np.float16]]
    """Patch embeddings, by region."""


def render_report(store: TrackingStore, leaderboards: Sequence[Leaderboard], baseline: str | None = None) -> str:
    """Return the HTML of a report across tasks and on each leaderboard, with every image embedded."""
    if not leaderboards:
        raise BalgapError("There are no finished runs to report. Start with `balgap run` or `balgap sweep`.")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template_text = files("balgap.reporting").joinpath("html_report.html").read_text(encoding="utf-8")
    colours = _assign_colours(leaderboards)
    table = build_cross_task_table(leaderboards, baseline) if len(leaderboards) > 1 else None
    presets = {row.first_run.params["preset"] for leaderboard in leaderboards for row in leaderboard.rows}
    return environment.from_string(template_text).render(
        overview=_create_overview(table, colours) if table and len(table.task_labels) > 1 else None,
        sections=[_create_section(store, leaderboard, colours[leaderboard.task_id]) for leaderboard in leaderboards],
        has_smoke_runs=legend.SMOKE_PRESET in presets,
        legend=legend,
        visualization_titles=_VISUALIZATION_TITLES,
    )


def _assign_colours(leaderboards: Sequence[Leaderboard]) -> dict[str, dict[str, str]]:
    """Return a colour for each row, by task ID and stack ID. Rows that `match_stacks` matches share one."""
    colours: dict[str, dict[str, str]] = {leaderboard.task_id: {} for leaderboard in leaderboards}
    palette = _generate_colours()
    for stack, colour in zip(match_stacks(leaderboards), palette, strict=False):
        for task_id, row in stack.rows_by_task.items():
            colours[task_id][row.id] = colour
    for leaderboard in leaderboards:
        for row in leaderboard.rows:
            if row.id not in colours[leaderboard.task_id]:
                colours[leaderboard.task_id][row.id] = next(palette)
    return colours


def _generate_colours() -> Iterator[str]:
    """Yield the fixed palette, and then hues that advance by the golden ratio."""
    yield from _PALETTE
    for index in count():
        yield to_hex(hsv_to_rgb(index * 0.618 % 1, 0.55, 0.7))


def _create_overview(table: CrossTaskTable, colours: Mapping[str, Mapping[str, str]]) -> dict[str, object]:
    """Return the template variables of the comparison across tasks."""
    colours_by_label = {}
    for label, stack in table.stacks_by_label.items():
        task_id, row = next(iter(stack.rows_by_task.items()))
        colours_by_label[label] = colours[task_id][row.id]
    rows = [row for stack in table.stacks_by_label.values() for row in stack.rows_by_task.values()]
    has_gaps = any(row.get_values_by_seed("h_gap") for row in rows)
    header, table_rows = format_cross_task_table(table)
    labels = table.rank_labels()
    return {
        "table": table,
        "header": header,
        "table_rows": table_rows,
        "row_colours": [colours_by_label[label] for label in labels],
        "baseline_index": labels.index(table.baseline_label),
        "gap_chart": plot_scores_across_tasks(table, colours_by_label) if has_gaps else None,
    }


def _create_section(store: TrackingStore, leaderboard: Leaderboard, colours: Mapping[str, str]) -> dict[str, object]:
    """Return the template variables of one task. `colours` is by stack ID. A chart that has no data is None."""
    stacks = [_download_artifacts(store, role, row) for role, row in _select_compared_rows(leaderboard).items()]
    scored_stacks = [stack for stack in stacks if stack.per_class]
    embeddings = {stack.role: stack.embeddings for stack in stacks if stack.embeddings}
    precisions = {stack.role: stack.precision_by_recall for stack in scored_stacks}
    colours_by_role = {stack.role: colours[stack.row.id] for stack in stacks}
    has_gaps = any(row.get_values_by_seed("h_gap") for row in leaderboard.rows)
    header, table_rows = format_table(leaderboard)
    return {
        "leaderboard": leaderboard,
        "header": header,
        "table_rows": table_rows,
        "row_colours": [colours[row.id] for row in leaderboard.rows],
        "baseline_index": [row.id for row in leaderboard.rows].index(leaderboard.baseline.id),
        "colours": colours,
        "stacks": stacks,
        "scored_stacks": scored_stacks,
        "gap_chart": plot_score_against_gaps(leaderboard, colours) if has_gaps else None,
        "embedding_chart": plot_patch_embeddings(embeddings) if embeddings else None,
        "precision_recall_chart": plot_precision_recall(precisions, colours_by_role) if precisions else None,
    }


def _select_compared_rows(leaderboard: Leaderboard) -> dict[str, LeaderboardRow]:
    """Return the baseline and the highest-ranked other row, by role."""
    rows_by_role = {"baseline": leaderboard.baseline}
    if leaderboard.rows[0] is not leaderboard.baseline:
        rows_by_role["best"] = leaderboard.rows[0]
    elif len(leaderboard.rows) > 1:
        rows_by_role["runner-up"] = leaderboard.rows[1]
    return rows_by_role


def _download_artifacts(store: TrackingStore, role: str, row: LeaderboardRow) -> _StackArtifacts:
    """Read the artifacts of a row's first run. Deleted artifacts are omitted."""
    repository = store.get_artifact_repository(row.first_run.id)
    with tempfile.TemporaryDirectory() as directory:
        for artifact in repository.list_artifacts():
            if artifact.path in (RESULT_FILE_NAME, VISUALIZATION_DIRECTORY_NAME, GAP_DIRECTORY_NAME):
                repository.download_artifacts(artifact.path, directory)

        result_path = Path(directory, RESULT_FILE_NAME)
        result = json.loads(result_path.read_bytes()) if result_path.exists() else {}
        visualization_paths = Path(directory, VISUALIZATION_DIRECTORY_NAME).glob("*.jpg")
        visualizations = {path.stem: path.read_bytes() for path in visualization_paths}
        embeddings: dict[str, NDArray[np.float16]] = {}
        for path in Path(directory, GAP_DIRECTORY_NAME).glob("*.npz"):
            with np.load(path) as arrays:
                embeddings.update(arrays)
    per_class, curves = result.get("per_class", {}), result.get("precision_by_recall", {})
    return _StackArtifacts(role, row, per_class, curves, visualizations, embeddings)
