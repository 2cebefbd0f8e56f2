"""A synthetic task, so that balgap runs without data: printed packages in a studio, to be detected in dim clutter."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from numpy.random import Generator
from numpy.typing import NDArray

from balgap.datasets.synthetic.clutter import generate_clutter_image, generate_package_texture, generate_smooth_noise
from balgap.engine.source_digest import compute_code_digest
from balgap.imaging.geometry import mask_box
from balgap.imaging.io import write_image
from balgap.storage.paths import get_home_directory
from balgap.structures import Image, Mask

OBJECT_SIZES = {"tin": (110, 150), "carton": (120, 190), "jar": (130, 140), "box": (190, 120), "tube": (70, 200)}
"""Width and height by class. Every second object is cylindrical."""
IMAGE_COUNTS = {"backgrounds": 40, "style": 40, "target": 30, "test": 40}
SCENE_WIDTH = 448
SCENE_HEIGHT = 336
SEED_IMAGE_SIZE = 280
STYLE_IMAGE_SIZE = 170
MIN_VISIBLE_PIXELS = 300
DISTRACTOR_LABEL = -1


def get_demo_task_directory() -> Path:
    """Return the directory of the demo's task, which is written at first use."""
    directory = get_home_directory() / "demo" / compute_code_digest(__name__)[:12]
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "task.toml").exists():
            shutil.rmtree(directory, ignore_errors=True)
            write_demo(directory)
    return directory


def write_demo(
    directory: Path,
    image_counts: Mapping[str, int] = IMAGE_COUNTS,
    seed_image_count: int = 6,
    objects: Mapping[str, Image] | None = None,
    task_name: str = "demo",
) -> None:
    """Write a task with `image_counts` images per role and `seed_image_count` masked seed images per class.

    `objects` maps class names to RGBA images, which replace the generated packages.
    """
    rng = np.random.default_rng(7)
    objects = objects or {
        name: _generate_object(width, height, rng, is_cylindrical=index % 2 == 0)
        for index, (name, (width, height)) in enumerate(OBJECT_SIZES.items())
    }
    for name, object_image in objects.items():
        _write_seed_images(directory / "seeds" / name, object_image, seed_image_count, rng)
    for role, image_count in image_counts.items():
        (directory / role).mkdir()
        if role in ("target", "test"):
            _write_labelled_scenes(directory / role, objects, image_count, rng)
            continue
        for index in range(image_count):
            image = _generate_style_image(rng) if role == "style" else generate_clutter_image(SCENE_WIDTH, rng)
            write_image(directory / role / f"{index}.jpg", image)
    (directory / "task.toml").write_text(f'name = "{task_name}"\nsynthetic = true\n', encoding="utf-8")


