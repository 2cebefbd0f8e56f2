"""`--preset paper` against the settings of each method's reference implementation."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from balgap import Cutout
from balgap_plugins import da, detectors, fg, paste
from helpers import create_noise_image, create_rectangle_mask, create_stage_context


def build_paper_plugin(specs, name, *arguments, **overrides):
    from balgap import Part

    (spec,) = [spec for spec in specs if spec.name == name]
    options = spec.options.model_validate({**spec.presets.get("paper", {}), **overrides})
    return Part(spec.impl, options).build(*arguments)


def build_paper_detector(**overrides):
    small = {"backbone": "resnet18", "hidden": 8, "short_side": 96}
    return build_paper_plugin(detectors.balgap_detectors(), "faster-rcnn", 1, **small | overrides).eval()


def test_paper_detector_has_reference_anchors_and_sampling():
    model = build_paper_detector()
    assert model.rpn_head.prior_generator.ratios.tolist() == [0.5, 1, 2]
    assert model.rpn_head.assigner.pos_iou_thr == 0.7
    assert model.roi_head.bbox_sampler[0].pos_fraction == 0.25


@torch.no_grad()
def test_paper_detector_applies_plain_nms_at_iou_0_3():
    from balgap import box_iou

    torch.manual_seed(0)
    model = build_paper_detector(anchors=(1, 2, 4))
    classifier = model.roi_head.bbox_head[0].fc_cls
    classifier.weight.mul_(1e-3 / classifier.weight.std())
    classifier.bias.zero_()
    detections = model.predict(create_noise_image())
    assert len(detections) > 5
    assert np.triu(box_iou(detections.boxes, detections.boxes), 1).max() <= 0.3 + 1e-4
    assert detections.scores == pytest.approx(0.5, abs=0.05)  # no score is decayed


def test_paper_swda_has_unit_weight_and_context_vectors():
    aligner = build_paper_plugin(da.balgap_adapters(), "swda", (4, 4))
    assert (aligner.options.weight, aligner.options.context) == (1, True)


def test_paper_paster_has_no_distractors_or_overlap_limit():
    options = build_paper_plugin(paste.balgap_pasters(), "cutpaste").options
    assert (options.distractors, options.overlap) == ((0, 0), 1)


def test_paper_cyclegan_upsamples_by_transposed_convolution():
    gan = build_paper_plugin(fg.balgap_diversifiers(), "cyclegan", size=32, width=4, blocks=1)
    assert sum(isinstance(module, nn.ConvTranspose2d) for module in gan.modules()) == 2
    assert gan.forth(torch.zeros(1, 3, 32, 32)).shape == (1, 3, 32, 32)


@pytest.mark.slow
def test_paper_munit_perceptual_features_have_stride_8(tmp_path):
    feature_sizes = set()

    class ConvolutionRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            output = operator(*args, **kwargs or {})
            if operator is torch.ops.aten.convolution.default and output.shape[1] == 512:
                feature_sizes.add(output.shape[2])
            return output

    gan = build_paper_plugin(fg.balgap_diversifiers(), "munit", size=32, width=4, blocks=1, steps=1)
    with ConvolutionRecorder():
        gan.fit(
            [Cutout(create_noise_image(), create_rectangle_mask(), 0)],
            [create_noise_image(1)],
            create_stage_context(tmp_path),
        )
    assert feature_sizes == {32 // 8}
