"""`python -m benchmarks MODEL`: prints a table of timings. It needs an otherwise idle machine."""

import argparse
import io
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image as PillowImage

import balgap
from balgap.config.request import Request
from balgap.config.settings import Gap
from balgap.datasets.synthetic.demo import write_demo
from balgap.engine.cache import StageRecord
from balgap.engine.context import StageContext
from balgap.metrics.h_divergence import compute_h_divergence
from balgap.metrics.patch_sampling import sample_patches
from balgap.workflows.session import Session
from benchmarks.baselines import compute_reference_h_divergence
from benchmarks.prediction import PredictionBenchmark
from benchmarks.release import time_prediction, time_training
from benchmarks.timing import Timing, time_call, time_command

TEST_IMAGE_COUNT = 20
DEFAULT_GROUPS = ("fast", "mmdet", "post", "post-onnx", "start", "interfaces", "generate", "gap", "commands")
RELEASE_GROUPS = ("release", "training")


def time_generation(task_directory: Path) -> Iterator[Timing]:
    """Time each additional image of `balgap generate`, with the layouts of Cut, Paste and Learn."""
    output_directory = task_directory.parent / "scenes"
    arguments = ["generate", "--task", task_directory, "--preset", "paper", "--format", "yolo"]
    blend_arguments = {"alpha blends": ["--set", 'paste.cutpaste.blends=["none","gaussian","box"]'], "five blends": []}
    for name, blends in blend_arguments.items():
        time_generate = partial(time_command, *arguments, *blends, "--out", output_directory, "--images")
        time_generate(5)  # caches the cutouts and backgrounds
        short_run_seconds = time_generate(30)
        seconds_per_image = (time_generate(630) - short_run_seconds) / 600

        image = PillowImage.open(next(output_directory.rglob("*.jpg"))).copy()
        jpeg_seconds = time_call(lambda image=image: image.save(io.BytesIO(), "jpeg", quality=95, subsampling=0), 51)
        yield Timing(f"`generate`, {name}, each 640x480", seconds_per_image, "its JPEG encoding alone", jpeg_seconds)


def format_mean_and_std(values: list[float]) -> str:
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"


def time_h_divergence(task_directory: Path) -> Iterator[Timing]:
    """Time the H-divergence between plain and quantized backgrounds, over seven random seeds."""
    session = Session()
    domains = []
    for simplifier, random_seed in (("none", 4), ("quantize", 8)):
        stage = session.plan(Request(task=task_directory, preset="quick", bg=simplifier, seed=random_seed)).scenes
        scenes = session.execute([stage], "cpu").read(stage)
        domains.append(sample_patches(scenes, ["bg"], 5000, np.random.default_rng(0))["bg"])
    values, reference_values = [], []

    def compute_value() -> None:
        context = StageContext(task_directory, StageRecord(name=""), seed=len(values))
        values.append(compute_h_divergence(*domains, Gap().epochs, context).value)

    def compute_reference_value() -> None:
        reference_values.append(compute_reference_h_divergence(*domains, len(reference_values)))

    seconds = time_call(compute_value, 7)
    reference_seconds = time_call(compute_reference_value, 7)
    reference_name = f"the reference: {format_mean_and_std(reference_values)}"
    yield Timing(f"H-divergence: {format_mean_and_std(values)}", seconds, reference_name, reference_seconds)


