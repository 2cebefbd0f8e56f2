"""Transforms that change the diversity of backgrounds (Yun et al., section IV A)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator

if TYPE_CHECKING:
    from balgap import Image, Options
    from balgap_plugins.bg import BlurOptions, GrayOptions, QuantizeOptions, VaryOptions


@dataclass
class Identity:
    options: Options
    is_thread_safe = True

    def apply(self, image: Image, rng: Generator) -> Image:
        """Return a copy of `image`."""
        return image.copy()


@dataclass
class Blur:
    options: BlurOptions
    is_thread_safe = True

    def apply(self, image: Image, rng: Generator) -> Image:
        """Return `image` blurred with a Gaussian of `options.sigma` times its long side."""
        return cv2.GaussianBlur(image, (0, 0), self.options.sigma * max(image.shape[:2]))


@dataclass
class Gray:
    options: GrayOptions
    is_thread_safe = True

    def apply(self, image: Image, rng: Generator) -> Image:
        """Return `image` interpolated toward its grayscale version by `options.strength`."""
        gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return cv2.addWeighted(gray, self.options.strength, image, 1 - self.options.strength, 0)


@dataclass
class Quantize:
    options: QuantizeOptions
    is_thread_safe = True

    def apply(self, image: Image, rng: Generator) -> Image:
        """Return `image` with each channel rounded to its bit depth in `options.bits`."""
        max_levels = 2 ** np.array(self.options.bits) - 1
        lookup_table = np.round(np.arange(256)[:, None] / 255 * max_levels) / max_levels * 255
        return cv2.LUT(image, lookup_table.round().astype(np.uint8)[None])


@dataclass
class Vary:
    options: VaryOptions
    is_thread_safe = True

    def apply(self, image: Image, rng: Generator) -> Image:
        """Return `image` with random saturation, exposure and white balance."""
        strength = self.options.strength
        saturation = np.exp(strength * rng.uniform(-0.5, 0.8))
        gains = np.exp(strength * (rng.uniform(-0.7, 0.2) + rng.normal(0, 0.12, (3, 1))))
        return cv2.transform(image, gains * (saturation * np.eye(3) + (1 - saturation) / 3))


@dataclass
class White:
    options: Options
    is_thread_safe = True

    def apply(self, image: Image, rng: Generator) -> Image:
        """Return a white image of the size of `image`."""
        return np.full_like(image, 255)
