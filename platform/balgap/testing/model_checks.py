"""Conformance checks of detectors and adapters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from balgap.config.request import Request
from balgap.config.resolver import Resolver
from balgap.contracts import (
    AlignableDetector,
    ClosedForm,
    CutoutDetector,
    Detector,
    Refiner,
    SampleSource,
    Trainable,
    TrainingHook,
    build_plugin,
)
from balgap.imaging.geometry import box_iou
from balgap.metrics import voc
from balgap.models.data_loader import Mixture, TrainingSource, stack_images
from balgap.models.model_spec import ModelSpec, build_aligner, save_weights
from balgap.models.predictor import DetectorPredictor
from balgap.models.trainer import TargetViews, Trainer
from balgap.pipeline.real_crops import apply_strong_augmentation
from balgap.structures import Batch, Cutout, Detections, Image, InstanceMasks, Labels, Losses, Scene, get_image_size
from balgap.testing.assertions import DETERMINISM_RULE, is_deep_equal, require, require_array, require_pure
from balgap.testing.fixtures import Fixtures
from balgap_registry.capabilities import ROLE_NAMES, Capability
from balgap_registry.plugin_registry import ConfiguredPlugin

CLASS_COUNT = 2
BATCH_SIZE = 2
OVERFIT_STEP_COUNTS = (40, 80, 160)
"""Lengths of the training runs that follow one another until the detector reaches `MIN_OVERFIT_AP`."""
MIN_OVERFIT_AP = 0.6
MAX_REFINER_STEPS = 10


def check_detector(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for detectors once it has held."""
    model_spec = ModelSpec(plugin, CLASS_COUNT)
    require(isinstance(model_spec.build(), torch.nn.Module), "A detector must be a torch.nn.Module.")
    detectors: list[Detector] = []

    def train_state(scenes: Sequence[Scene]) -> Mapping[str, Tensor]:
        detectors.append(_train_briefly(model_spec, scenes, fixtures))
        return detectors[-1].state_dict()

    require_pure("Training", train_state, fixtures.scenes)
    yield DETERMINISM_RULE

    detector = detectors[-1]
    for image in (fixtures.scenes[0].image, np.zeros((61, 203, 3), np.uint8)):
        check_detection_arrays(require_pure("predict", torch.inference_mode()(detector.predict), image), "predict")
    yield "detections have their shapes and types, also on a blank image"

    for step_count in OVERFIT_STEP_COUNTS if Capability.TRAINABLE in plugin.provides else ():
        if _compute_map50(detector, fixtures.scenes) < MIN_OVERFIT_AP:
            trainer = Trainer(model_spec, fixtures.create_context(), BATCH_SIZE)
            trainer.fit(cast("Trainable", detector), _create_mixture(fixtures.scenes), step_count)
    map50 = _compute_map50(detector, fixtures.scenes)
    require(
        map50 >= MIN_OVERFIT_AP,
        f"It cannot overfit four images: AP is {map50:.2f} on its training set. Classes count from 0, and boxes "
        "are left, top, right and bottom in the pixels of the image that predict gets.",
    )
    yield "it can overfit a few images"

    _check_round_trip(detector, model_spec, fixtures)
    yield "it predicts the same after save and load"


