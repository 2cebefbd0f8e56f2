"""The stages that predict the masks of seed images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image, write_image
from balgap.pipeline.box_segmentation import BoxSegmenter
from balgap.storage.artifacts import MaskDirectory, get_mask_path
from balgap.structures import Mask
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.datasets.task import SeedImage
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MAX_IMAGE_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class PredictMasks(Stage[MaskDirectory]):
    """Segments the object in each seed image of one class, from its `prompt_box` where it has one."""

    seed_images: Sequence[SeedImage]
    is_one_object: bool
    """Whether the predictor sees the images together. Each distractor is a different object."""
    predictor: ConfiguredPlugin

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write a PNG mask for each seed image, keeping those of an interrupted attempt."""
        segmenter = BoxSegmenter(self.predictor)
        unprompted_images = [item for item in self.seed_images if item.prompt_box is None]
        groups = [[item] for item in self.seed_images if item.prompt_box or not self.is_one_object]
        if self.is_one_object and unprompted_images:
            groups.append(unprompted_images)
        temporary_path = output_directory / "temporary.png"
        for index in ctx.steps(len(groups)):
            mask_paths = [get_mask_path(output_directory, seed_image.prediction_key) for seed_image in groups[index]]
            if all(path.exists() for path in mask_paths):
                continue
            for path, mask in zip(mask_paths, _predict_masks(segmenter, groups[index], ctx), strict=True):
                write_image(temporary_path, mask * np.uint8(255))
                temporary_path.replace(path)

    def read_output(self, directory: Path, record: StageRecord) -> MaskDirectory:
        return MaskDirectory(directory)


@dataclass(frozen=True, kw_only=True)
class CollectMasks(Stage[MaskDirectory]):
    """Joins the masks of all classes, so that a change to one class recomputes only that class's part."""

    parts: Sequence[Stage[MaskDirectory]]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Copy the PNG masks of all `parts` into one directory."""
        for part in self.parts:
            for path in inputs.read(part).glob("[!.]*.png"):
                path.copy_into(output_directory)

    def read_output(self, directory: Path, record: StageRecord) -> MaskDirectory:
        return MaskDirectory(directory)


def _predict_masks(segmenter: BoxSegmenter, seed_images: Sequence[SeedImage], ctx: StageContext) -> list[Mask]:
    """Return the masks of one seed image with a `prompt_box`, or of several without."""
    images = [read_image(seed_image.image_file.path, MAX_IMAGE_SIZE) for seed_image in seed_images]
    prompt_box = seed_images[0].prompt_box
    if prompt_box is None:
        return segmenter.predictor.predict(images, ctx)
    scale = images[0].shape[1] / seed_images[0].image_file.width
    return segmenter.segment_boxes(images[0], [[value * scale for value in prompt_box]], ctx)
