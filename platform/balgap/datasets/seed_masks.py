"""Loads a seed image's provided or predicted mask, and draws masks on an image grid."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from balgap.datasets.mask_polarity import resolve_seed_mask_polarity
from balgap.imaging.io import read_image
from balgap.imaging.masks import get_border, read_mask
from balgap.imaging.transforms import resize
from balgap.imaging.visualization import contact_sheet
from balgap.storage.artifacts import get_mask_path
from balgap.structures import Image, Mask
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.datasets.task import SeedImage

MAX_MASK_SIZE = 2048
"""The longer side, in pixels, to which a larger mask is downscaled."""
MIN_PREDICTED_AREA_FRACTION = 0.001
MAX_PREDICTED_BORDER_FRACTION = 0.6
GRID_CELL_SIZE = 160
_ACCEPTED_OVERLAY_COLOR = (20, 20, 60)
_REJECTED_OVERLAY_COLOR = (200, 0, 0)


def load_seed_mask(seed_image: SeedImage, predicted_directory: Path | None) -> tuple[Mask, str]:
    """Return a seed image's mask at up to `MAX_MASK_SIZE` pixels, and the reason for rejecting it, or an empty string.

    The order of precedence is a correction, a mask in `predicted_directory`, a mask file, and the alpha channel.
    Only predicted masks are rejected; a provided mask that is empty raises a `BalgapError`.
    """
    if predicted_directory and not seed_image.is_mask_correction:
        predicted_path = get_mask_path(predicted_directory, seed_image.prediction_key)
        if predicted_path.exists():
            mask = read_image(predicted_path)[..., 0] > 127
            return mask, _get_rejection_reason(mask)

    if seed_image.mask is None:
        mask = read_image(seed_image.image_file.path, MAX_MASK_SIZE, alpha=True)[..., 3] > 127
    else:
        resolver = partial(resolve_seed_mask_polarity, seed_image)
        use_alpha = seed_image.mask.has_alpha_mask
        mask = read_mask(seed_image.mask.path, MAX_MASK_SIZE, use_alpha=use_alpha, resolve_polarity=resolver)
    if not mask.any():
        source = f"mask {seed_image.mask.path}" if seed_image.mask else "alpha channel"
        raise BalgapError(
            f"The {source} of {seed_image.image_file.path} is empty. Paint the object, or delete the mask."
        )
    return mask, ""


def _get_rejection_reason(predicted_mask: Mask) -> str:
    """Return why a predicted mask is unusable, as the predicate of a sentence, or an empty string."""
    if not predicted_mask.any():
        return "is empty: no object that matches the other images of its class was found"
    if predicted_mask.mean() < MIN_PREDICTED_AREA_FRACTION:
        return "is nearly empty"
    if get_border(predicted_mask).mean() > MAX_PREDICTED_BORDER_FRACTION:
        return "is the backdrop"
    return ""


def draw_mask_grid(
    seed_images: Sequence[SeedImage], predicted_directory: Path | None, class_names: Sequence[str] = ()
) -> Image:
    """Draw a grid of the seed images with their backgrounds darkened, in red where the mask is rejected.

    Each caption is the class name and the file name. Without `class_names`, the directory's name stands for the class.
    """
    tiles = []
    for seed_image in seed_images:
        image = read_image(seed_image.image_file.path, GRID_CELL_SIZE)
        mask, rejection_reason = load_seed_mask(seed_image, predicted_directory)
        overlay_color = np.array(_REJECTED_OVERLAY_COLOR if rejection_reason else _ACCEPTED_OVERLAY_COLOR, np.uint8)
        is_object = resize(mask * np.uint8(255), image.shape[1], image.shape[0]) > 127
        tiles.append(np.where(is_object[..., None], image, image // 4 + overlay_color // 4 * 3))
    column_count = max(8, round(len(tiles) ** 0.5))
    captions = [seed_image.format_caption(class_names) for seed_image in seed_images]
    return contact_sheet(tiles, column_count, GRID_CELL_SIZE, captions=captions)
