"""Builds MLflow runs without training, and starts `balgap ui`."""

import subprocess
import sys
from contextlib import contextmanager

from balgap.tracking.run_writer import start_run
from balgap.tracking.store import TrackingStore
from helpers import PLUGIN_FILES, format_set_arguments

DEFAULT_PARAMS = dict.fromkeys(("mask", "fg", "bg", "paste", "detector", "da"), "none") | {"preset": "quick"}
CONSTANT_DETECTOR_ARGUMENTS = [
    *("--preset", "smoke", "--plugin", PLUGIN_FILES / "constant_detector.py", "--detector", "constant"),
    *format_set_arguments("detector.constant.boxes=[[10,10,70,60]]", "scenes.count=5", "gap.patches=200"),
]
"""A run without training. It also needs the option `detector.constant.scores`."""


def log_run(bg="none", seed=0, map50=50, *, task_id="a", name="", params=None, tags=None, metrics=None, artifacts=None):
    """Record a finished run whose stack ID is `bg`, and return its run ID. `tags` have no "balgap." prefix."""
    empty_tags = dict.fromkeys(("saw", "run", "transductive", "synthetic"), "")
    tags = empty_tags | {"format": "1", "task": task_id, "stack": bg, "name": name} | (tags or {})
    with start_run(TrackingStore.open(), name or f"{bg}-{seed}") as writer:
        writer.log_params(DEFAULT_PARAMS | {"bg": bg, "seed": seed, "task": "shop"} | (params or {}))
        writer.set_tags({f"balgap.{key}": value for key, value in tags.items()})
        writer.log_metrics({"map50": map50, "h_fg": 1, "h_bg": 1.25, "h_gap": 0.25} | (metrics or {}))
        if artifacts:
            writer.log_artifacts(artifacts)
    return writer.id


@contextmanager
def start_ui(working_directory=None):
    """Run `balgap ui` as its console script does, without the working directory on `sys.path`, and yield its URL."""
    command = [sys.executable, "-P", "-c", "from balgap.cli import main; main()", "ui", "--no-browser"]
    with subprocess.Popen(command, cwd=working_directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip().rpartition(" ")[2]
        finally:
            process.terminate()
