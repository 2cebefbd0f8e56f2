"""Protocols of domain adapters: aligners act during the first training, and refiners after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from balgap.contracts.context import Context, Stateful, TorchModule
from balgap.contracts.detector import Detector, Trainable

if TYPE_CHECKING:
    from torch import Tensor

    from balgap.structures import Batch, Cutout, Detections, Image, Labels, Losses, Scene, Taps


class Aligner(TorchModule, Protocol):
    """An adapter that provides "aligner": a torch module that is trained with the detector.

    It is built as `Class(options, tap_channels)`. One that needs "rois" gets `roi_width` as a third argument.
    """

    def losses(self, source: Taps, target: Taps, /) -> Losses:
        """Return the domain losses between the feature maps of a source batch and a target batch."""


class ContextAligner(Aligner, Protocol):
    """An aligner that needs "context". It is passed to the detector's `join_context` and saved with the model."""

    @property
    def context_width(self) -> int:
        """The length of a context vector."""

    def context(self, taps: Taps, /) -> Tensor:
        """Return N x `context_width`: one context vector for each image."""


@dataclass(frozen=True)
class RegionScores:
    """A detector's raw outputs on M regions of a batch. Outputs for equal `regions` correspond row by row."""

    regions: Tensor
    """M x 5: an image's index in the batch, and an xyxy box in the pixels of the detector's input."""
    class_logits: Tensor
    """M x (classes + 1), with the background last."""
    box_deltas: Tensor
    """M x 4: the regression outputs."""
    objectness_logits: Tensor
    """Images x anchors."""


class RegionScorer(Trainable, Protocol):
    """A detector that provides "regions", so that it can be trained on a teacher's soft targets."""

    def score_regions(self, batch: Batch, regions: Tensor | None = None, /) -> RegionScores:
        """Return the outputs on `regions`, or else on the detector's own best proposals. No buffer is updated."""


class SampleSource(Protocol):
    """Labelled training images of the run's scene size, such as a list. An index always gives the same scene."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Scene: ...


class TrainingStep[D: Trainable = Trainable](Protocol):
    """One optimizer step, as a hook sees it. The target views are loaded only if a hook reads them."""

    @property
    def index(self) -> int:
        """The step's index in its call of `Training.fit`, from 0."""

    @property
    def model(self) -> D:
        """The detector that is being trained."""

    @property
    def source(self) -> Batch:
        """The labelled batch, whose detection losses the trainer computes itself."""

    @property
    def weak(self) -> Batch:
        """Unlabelled crops of target images, without photometric augmentation."""

    @property
    def strong(self) -> Batch:
        """The crops of `weak`, pixel for pixel, with colour jitter, blur and erased blocks."""


class TrainingHook[D: Trainable = Trainable](Stateful, Protocol):
    """Code that runs in each training step. Its state is checkpointed with the model's, so a killed run resumes."""

    def compute_losses(self, step: TrainingStep[D], /) -> Losses:
        """Return losses that are added to the detector's, under names of their own."""

    def after_step(self, step: TrainingStep[D], /) -> None:
        """Update the hook's state after the optimizer has updated the model."""


class Training(Protocol):
    """The data and the training loop that a refiner may use. It never holds test images."""

    @property
    def class_names(self) -> Sequence[str]:
        """The name of each class index."""

    @property
    def target(self) -> Sequence[Image]:
        """The unlabelled target images; empty unless the refiner needs "target"."""

    @property
    def target_groups(self) -> Sequence[int]:
        """The group of each image of `target`. Frames of one video share a group."""

    @property
    def real(self) -> Sequence[Scene]:
        """The labelled real images; often empty."""

    def detect_target(
        self, model: Detector, *, indices: Sequence[int] | None = None, postprocess: bool = False
    ) -> list[Detections]:
        """Return the model's detections on each image of `target`, or on those at `indices`, in that image's pixels.

        With `postprocess`, which needs "postprocessor", they have the masks and scores of the `sam2` postprocessor.
        """

    def create_scene_source(
        self,
        scene_count: int,
        *,
        cutouts: Sequence[Cutout] = (),
        distractors: Sequence[Cutout] = (),
        backgrounds: Mapping[int, Labels] | None = None,
    ) -> SampleSource:
        """Return `scene_count` new scenes from the run's paster, for `fit`.

        `cutouts` replace most of the pasted objects of their classes, and `distractors` are pasted without a label.
        `backgrounds` has labels by index into `target`. Most scenes are then a labelled crop of one of those images,
        with a few pasted objects.
        """

    def fit[D: Trainable](
        self,
        model: D,
        steps: int,
        *,
        rate: float = 1,
        pseudo: Sequence[Labels] = (),
        mix: float = 0.5,
        sources: Sequence[SampleSource] = (),
        hooks: Sequence[TrainingHook[D]] = (),
    ) -> None:
        """Train `model` for `steps` more steps, at `rate` times its learning rate, calling `hooks` in each.

        `pseudo` has labels for each image of `target`. Crops of those images and the scenes of `sources` together
        make up the fraction `mix` of each batch, and the run's own training data the rest.
        """


class Refiner[D: Detector = Trainable](Protocol):
    """An adapter that does not provide "aligner". `D` is the kind of detector that it needs."""

    def refine(self, model: D, training: Training, ctx: Context, /) -> None:
        """Improve a trained detector in place."""
