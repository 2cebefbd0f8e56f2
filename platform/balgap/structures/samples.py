"""Training data: cutouts, labelled scenes, batches, and the tensors that a detector passes to an aligner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from balgap.structures.box_types import Boxes, as_boxes
from balgap.structures.images import Image, Mask

if TYPE_CHECKING:
    from torch import Tensor

type Losses = dict[str, Tensor]
"""Scalar losses by name, which the trainer sums."""


@dataclass(frozen=True)
class Cutout:
    """An object cropped to its bounding box. Pixels outside the mask show its surroundings."""

    image: Image
    mask: Mask
    label: int
    """Index into the task's classes, or -1 for a distractor."""


@dataclass(frozen=True)
class Labels:
    """The training targets of one image."""

    boxes: Boxes = field(default_factory=as_boxes)
    classes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    """The zero-based class index of each box."""
    ignored: Boxes = field(default_factory=as_boxes)
    """Ignore regions, which count as neither foreground nor background."""


@dataclass(frozen=True)
class Scene:
    """A training image with its labels."""

    image: Image
    labels: Labels
    group: int = 0
    """Scenes that share a background share a group, which is never split between training and evaluation."""
    instances: NDArray[np.uint8] | None = None
    """Height x width instance map: i + 1 where the object of box i is visible, 255 on a distractor, else 0."""


@dataclass(frozen=True)
class Batch:
    """Training images of one size, on the run's device."""

    images: Tensor
    """N x 3 x height x width, RGB uint8."""
    features: Tensor | None
    """The output of the detector's frozen encoder, or None if its options name no encoder."""
    labels: Sequence[Labels]


@dataclass(frozen=True)
class Taps:
    """The trainable feature maps that a detector exposes to an aligner."""

    low: Tensor
    """N x channels x height x width: the low-level feature map, near the input."""
    high: Tensor
    """N x channels x height x width: the high-level feature map, just before the detection heads."""
    rois: Callable[[], Tensor] | None = None
    """With the capability "rois": computes M x `roi_width`, the hidden vectors of the highest-scoring proposals."""
