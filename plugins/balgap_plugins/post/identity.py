"""The postprocessor that changes nothing."""

from collections.abc import Sequence

from torch import nn

from balgap import Context, Cutout, Detections, Detector, Image, Options


class Identity(nn.Module):
    """The `none` postprocessor."""

    def __init__(self, options: Options, class_count: int) -> None:
        super().__init__()

    def fit(self, cutouts: Sequence[Cutout], negatives: Sequence[Cutout], ctx: Context) -> None:
        """There is nothing to learn."""

    def refine_detections(self, image: Image, detections: Detections, detector: Detector) -> Detections:
        """Return `detections` unchanged."""
        return detections
