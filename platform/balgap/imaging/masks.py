"""Converts mask files of any convention to boolean masks, and writes masks that are read back unchanged."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL.PngImagePlugin import PngInfo

from balgap.imaging.io import apply_orientation, open_image
from balgap.imaging.transforms import shrink
from balgap.structures import Mask
from balgap_registry.errors import BalgapError

MAX_LABEL_COUNT = 64
"""The most distinct values in a label mask. A file with more has soft edges."""
MIN_BINARY_FRACTION = 0.93
"""The fraction of pixels near the darkest or the brightest value from which an image may be a mask."""
GRAY_MASK_SCORE = 0.5
"""The lowest `compute_mask_score` of a mask without colours."""
_VOID_LABEL = 255
_VOC_VOID_COLOR = (224, 224, 192)
_POLARITY_KEY = "balgap:foreground"
_SAMPLE_SIZE = 256

type Values = NDArray[np.integer | np.floating]
"""Height x width, of any numeric type."""
type PolarityResolver = Callable[[Mask], bool | None]
"""Takes a mask's white pixels, and returns whether they are the background, or None if that is undecidable."""


def write_mask(path: Path, mask: Mask) -> None:
    """Write a mask as a PNG that is white on the object, with a text chunk that records this polarity."""
    metadata = PngInfo()
    metadata.add_text(_POLARITY_KEY, "white")
    Pillow.fromarray(mask * np.uint8(255)).save(path, "PNG", pnginfo=metadata)


def resolve_polarity_by_shape(is_white: Mask) -> bool | None:
    """The `PolarityResolver` that has no other evidence: white is the background if it covers the whole border."""
    return True if get_border(is_white).all() else None


def read_mask(
    path: Path,
    max_size: int,
    *,
    use_alpha: bool = False,
    resolve_polarity: PolarityResolver = resolve_polarity_by_shape,
) -> Mask:
    """Read a binary, soft or label mask, upright and downscaled to at most `max_size` pixels a side.

    With `use_alpha` the mask is the file's alpha channel. The result is true on the object, and may be empty.
    `resolve_polarity` decides where white can be either the background or a tightly cropped object.
    """
    with open_image(path) as image:
        is_jpeg = image.format in ("JPEG", "MPO")
        has_polarity_tag = image.info.get(_POLARITY_KEY) == "white"
        values = _decode_values(apply_orientation(image), use_alpha=use_alpha)

    is_pbm = path.suffix.lower() == ".pbm"
    min_value, max_value = float(values.min()), float(values.max())
    if min_value == max_value:
        mask = (values > 0) != is_pbm
    elif not (use_alpha or is_jpeg) and _is_label_mask(values):
        mask = _select_object_labels(values)
    else:
        mask = values > (min_value + max_value) / 2
        # Opaque pixels and a nonzero label mean the object by convention; white does not.
        is_inverted: bool | None
        if use_alpha or max_value <= MAX_LABEL_COUNT:
            is_inverted = bool(get_border(mask).all() and resolve_polarity(mask))
        else:
            is_inverted = not has_polarity_tag and _is_background(
                mask, (lambda _: True) if is_pbm else resolve_polarity
            )
        if is_inverted is None:
            raise BalgapError(
                f"The mask {path} is white on all four sides, so it shows either a black object on white or a "
                "tightly cropped white object. Save it with 1 on the object and 0 elsewhere, or delete it and "
                "give the seed image a transparent background."
            )
        if is_inverted:
            mask = ~mask
    return shrink(mask * np.uint8(255), max_size) > 127


def compute_mask_score(path: Path) -> float:
    """Return how much the content of an image file looks like a mask: 0 for a photograph, and up to 1.

    The score is positive for a nearly black-and-white image and for a label mask, and is highest without compression
    noise or soft edges.
    """
    with open_image(path) as image:
        image.draft(None, (_SAMPLE_SIZE, _SAMPLE_SIZE))
        is_jpeg = image.format in ("JPEG", "MPO")
        is_single_channel = len(image.getbands()) == 1
        size = min(image.width, _SAMPLE_SIZE), min(image.height, _SAMPLE_SIZE)
        sample = image.resize(size, Pillow.Resampling.NEAREST)
        if sample.mode.startswith(("I", "F")):
            return float(len(np.unique(np.asarray(sample))) <= MAX_LABEL_COUNT)
        sample = sample.convert("RGB")

    pixels = np.asarray(sample)
    brightest_channel, darkest_channel = pixels.max(axis=2), pixels.min(axis=2)
    is_extreme = (brightest_channel <= 8) | (darkest_channel >= int(brightest_channel.max()) - 8)
    is_gray = bool(np.ptp(pixels, axis=2).max() <= 8)
    has_few_colors = sample.getcolors(MAX_LABEL_COUNT) is not None
    is_binary = is_gray and is_extreme.mean() > MIN_BINARY_FRACTION
    is_label_image = has_few_colors and not is_jpeg
    if brightest_channel.min() > 8 or not (is_binary or is_label_image):
        return 0.0
    is_saturated = (brightest_channel == 0) | (darkest_channel == 255)
    evidence = [1, is_gray, not is_jpeg, is_saturated.mean(), is_single_channel]
    return float(np.average(evidence, weights=[2, 8, 2, 2, 1]))


