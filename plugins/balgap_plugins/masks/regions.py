"""Cleans a binary mask's connected regions."""

import cv2
import numpy as np

from balgap import Mask

MIN_REGION_FRACTION = 0.01


def remove_small_regions(mask: Mask) -> Mask:
    """Remove islands and fill holes under MIN_REGION_FRACTION of the mask's area. Larger holes stay open."""
    min_area = MIN_REGION_FRACTION * mask.sum()
    for value in (True, False):
        _, region_labels, statistics, _ = cv2.connectedComponentsWithStats((mask == value).astype(np.uint8))
        is_small = statistics[:, cv2.CC_STAT_AREA] < min_area
        mask = mask ^ (is_small[region_labels] & (region_labels > 0))
    return mask
