"""Chooses target images and objects that are not near copies, and estimates which classes the target images show."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap import Detections, Image, resize

THUMBNAIL_SIZE = 16
MAX_FRAME_DIFFERENCE = 12
"""Frames are near copies if no value of their thumbnails differs by more than this many 8-bit levels."""
MAX_READS_PER_IMAGE = 4
"""At most this many images are decoded for each one that is requested, which bounds the time for a long video."""
PRESENCE_DETECTION_COUNT = 5


def create_thumbnail(image: Image) -> NDArray[np.int16]:
    """Return a `THUMBNAIL_SIZE` square of signed values, which can be subtracted."""
    return resize(image, THUMBNAIL_SIZE, THUMBNAIL_SIZE).astype(np.int16)


def interleave_groups(groups: Sequence[int]) -> list[int]:
    """Return the indices of `groups` with each group's first member first, then each one's second, and so on."""
    member_counts: Counter[int] = Counter()
    ranks = []
    for group in groups:
        ranks.append(member_counts[group])
        member_counts[group] += 1
    return sorted(range(len(groups)), key=ranks.__getitem__)


def select_distinct_images(images: Sequence[Image], groups: Sequence[int], max_count: int, rng: Generator) -> list[int]:
    """Return the sorted indices of up to `max_count` random images, evenly from the groups and without near copies."""
    shuffled_indices = rng.permutation(len(images)).tolist()
    order = [shuffled_indices[index] for index in interleave_groups([groups[index] for index in shuffled_indices])]
    thumbnails_by_index: dict[int, NDArray[np.int16]] = {}
    for index in order[: MAX_READS_PER_IMAGE * max_count]:
        thumbnail = create_thumbnail(images[index])
        if all(np.abs(thumbnail - other).max() > MAX_FRAME_DIFFERENCE for other in thumbnails_by_index.values()):
            thumbnails_by_index[index] = thumbnail
        if len(thumbnails_by_index) == max_count:
            break
    return sorted(thumbnails_by_index)


def estimate_class_presence(detections_per_image: Sequence[Detections], class_count: int) -> NDArray[np.float64]:
    """Return the mean of each class's five best scores, or of as many as there are images. A missing score is 0."""
    count = min(PRESENCE_DETECTION_COUNT, len(detections_per_image))
    presence = np.zeros(class_count)
    for class_index in range(class_count):
        scores = np.concatenate([item.scores[item.classes == class_index] for item in detections_per_image])
        presence[class_index] = np.sort(scores)[-count:].sum() / count
    return presence
