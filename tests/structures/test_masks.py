import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from balgap import Detections, InstanceMasks

boolean_masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))


@given(boolean_masks)
def test_from_arrays_round_trips_exactly(mask):
    assert np.array_equal(InstanceMasks.from_arrays([mask], mask.shape[::-1]), mask[None])


@given(boolean_masks)
def test_encode_rle_equals_pycocotools(mask):
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    actual = InstanceMasks.from_arrays([mask], mask.shape[::-1]).encode_rle(0)
    assert actual == {"size": expected["size"], "counts": expected["counts"].decode()}


@given(st.integers(1, 4), st.integers(0, 20), st.integers(0, 20))
def test_transform_scales_and_translates_a_rectangle(scale, left, top):
    mask = np.zeros((10, 12), bool)
    mask[2:7, 3:11] = True
    masks = InstanceMasks.from_arrays([mask], (12, 10)).transform((scale, scale), (left, top), (80, 70))
    expected = np.zeros((70, 80), bool)
    expected[top + 2 * scale : top + 7 * scale, left + 3 * scale : left + 11 * scale] = True
    assert np.array_equal(masks[0], expected)


def test_indexing_detections_applies_to_masks():
    arrays = np.eye(3, dtype=bool)[:, :, None].repeat(4, axis=2)
    masks = InstanceMasks.from_arrays(arrays, (4, 3))
    detections = Detections(masks.regions, np.arange(3), np.float32([0.1, 0.9, 0.5]), masks)
    assert np.array_equal(detections.sort_by_score().masks, arrays[[1, 2, 0]])
