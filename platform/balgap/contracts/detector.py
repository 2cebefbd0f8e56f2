"""Protocols of detectors, with one for each capability, and of the predictors that run them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from balgap.contracts.context import Context, TorchModule

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

    from balgap.contracts.adaptation import ContextAligner
    from balgap.structures import Batch, Cutout, Detections, Image, Losses, Scene, Taps


class Predictor(Protocol):
    """Maps images to detections. It takes and returns NumPy arrays only."""

    def predict_batch(self, images: Sequence[Image], /) -> list[Detections]:
        """Return each image's detections in that image's pixels, in descending order of score."""


class Encoder(TorchModule, Protocol):
    """A detector's frozen backbone, as `Options.encoder` describes it. The platform caches its output."""

    def initialise(self) -> None:
        """Load the pretrained weights."""

    def scenes(self, images: Tensor, /) -> Tensor:
        """Return the training features of N x 3 x height x width RGB uint8 images, with N as the first dimension."""

    def photo(self, image: Tensor, /) -> list[Tensor]:
        """Return the feature maps for prediction on one height x width x 3 RGB uint8 image of any size."""


class Detector(TorchModule, Protocol):
    """A torch module, built without any download as `Class(options, class_count)`."""

    def initialise(self, ctx: Context, /) -> None:
        """Load pretrained weights. It is called before training, and never when a saved model is loaded."""

    def predict(self, image: Image, /) -> Detections:
        """Return the detections in the pixels of `image`, including those of low score."""


class EncoderDetector(Detector, Protocol):
    """A detector whose options name a frozen encoder."""

    @property
    def encoder(self) -> Encoder:
        """The module that `Options.encoder` describes."""

    def predict_encoded(self, image: Image, features: list[Tensor], /) -> Detections:
        """Do what `predict` does, given the result of `Encoder.photo` for `image`."""


class ClosedForm(Detector, Protocol):
    """A detector that is fitted in one call. This is the protocol of one that does not provide "trainable"."""

    def fit(self, scenes: Sequence[Scene], ctx: Context, /) -> None:
        """Learn from labelled scenes. Everything learned must be in `state_dict`."""


class CutoutDetector(Detector, Protocol):
    """A closed-form detector that provides "cutouts". No scenes are pasted for it."""

    def fit(self, cutouts: Sequence[Cutout], ctx: Context, /) -> None:
        """Learn from the cutouts of the seed images."""


class Trainable(Detector, Protocol):
    """A detector that provides "trainable". The platform runs its training loop."""

    def optimizer(self, parameters: Iterable[nn.Parameter], steps: int, /) -> tuple[Optimizer, LRScheduler]:
        """Create the optimizer of `parameters` and its learning rate schedule over `steps` steps."""

    def losses(self, batch: Batch, /) -> tuple[Losses, Taps | None]:
        """Return the detection losses and, with the capability "taps", the batch's feature maps."""


class AlignableDetector(Trainable, Protocol):
    """A trainable detector that provides "taps"."""

    @property
    def tap_channels(self) -> tuple[int, int]:
        """The channel counts of `Taps.low` and `Taps.high`."""

    def taps(self, batch: Batch, /) -> Taps:
        """Return the feature maps of a batch, without computing losses."""


class RoiDetector(AlignableDetector, Protocol):
    """A detector that provides "rois": its `Taps.rois` is set."""

    @property
    def roi_width(self) -> int:
        """The length of each vector of `Taps.rois`."""


class ContextDetector(AlignableDetector, Protocol):
    """A detector that provides "context"."""

    def join_context(self, aligner: ContextAligner, /) -> None:
        """Keep `aligner` as a submodule, and append its context vectors to every RoI's features."""


@runtime_checkable
class CropClassifier(Protocol):
    """A detector that provides "crops", through which a postprocessor takes a second look at small objects."""

    def classify_crops(self, crops: Tensor, boxes: Tensor, /) -> tuple[Tensor, Tensor]:
        """Return N x classes scores and N refined boxes, for one box in each of N x 3 x S x S RGB crops."""


class ExportableDetector(Detector, Protocol):
    """A detector that provides "onnx"."""

    def forward(self, image: Tensor, /) -> tuple[Tensor, Tensor, Tensor]:
        """Return boxes, scores and classes for a height x width x 3 RGB uint8 image, in operations that export."""
