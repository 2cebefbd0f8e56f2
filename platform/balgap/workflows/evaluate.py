"""`balgap evaluate`: scores a file of detections, or a model, on a labelled dataset."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.config.settings import Score
from balgap.datasets.annotations import MatchedLabels, list_class_names, match_labels, read_labels
from balgap.datasets.archives import resolve_input_path
from balgap.datasets.coco_results import read_coco_results
from balgap.engine.concurrency import map_in_threads
from balgap.imaging.output_manifest import read_manifest
from balgap.metrics.scores import describe_mask_coverage, score_detections
from balgap.models.predictor import predict_file
from balgap.structures import Detections
from balgap.workflows.detections_file import MODEL_CLASSES_KEY, SCORE_THRESHOLD_KEY, read_raw_entries
from balgap.workflows.result_types import EvaluationResult
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.models.model import Model

MIN_MODEL_THRESHOLD = 0.5
"""No model of format 1, whose detections do not state their threshold, has a lower default one."""


def evaluate_detections(
    session: Session,
    test_path: Path,
    detections_path: Path,
    format_options: Mapping[str, object],
    threshold: float | None,
) -> EvaluationResult:
    """Score a file in COCO's results format. If it lists the model's classes, other classes are left out.

    With a `threshold`, the result has precision and recall.
    """
    test_path = resolve_input_path(test_path)
    dataset = read_labels(test_path, session.plugin_registry, format_options)
    raw_entries = read_raw_entries(detections_path)
    classes = _find_model_classes(raw_entries) or list_class_names(dataset)
    test_set = match_labels(dataset, test_path, classes, {})
    detections, detection_notes = read_coco_results(detections_path, test_set)
    _check_unmarked_threshold(detections_path, raw_entries)
    return _score_test_set(test_set, detections, threshold, detection_notes)


def evaluate_model(
    session: Session, test_path: Path, model: Model, format_options: Mapping[str, object], threshold: float | None
) -> EvaluationResult:
    """Score all of a model's detections. Precision and recall are at `threshold`, or else at the model's."""
    threshold = model.threshold if threshold is None else threshold
    test_path = resolve_input_path(test_path)
    dataset = read_labels(test_path, session.plugin_registry, format_options)
    test_set = match_labels(dataset, test_path, model.classes, {})
    session.listener.on_start("predict")
    paths = [sample.image_file.path for sample in test_set.samples]
    detections: list[Detections] = []
    for image_detections in map_in_threads(partial(predict_file, model.predictor), paths, model.worker_count):
        detections.append(image_detections)
        session.listener.on_progress(len(detections), len(paths))
    return _score_test_set(test_set, detections, threshold)


def _score_test_set(
    test_set: MatchedLabels,
    detections: Sequence[Detections],
    threshold: float | None,
    detection_notes: Sequence[str] = (),
) -> EvaluationResult:
    """Return the scores with their notes. A `threshold` adds precision and recall."""
    scores = score_detections(test_set.samples, detections, test_set.classes, Score(), threshold)
    notes = [*test_set.notes, *detection_notes, *describe_mask_coverage(test_set.samples, detections)]
    if threshold is None:
        return cast("EvaluationResult", {**scores, "notes": notes})
    notes.append(f"Precision and recall are at the threshold {threshold}.")
    return {**scores, "threshold": threshold, "notes": notes}


def _find_model_classes(raw_entries: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the class names that the entries list as their model's, in order."""
    class_lists = [entry.get(MODEL_CLASSES_KEY) for entry in raw_entries]
    return list(dict.fromkeys(str(name) for names in class_lists if isinstance(names, list) for name in names))


def _check_unmarked_threshold(path: Path, raw_entries: Sequence[Mapping[str, object]]) -> None:
    """Raise if `predict` wrote the file, no entry states the threshold, and no score is below a model's threshold."""
    if path.name not in (read_manifest(path.parent, "predict") or {}):
        return
    if any(SCORE_THRESHOLD_KEY in entry for entry in raw_entries):
        return
    if all(float(str(entry["score"])) >= MIN_MODEL_THRESHOLD for entry in raw_entries):
        raise BalgapError(
            f"{path} is from `balgap predict` and has no score below {MIN_MODEL_THRESHOLD}, so a threshold was "
            "applied, and its AP would be too low. Use `predict --threshold 0`, or `evaluate --model`."
        )
