"""An exportable detector of one red and one green rectangle, and an exportable postprocessor with masks."""

import torch

from balgap import Detections, InstanceMasks, PluginSpec, hookimpl

MASK_SIZE = 8
WIDTH = 128
"""The exporter treats weights of over 8,192 elements that are used twice differently, as in a real backbone."""


class RectangleDetector(torch.nn.Module):
    """Class i is the box of the pixels whose channel i exceeds 100. Its score is that channel's maximum / 255."""

    def __init__(self, options, class_count):
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH, bias=False)
        torch.nn.init.eye_(self.linear.weight)

    def initialise(self, ctx):
        pass

    def fit(self, scenes, ctx):
        pass

    def forward(self, image):
        channels = image.permute(2, 0, 1)[:2].float()
        extents = []
        for profile in (channels.amax(1), channels.amax(2)):
            positions = torch.arange(profile.shape[1]).float()
            extents.append(torch.where(profile > 100, positions, 1e6).amin(1))
            extents.append(torch.where(profile > 100, positions + 1, 0).amax(1))
        left, right, top, bottom = extents
        tokens = (channels.amax((1, 2)) / 255)[None, :, None].repeat(1, 1, WIDTH)
        scores, classes = self.linear(self.linear(tokens))[0, :, 0].topk(2)
        boxes = torch.stack([left, top, right, bottom], 1)[classes]
        keep = scores > 100 / 255
        return boxes[keep], scores[keep], classes[keep]

    def predict(self, image):
        boxes, scores, classes = (output.numpy() for output in self(torch.tensor(image)))
        return Detections(boxes, classes, scores)


class InsetPostprocessor(torch.nn.Module):
    """Moves each side of a box 2 pixels inwards, and masks its left half."""

    def __init__(self, options, class_count):
        super().__init__()
        self.offsets = torch.nn.Buffer(torch.tensor([2.0, 2, -2, -2]))

    def fit(self, cutouts, negatives, ctx):
        pass

    def forward(self, image, boxes, scores, classes, detector):
        grid = (torch.arange(MASK_SIZE) < MASK_SIZE // 2).repeat(MASK_SIZE, 1) * 255.0
        return boxes + self.offsets, scores, classes, (scores[:, None, None].ceil() * grid).byte()

    def refine_detections(self, image, detections, detector):
        inputs = map(torch.tensor, (image, detections.boxes, detections.scores, detections.classes))
        boxes, scores, classes, grids = (output.numpy() for output in self(*inputs, detector))
        return Detections(boxes, classes, scores, InstanceMasks(tuple(grids), boxes, image.shape[1::-1]))


@hookimpl
def balgap_detectors():
    impl = f"{__name__}:RectangleDetector"
    return [PluginSpec("detector", "rectangle", "Finds coloured rectangles", impl, provides=frozenset({"onnx"}))]


@hookimpl
def balgap_postprocessors():
    impl = f"{__name__}:InsetPostprocessor"
    return [
        PluginSpec("post", "inset", "Insets boxes", impl, provides=frozenset({"onnx"}), api=2),
        PluginSpec("post", "inset-torch", "Insets boxes, without an export", impl, api=2),
    ]
