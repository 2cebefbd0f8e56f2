"""Measures a refiner's pseudo-labels in each round: `python -m benchmarks.pseudo_labels TASK [KEY=VALUE ...]`.

`TASK/target` must have a label file, which only this script reads. Each KEY is a flag of `balgap run`, such as
`backgrounds`, or a dotted option. `da` is `repaste` unless it is given. Stages are read from the cache or computed.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from balgap import Detections
from balgap.config.request import Request, parse_assignment
from balgap.datasets.task import Sample
from balgap.metrics import voc
from balgap.pipeline.training_data import read_pseudo_labels
from balgap.workflows.session import Session


@dataclass(frozen=True)
class LabelCounts:
    """Counts over the images that a round labelled. A true positive has its object's class and an IoU of 0.5."""

    true_positive_count: int
    label_count: int
    object_count: int

    def format_scores(self) -> str:
        """Return the precision and the recall, each with its counts."""
        ratios = {"precision": self.label_count, "recall": self.object_count}
        return ", ".join(
            f"{name} {self.true_positive_count / count:.2f} ({self.true_positive_count}/{count})"
            if count
            else f"{name} undefined"
            for name, count in ratios.items()
        )


def count_labels(samples: Sequence[Sample], labels: Sequence[Detections], class_indices: Sequence[int]) -> LabelCounts:
    """Match each image's pseudo-labels of `class_indices` with its ground truth."""
    true_positive_count = label_count = object_count = 0
    for class_index in class_indices:
        ground_truth = []
        for sample in samples:
            annotations = [annotation for annotation in sample.annotations if annotation.label == class_index]
            boxes = np.array([annotation.xyxy for annotation in annotations], np.float32).reshape(-1, 4)
            is_ignored = np.array([annotation.crowd or annotation.difficult for annotation in annotations], bool)
            ground_truth.append((boxes, is_ignored))
            object_count += int((~is_ignored).sum())
        class_labels = [item[item.classes == class_index] for item in labels]
        _, is_true_positive = voc.match_detections(ground_truth, [(item.boxes, item.scores) for item in class_labels])
        true_positive_count += int(is_true_positive.sum())
        label_count += len(is_true_positive)
    return LabelCounts(true_positive_count, label_count, object_count)


def print_round(
    round_number: int, labels_by_index: Mapping[int, Detections], samples: Sequence[Sample], class_names: Sequence[str]
) -> None:
    """Print the scores of all classes together, and then of each."""
    labelled_samples = [samples[index] for index in labels_by_index]
    labels = list(labels_by_index.values())
    total_counts = count_labels(labelled_samples, labels, range(len(class_names)))
    print(f"Round {round_number}, {len(labels)} images: {total_counts.format_scores()}")
    for class_index, name in enumerate(class_names):
        print(f"  {name}: {count_labels(labelled_samples, labels, [class_index]).format_scores()}")


def main(task: str, *assignments: str) -> None:
    values = dict(map(parse_assignment, assignments))
    options = {key: value for key, value in values.items() if "." in key}
    flags = {"task": task, "da": "repaste", "set": options} | {key: values[key] for key in values.keys() - options}
    session = Session()
    plan = session.plan(Request.from_mapping(flags))
    labelled_task = session.plan(
        Request.from_mapping(flags | {"test": Path(task, "target"), "transductive": True})
    ).task
    samples_by_digest = {sample.image_file.digest: sample for sample in labelled_task.test}
    samples = [samples_by_digest[sample.image_file.digest] for sample in plan.task.target]

    stage_directory = session.execute([plan.model], plan.device)[plan.model.key].directory
    rounds = read_pseudo_labels(stage_directory)
    if not rounds:
        sys.exit(f"The last stage, {plan.model.name}, has no pseudo-labels. Give da=repaste or da=selftrain.")
    for round_number, labels_by_index in enumerate(rounds, start=1):
        print_round(round_number, labels_by_index, samples, plan.task.classes)


if __name__ == "__main__":
    main(*sys.argv[1:])
