"""Scores stacks and saved models on several tasks, with paired differences and a breakdown of the errors.

    python -m benchmarks.accuracy data/lmo data/shelf --out scores --flags "--backgrounds data/rooms" \\
        --stack "plain=--post none" --stack "adapted=--post none --da selftrain"
    python -m benchmarks.accuracy data/lmo data/shelf --out scores --models "fast=models --fast" --models full=models

The first candidate is the baseline. Detections are kept in `--out`, so a second call only scores them.
"""

import json
import shlex
import shutil
import statistics
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import balgap
from balgap.cli import app as balgap_app
from balgap.cli.display import print_table
from balgap.config.settings import Score
from balgap.datasets.annotations import MatchedLabels, match_labels, read_labels
from balgap.datasets.coco_results import DETECTIONS_FILE_NAME, read_coco_results, serialize_detections
from balgap.metrics.scores import score_detections
from balgap.reporting.score_matrix import ScoreMatrix
from balgap.storage.digests import compute_path_digest
from balgap.workflows.detections_file import DetectionsWriter
from balgap_registry.plugin_registry import PluginRegistry
from benchmarks.error_breakdown import CORRECT, ERROR_TYPES, ErrorBreakdown

METRICS = ("map50", "map", "precision", "recall")
RECORD_FILE_NAME = "candidate.json"
LABELS_FILE_NAME = "annotations.json"

type Split = Literal["target", "target-all", "test"]
type Results = dict[str, dict[str, dict[str, dict[str, Any]]]]
"""The result of `score_candidate`, by candidate name, task name and random seed."""


@dataclass(frozen=True)
class TaskSplit:
    """The labelled images of a task that are scored, and the unlabelled ones on which a stack may adapt."""

    task_directory: Path
    scored_directory: Path
    adaptation_directory: Path


@dataclass(frozen=True)
class Candidate:
    """A stack, as flags of `balgap run`, or a directory with a saved model for each task."""

    name: str
    flags: tuple[str, ...]
    model_root: Path | None = None

    def describe_inputs(self, split: TaskSplit) -> list[str]:
        """Return the values on which the detections depend, other than the code."""
        directories = [split.scored_directory]
        if self.model_root:
            directories.append(self.model_root / split.task_directory.name)
        return [*self.flags, *map(compute_path_digest, directories)]

    def detect_objects(self, split: TaskSplit, random_seed: int, directory: Path) -> dict[str, Any]:
        """Write `directory/detections.json`, and return the model's `classes` and `threshold`."""
        if self.model_root:
            return self._apply_model(self.model_root / split.task_directory.name, split, directory)
        arguments = ["run", *self.flags, "--task", split.task_directory, "--seed", random_seed, "--name", self.name]
        arguments += ["--test", split.scored_directory, "--out", directory / "run"]
        if split.adaptation_directory.exists():
            arguments += ["--target", split.adaptation_directory]
        with redirect_stdout(sys.stderr):
            balgap_app(list(map(str, arguments)), standalone_mode=False)
        shutil.copy(directory / "run" / DETECTIONS_FILE_NAME, directory)
        metadata = json.loads((directory / "run" / "model" / "model.json").read_bytes())
        return {key: metadata[key] for key in ("classes", "threshold")}

    def _apply_model(self, model_directory: Path, split: TaskSplit, directory: Path) -> dict[str, Any]:
        from balgap.models.model import load_model

        if (model_directory / "model").is_dir():
            model_directory /= "model"
        model = load_model(model_directory, fast="--fast" in self.flags)
        labels = read_split_labels(split, list(model.classes))
        with DetectionsWriter(directory / DETECTIONS_FILE_NAME, model.classes) as writer:
            for sample in labels.samples:
                detections = model.predict(sample.image_file.path, threshold=0)
                entries = serialize_detections(detections, sample.id, sample.name, labels.class_ids, model.classes)
                writer.write_entries(entries)
        return {"classes": model.classes, "threshold": model.threshold}


