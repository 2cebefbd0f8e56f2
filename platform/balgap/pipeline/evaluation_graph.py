"""The part of a run's stage graph that measures the detector and the domain gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from balgap.datasets.task import ImageFile, Sample
from balgap.imaging.visualization import spread
from balgap.models.serialization import ModelMetadata
from balgap.models.tiling.layout import MAX_SIZE_RATIO, plan_levels
from balgap.pipeline.stages.detect import DetectObjects, TilingSpec
from balgap.pipeline.stages.encode import EncodeImages
from balgap.pipeline.stages.gaps import MeasureGaps
from balgap.pipeline.stages.object_size import MAX_UNSEARCHED_IMAGE_SIZE, EstimateObjectSize
from balgap.pipeline.stages.postprocess import FitPostprocessor
from balgap.pipeline.stages.score import ScoreDetections
from balgap.pipeline.stages.size_options import SelectSizeOptions
from balgap.pipeline.training_graph import TrainingGraph

SIZE_SAMPLE_IMAGE_COUNT = 8


@dataclass(frozen=True)
class EvaluationGraph(TrainingGraph):
    """Adds the stages that measure. Only these read the test images, and none of them feeds a training stage."""

    min_object_size: int | None = None
    """The value of `--min-object-size`."""

    @cached_property
    def postprocessor(self) -> FitPostprocessor | None:
        """Fits the stack's postprocessor."""
        return self.plan_postprocessor(self.stack.post) if self.stack.post else None

    @property
    def model_metadata(self) -> ModelMetadata:
        """The content of the run's `model.json`, without the results of `object_size` and `size_options`."""
        metadata = ModelMetadata.from_specs(self.task.classes, self.model_spec, self.stack.post)
        max_detections = self.stack.settings.predict.max_detections
        return metadata.model_copy(update={"min_object_size": self.min_object_size, "max_detections": max_detections})

    @cached_property
    def object_size(self) -> EstimateObjectSize | None:
        """Chooses `min_object_size`, unless it is given or no target image is large enough to need tiles."""
        files = [sample.image_file for sample in self.task.target]
        large_files = [file for file in files if max(file.width, file.height) > MAX_UNSEARCHED_IMAGE_SIZE]
        if self.min_object_size is not None or not large_files:
            return None
        detections = self._plan_size_sample(large_files)
        return EstimateObjectSize(
            name="object size",
            device_signature=self.device_signature,
            model_spec=self.model_spec,
            weights=self.model,
            files=detections.files,
            whole_detections=detections,
            max_long_side=max(max(file.width, file.height) for file in large_files),
            threshold=self.stack.detector.plugin.spec.threshold,
        )

    @cached_property
    def size_options(self) -> SelectSizeOptions | None:
        """Fits the detector's options to the objects in the target images, if it has such options."""
        if self.min_object_size is not None or not self.task.target:
            return None
        if not self.stack.detector.options.select_size_options(1, fast=True):
            return None
        detections = self._plan_size_sample([sample.image_file for sample in self.task.target])
        return SelectSizeOptions(
            name="image sizes",
            detector=self.stack.detector,
            files=detections.files,
            detections=detections,
            min_object_size=self.object_size,
        )

    @property
    def small_object_options(self) -> Mapping[str, object]:
        """The detector options that `size_options` replaces if the objects in the target images are small."""
        if self.size_options is None:
            return {}
        return self.stack.detector.options.select_size_options(1 / MAX_SIZE_RATIO, fast=False)

    @cached_property
    def score(self) -> ScoreDetections | None:
        """Scores the detector on the test images."""
        if not self.task.test:
            return None
        return ScoreDetections(
            name="score",
            detections=self.plan_detection("test"),
            samples=self.task.test,
            class_names=self.task.classes,
            settings=self.stack.settings.score,
            threshold=self.model_metadata.threshold,
        )

    @cached_property
    def gaps(self) -> MeasureGaps | None:
        """Measures the domain gaps between the scenes and the test images."""
        return self.plan_gap_measurement(self.task.test) if self.scenes and self.task.test else None

    def plan_detection(self, role: str) -> DetectObjects:
        """Return the stage that runs the final detector and the postprocessor on the images of `role`."""
        files = [sample.image_file for sample in getattr(self.task, role)]
        if self.min_object_size is not None:
            for image_size in {(file.width, file.height) for file in files}:
                plan_levels(image_size, self.min_object_size)  # refuses too many tiles before any stage runs
        metadata = self.model_metadata
        tiling = TilingSpec(
            threshold=metadata.threshold,
            min_object_size=self.object_size or self.min_object_size,
            max_detections=metadata.max_detections,
        )
        return DetectObjects(
            name=f"predict {role}",
            device_signature=self.device_signature,
            model_spec=self.model_spec,
            weights=self.model,
            files=files,
            features=self._plan_features(role),
            postprocessor=self.postprocessor,
            tiling=tiling,
            size_options=self.size_options,
        )

    def plan_gap_measurement(
        self,
        samples: Sequence[Sample],
        detections: DetectObjects | None = None,
        regions: Sequence[str] = ("fg", "bg"),
        repeat: int = 0,
    ) -> MeasureGaps:
        """Return the stage that measures the gaps between the scenes and `samples`. Each `repeat` samples anew."""
        assert self.scenes is not None, "the gaps need pasted scenes"
        return MeasureGaps(
            name="gaps",
            seed=self.seed,
            stream=f"gaps {repeat}",
            device_signature=self.device_signature,
            scenes=self.scenes,
            samples=samples,
            detections=detections,
            regions=regions,
            settings=self.stack.settings.gap,
        )

    def _plan_size_sample(self, files: Sequence[ImageFile]) -> DetectObjects:
        """Return the stage that runs the detector alone on evenly spaced `files`, without tiles."""
        return DetectObjects(
            name="predict size sample",
            device_signature=self.device_signature,
            model_spec=self.model_spec,
            weights=self.model,
            files=spread(files, SIZE_SAMPLE_IMAGE_COUNT),
        )

    def _plan_features(self, role: str) -> list[EncodeImages]:
        """Return the stages that encode `role` with the detector's own options, and with those for small objects."""
        stage = self.encode_images(role)
        if stage is None:
            return []
        encoder = self.model_spec.replace_options(self.small_object_options).detector.options.encoder()
        if encoder is None or encoder == stage.encoder:
            return [stage]
        return [stage, replace(stage, name=f"{stage.name} for small objects", encoder=encoder)]
