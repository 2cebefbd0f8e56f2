"""A task and its parts. Fields with `compare=False`, such as paths, take no part in cache keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from balgap.structures import Labels, as_boxes


@dataclass(frozen=True)
class ImageFile:
    """An image file that was decoded without error, with the digest of its bytes and its upright size."""

    path: Path = field(compare=False)
    digest: str
    width: int
    height: int
    has_alpha_mask: bool = False
    """Whether its alpha channel is a mask."""
    fingerprint: bytes = field(default=b"", compare=False, repr=False)
    """Its perceptual hash, for the leak check."""


@dataclass(frozen=True)
class SeedImage:
    """A seed image: one view of an object. `label` indexes the task's classes, and is -1 for a distractor."""

    label: int
    image_file: ImageFile
    mask: ImageFile | None = None
    is_mask_correction: bool = False
    """Whether `mask` comes from the `masks` role, and so takes precedence over a predicted mask."""
    sibling_masks: tuple[ImageFile, ...] = ()
    """A few other mask files of the class, whose polarity decides where that of `mask` is ambiguous."""
    prompt_box: tuple[float, float, float, float] | None = None
    """The object's xyxy box from a label file beside the image, which prompts the mask predictor."""

    @property
    def prediction_key(self) -> str:
        """The stem of the predicted mask's file. Two boxes in one image have different masks."""
        return "-".join([self.image_file.digest, *(f"{value:.0f}" for value in self.prompt_box or ())])

    @property
    def has_mask(self) -> bool:
        """Whether the user provided a mask, as a file or as the image's alpha channel."""
        return self.mask is not None or self.image_file.has_alpha_mask

    @property
    def name(self) -> str:
        """The image's directory and file name, for messages."""
        return f"{self.image_file.path.parent.name}/{self.image_file.path.name}"

    def format_caption(self, class_names: Sequence[str]) -> str:
        """Return `<class>/<file name>`. A distractor has its directory's name in place of a class."""
        if not 0 <= self.label < len(class_names):
            return self.name
        return f"{class_names[self.label]}/{self.image_file.path.name}"


@dataclass(frozen=True)
class Mesh:
    """A 3D model of an object. `label` indexes the task's classes."""

    label: int
    path: Path = field(compare=False)
    digest: str
    """Covers the mesh file, its materials and its textures."""


@dataclass(frozen=True)
class Annotation:
    """The ground-truth box of one object. `label` is -1 if the object is none of the task's classes."""

    label: int
    xyxy: tuple[float, float, float, float]
    crowd: bool = False
    difficult: bool = False
    segmentation: object = field(default=None, compare=False)
    """The object's outline in COCO form (polygons or RLE), if the label file has one. Not part of the task id."""


@dataclass(frozen=True)
class Sample:
    """An image with its annotations, which are empty in an unlabelled role."""

    image_file: ImageFile
    annotations: tuple[Annotation, ...] = ()
    group: int = 0
    """Frames of one video or scene share a group."""
    id: int | str = field(default=0, compare=False)
    name: str = field(default="", compare=False)

    def create_labels(self, scale: float = 1) -> Labels:
        """Convert the annotations of the task's classes to training labels, for the image resized by `scale`.

        Crowd annotations become ignore regions.
        """
        annotations = [annotation for annotation in self.annotations if annotation.label >= 0]
        instances = [annotation for annotation in annotations if not annotation.crowd]
        crowds = [annotation for annotation in annotations if annotation.crowd]
        return Labels(
            as_boxes([annotation.xyxy for annotation in instances]) * np.float32(scale),
            np.array([annotation.label for annotation in instances], np.int64),
            as_boxes([annotation.xyxy for annotation in crowds]) * np.float32(scale),
        )


@dataclass(frozen=True)
class ReviewedBox:
    """A box in a target image, with the user's answer about it."""

    image_file: ImageFile
    xyxy: tuple[float, float, float, float]
    predicted_label: int
    """The class that the user was asked about."""
    label: int
    """The class that the box shows, or -1 for none."""
    is_held_out: bool = False
    """Whether it belongs to the random sample, which estimates precision and is never trained on."""
    encoded_mask: str = field(default="", repr=False)
    """The `counts` of the object's mask as a compressed COCO run-length encoding, if the answer has one."""


@dataclass(frozen=True)
class Task:
    """The class names, and the checked files of each role."""

    classes: tuple[str, ...]
    seeds: tuple[SeedImage, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    distractors: tuple[SeedImage, ...] = ()
    backgrounds: tuple[Sample, ...] = ()
    style: tuple[Sample, ...] = ()
    target: tuple[Sample, ...] = ()
    real: tuple[Sample, ...] = ()
    test: tuple[Sample, ...] = ()
    val: tuple[Sample, ...] = ()
    """Labelled images that are scored during training. Not part of the task id."""
    feedback: tuple[ReviewedBox, ...] = ()
    """The user's answers, oldest first. Not part of the task id."""
    class_ids: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The test set's category ids, and new ones for the classes that it lacks."""
    name: str = field(default="", compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)
    """Messages for the user about the inputs, such as the files that are not used."""
    synthetic: bool = field(default=False, compare=False)
    transductive: bool = field(default=False, compare=False)
