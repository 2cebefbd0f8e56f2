"""Selects sharp and varied frames from a video of an object."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.transforms import resize, shrink
from balgap.imaging.video import estimate_frame_count, read_video_frames
from balgap.structures import Image

MAX_CANDIDATE_COUNT = 600
"""Longer videos are sampled at regular intervals."""
SHARPNESS_IMAGE_SIZE = 480
THUMBNAIL_SIZE = 16
MIN_RELATIVE_SHARPNESS = 0.15
"""Relative to the 90th percentile of the video's sharpness."""
MIN_THUMBNAIL_DISTANCE = 2.0
"""RMS difference in 8-bit levels, under which two frames show the same view."""


def select_frame_indices(path: Path, max_count: int) -> list[int]:
    """Return the ascending indices of 1 to `max_count` frames of a video that are sharp and differ from one another."""
    step = estimate_frame_count(path) // MAX_CANDIDATE_COUNT + 1
    frame_indices, sharpness_values, thumbnails = [], [], []
    for frame in read_video_frames(path, step):
        image = shrink(frame.image, SHARPNESS_IMAGE_SIZE)
        frame_indices.append(frame.index)
        sharpness_values.append(_compute_sharpness(image))
        thumbnails.append(resize(image, THUMBNAIL_SIZE, THUMBNAIL_SIZE).ravel())
    selected = _select_candidates(np.array(sharpness_values), np.array(thumbnails, np.float64), max_count)
    return sorted(frame_indices[index] for index in selected)


def _compute_sharpness(image: Image) -> float:
    """Return the variance of the Laplacian, which motion blur and defocus reduce."""
    import cv2

    return float(cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.CV_32F).var())


def _select_candidates(sharpness: NDArray[np.float64], thumbnails: NDArray[np.float64], max_count: int) -> list[int]:
    """Run farthest-point sampling on the thumbnails, weighted by sharpness and starting from the sharpest frame."""
    weights = np.minimum(sharpness / max(float(np.percentile(sharpness, 90)), 1e-9), 1)
    selected = [int(sharpness.argmax())]
    distances = np.full(len(sharpness), np.inf)
    while len(selected) < max_count:
        distances_to_last = np.sqrt(np.mean((thumbnails - thumbnails[selected[-1]]) ** 2, axis=1))
        distances = np.minimum(distances, distances_to_last)
        is_eligible = (distances >= MIN_THUMBNAIL_DISTANCE) & (weights >= MIN_RELATIVE_SHARPNESS)
        if not is_eligible.any():
            break
        selected.append(int((distances * weights * is_eligible).argmax()))
    return selected
