"""Data stored in format 1 must open in every later release, so the literals here and in `format1/` never change."""

import json
import math
import shutil
import zlib

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import balgap as api
from balgap.nn import fast_dtype
from helpers import ROOT, create_smoke_plan, open_mlflow_client, write_file

FORMAT1_DIRECTORY = ROOT / "tests" / "format1"


def create_tensor(name, shape):
    """Return pseudo-random weights that depend only on `name`. NumPy never changes the stream of `RandomState`."""
    values = np.asarray(np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape))
    if len(shape) > 1:
        values *= math.sqrt(3 / math.prod(shape[1:]))
    elif name.endswith((".weight", ".running_var")):
        values = 1 + values / 4
    else:
        values /= 4
    if "_reg." in name:
        values /= 20  # keeps the boxes inside the image
    return values.astype(np.float32)


def write_model(directory):
    shapes = json.loads((FORMAT1_DIRECTORY / "tensors.json").read_text())
    shapes = {name.format(block=block): shape for name, shape in shapes.items() for block in range(12)}
    save_file({name: create_tensor(name, shape) for name, shape in shapes.items()}, directory / "weights.safetensors")
    shutil.copy(FORMAT1_DIRECTORY / "model.json", directory)


def create_image():
    blocks = np.random.RandomState(0).randint(0, 256, (8, 10, 3)).astype(np.uint8)
    return blocks.repeat(14, axis=0).repeat(14, axis=1)


@pytest.fixture
def float32_cpu(monkeypatch):
    """Disable bfloat16, since the expected detections were computed in float32."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    fast_dtype.cache_clear()
    yield
    fast_dtype.cache_clear()


def test_format_1_model_gives_stored_detections(tmp_path, float32_cpu):
    """`detections.json` has the five best detections that release 0.1.0 computed from the same weights and image."""
    write_model(tmp_path)
    model = api.load(tmp_path, device="cpu")
    assert (model.classes, model.threshold) == (("tin", "tube"), 0.75)
    detections = model.predict(create_image(), 0)
    expected = json.loads((FORMAT1_DIRECTORY / "detections.json").read_text())
    assert detections.classes[:5].tolist() == expected["classes"]
    np.testing.assert_allclose(detections.scores[:5], expected["scores"], atol=1e-4)
    np.testing.assert_allclose(detections.boxes[:5], expected["boxes"], atol=0.05)


def test_format_1_task_and_config_files_open(balgap, task, tmp_path):
    task_text = f'format = 1\nname = "shop"\nseeds = "{task / "seeds"}"\nclasses = ["tin"]\nviews = 1'
    task_path = write_file(tmp_path / "shop.toml", task_text)
    assert len(create_smoke_plan(task=task_path).task.seeds) == 1
    config_text = (
        'format = 1\ntask = "shop.toml"\nbg = "gray"\npreset = "smoke"\n[set]\nscenes.count = 3\nbg.gray.strength = 0.5'
    )
    config_path = write_file(tmp_path / "run.toml", config_text)
    assert balgap.json("generate", "--config", config_path, "--out", tmp_path / "scenes")["images"] == 3


def log_stored_run(balgap, format_version):
    """Log `run.json` with MLflow's own client."""
    balgap("leaderboard")  # creates the store
    stored_run = json.loads((FORMAT1_DIRECTORY / "run.json").read_text())
    client = open_mlflow_client()
    experiment_id = client.get_experiment_by_name("balgap").experiment_id
    run_id = client.create_run(experiment_id, tags=stored_run["tags"] | {"balgap.format": format_version}).info.run_id
    for key, value in stored_run["params"].items():
        client.log_param(run_id, key, value)
    for key, value in stored_run["metrics"].items():
        client.log_metric(run_id, key, value)
    client.set_terminated(run_id)


def test_format_1_run_is_on_leaderboard(balgap, isolated_home):
    log_stored_run(balgap, "1")
    (row,) = balgap.json("leaderboard")
    assert (row["bg"], row["map50"], row["saw"]) == ("gray", 70, "target photos")


def test_newer_formats_are_refused(balgap, isolated_home, tmp_path):
    log_stored_run(balgap, "2")
    model_directory = write_file(tmp_path / "model" / "model.json", {"format": 3}).parent
    toml_path = write_file(tmp_path / "newer.toml", "format = 2")
    for arguments in (
        ["leaderboard"],
        ["export", model_directory, "--out", tmp_path / "model.onnx"],
        ["run", "--config", toml_path],
        ["run", "--task", toml_path],
    ):
        assert "Upgrade balgap" in balgap.error(*arguments)
