"""COCO JSON, as COCO, Roboflow, CVAT and Label Studio write it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from balgap import (
    BalgapError,
    Box,
    Export,
    ImageIndex,
    LabelledPhoto,
    LabelledSet,
    Options,
    RunLengthEncoding,
    parse_coco_id,
)
from balgap_plugins.formats.label_files import (
    filter_by_content,
    parse_class_name,
    parse_flag,
    parse_image_size,
    read_json,
    report_parse_errors,
)
from balgap_plugins.formats.shapes import (
    Corners,
    compress_rle,
    compute_bounding_box,
    compute_rle_box,
    encode_mask,
    rotate_box,
)

EMPTY_BOX = (0.0, 0.0, 0.0, 0.0)
"""The box of an annotation with no usable geometry. The platform drops and counts it."""


@dataclass
class CocoFormat:
    """Reads one or several COCO files, and writes `annotations.json` beside `images/`."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return any(_find_label_files(files))

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        """Read the union of the COCO files, skipping a file that only repeats another."""
        image_index = ImageIndex(files)
        label_files = list(_find_label_files(files))
        datasets = {path: _read_label_file(path, image_index) for path in label_files}
        redundant_files = _find_redundant_files(datasets)
        notes = [f"{path.name} was skipped: it only repeats {other.name}." for path, other in redundant_files.items()]
        remaining = [dataset for path, dataset in datasets.items() if path not in redundant_files]
        if len(remaining) == 1:
            return replace(remaining[0], label_files=label_files, notes=notes)
        # Each file has ids of its own, so none of them identifies an image or a class of the union.
        images = [replace(image, id=None, name=None) for dataset in remaining for image in dataset.photos]
        return LabelledSet(images, label_files=label_files, notes=notes)

    def write(self, photos: Iterable[Export], classes: Sequence[str], directory: Path) -> None:
        images: list[dict[str, object]] = []
        annotations: list[dict[str, object]] = []
        for image_id, image in enumerate(photos, 1):
            file_name = image.save(directory / "images").relative_to(directory).as_posix()
            images.append({"id": image_id, "file_name": file_name, "width": image.size[0], "height": image.size[1]})
            for index, label in enumerate(image.labels.classes.tolist()):
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1}
                annotations.append({**ids, **_serialize_geometry(image, index)})
        categories = [{"id": category_id, "name": name} for category_id, name in enumerate(classes, 1)]
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (directory / "annotations.json").write_text(json.dumps(document), encoding="utf-8")


def _serialize_geometry(image: Export, index: int) -> dict[str, object]:
    """Return the `bbox`, `area`, `iscrowd` and, if there is a mask, `segmentation` of object `index`."""
    left, top, right, bottom = image.labels.boxes[index].tolist()
    bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
    if image.masks is not None:
        _, _, crop = image.masks.get_crop(index)
        return {"bbox": bbox, "area": int(crop.sum()), "iscrowd": 0, "segmentation": image.masks.encode_rle(index)}
    if image.instances is None:
        return {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0}
    mask = image.instances == index + 1
    # RLE keeps holes, which polygons cannot.
    return {"bbox": bbox, "area": int(mask.sum()), "iscrowd": 0, "segmentation": encode_mask(mask)}


def _find_label_files(files: Sequence[Path]) -> Iterator[Path]:
    """Yield the COCO files, less the copy of its own labels that a BOP scene may hold."""
    candidates = [path for path in files if not path.name.startswith("scene_gt")]
    return filter_by_content(candidates, ".json", '"images"', '"categories"')


def _find_redundant_files(datasets: Mapping[Path, LabelledSet]) -> dict[Path, Path]:
    """Map each file that only repeats another, such as a keypoints file or a copy, to that other file.

    Raises `BalgapError` if two files cover one image in any other way.
    """

    def count_content(path: Path) -> tuple[int, int, int]:
        """Return the file's numbers of images, boxes and classes."""
        images = datasets[path].photos
        return len(images), sum(len(image.boxes) for image in images), len(datasets[path].ids)

    file_by_image: dict[Path, Path] = {}
    redundant_files = {}
    for path in sorted(datasets, key=count_content, reverse=True):
        image_paths = [image.path for image in datasets[path].photos]
        shared_image = next((image_path for image_path in image_paths if image_path in file_by_image), None)
        if shared_image is None:
            file_by_image |= dict.fromkeys(image_paths, path)
            continue
        other = file_by_image[shared_image]
        if not _is_subset(datasets[path], datasets[other]):
            raise BalgapError(
                f"{other} and {path} both label {shared_image}, and they differ. "
                "Remove one, or pass the path of the one to use."
            )
        redundant_files[path] = other
    return redundant_files


