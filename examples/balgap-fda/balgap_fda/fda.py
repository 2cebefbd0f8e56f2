"""Fourier domain adaptation (Yang and Soatto): a style image's amplitudes with the cutout's phases."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from balgap import Context, Cutout, Image
from balgap_fda import FdaOptions


class Fda:
    """Moves a cutout's low-frequency amplitudes towards those of a random style image."""

    def __init__(self, options: FdaOptions) -> None:
        self.options = options
        self.amplitudes = np.zeros(0)

    def fit(self, seeds: Sequence[Cutout], style: Sequence[Image], ctx: Context) -> None:
        """Store the low-frequency amplitudes of a random subset of the `style` images."""
        indices = ctx.rng().permutation(len(style))[: self.options.photos].tolist()
        images = (style[index] for index in indices)
        self.amplitudes = np.abs([_compute_spectrum(image)[self._index_low_frequencies(image)] for image in images])

    def apply(self, seed: Cutout, rng: Generator) -> Image:
        """Return the cutout's image with transferred amplitudes, at the same size."""
        spectrum = _compute_spectrum(seed.image)
        low_frequencies = self._index_low_frequencies(seed.image)
        style_coefficients = rng.choice(self.amplitudes) * np.exp(1j * np.angle(spectrum[low_frequencies]))
        spectrum[low_frequencies] += self.options.strength * (style_coefficients - spectrum[low_frequencies])
        image = np.fft.ifft2(spectrum, axes=(0, 1), norm="forward").real
        return image.round().clip(0, 255).astype(np.uint8)

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {"amplitudes": torch.tensor(self.amplitudes)}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        self.amplitudes = state["amplitudes"].numpy()

    def _index_low_frequencies(self, image: Image) -> tuple[NDArray[np.intp], ...]:
        """Return the index of the frequencies up to `options.reach` in the spectrum of `image`."""
        frequencies = np.arange(-self.options.reach, self.options.reach + 1)
        return np.ix_(frequencies % image.shape[0], frequencies % image.shape[1])


def _compute_spectrum(image: Image) -> NDArray[np.complex128]:
    """Return each channel's 2D Fourier transform, normalised so that amplitudes do not depend on the image size."""
    return np.fft.fft2(image, axes=(0, 1), norm="forward")
