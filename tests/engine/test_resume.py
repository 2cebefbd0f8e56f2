import json
import os
import signal
import subprocess
import sys

import pytest

import step_trace
from helpers import BALGAP_COMMAND, format_set_arguments, get_computed_stages, hash_weights, search_mlflow_runs

pytestmark = pytest.mark.slow


def start_process(*command, **options):
    return subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


def test_killed_run_resumes_from_checkpoints_with_identical_weights(balgap, smoke_arguments, tmp_path, monkeypatch):
    arguments = [
        "run",
        *smoke_arguments,
        "--fg",
        "munit",
        "--bg",
        "gray",
        "--da",
        "swda+meanteacher",
        "--device",
        "cpu",
    ]
    arguments += format_set_arguments("scenes.count=10", "train.steps=4", "train.views=2")
    arguments += format_set_arguments("da.meanteacher.steps=3", "da.meanteacher.presence=0")
    uninterrupted = balgap.json(*arguments, "--out", tmp_path / "uninterrupted")

    monkeypatch.setenv("BALGAP_HOME", str(tmp_path / "home"))
    trace_path = tmp_path / "steps.jsonl"
    # A new process spends most of its time on imports, so only the last interruption is a SIGKILL.
    for kill_stage in ("fit munit:1", "encode scenes:1", "train:1"):
        with pytest.MonkeyPatch.context() as patch:
            step_trace.trace_steps(patch, trace_path, kill_stage, raise_keyboard_interrupt)
            assert balgap.call(*arguments).exit_code == 130
    # The third loop of meanteacher is its second round, whose teacher depends on the first.
    process = start_process(
        sys.executable, "-P", step_trace.__file__, trace_path, "meanteacher:3", *arguments, "--json"
    )
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (-signal.SIGKILL, b""), stderr.decode()
    step_trace.trace_steps(monkeypatch, trace_path)
    resumed = balgap.json(*arguments, "--out", tmp_path / "resumed")

    for stage_name, expected_steps in (
        ("fit munit", [0, 1, 2, 3]),
        ("train", [0, 1, 2, 3]),
        ("meanteacher", [0, 1, 2] * 2),
    ):
        assert step_trace.read_traced_steps(trace_path, stage_name) == expected_steps
    assert get_computed_stages(resumed) & {"fit munit", "encode scenes", "train", "meanteacher"} == {"meanteacher"}
    assert hash_weights(tmp_path / "resumed") == hash_weights(tmp_path / "uninterrupted")
    for key in ("map50", "h_fg", "h_bg"):
        assert resumed[key] == uninterrupted[key]
    assert sorted(run.info.status for run in search_mlflow_runs()) == ["FINISHED", *["KILLED"] * 4]


def test_concurrent_runs_compute_each_stage_once_and_match_a_separate_run(balgap, smoke_arguments, tmp_path):
    arguments = ["run", *smoke_arguments, *format_set_arguments("train.steps=4", "scenes.count=8")]
    balgap(*arguments, "--out", tmp_path / "separate")

    environment = os.environ | {"BALGAP_HOME": str(tmp_path / "home")}
    output_directories = [tmp_path / "first", tmp_path / "second"]
    processes = [
        start_process(*BALGAP_COMMAND, *arguments, "--json", "--out", directory, env=environment)
        for directory in output_directories
    ]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs

    first_stages, second_stages = (get_computed_stages(json.loads(stdout)) for stdout, _ in outputs)
    assert "train" in first_stages | second_stages
    assert not first_stages & second_stages
    for directory in output_directories:
        assert hash_weights(directory) == hash_weights(tmp_path / "separate")