def _decode_values(image: Pillow.Image, *, use_alpha: bool) -> Values:
    """Return one value per pixel, at the file's own bit depth and without colour management."""
    if use_alpha:
        return np.asarray(image.convert("RGBA").getchannel("A"))
    if image.mode.startswith(("I", "F", "L")) and len(image.getbands()) == 1:
        return np.nan_to_num(np.asarray(image))
    pixels = np.asarray(image.convert("RGB"))
    if image.mode == "P" and not pixels.any():
        return np.asarray(image)  # label indices without a palette
    values = pixels.max(axis=2)
    is_colored = values - pixels.min(axis=2) > 64
    if is_colored.any():
        is_white = pixels.min(axis=2) > 240
        if get_border(is_white).mean() > 0.5:
            return ~is_white * np.uint8(255)  # coloured paint on a white canvas
        values[(pixels == _VOC_VOID_COLOR).all(axis=2)] = 0
    return values


def _is_label_mask(values: Values) -> bool:
    """Return whether there are three or more values that form flat regions, unlike the values of soft edges."""
    labels = np.unique(values)
    if not 2 < len(labels) <= MAX_LABEL_COUNT or labels[-1] <= 1:
        return False
    if labels[-1] <= MAX_LABEL_COUNT:
        return True
    is_intermediate = (values > labels[0]) & (values < labels[-1])
    is_flat = (values[:-1, :-1] == values[1:, :-1]) & (values[:-1, :-1] == values[:-1, 1:])
    return bool((is_flat & is_intermediate[:-1, :-1]).sum() > is_intermediate.sum() / 2)


def _select_object_labels(values: Values) -> Mask:
    """Return the pixels of a label mask that are neither background nor VOC's void label."""
    if (get_border(values) == _VOID_LABEL).mean() > 0.5 and (values == _VOID_LABEL).mean() > 0.5:
        return values < _VOID_LABEL - 8  # gray labels on a white canvas
    is_object = values != values.min()
    part_labels = values[is_object & (values != _VOID_LABEL)]
    # Beside small indices 255 is the void label; beside gray levels it is one more part.
    if part_labels.max() <= MAX_LABEL_COUNT:
        is_object &= values != _VOID_LABEL
    return is_object


def _is_background(is_white: Mask, resolve_polarity: PolarityResolver) -> bool | None:
    """Return whether the white pixels of a black-and-white mask are the background, or None if that is undecidable."""
    import cv2

    height, width = is_white.shape
    corner_count = is_white[[0, 0, -1, -1], [0, -1, 0, -1]].sum()
    if corner_count < 2:
        return False
    if corner_count == 2:
        center_distances = np.abs(np.linspace(-1, 1, height))[:, None] + np.abs(np.linspace(-1, 1, width))
        if center_distances[is_white].mean() <= center_distances[~is_white].mean():
            return False
        # A tightly cropped object around a hole is also far from the centre, and touches all four sides.
        touches_all_sides = is_white[[0, -1]].any(axis=1).all() and is_white[:, [0, -1]].any(axis=0).all()
        return resolve_polarity(is_white) if touches_all_sides else True
    # A tightly cropped object also holds the corners. It holds the centre too, and its background is several notches.
    _, components = cv2.connectedComponents((~is_white).astype(np.uint8))
    notch_count = np.count_nonzero(np.unique(get_border(components)))
    if is_white[height // 2, width // 2] and notch_count >= 2:
        return False
    return resolve_polarity(is_white)


def get_border[T: np.generic](values: NDArray[T]) -> NDArray[T]:
    """Return the values of the outermost pixels as one vector."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
