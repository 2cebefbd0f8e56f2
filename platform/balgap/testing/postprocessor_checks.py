"""Conformance checks of postprocessors."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from balgap.contracts import Detector, Postprocessor
from balgap.imaging.geometry import box_iou
from balgap.models.model_spec import save_weights
from balgap.models.postprocessing import POSTPROCESSOR_WEIGHTS_FILE, PostprocessorSpec
from balgap.structures import Cutout, Detections, Image, get_image_size
from balgap.testing.assertions import DETERMINISM_RULE, is_deep_equal, require, require_pure
from balgap.testing.fixtures import Fixtures
from balgap.testing.model_checks import CLASS_COUNT, check_detection_arrays
from balgap_registry.plugin_registry import ConfiguredPlugin


def check_postprocessor(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for postprocessors once it has held."""
    spec = PostprocessorSpec(plugin, CLASS_COUNT)
    postprocessors: list[Postprocessor] = []

    def fit_state(cutouts: list[Cutout]) -> Mapping[str, torch.Tensor]:
        ctx = fixtures.create_context()
        postprocessor = spec.build()
        require(isinstance(postprocessor, torch.nn.Module), "A postprocessor must be a torch.nn.Module.")
        background = fixtures.create_background(0, 30, 30)
        postprocessor.eval().fit(cutouts, [Cutout(background, np.ones((30, 30), bool), -1)], ctx)
        postprocessors.append(postprocessor)
        return postprocessor.state_dict()

    require_pure("fit", fit_state, fixtures.cutouts)
    scene = fixtures.scenes[0]
    exact_detections = Detections(scene.labels.boxes, scene.labels.classes, np.full(CLASS_COUNT, 0.9, np.float32))
    refined = _refine(postprocessors[-1], scene.image, exact_detections)
    yield DETERMINISM_RULE

    _refine(postprocessors[-1], np.zeros((61, 203, 3), np.uint8), exact_detections[:0])
    yield "detections have their shapes and types, also where the detector found nothing"

    is_match = (box_iou(scene.labels.boxes, refined.boxes) >= 0.5) & (scene.labels.classes[:, None] == refined.classes)
    require(
        is_match.any(axis=1).all(),
        "refine_detections lost an exact detection. Boxes are left, top, right and bottom in the image's pixels.",
    )
    yield "correct detections stay correct"

    directory = fixtures.create_directory()
    save_weights(postprocessors[-1], directory, POSTPROCESSOR_WEIGHTS_FILE)
    restored = _refine(spec.load(directory, "cpu"), scene.image, exact_detections)
    require(
        is_deep_equal(replace(refined, masks=None), replace(restored, masks=None)),
        "After save and load it gives other detections. Keep all that it learns in parameters or buffers.",
    )
    yield "it gives the same detections after save and load"


@torch.inference_mode()
def _refine(postprocessor: Postprocessor, image: Image, detections: Detections) -> Detections:
    """Refine the output of a detector that has no capability, and check the result's arrays."""
    detector = cast("Detector", _ConstantDetector(detections))
    refined = require_pure(
        "refine_detections",
        lambda pixels, inputs: postprocessor.refine_detections(pixels, inputs, detector),
        image,
        detections,
    )
    check_detection_arrays(refined, "refine_detections")
    if refined.masks is not None:
        has_shape = len(refined.masks) == len(refined) and refined.masks.image_size == get_image_size(image)
        require(has_shape, "The masks of refine_detections must be one for each box, with the image's size.")
    return refined


class _ConstantDetector(torch.nn.Module):
    def __init__(self, detections: Detections) -> None:
        super().__init__()
        self.detections = detections

    def predict(self, image: Image) -> Detections:
        return self.detections
