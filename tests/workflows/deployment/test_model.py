import itertools
import json

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import balgap as api
from helpers import write_file
from rectangle_model import CLASSES, GREEN_BOX, INSET, PLUGIN_FILE, RED_BOX, create_image, encode_png, write_model


def test_list_of_mixed_inputs_gives_a_list_in_order(model, tmp_path):
    path = write_file(tmp_path / "red.png", create_image(green_box=None))
    images = [path, encode_png(create_image(red_box=None)), Image.fromarray(create_image()), create_image(None, None)]
    assert [detections.names for detections in model.predict(images)] == [["red"], ["grün"], ["red", "grün"], []]
    assert model.predict([]) == []


def test_four_dimensional_array_is_a_batch(model):
    assert [len(item) for item in model.predict(np.stack([create_image(), create_image(None)]))] == [2, 1]


def test_bgr_array_from_opencv_gives_the_detections_of_its_file(model, tmp_path):
    path = write_file(tmp_path / "image.png", create_image())
    frame, expected = cv2.imread(str(path)), model.predict(path)
    assert model.predict(frame).names != expected.names
    for detections in (model.predict(frame, channel_order="bgr"), *model.predict([frame, path], channel_order="bgr")):
        assert detections.names == expected.names
        np.testing.assert_array_equal(detections.boxes, expected.boxes)


def test_unknown_channel_order_is_refused(model):
    with pytest.raises(api.BalgapError, match="channel_order='gbr'"):
        model.predict(create_image(), channel_order="gbr")


def test_iterator_is_consumed_lazily(model):
    indices = itertools.count()
    results = model.predict(create_image((index, 0, 40, 40)) for index in indices)
    assert [next(results).boxes[0, 0] for _ in range(2)] == [2, 3]
    assert next(indices) == 2


def test_counts_follow_the_threshold_and_indexing(model):
    assert model.predict(create_image(), 0.85).counts == {"red": 1}
    assert model.predict(create_image())[1:].counts == {"grün": 1}


def test_fast_leaves_out_the_postprocessor_and_uses_its_own_threshold(model_directory):
    fast_model = api.load(model_directory, fast=True, device="cpu", plugin=PLUGIN_FILE)
    detections = fast_model.predict(create_image())
    assert np.array_equal(detections.boxes, [RED_BOX, GREEN_BOX])
    assert (detections.masks, fast_model.threshold) == (None, 0.6)


def test_fast_is_refused_for_a_model_loaded_with_its_postprocessor(model, tmp_path):
    with pytest.raises(api.BalgapError, match=r"balgap\.load"):
        api.predict(model, write_file(tmp_path / "a.png", create_image()), out=tmp_path / "out", fast=True)


def test_max_detections_flag_replaces_the_stored_limit(balgap, tmp_path):
    directory = write_model(tmp_path / "model", max_detections=1)
    image_path = write_file(tmp_path / "a.png", create_image())
    arguments = ["predict", directory, image_path, "--plugin", PLUGIN_FILE, "--out", tmp_path / "out"]
    assert balgap.json(*arguments)["detections"] == 1
    assert balgap.json(*arguments, "--max-detections", 5)["detections"] == 2


def test_large_file_is_reported_in_full_size_pixels(model, tmp_path):
    image_path = write_file(tmp_path / "a.png", create_image((1000, 40, 3000, 200), None, (4096, 256)))
    api.predict(model, image_path, out=tmp_path / "out", progress=False)
    (entry,) = json.loads((tmp_path / "out" / "detections.json").read_text())
    assert entry["bbox"] == pytest.approx([1004, 44, 1992, 152], abs=2)
    assert entry["segmentation"]["size"] == [256, 4096]


def test_plot_draws_on_the_upright_image(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(create_image())).save(tmp_path / "a.png", exif=exif)
    detections = model.predict(tmp_path / "a.png")
    plot = np.asarray(detections.plot(tmp_path / "a.png"))
    assert np.array_equal(plot, detections.plot(create_image()))
    left, _, _, bottom = GREEN_BOX + INSET
    assert (plot[bottom - 5, left] != create_image()[bottom - 5, left]).any()
    assert not plot[90:, :60].any()


def test_supervision_conversion_keeps_every_field(model):
    pytest.importorskip("supervision")
    converted = model.predict(create_image()).to_supervision()
    assert np.array_equal(converted.xyxy, np.array([RED_BOX, GREEN_BOX]) + INSET)
    assert converted.confidence == pytest.approx([0.9, 0.8], abs=0.01)
    assert (converted.class_id.tolist(), tuple(converted["class_name"])) == ([0, 1], CLASSES)
    assert converted.mask.sum(axis=(1, 2)).tolist() == [14 * 28, 14 * 44]
    assert len(model.predict(create_image(None, None)).to_supervision()) == 0
