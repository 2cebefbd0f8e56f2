import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import balgap as api
from balgap.nn import normalise
from balgap_plugins.backbones import Dinov2Options, dinov2
from balgap_plugins.backbones.cnn import CnnBackbone
from balgap_plugins.detectors import FasterRcnnOptions, MmdetOptions
from balgap_plugins.detectors.mmdet_compat import create_data_samples
from balgap_plugins.detectors.mmdet_model import Mmdet
from balgap_plugins.detectors.muon import orthogonalize_matrix
from balgap_plugins.detectors.rcnn import heads
from balgap_plugins.detectors.rcnn.detector import FasterRcnn
from balgap_plugins.detectors.rcnn.inference import PyramidLevel, generate_proposals
from balgap_plugins.detectors.rcnn.roi_align import roi_align
from balgap_plugins.detectors.rcnn.suppression import suppress_duplicates
from helpers import create_noise_image, create_stage_context, format_set_arguments, write_file


def write_retinanet_config(path, overrides):
    return write_file(path, f"_base_ = {str(MmdetOptions().config)!r}\n{overrides}")


@given(st.integers(0, 1000))
def test_roi_align_matches_torchvision(random_seed):
    torch.manual_seed(random_seed)
    features = torch.randn(3, 9, 12)
    boxes = (torch.rand(5, 2, 2).sort(dim=1).values * torch.tensor([168, 126])).flatten(1)
    expected = torchvision.ops.roi_align(features[None], [boxes], 5, 1 / 14, 2, aligned=True)
    assert torch.allclose(roi_align(features, boxes, 14, 5), expected, atol=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_dinov2_encoder_matches_timm():
    import timm

    reference = timm.create_model("vit_small_patch14_dinov2").eval()
    reference.load_state_dict(load_file(api.weights_file("dinov2-s")))
    encoder = dinov2.Dinov2Encoder(Dinov2Options(sides=(518,)))
    encoder.initialise()
    image = torch.tensor(api.resize(create_noise_image(0, 20, 20), 518, 518)).permute(2, 0, 1)[None]
    expected = reference.forward_intermediates(normalise(image), dinov2.OUT_INDICES, norm=True, intermediates_only=True)
    actual = encoder.scenes(image).float().permute(0, 3, 1, 2)
    assert torch.cosine_similarity(actual, torch.cat(expected, dim=1)).mean() > 0.99


@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
@torch.no_grad()
def test_pretrained_resnet_matches_timm(architecture):
    import timm

    reference = timm.create_model(architecture).eval()
    reference.load_state_dict(load_file(api.weights_file(architecture)))
    backbone = CnnBackbone(architecture)
    backbone.load_pretrained_weights()
    image = torch.tensor(create_noise_image()).permute(2, 0, 1)[None]
    expected_maps = reference.forward_intermediates(normalise(image), [1, 3], intermediates_only=True)
    for actual, expected in zip(backbone(image), expected_maps, strict=True):
        assert np.allclose(actual, expected, atol=1e-2)


@torch.no_grad()
def test_top_proposals_match_mmdet():
    torch.manual_seed(0)
    rpn_head = heads.build_rpn_head(FasterRcnnOptions(), 8, 14)
    features = torch.randn(1, 8, 9, 12)
    boxes, logits = generate_proposals(PyramidLevel(features, features), rpn_head, 14, 10)
    (expected,) = rpn_head.predict([features], create_data_samples([api.Labels()], (126, 168), features.device))
    assert len(expected) >= 5
    assert torch.cdist(expected.bboxes[:5], boxes, p=1).min(dim=1).values.max() < 0.01
    assert logits[0].sigmoid().item() == pytest.approx(expected.scores[0].item(), abs=1e-4)


def test_suppression_decays_nested_box_scores():
    outer, nested, neighbour, other_class = [0, 0, 40, 100], [5, 30, 35, 60], [30, 0, 70, 100], [5, 65, 35, 95]
    candidates = torch.tensor([outer, nested, neighbour, other_class]).float()
    probabilities = torch.tensor([[0.95, 0], [0.9, 0], [0.8, 0], [0, 0.7]])
    boxes, scores, classes = suppress_duplicates(candidates, probabilities, 100, FasterRcnnOptions())
    assert boxes.round().tolist() == [outer, neighbour, other_class, nested]
    assert classes.tolist() == [0, 0, 1, 0]
    assert scores[:3].tolist() == pytest.approx([0.95, 0.8, 0.7], abs=0.01)
    assert scores[3] < 0.3


@pytest.mark.parametrize(("box_voting", "expected_right"), [(True, 97.5), (False, 100)])
def test_box_voting_averages_suppressed_boxes(box_voting, expected_right):
    # The weights are (1 - 0.5) * 0.8 = 0.4 and (0.9 - 0.5) / 3 = 0.4 / 3.
    candidates = torch.tensor([[0.0, 0, 100, 100], [0, 0, 90, 100]])
    options = FasterRcnnOptions(box_voting=box_voting)
    boxes, _, _ = suppress_duplicates(candidates, torch.tensor([[0.8], [1 / 3]]), 100, options)
    assert boxes.tolist() == [pytest.approx([0, 0, expected_right, 100])]


def test_fc6_weights_are_loaded_beside_context_channels():
    from balgap_plugins.da import SwdaOptions
    from balgap_plugins.da.swda import Swda

    model = FasterRcnn(FasterRcnnOptions(backbone="resnet18", width=4, hidden=8, pool=2, stages=1), 1)
    model.join_context(Swda(SwdaOptions(), model.tap_channels))
    fc6 = torch.nn.Conv2d(4, 8, 2)
    model._load_classifier_layers(fc6.state_dict(prefix="pre_logits.fc1."))
    features = torch.randn(1, 4, 2, 2)
    with_zero_context = torch.cat([features, torch.zeros(1, Swda.context_width, 2, 2)], dim=1)
    actual = model.roi_head.bbox_head[0].shared_fcs[0](with_zero_context.flatten(1))
    torch.testing.assert_close(actual, fc6(features).flatten(1))


@pytest.mark.parametrize("shape", [(40, 200), (200, 40)])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_singular_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    singular_values = left.mT @ orthogonalize_matrix(matrix).float() @ right.mT
    assert (singular_values - torch.eye(40)).abs().max() < 0.35


@torch.no_grad()
def test_mmdet_boxes_are_in_the_pixels_of_the_input_image(tmp_path):
    config = write_retinanet_config(tmp_path / "config.py", "model = dict(test_cfg=dict(score_thr=0, nms_pre=20))")
    model = Mmdet(MmdetOptions(config=config, side=96), 2)
    model.initialise(create_stage_context(tmp_path))
    image = create_noise_image(0, 96, 64)
    expected = model.eval().predict(image)
    actual = model.predict(image.repeat(2, axis=0).repeat(2, axis=1))
    assert len(expected) > 0
    assert actual.boxes == pytest.approx(2 * expected.boxes, abs=1e-3)


@pytest.mark.slow
def test_mmdet_model_trains_and_loads_only_with_trust(balgap, smoke_arguments, task, tmp_path):
    config = write_retinanet_config(tmp_path / "config.py", "model = dict(test_cfg=dict(score_thr=0))")
    options = format_set_arguments("train.steps=4", "scenes.count=8", f"detector.mmdet.config={config}")
    run_id = balgap.json("run", *smoke_arguments, "--detector", "mmdet", *options)["run_id"]
    config.unlink()
    with pytest.raises(api.BalgapError, match="trust"):
        api.load(run_id)
    model = api.load(run_id, trust=True)
    assert len(model.predict(task / "test" / "0.jpg", 0)) == 100  # the config's max_per_img

    # Training changed the last stage, and left the frozen stem at its ImageNet weights.
    pretrained = load_file(api.weights_file("resnet18"))
    backbone = model.detector.network.backbone.cpu()
    assert backbone.conv1.weight.equal(pretrained["conv1.weight"])
    assert not backbone.layer4[0].conv1.weight.equal(pretrained["layer4.0.conv1.weight"])


@pytest.mark.slow
def test_missing_compiled_operator_is_named_with_remedy(balgap, smoke_arguments, tmp_path):
    backbone = "dict(depth=50, dcn=dict(type='DCN'), stage_with_dcn=(0, 0, 0, 1), init_cfg=None)"
    overrides = f"model = dict(backbone={backbone}, neck=dict(in_channels=[256, 512, 1024, 2048]))"
    config = write_retinanet_config(tmp_path / "deformable.py", overrides)
    message = balgap.error(
        "run", *smoke_arguments, "--detector", "mmdet", *format_set_arguments(f"detector.mmdet.config={config}")
    )
    assert "deform_conv_forward" in message
    assert "mmcv<2.2" in message


@given(st.integers(2, 60), st.integers(2, 60))
def test_separable_position_weights_match_bicubic_interpolation(rows, columns):
    values = torch.arange(37.0 * 37).sin().view(37, 37)
    row_weights, column_weights = (dinov2._compute_bicubic_weights(size, values.device) for size in (rows, columns))
    expected = torch.nn.functional.interpolate(values[None, None], (rows, columns), mode="bicubic")[0, 0]
    torch.testing.assert_close(row_weights @ values @ column_weights.mT, expected, atol=1e-4, rtol=0)


def test_each_block_of_64_rows_is_orthogonalized_whatever_its_scale():
    torch.manual_seed(0)
    matrix = torch.cat([torch.randn(64, 300), 1e-4 * torch.randn(64, 300), torch.zeros(64, 300)])
    large, small, zero = orthogonalize_matrix(matrix).split(64)
    assert (torch.linalg.svdvals(torch.stack([large, small])) - 1).abs().max() < 0.35
    assert not zero.any()
