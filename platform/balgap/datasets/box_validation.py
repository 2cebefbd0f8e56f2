"""Checks labelled boxes against their images, and clips them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from balgap.datasets.task import Annotation, ImageFile
from balgap.structures import Box, LabelledPhoto
from balgap_registry.errors import BalgapError

MAX_NORMALIZED_COORDINATE = 2
"""The largest value that a normalized position plus a normalized size can have."""
EDGE_TOLERANCE = 2
"""Pixels by which a box may pass the edge of an image and still count as fitting it."""


def check_pixel_units(boxes: Sequence[Sequence[float]], source: Path) -> None:
    """Raise `BalgapError` if all the `xyxy` boxes of `source` that have an area look normalized to 0 to 1."""
    boxes_with_area = [box for box in boxes if box[0] != box[2] and box[1] != box[3]]
    if boxes_with_area and all(max(box) <= MAX_NORMALIZED_COORDINATE for box in boxes_with_area):
        raise BalgapError(
            f"Every box in {source} lies within 0 to 1, so its coordinates are normalized; expected pixels. "
            "Multiply them by the image's width and height, or export them again."
        )


def check_stated_sizes(images: Sequence[LabelledPhoto], image_files: Mapping[Path, ImageFile]) -> None:
    """Raise `BalgapError` if labels were made for another size than that of the upright image.

    Some tools show the upright image but state the size as stored, before its EXIF rotation. Such labels pass if
    they prove it: every box fits the upright size, and at least one does not fit the stated size.
    """
    transposed_images = []
    for image in images:
        size = image_files[image.path].width, image_files[image.path].height
        if not image.boxes or not image.size or not all(image.size) or tuple(image.size) == size:
            continue
        if tuple(image.size) != size[::-1]:
            raise BalgapError(
                f"{image.path} is {size[0]}x{size[1]}, but its labels were made for {image.size[0]}x{image.size[1]}. "
                "It was resized or cropped since; export the image and its labels together."
            )
        transposed_images.append((image, size))
    misfits = [(image, size) for image, size in transposed_images if not _fits_size(image.boxes, size)]
    is_upright = any(not _fits_size(image.boxes, size[::-1]) for image, size in transposed_images)
    if transposed_images and (misfits or not is_upright):
        image, (width, height) = (misfits or transposed_images)[0]
        raise BalgapError(
            f"{image.path} is {width}x{height} after its EXIF rotation, but its labels state {height}x{width}, so the "
            "boxes may refer to the unrotated pixels. If they were drawn on the upright image, correct the stated "
            "size; otherwise remove the image's EXIF orientation tag."
        )


def create_annotations(
    image: LabelledPhoto, image_file: ImageFile, labels: Mapping[str, int]
) -> tuple[Annotation, ...]:
    """Clip the boxes of `image` to its size, drop those with no area, and map class names through `labels`."""
    annotations = []
    for box in image.boxes:
        if not all(map(math.isfinite, box.xyxy)):
            raise BalgapError(f"A {box.name} box of {image.path} is {box.xyxy}; expected finite numbers.")
        left, right = sorted(min(max(float(x), 0.0), float(image_file.width)) for x in box.xyxy[0::2])
        top, bottom = sorted(min(max(float(y), 0.0), float(image_file.height)) for y in box.xyxy[1::2])
        if right > left and bottom > top:
            xyxy = (left, top, right, bottom)
            annotations.append(Annotation(labels[box.name], xyxy, box.crowd, box.difficult, box.segmentation))
    return tuple(annotations)


def _fits_size(boxes: Sequence[Box], size: tuple[int, int]) -> bool:
    """Return whether no box extends over `EDGE_TOLERANCE` pixels beyond the (width, height) `size`."""
    width, height = size
    return all(
        max(box.xyxy[0::2]) <= width + EDGE_TOLERANCE and max(box.xyxy[1::2]) <= height + EDGE_TOLERANCE
        for box in boxes
    )
