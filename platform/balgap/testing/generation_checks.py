"""Conformance checks of mask predictors, diversifiers, simplifiers and pasters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.random import Generator

from balgap.contracts import (
    Diversifier,
    FittedDiversifier,
    MaskPredictor,
    Paster,
    SceneDiversifier,
    Simplifier,
    build_plugin,
)
from balgap.contracts.generation import PromptableMaskPredictor
from balgap.imaging.geometry import box_iou, mask_box
from balgap.structures import Cutout, Image, Labels, Mask, Scene, as_boxes
from balgap.testing.assertions import DETERMINISM_RULE, is_deep_equal, require, require_array, require_pure
from balgap.testing.fixtures import SCENE_SIZE, Fixtures
from balgap_registry.capabilities import Capability
from balgap_registry.plugin_registry import ConfiguredPlugin

PASTED_SIZE = (SCENE_SIZE + 20, SCENE_SIZE)
"""Width and height differ, so that a paster that swaps them fails."""
PASTED_SCENE_COUNT = 12
MIN_TIGHT_BOX_FRACTION = 0.85


def check_mask_predictor(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for mask predictors once it has held."""
    images, expected_masks = [], []
    for index, cutout in enumerate(fixtures.cutouts[1::2]):
        expected_mask = np.pad(cutout.mask, ((20, 20), (30, 30)))
        image = fixtures.create_background(index, *expected_mask.shape[::-1])
        image[expected_mask] = cutout.image[cutout.mask]
        images.append(image)
        expected_masks.append(expected_mask)
    predictor = build_plugin(plugin, MaskPredictor)
    masks = require_pure("predict", lambda inputs: predictor.predict(inputs, fixtures.create_context()), images)
    yield DETERMINISM_RULE

    require(len(masks) == len(images), f"predict must return one mask for each image, not {len(masks)} for 2.")
    pairs = list(zip(masks, expected_masks, strict=True))
    for mask, expected_mask in pairs:
        require_array(mask, "A mask", expected_mask.shape, np.bool_)
    yield "each image gets a boolean mask of its size"

    min_iou = min((mask & expected).sum() / (mask | expected).sum() for mask, expected in pairs)
    require(min_iou > 0.5, f"A disc on a plain background got a mask with IoU {min_iou:.2f}. True must be the object.")
    yield "the mask is true on the object"

    if Capability.PROMPTS in plugin.provides:
        _check_prompts(cast("PromptableMaskPredictor", predictor), images[0], expected_masks[0], fixtures)
        yield "a box or a point selects the object"


def _check_prompts(predictor: PromptableMaskPredictor, image: Image, expected_mask: Mask, fixtures: Fixtures) -> None:
    left, top, right, bottom = map(float, mask_box(expected_mask))
    segmenter = predictor.create_segmenter(image, fixtures.create_context())
    masks = {
        "box": segmenter.segment(box=(left, top, right, bottom)),
        "points": segmenter.segment(points=[((left + right) / 2, (top + bottom) / 2)]),
    }
    for name, mask in masks.items():
        require_array(mask, f"The result of segment({name}=...)", expected_mask.shape, np.bool_)
        # A point may mean a part of the object, so recall is not checked.
        precision = (mask & expected_mask).sum() / max(1, int(mask.sum()))
        require(precision > 0.5, f"segment({name}=...) is not on the object. Prompts are in pixels, x first.")