def log_run_copies(run_count: int) -> None:
    """Add `run_count` copies of the latest run to the MLflow store, as stacks of four random seeds each."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(f"sqlite:///{os.environ['BALGAP_HOME']}/mlflow.db")
    experiment_id = client.get_experiment_by_name("balgap").experiment_id
    template = client.search_runs([experiment_id], max_results=1)[0].data
    tags = {key: value for key, value in template.tags.items() if "mlflow" not in key}
    for run_index in range(run_count):
        stack_index, random_seed = divmod(run_index, 4)
        run_id = client.create_run(experiment_id, tags=tags | {"balgap.stack": str(stack_index)}).info.run_id
        params = template.params | {"seed": str(random_seed), "fg": f"fg{stack_index}"}
        metrics = [Metric("map50", run_index % 97, 0, 0), Metric("seconds", 1, 0, 0)]
        client.log_batch(run_id, metrics, [Param(key, value) for key, value in params.items()])
        client.set_terminated(run_id)


def time_commands(task_directory: Path) -> Iterator[Timing]:
    """Time the remaining commands at the smoke preset."""
    work_directory = task_directory.parent
    smoke_arguments = ["--task", task_directory, "--preset", "smoke"]
    for arguments in (["--help"], ["plugins", "list"], ["cache", "info"]):
        yield Timing(f"`{' '.join(arguments)}`", time_command(*arguments))
    yield Timing("`run --preset smoke`", time_command("run", *smoke_arguments, "--out", work_directory / "run"))
    yield Timing("`run`, all from the cache", time_command("run", *smoke_arguments))
    seconds = time_call(partial(balgap.run, task=task_directory, preset="smoke", progress=False), 3)
    yield Timing("`balgap.run`, all from the cache", seconds)
    yield Timing("`sweep`, smoke, two more runs", time_command("sweep", *smoke_arguments, "--bg", "gray,blur"))
    yield Timing("`gap`, smoke", time_command("gap", *smoke_arguments))
    yield Timing("`masks`, 10 given", time_command("masks", *smoke_arguments, "--out", work_directory / "masks"))
    detections_path = work_directory / "run" / "detections.json"
    seconds = time_command("evaluate", "--test", task_directory / "test", "--detections", detections_path)
    yield Timing(f"`evaluate`, {TEST_IMAGE_COUNT} images", seconds)
    yield Timing("`report`, 3 stacks", time_command("report", "--out", work_directory / "report.html"))
    yield Timing("`leaderboard`, 4 runs", time_command("leaderboard"))
    log_run_copies(1000)
    yield Timing("`leaderboard`, 1,000 runs", time_command("leaderboard"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="The --out directory of a run with the default stack.")
    parser.add_argument("--task", type=Path, help="The model's task directory. Default: a synthetic task.")
    parser.add_argument("--release", type=Path, help="A checkout of an earlier release, for `release` and `training`.")
    parser.add_argument("--release-model", type=Path, help="That release's model of the task, for `release`.")
    parser.add_argument("--exports", type=Path, help="A directory in which the model's ONNX files are kept for reuse.")
    parser.add_argument(
        "--only", choices=DEFAULT_GROUPS + RELEASE_GROUPS, action="append", help="A group of rows. Repeatable."
    )
    arguments = parser.parse_args()
    arguments.only = arguments.only or DEFAULT_GROUPS
    if "release" in arguments.only and not (arguments.release and arguments.release_model and arguments.task):
        parser.error("The group `release` needs --release, --release-model and --task.")
    if "training" in arguments.only and not (arguments.release and arguments.task):
        parser.error("The group `training` needs --release and --task.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        os.environ["BALGAP_HOME"] = str(work_directory / "home")
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        synthetic_task = work_directory / "task"
        write_demo(synthetic_task, {"backgrounds": 200, "test": TEST_IMAGE_COUNT}, 2)
        task_directory = arguments.task or synthetic_task
        prediction = PredictionBenchmark(
            arguments.model, task_directory, work_directory, arguments.exports or work_directory
        )
        groups = {
            "fast": partial(prediction.time_fast_model, {}),
            "mmdet": prediction.time_against_mmdet,
            "post": prediction.time_postprocessed_model,
            "post-onnx": prediction.time_postprocessed_exports,
            "start": prediction.time_start,
            "interfaces": prediction.time_interfaces,
            "release": partial(time_prediction, arguments.release, arguments.release_model, prediction),
            "training": partial(time_training, arguments.release, task_directory, work_directory),
            "generate": partial(time_generation, synthetic_task),
            "gap": partial(time_h_divergence, synthetic_task),
            "commands": partial(time_commands, synthetic_task),
        }
        print("| balgap | Seconds | Baseline | Seconds | Baseline / balgap |\n|---|---|---|---|---|")
        for name in arguments.only:
            for timing in groups[name]():
                print(timing.format_row(), flush=True)


if __name__ == "__main__":
    main()
