"""`repaste` against a `Training` whose detections are given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from balgap import Detections, InstanceMasks, Labels, Scene
from balgap.structures import as_boxes
from balgap_plugins.da import RepasteOptions
from balgap_plugins.da.repaste import Repaste
from balgap_plugins.da.target_selection import interleave_groups, select_distinct_images
from helpers import create_noise_image, create_rectangle_mask, create_smoke_plan, create_stage_context, execute_stage

IMAGE_COUNT = 6
CAN, BOX = 0, 1
LEFT_BOX = (5, 10, 30, 40)
RIGHT_BOX = (60, 30, 90, 70)


def create_detections(*rows):
    """Return detections with masks, from rows of a class, a score and a box."""
    masks = InstanceMasks.from_arrays([create_rectangle_mask(*box) for _, _, box in rows], (100, 80))
    classes, scores = np.int64([row[0] for row in rows]), np.float32([row[1] for row in rows])
    return Detections(as_boxes([row[2] for row in rows]), classes, scores, masks)


class StubTraining:
    """Each image has the same detections: `rounds[i]` with the postprocessor in round i, and `raw` without it."""

    class_names = ("can", "box")

    def __init__(self, rounds, raw=(), groups=range(IMAGE_COUNT)):
        self.target = [create_noise_image(index, 10, 8).repeat(10, 0).repeat(10, 1) for index in range(IMAGE_COUNT)]
        self.target_groups = groups
        self.rounds = rounds
        self.raw = raw
        self.cutouts = []
        self.backgrounds = []
        self.source_counts = []

    def detect_target(self, model, *, indices, postprocess=False):
        rows = self.rounds[len(self.source_counts)] if postprocess else self.raw
        return [create_detections(*rows) for _ in indices]

    def create_scene_source(self, scene_count, *, cutouts, backgrounds):
        self.cutouts, self.backgrounds = cutouts, backgrounds
        return [Scene(self.target[0], Labels())]

    def fit(self, model, steps, *, rate, mix, sources):
        self.source_counts.append(len(sources))


def run_repaste(directory, *rounds, options=None, **arguments):
    training = StubTraining(rounds, **arguments)
    ctx = create_stage_context(directory)
    Repaste(RepasteOptions(rounds=len(rounds), **options or {})).refine(None, training, ctx)
    return training, ctx


def test_confident_objects_become_labels_and_cutouts(tmp_path):
    training, _ = run_repaste(tmp_path, [(CAN, 0.95, LEFT_BOX), (BOX, 0.75, LEFT_BOX), (CAN, 0.4, RIGHT_BOX)])
    labels = training.backgrounds[0]
    assert (labels.classes.tolist(), labels.boxes.tolist()) == ([CAN], [list(LEFT_BOX)])
    assert labels.ignored.tolist() == [list(RIGHT_BOX)]
    assert [cutout.label for cutout in training.cutouts] == [CAN] * IMAGE_COUNT
    np.testing.assert_array_equal(training.cutouts[2].image, training.target[2][10:40, 5:30])
    assert {path.stem for path in tmp_path.glob("pictures/*")} == {
        f"repaste-1-{name}" for name in ("cutouts", "labels", "scenes")
    }


def test_low_score_of_a_present_class_is_background(tmp_path):
    training, _ = run_repaste(tmp_path, [(CAN, 0.95, LEFT_BOX), (CAN, 0.1, RIGHT_BOX)])
    assert not len(training.backgrounds[0].ignored)


def test_class_that_fails_the_presence_test_is_ignored_and_named(tmp_path):
    training, ctx = run_repaste(tmp_path, [(CAN, 0.95, LEFT_BOX), (BOX, 0.75, RIGHT_BOX)], options={"presence": 0.8})
    assert training.backgrounds[0].classes.tolist() == [CAN]
    assert training.backgrounds[0].ignored.tolist() == [list(RIGHT_BOX)]
    assert ctx.log.notes[0].endswith(": box.")


def test_object_of_a_missed_class_is_not_background(tmp_path):
    training, _ = run_repaste(tmp_path, [(CAN, 0.95, LEFT_BOX)], raw=[(BOX, 0.02, RIGHT_BOX)])
    assert training.backgrounds[0].ignored.tolist() == [list(RIGHT_BOX)]


def test_one_detection_repeated_in_a_video_does_not_make_its_class_present(tmp_path):
    training, _ = run_repaste(tmp_path, [(CAN, 0.95, LEFT_BOX)], groups=[0] * IMAGE_COUNT)
    assert not training.cutouts
    assert training.backgrounds[0].ignored.tolist() == [list(LEFT_BOX)]


def test_truncated_object_is_labelled_but_not_cut_out(tmp_path):
    training, _ = run_repaste(tmp_path, [(CAN, 0.95, (0, 10, 30, 40))])
    assert len(training.backgrounds[0].boxes) == 1
    assert not training.cutouts


def test_later_round_keeps_earlier_scenes_and_ignores_objects_that_it_lost(tmp_path):
    training, _ = run_repaste(tmp_path, [(CAN, 0.95, LEFT_BOX)], [(CAN, 0.95, RIGHT_BOX)])
    assert training.source_counts == [1, 2]
    assert training.backgrounds[0].ignored.tolist() == [list(LEFT_BOX)]


def test_no_detection_gives_unlabelled_backgrounds(tmp_path):
    training, _ = run_repaste(tmp_path, [])
    assert not training.cutouts
    assert not any(len(labels.boxes) for labels in training.backgrounds.values())


def test_near_copies_of_a_frame_are_selected_once():
    frame, other_frame = (create_noise_image(index, 10, 8).repeat(10, 0).repeat(10, 1) for index in range(2))
    indices = select_distinct_images([frame, frame + 3, frame - 2, other_frame], range(4), 4, np.random.default_rng(0))
    assert len(indices) == 2 and indices[1] == 3


@given(st.lists(st.integers(0, 4), min_size=1))
def test_interleaving_is_a_permutation_that_begins_with_every_group(groups):
    order = interleave_groups(groups)
    assert sorted(order) == list(range(len(groups)))
    assert {groups[index] for index in order[: len(set(groups))]} == set(groups)


@pytest.mark.slow
def test_repaste_trains_on_sam_masks_after_swda(task):
    options = {"scenes.count": 4, "train.steps": 2, "train.views": 2, "da.repaste.steps": 2, "da.repaste.images": 1}
    # An untrained detector has only low scores.
    options |= {"da.repaste.threshold": 0.001, "da.repaste.presence": 0}
    result = execute_stage(create_smoke_plan(task=task, da="swda+repaste", set=options).model)
    assert [count > 0 for _, count in result.record.curves["pseudo_labels"]] == [True, True]
    assert [step for step, _ in result.record.curves["loss"]] == [0, 1, 2, 3]
    assert "repaste-2-scenes" in [path.stem for path in result.visualizations]
