"""Random lighting and camera effects, without training."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap import Cutout, Image

if TYPE_CHECKING:
    from balgap_plugins.fg import RelightOptions

type FloatImage = NDArray[np.float32]
"""Height x width x 3, from 0 to 1."""


@dataclass
class Relight:
    options: RelightOptions
    is_thread_safe = True

    def apply(self, seed: Cutout, rng: Generator) -> Image:
        """Return the cutout's image with random exposure, white balance, saturation, shading, glare, blur and noise."""
        strength = self.options.strength
        white_balance = rng.normal(0, 0.09) * np.array([1, 0, -1]) + rng.normal(0, 0.03, 3)
        gains = np.exp(strength * (rng.uniform(-0.55, 0.35) + white_balance))
        gamma = np.exp(strength * rng.uniform(-0.3, 0.3))
        pixels = _apply_tone_curve(seed.image, gamma, gains)
        saturation = np.exp(strength * rng.uniform(-0.45, 0.2))
        pixels = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) / 3)
        pixels *= np.exp(strength * rng.uniform(0, 0.3) * _sample_smooth_noise(pixels, 3, rng))
        if rng.random() < 0.35:
            highlights = _sample_smooth_noise(pixels, int(rng.integers(4, 9)), rng)
            glare = np.clip(highlights - 0.8, 0, 1) * min(1, 0.7 * strength)
            pixels += glare * (1 - pixels)
        blur_sigma = strength * max(pixels.shape) * rng.uniform(0.002, 0.011) if rng.random() < 0.4 else 0
        return _add_blur_and_noise(pixels, blur_sigma, strength * rng.uniform(0, 0.02), rng)

    def finish(self, image: Image, rng: Generator) -> Image:
        """Vary a pasted scene's exposure, shading, blur and noise. All are achromatic, so gray stays gray."""
        if rng.random() >= self.options.scenes:
            return image
        strength = self.options.strength
        is_underexposed = rng.random() < 0.2
        log_exposure = rng.uniform(-1.7, -0.5) if is_underexposed else rng.uniform(-0.4, 0.25)
        gamma = np.exp(strength * rng.uniform(-0.2, 0.2))
        pixels = _apply_tone_curve(image, gamma, np.full(3, np.exp(strength * log_exposure)))
        pixels *= np.exp(strength * rng.uniform(0, 0.25) * _sample_smooth_noise(pixels, 3, rng))
        blur_sigma = strength * rng.uniform(0.3, 1.1) if rng.random() < 0.5 else 0
        return _add_blur_and_noise(pixels, blur_sigma, strength * rng.uniform(0, 0.015), rng)


def _apply_tone_curve(image: Image, gamma: float, gains: NDArray[np.float64]) -> FloatImage:
    """Return `(image / 255) ** gamma * gains`, with one gain per channel."""
    lookup_table = np.linspace(0, 1, 256)[:, None] ** gamma * gains
    return cv2.LUT(image, lookup_table.astype(np.float32)[None])


def _sample_smooth_noise(image: FloatImage, grid_size: int, rng: Generator) -> NDArray[np.float32]:
    """Return a grid of standard normal values, upsampled to the shape of `image` and equal in each channel."""
    grid = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.cvtColor(cv2.resize(grid, image.shape[1::-1], interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2RGB)


def _add_blur_and_noise(pixels: FloatImage, blur_sigma: float, noise_std: float, rng: Generator) -> Image:
    """Apply Gaussian blur and achromatic Gaussian noise, and convert to uint8."""
    if blur_sigma:
        pixels = cv2.GaussianBlur(pixels, (0, 0), blur_sigma)
    noise = cv2.cvtColor(rng.standard_normal(pixels.shape[:2], np.float32), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(pixels, 255, noise, 255 * noise_std, 0, dtype=cv2.CV_8U)
