"""Stages that provide the backgrounds of pasted scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.datasets.synthetic.clutter import generate_clutter_image
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image, write_image
from balgap.storage.artifacts import BackgroundStore, get_image_path, write_index

if TYPE_CHECKING:
    from balgap.datasets.task import Sample
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

# Backgrounds are larger than a scene by these factors, so that crops of one background differ.
IMAGE_SCALE = 1.5
PROCEDURAL_SCALE = 1.25


@dataclass(frozen=True, kw_only=True)
class BackgroundStage(Stage[BackgroundStore]):
    """Base class of the stages that output backgrounds."""

    scene_size: int
    """The longer side of a scene, in pixels."""

    def read_output(self, directory: Path, record: StageRecord) -> BackgroundStore:
        return BackgroundStore(directory)


@dataclass(frozen=True, kw_only=True)
class ResizeBackgrounds(BackgroundStage):
    """Downscales the task's background images once, so that pasting decodes small files."""

    samples: Sequence[Sample]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write each background with a short side of at most `IMAGE_SCALE * scene_size`, and its group."""
        for index in ctx.steps(len(self.samples)):
            file = self.samples[index].image_file
            max_size = IMAGE_SCALE * self.scene_size * max(file.width, file.height) / min(file.width, file.height)
            write_image(get_image_path(output_directory, index), read_image(file.path, round(max_size)))
        write_index(output_directory, [{"group": sample.group} for sample in self.samples])


@dataclass(frozen=True, kw_only=True)
class GenerateBackgrounds(BackgroundStage):
    """Draws procedural backgrounds for a task that has none."""

    count: int

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write `count` clutter images, each in a group of its own."""
        for index in ctx.steps(self.count):
            image = generate_clutter_image(round(PROCEDURAL_SCALE * self.scene_size), ctx.rng(index))
            write_image(get_image_path(output_directory, index), image)
        write_index(output_directory, [{"group": index} for index in range(self.count)])
        ctx.note("The task has no backgrounds, so procedural backgrounds were generated.")
