"""Turns clicks and boxes on the page into masks."""

import time
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from balgap.config.resolver import Resolver
from balgap.contracts import build_plugin
from balgap.contracts.generation import ImageSegmenter, PromptableMaskPredictor
from balgap.engine.cache import StageRecord
from balgap.engine.context import StageContext
from balgap.imaging.io import image_size, read_image
from balgap.imaging.transforms import resize
from balgap.structures import ImageSize, Mask, get_image_size
from balgap.workflows.review_inputs import ReviewInputs
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import PluginRegistry

MAX_IMAGE_SIZE = 1024
MAX_POINTS = 50
CACHED_EMBEDDING_COUNT = 4
ACTIVE_SECONDS = 5.0
"""For this long after a prompt, another one is expected."""


class Prompt(BaseModel):
    """What the user marked of one object, in the pixels of the full-size image."""

    model_config = ConfigDict(allow_inf_nan=False)

    box: tuple[float, float, float, float] | None = None
    points: list[tuple[float, float]] = Field([], max_length=MAX_POINTS)
    background_points: list[tuple[float, float]] = Field([], max_length=MAX_POINTS)

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.box is None and not self.points:
            raise ValueError("expected a box or at least one point")
        return self


class PromptRunner:
    """Runs a mask predictor that provides "prompts", one call at a time, and keeps the last images' embeddings."""

    def __init__(self, inputs: ReviewInputs, plugin_registry: PluginRegistry, working_directory: Path) -> None:
        self._inputs = inputs
        self._plugin_registry = plugin_registry
        graph = inputs.graph
        self._context = StageContext(working_directory, StageRecord(name="prompts"), graph.seed, device=graph.device)
        self._lock = Lock()
        self._last_use_time = -ACTIVE_SECONDS
        self._get_segmenter = lru_cache(CACHED_EMBEDDING_COUNT)(self._create_segmenter)

    def is_active(self) -> bool:
        """Return whether a prompt is running, or is likely to follow soon."""
        return self._lock.locked() or time.monotonic() - self._last_use_time < ACTIVE_SECONDS

    def embed_image(self, path: Path) -> None:
        """Embed an image while the user is still looking at it, so that the first click is as fast as the others."""
        with self._lock:
            self._get_segmenter(path)
            self._last_use_time = time.monotonic()

    def segment_object(self, path: Path, prompt: Prompt) -> Mask:
        """Return the mask for `prompt` at the image's full size. Raises a `BalgapError` if it is empty."""
        full_size = image_size(path)
        with self._lock:
            segmenter, input_size = self._get_segmenter(path)
            x_scale, y_scale = np.divide(input_size, full_size).tolist()
            mask = segmenter.segment(
                box=np.multiply(prompt.box, (x_scale, y_scale) * 2).tolist() if prompt.box else None,
                points=[(x * x_scale, y * y_scale) for x, y in prompt.points],
                background_points=[(x * x_scale, y * y_scale) for x, y in prompt.background_points],
            )
            self._last_use_time = time.monotonic()
        if not mask.any():
            raise BalgapError("No object was found there. Click elsewhere on it, or drag a box around it.")
        return resize(mask * np.uint8(255), *full_size) > 127

    def _create_segmenter(self, path: Path) -> tuple[ImageSegmenter, ImageSize]:
        image = read_image(path, MAX_IMAGE_SIZE)
        return self._predictor.create_segmenter(image, self._context), get_image_size(image)

    @cached_property
    def _predictor(self) -> PromptableMaskPredictor:
        """The run's mask predictor if it takes prompts, and otherwise the first installed one that does."""
        plugin = self._inputs.graph.stack.mask
        if Capability.PROMPTS not in plugin.provides:
            specs = [installed.spec for installed in self._plugin_registry.list_by_kind("mask")]
            names = [spec.name for spec in specs if Capability.PROMPTS in spec.provides]
            if not names:
                raise BalgapError(f'No mask predictor provides "prompts". {self._plugin_registry.failure_summary}')
            plugin = Resolver(self._inputs.request, self._plugin_registry).configure_plugin("mask", names[0])
        return build_plugin(plugin, PromptableMaskPredictor)
