"""End-to-end checks that commands neither damage files nor read or leak what they should not."""

import json
import os
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from helpers import create_noise_image, write_file

PLUGIN_SOURCE = """
import numpy as np
import torch

import balgap


class FixedBoxDetector(torch.nn.Module):
    def __init__(self, options, class_count):
        super().__init__()
        self.register_buffer("scores", torch.tensor([0.9, 0.1]))

    def initialise(self, ctx):
        pass

    def fit(self, cutouts, ctx):
        pass

    def predict(self, image):
        boxes = np.array([[10, 10, 30, 30], [40, 20, 60, 40]], np.float32)
        return balgap.Detections(boxes, np.zeros(2, np.int64), self.scores.numpy().copy())

    def forward(self, image):
        return image[:2, :4, 0].float(), self.scores, self.scores.long()


@balgap.hookimpl
def balgap_detectors():
    return [balgap.PluginSpec(
        kind="detector",
        name="fixed",
        summary="Always predicts the same two boxes.",
        impl=f"{__name__}:FixedBoxDetector",
        provides=frozenset({"cutouts", "onnx"}),
    )]
"""


def write_seed_images(directory):
    cutout = np.dstack([create_noise_image(1), np.zeros((80, 100), np.uint8)])
    cutout[10:60, 20:70, 3] = 255
    write_file(directory / "tin" / "0.png", cutout)
    return directory


def write_test_set(directory, extra_annotations=()):
    """Write one image whose two tins the fixed detector finds, with the scores 0.9 and 0.1."""
    write_file(directory / "a.jpg", create_noise_image(2))
    annotations = [(1, [10, 10, 20, 20]), (1, [40, 20, 20, 20]), *extra_annotations]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
        "categories": [{"id": 1, "name": "tin"}, {"id": 2, "name": "unknown"}],
        "annotations": [
            {"id": index, "image_id": 1, "category_id": category_id, "bbox": bbox}
            for index, (category_id, bbox) in enumerate(annotations, 1)
        ],
    }
    write_file(directory / "annotations.json", coco)
    return directory


@pytest.fixture(scope="module")
def plugin_arguments(tmp_path_factory):
    return ["--plugin", write_file(tmp_path_factory.mktemp("plugin") / "fixed_box_detector.py", PLUGIN_SOURCE)]


@pytest.fixture(scope="module")
def run_arguments(plugin_arguments, tmp_path_factory):
    seed_directory = write_seed_images(tmp_path_factory.mktemp("task") / "seeds")
    return ["run", "--seeds", seed_directory, "--detector", "fixed", "--preset", "smoke", *plugin_arguments]


@pytest.fixture(scope="module")
def run_directory(balgap, run_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    balgap(*run_arguments, "--out", directory)
    return directory


@pytest.fixture(scope="module")
def predict_arguments(run_directory, plugin_arguments):
    return ["predict", run_directory, *plugin_arguments]


@pytest.fixture
def generate_arguments(tmp_path):
    return ["generate", "--seeds", write_seed_images(tmp_path / "seeds"), "--preset", "smoke", "--images", 2]


@pytest.mark.parametrize("command", ["leaderboard", "report", "export"])
def test_single_file_output_does_not_overwrite_a_user_file(balgap, run_directory, plugin_arguments, command, tmp_path):
    arguments = [run_directory, *plugin_arguments] if command == "export" else []
    path = write_file(tmp_path / "README.md", "## Notes\n")
    assert "not written by" in balgap.error(command, *arguments, "--out", path)
    assert path.read_text() == "## Notes\n"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("leaderboard", "a.csv"),
        ("leaderboard", "a.md"),
        ("report", "a.html"),
        pytest.param("export", "a.onnx", marks=pytest.mark.slow),
    ],
)
def test_single_file_output_without_a_manifest_is_recognised(
    balgap, run_directory, plugin_arguments, command, name, tmp_path
):
    arguments = [run_directory, *plugin_arguments] if command == "export" else []
    balgap(command, *arguments, "--out", tmp_path / name)
    (tmp_path / f".balgap-{command}.json").unlink()
    os.utime(tmp_path / name, (0, 0))
    balgap(command, *arguments, "--out", tmp_path / name)
    assert (tmp_path / name).stat().st_mtime > 0


def test_predict_does_not_delete_its_input(balgap, predict_arguments, tmp_path):
    balgap(
        *predict_arguments,
        write_file(tmp_path / "x.jpg", create_noise_image()),
        "--format",
        "coco",
        "--out",
        tmp_path / "out",
    )
    input_path = tmp_path / "out" / "labelled" / "images" / "x.jpg"
    assert "is an input" in balgap.error(*predict_arguments, input_path, "--out", tmp_path / "out")
    assert input_path.exists()


