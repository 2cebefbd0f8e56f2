import json

import pytest

from balgap import BalgapError, api
from balgap.workflows.result_types import GenerationResult, RunResult, SweepRun
from helpers import run_python


def has_declared_keys(result, result_type):
    return result_type.__required_keys__ <= result.keys() <= result_type.__annotations__.keys()


@pytest.fixture(scope="module")
def run_flags(task):
    return {"task": task, "preset": "smoke", "detector": "lda", "progress": False}


@pytest.fixture(scope="module")
def run_directory(run_flags, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    api.run(**run_flags, out=str(directory))
    return directory


def test_import_loads_neither_torch_nor_mlflow():
    code = "import sys, balgap, balgap.cli; print(sorted({'torch', 'mlflow', 'av'} & sys.modules.keys()))"
    assert run_python(code).strip() == "[]"


def test_result_file_has_the_keys_of_run_result(run_directory):
    assert has_declared_keys(json.loads((run_directory / "result.json").read_text()), RunResult)


def test_sweep_accepts_lists_of_choices(run_directory, run_flags):
    runs = api.sweep(**run_flags, bg=["none", "gray"], dry_run=True)["runs"]
    assert [run["stack"] for run in runs] == ["bg=none detector=lda", "bg=gray detector=lda"]
    assert runs[0]["status"] == "recorded"
    assert all(has_declared_keys(run, SweepRun) for run in runs)


def test_generate_returns_what_the_command_prints(balgap, smoke_arguments, task, tmp_path):
    result = api.generate(task=task, preset="smoke", images=2, out=tmp_path, progress=False)
    assert has_declared_keys(result, GenerationResult)
    assert result == balgap.json("generate", *smoke_arguments, "--images", 2, "--out", tmp_path)


def test_predict_and_evaluate_accept_a_loaded_model(run_directory, task, tmp_path):
    expected_map50 = json.loads((run_directory / "result.json").read_text())["map50"]
    model = api.load(run_directory, device="cpu")
    assert api.predict(model, task / "test" / "0.jpg", out=tmp_path, progress=False)["images"] == 1
    assert api.evaluate(model=model, test=task / "test", progress=False)["map50"] == pytest.approx(expected_map50)


def test_leaderboard_returns_what_the_command_prints(balgap, run_directory):
    rows = api.leaderboard()
    assert "lda" in {row["detector"] for row in rows}
    assert rows == balgap.json("leaderboard")


def test_invalid_argument_is_named():
    with pytest.raises(BalgapError, match="repeats=0"):
        api.gap(repeats=0)
