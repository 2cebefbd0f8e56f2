"""The stage that continues a detector's training on a user's answers."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.engine.stage import Stage, StageInputs
from balgap.models.model_spec import save_weights
from balgap.pipeline.stages.feedback import CutoutKind, FeedbackSamples
from balgap.pipeline.stages.train import WeightsStage
from balgap.storage.artifacts import WeightsDirectory

if TYPE_CHECKING:
    from balgap.contracts import Trainable
    from balgap.engine.context import StageContext
    from balgap.pipeline.training_data import TrainingData

LEARNING_RATE_SCALE = 2 / 3


@dataclass(frozen=True, kw_only=True)
class TrainOnFeedback(WeightsStage):
    """Trains the detector with `weights` on batches that are half its first data and half derived from `feedback`."""

    weights: Stage[WeightsDirectory]
    data: TrainingData
    """Its target samples are the images of `feedback`."""
    feedback: Stage[FeedbackSamples]
    step_count: int
    scene_count: int
    """The number of scenes that are pasted with the feedback's cutouts. With 0, crops of its images are used."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the weights after training on scenes pasted from the feedback or, without scenes, on its labels."""
        detector = cast("Trainable", self.model_spec.load(inputs.read(self.weights), ctx.device))
        feedback = inputs.read(self.feedback)
        training = self.data.open(self, inputs, ctx)
        if self.scene_count:
            scenes = training.create_scene_source(
                self.scene_count,
                cutouts=[*feedback.cutouts[CutoutKind.CONFIRMED], *feedback.cutouts[CutoutKind.PSEUDO_LABELLED]],
                distractors=feedback.cutouts[CutoutKind.REJECTED],
                backgrounds=dict(enumerate(feedback.labels)),
            )
            training.fit(detector, self.step_count, rate=LEARNING_RATE_SCALE, sources=[scenes])
        else:
            training.fit(detector, self.step_count, rate=LEARNING_RATE_SCALE, pseudo=feedback.labels)
        save_weights(detector, output_directory)
