"""The diversifier that leaves cutouts unmodified."""

from dataclasses import dataclass

from numpy.random import Generator

from balgap import Cutout, Image, Options


@dataclass
class Identity:
    options: Options
    is_thread_safe = True

    def apply(self, seed: Cutout, rng: Generator) -> Image:
        """Return a copy of the cutout's image."""
        return seed.image.copy()
