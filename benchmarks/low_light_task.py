"""Writes a task whose foreground gap exceeds its background gap: `python -m benchmarks.low_light_task DIRECTORY`.

The seed images have studio lighting. The background, target and test images share a dim, coloured lighting.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.random import Generator

from balgap import Image, read_image, write_image
from balgap.datasets.synthetic.demo import generate_gain_map, simulate_exposure, write_demo

IMAGE_COUNTS = {"backgrounds": 40, "target": 30, "test": 60}


def apply_low_light(image: Image, rng: Generator) -> Image:
    """Return `image` darkened and tinted, with blur and sensor noise."""
    brightness = np.exp(rng.uniform(-1.5, -0.7))
    warmth = rng.normal(0, 0.2)
    gain = generate_gain_map(image, brightness, warmth, 0.35, rng)
    return simulate_exposure(image, gain, blur=rng.uniform(0.8, 1.8), noise=rng.normal(0, 3, image.shape))


def write_low_light_task(directory: Path) -> None:
    """Write the demo task to `directory`, with all but the seed images in low light."""
    write_demo(directory, IMAGE_COUNTS, task_name="night")
    rng = np.random.default_rng(0)
    for role in IMAGE_COUNTS:
        for path in sorted((directory / role).glob("*.jpg")):
            write_image(path, apply_low_light(read_image(path), rng))


if __name__ == "__main__":
    write_low_light_task(Path(sys.argv[1]))
