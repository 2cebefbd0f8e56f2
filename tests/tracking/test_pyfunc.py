import base64
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import balgap as api
from helpers import write_file

BOX_COLUMNS = ["left", "top", "right", "bottom"]
PARAMS = {"threshold": 0.0}


@pytest.fixture(scope="module")
def pyfunc(lda_output):
    import mlflow

    return mlflow.pyfunc.load_model(str(lda_output / "model"))


@pytest.fixture(scope="module")
def image_path(task, tmp_path_factory):
    pixels = np.array(Image.open(task / "test" / "0.jpg").resize((160, 120)))
    return write_file(tmp_path_factory.mktemp("pyfunc") / "image.png", pixels)


@pytest.fixture(scope="module")
def expected_boxes(lda_output, image_path):
    boxes = api.load(lda_output).predict(image_path, 0).boxes
    assert len(boxes) > 0
    return boxes


def create_scoring_client(pyfunc, monkeypatch):
    """Return a client of the application that `mlflow models serve` runs, without a socket."""
    from fastapi.testclient import TestClient
    from mlflow.pyfunc import scoring_server

    monkeypatch.setenv("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "false")  # Undoes what `init` sets, after the test.
    return TestClient(scoring_server.init(pyfunc))


@pytest.fixture
def post_inputs(pyfunc, monkeypatch):
    client = create_scoring_client(pyfunc, monkeypatch)
    return lambda inputs: client.post("/invocations", json={"inputs": inputs, "params": PARAMS})


def test_model_declares_signature_and_python_environment(pyfunc, lda_output):
    import yaml

    assert pyfunc.metadata.get_input_schema().input_names() == ["image"]
    assert pyfunc.metadata.get_output_schema().input_names() == list(pyfunc.predict([]).columns)
    environment_file_name = pyfunc.metadata.flavors["python_function"]["env"]["virtualenv"]
    environment = yaml.safe_load((lda_output / "model" / environment_file_name).read_text())
    assert environment["dependencies"] == ["-r requirements.txt"]


def test_in_process_prediction_accepts_each_image_type(pyfunc, image_path, expected_boxes):
    content = image_path.read_bytes()
    pillow_image = Image.open(image_path)
    images = [
        image_path,
        str(image_path),
        pillow_image,
        np.array(pillow_image),
        content,
        base64.b64encode(content).decode(),
    ]
    table = pyfunc.predict(images, params=PARAMS)
    for image_index in range(len(images)):
        np.testing.assert_allclose(table[table["image"] == image_index][BOX_COLUMNS], expected_boxes)


def test_in_process_prediction_accepts_each_container(pyfunc, image_path, expected_boxes):
    import pandas as pd

    pixels = np.array(Image.open(image_path))
    for model_input in (pixels, pixels[None], str(image_path), pd.DataFrame({"path": [str(image_path)]})):
        np.testing.assert_allclose(pyfunc.predict(model_input, params=PARAMS)[BOX_COLUMNS], expected_boxes)


@pytest.mark.parametrize("encoding", ["base64", "data URI", "record", "pixels"])
def test_server_accepts_base64_and_pixel_arrays(encoding, post_inputs, image_path, expected_boxes):
    text = base64.encodebytes(image_path.read_bytes()).decode()
    inputs = {
        "base64": text,
        "data URI": f"data:image/png;base64,{text}",
        "record": {"image": text},
        "pixels": np.array(Image.open(image_path)).tolist(),
    }
    response = post_inputs([inputs[encoding]])
    assert response.status_code == 200, response.text
    boxes = [[row[column] for column in BOX_COLUMNS] for row in response.json()["predictions"]]
    np.testing.assert_allclose(boxes, expected_boxes)


def test_server_does_not_read_paths(post_inputs, image_path):
    response = post_inputs([str(image_path)])
    assert response.status_code == 400
    assert "reads no paths" in response.json()["message"]


def test_server_does_not_read_paths_in_a_dataframe(pyfunc, image_path, monkeypatch):
    client = create_scoring_client(pyfunc, monkeypatch)
    response = client.post("/invocations", json={"dataframe_records": [{"image": str(image_path)}]})
    assert response.status_code == 400, response.text


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        ([[[0, 0, 256]]], "expected 0 to 255"),
        ([[[0.5, 0.5, 0.5]]], "dtype float64"),
        ([[[0, 0, 0], [0, 0]]], "ragged"),
        (base64.b64encode(b"not an image").decode(), "Image 0: the data"),
    ],
)
def test_server_names_the_error_in_an_invalid_image(image, expected_message, post_inputs):
    response = post_inputs([image])
    assert response.status_code == 400
    assert expected_message in response.json()["message"]


def test_config_code_runs_only_with_consent(lda_output, tmp_path, monkeypatch):
    import mlflow
    from safetensors.numpy import save_file

    model_directory = shutil.copytree(lda_output / "model", tmp_path / "model")
    metadata = json.loads((model_directory / "model.json").read_text())
    metadata["detector"] |= {"name": "mmdet", "options": {}}
    write_file(model_directory / "model.json", metadata)
    write_file(tmp_path / "imported_by_config.py", "raise ZeroDivisionError")
    monkeypatch.syspath_prepend(tmp_path)
    config = b"{'imports': ['imported_by_config']}"
    save_file({"config": np.frombuffer(config, np.uint8)}, model_directory / "weights.safetensors")

    monkeypatch.delenv("BALGAP_TRUST", raising=False)
    with pytest.raises(api.BalgapError, match="BALGAP_TRUST=1"):
        mlflow.pyfunc.load_model(str(model_directory))
    monkeypatch.setenv("BALGAP_TRUST", "1")
    with pytest.raises(ZeroDivisionError):
        mlflow.pyfunc.load_model(str(model_directory))


def test_server_reads_no_paths_for_a_model_without_input_signature(lda_output, image_path, tmp_path, monkeypatch):
    """Models saved by earlier versions have no input schema, so MLflow also passes them DataFrames."""
    import mlflow

    model_directory = shutil.copytree(lda_output / "model", tmp_path / "model")
    metadata = mlflow.models.Model.load(model_directory / "MLmodel")
    metadata.signature = mlflow.models.ModelSignature(params=metadata.signature.params)
    metadata.save(model_directory / "MLmodel")
    client = create_scoring_client(mlflow.pyfunc.load_model(str(model_directory)), monkeypatch)
    responses = [
        client.post("/invocations", json={"dataframe_records": [{"image": image}]})
        for image in (str(image_path), base64.b64encode(image_path.read_bytes()).decode())
    ]
    assert [response.status_code for response in responses] == [400, 200]
