import pytest

from helpers import create_smoke_plan, format_set_arguments, run_python, search_mlflow_runs, write_file

PRINT_IMPORTED_MODULES = """
import sys
from balgap.cli import main
try:
    main()
except SystemExit as system_exit:
    print("code", system_exit.code, sorted({"torch", "mlflow"} & sys.modules.keys()))
"""


@pytest.mark.parametrize(
    ("arguments", "code"), [("--help", 0), ("plugins list", 0), ("plugins show munit", 0), ("run --fg munet", 2)]
)
def test_help_listing_and_option_errors_import_neither_torch_nor_mlflow(arguments, code):
    assert run_python(PRINT_IMPORTED_MODULES, *arguments.split()).splitlines()[-1] == f"code {code} []"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--fg munet", "Did you mean munit"),
        ("--preset qick", "Did you mean quick"),
        ("--set train.step=3", "Did you mean train.steps"),
        ("--fg munit --set fg.munit.widht=8", "Did you mean fg.munit.width"),
        ("--set train.steps=0", "train.steps: Input should be greater than or equal to 1"),
        ("--set meshes.elevation=[0,120]", "less than or equal to 90"),
        ("--set train.steps", "KEY=VALUE"),
        ("--set fg.munit.width=8", "Add --fg munit"),
        ("--set real.fraction=0.5", "Give --real"),
        ("--detector lda --da swda", "needs a detector that provides"),
        ("--da selftrain+swda", "must come first"),
        ("--paste none --bg gray", "nothing is pasted"),
        ("--device tpu", "'cpu'"),
    ],
)
def test_invalid_request_is_rejected_before_any_stage_runs(balgap, task, isolated_home, arguments, expected_message):
    assert expected_message in balgap.error("run", "--task", task, *arguments.split())
    assert not (isolated_home / "cache").exists()


@pytest.mark.parametrize("arguments", ["--da swda", "--da selftrain", "--bg auto"])
def test_adaptation_without_target_images_is_rejected(balgap, task, arguments):
    assert "--target DIR" in balgap.error("run", "--seeds", task / "seeds", *arguments.split())


def test_precedence_rises_from_defaults_to_preset_to_file_to_flags(balgap, task, tmp_path):
    assert create_smoke_plan(task=task, preset="default").stack.settings.train.batch == 4
    config = write_file(tmp_path / "run.toml", '\ufeffpreset = "smoke"\r\n[set]\r\ntrain = { steps = 3, views = 5 }')
    options = balgap.json("run", "--task", task, "--config", config, *format_set_arguments("train.steps=2"))["options"]
    assert [options[f"train.{name}"] for name in ("batch", "views", "steps")] == [2, 5, 2]


def test_non_finite_loss_stops_the_run_and_marks_it_failed(balgap, smoke_arguments, isolated_tracking_store):
    message = balgap.error(
        "run",
        *smoke_arguments,
        *format_set_arguments("detector.faster-rcnn.optimizer=sgd", "detector.faster-rcnn.rate=1e30"),
    )
    assert "at step" in message
    assert [run.info.status for run in search_mlflow_runs()] == ["FAILED"]
