"""The part of a run's stage graph that learns from a user's answers, and assesses a model without test images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from balgap.datasets.task import Sample
from balgap.engine.stage import Stage
from balgap.imaging.visualization import spread
from balgap.pipeline.evaluation_graph import EvaluationGraph
from balgap.pipeline.stages.detect import DetectObjects
from balgap.pipeline.stages.feedback import CutoutKind, ExtractFeedbackSamples, JoinCutouts
from balgap.pipeline.stages.feedback_training import TrainOnFeedback
from balgap.pipeline.stages.gaps import MeasureGaps
from balgap.pipeline.stages.postprocess import FitPostprocessor
from balgap.pipeline.stages.precision import EstimatePrecision, ScoreAtSampledThreshold
from balgap.pipeline.stages.score import ScoreDetections
from balgap.pipeline.stages.target_summary import SummarizeTarget
from balgap.pipeline.stages.train import WeightsStage
from balgap.storage.artifacts import CutoutStore
from balgap_registry.capabilities import Capability

MIN_FEEDBACK_IMAGE_COUNT = 64
"""Target images without answers fill the feedback's images up to this number. They give pseudo-labels."""
MAX_FEEDBACK_STEP_COUNT = 450
MAX_FEEDBACK_SCENE_COUNT = 360
"""Feedback takes half of `train.steps` and of `scenes.count`, up to these limits."""
MAX_SUMMARY_IMAGE_COUNT = 32


