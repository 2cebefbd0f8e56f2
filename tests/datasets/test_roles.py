import json
import shutil

import pytest

from balgap import BalgapError
from helpers import create_noise_image, create_smoke_plan, write_file


@pytest.fixture
def task_copy(task, tmp_path):
    return shutil.copytree(task, tmp_path / "task")


def rename_categories(task_directory, names):
    labels = json.loads((task_directory / "test" / "annotations.json").read_bytes())
    for category in labels["categories"]:
        category["name"] = names.get(category["name"], category["name"])
    write_file(task_directory / "test" / "annotations.json", labels)


@pytest.mark.parametrize("role", ["backgrounds", "style", "target", "seeds/tin"])
def test_test_image_in_another_role_is_refused(task_copy, role):
    shutil.copy(task_copy / "test" / "3.jpg", task_copy / role / "renamed.jpg")
    with pytest.raises(BalgapError, match=r"(?s)score would be false.*renamed\.jpg"):
        create_smoke_plan(task=task_copy)


def test_transductive_allows_test_images_only_in_target(task):
    assert create_smoke_plan(task=task, target=task / "test", transductive=True).task.transductive
    assert not create_smoke_plan(task=task, transductive=True).task.transductive
    with pytest.raises(BalgapError, match="score would be false"):
        create_smoke_plan(task=task, real=task / "test", transductive=True)


def test_test_images_in_a_directory_option_are_refused(task):
    with pytest.raises(BalgapError, match="score would be false"):
        create_smoke_plan(task=task, detector="lda", set={"detector.lda.statistics": task / "test"})


def test_classes_match_by_name_or_alias(task, task_copy):
    rename_categories(task_copy, {"tin": " TIN", "box": "crate"})
    write_file(task_copy / "task.toml", '[aliases]\ncrate = "box"')
    assert create_smoke_plan(task=task_copy).task.test == create_smoke_plan(task=task).task.test


@pytest.mark.parametrize(
    "names", [{"tin": "Jar"}, {name: name + "s" for name in ("tin", "carton", "jar", "box", "tube")}]
)
def test_colliding_or_unmatched_class_names_are_an_error_that_lists_both_sets(task_copy, names):
    rename_categories(task_copy, names)
    with pytest.raises(BalgapError, match=r"(?s)test has: .*The task has: "):
        create_smoke_plan(task=task_copy)


def test_unmatched_classes_are_excluded_and_named(balgap, task_copy):
    rename_categories(task_copy, {"tin": "unknown"})
    result = balgap.json("run", "--task", task_copy, "--preset", "smoke", "--detector", "lda")
    assert not {"tin", "unknown"} & result["per_class"].keys()
    assert all(any(name in note for note in result["notes"]) for name in ("tin", "unknown"))


def test_seeds_flag_adds_no_role_from_the_demo(task):
    seeds_only_task = create_smoke_plan(seeds=task / "seeds").task
    assert not (seeds_only_task.backgrounds or seeds_only_task.target or seeds_only_task.test)
    assert not seeds_only_task.synthetic


def test_role_flag_overrides_the_task(task, tmp_path):
    write_file(tmp_path / "a.jpg", create_noise_image())
    assert len(create_smoke_plan(task=task, backgrounds=tmp_path).task.backgrounds) == 1


def test_smaller_real_fraction_is_a_subset_of_the_larger(task):
    subsets = [
        create_smoke_plan(task=task, real=task / "target", set={"real.fraction": fraction}).real
        for fraction in (0, 0.5, 1)
    ]
    assert [len(subset) for subset in subsets] == [0, 4, 8]
    assert set(subsets[1]) < set(subsets[2])
