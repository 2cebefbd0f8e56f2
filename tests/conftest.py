import io
import json
import os
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest
from hypothesis import settings

from balgap.cli import main
from balgap.datasets.synthetic.demo import write_demo
from helpers import format_set_arguments

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One cache and one MLflow store for the whole suite, so that tests share cached stages."""
    directory = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BALGAP_HOME", str(directory))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield directory


@pytest.fixture
def isolated_home(home, tmp_path, monkeypatch):
    """A BALGAP_HOME for one test. The directory does not exist yet."""
    monkeypatch.setenv("BALGAP_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def isolated_tracking_store(isolated_home, home):
    """An empty MLflow store beside the shared cache."""
    (home / "cache").mkdir(exist_ok=True)
    isolated_home.mkdir()
    (isolated_home / "cache").symlink_to(home / "cache")


@pytest.fixture
def set_torch_threads():
    """`torch.set_num_threads`, whose effect ends with the test."""
    import torch

    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


class CliRunner:
    """The real command line, in this process, so that torch is imported once."""

    def call(self, *arguments):
        """Run a command, and return its exit code and output."""
        stdout, stderr = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(stdout), redirect_stderr(stderr):
            patch.setattr(sys, "argv", ["balgap", *map(str, arguments)])
            with pytest.raises(SystemExit) as exit_info:
                main()
        return CommandResult(exit_info.value.code or 0, stdout.getvalue(), stderr.getvalue())

    def __call__(self, *arguments):
        """Run a command that must succeed, and return its standard output."""
        result = self.call(*arguments)
        assert result.exit_code == 0, result.stdout + result.stderr
        return result.stdout

    def json(self, *arguments):
        """Run a command with --json, and return its parsed output."""
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        """Run a command that must exit with 2, and return its standard error."""
        result = self.call(*arguments)
        assert result.exit_code == 2, result.stdout + result.stderr
        return result.stderr


@pytest.fixture(scope="session")
def balgap(home):
    return CliRunner()


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """A small copy of the demo. Tests that change it copy it first."""
    directory = tmp_path_factory.mktemp("tasks") / "small"
    write_demo(directory, {"backgrounds": 8, "style": 6, "target": 8, "test": 8}, 2)
    return directory


@pytest.fixture(scope="session")
def smoke_arguments(task):
    """Command-line arguments for the small task at the smoke preset."""
    return ["--task", task, "--preset", "smoke"]


@pytest.fixture(scope="session")
def trained_run_directory(balgap, smoke_arguments, tmp_path_factory):
    """The --out directory of a run that trains long enough to detect the objects."""
    output_directory = tmp_path_factory.mktemp("trained")
    options = format_set_arguments("train.steps=220", "scenes.count=80", "detector.faster-rcnn.sides=[140,196]")
    balgap("run", *smoke_arguments, *options, "--out", output_directory)
    return output_directory


@pytest.fixture(scope="session")
def browser():
    """A headless Chromium."""
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