@dataclass(frozen=True)
class FeedbackGraph(EvaluationGraph):
    """Replaces the model and the postprocessor by ones that have learned from `task.feedback`, if there is any.

    A trainable detector continues from `initial_graph.model`. A closed-form one is fitted again, on more cutouts.
    """

    @cached_property
    def initial_graph(self) -> Self:
        """The same stack without feedback, whose stages are usually cached."""
        return replace(self, task=replace(self.task, feedback=()))

    @cached_property
    def feedback_samples(self) -> ExtractFeedbackSamples | None:
        """Turns the answers into labels and cutouts. None if there is no answer to learn from."""
        if all(answer.is_held_out for answer in self.task.feedback):
            return None
        return ExtractFeedbackSamples(
            name="feedback samples",
            device_signature=self.device_signature,
            answers=self.task.feedback,
            files=[sample.image_file for sample in self._feedback_images],
            detections=self.initial_graph.plan_target_detection("predict reviewed images", self._feedback_images),
            score_threshold=self.model_metadata.threshold,
            class_names=self.task.classes,
            mask_predictor=self.stack.mask if self._has_cutouts else None,
            max_cutout_size=max(self.scene_size),
            usage=self._describe_usage(),
        )

    @cached_property
    def cutouts(self) -> Stage[CutoutStore]:
        """The seed images' cutouts, and for a closed-form detector also those of confirmed objects."""
        if not self._refits_detector:
            return super().cutouts
        return self._join_cutouts(self.initial_graph.cutouts, CutoutKind.CONFIRMED)

    @cached_property
    def distractors(self) -> Stage[CutoutStore] | None:
        """The distractors' cutouts, and for a closed-form detector also those of rejected objects."""
        if not self._refits_detector:
            return super().distractors
        return self._join_cutouts(self.initial_graph.distractors, CutoutKind.REJECTED)

    @cached_property
    def diversifier_states(self) -> dict[str, Stage[Path] | Path]:
        """Feedback fits no diversifier again."""
        return self.initial_graph.diversifier_states if self.task.feedback else super().diversifier_states

    @cached_property
    def model(self) -> WeightsStage:
        """Outputs the final weights, which have learned from the feedback."""
        if self.feedback_samples is None or not self._is_trainable:
            return super().model
        settings = self.stack.settings
        data = replace(self.plan_training_data(()), target_samples=self._feedback_images)
        scene_count = min(max(1, settings.scenes.count // 2), MAX_FEEDBACK_SCENE_COUNT)
        if not self._pastes_cutouts:
            data = replace(data, target_views=self._plan_views("feedback", self._feedback_images))
            scene_count = 0
        return TrainOnFeedback(
            name="train on feedback",
            seed=self.seed,
            device_signature=self.device_signature,
            model_spec=self.model_spec,
            validation=self.validation,
            weights=self.initial_graph.model,
            data=data,
            feedback=self.feedback_samples,
            step_count=min(max(1, settings.train.steps // 2), MAX_FEEDBACK_STEP_COUNT),
            scene_count=scene_count,
        )

    @cached_property
    def postprocessor(self) -> FitPostprocessor | None:
        """Fits the stack's postprocessor, with confirmed objects as references and rejected ones as negatives."""
        stage = super().postprocessor
        if stage is None or self.feedback_samples is None or not self._has_cutouts:
            return stage
        return replace(
            stage,
            name=f"{stage.name} on feedback",
            cutouts=self._join_cutouts(self.initial_graph.cutouts, CutoutKind.CONFIRMED),
            negatives=self._join_cutouts(self.initial_graph.distractors, CutoutKind.REJECTED),
        )

    @cached_property
    def sampled_precision(self) -> EstimatePrecision | None:
        """Estimates the final model's precision, and sets its threshold, from the held-out answers."""
        answers = [answer for answer in self.task.feedback if answer.is_held_out]
        if not answers:
            return None
        files = list(dict.fromkeys(answer.image_file for answer in answers))
        return EstimatePrecision(
            name="precision",
            answers=answers,
            files=files,
            detections=self.plan_target_detection("predict held-out answers", [Sample(file) for file in files]),
            class_names=self.task.classes,
            default_threshold=self.model_metadata.threshold,
        )

    @cached_property
    def score(self) -> ScoreDetections | None:
        """Scores the final model on the test images, at its final threshold."""
        stage = super().score
        if stage is None or self.sampled_precision is None:
            return stage
        return ScoreAtSampledThreshold.from_stage(stage, self.sampled_precision)

    @cached_property
    def target_summary(self) -> SummarizeTarget | None:
        """Describes the detections on a sample of the target images, for a task without test images."""
        if not self._summary_images:
            return None
        cutouts = self.initial_graph.cutouts if self._has_cutouts else None
        if cutouts and self.feedback_samples:
            cutouts = self._join_cutouts(cutouts, CutoutKind.CONFIRMED)
        return SummarizeTarget(
            name="target summary",
            files=[sample.image_file for sample in self._summary_images],
            detections=self._summary_detections,
            class_names=self.task.classes,
            cutouts=cutouts,
            answers=self.task.feedback,
            default_threshold=self.model_metadata.threshold,
            precision=self.sampled_precision,
        )

    @cached_property
    def target_gaps(self) -> MeasureGaps | None:
        """Measures the domain gaps to the images of `target_summary`, in which the model locates the objects."""
        if not self._summary_images or self.scenes is None:
            return None
        return self.plan_gap_measurement(self._summary_images, self._summary_detections)

    @property
    def target_goals(self) -> list[Stage | None]:
        """The stages that assess the model on the target images."""
        return [self.sampled_precision, self.target_summary, self.target_gaps]

    def plan_target_detection(self, name: str, samples: Sequence[Sample]) -> DetectObjects:
        """Return the stage that runs the final model on `samples`, some of the target images."""
        files = [sample.image_file for sample in samples]
        return replace(self.plan_detection("target"), name=name, files=files, features=())

    @property
    def _has_cutouts(self) -> bool:
        return bool(self.task.seeds or self.task.meshes)

    @property
    def _pastes_cutouts(self) -> bool:
        return self.initial_graph.scenes is not None and Capability.PHOTOS not in self.stack.paste.provides

    @property
    def _refits_detector(self) -> bool:
        return self.feedback_samples is not None and self._has_cutouts and not self._is_trainable

    @cached_property
    def _feedback_images(self) -> list[Sample]:
        """The distinct target images that have answers, and evenly spaced others."""
        answered_files = {answer.image_file for answer in self.task.feedback}
        samples = {sample.image_file: sample for sample in self.task.target}
        other_files = [file for file in samples if file not in answered_files]
        selected_files = answered_files | set(
            spread(other_files, max(0, MIN_FEEDBACK_IMAGE_COUNT - len(answered_files)))
        )
        return [sample for file, sample in samples.items() if file in selected_files]

    @cached_property
    def _summary_images(self) -> list[Sample]:
        return [] if self.task.test else spread(self.task.target, MAX_SUMMARY_IMAGE_COUNT)

    @cached_property
    def _summary_detections(self) -> DetectObjects:
        return self.plan_target_detection("predict target sample", self._summary_images)

    def _join_cutouts(self, cutouts: Stage[CutoutStore] | None, kind: CutoutKind) -> JoinCutouts:
        assert self.feedback_samples is not None
        return JoinCutouts(name=f"{kind} cutouts", cutouts=cutouts, feedback=self.feedback_samples, kind=kind)

    def _describe_usage(self) -> str:
        """Return what the detector learns from the answers, as a sentence for the run's notes."""
        if self._is_trainable:
            source = "scenes with them" if self._pastes_cutouts else "crops of the target images"
            return f"The detector's training continues on {source}."
        prefix = f"--detector {self.stack.detector.name} cannot be trained further, so"
        if Capability.CUTOUTS in self.stack.detector.provides:
            return f"{prefix} it is fitted again with the confirmed objects; rejected ones reach only --post."
        if self.initial_graph.scenes is None:
            return f"{prefix} the answers change only --post and the threshold."
        return f"{prefix} it is fitted again on scenes with them."
