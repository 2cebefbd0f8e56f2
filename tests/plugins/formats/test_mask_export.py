import numpy as np
import pytest
from pycocotools import mask as coco_mask

from balgap import Export, InstanceMasks, Labels, Options, mask_box
from balgap.structures import as_boxes
from balgap_plugins.formats.coco import CocoFormat
from balgap_plugins.formats.yolo import YoloFormat
from label_fixtures import read_dataset


def write_and_read_box(writer_type, directory, mask, box):
    labels = Labels(as_boxes(box), np.int64([0]))
    masks = InstanceMasks.from_arrays([mask], (100, 80))
    export = Export("a", np.zeros((80, 100, 3), np.uint8), (100, 80), labels, masks=masks)
    writer_type(Options()).write([export], ["cup"], directory)
    return read_dataset(directory).photos[0].boxes[0]


@pytest.mark.parametrize(("writer_type", "min_iou"), [(CocoFormat, 1), (YoloFormat, 0.98)])
def test_exported_mask_keeps_its_parts_and_holes(tmp_path, writer_type, min_iou):
    mask = np.zeros((80, 100), bool)
    mask[10:60, 10:50] = mask[50:80, 70:100] = True
    mask[20:40, 20:40] = False
    box = write_and_read_box(writer_type, tmp_path, mask, mask_box(mask))
    encoding = box.segmentation
    if writer_type is YoloFormat:
        encoding = coco_mask.merge(coco_mask.frPyObjects(box.segmentation, 80, 100))
    assert coco_mask.iou([encoding], [coco_mask.encode(np.asfortranarray(mask))], [0]).item() >= min_iou
    assert box.xyxy == pytest.approx(mask_box(mask), abs=1e-3)


def test_yolo_label_of_an_empty_mask_is_its_box(tmp_path):
    box = write_and_read_box(YoloFormat, tmp_path, np.zeros((80, 100), bool), (10, 20, 50, 60))
    assert box.xyxy == pytest.approx((10, 20, 50, 60), abs=1e-3)