def test_interrupted_replacement_leaves_a_complete_dataset(balgap, generate_arguments, tmp_path, monkeypatch):
    output_directory = tmp_path / "out"
    balgap(*generate_arguments, "--out", output_directory)
    replace = os.replace

    def interrupt_second_image(source, destination):
        if str(destination) == str(output_directory / "images" / "000001.jpg"):
            monkeypatch.undo()
            raise KeyboardInterrupt
        replace(source, destination)

    monkeypatch.setattr(os, "replace", interrupt_second_image)
    assert balgap.call(*generate_arguments, "--out", output_directory).exit_code == 130
    assert len(COCO(output_directory / "annotations.json").imgs) == len(list(output_directory.glob("images/*"))) == 2


@pytest.mark.slow
def test_staging_directory_of_a_killed_command_is_removed(balgap, generate_arguments, tmp_path):
    code = (
        "import os, signal, balgap, balgap.cli;"
        "balgap.Export.save = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL);"
        "balgap.cli.main()"
    )
    arguments = [*generate_arguments, "--out", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-c", code, *map(str, arguments)]).returncode == -signal.SIGKILL
    assert list((tmp_path / "out").glob(".balgap-draft-*"))
    balgap(*arguments)
    assert [path.name for path in (tmp_path / "out").glob(".*")] == [".balgap-generate.json"]


def test_empty_manifest_does_not_stop_the_command(balgap, generate_arguments, tmp_path):
    write_file(tmp_path / "out" / ".balgap-generate.json", "")
    assert balgap.json(*generate_arguments, "--out", tmp_path / "out")["images"] == 2


@pytest.mark.parametrize("output_name", ["backgrounds/out", "seeds/out", "seeds/tin/out", "seeds/nested/out"])
def test_output_inside_a_role_directory_is_not_an_input(balgap, generate_arguments, tmp_path, output_name):
    write_file(tmp_path / "backgrounds" / "0.jpg", create_noise_image(3, 200, 200))
    output_directory = tmp_path / output_name
    datasets = []
    for _ in range(2):
        balgap(*generate_arguments, "--backgrounds", tmp_path / "backgrounds", "--out", output_directory)
        datasets.append([path.read_bytes() for path in sorted(output_directory.rglob("[!.]*.*"))])
    assert datasets[0] == datasets[1]


@pytest.mark.parametrize("output_name", ["seeds", "seeds/tin"])
def test_generate_rejects_an_input_directory_as_output(balgap, generate_arguments, tmp_path, output_name):
    assert "input directory" in balgap.error(*generate_arguments, "--out", tmp_path / output_name)


@pytest.mark.parametrize("output_name", [".", "out"])
def test_predict_does_not_read_its_previous_output(balgap, predict_arguments, tmp_path, output_name):
    write_file(tmp_path / "a.jpg", create_noise_image())
    arguments = [*predict_arguments, tmp_path, "--format", "yolo", "--out", tmp_path / output_name]
    assert [balgap.json(*arguments)["images"] for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("dataset_name", ["out/labelled", "out"])
def test_predicted_dataset_is_usable_as_a_test_set(
    balgap, predict_arguments, run_directory, plugin_arguments, tmp_path, dataset_name
):
    balgap(
        *predict_arguments,
        write_file(tmp_path / "a.jpg", create_noise_image()),
        "--format",
        "coco",
        "--out",
        tmp_path / "out",
    )
    result = balgap.json("evaluate", "--model", run_directory, *plugin_arguments, "--test", tmp_path / dataset_name)
    assert result["map50"] == 100


def test_generated_dataset_is_usable_as_a_test_set(balgap, generate_arguments, tmp_path):
    balgap(*generate_arguments, "--out", tmp_path / "out")
    write_file(tmp_path / "out" / "runs" / "curve.png", create_noise_image())
    annotations = json.loads((tmp_path / "out" / "annotations.json").read_text())["annotations"]
    detections = write_file(tmp_path / "detections.json", [annotation | {"score": 1} for annotation in annotations])
    assert balgap.json("evaluate", "--test", tmp_path / "out", "--detections", detections)["map50"] == 100


@pytest.mark.parametrize("has_threshold_field", [True, False])
def test_evaluate_rejects_thresholded_predictions(balgap, predict_arguments, tmp_path, has_threshold_field):
    test_directory = write_test_set(tmp_path / "test")
    balgap(*predict_arguments, test_directory, "--out", tmp_path / "out")
    path = tmp_path / "out" / "detections.json"
    if not has_threshold_field:
        write_file(path, path.read_text().replace("score_threshold", "unrelated"))
    assert "--threshold 0" in balgap.error("evaluate", "--test", test_directory, "--detections", path)


def test_unthresholded_predictions_score_as_the_model_does(
    balgap, predict_arguments, run_directory, plugin_arguments, tmp_path
):
    test_directory = write_test_set(tmp_path / "test", extra_annotations=[(2, [70, 50, 20, 20])])
    balgap(*predict_arguments, test_directory, "--threshold", 0, "--out", tmp_path / "out")
    path = tmp_path / "out" / "detections.json"
    file_result = balgap.json("evaluate", "--test", test_directory, "--detections", path)
    model_result = balgap.json("evaluate", "--test", test_directory, "--model", run_directory, *plugin_arguments)
    assert file_result["map"] == model_result["map"] == 100
    ground_truth = COCO(test_directory / "annotations.json")
    assert len(ground_truth.loadRes(str(path)).anns) == 2


def test_predicted_dataset_has_no_gps_tags(balgap, predict_arguments, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 29.0)}
    Image.fromarray(create_noise_image()).save(tmp_path / "a.jpg", exif=exif)
    balgap(*predict_arguments, tmp_path / "a.jpg", "--format", "coco", "--out", tmp_path / "out")
    with Image.open(tmp_path / "out" / "labelled" / "images" / "a.jpg") as image:
        assert not image.getexif()


def test_damaged_video_is_reported_with_exit_status_1(balgap, predict_arguments, tmp_path):
    path = tmp_path / "clip.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=100, height=80)
        for frame in [*(av.VideoFrame.from_ndarray(create_noise_image(index), "rgb24") for index in range(20)), None]:
            container.mux(stream.encode(frame))
    data = path.read_bytes()
    start, length = len(data) // 2, len(data) // 5
    path.write_bytes(data[:start] + bytes(length) + data[start + length :])
    command_result = balgap.call(*predict_arguments, path, "--out", tmp_path / "out")
    assert command_result.exit_code == 1
    frame_count = len(json.loads((tmp_path / "out" / "detections.json").read_text()))
    assert f"clip.mp4 is damaged at frame {frame_count} " in command_result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject such names")
@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc"])
def test_non_utf8_file_names_are_predicted(
    balgap, predict_arguments, run_directory, plugin_arguments, tmp_path, format_name
):
    names = [os.fsdecode(b"caf\xe8.jpg"), os.fsdecode(b"caf\xe9.jpg")]
    paths = [write_file(tmp_path / name, create_noise_image(index)) for index, name in enumerate(names)]
    balgap(*predict_arguments, *paths, "--format", format_name, "--out", tmp_path / "out")
    entries = json.loads((tmp_path / "out" / "detections.json").read_text(encoding="utf-8"))
    assert [entry["file_name"] for entry in entries] == names
    test_directory = tmp_path / "out" / "labelled"
    assert balgap.json("evaluate", "--model", run_directory, *plugin_arguments, "--test", test_directory)["map"] == 100


def test_run_notes_have_no_private_directory(balgap, run_arguments, home, tmp_path):
    from mlflow import MlflowClient

    test_directory = write_test_set(tmp_path / "private name" / "test", extra_annotations=[(2, [70, 50, 20, 20])])
    result = balgap.json(*run_arguments, "--test", test_directory, "--out", tmp_path / "out")
    tags = MlflowClient(f"sqlite:///{home / 'mlflow.db'}").get_run(result["run_id"]).data.tags
    for text in ((tmp_path / "out" / "result.json").read_text(), tags["mlflow.note.content"]):
        assert "unknown" in text
        assert "private" not in text and "name/" not in text


def test_sweep_runs_every_task(balgap, plugin_arguments, tmp_path):
    write_seed_images(tmp_path / "a" / "seeds")
    shutil.copytree(tmp_path / "a" / "seeds" / "tin", tmp_path / "b" / "seeds" / "jar")
    arguments = ["--detector", "fixed", "--preset", "smoke", *plugin_arguments]
    result = balgap.json("sweep", "--task", tmp_path / "a", "--task", tmp_path / "b", *arguments)
    assert len({run["run_id"] for run in result["runs"]}) == 2


def test_sweep_runs_every_value_of_a_repeated_method_flag(balgap, smoke_arguments):
    result = balgap.json("sweep", *smoke_arguments, "--bg", "none,blur", "--bg", "gray", "--dry-run")
    assert [run["stack"] for run in result["runs"]] == ["bg=none", "bg=blur", "bg=gray"]


@pytest.mark.parametrize(("command", "flag"), [("run", "--task"), ("gap", "--seeds"), ("leaderboard", "--task")])
def test_repeated_path_flag_is_an_error(balgap, command, flag):
    assert f"{flag} takes one value, and received a, b" in balgap.error(command, flag, "a", flag, "b")
