"""Describes a run's input files, plugins and libraries without local paths, and names those that differ."""

import platform
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from balgap.datasets.task import Sample, SeedImage, Task
from balgap.engine.source_digest import compute_code_digest
from balgap.engine.stage import compute_digest
from balgap.pipeline.graph import Plan
from balgap.reporting.redaction import redact_paths
from balgap.tracking.run_lookup import SHORT_ID_LENGTH
from balgap.tracking.schema import ABSENT_DATA, DATA_PARAM_PREFIX

RECORDED_LIBRARIES = (
    *("balgap", "torch", "torchvision", "timm", "transformers", "mmdet", "mmengine"),
    *("numpy", "scipy", "pillow", "opencv-python", "pycocotools", "mlflow"),
)
SAMPLE_ROLES = ("backgrounds", "style", "target", "real", "val", "test")
MAX_NAMED_FILES = 20
_TAG_DESCRIPTIONS = {"version": "The version of", "plugin": "The package of", "code": "The code digest of"}

type InputManifest = dict[str, dict[str, str]]
"""By role, the content digest of each input by its name."""


def create_input_manifest(task: Task) -> InputManifest:
    """Return the digests of the task's inputs. That of a labelled image covers its boxes."""
    seed_images = [(_get_seed_name(task, seed_image), seed_image) for seed_image in task.seeds]
    mesh_entries = [(f"{task.classes[mesh.label]}/{mesh.path.name}", mesh.digest) for mesh in task.meshes]
    entries_by_role = {
        "seeds": [(name, seed_image.image_file.digest) for name, seed_image in seed_images] + mesh_entries,
        "masks": [(name, seed_image.mask.digest) for name, seed_image in seed_images if seed_image.mask],
        "distractors": [(_get_seed_name(task, image), compute_digest(image)) for image in task.distractors],
        "feedback": [(answer.image_file.path.name, compute_digest(answer)) for answer in task.feedback],
    }
    for role in SAMPLE_ROLES:
        entries_by_role[role] = [
            (redact_paths(sample.name) or sample.image_file.path.name, _compute_sample_digest(task, sample))
            for sample in getattr(task, role)
        ]
    return {role: _index_by_unique_name(entries) for role, entries in entries_by_role.items()}


def create_data_params(manifest: InputManifest) -> dict[str, str]:
    """Return the parameters that make each role, other than `test`, a part of the stack: `COUNT@DIGEST`."""
    params = {}
    for role, digests in manifest.items():
        summary = f"{len(digests)}@{compute_digest(list(digests.values()))[:SHORT_ID_LENGTH]}"
        params[DATA_PARAM_PREFIX + role] = summary if digests else ABSENT_DATA
    del params[DATA_PARAM_PREFIX + "test"]
    return params


def compute_test_set_id(task: Task) -> str:
    """Hash the class names and the labelled test images, in any order. Stored runs carry this ID."""
    return compute_digest([sorted(task.classes), sorted(_compute_sample_digest(task, sample) for sample in task.test)])


def create_software_tags(plan: Plan) -> dict[str, str]:
    """Return the versions of the libraries, and the package, version and code digest of each plugin."""
    tags = {"version.python": platform.python_version(), "code.balgap": compute_code_digest(Plan.__module__)}
    for library in RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):
            tags[f"version.{library}"] = version(library)
    for configured_plugin in plan.stack.plugins:
        plugin = configured_plugin.plugin
        tags[f"plugin.{configured_plugin.label}"] = f"{plugin.package} {plugin.version}"
        tags[f"code.{configured_plugin.label}"] = compute_code_digest(plugin.spec.impl.partition(":")[0])
    return tags


def describe_software_differences(old_tags: Mapping[str, str], new_tags: Mapping[str, str]) -> list[str]:
    """Return a sentence for each library and plugin that both runs record, with different values."""
    sentences = []
    for key in sorted(old_tags.keys() & new_tags.keys()):
        category, _, name = key.partition(".")
        if category in _TAG_DESCRIPTIONS and old_tags[key] != new_tags[key]:
            sentences.append(f"{_TAG_DESCRIPTIONS[category]} {name} changed from {old_tags[key]} to {new_tags[key]}.")
    return sentences


def describe_input_differences(old_manifest: InputManifest, new_manifest: InputManifest) -> list[str]:
    """Return sentences that name each role's changed, added and removed inputs. A renamed file is unchanged."""
    sentences = []
    for role in filter(new_manifest.__contains__, old_manifest):
        old, new = old_manifest[role], new_manifest[role]
        old_digests, new_digests = set(old.values()), set(new.values())
        names_by_change = {
            "Changed": [name for name in new if name in old and old[name] != new[name]],
            "Added": [name for name in new if name not in old and new[name] not in old_digests],
            "Removed": [name for name in old if name not in new and old[name] not in new_digests],
        }
        for change, names in names_by_change.items():
            if names:
                sentences.append(f"{change} in {role}: {_format_names(names)}.")
    return sentences


def _get_seed_name(task: Task, seed_image: SeedImage) -> str:
    """Return `class/file name`, or only the file name for a distractor."""
    file_name = seed_image.image_file.path.name
    return f"{task.classes[seed_image.label]}/{file_name}" if seed_image.label >= 0 else file_name


def _compute_sample_digest(task: Task, sample: Sample) -> str:
    """Hash an image and its boxes of the task's classes, which are identified by name."""
    boxes = [
        (task.classes[annotation.label], annotation.xyxy, annotation.crowd, annotation.difficult)
        for annotation in sample.annotations
        if annotation.label >= 0
    ]
    return compute_digest([sample.image_file.digest, sorted(boxes)])


def _index_by_unique_name(entries: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the digests by name. A repeated name is numbered."""
    name_counts: Counter[str] = Counter()
    digests = {}
    for name, digest in entries:
        name_counts[name] += 1
        digests[name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"] = digest
    return digests


def _format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_NAMED_FILES
    return ", ".join(names[:MAX_NAMED_FILES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
