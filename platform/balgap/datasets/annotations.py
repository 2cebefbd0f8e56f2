"""Reads labelled datasets through the format plugins, and converts them to a task's samples."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from balgap.config.request import validate_model
from balgap.contracts import Format, build_plugin
from balgap.datasets.box_validation import check_pixel_units, check_stated_sizes, create_annotations
from balgap.datasets.class_names import match_class_names
from balgap.datasets.image_files import assign_groups, inspect_images
from balgap.datasets.label_coverage import check_coverage, find_label_candidates, format_paths
from balgap.datasets.splits import (
    ExportFiles,
    check_label_files_of_single_split,
    check_single_split,
    find_split_files,
)
from balgap.datasets.task import Sample
from balgap.imaging.discovery import has_image_suffix, list_files, list_photos
from balgap.structures import LabelledPhoto, LabelledSet
from balgap_registry.errors import BalgapError, create_unknown_name_error
from balgap_registry.plugin_registry import BrokenPlugin, ConfiguredPlugin, PluginRegistry


@dataclass(frozen=True)
class MatchedLabels:
    """A labelled dataset whose classes were matched with a task's."""

    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    class_ids: dict[str, int]
    """The dataset's own id for each of `classes`, and a new id for a class that has none."""
    notes: list[str]
    dataset: LabelledSet


def find_labels(
    directory: Path, plugin_registry: PluginRegistry, format_options: Mapping[str, object] | None = None
) -> LabelledSet | None:
    """Read the labels under `directory`; None if no format recognises its files.

    `format_options` has values by their `--set` key, such as `format.bop.boxes`.
    """
    readers = _build_readers(plugin_registry, format_options or {})
    return _read_export(ExportFiles(directory, list_files(directory)), directory, readers)


def read_labels(
    path: Path,
    plugin_registry: PluginRegistry,
    format_options: Mapping[str, object] | None = None,
    *,
    require_boxes: bool = True,
) -> LabelledSet:
    """Read a labelled directory, or one split of an export by its image directory, image list or label file.

    Raises `BalgapError` if there are no labels or, with `require_boxes`, if no image has an object.
    """
    if not path.exists():
        raise BalgapError(f"{path} does not exist.")
    readers = _build_readers(plugin_registry, format_options or {})
    files = list_files(path) if path.is_dir() else [path]
    dataset = _read_export(ExportFiles(path, files), path, readers) if path.is_dir() else None
    if dataset is None and (split := find_split_files(path)):
        dataset = _read_export(split, path, readers)
    if dataset is None:
        formats = ", ".join(plugin.spec.name for plugin in plugin_registry.list_by_kind("format"))
        hint = ""
        if path.is_dir() and not any(map(has_image_suffix, files)):
            hint = " It has no images either. Pass the directory that holds both, or a split's image directory."
        elif candidates := find_label_candidates(files):
            hint = f" These files are incomplete or in another format: {format_paths(candidates)}."
        raise BalgapError(f"{path} has no labels in a known format ({formats}).{hint}{plugin_registry.failure_summary}")
    if not dataset.photos:
        raise BalgapError(f"The labels in {path} cover no image. Export them again with their images.")
    if require_boxes and not any(image.boxes for image in dataset.photos):
        raise BalgapError(f"The labels in {path} have no boxes at all. Export them again with their boxes.")
    return dataset


def list_class_names(dataset: LabelledSet) -> list[str]:
    """Return the sorted names of the classes that have boxes."""
    return sorted({box.name for image in dataset.photos for box in image.boxes})


def match_labels(dataset: LabelledSet, path: Path, classes: Sequence[str], aliases: Mapping[str, str]) -> MatchedLabels:
    """Check the images and boxes of the dataset that was read from `path`, and label the boxes by `classes`."""
    labels = match_class_names(list_class_names(dataset), classes, aliases, str(path))
    image_paths = [image.path for image in dataset.photos]
    image_files = inspect_images(image_paths)
    check_stated_sizes(dataset.photos, image_files)
    samples = tuple(
        Sample(
            image_files[image.path],
            create_annotations(image, image_files[image.path], labels),
            group,
            id=position if image.id is None else image.id,
            name=image.name or image.path.name,
        )
        for position, (image, group) in enumerate(zip(dataset.photos, assign_groups(image_paths), strict=True), 1)
    )

    notes = list(dataset.notes)
    box_count = sum(len(image.boxes) for image in dataset.photos)
    dropped_count = box_count - sum(len(sample.annotations) for sample in samples)
    if dropped_count and dropped_count == box_count:
        raise BalgapError(f"None of the {box_count} boxes in {path} has an area inside its image. Export them again.")
    if dropped_count:
        notes.append(f"{dropped_count} boxes in {path.name} have no area inside their image, and were dropped.")
    if unmatched := [name for name, label in labels.items() if label < 0]:
        notes.append(f"Left out, since {path.name} labels them but the task has no such class: {', '.join(unmatched)}.")
    return MatchedLabels(samples, tuple(classes), _assign_class_ids(dataset.ids, labels, classes), notes, dataset)


