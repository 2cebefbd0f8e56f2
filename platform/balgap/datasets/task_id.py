"""The task id, by which stored runs are grouped on the leaderboard.

Stored runs carry this id, so the keys below are a file format: they do not follow the names of the dataclasses' fields.
"""

import hashlib
import json

from balgap.datasets.task import Annotation, ImageFile, Sample, SeedImage, Task

TASK_ID_LENGTH = 24


def compute_task_id(task: Task) -> str:
    """Hash the content of a task, without its paths and its `real` role, which runs of one task may differ in."""
    content = {
        "classes": task.classes,
        "seeds": [_serialize_seed_image(seed_image) for seed_image in task.seeds],
        "meshes": [{"label": mesh.label, "digest": mesh.digest} for mesh in task.meshes],
        "distractors": [_serialize_seed_image(seed_image) for seed_image in task.distractors],
        "backgrounds": [_serialize_sample(sample) for sample in task.backgrounds],
        "style": [_serialize_sample(sample) for sample in task.style],
        "target": [_serialize_sample(sample) for sample in task.target],
        "real": [],
        "test": [_serialize_sample(sample) for sample in task.test],
    }
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:TASK_ID_LENGTH]


def _serialize_image_file(image_file: ImageFile) -> dict[str, object]:
    return {
        "digest": image_file.digest,
        "width": image_file.width,
        "height": image_file.height,
        "cut_out": image_file.has_alpha_mask,
    }


def _serialize_seed_image(seed_image: SeedImage) -> dict[str, object]:
    return {
        "label": seed_image.label,
        "photo": _serialize_image_file(seed_image.image_file),
        "mask": _serialize_image_file(seed_image.mask) if seed_image.mask else None,
    }


def _serialize_annotation(annotation: Annotation) -> dict[str, object]:
    return {
        "label": annotation.label,
        "xyxy": annotation.xyxy,
        "crowd": annotation.crowd,
        "difficult": annotation.difficult,
    }


def _serialize_sample(sample: Sample) -> dict[str, object]:
    return {
        "photo": _serialize_image_file(sample.image_file),
        "truths": [_serialize_annotation(annotation) for annotation in sample.annotations],
        "group": sample.group,
    }