def read_split_labels(split: TaskSplit, classes: list[str]) -> MatchedLabels:
    """Return the annotations of the scored images, labelled by `classes`."""
    dataset = read_labels(split.scored_directory, PluginRegistry.discover())
    return match_labels(dataset, split.scored_directory, classes, {})


def create_split(task_directory: Path, split: Split, image_stride: int, directory: Path) -> TaskSplit:
    """Return the split of a task. Subsets are copied to `directory`, and need COCO labels in `annotations.json`.

    `target` scores every second target image, and leaves the others for adaptation.
    """
    target_directory = task_directory / "target"
    source_directory = task_directory / "test" if split == "test" else target_directory
    if split == "test" and image_stride == 1:
        return TaskSplit(task_directory, source_directory, target_directory)
    if not (source_directory / LABELS_FILE_NAME).exists():
        raise balgap.BalgapError(f"{source_directory} has no {LABELS_FILE_NAME}. Omit the task, or use --split test.")
    dataset = json.loads((source_directory / LABELS_FILE_NAME).read_bytes())
    images = sorted(dataset["images"], key=lambda image: image["file_name"])
    scored_images = (images[1::2] if split == "target" else images)[::image_stride]
    adaptation_images = images[::2] if split == "target" else []
    for name, subset in (("scored", scored_images), ("adaptation", adaptation_images)):
        for image in subset:
            destination = directory / name / image["file_name"]
            destination.parent.mkdir(parents=True, exist_ok=True)
            if not destination.exists():
                shutil.copyfile(source_directory / image["file_name"], destination)
    image_ids = {image["id"] for image in scored_images}
    annotations = [annotation for annotation in dataset["annotations"] if annotation["image_id"] in image_ids]
    subset_text = json.dumps(dataset | {"images": scored_images, "annotations": annotations})
    (directory / "scored" / LABELS_FILE_NAME).write_text(subset_text)
    adaptation_directory = directory / "adaptation" if split == "target" else target_directory
    return TaskSplit(task_directory, directory / "scored", adaptation_directory)


def score_candidate(
    candidate: Candidate, split: TaskSplit, random_seed: int, directory: Path, *, overwrite: bool
) -> dict[str, Any]:
    """Return the scores and the errors of the detections in `directory`, after computing them if they are stale."""
    record_path = directory / RECORD_FILE_NAME
    record = json.loads(record_path.read_bytes()) if record_path.exists() else {}
    inputs = candidate.describe_inputs(split)
    if overwrite or record.get("inputs") != inputs:
        print(f"Detecting with {candidate.name} on {split.task_directory.name}.", file=sys.stderr)
        directory.mkdir(parents=True, exist_ok=True)
        record_path.unlink(missing_ok=True)
        record = candidate.detect_objects(split, random_seed, directory) | {"inputs": inputs}
        record_path.write_text(json.dumps(record))

    labels = read_split_labels(split, record["classes"])
    detections, _ = read_coco_results(directory / DETECTIONS_FILE_NAME, labels)
    scores = score_detections(labels.samples, detections, labels.classes, Score(), record["threshold"])
    errors = ErrorBreakdown(labels.samples, detections)
    return {
        **scores,
        "threshold": record["threshold"],
        "counts": errors.count_outcomes(record["threshold"]),
        "gains": errors.compute_gains(),
    }


def print_results(results: Results, task_names: list[str]) -> None:
    """Print a table of candidates by tasks for each metric, and then the errors."""
    for metric in METRICS:
        matrix = ScoreMatrix(task_names, _select_values(results, metric), next(iter(results)))
        print()
        print_table([f"{metric} (%)", *matrix.header], [[name, *matrix.format_row(name)] for name in results])

    rows = []
    for name, results_by_task in results.items():
        for task_name, results_by_seed in results_by_task.items():
            runs = list(results_by_seed.values())
            counts = sum((Counter(run["counts"]) for run in runs), Counter[str]())
            gains = {kind: statistics.fmean(run["gains"][kind] for run in runs) for kind in ERROR_TYPES}
            error_cells = [f"{counts[kind]} ({gains[kind]:+.1f})" for kind in ERROR_TYPES]
            rows.append([name, task_name, f"{runs[0]['threshold']:.2f}", counts[CORRECT], *error_cells])
    print("\nErrors at the model's threshold (and the points of AP50 that correcting them at all scores would add)")
    print_table(["candidate", "task", "threshold", CORRECT, *ERROR_TYPES], rows)


