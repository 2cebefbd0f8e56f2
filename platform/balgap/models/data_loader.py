"""Samples training batches from a weighted mixture of sources, and loads them through a torch `DataLoader`."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from balgap.models.features import FeatureCache, encode_scenes
from balgap.structures import Batch, Labels, Scene, get_image_size
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.contracts import Context, Encoder, SampleSource

MAX_WORKERS = 8


@dataclass(frozen=True)
class TrainingSource:
    """Training images of one size, with their cached encoder features."""

    name: str
    """Labels the random generator that shuffles this source."""
    scenes: SampleSource
    features: FeatureCache = field(default_factory=FeatureCache)
    labels: Sequence[Labels] | None = None
    """Replaces the scenes' own labels."""
    is_streamed: bool = False
    """Whether the scenes are so many and so slow to generate that worker processes do it, on any device."""

    def get_scene(self, index: int) -> Scene:
        """Return the scene at `index`, with the replacement labels if there are any."""
        scene = self.scenes[index]
        return scene if self.labels is None else replace(scene, labels=self.labels[index])


type Mixture = Sequence[tuple[TrainingSource, float]]
"""Sources with their sampling weights."""
type SampleKey = tuple[TrainingSource, int]
"""A source, and the index of a scene in it."""
type Schedule = Sequence[Sequence[SampleKey]]
"""The samples of each step."""


def schedule_batches(mixture: Mixture, step_count: int, batch_size: int, ctx: Context, loop_index: int) -> Schedule:
    """Draw every step's samples in advance, so that a resumed loop sees the same ones.

    Sources are interleaved in proportion to their weights. `loop_index` distinguishes the training loops of a stage.
    """
    samplers = [_sample_epochs(source, ctx, loop_index) for source, _ in mixture]
    weights = np.array([weight for _, weight in mixture], float)
    deficits = np.zeros(len(mixture))
    samples = []
    for _ in range(step_count * batch_size):
        deficits += weights / weights.sum()
        source_index = int(deficits.argmax())
        deficits[source_index] -= 1
        samples.append(next(samplers[source_index]))
    return [samples[start : start + batch_size] for start in range(0, len(samples), batch_size)]


def _sample_epochs(source: TrainingSource, ctx: Context, loop_index: int) -> Iterator[SampleKey]:
    """Yield the source's samples without end, reshuffled in each epoch."""
    rng = ctx.rng("order", source.name, loop_index)
    while True:
        for index in rng.permutation(len(source.scenes)).tolist():
            yield source, index


@dataclass(frozen=True)
class _ScheduledScenes(Dataset[list[Scene]]):
    """The scenes of each step. They are NumPy arrays, so workers need no shared memory."""

    schedule: Schedule

    def __getitem__(self, step: int) -> list[Scene]:
        return [source.get_scene(index) for source, index in self.schedule[step]]


@dataclass
class BatchLoader:
    """Loads the batches of a schedule on `device`, with their features if the detector has a frozen `encoder`.

    Worker processes read ahead of the last step that was loaded. The batches do not depend on their number.
    """

    schedule: Schedule
    encoder: Encoder | None
    device: str
    _iterator: Iterator[list[Scene]] | None = None
    _next_step: int = 0

    def load_batch(self, step: int) -> Batch:
        """Return the batch of `step`."""
        if self._iterator is None or step < self._next_step:
            self._iterator = self._create_iterator(step)
            self._next_step = step
        for _ in range(self._next_step, step):
            next(self._iterator)
        scenes = next(self._iterator)
        self._next_step = step + 1
        images = stack_images(scenes, self.device)
        features = None if self.encoder is None else _load_features(self.schedule[step], images, self.encoder)
        return Batch(images, features, [scene.labels for scene in scenes])

    def close(self) -> None:
        """Stop the worker processes."""
        self._iterator = None

    def _create_iterator(self, first_step: int) -> Iterator[list[Scene]]:
        worker_count = self._count_workers()
        loader = DataLoader(
            _ScheduledScenes(self.schedule),
            batch_size=None,
            sampler=range(first_step, len(self.schedule)),
            collate_fn=list,
            num_workers=worker_count,
            multiprocessing_context="fork" if worker_count else None,
            generator=torch.Generator(),  # without one, it draws from the global generator
        )
        with _prepare_fork() if worker_count else nullcontext():
            return iter(loader)

    def _count_workers(self) -> int:
        """Workers are forked, which only Linux supports safely. Spawning would rerun the user's script in each."""
        has_streamed_source = any(source.is_streamed for samples in self.schedule for source, _ in samples)
        if sys.platform != "linux" or (self.device == "cpu" and not has_streamed_source):
            return 0
        return min(max((os.process_cpu_count() or 1) - 1, 1), MAX_WORKERS)


@contextmanager
def _prepare_fork() -> Iterator[None]:
    """Stop OpenCV's thread pool, which a forked process cannot use, and silence Python's warning about threads."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    finally:
        cv2.setNumThreads(thread_count)


def _load_features(samples: Sequence[SampleKey], images: Tensor, encoder: Encoder) -> Tensor:
    """Return the features of `images`: those that are cached, and the rest from `encoder`, which are then cached."""
    cached_features = [source.features.read(index, images.device.type) for source, index in samples]
    features_by_row = {row: features for row, features in enumerate(cached_features) if features is not None}
    missing_rows = [row for row in range(len(samples)) if row not in features_by_row]
    if missing_rows:
        missing_images = images[missing_rows].contiguous(memory_format=torch.channels_last)  # as in `stack_images`
        for row, features in zip(missing_rows, encode_scenes(encoder, missing_images), strict=True):
            source, index = samples[row]
            source.features.write(index, features, len(source.scenes))
            features_by_row[row] = features
    return torch.cat([features_by_row[row] for row in range(len(samples))])


def stack_images(scenes: Sequence[Scene], device: str) -> Tensor:
    """Return the scenes' images as N x 3 x height x width RGB uint8 on `device`."""
    sizes = {get_image_size(scene.image) for scene in scenes}
    if len(sizes) > 1:
        raise BalgapError(
            f"A batch has images of the sizes {sorted(sizes)}: expected one size. "
            "Resize the scenes of each sample source to scenes.width x scenes.height."
        )
    return torch.from_numpy(np.stack([scene.image for scene in scenes])).to(device).permute(0, 3, 1, 2)
