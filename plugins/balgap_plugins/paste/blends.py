"""The blend modes of Cut, Paste and Learn. Each puts the object on the same pixels."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap import Image, Mask

if TYPE_CHECKING:
    from balgap_plugins.paste import BlendMode

NEIGHBOUR_KERNEL = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.float32)
JACOBI_ITERATIONS = 16
MIN_BOUNDARY_COVERAGE = 0.4
"""The fraction of a coarse pixel that must be boundary for its value to be fixed."""


def blend_images(background: Image, foreground: Image, mask: Mask, mode: BlendMode, poisson_radius: float) -> Image:
    """Return `foreground` composited over the equally sized `background` where `mask` is true.

    `poisson_radius` limits, in pixels, how far inward Poisson blending changes colours; 0 sets no limit.
    The "motion" mode pastes without blending: its blur applies to the whole scene.
    """
    if mode in ("gaussian", "box"):
        alpha = mask.astype(np.float32)
        alpha = cv2.GaussianBlur(alpha, (5, 5), 2) if mode == "gaussian" else cv2.blur(alpha, (3, 3))
        return cv2.blendLinear(foreground, background, alpha, 1 - alpha)
    if mode == "poisson":
        difference = cv2.subtract(background, foreground, dtype=cv2.CV_32F)
        screening = poisson_radius**-2 if poisson_radius else 0
        foreground = cv2.add(foreground, solve_screened_poisson(difference, mask, screening), dtype=cv2.CV_8U)
    return cv2.copyTo(foreground, mask.view(np.uint8), background.copy())


def solve_screened_poisson(boundary_values: NDArray[np.float32], mask: Mask, screening: float) -> NDArray[np.float32]:
    """Solve `laplacian(u) = screening * u` in the interior of `mask`, with `u = boundary_values` elsewhere.

    With background minus foreground as the boundary values, foreground plus the solution is the Poisson blend.
    """
    kernel = np.ones((3, 3), np.uint8)
    interior = cv2.erode(mask.astype(np.uint8), kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    coverage = (1 - interior).astype(np.float32)
    return _solve_multigrid(boundary_values * coverage[..., None], coverage, screening)


def _solve_multigrid(
    premultiplied: NDArray[np.float32], coverage: NDArray[np.float32], screening: float
) -> NDArray[np.float32]:
    """Solve at half resolution, upsample, and refine by Jacobi iteration.

    `coverage` is the fraction of each pixel that is boundary, and `premultiplied` its boundary value times that.
    """
    height, width = coverage.shape
    if min(height, width) > 4:
        half_size = (width // 2, height // 2)
        coarse_values = cv2.resize(premultiplied, half_size, interpolation=cv2.INTER_AREA)
        coarse_coverage = cv2.resize(coverage, half_size, interpolation=cv2.INTER_AREA)
        solution = cv2.resize(_solve_multigrid(coarse_values, coarse_coverage, 4 * screening), (width, height))
    else:
        solution = np.full(premultiplied.shape, premultiplied.sum(axis=(0, 1)) / coverage.sum(), np.float32)
    boundary_mask = (coverage > MIN_BOUNDARY_COVERAGE).astype(np.uint8)
    boundary_values = premultiplied / np.maximum(coverage, MIN_BOUNDARY_COVERAGE)[..., None]
    for _ in range(JACOBI_ITERATIONS):
        solution = cv2.copyTo(boundary_values, boundary_mask, solution)
        solution = cv2.filter2D(solution, -1, NEIGHBOUR_KERNEL / (4 + screening))
    return cv2.copyTo(boundary_values, boundary_mask, solution)


def apply_motion_blur(image: Image, rng: Generator) -> Image:
    """Blur `image` in a random direction, over 3 to 9 pixels per 640 pixels of width."""
    radius = max(1, round(rng.integers(1, 5) * image.shape[1] / 640))
    length = 2 * radius + 1
    kernel = np.zeros((length, length), np.float32)
    kernel[radius] = 1
    rotation = cv2.getRotationMatrix2D((radius, radius), rng.uniform(0, 180), 1)
    kernel = cv2.warpAffine(kernel, rotation, (length, length))
    return cv2.filter2D(image, -1, kernel / kernel.sum())
