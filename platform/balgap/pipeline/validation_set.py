"""Scores a detector on the validation images during training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from balgap.engine.cache import StageRecord
from balgap.engine.context import StageContext
from balgap.engine.source_digest import compute_code_digest
from balgap.engine.stage import Stage, StageInputs
from balgap.metrics.scores import score_detections
from balgap.models.model_spec import ModelSpec
from balgap.models.predictor import DetectorPredictor
from balgap.pipeline.stages.detect import detect_files
from balgap.storage.artifacts import FeatureDirectory
from balgap.structures.scores import MetricName

if TYPE_CHECKING:
    from balgap.config.settings import Score
    from balgap.contracts import Detector
    from balgap.datasets.task import Sample
    from balgap.models.trainer import Validator

VALIDATION_METRICS: tuple[MetricName, ...] = ("map50", "map")


@dataclass(frozen=True)
class ValidationSet:
    """Labelled images that are scored, and never trained on or used to choose weights."""

    model_spec: ModelSpec
    """With the run's prediction options, which a training stage's own spec lacks."""
    samples: Sequence[Sample]
    features: Stage[FeatureDirectory] | None
    class_names: Sequence[str]
    settings: Score
    code_digest: str = field(default_factory=lambda: compute_code_digest(__name__))
    """Puts the scoring code in a training stage's cache key, but only if there are validation images."""

    def create_validator(self, inputs: StageInputs, ctx: StageContext) -> Validator:
        """Return a function from a detector to `val_map50` and `val_map`, without a postprocessor.

        It runs a copy of the detector in a context of its own, so it changes neither the detector nor a random draw.
        """
        import torch

        files = [sample.image_file for sample in self.samples]
        get_copy = cache(lambda: self.model_spec.build().to(ctx.device).eval())

        def score_detector(detector: Detector) -> dict[str, float]:
            """Return `val_map50` and `val_map` of the current weights of `detector`, in percent."""
            separate_ctx = StageContext(ctx.directory, StageRecord(name="val"), device=ctx.device)
            with torch.random.fork_rng(devices=[torch.cuda.current_device()] if ctx.device == "cuda" else []):
                model = get_copy()
                model.load_state_dict(detector.state_dict())
                detections = detect_files(DetectorPredictor(model), files, inputs.read(self.features), separate_ctx)
            scores = score_detections(self.samples, detections, self.class_names, self.settings)
            return {f"val_{name}": scores[name] for name in VALIDATION_METRICS if name in scores}

        return score_detector
