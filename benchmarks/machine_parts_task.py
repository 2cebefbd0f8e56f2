"""Writes a task of textureless machine parts to the directory that is given as the only argument."""

import sys
from pathlib import Path

import cv2
import numpy as np

from balgap import Image, Mask
from balgap.datasets.synthetic.demo import write_demo

STEEL_COLOUR = (135, 138, 142)
BEVEL_WIDTH = 7


def render_part(mask: Mask, colour: tuple[int, int, int]) -> Image:
    """Return an RGBA image of a flat part in the shape of `mask`, with a bevel that is lit from above."""
    edge_distance = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    height_map = np.minimum(edge_distance, BEVEL_WIDTH)
    shading = 0.7 + 0.3 * height_map / BEVEL_WIDTH + 0.25 * np.gradient(height_map, axis=0)
    return np.dstack([shading[..., None] * colour, 255 * mask]).clip(0, 255).astype(np.uint8)


def render_machine_parts() -> dict[str, Image]:
    """Return six RGBA parts by class name. Two differ only by mirroring, and two only by colour."""
    y, x = np.mgrid[-80:80, -80:80]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    bracket = ((x < -35) | ((y > 40) & (x < 25))) & (np.hypot(x + 57, y + 55) > 10)
    cap = (np.abs(x) < 60) & (np.abs(y) < 45) & ((y > 15) | (np.abs(x) < 45))
    gear = (radius < 66 + 12 * (np.sin(10 * angle) > 0)) & (radius > 12)
    return {
        "gray ring": render_part((radius < 76) & (radius > 44), STEEL_COLOUR),
        "left bracket": render_part(bracket, STEEL_COLOUR),
        "right bracket": render_part(bracket[:, ::-1], STEEL_COLOUR),
        "red cap": render_part(cap, (200, 45, 40)),
        "blue cap": render_part(cap, (45, 70, 200)),
        "gear": render_part(gear, (175, 145, 75)),
    }


if __name__ == "__main__":
    write_demo(Path(sys.argv[1]), {"backgrounds": 40, "test": 60}, 8, render_machine_parts(), "parts")
