"""Annotations as a format plugin reads them from label files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict


class RunLengthEncoding(TypedDict):
    """A binary mask in COCO's column-major run-length encoding."""

    size: list[int]
    """Height and width."""
    counts: str | list[int]


type Segmentation = RunLengthEncoding | Sequence[Sequence[float]]
"""A mask in COCO's form: run lengths, or polygons of x, y, x, y, ... in the upright image's pixels."""


@dataclass(frozen=True)
class Box:
    """One annotated object."""

    name: str
    """The class name."""
    xyxy: tuple[float, float, float, float]
    crowd: bool = False
    """COCO's `iscrowd`: the box counts as neither a true positive nor a false negative in any metric."""
    difficult: bool = False
    """VOC's `difficult`: the box counts as neither a true positive nor a false negative in `voc_map50`."""
    segmentation: Segmentation | None = None
    """The object's mask, if the label file has one."""


@dataclass(frozen=True)
class LabelledPhoto:
    """An image file with its annotations."""

    path: Path
    boxes: tuple[Box, ...]
    id: int | str | None = None
    """The image id in the label file, if it has one."""
    name: str | None = None
    """The image's name in the label file, if it has one."""
    size: tuple[int, int] | None = None
    """The width and height that the label file states, if it does."""


@dataclass(frozen=True)
class LabelledSet:
    """All annotated images of a directory."""

    photos: Sequence[LabelledPhoto]
    ids: Mapping[str, int] = field(default_factory=dict)
    """The label file's category ids by class name, if it has any."""
    class_indices: Mapping[str, int] = field(default_factory=dict)
    """The zero-based index of each class in the export's class list, for formats that have no category ids."""
    label_files: Sequence[Path] = ()
    """Every file that the reader used, other than images. The remaining label files are named to the user."""
    notes: Sequence[str] = ()
    """What the user should know about how the labels were read."""
