"""The data types that pass between stages and plugins."""

from balgap.structures.annotations import Box, LabelledPhoto, LabelledSet, RunLengthEncoding, Segmentation
from balgap.structures.box_types import Boxes, as_boxes
from balgap.structures.detections import Detections
from balgap.structures.images import Image, ImageSize, Mask, get_image_size
from balgap.structures.masks import InstanceMasks
from balgap.structures.samples import Batch, Cutout, Labels, Losses, Scene, Taps

__all__ = [
    "Batch",
    "Box",
    "Boxes",
    "Cutout",
    "Detections",
    "Image",
    "ImageSize",
    "InstanceMasks",
    "LabelledPhoto",
    "LabelledSet",
    "Labels",
    "Losses",
    "Mask",
    "RunLengthEncoding",
    "Scene",
    "Segmentation",
    "Taps",
    "as_boxes",
    "get_image_size",
]
