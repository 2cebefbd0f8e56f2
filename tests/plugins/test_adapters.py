import math

import numpy as np
import pytest
import torch

from balgap import Detections, Taps
from balgap.structures import as_boxes
from balgap_plugins.da import SwdaOptions, swda
from balgap_plugins.da.self_training import create_pseudo_labels


def to_logits(*probabilities):
    return torch.tensor(probabilities).logit()


def test_local_loss_is_least_squares():
    expected = 0.5 * (0.2**2 + 0.6**2) / 2 + 0.5 * (1 - 0.7) ** 2
    assert swda.compute_local_loss(to_logits(0.2, 0.6), to_logits(0.7)).item() == pytest.approx(expected)


def test_global_loss_is_focal_loss():
    source, target = torch.tensor([[0.8, 0.2]]).log(), torch.tensor([[0.6, 0.4]]).log()
    expected = (-(0.2**5) * math.log(0.8) - 0.6**5 * math.log(0.4)) / 2
    assert swda.compute_global_loss(source, target, 5).item() == pytest.approx(expected)


def test_swda_reverses_feature_gradient_but_not_discriminator_gradient(monkeypatch):
    def compute_gradients():
        torch.manual_seed(0)
        aligner, maps = swda.Swda(SwdaOptions(), (6, 6)), torch.randn(4, 2, 6, 12, 12, requires_grad=True)
        sum(aligner.losses(Taps(maps[0], maps[1]), Taps(maps[2], maps[3])).values()).backward()
        return maps.grad, aligner.local_body[0].weight.grad

    features, weights = compute_gradients()
    monkeypatch.setattr(swda, "reverse_gradient", lambda x: x)
    plain_features, plain_weights = compute_gradients()
    assert features.flatten(1).any(dim=1).all()
    torch.testing.assert_close(features, -plain_features, rtol=1e-3, atol=1e-9)
    torch.testing.assert_close(weights, plain_weights, rtol=1e-3, atol=1e-9)


def test_pseudo_labels_split_by_score_after_nms():
    boxes = as_boxes([(0, 0, 10, 10), (1, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)])
    detections = Detections(boxes, np.arange(4), np.float32([0.9, 0.7, 0.4, 0.1]))
    labels = create_pseudo_labels(detections, score_threshold=0.6, ignore_threshold=0.2)
    assert labels.classes.tolist() == [0]
    assert labels.ignored.tolist() == [[20, 0, 30, 10]]
