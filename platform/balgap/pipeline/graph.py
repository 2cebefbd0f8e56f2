"""The stage graph of one run. Building it runs nothing, and each workflow executes only the stages that it needs."""

from dataclasses import dataclass

from balgap.engine.executor import StageResults
from balgap.engine.stage import Stage
from balgap.models.serialization import ModelMetadata
from balgap.models.tiling.layout import MAX_SIZE_RATIO, get_whole_image_limit
from balgap.models.tiling.predictor import AUTO_TILING_IMAGE_SIZE
from balgap.pipeline.feedback_graph import FeedbackGraph


@dataclass(frozen=True)
class Plan(FeedbackGraph):
    """The data, training and evaluation stages of a task and a stack, each built at first access."""

    @property
    def goals(self) -> list[Stage]:
        """The stages whose outputs `balgap run` reports."""
        model_stages: list[Stage | None] = [self.model, self.postprocessor, self.object_size, self.size_options]
        return [stage for stage in (self.gaps, *model_stages, self.score, *self.target_goals) if stage is not None]

    def read_model_metadata(self, stage_results: StageResults) -> ModelMetadata:
        """Return the content of the run's `model.json`, with what the `goals` measured."""
        updates: dict[str, object] = {}
        if self.object_size:
            updates["min_object_size"] = stage_results.read(self.object_size)
        if self.size_options:
            size_options = stage_results.read(self.size_options)
            updates["detector"] = self.model_metadata.detector.replace_options(size_options["default"])
            updates["fast_options"] = size_options["fast"]
        if self.sampled_precision:
            updates["threshold"] = stage_results.read(self.sampled_precision)["threshold"]
        return self.model_metadata.model_copy(update=updates)

    def describe_smallest_object(self, min_object_size: int | None) -> str:
        """Return the note that states the smallest object that a model with this `min_object_size` finds."""
        remedy = "For smaller objects, pass --min-object-size."
        if min_object_size is not None:
            source = "" if self.object_size is None else ", a size chosen from the target images"
            return f"The model finds objects down to about {min_object_size} px in any image{source}. {remedy}"
        files = [sample.image_file for sample in self.task.target or self.task.test]
        long_side = max((max(file.width, file.height) for file in files), default=AUTO_TILING_IMAGE_SIZE)
        long_side = min(long_side, AUTO_TILING_IMAGE_SIZE)
        return (
            f"The model finds objects down to about 1/{MAX_SIZE_RATIO} of an image's long side: "
            f"{get_whole_image_limit(long_side)} px at {long_side} px. "
            f"Above {AUTO_TILING_IMAGE_SIZE} px it adds tiles where it finds small objects or none. {remedy}"
        )
