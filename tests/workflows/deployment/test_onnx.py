import json

import numpy as np
import onnx
import onnxruntime
import pytest

import balgap as api
from helpers import run_python, write_file
from rectangle_model import CLASSES, GREEN_BOX, INSET, PLUGIN_FILE, RED_BOX, create_image, write_model

EXPECTED_BOXES = np.array([RED_BOX, GREEN_BOX]) + INSET


@pytest.fixture(scope="module")
def batch_path(balgap, model_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("batch") / "model.onnx"
    flags = ["--batch", "--masks", "--int8", "--max-detections", 7, "--min-object-size", 30]
    balgap("export", model_directory, "--plugin", PLUGIN_FILE, *flags, "--out", path)
    return path


@pytest.fixture(scope="module")
def fast_path(balgap, model_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("fast") / "model.onnx"
    balgap("export", model_directory, "--plugin", PLUGIN_FILE, "--fast", "--out", path)
    return path


def copy_with_metadata(source_path, path, metadata):
    proto = onnx.load(source_path)
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, path)
    return path


def test_default_export_has_three_postprocessed_outputs(onnx_path):
    session = onnxruntime.InferenceSession(onnx_path)
    boxes, scores, labels = session.run(None, {"image": create_image()})
    assert np.array_equal(boxes, EXPECTED_BOXES)
    assert scores == pytest.approx([0.9, 0.8], abs=0.01)
    metadata = session.get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["classes"])[label] for label in labels) == CLASSES
    assert float(metadata["threshold"]) == 0.5


def test_exports_pass_the_onnx_checker(onnx_path, batch_path):
    for path in (onnx_path, batch_path):
        onnx.checker.check_model(path, full_check=True)


def test_loaded_default_export_has_masks(onnx_path):
    expected_mask = np.zeros((96, 128), bool)
    expected_mask[18:46, 18:32] = True
    onnx_model = api.load(onnx_path)
    assert np.array_equal(onnx_model.predict(create_image()).masks[0], expected_mask)
    assert len(onnx_model.predict(create_image(None, None)).masks) == 0


def test_batch_export_gives_each_row_its_image_index(batch_path):
    images = np.stack([create_image(), create_image(None, None), create_image(None)])
    boxes, _, labels, masks, image_indices = onnxruntime.InferenceSession(batch_path).run(None, {"images": images})
    assert (image_indices.tolist(), labels.tolist()) == ([0, 0, 2], [0, 1, 1])
    assert np.array_equal(boxes, EXPECTED_BOXES[[0, 1, 1]])
    assert masks.shape == (3, 8, 8)


def test_int8_export_multiplies_integers_with_nearly_equal_scores(batch_path, onnx_path):
    assert b"MatMulInteger" in batch_path.read_bytes()
    assert batch_path.stat().st_size < onnx_path.stat().st_size / 2
    assert api.load(batch_path).predict(create_image()).scores == pytest.approx([0.9, 0.8], abs=0.02)


def test_limits_are_stored_in_the_file_and_can_be_replaced(batch_path):
    predictor = api.load(batch_path).predictor
    assert (predictor.min_object_size, predictor.max_detections) == (30, 7)
    assert len(api.load(batch_path, max_detections=1).predict(create_image())) == 1


def test_tiles_find_an_object_that_downscaling_erases(onnx_path):
    image = create_image(None, None, (4096, 128))
    image[20:60, 101:141:2, 0] = 150  # stripes whose mean is below the detector's limit
    (box,) = api.load(onnx_path, min_object_size=30).predict(image).boxes
    assert box.tolist() == [103, 22, 138, 58]
    assert len(api.load(onnx_path, min_object_size=2000).predict(image)) == 0


def test_file_with_format_1_metadata_opens(fast_path, tmp_path):
    metadata = {"classes": '["a", "b"]', "threshold": "0.85", "input": "image", "output": "boxes"}
    detections = api.load(copy_with_metadata(fast_path, tmp_path / "old.onnx", metadata)).predict(create_image())
    assert (detections.names, detections.boxes.tolist(), detections.masks) == (["a"], [list(RED_BOX)], None)


def test_fast_export_stores_the_fast_threshold(fast_path):
    assert api.load(fast_path, fast=True).threshold == 0.6


def test_predict_imports_neither_torch_nor_mmdet_nor_mlflow(onnx_path, tmp_path):
    code = """
import sys, balgap, balgap.cli
result = balgap.predict(sys.argv[1], sys.argv[2], out=sys.argv[3], format="coco")
print(result["detections"], sorted({"torch", "mmdet", "mlflow"} & sys.modules.keys()))
"""
    image_path = write_file(tmp_path / "a.png", create_image())
    assert run_python(code, onnx_path, image_path, tmp_path / "out").strip() == "2 []"


def test_unusable_files_are_refused_with_their_cause(onnx_path, tmp_path):
    newer_metadata = {"format": "3", "classes": "[]", "threshold": "0.5", "input": "", "output": ""}
    cases = {
        write_file(tmp_path / "truncated.onnx", onnx_path.read_bytes()[:500]): "is damaged",
        copy_with_metadata(onnx_path, tmp_path / "foreign.onnx", {}): "not an ONNX file from `balgap export`",
        copy_with_metadata(onnx_path, tmp_path / "newer.onnx", newer_metadata): "Upgrade balgap",
        tmp_path / "missing.onnx": "does not exist",
    }
    for path, message in cases.items():
        with pytest.raises(api.BalgapError, match=message):
            api.load(path)


def test_fast_is_refused_for_a_file_with_a_postprocessor(onnx_path):
    with pytest.raises(api.BalgapError, match="Export the model with --fast"):
        api.load(onnx_path, fast=True)


def test_impossible_exports_are_refused(balgap, model_directory, onnx_path, tmp_path):
    arguments = ["--plugin", PLUGIN_FILE, "--out", tmp_path / "model.onnx"]
    assert "Pass --fast" in balgap.error("export", write_model(tmp_path / "model", "inset-torch"), *arguments)
    assert "--masks needs" in balgap.error("export", model_directory, "--fast", "--masks", *arguments)
    assert "already an ONNX file" in balgap.error("export", onnx_path, *arguments)
