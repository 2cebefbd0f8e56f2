"""Procedural backgrounds: surfaces, shelves and printed packages, with the statistics of cluttered rooms."""

import colorsys
import string

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap.structures import Image, Mask

NOISE_GRID_SIZES = [(3, 3), (3, 60), (60, 3), (90, 90), (14, 14)]
"""Columns and rows of the noise that gives paint, two directions of grain, speckle and mottling."""


def sample_colour(rng: Generator, saturated_probability: float = 0.35) -> tuple[float, ...]:
    """Sample an RGB colour from 0 to 255. Most colours of real rooms have a low saturation."""
    is_saturated = rng.random() < saturated_probability
    saturation = rng.uniform(0.5, 1) if is_saturated else rng.uniform(0, 0.35)
    hue = rng.random()
    value = rng.uniform(0.1, 1)
    return tuple(255 * channel for channel in colorsys.hsv_to_rgb(hue, saturation, value))


def generate_smooth_noise(width: int, height: int, grid_size: tuple[int, int], rng: Generator) -> NDArray[np.float32]:
    """Return standard normal noise on a grid of (columns, rows), upsampled bicubically to height x width."""
    noise = rng.standard_normal(grid_size[::-1], np.float32)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def generate_surface_texture(width: int, height: int, rng: Generator, saturated_probability: float = 0.35) -> Image:
    """Return an RGB texture of one colour: paint, grain or speckle, sometimes with stripes or tiles."""
    grid_size = NOISE_GRID_SIZES[rng.integers(len(NOISE_GRID_SIZES))]
    grain = generate_smooth_noise(width, height, grid_size, rng) * rng.uniform(0.02, 0.2)
    shading = generate_smooth_noise(width, height, (2, 2), rng) * 0.12
    gain = np.float32(1 + (grain + shading)[..., None])
    base_colour = np.array(sample_colour(rng, saturated_probability), np.float32)
    image = (gain * base_colour).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.3:
        line_spacing = int(rng.integers(8, 60))
        line_colour = sample_colour(rng)
        image[::line_spacing] = line_colour
        if rng.random() < 0.5:
            image[:, ::line_spacing] = line_colour
    return image


def generate_package_texture(width: int, height: int, rng: Generator) -> Image:
    """Return the RGB texture of a printed package, with bands, ellipses and text."""
    image = generate_surface_texture(width, height, rng, saturated_probability=0.7)
    for _ in range(rng.integers(1, 3)):
        top = int(rng.integers(height))
        bottom = top + int(height * rng.uniform(0.05, 0.3))
        cv2.rectangle(image, (0, top), (width, bottom), sample_colour(rng, 0.7), -1)
    for _ in range(rng.integers(1, 4)):
        centre = (int(rng.integers(width)), int(rng.integers(height)))
        axes = (int(width * rng.uniform(0.08, 0.35)), int(height * rng.uniform(0.05, 0.2)))
        cv2.ellipse(image, centre, axes, rng.uniform(-30, 30), 0, 360, sample_colour(rng, 0.8), -1, cv2.LINE_AA)
    line_count = int(rng.integers(1, 5))
    for line_index in range(line_count):
        text = "".join(rng.choice(list(string.ascii_letters), rng.integers(3, 9)))
        font_scale = width / len(text) / 22 * rng.uniform(0.5, 1)
        origin = (int(width * rng.uniform(0.03, 0.2)), int(height * (line_index + 0.8) / (line_count + 0.3)))
        text_colour = [(250, 250, 250), (15, 15, 15), sample_colour(rng, 0.9)][rng.integers(3)]
        thickness = max(1, round(2 * font_scale))
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_DUPLEX, font_scale, text_colour, thickness, cv2.LINE_AA)
    return image


def generate_clutter_image(image_size: int, rng: Generator) -> Image:
    """Return a square RGB image of shapes that occlude one another, under a random perspective and illumination."""
    image = generate_surface_texture(image_size, image_size, rng)
    shape_count = rng.integers(6, 70)
    power_law_sizes = np.sort(0.05 * image_size * (1 - 0.95 * rng.random(shape_count)) ** -0.9)[::-1]
    large_sizes = image_size * rng.uniform(0.6, 1, 3)
    for shape_size in (*large_sizes, *power_law_sizes):
        _draw_shape(image, shape_size, rng)

    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * image_size
    offsets = rng.uniform(-0.15, 0.15, (4, 2)).astype(np.float32) * image_size
    homography = cv2.getPerspectiveTransform(corners + offsets, corners)
    image = cv2.warpPerspective(image, homography, (image_size, image_size), borderMode=cv2.BORDER_REFLECT)
    illumination = np.exp(0.25 * generate_smooth_noise(image_size, image_size, (3, 3), rng))[..., None]
    illuminated = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.4)) * illumination
    sensor_noise = rng.standard_normal((image_size, image_size, 1), np.float32) * 3
    return (illuminated + sensor_noise).clip(0, 255).astype(np.uint8)


def _draw_shape(image: Image, shape_size: float, rng: Generator) -> None:
    """Draw a textured shape of about `shape_size` pixels on a square image, sometimes repeated in a row."""
    image_size = len(image)
    width, height = (int(np.clip(shape_size * rng.uniform(0.45, 1.6), 4, image_size)) for _ in range(2))
    is_package = 24 < shape_size < image_size / 2 and rng.random() < 0.4
    texture = (
        generate_package_texture(width, height, rng) if is_package else generate_surface_texture(width, height, rng)
    )
    mask = _generate_shape_mask(width, height, rng)
    left = int(rng.integers(image_size - width + 1))
    top = int(rng.integers(image_size - height + 1))
    repeat_count = rng.integers(2, 6) if rng.random() < 0.15 else 1
    for _ in range(repeat_count):
        if left + width <= image_size:
            _composite_shape(image[top : top + height, left : left + width], texture, mask)
        left += width


def _generate_shape_mask(width: int, height: int, rng: Generator) -> Mask:
    """Return the mask of a superellipse, whose contour is sometimes perturbed by noise."""
    x = np.linspace(-1, 1, width)[None]
    y = np.linspace(-1, 1, height)[:, None]
    exponent = rng.choice([2, 4, 50, 50])
    perturbation = 0.35 * generate_smooth_noise(width, height, (4, 4), rng) if rng.random() < 0.3 else 0
    return (np.abs(x) ** exponent + np.abs(y) ** exponent) ** (1 / exponent) + perturbation <= 0.94


def _composite_shape(background: Image, texture: Image, mask: Mask) -> None:
    """Composite `texture` onto `background` in place, with a soft shadow and darker edges."""
    kernel_size = (max(3, mask.shape[1] // 6), max(3, mask.shape[0] // 6))
    blurred_mask = cv2.blur(mask.astype(np.float32), kernel_size)[..., None]
    shaded_texture = texture * (0.55 + 0.45 * blurred_mask)
    shadowed_background = background * (1 - 0.7 * blurred_mask)
    background[:] = np.where(mask[..., None], shaded_texture, shadowed_background)
