"""The part of a run's stage graph that leads from training data to a detector's weights."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from balgap.datasets.task import Sample
from balgap.engine.stage import Stage
from balgap.models.model_spec import ModelSpec
from balgap.pipeline.data_graph import DataGraph
from balgap.pipeline.stages.encode import EncodedScenes, EncodeImages, EncodeScenes
from balgap.pipeline.stages.paste import StreamedScenes
from balgap.pipeline.stages.refine import RefineDetector
from balgap.pipeline.stages.train import FitOnCutouts, FitOnScenes, TrainDetector, WeightedSource, WeightsStage
from balgap.pipeline.stages.views import CropViews, ViewStore
from balgap.pipeline.training_data import TrainingData
from balgap.pipeline.validation_set import ValidationSet
from balgap.storage.artifacts import SceneStore
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin


@dataclass(frozen=True)
class TrainingGraph(DataGraph):
    """Adds the stages that train and adapt the detector."""

    @cached_property
    def model_spec(self) -> ModelSpec:
        """The model spec of the run's detector."""
        context_aligner = next((adapter for adapter in self.stack.da if Capability.CONTEXT in adapter.needs), None)
        return ModelSpec(self.stack.detector, len(self.task.classes), context_aligner)

    @cached_property
    def model(self) -> WeightsStage:
        """Outputs the final weights: those of the first training, passed through each refiner."""
        stage = self._plan_training() if self._is_trainable else self._plan_closed_form_fit()
        refiners = [adapter for adapter in self.stack.da if Capability.ALIGNER not in adapter.provides]
        for index, refiner in enumerate(refiners):
            stage = self._plan_refinement(refiner, index, stage)
        return stage

    @cached_property
    def sources(self) -> list[WeightedSource]:
        """The labelled training data: pasted scenes, crops of real images, or both."""
        real_weight = self.stack.settings.real.get_sampling_weight(len(self.real)) if self.real else 0
        sources = []
        streamed_count = self.stack.settings.scenes.streamed
        if self.scenes and streamed_count:
            streamed_scenes = StreamedScenes(self.scenes, self.scenes.recipe, streamed_count)
            sources.append(WeightedSource("scenes", streamed_scenes, 1 - real_weight))
        elif self.scenes:
            sources.append(WeightedSource("scenes", self.encode_scenes("scenes", self.scenes), 1 - real_weight))
        if self.real:
            real_views = self._plan_views("real", self.real)
            sources.append(WeightedSource("real", real_views, real_weight if self.scenes else 1))
        return sources

    @cached_property
    def validation(self) -> ValidationSet | None:
        """The labelled images that each training stage scores."""
        if not self.task.val:
            return None
        features = self.encode_images("val")
        return ValidationSet(self.model_spec, self.task.val, features, self.task.classes, self.stack.settings.score)

    def plan_training_data(self, needs: Collection[str]) -> TrainingData:
        """Return the data of a stage that continues from a detector. `needs` may list "target" and "postprocessor"."""
        target_samples = self.task.target if "target" in needs else ()
        target_views = None
        if target_samples and self._is_trainable:
            target_views = self._plan_views("target", target_samples)
            if not self._aligners:  # few refiners use these views, so they are encoded only at their first use
                target_views = replace(target_views, features=None)
        postprocessor = self.stack.refiner_post if Capability.POSTPROCESSOR in needs else None
        return TrainingData(
            class_names=self.task.classes,
            sources=self.sources if self._is_trainable else (),
            batch_size=self.stack.settings.train.batch,
            scene_size=self.scene_size,
            recipe=self.scenes.recipe if self.scenes else None,
            target_samples=target_samples,
            target_features=self.encode_images("target") if target_views else None,
            target_views=target_views,
            view_count=self.stack.settings.train.views,
            real_samples=self.real,
            postprocessor=self.plan_postprocessor(postprocessor) if postprocessor else None,
        )

    def encode_scenes[Store: SceneStore](self, name: str, scenes: Stage[Store]) -> EncodedScenes[Store]:
        """Pair `scenes` with the stage that caches their training features, if the detector has an encoder."""
        encoder = self._training_spec.detector.options.encoder()
        if encoder is None:
            return EncodedScenes(scenes, None)
        features = EncodeScenes(
            name=f"encode {name}", device_signature=self.device_signature, encoder=encoder, scenes=scenes
        )
        return EncodedScenes(scenes, features)

    def encode_images(self, role: str) -> EncodeImages | None:
        """Return the stage that caches the prediction features of `role`, if the detector has an encoder."""
        encoder = self.stack.detector.options.encoder()
        if encoder is None:
            return None
        files = [sample.image_file for sample in getattr(self.task, role)]
        return EncodeImages(name=f"encode {role}", device_signature=self.device_signature, encoder=encoder, files=files)

    @property
    def _is_trainable(self) -> bool:
        return Capability.TRAINABLE in self.stack.detector.provides

    @property
    def _aligners(self) -> list[ConfiguredPlugin]:
        return [adapter for adapter in self.stack.da if Capability.ALIGNER in adapter.provides]

    @cached_property
    def _training_spec(self) -> ModelSpec:
        """The model spec with prediction-only options at their defaults, so that changing them retrains nothing."""
        options = self.stack.detector.options
        defaults = {name: type(options).model_fields[name].default for name in options.predicting}
        detector = replace(self.stack.detector, options=options.model_copy(update=defaults))
        return replace(self.model_spec, detector=detector)

    def _plan_views(self, role: str, samples: Sequence[Sample]) -> EncodedScenes[ViewStore]:
        """Views take no random seed, so that repeated runs share their features."""
        view_count = self.stack.settings.train.views
        views = CropViews(name=f"{role} views", samples=samples, view_count=view_count, size=self.scene_size)
        return self.encode_scenes(f"{role} views", views)

    def _plan_training(self) -> WeightsStage:
        return TrainDetector(
            name="train",
            seed=self.seed,
            device_signature=self.device_signature,
            model_spec=self._training_spec,
            validation=self.validation,
            sources=self.sources,
            step_count=self.stack.settings.train.steps,
            batch_size=self.stack.settings.train.batch,
            aligners=self._aligners,
            target=self._plan_views("target", self.task.target) if self._aligners else None,
        )

    def _plan_closed_form_fit(self) -> WeightsStage:
        if Capability.CUTOUTS in self.stack.detector.provides:
            return FitOnCutouts(
                name="fit",
                seed=self.seed,
                device_signature=self.device_signature,
                model_spec=self.model_spec,
                validation=self.validation,
                cutouts=self.cutouts,
            )
        sources: list[Stage[SceneStore]] = [self.scenes] if self.scenes else []
        is_real_for_adapter = any(Capability.REAL in adapter.provides for adapter in self.stack.da)
        if self.real and not (self.scenes and is_real_for_adapter):
            sources.append(self._plan_views("real", self.real).scenes)
        return FitOnScenes(
            name="fit",
            seed=self.seed,
            device_signature=self.device_signature,
            model_spec=self.model_spec,
            validation=self.validation,
            sources=sources,
        )

    def _plan_refinement(self, refiner: ConfiguredPlugin, index: int, weights: WeightsStage) -> RefineDetector:
        if "seeds" in refiner.needs and self.scenes is None and self._is_trainable:
            raise BalgapError(f"--da {refiner.name} pastes scenes, and with real.share=1 the run has none. Lower it.")
        return RefineDetector(
            name=refiner.name,
            seed=self.seed,
            stream=f"refine {index}",
            device_signature=self.device_signature,
            model_spec=self.model_spec,
            validation=self.validation,
            refiner=refiner,
            weights=weights,
            data=self.plan_training_data(refiner.needs),
        )