def _assign_class_ids(own_ids: Mapping[str, int], labels: Mapping[str, int], classes: Sequence[str]) -> dict[str, int]:
    """Return the dataset's id for each of `classes`, and the next unused ids for those that it lacks."""
    class_ids = {classes[labels[name]]: class_id for name, class_id in own_ids.items() if labels.get(name, -1) >= 0}
    class_ids |= {name: own_ids[name] for name in classes if name not in class_ids and name in own_ids}
    classes_without_id = [name for name in classes if name not in class_ids]
    first_unused_id = max(own_ids.values(), default=0) + 1
    return class_ids | {name: class_id for class_id, name in enumerate(classes_without_id, first_unused_id)}


def _build_readers(plugin_registry: PluginRegistry, format_options: Mapping[str, object]) -> dict[str, Format]:
    """Build each format plugin with its options, by a name for messages. One that fails is marked as broken."""
    plugins = list(plugin_registry.list_by_kind("format"))
    known_keys = [
        f"format.{plugin.spec.name}.{name}" for plugin in plugins for name in plugin.spec.options.model_fields
    ]
    values_by_plugin: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for key, value in format_options.items():
        if key not in known_keys:
            raise create_unknown_name_error("option", key, known_keys)
        plugin_label, _, option_name = key.rpartition(".")
        values_by_plugin[plugin_label][option_name] = value

    readers = {}
    for plugin in plugins:
        plugin_label = f"format.{plugin.spec.name}"
        options = validate_model(plugin.spec.options, values_by_plugin[plugin_label], f"{plugin_label}.")
        try:
            readers[f"{plugin.spec.name} of {plugin.package}"] = build_plugin(ConfiguredPlugin(plugin, options), Format)
        except BalgapError as error:
            plugin_registry.plugins.remove(plugin)
            plugin_registry.broken.append(BrokenPlugin(plugin.spec.name, plugin.package, str(error)))
    return readers


def _read_export(export: ExportFiles, path: Path, readers: Mapping[str, Format]) -> LabelledSet | None:
    """Read the files that the user's `path` stands for with the reader that recognises them, and check them."""
    format_names = [name for name, reader in readers.items() if reader.recognises(export.root, export.files)]
    if not format_names:
        return None
    must_be_single_split = path.is_dir() and export.selected_images is None
    if must_be_single_split:
        check_single_split(export.root, export.files)
    if len(format_names) > 1:
        raise BalgapError(f"{path} holds labels in several formats: {', '.join(format_names)}. Keep one of them there.")
    dataset = readers[format_names[0]].read(export.root, export.files)
    if must_be_single_split:
        image_stems = {image.path.stem for image in dataset.photos}
        check_label_files_of_single_split(path, [file for file in dataset.label_files if file.stem not in image_stems])

    supplied_files = export.selected_images or set(export.files)
    supplied_images = [file for file in list_photos(path if path.is_dir() else export.root) if file in supplied_files]
    coverage_notes = check_coverage(dataset, export.root, export.files, supplied_images)
    images = [_assign_name(image, path, export.root) for image in dataset.photos]
    if export.selected_images is not None:
        images = [image for image in images if image.path in export.selected_images]
    for image in images:
        if any(not box.name.strip() for box in image.boxes):
            raise BalgapError(f"A box of {image.path} has an empty class name. Name the class in the labels.")
    check_pixel_units([box.xyxy for image in images for box in image.boxes], path)
    return replace(dataset, photos=images, notes=[*dataset.notes, *coverage_notes])


def _assign_name(image: LabelledPhoto, *directories: Path) -> LabelledPhoto:
    """Name an image that its label file does not name by its path within the first directory that contains it."""
    relative_paths = (image.path.relative_to(parent) for parent in directories if image.path.is_relative_to(parent))
    name = image.name or next(relative_paths, Path(image.path.name)).as_posix()
    return replace(image, name=name)
