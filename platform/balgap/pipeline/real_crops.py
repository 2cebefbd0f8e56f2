"""Random crops of real images at the scene size, and their strong augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator

from balgap.imaging.geometry import CropWindow
from balgap.imaging.io import read_image
from balgap.structures import Image, ImageSize, Labels, Scene

if TYPE_CHECKING:
    from balgap.contracts import Context
    from balgap.datasets.task import ImageFile

MAX_ZOOM = 1.6
MASK_GRID_SIZE = 24
"""Blocks along the longer side of a strong view."""
MASKED_BLOCK_FRACTION = 0.25
MASK_VALUE = 128


@dataclass(frozen=True)
class LabelledFile:
    """An image file, with labels in its full-size pixels."""

    file: ImageFile
    labels: Labels = field(default_factory=Labels)


def scale_labels(labels: Labels, factor: float | np.float32) -> Labels:
    """Return the labels of an image that is resized by `factor`."""
    return Labels(labels.boxes * np.float32(factor), labels.classes, labels.ignored * np.float32(factor))


def read_for_cropping(file: ImageFile, size: ImageSize) -> Image:
    """Decode `file` at the lowest resolution that a crop of `size` at `MAX_ZOOM` needs."""
    full_size = (file.width, file.height)
    return read_image(file.path, round(MAX_ZOOM * max(size) * max(full_size) / min(full_size)))


def sample_crop(labelled_file: LabelledFile, size: ImageSize, rng: Generator) -> Scene:
    """Return a crop at a random position and zoom, resized to `size`, with the labels that fall in it."""
    image = read_for_cropping(labelled_file.file, size)
    window = CropWindow.sample_random(image, size, rng.uniform(1, MAX_ZOOM), rng)
    labels = scale_labels(labelled_file.labels, image.shape[1] / labelled_file.file.width)
    return Scene(window.crop(image), window.transform_labels(labels))


@dataclass(frozen=True)
class UnlabelledViews:
    """Implements `balgap.SampleSource` by cropping `files` evenly. `is_strong` does not change a view's window."""

    files: Sequence[ImageFile]
    view_count: int
    size: ImageSize
    ctx: Context
    is_strong: bool

    def __len__(self) -> int:
        return self.view_count

    def __getitem__(self, index: int) -> Scene:
        """Return the random crop `index`, strongly augmented and block-masked if `is_strong`."""
        rng = self.ctx.rng("view", index)
        file = self.files[index * len(self.files) // self.view_count]
        scene = sample_crop(LabelledFile(file), self.size, rng)
        if not self.is_strong:
            return scene
        return replace(scene, image=mask_blocks(apply_strong_augmentation(scene.image, rng), rng))


def apply_strong_augmentation(image: Image, rng: Generator) -> Image:
    """Return `image` with random channel gains, gamma, Gaussian blur and up to nine erased blocks."""
    gains = np.exp(rng.uniform(-0.7, 0.3) + rng.normal(0, 0.06, 3))
    gamma = np.exp(rng.uniform(-0.3, 0.3))
    lookup_table = (np.linspace(0, 1, 256)[:, None] ** gamma * gains * 255).clip(0, 255)
    image = cv2.LUT(image, lookup_table.astype(np.uint8)[None])
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.1, 1.3))

    block_size = max(image.shape[:2]) // 12
    block_count = rng.integers(0, 10)
    for x, y in rng.random((block_count, 2)) * image.shape[1::-1]:
        image[int(y) : int(y) + block_size, int(x) : int(x) + block_size] = rng.integers(0, 256)
    return image


def mask_blocks(image: Image, rng: Generator) -> Image:
    """Return `image` with each block of a regular grid set to gray with probability `MASKED_BLOCK_FRACTION`."""
    height, width = image.shape[:2]
    is_block_masked = rng.random((MASK_GRID_SIZE, MASK_GRID_SIZE)) < MASKED_BLOCK_FRACTION
    rows, columns = (np.arange(length) * MASK_GRID_SIZE // max(height, width) for length in (height, width))
    return np.where(is_block_masked[rows[:, None], columns, None], np.uint8(MASK_VALUE), image)
