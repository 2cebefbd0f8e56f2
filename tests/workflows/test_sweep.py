import json
import os
import shutil
import signal
from collections import Counter

import pytest

from balgap.config.request import list_builtin_files
from helpers import format_set_arguments, run_python, write_file
from tracking_helpers import CONSTANT_DETECTOR_ARGUMENTS

PLUGIN_TEMPLATE = """
import os, pathlib
from balgap import PluginSpec, hookimpl

class Darken:
    def __init__(self, options): ...
    def apply(self, image, rng):
        {statement}
        return image // 2

@hookimpl
def balgap_simplifiers():
    return [PluginSpec("bg", "darken", "", __name__ + ":Darken")]
"""


@pytest.fixture
def two_tasks(task, tmp_path):
    first_task = shutil.copytree(task, tmp_path / "first")
    second_task = shutil.copytree(task, tmp_path / "second")
    shutil.rmtree(second_task / "backgrounds")
    for directory in (first_task, second_task):
        write_file(directory / "task.toml", f'name = "{directory.name}"')
    return first_task, second_task


@pytest.mark.slow
def test_sweep_computes_each_stage_once_and_matches_single_runs(balgap, smoke_arguments, tmp_path, monkeypatch):
    single_result = balgap.json("run", *smoke_arguments, "--bg", "gray", "--da", "continue")
    monkeypatch.setenv("BALGAP_HOME", str(tmp_path))
    arguments = ["sweep", *smoke_arguments, "--bg", "none,gray", "--da", "none,continue"]
    planned_stages = balgap.json(*arguments, "--dry-run")["stages"]
    assert sorted(stage["runs"] for stage in planned_stages if stage["name"] in ("cutouts", "train")) == [2, 2, 4]

    result = balgap.json(*arguments)
    assert Counter(stage["key"] for stage in result["stages"]) == {stage["key"]: 1 for stage in planned_stages}
    assert [result["runs"][-1][key] for key in ("map50", "h_bg")] == [single_result["map50"], single_result["h_bg"]]

    repeated_result = balgap.json(*arguments)
    assert {run["status"] for run in repeated_result["runs"]} == {"recorded"}
    assert not repeated_result["stages"]


def test_plugin_crash_prints_its_traceback_and_fails_only_its_run(
    balgap, smoke_arguments, isolated_tracking_store, tmp_path
):
    plugin_path = write_file(tmp_path / "failing.py", PLUGIN_TEMPLATE.format(statement="1 / 0"))
    arguments = [
        "sweep",
        *smoke_arguments,
        "--detector",
        "lda",
        "--plugin",
        plugin_path,
        "--bg",
        "darken,none",
        "--json",
    ]
    reply = balgap.call(*arguments)
    assert reply.exit_code == 1
    assert [run["status"] for run in json.loads(reply.stdout)["runs"]] == ["failed", "finished"]
    assert 'failing.py", line 8, in apply' in reply.stderr


def test_sweep_file_lists_several_tasks(balgap, two_tasks, tmp_path):
    content = 'task = ["first", "second"]\npreset = "smoke"\n[[runs]]\n[[runs]]\ntask = "second"\nbg = "gray"'
    runs = balgap.json("sweep", write_file(tmp_path / "sweep.toml", content), "--dry-run")["runs"]
    expected_runs = [("first", "defaults"), ("second", "defaults"), ("second", "bg=gray")]
    assert [(run["task"], run["stack"]) for run in runs] == expected_runs


def test_sweep_file_rejects_an_empty_task_list(balgap, tmp_path):
    assert "at least one task" in balgap.error("sweep", write_file(tmp_path / "sweep.toml", "task = []"), "--dry-run")


@pytest.mark.parametrize("name", list_builtin_files("sweeps"))
def test_every_run_of_a_bundled_sweep_is_valid(balgap, smoke_arguments, task, name):
    runs = balgap.json("sweep", name, *smoke_arguments, "--real", task / "target", "--dry-run")["runs"]
    assert len(runs) >= 2
    assert not [run for run in runs if run["status"] == "failed"]


@pytest.mark.slow
def test_ray_matches_local_scores_after_a_worker_is_killed(balgap, smoke_arguments, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    marker_path = tmp_path / "kill-worker"
    marker = f"pathlib.Path({str(marker_path)!r})"
    kill_once = f"if {marker}.exists(): {marker}.unlink(); os.kill(os.getpid(), {signal.SIGKILL:d})"
    plugin_path = write_file(tmp_path / "killing.py", PLUGIN_TEMPLATE.format(statement=kill_once))
    arguments = ["sweep", *smoke_arguments, "--plugin", plugin_path, "--bg", "none,darken", "--json"]
    local_result = json.loads(balgap(*arguments))

    marker_path.touch()
    environment = os.environ | {"BALGAP_HOME": str(tmp_path / "home")}
    output = run_python("from balgap.cli import main; main()", *arguments, "--ray", "local", env=environment)
    ray_result = json.loads(output)
    assert not marker_path.exists()
    assert not ray_result["stages"]
    for local_run, ray_run in zip(local_result["runs"], ray_result["runs"], strict=True):
        assert all(ray_run[key] == local_run[key] for key in ("map50", "map", "h_bg"))


@pytest.mark.slow
def test_auto_reports_its_selection_and_ignores_labels(balgap, task, tmp_path):
    unlabelled_directory = tmp_path / "target"
    for image_path in (task / "target").glob("*.jpg"):
        write_file(unlabelled_directory / image_path.name, image_path.read_bytes())
    arguments = ["run", "--seeds", task / "seeds", "--backgrounds", task / "backgrounds", "--preset", "smoke"]
    arguments += ["--bg", "auto", *format_set_arguments("train.steps=80", "paste.cutpaste.stacks=0")]
    unlabelled_result = balgap.json(*arguments, "--target", unlabelled_directory)
    labelled_result = balgap.json(*arguments, "--target", task / "target", "--test", task / "test")
    note_prefix = f"--bg auto chose {unlabelled_result['stack']['bg']}"
    (selection_note,) = [note for note in unlabelled_result["notes"] if note.startswith(note_prefix)]
    assert selection_note in labelled_result["notes"]


def test_varied_option_multiplies_only_the_stacks_that_use_it(balgap, smoke_arguments):
    arguments = ["--bg", "none,gray", "--vary", "bg.gray.strength=0.5,1", "--dry-run"]
    runs = balgap.json("sweep", *smoke_arguments, *arguments)["runs"]
    expected_stacks = ["bg=none", "bg=gray bg.gray.strength=0.5", "bg=gray bg.gray.strength=1"]
    assert [run["stack"] for run in runs] == expected_stacks


def test_sweep_of_several_tasks_prints_the_table_across_tasks(balgap, two_tasks, isolated_tracking_store):
    arguments = ["--task", two_tasks[0], "--task", two_tasks[1], *CONSTANT_DETECTOR_ARGUMENTS]
    labels_path = two_tasks[1] / "test" / "annotations.json"
    labels = json.loads(labels_path.read_bytes())
    write_file(labels_path, labels | {"annotations": labels["annotations"][1:]})
    output = balgap("sweep", *arguments, "--vary", "detector.constant.scores=[0.9],[0.1]")
    header, *rows = output.partition("Across tasks")[2].splitlines()[1:4]
    assert header.split()[:5] == ["stack", "repeats", "first", "second", "mean"]
    assert [row.split()[0] for row in rows] == ["detector.constant.scores=[0.9]", "detector.constant.scores=[0.1]"]
