"""The pools of cutouts and backgrounds from which a paster samples."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator, SeedSequence
from numpy.typing import NDArray

from balgap.imaging.geometry import CropWindow
from balgap.imaging.transforms import shrink
from balgap.storage.artifacts import BackgroundStore, CutoutStore, VariantStore
from balgap.structures import Cutout, Image, ImageSize, Labels, Scene, as_boxes

if TYPE_CHECKING:
    from balgap.contracts import Simplifier

MAX_BACKGROUND_ZOOM = 1.5
MAX_TEXTURE_ZOOM = 4
PADDING_VALUE = 128
EXTRA_CUTOUT_PROBABILITY = 0.7
"""The probability that a pasted object is one of the extra cutouts of its class, if it has any."""


@dataclass(frozen=True)
class StoredPools:
    """Implements `balgap.Pools` on the outputs of earlier stages."""

    size: ImageSize
    seeds: CutoutStore
    distractors: Sequence[Cutout]
    variants: VariantStore | None
    variant_count: int
    background_directory: Path
    simplifiers: Sequence[Simplifier]
    extra_cutouts: Mapping[int, Sequence[Cutout]] = field(default_factory=dict)
    """By class index. `variant` returns them, so classes stay equally frequent however many each has."""

    def extend(self, cutouts: Sequence[Cutout], distractors: Sequence[Cutout]) -> StoredPools:
        """Return these pools with more cutouts of the classes, and more distractors."""
        cutouts_by_class = defaultdict(list)
        for cutout in cutouts:
            cutouts_by_class[cutout.label].append(_shrink_cutout(cutout, max(self.size)))
        extra_distractors = [replace(_shrink_cutout(cutout, max(self.size)), label=-1) for cutout in distractors]
        return replace(self, extra_cutouts=dict(cutouts_by_class), distractors=[*self.distractors, *extra_distractors])

    @cached_property
    def _cutout_indices_by_class(self) -> list[NDArray[np.intp]]:
        class_indices = self.seeds.class_indices
        return [np.flatnonzero(class_indices == class_index) for class_index in np.unique(class_indices)]

    @cached_property
    def _backgrounds(self) -> BackgroundStore:
        return BackgroundStore(self.background_directory)

    def pick(self, rng: Generator) -> int:
        """Sample a class by `sample_balanced_class`, and return the index of one of its cutouts."""
        class_index = sample_balanced_class(len(self._cutout_indices_by_class), rng)
        cutout_indices = self._cutout_indices_by_class[class_index]
        return int(cutout_indices[int(rng.random() * len(cutout_indices))])

    def variant(self, seed: int, rng: Generator) -> Cutout:
        """Sample a variant of `seeds[seed]`. One number is drawn even without variants, which keeps runs paired."""
        extra_cutouts = self.extra_cutouts.get(self.seeds[seed].label)
        if extra_cutouts and rng.random() < EXTRA_CUTOUT_PROBABILITY:
            return extra_cutouts[int(rng.integers(len(extra_cutouts)))]
        variant_index = int(rng.random() * self.variant_count)
        image = self.variants.read_variant(seed, variant_index) if self.variants else None
        return self.seeds[seed] if image is None else replace(self.seeds[seed], image=image)

    def photo(self, seed: int, rng: Generator) -> Scene:
        """Return the whole source image of `seeds[seed]`, padded to a random scale and resized to `size`."""
        image, box = self.seeds.read_source_image(seed)
        scale = max(image.shape[1] / self.size[0], image.shape[0] / self.size[1]) * rng.uniform(1, 2)
        padding = np.ceil(np.multiply(self.size, scale) - image.shape[1::-1]).astype(int).clip(0)
        left, top = (padding * rng.random(2)).astype(int)
        pad_widths = ((top, padding[1] - top), (left, padding[0] - left), (0, 0))
        padded_image = np.pad(image, pad_widths, constant_values=PADDING_VALUE)
        labels = Labels(as_boxes(np.add(box, (left, top, left, top))), np.array([self.seeds[seed].label]))
        window = CropWindow.sample_random(padded_image, self.size, 1, rng)
        return Scene(window.crop(padded_image), window.transform_labels(labels), seed)

    def background(self, rng: Generator) -> tuple[Image, int]:
        """Sample a simplified background of `size`, and return it with its group."""
        image, group = self._sample_crop(self.size, MAX_BACKGROUND_ZOOM, rng)
        simplifier_rng = rng.spawn(1)[0]  # so that `--bg` changes no later draw from `rng`
        for simplifier in self.simplifiers:
            image = simplifier.apply(image, simplifier_rng)
        return image, group

    def texture(self, width: int, height: int, rng: Generator) -> Image:
        """Sample a crop of a background that is not simplified."""
        return self._sample_crop((width, height), MAX_TEXTURE_ZOOM, rng)[0]

    def _sample_crop(self, size: ImageSize, max_zoom: float, rng: Generator) -> tuple[Image, int]:
        """Return a random crop of a random background, resized to `size`, and that background's group."""
        index = int(rng.random() * len(self._backgrounds))
        image = self._backgrounds[index]
        window = CropWindow.sample_random(image, size, rng.uniform(1, max_zoom), rng)
        return window.crop(image), self._backgrounds.groups[index]


def _shrink_cutout(cutout: Cutout, max_size: int) -> Cutout:
    coverage = shrink(cutout.mask * np.uint8(255), max_size)
    return Cutout(shrink(cutout.image, max_size), coverage >= min(128, int(coverage.max())), cutout.label)


def sample_balanced_class(class_count: int, rng: Generator) -> int:
    """Sample a class index without replacement across scenes, using no state but that of `rng`.

    `rng` is `ctx.rng(scene_index)`, whose entropy ends with that index. In each block of `class_count` consecutive
    scenes, the k-th draws are a random permutation of the classes. Any other generator gives uniform draws.
    """
    seed_sequence = rng.bit_generator.seed_seq
    if not isinstance(seed_sequence, SeedSequence) or not isinstance(seed_sequence.entropy, list):
        return int(rng.integers(class_count))
    *stream_entropy, scene_index = seed_sequence.entropy
    block_index, position = divmod(scene_index, class_count)
    (child_sequence,) = seed_sequence.spawn(1)  # its spawn key counts the draws from `rng`
    permutation_seed = SeedSequence([*stream_entropy, block_index], spawn_key=child_sequence.spawn_key)
    return int(np.random.default_rng(permutation_seed).permutation(class_count)[position])
