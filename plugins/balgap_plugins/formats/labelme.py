"""LabelMe JSON: one file of shapes for each image."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image

from balgap import (
    BalgapError,
    ImageIndex,
    LabelledPhoto,
    LabelledSet,
    Options,
    image_size,
    is_photo,
    store_embedded_image,
)
from balgap_plugins.formats.label_files import (
    describe_skipped_shapes,
    filter_by_content,
    find_negative_images,
    parse_class_name,
    parse_flag,
    parse_image_size,
    read_json,
    report_parse_errors,
)
from balgap_plugins.formats.shapes import (
    Shape,
    compute_bounding_box,
    create_ellipse,
    create_mask,
    create_polygon,
    merge_shapes,
    parse_points,
)

SHAPES_WITHOUT_AREA = ("point", "points", "line")


@dataclass
class LabelMeFormat:
    """Reads LabelMe files, whose image lies in the export or is embedded as `imageData`."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return any(_find_label_files(files))

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        image_index = ImageIndex(files)
        label_files = list(_find_label_files(files))
        skipped_shapes: Counter[str] = Counter()
        images = [_read_label_file(path, directory, image_index, skipped_shapes) for path in label_files]
        images += find_negative_images(images)
        return LabelledSet(images, label_files=label_files, notes=describe_skipped_shapes(skipped_shapes))


def _find_label_files(files: Sequence[Path]) -> Iterator[Path]:
    return filter_by_content(files, ".json", '"shapes"', '"image(Path|Data)"')


def _read_label_file(
    path: Path, directory: Path, image_index: ImageIndex, skipped_shapes: Counter[str]
) -> LabelledPhoto:
    """Read one image's objects, and add the shapes that have no area to `skipped_shapes`."""
    document = read_json(path)
    with report_parse_errors(path):
        image_path, image_name = _find_image(path, document, directory, image_index)
        # Shapes with one label and one group id are the parts of one object.
        objects: defaultdict[tuple[str, int | str], list[Mapping[str, Any]]] = defaultdict(list)
        for index, entry in enumerate(document["shapes"] or ()):
            if entry.get("shape_type") in SHAPES_WITHOUT_AREA:
                skipped_shapes[entry["shape_type"]] += 1
                continue
            group_id = entry.get("group_id")
            objects[parse_class_name(entry["label"]), index if group_id in (None, "") else str(group_id)].append(entry)
        boxes = tuple(
            merge_shapes(
                class_name,
                [_parse_shape(entry, image_path) for entry in entries],
                difficult=parse_flag(entries[0].get("difficult")),
            )
            for (class_name, _), entries in objects.items()
        )
        size = parse_image_size(document.get("imageWidth"), document.get("imageHeight"))
        return LabelledPhoto(image_path, boxes, name=image_name, size=size)


def _find_image(
    path: Path, document: Mapping[str, Any], directory: Path, image_index: ImageIndex
) -> tuple[Path, str | None]:
    """Return the image of the label file's own name, else that of `imagePath`, else the embedded one.

    An embedded image is stored outside the export, so its name within the export is returned too.
    """
    listed_name = PureWindowsPath(document.get("imagePath") or f"{path.stem}.jpg")
    try:
        return image_index.find_by_label_file(path), None
    except BalgapError:
        pass
    try:
        return image_index.find_by_name(listed_name.as_posix(), path), None
    except BalgapError:
        if not document.get("imageData"):
            raise
    file_name = listed_name.name if is_photo(Path(listed_name.name)) else f"{path.stem}.jpg"
    image_path = store_embedded_image(file_name, base64.b64decode(document["imageData"]))
    try:
        image_size(image_path)
    except BalgapError as error:
        raise ValueError("imageData is not an image") from error
    return image_path, (path.parent / file_name).relative_to(directory).as_posix()


def _parse_shape(entry: Mapping[str, Any], image_path: Path) -> Shape:
    points = parse_points(entry["points"])
    match entry.get("shape_type"):
        case "circle":
            radius = float(np.linalg.norm(points[1] - points[0]))
            return create_ellipse(points[0].tolist(), (radius, radius))
        case "mask" if entry.get("mask"):
            with Image.open(io.BytesIO(base64.b64decode(entry["mask"]))) as mask_image:
                crop = np.asarray(mask_image.convert("L")) > 0
            left, top = points.min(axis=0).astype(int).tolist()
            return Shape(compute_bounding_box(points), rle=create_mask(crop, left, top, image_size(image_path)).rle)
        case "polygon" | None:
            return create_polygon(points)
        case _:
            return Shape(compute_bounding_box(points))
