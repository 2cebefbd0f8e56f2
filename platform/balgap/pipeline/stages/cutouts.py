"""The stage that cuts each object out of its seed image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from balgap.datasets.seed_masks import MAX_MASK_SIZE, draw_mask_grid, load_seed_mask
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import mask_box
from balgap.imaging.io import read_image, write_image
from balgap.imaging.transforms import resize, shrink
from balgap.imaging.visualization import contact_sheet, render_cutout, spread
from balgap.storage.artifacts import CutoutRow, CutoutStore, MaskDirectory, get_image_path, write_cutout, write_index
from balgap.structures import Cutout, Image, Mask
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.datasets.task import SeedImage
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MAX_SOURCE_IMAGE_SIZE = 640
MAX_PREVIEW_COUNT = 96


@dataclass(frozen=True, kw_only=True)
class ExtractCutouts(Stage[CutoutStore]):
    """Crops seed images and rendered views to their masks. A seed image with a rejected mask is left out and named."""

    seed_images: Sequence[SeedImage]
    class_names: Sequence[str]
    """Each of these classes must get at least one cutout."""
    predicted_masks: Stage[MaskDirectory] | None
    renders: Stage[CutoutStore] | None
    max_size: int
    """The longer side of a cutout is at most this many pixels."""
    fill_holes: bool

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the cutouts and a grid of their masks. Raises if a class has no usable mask."""
        mask_directory = inputs.read(self.predicted_masks)
        rows: list[CutoutRow] = []
        rejected_seed_images = []
        for index in ctx.steps(len(self.seed_images)):
            seed_image = self.seed_images[index]
            mask, rejection_reason = load_seed_mask(seed_image, mask_directory)
            if rejection_reason:
                ctx.note(f"{seed_image.name} is not trained on: its predicted mask {rejection_reason}. Provide a mask.")
                rejected_seed_images.append(seed_image)
                continue
            image, mask = self._load_seed_image(seed_image, mask)
            row = store_cutout(output_directory, len(rows), Cutout(image, mask, seed_image.label), self.max_size)
            rows.append(row | {"caption": seed_image.format_caption(self.class_names)})
        if self.renders:
            renders = inputs.read(self.renders)
            for index, render in enumerate(renders):
                image = _extend_edge_colors(render.image, render.mask)
                row = store_cutout(output_directory, len(rows), replace(render, image=image), self.max_size)
                rows.append(row | {"caption": renders.get_caption(index)})

        class_indices = {row["label"] for row in rows}
        missing_classes = [name for index, name in enumerate(self.class_names) if index not in class_indices]
        if missing_classes:
            raise BalgapError(
                f"No usable mask was found for {', '.join(missing_classes)}. Give masks, or try another --mask."
            )
        write_index(output_directory, rows)
        if self.seed_images:
            previewed = {*spread(self.seed_images, MAX_PREVIEW_COUNT), *rejected_seed_images}
            previewed_images = [item for item in self.seed_images if item in previewed]
            ctx.picture("masks", draw_mask_grid(previewed_images, mask_directory, self.class_names))

    def read_output(self, directory: Path, record: StageRecord) -> CutoutStore:
        return CutoutStore(directory)

    def _load_seed_image(self, seed_image: SeedImage, mask: Mask) -> tuple[Image, Mask]:
        """Return the image, decoded at a size that gives the object `max_size` pixels, and its mask at that size."""
        left, top, right, bottom = mask_box(mask)
        required_size = self.max_size * max(mask.shape) // max(right - left, bottom - top)
        image = read_image(
            seed_image.image_file.path, min(max(required_size, MAX_SOURCE_IMAGE_SIZE), 2 * MAX_MASK_SIZE)
        )
        if self.fill_holes:
            mask = _fill_holes(mask)
        mask = _resize_mask(mask, image)
        if seed_image.image_file.has_alpha_mask:
            image = _extend_edge_colors(image, mask)
        return image, mask


def store_cutout(directory: Path, index: int, uncropped: Cutout, max_size: int) -> CutoutRow:
    """Write `uncropped`, cropped to its mask and to at most `max_size` pixels a side, and its whole image.

    Returns its row, with the object's box in that image.
    """
    image, mask, class_index = uncropped.image, uncropped.mask, uncropped.label
    left, top, right, bottom = box = mask_box(mask)
    crop = shrink(image[top:bottom, left:right], max_size)
    write_cutout(directory, index, Cutout(crop, _resize_mask(mask[top:bottom, left:right], crop), class_index))
    source_image = shrink(image, MAX_SOURCE_IMAGE_SIZE)
    write_image(get_image_path(directory, index), source_image)
    return {"label": class_index, "box": [value * source_image.shape[1] / image.shape[1] for value in box]}


def draw_cutout_grid(cutouts: CutoutStore) -> Image:
    """Draw up to `MAX_PREVIEW_COUNT` of `cutouts`, each with its caption."""
    indices = spread(range(len(cutouts)), MAX_PREVIEW_COUNT)
    tiles = [render_cutout(cutouts[index]) for index in indices]
    return contact_sheet(tiles, 10, 160, captions=[cutouts.get_caption(index) for index in indices])


def _resize_mask(mask: Mask, image: Image) -> Mask:
    """Resize `mask` to the size of `image`. The threshold drops as needed to keep a thin object."""
    coverage = resize(mask * np.uint8(255), *image.shape[1::-1])
    return coverage >= min(128, max(1, int(coverage.max())))


def _fill_holes(mask: Mask) -> Mask:
    """Add to `mask` every background region that is not connected to the image border."""
    background = np.pad(~mask, 1, constant_values=True).astype(np.uint8)
    _, component_labels = cv2.connectedComponents(background, connectivity=4)
    return component_labels[1:-1, 1:-1] != component_labels[0, 0]


def _extend_edge_colors(image: Image, mask: Mask) -> Image:
    """Give pixels near the object its nearest colour, and the rest gray.

    Transparent pixels hold arbitrary colours, which interpolation would blend into the object's edge.
    """
    if mask.all():
        return image
    from scipy.ndimage import distance_transform_edt

    distances, nearest_indices = distance_transform_edt(~mask, return_indices=True)
    is_near_object = distances[..., None] <= max(mask.shape) / 60 + 2
    return np.where(is_near_object, image[tuple(nearest_indices)], np.uint8(128))
