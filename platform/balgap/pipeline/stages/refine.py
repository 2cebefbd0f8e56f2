"""The stage in which a refiner adapts a trained detector."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.contracts import Detector, Refiner, build_plugin
from balgap.engine.stage import Stage, StageInputs
from balgap.models.model_spec import save_weights
from balgap.pipeline.stages.train import WeightsStage
from balgap.pipeline.training_data import TrainingData
from balgap.storage.artifacts import WeightsDirectory
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.engine.context import StageContext


@dataclass(frozen=True, kw_only=True)
class RefineDetector(WeightsStage):
    """Runs a refiner on the detector with `weights`, and outputs its new weights."""

    refiner: ConfiguredPlugin
    weights: Stage[WeightsDirectory]
    data: TrainingData

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Refine the loaded detector in place, record its validation scores, and write its weights."""
        detector = self.model_spec.load(inputs.read(self.weights), ctx.device)
        ctx.seed_torch("weights")
        refiner = build_plugin(self.refiner, Refiner[Detector])
        training = self.data.open(self, inputs, ctx)
        refiner.refine(detector, training, ctx)
        self.record_validation_scores(detector, training.step_count, inputs, ctx)
        save_weights(detector, output_directory)