def check_adapter(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for aligners or for refiners once it has held."""
    check = _check_aligner if Capability.ALIGNER in plugin.provides else _check_refiner
    return check(plugin, _find_host_detector(plugin, fixtures), fixtures)


def _check_aligner(plugin: ConfiguredPlugin, model_spec: ModelSpec, fixtures: Fixtures) -> Iterator[str]:
    """Require finite, deterministic losses whose gradient reaches the detector. Yields each rule that holds."""
    detector = cast("AlignableDetector", _train_briefly(model_spec, fixtures.scenes, fixtures).train())
    encoder = model_spec.get_encoder(detector)
    has_gradient: list[bool] = []

    def compute_losses(images: Tensor) -> Losses:
        fixtures.create_context()  # reseeds torch
        aligner = build_aligner(plugin, detector)
        require(isinstance(aligner, torch.nn.Module), "An aligner must be a torch.nn.Module.")
        source_taps, target_taps = (
            detector.taps(Batch(half, encoder.scenes(half) if encoder else None, [Labels()] * len(half)))
            for half in images.split(BATCH_SIZE)
        )
        losses = aligner.losses(source_taps, target_taps)
        are_scalars = isinstance(losses, dict) and all(map(_is_finite_scalar, losses.values()))
        require(losses and are_scalars, "losses must return a dict of finite scalar tensors.")

        total_loss = torch.stack(list(losses.values())).sum()
        parameters = [parameter for parameter in detector.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(total_loss, parameters, allow_unused=True) if total_loss.requires_grad else ()
        has_gradient.append(any(gradient is not None and gradient.any() for gradient in gradients))
        return {name: loss.detach() for name, loss in losses.items()}

    require_pure("losses", compute_losses, stack_images(fixtures.scenes, "cpu"))
    yield "losses are named, finite scalars, and one random seed gives one result"
    require(all(has_gradient), "No gradient reaches the detector, so nothing is aligned. Do not detach the taps.")
    yield "its gradient reaches the detector"


def _is_finite_scalar(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0 and bool(value.isfinite())


def _check_refiner(plugin: ConfiguredPlugin, model_spec: ModelSpec, fixtures: Fixtures) -> Iterator[str]:
    """Require a deterministic in-place update to finite weights. Yields each rule that holds."""
    initial_detector = _train_briefly(model_spec, fixtures.scenes, fixtures)
    weights_directory = fixtures.create_directory()
    save_weights(initial_detector, weights_directory)
    detectors: list[Detector] = []

    def refine_state(target_images: list[Image]) -> Mapping[str, Tensor]:
        detector = model_spec.load(weights_directory, "cpu")
        detectors.append(detector)
        ctx = fixtures.create_context()
        target = target_images if "target" in plugin.needs else []
        training = _FixtureTraining(Trainer(model_spec, ctx, BATCH_SIZE), fixtures.scenes, target, plugin.needs)
        refine: Callable[..., object] = build_plugin(plugin, Refiner[Detector]).refine
        result = refine(detector, training, ctx)
        require(result is None or result is detector, "refine must change the model in place; its result is not used.")
        return detector.state_dict()

    state = require_pure("refine", refine_state, [scene.image // 2 for scene in fixtures.scenes])
    yield DETERMINISM_RULE

    require(all(tensor.isfinite().all() for tensor in state.values()), "refine left weights that are not finite.")
    is_unchanged = is_deep_equal(state, initial_detector.state_dict())
    require(plugin.name == "none" or not is_unchanged, "refine left the model as it was.")
    yield "it changes the model"

    _check_round_trip(detectors[-1], model_spec, fixtures)
    yield "the model predicts the same after save and load"


@dataclass
class _FixtureTraining:
    """`Training` over the fixtures, in memory."""

    trainer: Trainer
    scenes: Sequence[Scene]
    target: Sequence[Image]
    needs: frozenset[str]
    real: Sequence[Scene] = ()
    class_names: Sequence[str] = ("red", "blue")

    @property
    def target_groups(self) -> Sequence[int]:
        return range(len(self.target))

    def detect_target(
        self, model: Detector, *, indices: Sequence[int] | None = None, postprocess: bool = False
    ) -> list[Detections]:
        """With `postprocess`, each mask fills its box, so that the check downloads no segmenter."""
        images = self.target if indices is None else [self.target[index] for index in indices]
        detections_per_image = DetectorPredictor(model).predict_batch(images)
        if not postprocess:
            return detections_per_image
        require(Capability.POSTPROCESSOR in self.needs, 'With postprocess=True, declare needs={"postprocessor"}.')
        grid = np.full((1, 1), 255, np.uint8)
        return [
            replace(detections, masks=InstanceMasks((grid,) * len(detections), detections.boxes, get_image_size(image)))
            for detections, image in zip(detections_per_image, images, strict=True)
        ]

    def create_scene_source(
        self,
        scene_count: int,
        *,
        cutouts: Sequence[Cutout] = (),
        distractors: Sequence[Cutout] = (),
        backgrounds: Mapping[int, Labels] | None = None,
    ) -> SampleSource:
        """Return the labelled backgrounds and the fixture scenes in turn. Nothing is pasted."""
        require(all(cutout.mask.any() for cutout in (*cutouts, *distractors)), "A cutout's mask must not be empty.")
        scenes = [*(Scene(self.target[index], labels) for index, labels in (backgrounds or {}).items()), *self.scenes]
        return [scenes[index % len(scenes)] for index in range(scene_count)]

    def fit[D: Trainable](
        self,
        model: D,
        steps: int,
        *,
        rate: float = 1,
        pseudo: Sequence[Labels] = (),
        mix: float = 0.5,
        sources: Sequence[SampleSource] = (),
        hooks: Sequence[TrainingHook[D]] = (),
    ) -> None:
        require(
            len(pseudo) in (0, len(self.target)), 'Give one Labels for each target image, and declare needs={"target"}.'
        )
        pseudo_labelled = [Scene(image, labels) for image, labels in zip(self.target, pseudo, strict=False)]
        extra_scenes = [source[index] for source in sources for index in range(min(len(source), len(self.scenes)))]
        mixture = _create_mixture([*self.scenes, *pseudo_labelled, *extra_scenes])
        step_count = min(steps, MAX_REFINER_STEPS)
        self.trainer.fit(model, mixture, step_count, learning_rate_scale=rate, hooks=hooks, target=self._create_views())

    def _create_views(self) -> TargetViews | None:
        if not self.target:
            return None
        rng = self.trainer.ctx.rng("views")
        weak_views = [Scene(image, Labels()) for image in self.target]
        strong_views = [Scene(apply_strong_augmentation(image, rng), Labels()) for image in self.target]
        return TargetViews(TrainingSource("weak", weak_views), TrainingSource("strong", strong_views))


def _find_host_detector(adapter: ConfiguredPlugin, fixtures: Fixtures) -> ModelSpec:
    """Return the first detector, built-in ones first, that provides every capability that `adapter` needs."""
    required_capabilities = adapter.needs - {*ROLE_NAMES, Capability.POSTPROCESSOR}
    plugins = sorted(fixtures.plugin_registry.list_by_kind("detector"), key=lambda plugin: plugin.package != "balgap")
    hosts = [plugin for plugin in plugins if required_capabilities <= plugin.spec.provides]
    require(hosts, f"No installed detector provides {', '.join(sorted(required_capabilities))}. Check `needs`.")
    resolver = Resolver(Request(preset="smoke"), fixtures.plugin_registry)
    return ModelSpec(resolver.configure_plugin("detector", hosts[0].spec.name), CLASS_COUNT)


def _create_mixture(scenes: Sequence[Scene]) -> Mixture:
    return [(TrainingSource("scenes", [replace(scene, instances=None) for scene in scenes]), 1)]


def _train_briefly(model_spec: ModelSpec, scenes: Sequence[Scene], fixtures: Fixtures) -> Detector:
    """Return a new detector after two training steps, or after its closed-form fit."""
    ctx = fixtures.create_context()
    detector = model_spec.build_for_training(ctx)
    if Capability.TRAINABLE in model_spec.detector.provides:
        Trainer(model_spec, ctx, BATCH_SIZE).fit(cast("Trainable", detector), _create_mixture(scenes), 2)
    elif Capability.CUTOUTS in model_spec.detector.provides:
        cast("CutoutDetector", detector).fit(fixtures.cutouts, ctx)
    else:
        cast("ClosedForm", detector).fit(scenes, ctx)
    return detector.eval()


def check_detection_arrays(detections: Detections, method_name: str) -> None:
    """Require the documented shapes, types and ranges of the detections that `method_name` returned."""
    require(
        isinstance(detections, Detections),
        f"{method_name} must return balgap.Detections, not {type(detections).__name__}.",
    )
    require_array(detections.boxes, f"The boxes of {method_name}", (len(detections), 4), np.float32)
    require_array(detections.classes, f"The classes of {method_name}", (len(detections),), np.int64)
    require_array(detections.scores, f"The scores of {method_name}", (len(detections),), np.float32)
    require(((detections.scores >= 0) & (detections.scores <= 1)).all(), "Scores must lie from 0 to 1.")
    require(
        np.isin(detections.classes, range(CLASS_COUNT)).all(),
        "Classes must count from 0, with none for the background.",
    )


def _compute_map50(detector: Detector, scenes: Sequence[Scene]) -> float:
    """Return VOC's mean AP, from 0 to 1, on scenes that have one box of each class."""
    predictions = DetectorPredictor(detector).predict_batch([scene.image for scene in scenes])
    class_aps = []
    for label in range(CLASS_COUNT):
        ground_truth = [(scene.labels.boxes[[label]], np.zeros(1, bool)) for scene in scenes]
        class_detections = [detections[detections.classes == label] for detections in predictions]
        _, is_true_positive = voc.match_detections(
            ground_truth, [(item.boxes, item.scores) for item in class_detections]
        )
        class_aps.append(voc.compute_average_precision(is_true_positive, len(scenes)))
    return float(np.mean(class_aps))


def _check_round_trip(detector: Detector, model_spec: ModelSpec, fixtures: Fixtures) -> None:
    """Require that `detector` predicts the same after its weights are saved and loaded."""
    directory = fixtures.create_directory()
    save_weights(detector, directory)
    restored = model_spec.load(directory, "cpu")
    before, after = (DetectorPredictor(model).predict_image(fixtures.scenes[0].image) for model in (detector, restored))
    has_same_scores = len(before) == len(after) and np.allclose(before.scores, after.scores, atol=1e-4)
    require(
        has_same_scores and (not len(before) or box_iou(before.boxes, after.boxes).diagonal().max() > 0.99),
        "After save and load it predicts something else. Keep all that it learns in parameters or buffers.",
    )
