import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from balgap import BalgapError, Detections, box_iou, mask_box
from balgap.imaging.io import write_image
from balgap.models.predictor import FunctionPredictor, predict_file
from balgap.models.tiling.layout import plan_levels
from balgap.models.tiling.merging import Tile, merge_tiles
from balgap.models.tiling.object_size import ObjectSizes
from balgap.models.tiling.predictor import TiledPredictor
from balgap.structures import as_boxes
from plugin_files.blob_detector import detect_blobs

THRESHOLD = 0.6
IMAGE_SIZE = (1000, 600)
WHOLE, LEFT, RIGHT = (0, 0, 1000, 600), (0, 0, 600, 600), (400, 0, 1000, 600)


def draw_rectangles(image_size, boxes):
    image = np.zeros((*image_size[::-1], 3), np.uint8)
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right, 0] = 255
    return image


def create_grid_boxes(column_count, row_count, pitch, size):
    return [
        (column * pitch, row * pitch, column * pitch + size, row * pitch + size)
        for row in range(row_count)
        for column in range(column_count)
    ]


def create_predictor(**options):
    """Return a tiled blob detector, and the list to which it appends the shape of each input."""
    input_shapes = []

    def detect_objects(image):
        input_shapes.append(image.shape[:2])
        return detect_blobs(image)

    return TiledPredictor(FunctionPredictor(detect_objects), THRESHOLD, **options), input_shapes


def assert_one_detection_per_box(detections, boxes, min_iou=0.9):
    assert len(detections) == len(boxes)
    assert (box_iou(as_boxes(boxes), detections.boxes).max(axis=1) >= min_iou).all()


def create_tile(window, *rows):
    """Each row is a box, a class index and a score."""
    boxes, classes, scores = zip(*rows, strict=True) if rows else ((), (), ())
    return Tile(window, Detections(as_boxes(boxes), np.int64(classes), np.float32(scores)))


def merge_confident(*tiles):
    detections = merge_tiles(tiles, IMAGE_SIZE, 100)
    return detections[detections.scores >= THRESHOLD]


