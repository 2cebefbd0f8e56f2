import json
import shutil

import av
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import balgap as api
from helpers import compute_pycocotools_map, read_boxes, run_python, write_file

BLANK_IMAGE = np.full((97, 131, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def model(trained_run_directory):
    return api.load(trained_run_directory, device="cpu")


@pytest.fixture(scope="module")
def image(task):
    return np.array(Image.open(task / "test" / "0.jpg"))


def test_run_scores_match_pycocotools(balgap, trained_run_directory, task):
    result = json.loads((trained_run_directory / "result.json").read_text())
    expected = compute_pycocotools_map(task / "test" / "annotations.json", trained_run_directory / "detections.json")
    assert expected[0] > 25
    assert (result["map50"], result["map"]) == pytest.approx(expected, abs=0.1)
    evaluation = balgap.json(
        "evaluate", "--test", task / "test", "--detections", trained_run_directory / "detections.json"
    )
    assert evaluation["map50"] == pytest.approx(expected[0], abs=0.1)


def test_predict_and_evaluate_reproduce_the_run_score(balgap, trained_run_directory, task, tmp_path):
    run_map50 = compute_pycocotools_map(task / "test" / "annotations.json", trained_run_directory / "detections.json")[
        0
    ]
    balgap("predict", trained_run_directory, task / "test", "--threshold", 0, "--out", tmp_path)
    file_result = balgap.json("evaluate", "--test", task / "test", "--detections", tmp_path / "detections.json")
    model_result = balgap.json("evaluate", "--test", task / "test", "--model", trained_run_directory)
    assert [file_result["map50"], model_result["map50"]] == pytest.approx([run_map50] * 2, abs=0.3)
    assert all("recall" in row for row in model_result["per_class"].values())


@pytest.mark.parametrize(("threshold", "precision", "recall"), [(0.8, 100, 50), (0.5, 50, 50), (0.2, 200 / 3, 100)])
def test_evaluate_reports_precision_and_recall_at_the_given_threshold(balgap, tmp_path, threshold, precision, recall):
    boxes = [[0, 0, 10, 10], [20, 0, 10, 10], [0, 20, 10, 10]]
    entries = [{"id": index, "image_id": 1, "category_id": 1, "bbox": box} for index, box in enumerate(boxes, 1)]
    labels = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "cup"}]}
    write_file(tmp_path / "test/a.png", np.zeros((32, 32, 3), np.uint8))
    write_file(tmp_path / "test/labels.json", labels | {"annotations": entries[:2]})
    detections = [entry | {"score": score} for entry, score in zip(entries, (0.9, 0.3, 0.6), strict=True)]
    arguments = ["--test", tmp_path / "test", "--detections", write_file(tmp_path / "detections.json", detections)]
    result = balgap.json("evaluate", *arguments, "--threshold", threshold)
    assert [result["precision"], result["recall"]] == pytest.approx([precision, recall], abs=0.01)
    assert result["map50"] == balgap.json("evaluate", *arguments)["map50"]


def test_path_pillow_image_and_array_give_equal_detections(model, task, image):
    path = task / "test" / "0.jpg"
    first, *others = (model.predict(source, 0.05).boxes for source in (image, path, Image.open(path)))
    assert len(first) and all(np.array_equal(first, other) for other in others)
    assert len(model.predict(BLANK_IMAGE)) == 0
    with pytest.raises(api.BalgapError, match="uint8 array"):
        model.predict(image / 255)