def check_diversifier(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for diversifiers once it has held."""
    cutout = fixtures.cutouts[0]
    diversifier: Diversifier
    if Capability.FIT in plugin.provides:
        diversifier = _check_fitting(plugin, fixtures)
        yield "what it fits survives save and load"
    else:
        diversifier = build_plugin(plugin, Diversifier)

    variant = require_pure("apply", lambda seed: diversifier.apply(seed, np.random.default_rng(0)), cutout)
    yield DETERMINISM_RULE

    require_array(variant, "The result of apply", cutout.image.shape, np.uint8)
    if Capability.SCENE in plugin.provides:
        augmenter = cast("SceneDiversifier", diversifier)
        scene_image = fixtures.scenes[0].image
        augmented = require_pure("finish", lambda image: augmenter.finish(image, np.random.default_rng(3)), scene_image)
        require_array(augmented, "The result of finish", scene_image.shape, np.uint8)
    yield "the result is an RGB image of the same size"


def _check_fitting(plugin: ConfiguredPlugin, fixtures: Fixtures) -> FittedDiversifier:
    """Fit the diversifier, require that a restored copy gives the same variant, and return it."""
    from safetensors.torch import load, save

    diversifier = build_plugin(plugin, FittedDiversifier)

    def fit_and_serialize(cutouts: list[Cutout], style_images: list[Image]) -> bytes:
        diversifier.fit(cutouts, style_images, fixtures.create_context())
        return save({name: tensor.contiguous() for name, tensor in diversifier.state_dict().items()})

    state = require_pure("fit", fit_and_serialize, fixtures.cutouts, [scene.image for scene in fixtures.scenes])
    restored = build_plugin(plugin, FittedDiversifier)
    restored.load_state_dict(load(state))
    before, after = (method.apply(fixtures.cutouts[0], np.random.default_rng(0)) for method in (diversifier, restored))
    require(
        is_deep_equal(before, after),
        "After save and load, apply gives another result. Put all that fit learns in state_dict.",
    )
    return diversifier


def check_simplifier(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for simplifiers once it has held."""
    simplifier = build_plugin(plugin, Simplifier)
    background = fixtures.create_background(0, 97, 61)
    result = require_pure("apply", lambda image: simplifier.apply(image, np.random.default_rng(0)), background)
    yield DETERMINISM_RULE
    require_array(result, "The result of apply", background.shape, np.uint8)
    yield "the result is an RGB image of the same size"


def check_paster(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for pasters once it has held."""
    pools = _FixturePools(fixtures, [_make_read_only(cutout) for cutout in fixtures.cutouts])
    paster = build_plugin(plugin, Paster)

    def paste_scenes() -> list[Scene]:
        return [paster.scene(index, pools, fixtures.create_context()) for index in range(PASTED_SCENE_COUNT)]

    try:
        scenes = require_pure("scene", paste_scenes)
    except ValueError as error:
        require("read-only" not in str(error), "scene changed a cutout in place. Work on a copy.")
        raise
    yield DETERMINISM_RULE

    last_scene = build_plugin(plugin, Paster).scene(PASTED_SCENE_COUNT - 1, pools, fixtures.create_context())
    require(is_deep_equal(last_scene, scenes[-1]), "A scene depends on earlier scenes. Draw from ctx.rng(index).")
    require(not is_deep_equal(scenes[0], scenes[-1]), "Every index gives the same scene. Draw from ctx.rng(index).")
    yield "a scene depends on its index alone"

    for scene in scenes:
        _check_scene_arrays(scene)
    yield "images, boxes and classes have their shapes and types"

    is_tight = [_is_box_tight(scene, index) for scene in scenes for index in range(len(scene.labels.boxes))]
    require(is_tight, "No scene has a box. Label the objects that are pasted.")
    require(
        np.mean(is_tight) >= MIN_TIGHT_BOX_FRACTION,
        f"Only {np.mean(is_tight):.0%} of the boxes match the pixels of their class. "
        "A box is left, top, right and bottom of the visible part, in the scene's pixels.",
    )
    yield "boxes match the pixels"


@dataclass(frozen=True)
class _FixturePools:
    """`Pools` over the fixtures, in memory."""

    fixtures: Fixtures
    seeds: list[Cutout]
    distractors: tuple[Cutout, ...] = ()
    size: tuple[int, int] = PASTED_SIZE

    def pick(self, rng: Generator) -> int:
        return int(rng.integers(len(self.seeds)))

    def variant(self, seed: int, rng: Generator) -> Cutout:
        return self.seeds[seed]

    def photo(self, seed: int, rng: Generator) -> Scene:
        cutout = self.seeds[seed]
        image, _ = self.background(rng)
        left, top = rng.integers(60, size=2)
        right, bottom = left + cutout.mask.shape[1], top + cutout.mask.shape[0]
        image[top:bottom, left:right][cutout.mask] = cutout.image[cutout.mask]
        return Scene(image, Labels(as_boxes((left, top, right, bottom)), np.array([cutout.label])), seed)

    def background(self, rng: Generator) -> tuple[Image, int]:
        group = int(rng.integers(4))
        return self.fixtures.create_background(group, *self.size), group

    def texture(self, width: int, height: int, rng: Generator) -> Image:
        return self.fixtures.create_background(int(rng.integers(4)), width, height)


def _make_read_only(cutout: Cutout) -> Cutout:
    image, mask = cutout.image.copy(), cutout.mask.copy()
    image.flags.writeable = mask.flags.writeable = False
    return replace(cutout, image=image, mask=mask)


def _check_scene_arrays(scene: Scene) -> None:
    require(isinstance(scene, Scene), f"scene must return a balgap.Scene, not {type(scene).__name__}.")
    require_array(scene.image, "A scene's image", (*PASTED_SIZE[::-1], 3), np.uint8)
    boxes, classes = scene.labels.boxes, scene.labels.classes
    require_array(boxes, "A scene's boxes", (len(classes), 4), np.float32)
    require_array(classes, "A scene's classes", (len(classes),), np.int64)
    require(np.isin(classes, (0, 1)).all(), "A scene has a class that is not the `label` of any cutout.")
    are_valid = (boxes >= 0).all() and (boxes[:, 2:] <= PASTED_SIZE).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    require(
        are_valid, "A box is empty or leaves the scene. Boxes are left, top, right and bottom, clipped to the scene."
    )


def _is_box_tight(scene: Scene, index: int) -> bool:
    """Return whether the box at `index` tightly encloses pixels of its class's colour, and its instance mask."""
    box, label = scene.labels.boxes[index], int(scene.labels.classes[index])
    left, top, right, bottom = box.round().astype(int)
    pixels = scene.image[top:bottom, left:right].astype(int)
    class_mask = np.zeros(scene.image.shape[:2], bool)
    class_mask[top:bottom, left:right] = pixels[..., 2 * label] > pixels[..., 2 - 2 * label] + 40
    if not class_mask.any() or box_iou(as_boxes(mask_box(class_mask)), box[None])[0, 0] <= 0.7:
        return False
    if scene.instances is None:
        return True
    instance_mask = scene.instances == index + 1
    return bool(instance_mask.any() and np.allclose(mask_box(instance_mask), box, atol=1))