def _select_values(results: Results, metric: str) -> dict[str, dict[str, dict[str, float]]]:
    return {
        name: {
            task_name: {seed: run[metric] for seed, run in results_by_seed.items() if metric in run}
            for task_name, results_by_seed in results_by_task.items()
        }
        for name, results_by_task in results.items()
    }


def _parse_candidates(models: list[str], stacks: list[str], shared_flags: str) -> list[Candidate]:
    candidates = []
    for text in models:
        name, _, definition = text.partition("=")
        model_root, *flags = shlex.split(definition or name)
        if flags not in ([], ["--fast"]):
            raise typer.BadParameter(f"--models {text!r}: expected NAME=DIRECTORY, optionally followed by --fast.")
        if not definition:
            name = "".join([Path(model_root).name, *flags])
        candidates.append(Candidate(name, tuple(flags), Path(model_root)))
    for text in stacks:
        name, _, definition = text.partition("=")
        candidates.append(Candidate(name, tuple(shlex.split(f"{shared_flags} {definition}"))))
    names = [candidate.name for candidate in candidates]
    if not names or len(set(names)) < len(names):
        raise typer.BadParameter(f"Expected at least one --models or --stack, with distinct names; received {names}.")
    return candidates


def main(
    tasks: Annotated[list[Path], typer.Argument(help="Task directories with distinct names.")],
    out: Annotated[Path, typer.Option(help="The directory that keeps the detections and results.json.")],
    models: Annotated[list[str] | None, typer.Option(help="[NAME=]DIRECTORY [--fast], with a model per task.")] = None,
    stack: Annotated[list[str] | None, typer.Option(help="NAME=FLAGS of `balgap run`. Repeatable.")] = None,
    flags: Annotated[str, typer.Option(help="Flags of `balgap run` for every stack.")] = "",
    split: Annotated[
        Literal["target", "target-all", "test"],
        typer.Option(help="target: the half that no stack sees. target-all: only for models that did not adapt."),
    ] = "target",
    every: Annotated[int, typer.Option(min=1, help="Score only one image in this many.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, help="The number of random seeds of each stack.")] = 1,
    overwrite: Annotated[list[str] | None, typer.Option(help="Detect again with this candidate.")] = None,
) -> None:
    """Score stacks and saved models. The first --models, or else the first --stack, is the baseline."""
    candidates = _parse_candidates(models or [], stack or [], flags)
    if stack and split == "target-all":
        raise typer.BadParameter("With --split target-all, a stack would be scored on its own target images.")
    split_directory = out / (split if every == 1 else f"{split}-every{every}")
    results: Results = {candidate.name: {} for candidate in candidates}
    task_directories = [task.absolute() for task in tasks]
    for task in task_directories:
        task_split = create_split(task, split, every, split_directory / task.name / "images")
        for candidate in candidates:
            results_by_seed = results[candidate.name][task.name] = {}
            for random_seed in range(1 if candidate.model_root else repeats):
                directory = split_directory / task.name / f"{candidate.name}-{random_seed}"
                results_by_seed[str(random_seed)] = score_candidate(
                    candidate, task_split, random_seed, directory, overwrite=candidate.name in (overwrite or ())
                )
    split_directory.mkdir(parents=True, exist_ok=True)
    (split_directory / "results.json").write_text(json.dumps(results, indent=1))
    print_results(results, [task.name for task in task_directories])


if __name__ == "__main__":
    try:
        typer.run(main)
    except balgap.BalgapError as error:
        sys.exit(f"Error: {error}")
