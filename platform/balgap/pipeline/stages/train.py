"""Stages that produce a detector's first weights, by gradient descent or in closed form."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.engine.stage import Stage, StageInputs
from balgap.models.model_spec import ModelSpec, build_aligner, save_weights
from balgap.storage.artifacts import CutoutStore, LazySequence, SceneStore, WeightsDirectory
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from torch import nn

    from balgap.contracts import Aligner, ClosedForm, CutoutDetector, Detector, Trainable
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext
    from balgap.models.data_loader import Mixture
    from balgap.models.trainer import Trainer
    from balgap.pipeline.stages.encode import EncodedScenes
    from balgap.pipeline.stages.paste import StreamedScenes
    from balgap.pipeline.validation_set import ValidationSet
    from balgap.structures import Scene


@dataclass(frozen=True)
class WeightedSource:
    """Labelled training images, and the fraction of training samples that is drawn from them."""

    name: str
    dataset: EncodedScenes | StreamedScenes
    sampling_weight: float


def open_mixture(sources: Sequence[WeightedSource], inputs: StageInputs, ctx: StageContext) -> Mixture:
    """Return the outputs of `sources` as a mixture for the trainer."""
    return [(source.dataset.open_source(source.name, inputs, ctx), source.sampling_weight) for source in sources]


@dataclass(frozen=True, kw_only=True)
class WeightsStage(Stage[WeightsDirectory]):
    """Base class of the stages that output the weights of a detector."""

    model_spec: ModelSpec
    validation: ValidationSet | None = None

    def read_output(self, directory: Path, record: StageRecord) -> WeightsDirectory:
        return WeightsDirectory(directory)

    def create_trainer(self, batch_size: int, inputs: StageInputs, ctx: StageContext) -> Trainer:
        """Return the trainer of this running stage. It records the validation scores, if there are images."""
        from balgap.models.trainer import Trainer

        validator = self.validation.create_validator(inputs, ctx) if self.validation else None
        return Trainer(self.model_spec, ctx, batch_size, validator)

    def record_validation_scores(self, detector: Detector, step: int, inputs: StageInputs, ctx: StageContext) -> None:
        """Record the validation scores at `step`, if there are images, for weights that no training loop produced."""
        if self.validation:
            ctx.record(step, **self.validation.create_validator(inputs, ctx)(detector))


@dataclass(frozen=True, kw_only=True)
class TrainDetector(WeightsStage):
    """Trains a detector on `sources`, together with any aligners."""

    sources: Sequence[WeightedSource]
    step_count: int
    batch_size: int
    aligners: Sequence[ConfiguredPlugin]
    target: EncodedScenes | None
    """Unlabelled crops of the target images, for the aligners."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        from balgap.models.trainer import TargetViews

        detector = cast("Trainable", self.model_spec.build_for_training(ctx))
        aligners = [self._get_aligner(plugin, detector) for plugin in self.aligners]
        target = TargetViews(self.target.open_source("target", inputs, ctx)) if self.target else None
        mixture = open_mixture(self.sources, inputs, ctx)
        trainer = self.create_trainer(self.batch_size, inputs, ctx)
        trainer.fit(detector, mixture, self.step_count, aligners=aligners, target=target)
        save_weights(detector, output_directory)

    def _get_aligner(self, plugin: ConfiguredPlugin, detector: Detector) -> Aligner:
        """Return the aligner that is already a submodule of `detector`, or else build a new one."""
        if plugin == self.model_spec.context:
            aligner_class = pkgutil.resolve_name(plugin.part.impl)
            submodules = cast("nn.Module", detector).modules()
            return cast("Aligner", next(module for module in submodules if isinstance(module, aligner_class)))
        return build_aligner(plugin, detector)


@dataclass(frozen=True, kw_only=True)
class FitOnScenes(WeightsStage):
    """Fits a closed-form detector on the concatenation of `sources`."""

    sources: Sequence[Stage[SceneStore]]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        stores = [inputs.read(source) for source in self.sources]
        locations = [(store, index) for store in stores for index in range(len(store))]

        def read_scene(index: int) -> Scene:
            store, scene_index = locations[index]
            return store[scene_index]

        detector = _create_closed_form_detector(self.model_spec, ctx)
        cast("ClosedForm", detector).fit(LazySequence(len(locations), read_scene), ctx)
        self.record_validation_scores(detector, 0, inputs, ctx)
        save_weights(detector, output_directory)


@dataclass(frozen=True, kw_only=True)
class FitOnCutouts(WeightsStage):
    """Fits a closed-form detector that provides "cutouts"."""

    cutouts: Stage[CutoutStore]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        detector = _create_closed_form_detector(self.model_spec, ctx)
        cast("CutoutDetector", detector).fit(inputs.read(self.cutouts), ctx)
        self.record_validation_scores(detector, 0, inputs, ctx)
        save_weights(detector, output_directory)


def _create_closed_form_detector(model_spec: ModelSpec, ctx: StageContext) -> Detector:
    import torch  # noqa: F401  (`ctx.seed_torch` has no effect until torch is imported)

    return model_spec.build_for_training(ctx).to(ctx.device)
