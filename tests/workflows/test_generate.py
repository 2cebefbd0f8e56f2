import numpy as np
import pytest
from pycocotools.coco import COCO

from balgap.storage.artifacts import SceneStore
from helpers import create_smoke_plan, execute_stage, read_boxes, run_python, write_file


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_generated_dataset_round_trips_the_scene_boxes(balgap, smoke_arguments, task, tmp_path, format):
    balgap("generate", *smoke_arguments, "--format", format, "--out", tmp_path)
    plan = create_smoke_plan(task=task)
    boxes_by_stem = read_boxes(tmp_path)
    scenes = SceneStore(execute_stage(plan.scenes).directory)
    assert len(boxes_by_stem) == len(scenes) == 20
    for index, scene in enumerate(scenes):
        rows = boxes_by_stem[f"{index:06}"]
        assert [row[0] for row in rows] == [plan.task.classes[label] for label in scene.labels.classes]
        assert np.allclose(np.reshape([row[1:] for row in rows], (-1, 4)), scene.labels.boxes, atol=0.02)


def test_coco_segmentations_match_their_boxes_in_pycocotools(balgap, smoke_arguments, tmp_path):
    balgap("generate", *smoke_arguments, "--images", 5, "--out", tmp_path)
    coco = COCO(next(tmp_path.rglob("[!.]*.json")))
    assert min(coco.anns) == min(coco.imgs) == min(coco.cats) == 1
    for annotation in coco.anns.values():
        rows, columns = np.nonzero(coco.annToMask(annotation))
        assert annotation["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]


def test_generate_replaces_only_its_unmodified_output(balgap, smoke_arguments, tmp_path):
    notes = write_file(tmp_path / "notes.md", "user")
    balgap("generate", *smoke_arguments, "--format", "yolo", "--out", tmp_path)
    balgap("generate", *smoke_arguments, "--images", 5, "--out", tmp_path)
    image_paths = list(tmp_path.rglob("*.jpg"))
    assert len(image_paths) == 5 and not list(tmp_path.rglob("*.yaml"))
    write_file(image_paths[0], "edited")
    assert image_paths[0].name in balgap.error("generate", *smoke_arguments, "--out", tmp_path)
    assert (notes.read_text(), image_paths[0].read_text()) == ("user", "edited")


@pytest.mark.slow
def test_output_bytes_do_not_depend_on_the_worker_count(balgap, smoke_arguments, tmp_path, monkeypatch):
    balgap("generate", *smoke_arguments, "--images", 70, "--out", tmp_path / "parallel")
    monkeypatch.setenv("BALGAP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPENCV_FOR_THREADS_NUM", "1")
    monkeypatch.setenv("PYTHON_CPU_COUNT", "1")
    run_python(
        "from balgap.cli import main; main()",
        "generate",
        *smoke_arguments,
        "--images",
        70,
        "--out",
        tmp_path / "serial",
    )
    serial_files, parallel_files = (
        [path.read_bytes() for path in sorted((tmp_path / name).rglob("[!.]*.*"))] for name in ("serial", "parallel")
    )
    assert len(serial_files) == 71 and serial_files == parallel_files
