"""Measures test `map50` against the number of answers, which are simulated from the labels of `target/`.

    python -m benchmarks.feedback_curve data/lmo data/shelf --out curve --flags "--backgrounds data/rooms"

The control is `--da continue`, which trains about as many further steps without answers. The questions are those of
`balgap review`, in its own order and in random order. A finished run in `--out` is not repeated.
"""

import io
import json
import shlex
import statistics
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from balgap.cli import app as balgap_app
from balgap.cli.display import print_table
from balgap.datasets.annotations import match_labels, read_labels
from balgap.datasets.feedback import FeedbackEntry
from balgap.datasets.task import Sample
from balgap.imaging.geometry import box_iou
from balgap.structures import as_boxes
from balgap_registry.plugin_registry import PluginRegistry

ORDERS = ("informative", "random")
CONTROL_NAME = "continue"
MATCH_IOU_THRESHOLD = 0.5


def simulate_answer(question: Mapping[str, Any], sample: Sample, class_names: Sequence[str]) -> dict[str, Any]:
    """Return `question` with the answer that the annotations of its image `sample` imply."""
    entry = FeedbackEntry.model_validate(question)
    annotations = [annotation for annotation in sample.annotations if annotation.label >= 0]
    overlaps = box_iou(as_boxes(entry.xyxy), as_boxes([annotation.xyxy for annotation in annotations]))[0]
    matches = [annotations[index] for index in (-overlaps).argsort() if overlaps[index] >= MATCH_IOU_THRESHOLD]
    matched_names = [class_names[annotation.label] for annotation in matches]
    if entry.category_name in matched_names:
        return {**question, "answer": "yes"}
    if matched_names:
        return {**question, "answer": "no", "correct_category_name": matched_names[0]}
    return {**question, "answer": "no"}


def call_balgap(*arguments: object) -> Any:
    """Run a command with `--json`, and return its result."""
    with redirect_stdout(io.StringIO()) as output:
        balgap_app([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(output.getvalue())


def measure_task(task: Path, directory: Path, flags: Sequence[str], answer_counts: Sequence[int]) -> dict[str, float]:
    """Return the `map50` of the control, of no answers, and of each order and number of answers, by run name."""
    directory.mkdir(parents=True, exist_ok=True)

    def write_answers(name: str, entries: Sequence[object]) -> Path:
        path = directory / f"{name}.json"
        path.write_text(json.dumps(entries), encoding="utf-8")
        return path

    def measure_run(name: str, entries: Sequence[object], *extra_flags: str) -> float:
        result_path = directory / name / "result.json"
        if not result_path.exists():
            feedback_flags = ["--feedback", write_answers(name, entries), "--name", name, "--out", directory / name]
            call_balgap("run", "--task", task, *flags, *extra_flags, *feedback_flags)
        return float(json.loads(result_path.read_bytes())["map50"])

    scores = {CONTROL_NAME: measure_run(CONTROL_NAME, [], "--da", "continue"), "0": measure_run("0", [])}
    model_directory = directory / "0" / "model"
    class_names = json.loads((model_directory / "model.json").read_bytes())["classes"]
    target = task / "target"
    labels = match_labels(read_labels(target, PluginRegistry.discover()), target, class_names, {})
    samples = {sample.image_file.path.relative_to(target).as_posix(): sample for sample in labels.samples}
    for order in ORDERS:
        path = directory / f"questions-{order}.json"
        if not path.exists():
            review_flags = ["--feedback", write_answers("0", []), "--order", order, "--questions", max(answer_counts)]
            write_answers(path.stem, call_balgap("review", model_directory, "--task", task, *review_flags))
        questions = json.loads(path.read_bytes())
        if len(questions) < max(answer_counts):
            print(f"{task.name} has only {len(questions)} questions in {order} order.", file=sys.stderr)
        answers = [simulate_answer(question, samples[question["file_name"]], class_names) for question in questions]
        for count in answer_counts:
            scores[f"{order}-{count}"] = measure_run(f"{order}-{count}", answers[:count])
    return scores


def main(
    tasks: Annotated[list[Path], typer.Argument(description="Task directories with a labelled `target/` and `test/`.")],
    out: Annotated[Path, typer.Option(description="The directory for the runs, the questions and the answers.")],
    flags: Annotated[str, typer.Option(description="Flags of `balgap run` that all runs share.")] = "",
    answers: Annotated[str, typer.Option(description="The numbers of answers, separated by commas.")] = "50,100,200",
) -> None:
    """Print `map50` for each task and run, with the mean and its difference from the control's."""
    answer_counts = [int(count) for count in answers.split(",")]
    scores_by_task = [measure_task(task, out / task.name, shlex.split(flags), answer_counts) for task in tasks]
    control_mean = statistics.mean(scores[CONTROL_NAME] for scores in scores_by_task)
    rows = []
    for name in scores_by_task[0]:
        values = [scores[name] for scores in scores_by_task]
        mean = statistics.mean(values)
        rows.append([name, *(f"{value:.1f}" for value in (*values, mean)), f"{mean - control_mean:+.1f}"])
    print_table(["answers", *(task.name for task in tasks), "mean", f"gain over {CONTROL_NAME}"], rows)


if __name__ == "__main__":
    typer.run(main)
