import numpy as np
import pytest

from balgap import Cutout
from balgap.metrics.view_coverage import ViewDescriptor, classify_view, select_missing_views


def describe_rectangle(color, width, height):
    return ViewDescriptor.from_cutout(
        Cutout(np.full((height, width, 3), color, np.uint8), np.ones((height, width), bool), 0)
    )


@pytest.mark.parametrize(
    ("color", "size", "expected"),
    [
        ((140, 25, 20), (40, 20), []),
        ((60, 8, 8), (30, 60), ["darker"]),
        ((250, 30, 30), (30, 60), ["brighter"]),
        ((150, 20, 20), (40, 40), ["another outline"]),
        ((20, 20, 150), (30, 60), ["other colours"]),
    ],
)
def test_view_is_classified_by_its_difference_from_the_seed_images(color, size, expected):
    references = [describe_rectangle((150, 20, 20), 30, 60)]
    assert classify_view(describe_rectangle(color, *size), references, has_mask=True) == expected


def test_rare_kind_of_view_is_not_reported():
    assert select_missing_views([["darker"], ["darker", "other colours"], [], []]) == {"darker": 2}
