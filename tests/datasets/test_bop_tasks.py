import json

import numpy as np
import pytest
import trimesh

from helpers import create_noise_image, create_rectangle_mask, create_smoke_plan, write_file
from tracking_helpers import CONSTANT_DETECTOR_ARGUMENTS

OBJECT_IDS = (1, 5, 12)
SCENE_IDS = {"lmo": (2,), "ycbv": (48, 59)}
FRAME_IDS = (3, 1208)
INFO = {"bbox_obj": [10, 10, 60, 50], "bbox_visib": [10, 10, 20, 50], "visib_fract": 0.3}
TEXTURED_PLY = """ply
format ascii 1.0
comment TextureFile {stem}.png
element vertex 4
property float x
property float y
property float z
property float texture_u
property float texture_v
element face 4
property list uchar int vertex_indices
end_header
0 0 0 0 0
80 0 0 1 0
0 80 0 0 1
0 0 80 1 1
3 0 2 1
3 0 1 3
3 0 3 2
3 1 2 3
"""


def write_scene(directory):
    """Write two frames that show object 5, with every other file that a BOP scene has."""
    for frame_id in FRAME_IDS:
        write_file(directory / f"rgb/{frame_id:06}.png", create_noise_image(frame_id + int(directory.name)))
        write_file(directory / f"depth/{frame_id:06}.png", np.full((80, 100), 900, np.uint16))
        for mask_directory in ("mask", "mask_visib"):
            mask = create_rectangle_mask() * np.uint8(255)
            write_file(directory / mask_directory / f"{frame_id:06}_000000.png", mask)
    for name, value in (("gt", [{"obj_id": 5}]), ("gt_info", [INFO]), ("camera", {"depth_scale": 1})):
        write_file(directory / f"scene_{name}.json", dict.fromkeys(map(str, FRAME_IDS), value))
    images = [{"id": index, "file_name": f"rgb/{index:06}.png", "width": 100, "height": 80} for index in FRAME_IDS]
    annotations = [{"id": index, "image_id": index, "category_id": 5, "bbox": INFO["bbox_obj"]} for index in FRAME_IDS]
    coco = {"images": images, "annotations": annotations, "categories": [{"id": 5, "name": "5"}]}
    for name in ("scene_gt_coco.json", "scene_gt_coco_modal.json"):
        write_file(directory / name, coco)


@pytest.fixture(scope="module")
def bop_directory(tmp_path_factory):
    """LINEMOD-Occluded, with vertex colours, and YCB-Video, with textures, in the layout of BOP's archives."""
    root = tmp_path_factory.mktemp("bop")
    for dataset, scene_ids in SCENE_IDS.items():
        write_file(root / dataset / "models" / "models_info.json", {str(index): {} for index in OBJECT_IDS})
        write_file(root / dataset / "test_targets_bop19.json", [{"scene_id": scene_ids[0], "im_id": 3, "obj_id": 5}])
        for scene_id in scene_ids:
            write_scene(root / dataset / "test" / f"{scene_id:06}")
    for object_id in OBJECT_IDS:
        stem = f"obj_{object_id:06}"
        mesh = trimesh.creation.box((50, 60, 70))
        mesh.visual.vertex_colors = (20 * object_id, 80, 80, 255)
        mesh.export(root / "lmo" / "models" / f"{stem}.ply")
        write_file(root / "ycbv" / "models" / f"{stem}.ply", TEXTURED_PLY.format(stem=stem))
        write_file(root / "ycbv" / "models" / f"{stem}.png", create_noise_image(object_id))
    return root


@pytest.mark.parametrize("dataset", SCENE_IDS)
def test_task_has_a_class_for_each_mesh_and_every_test_frame(bop_directory, dataset):
    task = create_smoke_plan(task=f"bop-{dataset}", data=bop_directory).task
    assert task.classes == ("obj_000001", "obj_000005", "obj_000012")
    assert (len(task.meshes), len(task.seeds), len(task.test)) == (3, 0, 2 * len(SCENE_IDS[dataset]))
    assert [note for note in task.notes if "have no labels" in note] == []


@pytest.mark.slow
def test_run_writes_a_bop_submission(balgap, bop_directory, tmp_path):
    arguments = ["--set", "detector.constant.scores=[0.5]", "--set", "format.bop.boxes=amodal", "--out", tmp_path]
    balgap("run", "--task", "bop-ycbv", "--data", bop_directory, *CONSTANT_DETECTOR_ARGUMENTS, *arguments)
    detection = {"category_id": 1, "score": 0.5, "bbox": [10, 10, 60, 50], "time": -1}
    expected = [{"scene_id": scene, "image_id": frame} | detection for scene in (48, 59) for frame in FRAME_IDS]
    assert json.loads((tmp_path / "bop" / "balgap_ycbv-test.json").read_bytes()) == expected
