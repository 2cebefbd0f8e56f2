"""Draws the report's charts. Each function returns the bytes of a PNG file."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from balgap.reporting.cross_task import CrossTaskTable
from balgap.reporting.leaderboard import Leaderboard

MAX_PLOTTED_CLASSES = 24
MAX_ANNOTATED_RANK = 12
MAX_TITLE_LENGTH = 24
CLASS_COLUMN_COUNT = 6

_GAP_LABELS = {"h_fg": "foreground gap", "h_bg": "background gap", "h_gap": "their difference"}
_REGION_LABELS = {"fg": "foreground", "bg": "background"}
_DOMAIN_COLOURS = {"pasted": "#b4bac4", "real": "#1c2330"}
"""Neutral, since every hue stands for a stack."""
_TASK_MARKERS = "os^Dv<>PXph*"
_RC_PARAMS: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@matplotlib.rc_context(_RC_PARAMS)
def plot_score_against_gaps(leaderboard: Leaderboard, colours: Mapping[str, str]) -> bytes:
    """Plot each stack's score against the three gaps, with its rank. `colours` is by stack ID."""
    figure = Figure((11, 3.2), layout="constrained")
    score_metric = leaderboard.ranking_metric
    subplots = figure.subplots(1, len(_GAP_LABELS), sharey=True)
    for axes, (gap_metric, label) in zip(subplots, _GAP_LABELS.items(), strict=True):
        axes.set_xlabel(f"{gap_metric}: {label} (0 to 2)")
        for rank, row in enumerate(leaderboard.rows, 1):
            gap, score = row.compute_mean(gap_metric), row.compute_mean(score_metric)
            if gap is None or score is None:
                continue
            color = colours[row.id]
            gap_stdev, score_stdev = row.compute_stdev(gap_metric), row.compute_stdev(score_metric)
            axes.errorbar(gap, score, xerr=gap_stdev, yerr=score_stdev, fmt="o", color=color, elinewidth=0.6)
            if rank <= MAX_ANNOTATED_RANK:
                axes.annotate(str(rank), (gap, score), (5, 4), textcoords="offset points")
    subplots[0].set_ylabel(f"{score_metric} (%)")
    return _encode_png(figure)


@matplotlib.rc_context(_RC_PARAMS)
def plot_scores_across_tasks(table: CrossTaskTable, colours: Mapping[str, str]) -> bytes:
    """Plot the score against `h_gap` for every stack and task, and the changes of both from the task's baseline.

    A marker's shape stands for the task, and its colour for the stack. `colours` is by stack label.
    """
    figure = Figure((11, 4), layout="constrained")
    value_axes, change_axes = figure.subplots(1, 2)
    value_axes.set(xlabel="h_gap (0 to 2)", ylabel=f"{table.metric} (%)", title="Each stack on each task")
    change_axes.set(
        xlabel="change of h_gap", ylabel=f"change of {table.metric} (points)", title="Relative to the baseline"
    )
    change_axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    change_axes.axvline(0, color="0.8", linewidth=0.8, zorder=0)
    legend_handles = []
    for (task_id, task_label), marker in zip(table.task_labels.items(), cycle(_TASK_MARKERS), strict=False):
        points = {}
        for label, stack in table.stacks_by_label.items():
            row = stack.rows_by_task.get(task_id)
            if row and row.get_values_by_seed("h_gap") and row.get_values_by_seed(table.metric):
                points[label] = np.array([row.compute_mean("h_gap"), row.compute_mean(table.metric)])
        for label, point in points.items():
            value_axes.plot(*point, marker=marker, color=colours[label], alpha=0.85)
            if table.baseline_label in points and label != table.baseline_label:
                change_axes.plot(*point - points[table.baseline_label], marker=marker, color=colours[label])
        legend_handles.append(
            Line2D([], [], marker=marker, linestyle="", color="0.2", label=task_label[:MAX_TITLE_LENGTH])
        )
    figure.legend(handles=legend_handles, loc="outside right center", title="task")
    return _encode_png(figure)


@matplotlib.rc_context(_RC_PARAMS)
def plot_patch_embeddings(embeddings_by_stack: Mapping[str, Mapping[str, NDArray[np.float16]]]) -> bytes:
    """Plot a t-SNE of source and target patches, with a row for each stack and a column for each region.

    The inner mappings go from region ("fg" or "bg") to an array of shape (2 domains, patches, features).
    """
    stack_count = len(embeddings_by_stack)
    figure = Figure((9, 3.6 * stack_count), layout="constrained")
    subplot_rows = figure.subplots(stack_count, len(_REGION_LABELS), squeeze=False)
    for subplots, (title, embeddings_by_region) in zip(subplot_rows, embeddings_by_stack.items(), strict=True):
        for axes, (region, label) in zip(subplots, _REGION_LABELS.items(), strict=True):
            axes.set(xticks=[], yticks=[], title=f"{title}: {label}")
            if region in embeddings_by_region:
                _draw_tsne(axes, embeddings_by_region[region])
    return _encode_png(figure)


@matplotlib.rc_context(_RC_PARAMS)
def plot_precision_recall(
    precisions_by_stack: Mapping[str, Mapping[str, Sequence[float]]], colours: Mapping[str, str]
) -> bytes:
    """Plot a precision-recall chart for each class, with a curve for each stack in its colour.

    The inner mappings go from class name to the precision at evenly spaced recalls from 0 to 1.
    """
    class_names = list(next(iter(precisions_by_stack.values())))[:MAX_PLOTTED_CLASSES]
    row_count = math.ceil(len(class_names) / CLASS_COLUMN_COUNT)
    figure = Figure((11, 2 * row_count + 0.4), layout="constrained")
    for subplot_index, class_name in enumerate(class_names, 1):
        axes = figure.add_subplot(row_count, CLASS_COLUMN_COUNT, subplot_index)
        axes.set(title=class_name[:MAX_TITLE_LENGTH], xlim=(0, 1), ylim=(0, 1.03), xlabel="recall")
        if subplot_index % CLASS_COLUMN_COUNT == 1:
            axes.set_ylabel("precision")
        for title, precisions_by_class in precisions_by_stack.items():
            precisions = precisions_by_class[class_name]
            axes.plot(np.linspace(0, 1, len(precisions)), precisions, label=title, color=colours[title])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return _encode_png(figure)


def _draw_tsne(axes: Axes, embeddings: NDArray[np.float16]) -> None:
    patch_count = embeddings.shape[1]
    if patch_count <= 2:
        return
    vectors = embeddings.reshape(2 * patch_count, -1).astype(np.float32)
    tsne = TSNE(perplexity=min(30, patch_count / 2), max_iter=400, init="random", random_state=0)
    points_by_domain = np.split(tsne.fit_transform(vectors), 2)
    for (domain, colour), points in zip(_DOMAIN_COLOURS.items(), points_by_domain, strict=True):
        axes.scatter(points[:, 0], points[:, 1], s=7, alpha=0.7, label=domain, color=colour)
    axes.legend()


def _encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The font may lack glyphs of a class name.
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
