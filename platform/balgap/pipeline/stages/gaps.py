"""The stage that measures the foreground and background domain gaps between scenes and real images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image
from balgap.imaging.transforms import scale
from balgap.imaging.visualization import spread
from balgap.storage.artifacts import LazySequence, SceneStore
from balgap.structures import Detections, Image, Labels, Scene, as_boxes

if TYPE_CHECKING:
    from balgap.config.settings import Gap
    from balgap.datasets.task import Sample
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MAX_IMAGES_PER_DOMAIN = 600
FOREGROUND_SCORE_THRESHOLD = 0.6
"""Where detections replace annotations, foreground patches come from those of at least this score."""
IGNORE_SCORE_THRESHOLD = 0.3
"""Background patches avoid detections of at least this score."""
MAX_EMPTY_IMAGE_FRACTION = 0.2
"""Both thresholds are lowered until at most this fraction of the images has no foreground."""
EMBEDDINGS_FILE = "embeddings.npz"


@dataclass(frozen=True)
class GapMeasurement:
    """The output of `MeasureGaps`."""

    divergences: dict[str, float]
    """The H-divergence as `h_<region>`. A region that could not be measured is absent."""
    embeddings_path: Path
    """An npz file with the domain classifier's patch embeddings by region."""


@dataclass(frozen=True, kw_only=True)
class MeasureGaps(Stage[GapMeasurement]):
    """Estimates the H-divergence between patches of `scenes` and of `samples`, resized to the scale of the scenes."""

    scenes: Stage[SceneStore]
    samples: Sequence[Sample]
    detections: Stage[list[Detections]] | None
    """Locates the objects in `samples` in place of their annotations."""
    regions: Sequence[str]
    """Any of "fg", "bg" and "object"."""
    settings: Gap

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        from balgap.metrics.h_divergence import compute_h_divergence
        from balgap.metrics.patch_sampling import sample_patches

        source_scenes = SceneStore(inputs.read(self.scenes).directory, instances="object" in self.regions)
        target_scenes = self._open_target_scenes(inputs.read(self.detections), min(source_scenes[0].image.shape[:2]))
        source_patches, target_patches = (
            sample_patches(_subsample(scenes), self.regions, self.settings.patches // 2, ctx.rng("patches", domain))
            for domain, scenes in (("source", source_scenes), ("target", target_scenes))
        )
        embeddings = {}
        for region in self.regions:
            divergence = compute_h_divergence(source_patches[region], target_patches[region], self.settings.epochs, ctx)
            if divergence is None:
                ctx.note(f"h_{region} is unmeasured: fewer than 5 images or backgrounds contain a 32x32 patch of it.")
                continue
            ctx.log.result[f"h_{region}"] = round(divergence.value, 3)
            embeddings[region] = divergence.embeddings
        np.savez_compressed(output_directory / EMBEDDINGS_FILE, allow_pickle=False, **embeddings)

    def read_output(self, directory: Path, record: StageRecord) -> GapMeasurement:
        return GapMeasurement(cast("dict[str, float]", record.result), directory / EMBEDDINGS_FILE)

    def _open_target_scenes(self, detections_per_image: list[Detections] | None, short_side: int) -> Sequence[Scene]:
        """Return `samples` with `short_side` pixels. Labels mark foreground, and ignore regions non-background."""
        foreground_threshold = FOREGROUND_SCORE_THRESHOLD
        if detections_per_image:
            top_scores = [detections.scores.max(initial=0) for detections in detections_per_image]
            foreground_threshold = min(foreground_threshold, float(np.quantile(top_scores, MAX_EMPTY_IMAGE_FRACTION)))
        ignore_threshold = min(foreground_threshold, IGNORE_SCORE_THRESHOLD)

        def read_scene(index: int) -> Scene:
            sample = self.samples[index]
            image, scale_factor = _read_resized_image(sample, short_side)
            if detections_per_image is None:
                foreground = sample.create_labels(scale_factor)
                all_boxes = as_boxes([annotation.xyxy for annotation in sample.annotations])
                labels = Labels(foreground.boxes, foreground.classes, all_boxes * scale_factor)
            else:
                detections = detections_per_image[index]
                confident = detections[detections.scores >= foreground_threshold]
                ignored = detections[detections.scores >= ignore_threshold]
                labels = Labels(confident.boxes * scale_factor, confident.classes, ignored.boxes * scale_factor)
            return Scene(image, labels, sample.group)

        return LazySequence(len(self.samples), read_scene)


def _read_resized_image(sample: Sample, short_side: int) -> tuple[Image, float]:
    """Return the sample's image with `short_side` pixels on its shorter side, and the scale factor."""
    file = sample.image_file
    scale_factor = short_side / min(file.width, file.height)
    image = read_image(file.path, round(scale_factor * max(file.width, file.height)))
    if min(image.shape[:2]) < short_side - 1:  # `read_image` never upscales
        image = scale(image, scale_factor)
    return image, scale_factor


def _subsample(scenes: Sequence[Scene]) -> Sequence[Scene]:
    indices = spread(range(len(scenes)), MAX_IMAGES_PER_DOMAIN)
    return LazySequence(len(indices), lambda index: scenes[indices[index]])
