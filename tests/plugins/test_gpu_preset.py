"""The `gpu` preset with its steps and sizes cut, on a CPU and on CUDA where there is one."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import balgap as balgap_package
from balgap import BalgapError, weights_file
from balgap_plugins.backbones import Dinov2Options
from balgap_plugins.backbones.dinov2 import Dinov2Encoder
from helpers import create_noise_image, create_smoke_plan, format_set_arguments

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]
REDUCED_OPTIONS = format_set_arguments(
    *("scenes.count=4", "scenes.width=84", "scenes.height=84", "scenes.variants=2", "masks.predictor=grabcut"),
    *("train.steps=2", "train.batch=2", "detector.faster-rcnn.sides=[84]", "detector.faster-rcnn.rois=8"),
    *("detector.faster-rcnn.width=32", "detector.faster-rcnn.hidden=32"),
)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_gpu_preset_trains_only_the_final_blocks_of_dinov2_b(balgap, task, tmp_path, device):
    arguments = ["--seeds", task / "seeds", "--preset", "gpu", "--post", "none", "--device", device, *REDUCED_OPTIONS]
    result = balgap.json("run", *arguments, "--out", tmp_path / "run")
    assert "encode scenes" not in [stage["name"] for stage in result["stages"]]

    weights = load_file(tmp_path / "run" / "model" / "weights.safetensors")
    pretrained = load_file(weights_file("dinov2-b"))
    changed_names = [
        name
        for name, tensor in pretrained.items()
        if not torch.equal(weights[f"encoder.vit.{name}"], tensor.bfloat16().float())
    ]
    assert {name.split(".")[1] for name in changed_names} == {"8", "9", "10", "11"}
    detections = balgap_package.load(tmp_path / "run").predict(create_noise_image(), threshold=0)
    assert len(detections) and np.isfinite(detections.boxes).all()


@pytest.mark.parametrize("device", DEVICES)
@torch.inference_mode()
def test_batched_encoding_matches_single_images(device):
    encoder = Dinov2Encoder(Dinov2Options(sides=(56, 70)))
    encoder.initialise()
    encoder.to(device)
    images = [
        torch.tensor(create_noise_image(index, width, 80), device=device) for index, width in enumerate((100, 40, 100))
    ]
    for image, pyramid in zip(images, encoder.encode_batch(images), strict=True):
        for features, expected_features in zip(pyramid, encoder.photo(image), strict=True):
            assert features.shape == expected_features.shape
            assert torch.cosine_similarity(features.float(), expected_features.float(), dim=3).min() > 0.99


def test_trainable_blocks_are_refused_for_a_cnn(task):
    with pytest.raises(BalgapError, match=r"trainable_blocks.*expected 0 with backbone=resnet18"):
        create_smoke_plan(task=task, preset="gpu", set={"detector.faster-rcnn.backbone": "resnet18"})


@requires_cuda
@pytest.mark.parametrize("adapters", ["swda+selftrain", "meanteacher", "repaste"])
def test_adapters_run_on_cuda(balgap, smoke_arguments, adapters):
    result = balgap.json("run", *smoke_arguments, "--device", "cuda", "--da", adapters)
    assert adapters.split("+")[-1] in [stage["name"] for stage in result["stages"]]
    assert 0 <= result["map50"] <= 100
