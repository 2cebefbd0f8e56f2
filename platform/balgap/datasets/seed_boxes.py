"""Reads the labelled boxes beside seed images, which prompt the mask predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from balgap.datasets.annotations import find_labels
from balgap.datasets.box_validation import check_stated_sizes, create_annotations
from balgap.datasets.class_names import normalize_class_name
from balgap.datasets.label_coverage import find_label_candidates
from balgap.datasets.task import SeedImage
from balgap.imaging.discovery import list_directory, list_files
from balgap.structures import LabelledPhoto, LabelledSet
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import PluginRegistry


def find_seed_labels(
    seeds_directory: Path,
    class_directories: Sequence[Path],
    plugin_registry: PluginRegistry,
    format_options: Mapping[str, object],
) -> tuple[list[LabelledSet], list[str]]:
    """Return the labels in each class directory or else in `seeds_directory`, and a note for each unreadable set."""
    labelled_sets: list[LabelledSet] = []
    notes = []

    def read_directory(directory: Path) -> None:
        try:
            labelled_set = find_labels(directory, plugin_registry, format_options)
        except BalgapError as error:
            notes.append(f"The labels in {directory.name} do not prompt the mask predictor: {error}")
            return
        if labelled_set:
            labelled_sets.append(labelled_set)

    for class_directory in class_directories:
        if find_label_candidates(list_files(class_directory)):
            read_directory(class_directory)
    if not labelled_sets and not notes and find_label_candidates(list_directory(seeds_directory)[0]):
        read_directory(seeds_directory)
    return labelled_sets, notes


def assign_prompt_boxes(
    seed_images: Sequence[SeedImage],
    labelled_sets: Sequence[LabelledSet],
    classes: Sequence[str],
    aliases: Mapping[str, str],
) -> tuple[tuple[SeedImage, ...], list[str]]:
    """Return `seed_images` with their `prompt_box`, and a note for each image whose boxes give none."""
    labels_by_path = {image.path: image for labelled_set in labelled_sets for image in labelled_set.photos}
    prompted_images = []
    notes = []
    for seed_image in seed_images:
        labelled_image = labels_by_path.get(seed_image.image_file.path)
        if labelled_image and labelled_image.boxes:
            try:
                box = _select_box(seed_image, labelled_image, classes[seed_image.label], aliases)
                seed_image = replace(seed_image, prompt_box=box)
            except BalgapError as error:
                notes.append(f"The labels of {seed_image.name} do not prompt the mask predictor: {error}")
        prompted_images.append(seed_image)
    return tuple(prompted_images), notes


def _select_box(
    seed_image: SeedImage, labelled_image: LabelledPhoto, class_name: str, aliases: Mapping[str, str]
) -> tuple[float, float, float, float]:
    """Return the largest box of the class `class_name`, or else the image's only box, whatever its name."""
    check_stated_sizes([labelled_image], {labelled_image.path: seed_image.image_file})
    class_key = normalize_class_name(class_name)
    class_keys = {class_key}
    class_keys.update(
        normalize_class_name(alias) for alias, name in aliases.items() if normalize_class_name(name) == class_key
    )
    labels = {box.name: 0 if normalize_class_name(box.name) in class_keys else -1 for box in labelled_image.boxes}
    annotations = create_annotations(labelled_image, seed_image.image_file, labels)
    boxes = [annotation.xyxy for annotation in annotations if annotation.label == 0 or len(annotations) == 1]
    if not boxes:
        raise BalgapError(f"expected one box, or a box named {class_name!r}; got {', '.join(labels)}.")
    return max(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))