def _write_seed_images(class_directory: Path, object_image: Image, image_count: int, rng: Generator) -> None:
    """Write images of one object on a plain background, and their masks."""
    (class_directory / "masks").mkdir(parents=True)
    centre = (SEED_IMAGE_SIZE // 2, SEED_IMAGE_SIZE // 2)
    for index in range(image_count):
        image = np.full((SEED_IMAGE_SIZE, SEED_IMAGE_SIZE, 3), 215, np.uint8)
        mask = _paste_object(image, object_image, centre, rng, scale=1, degrees=rng.uniform(-8, 8), skew=0.05)
        write_image(class_directory / f"{index}.jpg", image)
        write_image(class_directory / "masks" / f"{index}.png", mask * np.uint8(255))


def _write_labelled_scenes(directory: Path, objects: Mapping[str, Image], image_count: int, rng: Generator) -> None:
    """Write cluttered scenes, and their boxes as a COCO file."""
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for index in range(image_count):
        image, labelled_boxes = _generate_scene(list(objects.values()), rng)
        write_image(directory / f"{index}.jpg", image)
        images.append({"id": index + 1, "file_name": f"{index}.jpg", "width": SCENE_WIDTH, "height": SCENE_HEIGHT})
        for label, (left, top, right, bottom) in labelled_boxes:
            width, height = right - left, bottom - top
            ids = {"id": len(annotations) + 1, "image_id": index + 1, "category_id": label + 1}
            annotations.append({**ids, "bbox": [left, top, width, height], "area": width * height, "iscrowd": 0})
    if images:
        categories = [{"id": label + 1, "name": name} for label, name in enumerate(objects)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (directory / "annotations.json").write_text(json.dumps(document), encoding="utf-8")


def _generate_object(width: int, height: int, rng: Generator, *, is_cylindrical: bool) -> Image:
    """Return an RGBA image of a printed box or cylinder."""
    x = np.linspace(-1, 1, width)[None]
    y = np.linspace(-1, 1, height)[:, None]
    depth_profile = np.sqrt(1 - x**2) if is_cylindrical else np.ones_like(x)
    colours = generate_package_texture(width, height, rng) * (0.6 + 0.4 * depth_profile)[..., None]
    alpha = 255 * (np.abs(y) <= 0.85 + 0.15 * depth_profile)
    return np.dstack([colours, alpha]).astype(np.uint8)


def generate_random_object(rng: Generator) -> Image:
    """Return an RGBA image of a package of random size, shape and print."""
    width = int(rng.integers(80, 170))
    height = int(rng.integers(110, 180))
    return _generate_object(width, height, rng, is_cylindrical=rng.random() < 0.5)


def _paste_object(
    image: Image,
    object_image: Image,
    centre: tuple[float, float],
    rng: Generator,
    *,
    scale: float,
    degrees: float,
    skew: float,
) -> Mask:
    """Paste an RGBA object onto `image` in place, and return its mask.

    Each corner moves at random by up to `skew` times the object's size, which gives a perspective distortion.
    """
    height, width = object_image.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2]
    offsets = rng.uniform(-skew, skew, (4, 2)) * (width, height)
    warped_corners = (corners - corners.mean(0) + offsets) @ rotation.T + centre
    homography = cv2.getPerspectiveTransform(corners, warped_corners.astype(np.float32))
    antialiased = cv2.GaussianBlur(object_image, (0, 0), 0.4 / scale)
    warped = cv2.warpPerspective(antialiased, homography, image.shape[1::-1])
    mask = warped[..., 3] > 200
    image[mask] = warped[..., :3][mask]
    return mask


def _generate_style_image(rng: Generator) -> Image:
    """Return a small image of a random package in clutter and low light."""
    image = generate_clutter_image(STYLE_IMAGE_SIZE, rng)
    centre = (STYLE_IMAGE_SIZE // 2, STYLE_IMAGE_SIZE // 2)
    _paste_object(image, generate_random_object(rng), centre, rng, scale=0.9, degrees=rng.uniform(-20, 20), skew=0.1)
    return _apply_low_light(image, rng)


def _generate_scene(
    object_images: Sequence[Image], rng: Generator
) -> tuple[Image, list[tuple[int, tuple[int, int, int, int]]]]:
    """Return a scene with two distractors and two to four objects, and each visible object's class and xyxy box."""
    image = np.ascontiguousarray(generate_clutter_image(SCENE_WIDTH, rng)[:SCENE_HEIGHT])
    labels = [DISTRACTOR_LABEL, DISTRACTOR_LABEL, *rng.choice(len(object_images), rng.integers(2, 5)).tolist()]
    instance_map = np.full((SCENE_HEIGHT, SCENE_WIDTH), -1)
    for index, label in enumerate(labels):
        centre = (rng.uniform(0.15, 0.85) * SCENE_WIDTH, rng.uniform(0.2, 0.8) * SCENE_HEIGHT)
        object_image = generate_random_object(rng) if label == DISTRACTOR_LABEL else object_images[label]
        scale = rng.uniform(0.35, 0.9)
        degrees = rng.uniform(-50, 50)
        mask = _paste_object(image, object_image, centre, rng, scale=scale, degrees=degrees, skew=0.15)
        instance_map[mask] = index

    labelled_boxes = []
    for index, label in enumerate(labels):
        visible_mask = instance_map == index
        if label != DISTRACTOR_LABEL and visible_mask.sum() > MIN_VISIBLE_PIXELS:
            labelled_boxes.append((label, mask_box(visible_mask)))
    return _apply_low_light(image, rng), labelled_boxes


def _apply_low_light(image: Image, rng: Generator) -> Image:
    """Return `image` darkened, with a random colour cast, blur and sensor noise."""
    warmth = rng.normal(0.08, 0.12)
    brightness = rng.uniform(0.45, 1)
    gain = generate_gain_map(image, brightness, warmth, 0.25, rng)
    noise = rng.normal(0, 4, image.shape)
    return simulate_exposure(image, gain, noise=noise, blur=rng.uniform(0.4, 1.1))


def generate_gain_map(
    image: Image, brightness: float, warmth: float, unevenness: float, rng: Generator
) -> NDArray[np.float64]:
    """Return a smooth gain map of the shape of `image`.

    `warmth` is the log gain of red, and its negative that of blue. `unevenness` scales the spatial log gain.
    """
    shading = np.exp(unevenness * generate_smooth_noise(image.shape[1], image.shape[0], (4, 3), rng))[..., None]
    return brightness * shading * np.exp(warmth * np.array([1, 0, -1]))


def simulate_exposure(image: Image, gain: NDArray[np.float64], *, blur: float, noise: NDArray[np.float64]) -> Image:
    """Simulate a camera: blur `image` with a sigma of `blur` pixels, multiply it by `gain` and add `noise`."""
    return (cv2.GaussianBlur(image, (0, 0), blur) * gain + noise).clip(0, 255).astype(np.uint8)
