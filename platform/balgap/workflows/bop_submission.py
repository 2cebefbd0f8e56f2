"""Writes the detections on a test set in BOP's layout as a submission to BOP's 2D detection task."""

import re
from collections.abc import Sequence
from pathlib import Path

from balgap.datasets.coco_results import serialize_detections
from balgap.datasets.task import Task
from balgap.storage.json_text import format_json
from balgap.structures import Detections

BOP_DIRECTORY_NAME = "bop"
UNMEASURED_TIME = -1
"""BOP's value of `time` for a method that reports none."""
_OBJECT_NAME_PATTERN = re.compile(r"obj_(\d{6})")


def has_bop_test_set(task: Task) -> bool:
    """Return whether every test image is `<scene id>/<directory>/<image id>`, beside a `scene_gt.json`."""
    paths = [sample.image_file.path for sample in task.test]
    scene_directories = {path.parent.parent for path in paths}
    has_scenes = all(path.name.isdecimal() and (path / "scene_gt.json").is_file() for path in scene_directories)
    return bool(paths) and has_scenes and all(path.stem.isdecimal() for path in paths)


def write_bop_submission(directory: Path, task: Task, detections_per_image: Sequence[Detections]) -> None:
    """Write `directory/balgap_<dataset>-test.json`. BOP reads the dataset, here the task's name, from that name."""
    object_ids = dict(task.class_ids)
    for name in task.classes:
        name_match = _OBJECT_NAME_PATTERN.fullmatch(name)
        if name_match:
            object_ids[name] = int(name_match[1])
    entries = []
    for sample, detections in zip(task.test, detections_per_image, strict=True):
        path = sample.image_file.path
        boxes_only = Detections(detections.boxes, detections.classes, detections.scores)
        for entry in serialize_detections(boxes_only, int(path.stem), sample.name, object_ids, task.classes):
            values = {key: entry[key] for key in ("image_id", "category_id", "score", "bbox")}
            entries.append({"scene_id": int(path.parent.parent.name), **values, "time": UNMEASURED_TIME})
    dataset_name = re.sub(r"[^a-z0-9]", "", task.name.lower().removeprefix("bop-"))
    directory.mkdir()
    (directory / f"balgap_{dataset_name}-test.json").write_text(format_json(entries), encoding="utf-8")