@pytest.mark.slow
def test_onnx_export_matches_the_model_at_two_image_sizes(balgap, trained_run_directory, model, image, tmp_path):
    balgap("export", trained_run_directory, "--out", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (tuple(json.loads(metadata["classes"])), float(metadata["threshold"])) == (model.classes, model.threshold)
    for pixels in (image, image[:, :251].copy()):
        boxes, scores, labels = session.run(None, {"image": pixels})
        expected = model.predict(pixels, 0)
        ious = api.box_iou(expected.boxes[:1], boxes[labels == expected.classes[0]])
        assert ious.max() > 0.9 and scores[0] == pytest.approx(expected.scores[0], abs=0.05)
    assert not (session.run(None, {"image": BLANK_IMAGE})[1] >= model.threshold).any()


def test_export_rejects_a_detector_without_onnx_support(balgap, smoke_arguments, tmp_path):
    run_id = balgap.json("run", *smoke_arguments, "--detector", "lda")["run_id"]
    assert "lda cannot be exported" in balgap.error("export", run_id, "--out", tmp_path / "model.onnx")


def test_promoted_model_loads_by_alias_and_as_a_pyfunc(balgap, trained_run_directory, model, image, home, monkeypatch):
    import mlflow

    balgap("models", "promote", trained_run_directory, "o'shop@best")
    assert [(row["name"], row["aliases"]) for row in balgap.json("models", "list")] == [("o'shop", ["best"])]
    expected = model.predict(image, 0.05)
    assert np.allclose(api.load("o'shop@best", device="cpu").predict(image, 0.05).boxes, expected.boxes)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home / 'mlflow.db'}")
    pyfunc = mlflow.pyfunc.load_model("models:/o'shop@best")
    table = pyfunc.predict([image], params={"threshold": 0.05})
    assert table["class"][0] == model.classes[expected.classes[0]]
    assert table["score"][0] == pytest.approx(expected.scores[0], abs=0.05)
    assert pyfunc.predict([BLANK_IMAGE]).empty
    assert "models list" in balgap.error("export", "o'shop@worst", "--out", "model.onnx")


@pytest.mark.slow
def test_copied_model_predicts_offline(trained_run_directory, model, task, tmp_path, monkeypatch):
    for name, value in (("BALGAP_HOME", tmp_path / "home"), ("HF_HOME", tmp_path / "hub"), ("HF_HUB_OFFLINE", 1)):
        monkeypatch.setenv(name, str(value))
    copy, path = shutil.copytree(trained_run_directory / "model", tmp_path / "copy"), task / "test" / "0.jpg"
    code = "import balgap, sys; print(balgap.load(sys.argv[1], device='cpu').predict(sys.argv[2], 0).scores[0])"
    assert float(run_python(code, copy, path)) == pytest.approx(model.predict(path, 0).scores[0], abs=1e-3)


def test_missing_plugin_error_names_the_package(trained_run_directory, tmp_path):
    metadata = json.loads((trained_run_directory / "model" / "model.json").read_text())
    metadata["detector"] |= {"name": "yolo", "package": "balgap-yolo"}
    with pytest.raises(api.BalgapError, match="Install the package balgap-yolo"):
        api.load(write_file(tmp_path / "model.json", metadata).parent)


def test_unreadable_image_is_reported_and_the_rest_are_labelled(balgap, trained_run_directory, model, image, tmp_path):
    write_file(tmp_path / "in" / "a.jpg", b"broken")
    write_file(tmp_path / "in" / "b.png", image)
    command_result = balgap.call(
        "predict",
        trained_run_directory,
        tmp_path / "in",
        "--format",
        "yolo",
        "--threshold",
        0.1,
        "--out",
        tmp_path / "out",
    )
    assert command_result.exit_code == 1 and "a.jpg" in command_result.stderr
    rows = read_boxes(tmp_path / "out" / "labelled")["b"]
    assert np.allclose([row[1:] for row in rows], model.predict(image, 0.1).boxes, atol=2)


def test_video_rotation_is_applied_before_prediction(balgap, trained_run_directory, model, image, tmp_path):
    with av.open(tmp_path / "phone.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 5, width=image.shape[0], height=image.shape[1], bit_rate=10**7)
        stream.set_display_rotation(-90)
        for frame in [*[av.VideoFrame.from_ndarray(np.rot90(image).copy(), "rgb24") for _ in range(3)], None]:
            file.mux(stream.encode(frame))
    balgap(
        "predict",
        trained_run_directory,
        tmp_path / "phone.mp4",
        "--threshold",
        0.05,
        "--every",
        2,
        "--out",
        tmp_path / "out",
    )
    rows = json.loads((tmp_path / "out" / "detections.json").read_text())
    assert {row["frame"] for row in rows} == {0, 2}
    boxes = np.array([[x, y, x + w, y + h] for x, y, w, h in (row["bbox"] for row in rows)], np.float32)
    assert api.box_iou(model.predict(image, 0).boxes[:1], boxes).max() > 0.7
