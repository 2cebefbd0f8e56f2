"""Masks are predicted class by class, from a labelled box where there is one."""

import pytest

from balgap.datasets.seed_masks import load_seed_mask
from balgap.imaging.geometry import mask_box
from balgap.workflows.session import Session
from helpers import PLUGIN_FILES, create_noise_image, create_smoke_plan, write_file


def predict_masks(seeds):
    """Return the plan, the names of the stages that were computed, and each seed image's mask box."""
    plan = create_smoke_plan(seeds=seeds, mask="box", plugin=[PLUGIN_FILES / "box_masks.py"])
    results = Session().execute([plan.masks], "cpu")
    boxes = [mask_box(load_seed_mask(seed_image, results.read(plan.masks))[0]) for seed_image in plan.task.seeds]
    return plan, {result.stage.name for result in results.values() if not result.cached}, boxes


def write_labelme_file(path, boxes_by_name):
    shapes = [
        {"label": name, "shape_type": "rectangle", "points": [box[:2], box[2:]]} for name, box in boxes_by_name.items()
    ]
    write_file(path, {"imagePath": f"{path.stem}.png", "shapes": shapes})


@pytest.mark.usefixtures("isolated_home")
@pytest.mark.parametrize("changed_class", ["apple", "cup"])
def test_new_class_or_changed_image_recomputes_only_that_class(tmp_path, changed_class):
    for index, name in enumerate(["cup", "jar"]):
        write_file(tmp_path / "seeds" / name / "0.png", create_noise_image(index))
    predict_masks(tmp_path / "seeds")
    write_file(tmp_path / "seeds" / changed_class / "0.png", create_noise_image(5))
    assert predict_masks(tmp_path / "seeds")[1] == {f"masks of class {changed_class}", "masks"}


def test_labelled_box_of_the_class_prompts_the_predictor(tmp_path):
    for name in ("cup", "jar"):
        write_file(tmp_path / name / "0.png", create_noise_image())
        write_labelme_file(tmp_path / name / "0.json", {"Cup": [10, 20, 40, 60], "jar": [50, 10, 90, 70]})
    write_file(tmp_path / "jar" / "1.png", create_noise_image(1))
    plan, _, boxes = predict_masks(tmp_path)
    assert boxes == [(10, 20, 40, 60), (50, 10, 90, 70), (5, 5, 25, 25)]
    assert not plan.task.notes


def test_several_boxes_of_other_names_are_reported_and_do_not_prompt(tmp_path):
    write_file(tmp_path / "cup" / "0.png", create_noise_image())
    write_labelme_file(tmp_path / "cup" / "0.json", {"a": [10, 20, 40, 60], "b": [50, 10, 90, 70]})
    plan, _, boxes = predict_masks(tmp_path)
    assert boxes == [(5, 5, 25, 25)]
    assert "cup/0.png do not prompt" in plan.task.notes[0]
