"""The stage that finds how small the objects in the target images are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image
from balgap.models.model_spec import ModelSpec
from balgap.models.predictor import DetectorPredictor
from balgap.models.tiling.layout import MAX_SIZE_RATIO, plan_levels
from balgap.models.tiling.object_size import ObjectSizes
from balgap.models.tiling.predictor import AUTO_MIN_OBJECT_SIZE, TiledPredictor
from balgap.storage.artifacts import WeightsDirectory
from balgap.structures import Detections

if TYPE_CHECKING:
    from balgap.datasets.task import ImageFile
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MAX_UNSEARCHED_IMAGE_SIZE = MAX_SIZE_RATIO * AUTO_MIN_OBJECT_SIZE
"""Up to this long side, the whole image already shows the smallest objects that the search looks for."""
SUFFICIENT_OBJECT_COUNT = 30
TILE_BUDGET = 80
"""The search starts no further image once it has covered this many tiles."""


@dataclass(frozen=True, kw_only=True)
class EstimateObjectSize(Stage[int | None]):
    """Outputs the `min_object_size` that confident detections in `files` need, or None without any."""

    model_spec: ModelSpec
    weights: Stage[WeightsDirectory]
    files: Sequence[ImageFile]
    whole_detections: Stage[list[Detections]]
    """The detections in `files` without tiles."""
    max_long_side: int
    """Of all target images, of which `files` is a sample."""
    threshold: float
    """The detector's own threshold, since no postprocessor runs."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        min_object_size = self._measure_sizes(inputs, ctx).estimate_min_object_size(self.max_long_side)
        ctx.log.result = {"min_object_size": min_object_size}
        if min_object_size is None:
            ctx.note("The target images gave too few confident detections to choose --min-object-size.")

    def read_output(self, directory: Path, record: StageRecord) -> int | None:
        return cast("int | None", record.result["min_object_size"])

    def _measure_sizes(self, inputs: StageInputs, ctx: StageContext) -> ObjectSizes:
        """Search the tiles only if the whole images show too few objects, or small ones."""
        long_sides = [max(file.width, file.height) for file in self.files]
        whole_detections = inputs.read(self.whole_detections)
        sizes = ObjectSizes(whole_detections, long_sides, self.threshold)
        if sizes.is_whole_image_sufficient():
            return sizes

        predictor = DetectorPredictor(self.model_spec.load(inputs.read(self.weights), ctx.device))
        tiled_predictor = TiledPredictor(predictor, self.threshold, auto_tiling_image_size=MAX_UNSEARCHED_IMAGE_SIZE)
        tiled_detections = []
        tile_count = 0
        for index in ctx.steps(len(self.files)):
            image_size = (self.files[index].width, self.files[index].height)
            load_image = partial(read_image, self.files[index].path)
            tiled_detections.append(tiled_predictor.add_tiles(whole_detections[index], image_size, load_image))
            sizes = ObjectSizes(tiled_detections, long_sides[: index + 1], self.threshold)
            tile_count += sum(map(len, plan_levels(image_size, AUTO_MIN_OBJECT_SIZE)))
            if len(sizes) >= SUFFICIENT_OBJECT_COUNT or tile_count >= TILE_BUDGET:
                break
        return sizes
