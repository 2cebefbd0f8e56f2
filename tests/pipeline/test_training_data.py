"""`Training` as a refiner sees it, on target images whose objects are identified by their colour."""

import numpy as np
import pytest

from balgap import Cutout, Labels, mask_box
from balgap.engine.stage import StageInputs, sort_topologically
from balgap.pipeline.real_crops import UnlabelledViews
from balgap.pipeline.training_data import read_pseudo_labels
from balgap.structures import as_boxes
from balgap.workflows.session import Session
from helpers import PLUGIN_FILES, create_smoke_plan, create_stage_context, write_file

MAGENTA = (255, 0, 255)
CYAN = (0, 255, 255)
YELLOW = (255, 255, 0)
TARGET_SIZE = (3000, 2400)
OBJECT_BOX = (1200, 900, 1800, 1500)


def create_plan(task, **flags):
    plugin_flags = {"plugin": [PLUGIN_FILES / "colour_detector.py"], "detector": "colour", "fg": "none"}
    options = {"paste.cutpaste.blends": ["none"], "paste.cutpaste.lookalikes": 0} | flags.pop("set", {})
    return create_smoke_plan(seeds=task / "seeds", set=options, **plugin_flags | flags)


def open_inputs(stages):
    session = Session()
    results = session.execute(stages, "cpu")
    return StageInputs(session.cache, {key: result.record for key, result in results.items()})


def find_colour(image, colour):
    return (np.abs(image.astype(int) - colour) < 40).all(axis=2)


def create_cutout(colour, label):
    return Cutout(np.full((400, 400, 3), colour, np.uint8), np.ones((400, 400), bool), label)


@pytest.fixture(scope="module")
def plan(task, tmp_path_factory):
    """Its target image is larger than the copy that a refiner gets."""
    image = np.full((*TARGET_SIZE[::-1], 3), 40, np.uint8)
    left, top, right, bottom = OBJECT_BOX
    image[top:bottom, left:right] = MAGENTA
    path = write_file(tmp_path_factory.mktemp("target") / "0.jpg", image)
    return create_plan(task, target=path.parent, da="selftrain")


@pytest.fixture
def training(plan, tmp_path):
    return plan.model.data.open(plan.model, open_inputs(plan.model.inputs), create_stage_context(tmp_path))


def create_target_labels(training):
    return Labels(as_boxes([mask_box(find_colour(training.target[0], MAGENTA))]), np.array([1]))


def test_background_labels_enclose_their_objects_in_new_scenes(training):
    scenes = list(training.create_scene_source(30, backgrounds={0: create_target_labels(training)}))
    real_scenes = [scene for scene in scenes if find_colour(scene.image, (40, 40, 40)).mean() > 0.3]
    real_scenes = [scene for scene in real_scenes if find_colour(scene.image, MAGENTA).sum() > 400]
    assert 10 <= len(real_scenes) <= 25
    for scene in real_scenes:
        assert scene.labels.classes[0] == 1 and len(scene.labels.boxes) <= 4
        np.testing.assert_allclose(scene.labels.boxes[0], mask_box(find_colour(scene.image, MAGENTA)), atol=10)
    errors = [scene.labels.boxes[0] - mask_box(find_colour(scene.image, MAGENTA)) for scene in real_scenes]
    assert np.median(np.abs(errors)) <= 1
    assert any(len(scene.labels.boxes) > 1 for scene in real_scenes)


def test_pseudo_labels_are_stored_in_file_coordinates(training, tmp_path):
    training.create_scene_source(1, backgrounds={0: create_target_labels(training)})
    (labels_by_index,) = read_pseudo_labels(tmp_path)
    np.testing.assert_allclose(labels_by_index[0].boxes, [OBJECT_BOX], atol=3)


def test_extra_cutouts_replace_most_objects_of_their_class_only(training):
    is_replaced = {True: [], False: []}
    for scene in training.create_scene_source(40, cutouts=[create_cutout(CYAN, 1)]):
        is_cyan = find_colour(scene.image, CYAN)
        for index, class_index in enumerate(scene.labels.classes):
            is_replaced[class_index == 1].append(is_cyan[scene.instances == index + 1].mean() > 0.9)
    assert 0.45 < np.mean(is_replaced[True]) < 0.95
    assert not any(is_replaced[False])


def test_extra_distractors_are_pasted_without_a_label(training):
    scenes = training.create_scene_source(8, distractors=[create_cutout(YELLOW, 0)])
    instance_ids = np.concatenate([scene.instances[(scene.image == YELLOW).all(axis=2)] for scene in scenes])
    assert len(instance_ids) > 1000 and set(instance_ids.tolist()) == {255}


def test_each_scene_source_has_new_scenes(training):
    first, second = training.create_scene_source(1), training.create_scene_source(1)
    assert np.array_equal(first[0].image, first[0].image)
    assert not np.array_equal(first[0].image, second[0].image)


def test_strong_view_shows_the_pixels_of_its_weak_view(plan, tmp_path):
    arguments = [plan.task.target[0].image_file], 6, (140, 112), create_stage_context(tmp_path)
    weak_views, strong_views = UnlabelledViews(*arguments, is_strong=False), UnlabelledViews(*arguments, is_strong=True)
    for index in range(6):
        weak_image, strong_image = weak_views[index].image, strong_views[index].image.astype(int)
        is_object = strong_image[..., 0] - strong_image[..., 1] > 60
        np.testing.assert_allclose(mask_box(is_object), mask_box(find_colour(weak_image, MAGENTA)), atol=2)
        assert 0.15 < (strong_image == 128).all(axis=2).mean() < 0.35


def test_streamed_scenes_begin_with_the_stored_scenes(task, tmp_path):
    plan = create_plan(task, set={"scenes.count": 3, "scenes.streamed": 50_000})
    inputs = open_inputs(plan.model.inputs)
    streamed_scenes = plan.sources[0].dataset.open_source("scenes", inputs, create_stage_context(tmp_path)).scenes
    assert len(streamed_scenes) == 50_000
    for index, stored_scene in enumerate(inputs.read(plan.scenes)):
        np.testing.assert_array_equal(streamed_scenes[index].labels.boxes, stored_scene.labels.boxes)


def test_post_flag_does_not_change_what_repaste_trains(task):
    plans = [create_smoke_plan(task=task, da="swda+repaste", post=post) for post in ("none", "sam2")]
    assert plans[0].model.key == plans[1].model.key
    assert "fit post sam2" in [stage.name for stage in sort_topologically([plans[0].model])]
