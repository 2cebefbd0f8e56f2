"""The stage that fits the detector's options to the size of the task's objects, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from balgap.engine.stage import Stage, StageInputs
from balgap.models.tiling.layout import get_whole_image_limit
from balgap.models.tiling.object_size import MIN_OBJECT_COUNT, ObjectSizes
from balgap.structures import Detections
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.datasets.task import ImageFile
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext


class SizeOptions(TypedDict):
    """The detector options that are replaced in the model, and those that `--fast` replaces in addition."""

    default: dict[str, object]
    fast: dict[str, object]


@dataclass(frozen=True, kw_only=True)
class SelectSizeOptions(Stage[SizeOptions]):
    """Outputs the detector's `select_size_options` for the size of its confident `detections` in `files`.

    No option is replaced if the objects need tiles, or if too few are detected.
    """

    detector: ConfiguredPlugin
    files: Sequence[ImageFile]
    detections: Stage[list[Detections]]
    min_object_size: Stage[int | None] | None

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Record the options for the size of the detected objects."""
        ctx.log.result = {"default": {}, "fast": {}}
        long_sides = [max(file.width, file.height) for file in self.files]
        min_object_size = inputs.read(self.min_object_size)
        if min_object_size is not None and min_object_size < get_whole_image_limit(max(long_sides)):
            return
        detector = self.detector
        sizes = ObjectSizes(inputs.read(self.detections), long_sides, detector.plugin.spec.threshold)
        if len(sizes) < MIN_OBJECT_COUNT:
            return
        object_fraction = sizes.get_small_fraction()
        default_options = dict(detector.options.select_size_options(object_fraction, fast=False))
        fast_options = dict(detector.options.select_size_options(object_fraction, fast=True))
        ctx.log.result = {"default": default_options, "fast": fast_options}
        for name, value in default_options.items():
            ctx.note(f"For the object sizes in the target images, the model has {detector.label}.{name}={value}.")

    def read_output(self, directory: Path, record: StageRecord) -> SizeOptions:
        return cast("SizeOptions", record.result)
