"""YOLO exports: a class list, and one text file of rows for each image."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from balgap import BalgapError, Export, ImageIndex, LabelledPhoto, LabelledSet, Options, image_size, list_photos
from balgap_plugins.formats.label_files import filter_by_content, parse_class_name, report_parse_errors
from balgap_plugins.formats.polygons import trace_polygon
from balgap_plugins.formats.yolo_rows import convert_row, infer_has_polygons, read_rows

CLASS_LIST_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
YAML_SUFFIXES = (".yaml", ".yml")
_FIRST_ROW = r"\A(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4}"


@dataclass
class YoloFormat:
    """Reads boxes, polygons and the boxes of pose labels, and writes `labels/` and `data.yaml` beside `images/`."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        if (directory / "labels").is_dir() and _filter_yaml_class_lists(files):
            return True
        if not _find_label_files(files, ImageIndex(files)):
            return False
        has_labels_directory = any("labels" in path.relative_to(directory).parts for path in files)
        return has_labels_directory or bool(_find_class_lists(directory, files))

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        """Read the class list and each image's rows, converted from normalized coordinates to pixels."""
        image_index = ImageIndex(files)
        class_lists = _find_class_lists(directory, files)
        class_names = _read_class_lists(class_lists, directory)
        label_files = _find_label_files(files, image_index)
        image_paths = [image_index.find_by_label_file(path) for path in label_files]
        config = _read_yaml(class_lists[0]) if class_lists[0].suffix.lower() in YAML_SUFFIXES else {}
        _check_single_split(config, directory, image_paths)
        rows_by_file = [read_rows(path, class_names) for path in label_files]

        has_polygons = _get_has_polygons(config)
        if has_polygons is None:
            has_polygons = infer_has_polygons([row for rows in rows_by_file for row in rows])
        images = []
        for image_path, rows in zip(image_paths, rows_by_file, strict=True):
            size = image_size(image_path)
            boxes = tuple(convert_row(row, size, has_polygons=has_polygons) for row in rows)
            images.append(LabelledPhoto(image_path, boxes))
        images += _find_negative_images(directory, files, image_paths)
        class_indices = {name: index for index, name in class_names.items()}
        return LabelledSet(images, class_indices=class_indices, label_files=[*class_lists, *label_files])

    def write(self, photos: Iterable[Export], classes: Sequence[str], directory: Path) -> None:
        """Write `images/`, `labels/` and `data.yaml`. Objects with predicted masks become polygons."""
        (directory / "labels").mkdir(parents=True)
        has_polygons = False
        for image in photos:
            has_polygons |= image.masks is not None
            rows = [_compute_row(image, index) for index in range(len(image.labels.boxes))]
            lines = [
                f"{label} {' '.join(f'{value:.7f}' for value in row)}\n"
                for label, row in zip(image.labels.classes, rows, strict=True)
            ]
            image_path = image.save(directory / "images")
            (directory / "labels" / f"{image_path.stem}.txt").write_text("".join(lines))
        # Trainers require a `val` entry.
        config = {"train": "images", "val": "images", "nc": len(classes), "names": list(classes)}
        if has_polygons:
            config["task"] = "segment"
        (directory / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")


def _compute_row(image: Export, index: int) -> list[float]:
    """Return the normalized polygon of object `index` if the image has masks, and else its box's centre and size."""
    corners = image.labels.boxes[index].reshape(2, 2) / image.size
    if image.masks is None:
        return [*corners.mean(axis=0), *(corners[1] - corners[0])]
    crop_left, crop_top, crop = image.masks.get_crop(index)
    polygon = trace_polygon(crop)
    if polygon is None:
        left, top, right, bottom = corners.ravel()
        return [left, top, right, top, right, bottom, left, bottom]
    return list((np.add(polygon, (crop_left, crop_top)) / image.size).ravel())


def _find_label_files(files: Sequence[Path], image_index: ImageIndex) -> list[Path]:
    """Return the text files that have an image's stem, and those that hold rows although their image is missing."""
    text_files = [path for path in files if path.suffix.lower() == ".txt" and path.name.lower() not in CLASS_LIST_FILES]
    unmatched = [path for path in text_files if not image_index.has_stem(path.stem)]
    other_text_files = set(unmatched) - set(filter_by_content(unmatched, ".txt", _FIRST_ROW))
    return [path for path in text_files if path not in other_text_files]


def _find_negative_images(
    directory: Path, files: Sequence[Path], labelled_paths: Sequence[Path]
) -> list[LabelledPhoto]:
    """Return the images with no label file that lie beside labelled images or under `images`."""
    unlabelled_paths = set(files) - set(labelled_paths)
    labelled_directories = {path.parent for path in labelled_paths}
    return [
        LabelledPhoto(path, ())
        for path in list_photos(directory)
        if path in unlabelled_paths
        and (path.parent in labelled_directories or "images" in path.relative_to(directory).parts)
    ]


def _filter_yaml_class_lists(files: Sequence[Path]) -> list[Path]:
    return [path for suffix in YAML_SUFFIXES for path in filter_by_content(files, suffix, r"""\bnames["']?\s*:""")]


def _filter_class_lists(files: Sequence[Path]) -> list[Path]:
    return _filter_yaml_class_lists(files) or [path for path in files if path.name.lower() in CLASS_LIST_FILES]


def _find_class_lists(directory: Path, files: Sequence[Path]) -> list[Path]:
    """Return the class lists in `files`, or else those of the export that `directory` is a split of."""
    sibling_files = (path for path in directory.resolve().parent.glob("[!.]*") if path.is_file())
    return _filter_class_lists(files) or _filter_class_lists(sorted(sibling_files))


def _read_class_lists(class_lists: Sequence[Path], directory: Path) -> dict[int, str]:
    """Return the class names by index, on which all the lists must agree."""
    if not class_lists:
        raise BalgapError(f"{directory} has YOLO labels but no class names. Put their data.yaml or classes.txt there.")
    versions = [_read_class_list(path) for path in class_lists]
    if any(class_names != versions[0] for class_names in versions):
        raise BalgapError(f"These files list different classes: {', '.join(map(str, class_lists))}. Keep one.")
    return versions[0]


def _read_class_list(path: Path) -> dict[int, str]:
    """Return the class names by index, from a YAML file's `names` or a text file's lines."""
    with report_parse_errors(path, yaml.YAMLError):
        if path.suffix.lower() in YAML_SUFFIXES:
            names = _read_yaml(path)["names"]
        else:
            names = [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
        if isinstance(names, str):
            raise ValueError(f"`names` is {names!r}; expected a list or a map")
        entries = enumerate(names) if isinstance(names, list) else names.items()
        return {int(index): parse_class_name(name) for index, name in entries}


def _read_yaml(path: Path) -> Any:
    """Parse YAML with every scalar as text, so that `no` and `007` stay class names."""
    return yaml.load(path.read_bytes(), yaml.BaseLoader)


def _check_single_split(config: Mapping[str, Any], directory: Path, image_paths: Sequence[Path]) -> None:
    """Raise `BalgapError` if the images lie in several of the split directories that `data.yaml` lists."""
    listed = {directory / config[key] for key in ("train", "val", "test") if isinstance(config.get(key), str)}
    image_directories = {path.parent for path in image_paths}
    splits = {
        next((parent for parent in (path, *path.parents) if parent in listed), None) for path in image_directories
    }
    lines = sorted(str(split) for split in splits if split)
    if len(lines) > 1:
        raise BalgapError("\n".join([f"{directory} holds several splits. Pass one of these paths instead:", *lines]))


def _get_has_polygons(config: Mapping[str, Any]) -> bool | None:
    """Return whether `data.yaml` declares long rows to be polygons; None if it does not say."""
    if "kpt_shape" in config:
        return False
    return {"pose": False, "segment": True, "obb": True}.get(str(config.get("task")))
