import csv
import io
import json

import pytest
from scipy.stats import ttest_rel

from tracking_helpers import log_run


def test_difference_has_the_paired_t_interval(balgap, isolated_home):
    baseline_scores, gray_scores = [70, 74, 71], [73, 75, 76]
    for seed in range(3):
        log_run("none", seed, baseline_scores[seed])
        log_run("gray", seed, gray_scores[seed])
    best_row, baseline_row = balgap.json("leaderboard")
    assert (best_row["bg"], best_row["seeds"], baseline_row["baseline"]) == ("gray", 3, True)
    expected_interval = ttest_rel(gray_scores, baseline_scores).confidence_interval()
    assert (best_row["low"], best_row["high"]) == pytest.approx(expected_interval, abs=1e-3)
    assert "+3.0 [-2.0, +8.0]" in balgap("leaderboard", "--format", "markdown")


def test_repeated_seed_counts_only_its_latest_run(balgap, isolated_home):
    log_run(map50=5)
    log_run(map50=73)
    (row,) = balgap.json("leaderboard")
    assert (row["seeds"], row["map50"]) == (1, 73)


def test_each_task_has_its_own_baseline(balgap, isolated_home):
    log_run("none", task_id="a")
    log_run("blur", task_id="b")
    assert [(row["task_id"], row["baseline"]) for row in balgap.json("leaderboard")] == [("a", True), ("b", True)]


def test_row_lists_each_value_that_differs_between_seeds(balgap, isolated_home):
    log_run("none", params={"fg.chosen": "none"})
    for seed, plugin_name in enumerate(["none", "relight"]):
        log_run("auto", seed, params={"fg.chosen": plugin_name})
    assert "fg.chosen=none/relight" in balgap("leaderboard", "--format", "markdown")


def test_csv_escapes_names_that_resemble_formulas(balgap, isolated_home):
    names = ["=1+1", "@SUM(A1)", " -2+3"]
    for index, name in enumerate(names):
        log_run(f"bg{index}", name=name)
    rows = csv.DictReader(io.StringIO(balgap("leaderboard", "--format", "csv")))
    assert [row["name"] for row in rows] == ["'" + name for name in names]


def test_shared_outputs_omit_the_directories_of_stored_paths(balgap, isolated_home, tmp_path):
    stored_values = [
        "null",
        "/home/private/posix.pth",
        r"C:\Users\private\drive.pth",
        r"\\private\share\network.pth",
        json.dumps(["/home/private/first.pth", r"D:\private\second.pth"]),
    ]
    for index, value in enumerate(stored_values):
        log_run(f"bg{index}", params={"detector.lda.statistics": value})
    balgap("report", "--out", tmp_path / "report.html")
    outputs = [balgap("leaderboard", "--format", format_name) for format_name in ("csv", "markdown")]
    for text in (*outputs, balgap("leaderboard", "--json"), (tmp_path / "report.html").read_text()):
        assert "private" not in text
        assert all(f"{stem}.pth" in text for stem in ("posix", "drive", "network", "first", "second"))


def test_run_without_a_test_set_tag_shares_the_table_of_its_task(balgap, isolated_home):
    log_run("none", task_id="a")
    log_run("gray", task_id="b", tags={"test": "shared"})
    log_run("blur", task_id="a", tags={"test": "shared"})
    log_run("vary", task_id="c")
    table_ids = {row["bg"]: row["task_id"] for row in balgap.json("leaderboard")}
    assert table_ids == {"none": "a", "gray": "a", "blur": "a", "vary": "c"}


def test_row_lists_its_runs_and_marks_the_smoke_preset(balgap, isolated_home):
    run_ids = [log_run(seed=seed, params={"preset": "smoke"}) for seed in range(2)]
    assert balgap.json("leaderboard")[0]["runs"] == " ".join(run_ids)
    table = balgap("leaderboard")
    assert all(text in table for text in (run_ids[1][:8], "repeats", "smoke test", "map50 (%)"))


def test_stacks_that_differ_only_in_code_are_numbered_oldest_first(balgap, isolated_home):
    log_run("gray", tags={"stack": "before"})
    log_run("blur")
    log_run("gray", seed=1, tags={"stack": "after"})
    details = {row["stack"]: row["details"] for row in balgap.json("leaderboard")}
    assert details == {"before": "revision=1", "blur": "", "after": "revision=2"}