def _is_subset(subset: LabelledSet, superset: LabelledSet) -> bool:
    """Return whether `superset` has exactly the boxes of `subset` on the images and classes of `subset`."""
    class_names = {*subset.ids, *(box.name for image in subset.photos for box in image.boxes)}

    def list_boxes(image: LabelledPhoto) -> list[tuple[str, Corners, bool]]:
        return sorted((box.name, box.xyxy, box.crowd) for box in image.boxes if box.name in class_names)

    superset_boxes = {image.path: list_boxes(image) for image in superset.photos}
    return all(superset_boxes.get(image.path) == list_boxes(image) for image in subset.photos)


def _read_label_file(path: Path, image_index: ImageIndex) -> LabelledSet:
    document = read_json(path)
    with report_parse_errors(path):
        categories, image_entries = document["categories"], document["images"]
        class_names = {parse_coco_id(category["id"]): parse_class_name(category["name"]) for category in categories}
        boxes_by_image: dict[int | str, list[Box]] = {parse_coco_id(entry["id"]): [] for entry in image_entries}
        if len(boxes_by_image) < len(image_entries) or len(class_names) < len(categories):
            raise BalgapError(f"{path} gives one id to several images or categories. Export it again.")

        used_category_ids = set()
        for annotation in document.get("annotations") or ():
            image_id, category_id = parse_coco_id(annotation["image_id"]), parse_coco_id(annotation["category_id"])
            if image_id not in boxes_by_image or category_id not in class_names:
                raise BalgapError(
                    f"{path}: an annotation has image_id {image_id!r} and category_id {category_id!r}, "
                    "and one of them is not listed. Export it again."
                )
            boxes_by_image[image_id].append(_parse_annotation(annotation, class_names[category_id]))
            used_category_ids.add(category_id)

        images = [
            LabelledPhoto(
                image_index.find_by_name(entry["file_name"], path),
                tuple(boxes_by_image[parse_coco_id(entry["id"])]),
                entry["id"],
                entry["file_name"],
                parse_image_size(entry.get("width"), entry.get("height")),
            )
            for entry in image_entries
        ]
    # Roboflow's parent category has no boxes and may share its name with a class, whose id must come last to win.
    category_ids = sorted(class_names, key=used_category_ids.__contains__)
    return LabelledSet(images, {class_names[key]: key for key in category_ids if isinstance(key, int)})


def _parse_annotation(annotation: Mapping[str, Any], class_name: str) -> Box:
    """Take the box from `bbox`, or from `segmentation` where `bbox` is absent or incomplete."""
    segmentation = _parse_segmentation(annotation.get("segmentation"))
    bbox = annotation.get("bbox")
    corners: Corners = EMPTY_BOX
    if bbox and not any(value in (None, "") for value in bbox):
        if len(bbox) != 4:
            raise ValueError(f"annotation {annotation.get('id')!r} has bbox {bbox}; expected [x, y, width, height]")
        left, top, width, height = map(float, bbox)
        degrees = float((annotation.get("attributes") or {}).get("rotation") or 0)
        corners = rotate_box((left, top, left + width, top + height), degrees)
    elif isinstance(segmentation, dict):
        corners = compute_rle_box(segmentation)
    elif segmentation:
        corners = compute_bounding_box(list(chain(*segmentation)))
    return Box(class_name, corners, crowd=parse_flag(annotation.get("iscrowd")), segmentation=segmentation)


def _parse_segmentation(value: object) -> list[list[float]] | RunLengthEncoding | None:
    """Return polygons of at least three vertices or a compressed RLE; None if `value` has neither."""
    if isinstance(value, dict):
        return compress_rle(value) if value.get("counts") else None
    if not isinstance(value, list) or not value:
        return None
    if isinstance(value[0], dict):
        return _parse_segmentation(value[0]) if len(value) == 1 else None
    polygons = value if isinstance(value[0], list) else [value]
    if len(polygons) >= 3 and all(len(vertex) == 2 for vertex in polygons):
        polygons = [polygons]
    flattened = [list(chain(*polygon)) if polygon and isinstance(polygon[0], list) else polygon for polygon in polygons]
    valid = [polygon for polygon in flattened if len(polygon) >= 6 and len(polygon) % 2 == 0 and None not in polygon]
    return [list(map(float, polygon)) for polygon in valid] or None
