import itertools
import tomllib
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

from helpers import (
    PLUGIN_FILES,
    create_noise_image,
    create_rectangle_mask,
    create_smoke_plan,
    format_set_arguments,
    open_mlflow_client,
    write_file,
)

CLASSES = tomllib.loads(files("balgap_configs").joinpath("tasks/gmu.toml").read_text())["classes"]
VOC_ANNOTATION = """<annotation>
<object><name>{class_name}</name><difficult>0</difficult>
<bndbox><xmin>11</xmin><ymin>11</ymin><xmax>70</xmax><ymax>60</ymax></bndbox></object>
<object><name>{class_name}</name><difficult>0</difficult>
<bndbox><xmin>76</xmin><ymin>51</ymin><xmax>95</xmax><ymax>75</ymax></bndbox></object>
</annotation>"""
"""The second box is under the paper's minimum size of 50x30."""
SMALL_DATASET_OPTIONS = format_set_arguments("scenes.count=10", "scenes.variants=2", "gap.patches=200", "gap.epochs=1")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """BigBIRD, UW Scenes, GMU Kitchens and Active Vision, in the directory layouts of their archives."""
    root = tmp_path_factory.mktemp("public")
    images = map(create_noise_image, itertools.count())
    depth_map = np.zeros((80, 100), np.uint16)
    for class_name in (*CLASSES, "another_product"):
        class_directory = root / "bigbird" / class_name
        (class_directory / "masks").mkdir(parents=True)
        for camera, angle in itertools.product((2, 4), range(0, 360, 72)):
            write_file(class_directory / f"NP{camera}_{angle}.jpg", next(images))
            Image.fromarray(~create_rectangle_mask()).save(class_directory / "masks" / f"NP{camera}_{angle}_mask.pbm")
    for frame_index in range(3):
        write_file(root / f"uw-scenes/desk/desk_1/desk_1_{frame_index}.png", next(images))
        write_file(root / f"uw-scenes/desk/desk_1/desk_1_{frame_index}_depth.png", depth_map)
    for scene_name, frame_index in itertools.product(("gmu_scene_001", "gmu_scene_003"), range(2)):
        scene_directory = root / "gmu-kitchens" / scene_name
        write_file(scene_directory / f"Images/rgb_{frame_index}.png", next(images))
        write_file(scene_directory / f"Depths/depth_{frame_index}.png", depth_map)
        write_file(scene_directory / f"Annotations/rgb_{frame_index}.xml", VOC_ANNOTATION.format(class_name=CLASSES[0]))
    write_file(root / "active-vision/instance_id_map.txt", f"{CLASSES[0]} 5\nadvil_liqui_gels 1\n")
    for scene_name in ("Home_001_1", "Home_007_1"):
        scene_directory = root / "active-vision" / scene_name
        write_file(scene_directory / "jpg_rgb/000110000010101.jpg", next(images))
        boxes = [[10, 10, 70, 60, 5, 2], [40, 30, 90, 75, 1, 3]]
        write_file(
            scene_directory / "annotations.json", {"000110000010101.jpg": {"bounding_boxes": boxes, "forward": ""}}
        )
    return root


@pytest.mark.parametrize(
    ("task_name", "expected_counts"), [("gmu", (88, 3, 2, 2, 0, 2)), ("active-vision", (48, 3, 1, 0, 4, 1))]
)
def test_public_task_selects_classes_views_and_scenes(data_directory, task_name, expected_counts):
    task = create_smoke_plan(task=task_name, data=data_directory).task
    roles = (task.seeds, task.backgrounds, task.style, task.target, task.real, task.test)
    assert tuple(map(len, roles)) == expected_counts
    assert all(seed_image.has_mask for seed_image in task.seeds)
    assert task.test[0].annotations[0].xyxy == (10, 10, 70, 60)


def test_paper_preset_excludes_small_boxes_from_voc_map(balgap, data_directory):
    result = balgap.json(
        *("run", "--task", "gmu", "--data", data_directory, "--preset", "paper", *SMALL_DATASET_OPTIONS),
        *("--plugin", PLUGIN_FILES / "constant_detector.py", "--detector", "constant"),
        *format_set_arguments("detector.constant.boxes=[[10,10,70,60]]", "detector.constant.scores=[0.9]"),
    )
    assert result["voc_map50"] == 100
    # COCO's AP counts the missed small boxes: precision is 1 at 51 of its 101 recall levels.
    assert result["map50"] == pytest.approx(100 * 51 / 101, abs=0.1)


@pytest.mark.slow
def test_paper_preset_trains_vgg16_with_swda_at_reduced_size(balgap, data_directory, tmp_path):
    options = ["train.steps=2", "fg.munit.steps=1", "fg.munit.size=64", "fg.munit.width=8"]
    options += ["da.selftrain.steps=1", "da.swda.context=true"]
    options += [f"detector.faster-rcnn.{option}" for option in ("short_side=96", "hidden=64", "proposals=20", "rois=8")]
    result = balgap.json(
        *("run", "--task", "gmu", "--data", data_directory, "--preset", "paper", "--out", tmp_path),
        *(
            "--fg",
            "munit",
            "--bg",
            "gray",
            "--da",
            "swda+selftrain",
            *SMALL_DATASET_OPTIONS,
            *format_set_arguments(*options),
        ),
    )
    assert {"fit munit", "train", "selftrain", "score"} <= {stage["name"] for stage in result["stages"]}
    swda_losses = open_mlflow_client().get_metric_history(result["run_id"], "train/swda_local")
    assert [metric.value > 0 for metric in swda_losses] == [True, True]
    with safe_open(tmp_path / "model" / "weights.safetensors", "np") as weights:
        names = weights.keys()
        kernel_shapes = [weights.get_slice(name).get_shape() for name in names if name.startswith("backbone.")]
    # Simonyan and Zisserman's configuration D.
    expected_widths = [64, 64, 128, 128, 256, 256, 256, 512, 512, 512, 512, 512, 512]
    assert sorted(shape[0] for shape in kernel_shapes if shape[2:] == [3, 3]) == expected_widths
