import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from balgap.reporting.paired_differences import compare_across_tasks
from tracking_helpers import log_run

SCORES = {"none": {"a": 70, "b": 50, "c": 90}, "gray": {"a": 74, "b": 49, "c": 96}}


def log_task_run(bg, task_name, map50, seed=0, params=None):
    """Record a run whose stack ID and data differ from task to task, as those of real runs do."""
    params = {"task": task_name, "data.seeds": f"8@{task_name}"} | (params or {})
    stack_id = f"{hash((bg, *params.values())) % 2**32:08x}"
    return log_run(bg, seed, map50, task_id=task_name, params=params, tags={"stack": stack_id})


@pytest.fixture
def three_tasks(isolated_home):
    for bg, scores in SCORES.items():
        for task_name, score in scores.items():
            log_task_run(bg, task_name, score)


def test_table_has_the_paired_t_interval_over_tasks(balgap, three_tasks):
    best_row, baseline_row = balgap.json("leaderboard", "--across-tasks")
    assert (best_row["stack"], best_row["map50 b"], best_row["mean"]) == ("bg=gray", 49, 73)
    assert (best_row["wins"], best_row["losses"], baseline_row["baseline"]) == (2, 1, True)
    expected_interval = ttest_rel(*(list(SCORES[bg].values()) for bg in ("gray", "none"))).confidence_interval()
    assert (best_row["low"], best_row["high"]) == pytest.approx(expected_interval, abs=1e-3)


def test_stack_that_lacks_a_task_has_no_mean_and_ranks_last(balgap, three_tasks):
    log_task_run("blur", "c", 99)
    last_row = balgap.json("leaderboard", "--across-tasks")[-1]
    assert (last_row["bg"], last_row["difference"], "mean" in last_row) == ("blur", 9, False)


def test_task_flags_select_the_columns(balgap, three_tasks):
    best_row, _ = balgap.json("leaderboard", "--across-tasks", "--task", "a", "--task", "c", "--baseline", "bg=gray")
    assert (best_row["mean"], best_row["baseline"]) == (85, True)


def test_changed_data_is_a_stack_of_its_own(balgap, three_tasks):
    for task_name in "abc":
        log_task_run("none", task_name, 99, params={"data.seeds": f"9@{task_name}"})
    best_row, *other_rows = balgap.json("leaderboard", "--across-tasks")
    assert (best_row["stack"], best_row["wins"], len(other_rows)) == ("bg=none data.seeds=changed", 3, 2)


def test_report_gives_each_stack_one_colour_on_every_task(balgap, three_tasks, tmp_path):
    balgap("report", "--out", tmp_path / "report.html")
    rows = re.findall(r"<tr.*?</tr>", (tmp_path / "report.html").read_text(), re.DOTALL)
    pairs = [("gray" in row, colour) for row in rows for colour in re.findall(r"background: (#\w+)", row)]
    assert len(pairs) == 8
    assert len(set(pairs)) == len({colour for _, colour in pairs}) == 2


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), min_size=1, max_size=6))
def test_swapping_the_baseline_negates_the_comparison(score_pairs):
    first, second = ({str(task): {"0": pair[side]} for task, pair in enumerate(score_pairs)} for side in (0, 1))
    forward, backward = compare_across_tasks(first, second), compare_across_tasks(second, first)
    assert forward.difference.mean == -backward.difference.mean
    assert (forward.win_count, forward.loss_count) == (backward.loss_count, backward.win_count)
