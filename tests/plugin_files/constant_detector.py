"""A detector that returns the same detections for every image, and a paster whose scenes have constant labels."""

import numpy as np
import torch

from balgap import Detections, Labels, Options, PluginSpec, Scene, hookimpl


class ConstantOptions(Options):
    boxes: tuple[tuple[float, float, float, float], ...] = ()
    """Of class 0."""


class ConstantDetectorOptions(ConstantOptions):
    scores: tuple[float, ...] = ()
    """One per box."""


class ConstantDetector(torch.nn.Module):
    def __init__(self, options, class_count):
        super().__init__()
        self.options = options
        self.placeholder = torch.nn.Buffer(torch.zeros(1))

    def initialise(self, ctx):
        pass

    def fit(self, scenes, ctx):
        pass

    def predict(self, image):
        scores = np.float32(self.options.scores)
        return Detections(np.float32(self.options.boxes), np.zeros(len(scores), np.int64), scores)


class ConstantPaster:
    def __init__(self, options):
        self.labels = Labels(np.float32(options.boxes), np.zeros(len(options.boxes), np.int64))

    def scene(self, index, pools, ctx):
        background, group = pools.background(ctx.rng(index))
        return Scene(background, self.labels, group)


@hookimpl
def balgap_detectors():
    impl = f"{__name__}:ConstantDetector"
    return [PluginSpec("detector", "constant", "Constant detections", impl, ConstantDetectorOptions)]


@hookimpl
def balgap_pasters():
    return [PluginSpec("paste", "constant", "Constant labels", f"{__name__}:ConstantPaster", ConstantOptions)]
