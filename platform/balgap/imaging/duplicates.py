"""Finds copies of an image that were re-encoded, resized, reoriented or converted to grayscale.

A perceptual hash selects a few candidates, and a comparison of the pixels tells a copy from a similar video frame.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.io import image_size, read_image
from balgap.structures import Image

type FloatImage = NDArray[np.float32]

THUMBNAIL_SIZE = 64
HASH_SIZE = 16
ORIENTATION_COUNT = 8
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)
GAMMA = 2.2
MIN_HASH_CORRELATION = 0.97
MIN_GRAYSCALE_HASH_CORRELATION = 0.9
"""Between a grayscale and a colour image. It is lower because programs weight the channels differently."""
MAX_CANDIDATES = 3
"""Pixel comparisons per image, which bounds the time for footage from a fixed camera."""
JPEG_BLOCK_SIZE = 8
MAX_HASH_RESIDUAL = 4
"""In 8-bit levels. It rejects most frames of a fixed camera without decoding them again."""
QUERY_BATCH_SIZE = 256
COMPARISON_SIZE = 256
MAX_COLOUR_DIFFERENCE = 16
"""Mean absolute difference of a channel, in 8-bit levels. It allows for a colour profile that was removed."""
MIN_GRADIENT = 2
"""In 8-bit levels per pixel. Without this floor, compression artifacts would dominate an image with little texture."""


@dataclass(frozen=True)
class Tolerance:
    """Limits on the residual between an image and its copy."""

    relative_residual: float
    """RMS residual over RMS gradient. A camera motion of this many pixels gives about the same ratio."""
    local_residual: float
    """In 8-bit levels. An object that moved in front of a fixed camera exceeds it."""


SAME_SIZE_TOLERANCE = Tolerance(relative_residual=0.28, local_residual=14)
RESIZED_TOLERANCE = Tolerance(relative_residual=0.6, local_residual=45)
"""Nearest-neighbour resampling aliases an image and shifts it by a fraction of a pixel."""


def compute_fingerprint(thumbnail: Image) -> bytes:
    """Compute the perceptual hash of an RGB or RGBA thumbnail: 16x16 low-pass RGB values, as float16."""
    return _resample_smoothly(thumbnail[..., :3], HASH_SIZE, HASH_SIZE).astype(np.float16).tobytes()


class DuplicateIndex:
    """A set of reference images, searchable for those of which other images are copies.

    An image is a (path, fingerprint) pair. An empty fingerprint is computed from the file.
    """

    def __init__(self, references: Sequence[tuple[Path, bytes]]) -> None:
        self._paths = [path for path, _ in references]
        self._hashes = _decode_hashes(references)
        luma = self._hashes @ LUMA_WEIGHTS
        oriented = [_reorient(luma, orientation, axes=(1, 2)) for orientation in range(ORIENTATION_COUNT)]
        self._vectors = _normalise_hashes(np.stack(oriented, axis=1))
        self._is_grayscale = np.repeat([_is_grayscale(value) for value in self._hashes], ORIENTATION_COUNT)
        self._read_size = cache(image_size)
        self._read_pixels = lru_cache(128)(lambda path: read_image(path, 2 * COMPARISON_SIZE))

    def find_originals(self, images: Sequence[tuple[Path, bytes]]) -> Iterator[Path | None]:
        """Yield, for each image, the path of the reference image of which it is a copy, or None."""
        for batch in batched(images, QUERY_BATCH_SIZE, strict=False):
            hashes = _decode_hashes(batch)
            correlations = _normalise_hashes(hashes @ LUMA_WEIGHTS) @ self._vectors.T
            for (path, _), image_hash, image_correlations in zip(batch, hashes, correlations, strict=True):
                rows = self._select_candidates(image_hash, image_correlations)
                matching_rows = (row for row in rows if self._is_copy(path, image_hash, row))
                yield next((self._paths[row // ORIENTATION_COUNT] for row in matching_rows), None)

    def _select_candidates(self, image_hash: FloatImage, correlations: FloatImage) -> list[int]:
        """Return the rows of the index whose correlation with `image_hash` is high enough, highest first."""
        rows = np.flatnonzero(correlations >= MIN_GRAYSCALE_HASH_CORRELATION)
        is_converted = self._is_grayscale[rows] != _is_grayscale(image_hash)
        rows = rows[is_converted | (correlations[rows] >= MIN_HASH_CORRELATION)]
        return rows[np.argsort(-correlations[rows])[:MAX_CANDIDATES]].tolist()

    def _is_copy(self, path: Path, image_hash: FloatImage, row: int) -> bool:
        """Return whether the image at `path` is a copy of the reference image and orientation in `row` of the index."""
        reference_index, orientation = divmod(row, ORIENTATION_COUNT)
        reference_path = self._paths[reference_index]
        size = self._read_size(path)
        is_same_size = sorted(size) == sorted(self._read_size(reference_path))
        # A JPEG's thumbnail is aligned exactly only if the image consists of whole blocks.
        if is_same_size and not any(length % JPEG_BLOCK_SIZE for length in size):
            reference_hash = _reorient(self._hashes[reference_index], orientation, axes=(0, 1))
            residual, _ = _compute_residual(image_hash, np.ascontiguousarray(reference_hash))
            if np.abs(residual).max() > MAX_HASH_RESIDUAL:
                return False
        reference = _reorient(self._read_pixels(reference_path), orientation, axes=(0, 1))
        tolerance = SAME_SIZE_TOLERANCE if is_same_size else RESIZED_TOLERANCE
        return is_same_image(self._read_pixels(path), reference, tolerance)


def is_same_image(first: Image, second: Image, tolerance: Tolerance) -> bool:
    """Return whether two RGB images of one orientation differ only by resampling, compression and colour space."""
    height, width = np.minimum(first.shape[:2], second.shape[:2]).clip(2, COMPARISON_SIZE).tolist()
    smoothed = [_resample_smoothly(image, width, height) for image in (first, second)]
    residual, gradient = _compute_residual(*smoothed)
    relative_residual = np.sqrt(np.mean(residual**2) / max(float(np.mean(gradient**2)), MIN_GRADIENT**2))
    if relative_residual >= tolerance.relative_residual:
        return False
    if (np.abs(residual) - gradient).max() >= tolerance.local_residual:
        return False
    if _is_grayscale(smoothed[0]) != _is_grayscale(smoothed[1]):
        return True
    return bool(np.abs(smoothed[0] - smoothed[1]).mean(axis=(0, 1)).max() < MAX_COLOUR_DIFFERENCE)


def _compute_residual(source: FloatImage, target: FloatImage) -> tuple[FloatImage, FloatImage]:
    """Regress the luma of one RGB image on the channels of the other, which is the colour one if only one is.

    Returns the residual and the luma's gradient magnitude, both as height x width.
    """
    import cv2

    if _is_grayscale(source):
        source, target = target, source
    luma = target @ LUMA_WEIGHTS
    if _is_grayscale(target):
        # Colour-managed programs weight the channels in linear light.
        luminance = (source**GAMMA @ LUMINANCE_WEIGHTS) ** (1 / GAMMA)
        source = np.dstack([source, luminance])
    channel_count = source.shape[2]
    channels = source.reshape(-1, channel_count) - np.array(cv2.mean(source)[:channel_count], np.float32)
    centred_luma = luma.ravel() - luma.mean()
    weights = np.linalg.lstsq(channels.T @ channels, channels.T @ centred_luma, rcond=1e-5)[0]
    residual = (centred_luma - channels @ weights).reshape(luma.shape)
    return residual, np.hypot(*np.gradient(luma))


def _resample_smoothly(image: Image, width: int, height: int) -> FloatImage:
    """Resize an image and blur it by one pixel, which hides the choice of resampling filter."""
    import cv2

    resized = cv2.resize(np.ascontiguousarray(image, np.float32), (width, height), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(resized, (5, 5), 1)


def _decode_hashes(images: Sequence[tuple[Path, bytes]]) -> FloatImage:
    """Return the images' fingerprints as N x 16 x 16 x 3 values."""
    content = b"".join(
        fingerprint or compute_fingerprint(read_image(path, THUMBNAIL_SIZE)) for path, fingerprint in images
    )
    return np.frombuffer(content, np.float16).astype(np.float32).reshape(-1, HASH_SIZE, HASH_SIZE, 3)


def _normalise_hashes(hashes: FloatImage) -> NDArray[np.float32]:
    """Flatten the 16x16 luma of hashes to zero-mean unit vectors, whose dot products are correlations."""
    vectors = hashes.reshape(-1, HASH_SIZE**2)
    vectors = vectors - vectors.mean(axis=1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(0.1)


def _is_grayscale(image: FloatImage) -> bool:
    """Return whether no channel differs from the green one by a whole level."""
    return all(np.abs(image[..., channel] - image[..., 1]).max() < 1 for channel in (0, 2))


def _reorient[Scalar: np.generic](array: NDArray[Scalar], orientation: int, axes: tuple[int, int]) -> NDArray[Scalar]:
    """Apply one of the eight rotations and reflections that an EXIF orientation tag can stand for."""
    is_mirrored, quarter_turns = divmod(orientation, 4)
    mirrored = np.flip(array, axes[1]) if is_mirrored else array
    return np.rot90(mirrored, quarter_turns, axes)
