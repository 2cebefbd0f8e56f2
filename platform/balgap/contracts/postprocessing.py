"""Protocols of postprocessors, which refine the output of any detector."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from balgap.contracts.context import Context, TorchModule
from balgap.contracts.detector import Detector

if TYPE_CHECKING:
    from torch import Tensor

    from balgap.structures import Cutout, Detections, Image


class Postprocessor(TorchModule, Protocol):
    """A torch module, built without any download as `Class(options, class_count)`, and saved with the model."""

    def fit(self, cutouts: Sequence[Cutout], negatives: Sequence[Cutout], ctx: Context, /) -> None:
        """Load pretrained weights, and learn from the classes' cutouts and from objects of no class.

        Everything loaded or learned must be in `state_dict`.
        """

    def refine_detections(self, image: Image, detections: Detections, detector: Detector, /) -> Detections:
        """Return new detections for `image`, optionally with masks. `detector` produced `detections`."""


class ExportablePostprocessor(Postprocessor, Protocol):
    """A postprocessor that provides "onnx"."""

    def forward(
        self, image: Tensor, boxes: Tensor, scores: Tensor, classes: Tensor, detector: Detector, /
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Do what `refine_detections` does, in operations that export, on the input and output of the detector.

        Returns boxes, scores, classes, and N x S x S uint8 mask probabilities from 0 to 255 that span each box.
        """
