"""The data on which a trained detector is trained further, and `balgap.Training` on top of it."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from balgap.engine.context import CHECKPOINT_DIRECTORY, StageContext
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image
from balgap.models.predictor import MAX_INPUT_SIZE, DetectorPredictor
from balgap.pipeline.real_crops import LabelledFile, UnlabelledViews, scale_labels
from balgap.pipeline.stages.train import WeightedSource, WeightsStage, open_mixture
from balgap.storage.artifacts import FeatureDirectory, LazySequence, read_detections, write_detections
from balgap.structures import Cutout, Detections, Image, ImageSize, Labels, Scene
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.contracts import Detector, Postprocessor, SampleSource, Trainable, TrainingHook
    from balgap.datasets.task import Sample
    from balgap.models.data_loader import Mixture, TrainingSource
    from balgap.models.trainer import TargetViews, Trainer
    from balgap.pipeline.scene_generation import SceneRecipe
    from balgap.pipeline.stages.encode import EncodedScenes
    from balgap.pipeline.stages.postprocess import FitPostprocessor
    from balgap.pipeline.stages.views import ViewStore

PSEUDO_LABEL_DIRECTORY = "pseudo-labels"


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """A field of each stage that continues from a trained detector."""

    class_names: Sequence[str]
    sources: Sequence[WeightedSource]
    """Empty for a closed-form detector."""
    batch_size: int
    scene_size: ImageSize
    recipe: SceneRecipe | None
    """None if the run pastes no scenes."""
    target_samples: Sequence[Sample]
    """Empty unless the stage needs "target"."""
    target_features: Stage[FeatureDirectory] | None
    target_views: EncodedScenes[ViewStore] | None
    """The crops to which pseudo-labels are projected."""
    view_count: int
    """The number of pairs of a weak and a strong view."""
    real_samples: Sequence[Sample]
    postprocessor: FitPostprocessor | None

    def open(self, stage: WeightsStage, inputs: StageInputs, ctx: StageContext) -> StoredTraining:
        """Return the `balgap.Training` of the running `stage`, which has this object as a field."""
        return StoredTraining(self, stage, inputs, ctx)


@dataclass
class StoredTraining:
    """Implements `balgap.Training`. A scene is encoded at its first use, and its features last until the stage ends."""

    _data: TrainingData
    _stage: WeightsStage
    _inputs: StageInputs
    _ctx: StageContext
    _loop_count: int = 0
    step_count: int = 0
    """The number of steps of all calls of `fit` so far."""
    _scene_source_count: int = 0
    _sources_by_id: dict[int, TrainingSource] = field(default_factory=dict)

    @property
    def class_names(self) -> Sequence[str]:
        return self._data.class_names

    @property
    def target(self) -> Sequence[Image]:
        """The unlabelled target images, at most `MAX_INPUT_SIZE` pixels on the longer side."""
        samples = self._data.target_samples
        return LazySequence(len(samples), lambda index: read_image(samples[index].image_file.path, MAX_INPUT_SIZE))

    @property
    def target_groups(self) -> Sequence[int]:
        return [sample.group for sample in self._data.target_samples]

    @property
    def real(self) -> Sequence[Scene]:
        """The labelled real images, at most `MAX_INPUT_SIZE` pixels on the longer side."""
        samples = self._data.real_samples
        return LazySequence(len(samples), lambda index: _read_scene(samples[index]))

    def detect_target(
        self, model: Detector, *, indices: Sequence[int] | None = None, postprocess: bool = False
    ) -> list[Detections]:
        from balgap.models.features import read_features

        images = self.target
        image_indices = range(len(images)) if indices is None else indices
        predictor = DetectorPredictor(model, self._postprocessor if postprocess else None)
        feature_directory = self._inputs.read(self._data.target_features)
        detections_per_image = []
        for step in self._ctx.steps(len(image_indices)):
            index = image_indices[step]
            features = read_features(feature_directory, index, self._ctx.device)
            detections_per_image.append(predictor.predict_image(images[index], features))
        return detections_per_image

    def create_scene_source(
        self,
        scene_count: int,
        *,
        cutouts: Sequence[Cutout] = (),
        distractors: Sequence[Cutout] = (),
        backgrounds: Mapping[int, Labels] | None = None,
    ) -> SampleSource:
        if self._data.recipe is None:
            raise BalgapError(
                f"{self._stage.name} pastes new scenes, and this run pastes none. Give --seeds DIR, and keep "
                "real.share under 1."
            )
        self._scene_source_count += 1
        scene_ctx = replace(self._ctx, stream=f"{self._ctx.stream} scenes {self._scene_source_count}")
        scenes = self._data.recipe.open_scenes(scene_count, self._inputs, scene_ctx)
        real_backgrounds = []
        if backgrounds:
            labelled_files = self._record_pseudo_labels(backgrounds)
            real_backgrounds = list(labelled_files.values())
        return replace(scenes, pools=scenes.pools.extend(cutouts, distractors), real_backgrounds=real_backgrounds)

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
        extra_sources = [self._open_pseudo_labelled_views(pseudo)] if pseudo else []
        extra_sources += [self._open_source(source) for source in sources if len(source)]
        mixture = add_sources(open_mixture(self._data.sources, self._inputs, self._ctx), extra_sources, mix)
        self._trainer.fit(
            model,
            mixture,
            steps,
            learning_rate_scale=rate,
            loop_index=self._loop_count,
            first_step=self.step_count,
            hooks=hooks,
            target=self._target_views if hooks else None,
        )
        self._loop_count += 1
        self.step_count += steps

    @cached_property
    def _trainer(self) -> Trainer:
        return self._stage.create_trainer(self._data.batch_size, self._inputs, self._ctx)

    @cached_property
    def _postprocessor(self) -> Postprocessor:
        if self._data.postprocessor is None:
            raise BalgapError(f'{self._stage.name} passes postprocess=True, so its `needs` must list "postprocessor".')
        return self._data.postprocessor.load(self._inputs, self._ctx.device)

    @cached_property
    def _target_views(self) -> TargetViews | None:
        from balgap.models.trainer import TargetViews

        files = [sample.image_file for sample in self._data.target_samples]
        if not files:
            return None
        weak = UnlabelledViews(files, self._data.view_count, self._data.scene_size, self._ctx, is_strong=False)
        return TargetViews(self._open_source(weak), self._open_source(replace(weak, is_strong=True)))

    def _open_source(self, scenes: SampleSource) -> TrainingSource:
        """Return `scenes` with a writable feature cache, which is the same one in every call."""
        from balgap.models.data_loader import TrainingSource
        from balgap.models.features import FeatureCache

        if id(scenes) not in self._sources_by_id:
            name = f"source {len(self._sources_by_id)}"
            directory = self._ctx.directory / CHECKPOINT_DIRECTORY / name
            # Those of an interrupted attempt may be of other scenes, if its detections differed by rounding.
            shutil.rmtree(directory, ignore_errors=True)
            cache = FeatureCache(directory, self._ctx.reserve_bytes)
            self._sources_by_id[id(scenes)] = TrainingSource(name, scenes, cache)
        return self._sources_by_id[id(scenes)]

    @cached_property
    def _stored_views(self) -> TrainingSource:
        """The stored crops of the target images, with their cached features if they have any."""
        views = self._data.target_views
        assert views is not None
        if views.features:
            return views.open_source("target", self._inputs, self._ctx)
        return replace(self._open_source(self._inputs.read(views.scenes)), name="target")

    def _open_pseudo_labelled_views(self, pseudo_labels: Sequence[Labels]) -> TrainingSource:
        """Return the stored target crops, labelled by projecting each image's `pseudo_labels` into them."""
        if len(pseudo_labels) != len(self._data.target_samples) or self._data.target_views is None:
            raise BalgapError(
                f"{self._stage.name} passes {len(pseudo_labels)} pseudo-labels: expected one for each of its "
                f'{len(self._data.target_samples)} target images. Its `needs` must list "target".'
            )
        labelled_files = self._record_pseudo_labels(dict(enumerate(pseudo_labels)))
        views = self._inputs.read(self._data.target_views.scenes)
        view_labels = views.project_labels([labelled_file.labels for labelled_file in labelled_files.values()])
        return replace(self._stored_views, labels=view_labels)

    def _record_pseudo_labels(self, labels_by_index: Mapping[int, Labels]) -> dict[int, LabelledFile]:
        """Map labels from the pixels of `target` to those of its files, and store them for `read_pseudo_labels`."""
        labelled_files = {}
        for index, labels in labels_by_index.items():
            file = self._data.target_samples[index].image_file
            scale_factor = max(1, max(file.width, file.height) / MAX_INPUT_SIZE)
            labelled_files[index] = LabelledFile(file, scale_labels(labels, scale_factor))

        directory = self._ctx.directory / PSEUDO_LABEL_DIRECTORY / str(self._loop_count)
        directory.mkdir(parents=True, exist_ok=True)
        file_labels = [labelled_file.labels for labelled_file in labelled_files.values()]
        detections = [
            Detections(item.boxes, item.classes, np.ones(len(item.boxes), np.float32)) for item in file_labels
        ]
        write_detections(directory, detections)
        np.save(directory / "indices.npy", np.array(list(labelled_files), np.int64))
        return labelled_files


