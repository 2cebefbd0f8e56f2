"""Times training and prediction against a checkout of an earlier release, which runs in this Python environment."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.prediction import PredictionBenchmark, list_sample_images
from benchmarks.timing import Timing

CHECKOUT = Path(__file__).parents[1]
SOURCE_DIRECTORY_NAMES = ("platform", "plugins", "registry", "configs")
SCORING_STAGE_NAMES = ("encode test", "predict test", "score")
COMMAND_LINE_PROGRAM = "from balgap.cli import main; main()"
PREDICTION_PROGRAM = """
import sys, time, balgap
from pathlib import Path
model = balgap.load(sys.argv[1], device="cpu")
images = [balgap.read_image(Path(name)) for name in sys.argv[2:]]
model.predict(images[0])
print("ready", flush=True)
for _ in sys.stdin:
    start_time = time.perf_counter()
    for image in images:
        model.predict(image)
    print((time.perf_counter() - start_time) / len(images), flush=True)
"""
"""Prints the seconds per image for each line of input, in calls that every release has."""


@dataclass(frozen=True)
class TrainedModel:
    """The result of a default run on an empty cache."""

    seconds: float
    """The wall-clock time of the run, less that of scoring the test images."""
    map50: float


def create_environment(checkout: Path, home: Path) -> dict[str, str]:
    """Return the environment variables with which Python imports the balgap of `checkout`."""
    python_path = os.pathsep.join(str(checkout.resolve() / name) for name in SOURCE_DIRECTORY_NAMES)
    return os.environ | {"PYTHONPATH": python_path, "BALGAP_HOME": str(home)}


def train_model(checkout: Path, task_directory: Path, work_directory: Path) -> TrainedModel:
    """Run the default stack of `checkout` on the CPU, with its cache and output under the new `work_directory`."""
    output_directory = work_directory / "run"
    arguments = ["run", "--task", task_directory, "--device", "cpu", "--out", output_directory, "--json"]
    command = [sys.executable, "-c", COMMAND_LINE_PROGRAM, *arguments]
    start_time = time.perf_counter()
    result = json.loads(subprocess.check_output(command, env=create_environment(checkout, work_directory / "home")))
    seconds = time.perf_counter() - start_time
    scoring_seconds = sum(stage["seconds"] for stage in result["stages"] if stage["name"] in SCORING_STAGE_NAMES)
    return TrainedModel(seconds - scoring_seconds, result["map50"])


def time_training(release_checkout: Path, task_directory: Path, work_directory: Path) -> Iterator[Timing]:
    """Time the default run of both versions. Each has the `map50` of its model in its name."""
    release = train_model(release_checkout, task_directory, work_directory / "release")
    current = train_model(CHECKOUT, task_directory, work_directory / "current")
    release_name = f"the release, `map50` {release.map50:.1f}"
    yield Timing(f"Seed images to a model, `map50` {current.map50:.1f}", current.seconds, release_name, release.seconds)


def time_prediction(release_checkout: Path, release_model: Path, benchmark: PredictionBenchmark) -> Iterator[Timing]:
    """Yield the rows of `time_fast_model`, with the release's prediction from `release_model` as another baseline."""
    command = [sys.executable, "-c", PREDICTION_PROGRAM, release_model, *list_sample_images(benchmark.task_directory)]
    environment = create_environment(release_checkout, benchmark.work_directory / "home")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        if not process.stdout.readline():
            raise RuntimeError(f"The release could not predict with {release_model}.")

        def time_release() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield from benchmark.time_fast_model({"the release": time_release})