@given(st.integers(100, 9000), st.integers(100, 9000), st.integers(24, 300))
def test_levels_cover_the_image_with_a_quarter_overlap(width, height, min_object_size):
    levels = plan_levels((width, height), min_object_size)
    assert bool(levels) == (max(width, height) > 20 * min_object_size)
    for windows in levels:
        for axis, length in enumerate((width, height)):
            starts, ends = np.array(sorted({window[axis::2] for window in windows})).T
            assert (starts[0], ends[-1]) == (0, length)
            assert (ends[:-1] - starts[1:] >= (ends[0] - starts[0]) / 4 - 1).all()
    for left, top, right, bottom in levels[-1] if levels else ():
        assert max(right - left, bottom - top) <= 20 * min_object_size


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_each_object_of_any_size_and_position_is_detected_once(random_seed):
    rng = np.random.default_rng(random_seed)
    boxes = []
    for size in np.geomspace(500, 16, 25).astype(int):
        extent = rng.permutation([size, rng.integers(size // 3, size + 1)])
        corner = rng.integers(0, np.subtract((1100, 700), extent))
        box = np.array([*corner, *(corner + extent)])
        if not box_iou(as_boxes(box + np.array([-2, -2, 2, 2])), as_boxes(boxes)).any():
            boxes.append(box)
    predictor, _ = create_predictor(min_object_size=16)
    (detections,) = predictor.predict_batch([draw_rectangles((1100, 700), boxes)])
    assert_one_detection_per_box(detections, boxes, min_iou=1)


def test_mask_across_a_tile_border_equals_the_object():
    image = np.zeros((600, 1000, 3), np.uint8)
    cv2.circle(image, (320, 300), 12, (255, 0, 0), -1)
    (detections,) = create_predictor(min_object_size=20)[0].predict_batch([image])
    np.testing.assert_array_equal(detections.masks, [image[..., 0] > 0])
    assert detections.boxes.tolist() == [list(mask_box(image[..., 0] > 0))]


@pytest.mark.parametrize(
    ("image_size", "min_object_size"), [((640, 480), None), ((1500, 1000), 100), ((2000, 900), None)]
)
def test_ordinary_image_takes_one_pass(image_size, min_object_size):
    predictor, input_shapes = create_predictor(min_object_size=min_object_size)
    predictor.predict_batch([draw_rectangles(image_size, [(10, 10, 120, 120)])])
    assert input_shapes == [image_size[::-1]]


def test_large_image_of_large_objects_takes_one_pass_without_a_size():
    predictor, input_shapes = create_predictor()
    predictor.predict_batch([draw_rectangles((2400, 1200), [(100, 100, 600, 600)])])
    assert len(input_shapes) == 1


def test_small_objects_in_a_large_file_are_found_without_a_size(tmp_path):
    boxes = create_grid_boxes(6, 3, 410, 50)
    write_image(tmp_path / "large.png", draw_rectangles((2400, 1200), boxes))
    assert_one_detection_per_box(predict_file(create_predictor()[0], tmp_path / "large.png"), boxes, min_iou=1)


def test_tiny_object_is_found_beside_objects_that_suit_the_first_tile_level():
    boxes = [*create_grid_boxes(3, 1, 900, 300), (2000, 2000, 2060, 2060)]
    (detections,) = create_predictor()[0].predict_batch([draw_rectangles((4000, 3000), boxes)])
    assert_one_detection_per_box(detections, boxes)


def test_full_shelf_is_not_cut_off_at_the_detector_limit():
    boxes = create_grid_boxes(16, 12, 40, 34)
    (detections,) = create_predictor()[0].predict_batch([draw_rectangles((640, 480), boxes)])
    assert_one_detection_per_box(detections, boxes, min_iou=1)


@pytest.mark.parametrize("max_detections", [5, 150])
def test_max_detections_limits_the_result(max_detections):
    image = draw_rectangles((640, 480), create_grid_boxes(16, 12, 40, 34))
    (detections,) = create_predictor(max_detections=max_detections)[0].predict_batch([image])
    assert len(detections) == len(detections.masks) == max_detections


def test_empty_image_gives_no_detections():
    (detections,) = create_predictor(min_object_size=20)[0].predict_batch([draw_rectangles(IMAGE_SIZE, [])])
    assert detections.boxes.shape == (0, 4)


def test_fragment_that_ends_before_the_tile_border_is_removed():
    whole_box = (300, 100, 800, 400)
    merged = merge_confident(
        create_tile(WHOLE, (whole_box, 0, 0.7)), create_tile(LEFT, ((300, 100, 570, 400), 0, 0.95))
    )
    assert merged.boxes.tolist() == [list(whole_box)]


def test_tiles_that_disagree_on_the_class_give_one_detection():
    box = (450, 100, 550, 200)
    left_tile, right_tile = create_tile(LEFT, (box, 0, 0.9), (box, 1, 0.1)), create_tile(RIGHT, (box, 1, 0.8))
    assert merge_confident(left_tile, right_tile).classes.tolist() == [0]


def test_nested_objects_that_one_tile_separates_both_remain():
    rows = ((420, 100, 580, 300), 0, 0.9), ((450, 150, 520, 220), 0, 0.8)
    assert merge_confident(create_tile(LEFT, *rows), create_tile(RIGHT, *rows)).scores == pytest.approx([0.9, 0.8])


def test_box_around_a_group_yields_to_its_objects_in_a_smaller_tile():
    boxes = [[100 + 50 * index, 100, 150 + 50 * index, 160] for index in range(3)]
    group_tile = create_tile(WHOLE, ((100, 100, 250, 160), 0, 0.95))
    assert merge_confident(group_tile, create_tile(LEFT, *((box, 0, 0.8) for box in boxes))).boxes.tolist() == boxes


def test_small_object_takes_its_box_from_the_smaller_tile_and_the_best_score():
    accurate_box = [100, 100, 160, 160]
    merged = merge_confident(
        create_tile(WHOLE, ((95, 95, 165, 165), 0, 0.9)), create_tile(LEFT, (accurate_box, 0, 0.8))
    )
    assert (merged.boxes.tolist(), merged.scores.tolist()) == ([accurate_box], pytest.approx([0.9]))


@pytest.mark.parametrize("options", [{"min_object_size": 0}, {"min_object_size": 7.5}, {"max_detections": 0}])
def test_invalid_option_is_named(options):
    with pytest.raises(BalgapError, match=next(iter(options))):
        create_predictor(**options)


def test_excessive_tile_count_is_refused():
    with pytest.raises(BalgapError, match="Raise --min-object-size"):
        plan_levels((8000, 6000), 4)


@pytest.mark.parametrize(("object_size", "needs_tiles"), [(100, False), (400, False), (60, True)])
def test_estimated_size_adds_tiles_only_for_small_objects(object_size, needs_tiles):
    rows = [((0, 0, object_size, 30), 0, 0.9)] * 5 + [((0, 0, 20, 20), 0, 0.3)] * 9
    sizes = ObjectSizes([create_tile(WHOLE, *rows).detections], [1500], THRESHOLD)
    min_object_size = sizes.estimate_min_object_size(1500)
    assert min_object_size <= object_size
    assert bool(plan_levels((1500, 1000), min_object_size)) == needs_tiles


def test_tiling_imports_without_torch():
    code = "import sys, balgap.models.predictor; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