def add_sources(mixture: Mixture, extra_sources: Sequence[TrainingSource], sampling_weight: float) -> Mixture:
    """Return `mixture` with `extra_sources`, which share `sampling_weight` in proportion to their lengths."""
    if not extra_sources:
        return mixture
    scene_count = sum(len(source.scenes) for source in extra_sources)
    return [
        *((source, weight * (1 - sampling_weight)) for source, weight in mixture),
        *((source, sampling_weight * (len(source.scenes) / scene_count)) for source in extra_sources),
    ]


def read_pseudo_labels(stage_directory: Path) -> list[dict[int, Detections]]:
    """Return the pseudo-labels of each round of a finished stage, by target index and in the files' pixels."""
    directories = sorted(stage_directory.glob(f"{PSEUDO_LABEL_DIRECTORY}/*"), key=lambda path: int(path.name))
    return [
        dict(zip(np.load(directory / "indices.npy").tolist(), read_detections(directory), strict=True))
        for directory in directories
    ]


def _read_scene(sample: Sample) -> Scene:
    """Return the sample's image, at most `MAX_INPUT_SIZE` pixels a side, with its labels at that scale."""
    image = read_image(sample.image_file.path, MAX_INPUT_SIZE)
    return Scene(image, sample.create_labels(image.shape[1] / sample.image_file.width), sample.group)
