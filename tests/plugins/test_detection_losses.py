import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from balgap import Labels
from balgap_plugins.detectors import FasterRcnnOptions
from balgap_plugins.detectors.mmdet_compat import create_data_samples, reduce_losses
from balgap_plugins.detectors.rcnn import heads
from balgap_plugins.detectors.rcnn.assignment import IGNORED, NEGATIVE, GroundTruth, sample_matches
from balgap_plugins.detectors.rcnn.inference import PyramidLevel
from balgap_plugins.detectors.rcnn.losses import compute_detection_losses

STRIDE = 14
CLASS_COUNT = 3
PROPOSAL_COUNT = 40
CPU = torch.device("cpu")


def create_random_boxes(rng, count):
    top_left = rng.uniform(0, 60, (count, 2))
    return np.hstack([top_left, top_left + rng.uniform(25, 65, (count, 2))]).astype(np.float32)


def build_exhaustive_heads():
    """Heads whose samplers take every candidate, so that their losses are deterministic."""
    options = FasterRcnnOptions(hidden=8, proposals=PROPOSAL_COUNT, rois=1000, stages=3)
    rpn_head = heads.build_rpn_head(options, 8, STRIDE)
    rpn_head.sampler.num = 10_000
    roi_head = heads.build_roi_head(options, 8, STRIDE, CLASS_COUNT)
    heads.initialise_output_layers(rpn_head, roi_head)
    return rpn_head, roi_head


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_losses_and_gradients_match_mmdet(random_seed):
    torch.manual_seed(random_seed)
    rng = np.random.default_rng(random_seed)
    batch_labels = [
        Labels(
            create_random_boxes(rng, count), rng.integers(CLASS_COUNT, size=count), create_random_boxes(rng, ignored)
        )
        for count, ignored in ((4, 0), (1, 2), (0, 0))
    ]
    rpn_head, roi_head = build_exhaustive_heads()
    features = torch.randn(3, 8, 9, 12, requires_grad=True)

    rpn_targets, roi_targets = (create_data_samples(batch_labels, (126, 168), CPU) for _ in range(2))
    for data_sample in rpn_targets:
        data_sample.gt_instances.labels.zero_()
    expected, proposals = rpn_head.loss_and_predict([features], rpn_targets)
    expected = reduce_losses(expected | roi_head.loss([features], proposals, roi_targets))
    ground_truth = GroundTruth.from_labels(batch_labels, 1, CPU)
    level = PyramidLevel(features, features)
    actual = compute_detection_losses(level, ground_truth, rpn_head, roi_head, STRIDE, PROPOSAL_COUNT)

    torch.testing.assert_close(actual, expected, rtol=0.02, atol=1e-5)
    gradient, expected_gradient = (
        torch.autograd.grad(sum(losses.values()), features)[0] for losses in (actual, expected)
    )
    assert (gradient - expected_gradient).norm() < 0.05 * expected_gradient.norm()


def test_image_covered_by_an_ignore_region_has_zero_loss():
    rpn_head, roi_head = build_exhaustive_heads()
    features = torch.randn(1, 8, 9, 12, requires_grad=True)
    ground_truth = GroundTruth.from_labels([Labels(ignored=np.float32([[-500, -500, 500, 500]]))], 1, CPU)
    losses = compute_detection_losses(PyramidLevel(features, features), ground_truth, rpn_head, roi_head, STRIDE, 10)
    assert [loss.item() for loss in losses.values()] == [0] * 8
    assert not torch.autograd.grad(sum(losses.values()), features)[0].any()


@given(st.integers(0, 20), st.integers(0, 20), st.integers(1, 20))
def test_sampler_limits_positives_and_fills_with_negatives(positive_count, negative_count, ignored_count):
    matches = torch.tensor([[IGNORED] * ignored_count + [0] * positive_count + [NEGATIVE] * negative_count])
    indices, sampled = sample_matches(matches, 16, 0.25)
    expected_positive_count = min(positive_count, 4)
    assert (sampled == 0).sum() == expected_positive_count
    assert (sampled == NEGATIVE).sum() == min(negative_count, 16 - expected_positive_count)
    assert indices.unique().numel() == indices.numel()


def test_sampler_draws_positives_uniformly():
    torch.manual_seed(0)
    indices, sampled = sample_matches(torch.zeros(2000, 10, dtype=torch.long), 8, 0.25)
    assert (indices[sampled == 0].bincount() / 2000).tolist() == pytest.approx([0.2] * 10, abs=0.04)
