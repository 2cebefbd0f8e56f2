"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages of the image size."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from balgap import BalgapError, Box, ImageIndex, LabelledPhoto, LabelledSet, Options, image_size, is_photo
from balgap_plugins.formats.label_files import (
    describe_skipped_shapes,
    filter_by_content,
    parse_class_name,
    parse_image_size,
    read_json,
    report_parse_errors,
)
from balgap_plugins.formats.shapes import (
    Shape,
    compute_bounding_box,
    create_ellipse,
    create_polygon,
    merge_shapes,
    parse_points,
    rotate_points,
)

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

type _Json = Mapping[str, Any]


@dataclass
class LabelStudioFormat:
    """Reads the rectangles, polygons and ellipses of submitted annotations. Predictions are not labels."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return any(_find_label_files(files))

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        image_index = ImageIndex(files)
        label_files = list(_find_label_files(files))
        skipped_shapes: Counter[str] = Counter()
        images = []
        for path in label_files:
            document = read_json(path)
            with report_parse_errors(path):
                for task in document if isinstance(document, list) else [document]:
                    regions = _list_regions(task)
                    if regions is not None:
                        images.append(_read_task(_find_image(task, path, image_index), regions, skipped_shapes))
        return LabelledSet(images, label_files=label_files, notes=describe_skipped_shapes(skipped_shapes))


def _find_label_files(files: Sequence[Path]) -> Iterator[Path]:
    return filter_by_content(files, ".json", '"original_width"', '"(rectangle|polygon|ellipse|brush)?labels"')


def _list_regions(task: _Json) -> list[_Json] | None:
    """Return the regions of a task's annotation, or None if nobody has submitted one."""
    if "data" not in task:
        if not task.get("annotation_id"):
            return None
        lists = [value for value in task.values() if isinstance(value, list)]
        return [
            entry for entries in lists for entry in entries if isinstance(entry, dict) and "original_width" in entry
        ]

    submitted = [annotation for annotation in task.get("annotations") or () if not annotation.get("was_cancelled")]
    annotations = [annotation for annotation in submitted if annotation.get("ground_truth")] or submitted
    versions = [_merge_results(annotation["result"] or ()) for annotation in annotations]
    if any(regions != versions[0] for regions in versions):
        raise ValueError(
            f"task {task.get('id')} has {len(versions)} annotations that differ. "
            "Mark one as ground truth, or delete the others"
        )
    return versions[0] if versions else None


def _merge_results(results: Sequence[_Json]) -> list[_Json]:
    """Flatten results to regions as JSON-MIN has them. A shape and its label may be two results with one id."""
    regions: defaultdict[object, dict[str, Any]] = defaultdict(dict)
    for index, result in enumerate(results):
        if "original_width" in result:
            size = {key: result[key] for key in ("original_width", "original_height")}
            regions[result.get("id", index)] |= result["value"] | size
    return list(regions.values())


def _find_image(task: _Json, path: Path, image_index: ImageIndex) -> Path:
    """Return the image that a task's URL names, with or without the prefix that an upload receives."""
    fields = task.get("data", task)
    urls = [urlsplit(value) for value in fields.values() if isinstance(value, str)]
    names = [f"/{url.query[2:]}" if url.query.startswith("d=") else url.path for url in urls]
    image_names = list(dict.fromkeys(name for name in names if is_photo(Path(name))))
    if len(image_names) != 1:
        raise ValueError(f"task {task.get('id')} names {len(image_names)} images; expected 1")
    directory, separator, file_name = image_names[0].rpartition("/")
    if not image_index.has_stem(Path(file_name).stem):
        file_name = _UPLOAD_PREFIX.sub("", file_name)
    return image_index.find_by_name(directory + separator + file_name, path)


def _read_task(image_path: Path, regions: Sequence[_Json], skipped_shapes: Counter[str]) -> LabelledPhoto:
    """Convert one image's regions to objects, and add those that have no area to `skipped_shapes`."""
    size = image_size(image_path)
    stated_size = None
    boxes: list[Box] = []
    for region in regions:
        stated_size = parse_image_size(region["original_width"], region["original_height"])
        if "rle" in region:
            raise BalgapError(f"{image_path} has a brush label, which is not supported. Export the project as COCO.")
        shape = _parse_shape(region, size)
        if shape is None:
            skipped_shapes["keypoint"] += 1
            continue
        class_names = [name for key, names in region.items() if key.endswith("labels") for name in names]
        if not class_names:
            raise ValueError(f"a region of {image_path.name} has no label")
        boxes += [merge_shapes(parse_class_name(name), [shape]) for name in dict.fromkeys(class_names)]
    return LabelledPhoto(image_path, tuple(boxes), size=stated_size)


def _parse_shape(region: _Json, size: tuple[int, int]) -> Shape | None:
    """Return a region's shape in pixels, or None for a keypoint."""

    def get_pixels(x_key: str, y_key: str) -> list[float]:
        return [float(region[x_key]) * size[0] / 100, float(region[y_key]) * size[1] / 100]

    degrees = float(region.get("rotation") or 0)
    if "points" in region:
        return create_polygon(parse_points(region["points"]) * size / 100)
    if "radiusX" in region:
        return create_ellipse(get_pixels("x", "y"), get_pixels("radiusX", "radiusY"), degrees)
    if "height" not in region:
        return None
    top_left = get_pixels("x", "y")
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * get_pixels("width", "height") + top_left
    # Label Studio rotates a rectangle about its top left corner.
    return Shape(compute_bounding_box(rotate_points(corners, degrees, top_left)))
