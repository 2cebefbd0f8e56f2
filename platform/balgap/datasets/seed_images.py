"""Finds and checks the seed images of a class, with their masks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from balgap.datasets.image_files import inspect_images
from balgap.datasets.mask_matching import is_image_or_mask, pair_images_with_masks
from balgap.datasets.meshes import find_mesh_assets
from balgap.datasets.task import ImageFile, SeedImage
from balgap.datasets.video_frames import extract_seed_frames
from balgap.imaging.discovery import find_depth_maps, list_files
from balgap.imaging.video import is_video
from balgap_registry.errors import BalgapError

MIN_SEED_IMAGE_SIZE = 8
"""In pixels, of the longer side."""
MAX_SIBLING_MASKS = 4
_TURNTABLE_STEM = re.compile(r"NP(?P<camera>\d)_(?P<angle>\d+)")
# BigBIRD's cameras 1 to 5 rise from the horizon to overhead. The oblique ones show the most faces.
_PREFERRED_CAMERAS = (2, 4)
_DEGREES_BETWEEN_CAMERAS = 22.0


@dataclass(frozen=True)
class SeedSource:
    """The files of one seed image, before they are decoded."""

    label: int
    image_path: Path
    mask_path: Path | None = None
    is_mask_correction: bool = False
    video_path: Path | None = None
    """The video of which `image_path` is a frame."""


def find_seed_sources(directory: Path, label: int) -> list[SeedSource]:
    """Return the images under `directory` with their masks, followed by the frames extracted from its videos."""
    files = list_files(directory)
    paths = [path for path in files if is_image_or_mask(path)]
    excluded_paths = find_mesh_assets(directory) | find_depth_maps(paths, directory)
    masks_by_image = pair_images_with_masks(sorted(set(paths) - excluded_paths), directory)
    sources = [SeedSource(label, image_path, mask_path) for image_path, mask_path in masks_by_image.items()]

    # The video of a Live Photo has the stem of its image, and shows the same view.
    image_locations = {path.with_suffix("") for path in masks_by_image}
    for path in files:
        if is_video(path) and path.with_suffix("") not in image_locations:
            sources += [SeedSource(label, frame_path, video_path=path) for frame_path in extract_seed_frames(path)]
    return sources


def select_views(sources: Sequence[SeedSource], view_count: int | None) -> list[SeedSource]:
    """Return at most `view_count` sources, evenly spaced in the list or, for BigBIRD's names, around the turntable."""
    if view_count is None or len(sources) <= view_count:
        return list(sources)
    matches = [_TURNTABLE_STEM.fullmatch(source.image_path.stem) for source in sources]
    if not all(matches):
        return [sources[index * len(sources) // view_count] for index in range(view_count)]

    cameras, angles = np.array([[int(match["camera"]), int(match["angle"])] for match in matches if match]).T
    selected_indices: list[int] = []
    for view_index in range(view_count):
        camera = _PREFERRED_CAMERAS[view_index % len(_PREFERRED_CAMERAS)]
        angle = 360 * view_index / view_count
        distances = np.abs((angles - angle + 180) % 360 - 180) + _DEGREES_BETWEEN_CAMERAS * np.abs(cameras - camera)
        distances[selected_indices] = np.inf
        selected_indices.append(int(distances.argmin()))
    return [sources[index] for index in sorted(selected_indices)]


def load_seed_images(sources: Sequence[SeedSource]) -> tuple[SeedImage, ...]:
    """Decode each source. Raises a `BalgapError` for unreadable files, a tiny image or a mask of another size."""
    files = inspect_images([path for source in sources for path in (source.image_path, source.mask_path) if path])
    masks_by_label: defaultdict[int, list[ImageFile]] = defaultdict(list)
    for source in sources:
        if source.mask_path and len(masks_by_label[source.label]) <= MAX_SIBLING_MASKS:
            masks_by_label[source.label].append(files[source.mask_path])
    seed_images = []
    for source in sources:
        image = files[source.image_path]
        mask = files[source.mask_path] if source.mask_path else None
        if max(image.width, image.height) < MIN_SEED_IMAGE_SIZE:
            raise BalgapError(
                f"The seed image {image.path} is {image.width}x{image.height}, expected at least "
                f"{MIN_SEED_IMAGE_SIZE} pixels on its longer side. Replace or remove it."
            )
        if mask and (mask.width, mask.height) != (image.width, image.height):
            raise BalgapError(
                f"The mask {mask.path} is {mask.width}x{mask.height}, but its image {image.path} is "
                f"{image.width}x{image.height} when upright. Save the mask at the image's size."
            )
        sibling_masks = tuple(other for other in masks_by_label[source.label] if mask and other != mask)
        seed_images.append(SeedImage(source.label, image, mask, source.is_mask_correction, sibling_masks))
    return tuple(seed_images)
