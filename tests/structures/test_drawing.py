import numpy as np

from balgap import Detections, InstanceMasks, contact_sheet
from balgap.structures import as_boxes
from balgap.structures.drawing import draw_detections


def test_mask_is_tinted_at_the_scale_of_the_image():
    mask = np.zeros((400, 400), bool)
    mask[100:300, 100:200] = True
    masks = InstanceMasks.from_arrays([mask], (400, 400))
    detections = Detections(as_boxes([100, 100, 300, 300]), np.int64([0]), np.float32([0.9]), masks)
    drawn = draw_detections(np.zeros((200, 200, 3), np.uint8), detections, ["cup"], 0.5)
    np.testing.assert_array_equal(drawn[60:140, 55:145].any(axis=2), mask[::2, ::2][60:140, 55:145])


def test_caption_stays_below_its_own_image():
    images = [np.zeros((60, 60, 3), np.uint8)] * 2
    plain = contact_sheet(images, 2, 64)
    captioned = contact_sheet(images, 2, 64, captions=["directory/" * 9, ""])
    np.testing.assert_array_equal(captioned[:64], plain)
    assert captioned[64:, :64].max() > 150
    assert np.ptp(captioned[64:, 64:]) == 0
