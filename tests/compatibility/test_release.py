"""What the release stored, and the plugins that were written for it, must work with the current code."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from balgap.testing import check_plugin
from compatibility import release_driver as driver
from helpers import ROOT, format_set_arguments, install_plugin_package, write_file

pytestmark = pytest.mark.slow

RELEASE_COMMIT = "c04afc43960895d57aa115631b7072978365096a"


def run_process(*command, **options):
    process = subprocess.run([*map(str, command)], capture_output=True, **options)
    assert process.returncode == 0, process.stderr.decode(errors="replace")[-4000:]
    return process.stdout


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The directory that the release wrote. Its home was `home/`, and is kept unmodified as `home-backup/`."""
    release_directory = tmp_path_factory.mktemp("release")
    requirement = f"balgap @ git+{ROOT.as_uri()}@{RELEASE_COMMIT}"
    install_options = ["--no-deps", "--python", sys.executable, "--target", release_directory]
    run_process(sys.executable, "-m", "uv", "pip", "install", *install_options, requirement)

    directory = tmp_path_factory.mktemp("workspace")
    environment = os.environ | {"PYTHONPATH": str(release_directory), "BALGAP_HOME": str(directory / "home")}
    run_process(sys.executable, "-P", driver.__file__, release_directory, directory, env=environment, cwd=directory)
    (directory / "home").rename(directory / "home-backup")
    return directory


@pytest.fixture(scope="module")
def expected(workspace):
    return json.loads((workspace / "expected.json").read_bytes())


def link_weights_or_copy(source, destination):
    """Hard-link the weights, which are large and never modified in place."""
    if source.endswith(".safetensors"):
        os.link(source, destination)
    else:
        shutil.copy2(source, destination)


@contextmanager
def restore_home(workspace, name):
    """Copy the release's home to `workspace / name` and set BALGAP_HOME to it.

    Use each name once, since MLflow keeps its connections to a database path open.
    """
    directory = workspace / name
    shutil.copytree(workspace / "home-backup", directory, copy_function=link_weights_or_copy)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("BALGAP_HOME", str(directory))
        try:
            yield
        finally:
            shutil.rmtree(directory)
    assert not (workspace / "home").exists(), "a command wrote to the path from which the home was moved"


def assert_same_detections(actual, expected):
    assert (actual["classes"], actual["threshold"]) == (expected["classes"], expected["threshold"])
    assert len(actual["rows"]) == len(expected["rows"]) > 0
    # Detections with nearly equal scores may swap their order.
    differences = np.abs(np.array(expected["rows"])[:, None] - np.array(actual["rows"]))
    is_match = (differences <= [0.05, 0.05, 0.05, 0.05, 1e-4, 0]).all(axis=2)
    assert is_match.any(axis=0).all() and is_match.any(axis=1).all()


@pytest.mark.parametrize("run_name", driver.RUNS)
def test_model_directory_gives_same_detections(workspace, expected, run_name):
    actual = driver.read_detections(workspace / run_name, workspace)
    assert_same_detections(actual, expected["detections"][run_name])


@pytest.mark.parametrize("gan", driver.GANS)
def test_stored_gan_gives_same_images(workspace, gan, tmp_path):
    expected_images = np.load(workspace / f"{gan}.npy")
    actual_images = driver.read_gan_outputs(gan, workspace, tmp_path / "scenes")
    assert actual_images.shape == expected_images.shape == (4, 140, 140, 3)
    assert np.abs(actual_images.astype(int) - expected_images).mean() < 0.1


def count_decimals(text):
    return Counter(re.findall(r"\d+\.\d+", text))


class TestReleaseHome:
    @pytest.fixture(scope="class", autouse=True, params=["home", "moved home"])
    @classmethod
    def release_home(cls, request, workspace):
        with restore_home(workspace, request.param):
            yield

    def test_run_id_and_model_name_give_same_detections(self, workspace, expected):
        for reference in (expected["run_ids"]["lda"], driver.MODEL_NAME):
            assert_same_detections(driver.read_detections(reference, workspace), expected["detections"]["lda"])

    def test_model_list_has_same_versions(self, balgap, expected):
        (actual_row,) = balgap.json("models", "list")
        (expected_row,) = expected["models"]
        assert {key: actual_row[key] for key in expected_row} == expected_row

    def test_leaderboard_has_same_rows(self, expected):
        actual_rows = driver.read_leaderboard()
        assert len(actual_rows) == len(driver.RUNS)
        assert any(row["map50"] > 0 and "low" in row for row in expected["leaderboard"])
        for actual_row, expected_row in zip(actual_rows, expected["leaderboard"], strict=True):
            data_keys = expected_row.keys() - {"details", "saw"}  # these two are prose
            assert {key: actual_row[key] for key in data_keys} == {key: expected_row[key] for key in data_keys}
            assert bool(actual_row["saw"]) == bool(expected_row["saw"])

    def test_report_has_same_data(self, expected, tmp_path):
        actual_report = driver.read_report(tmp_path / "report.html")
        expected_report = expected["report"]
        assert not count_decimals(expected_report["text"]) - count_decimals(actual_report["text"])
        names = [*driver.RUNS, *expected["detections"]["lda"]["classes"]]
        assert [name for name in names if name not in actual_report["text"]] == []
        assert expected_report["visualizations"]
        assert len(set(expected_report["visualizations"]) - set(actual_report["visualizations"])) == 0
        assert actual_report["chart_count"] >= expected_report["chart_count"] > 0


def test_new_run_in_moved_home_has_same_task_id(balgap, workspace, expected):
    with restore_home(workspace, "extended home"):
        balgap("run", *driver.get_task_arguments(workspace), "--detector", "lda", "--bg", "white")
        rows = balgap.json("leaderboard")
    assert len(rows) == len(driver.RUNS) + 1
    assert {row["task_id"] for row in rows} == {expected["leaderboard"][0]["task_id"]}


def test_tutorial_plugin_runs_unchanged(balgap, smoke_arguments, tmp_path):
    tutorial = run_process("git", "show", f"{RELEASE_COMMIT}:docs/plugins.md", cwd=ROOT).decode()
    source = re.search(r"```python\n(# poster\.py\n.*?)```", tutorial, re.DOTALL)[1]
    plugin_path = write_file(tmp_path / "poster.py", source)
    balgap("plugins", "check", "poster", "--plugin", plugin_path)
    arguments = [
        "--plugin",
        plugin_path,
        "--bg",
        "poster",
        "--detector",
        "lda",
        *format_set_arguments("bg.poster.levels=3"),
    ]
    result = balgap.json("run", *smoke_arguments, *arguments)
    assert (result["stack"]["bg"], result["options"]["bg.poster.levels"]) == ("poster", 3)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("fda", "--fg fda"), ("dafaster", "--da dafaster"), ("torchvision", "--detector torchvision --da swda+selftrain")],
)
def test_example_package_runs_unchanged(balgap, smoke_arguments, name, arguments, tmp_path, monkeypatch):
    archive = run_process("git", "archive", RELEASE_COMMIT, "examples", cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
        tar_file.extractall(tmp_path)
    install_plugin_package(tmp_path / "examples" / f"balgap-{name}", tmp_path, monkeypatch)
    check_plugin(name)
    result = balgap.json(
        "run", *smoke_arguments, *arguments.split(), *format_set_arguments("train.steps=3", "scenes.count=8")
    )
    assert name in result["stack"].values()
    assert sys.modules[f"balgap_{name}"].__file__.startswith(str(tmp_path))
