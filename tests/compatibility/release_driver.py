"""Creates stored data with the release, and reads it with whichever balgap is imported.

`python release_driver.py RELEASE_DIRECTORY WORKSPACE` runs under the release. It writes a task, a home and one `--out`
directory per entry of `RUNS` into WORKSPACE, and then saves what the `read_*` functions return. The tests call the same
functions under the current code.
"""

import html
import io
import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import balgap
from balgap.cli import main

PLUGIN_FILES = Path(__file__).parents[1] / "plugin_files"
GANS = ("munit", "cyclegan")
MODEL_NAME = "products@live"
MMDET_CONFIG = """
_base_ = "{base}"
model = dict(
    neck=dict(out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32, stacked_convs=1),
    test_cfg=dict(score_thr=0.0, max_per_img=10),
)
"""
# Without `residual`, a GAN's output depends on its weights alone.
GAN_OPTIONS = {gan: f"--set fg.{gan}.residual=false" for gan in GANS}
SHORT_TRAINING = "--set scenes.count=6 --set train.steps=3"
RUNS = {
    "faster-rcnn": f"{SHORT_TRAINING} --fg munit+cyclegan --bg gray --da swda --set da.swda.context=true "
    + " ".join(GAN_OPTIONS.values()),
    "faster-rcnn-resnet18": f"{SHORT_TRAINING} --set detector.faster-rcnn.backbone=resnet18",
    "mmdet": f"{SHORT_TRAINING} --detector mmdet",
    "lda": "--detector lda",
    "lda-gray": "--detector lda --bg gray",
    "match": "--detector match",
}
"""Arguments of `balgap run`, by run name."""
REPEATED_RUNS = ("lda", "lda-gray")
"""These have a second random seed, which gives the leaderboard standard deviations and a confidence interval."""


def run_cli(*arguments):
    """Run a balgap command in this process and return its standard output."""
    stdout = io.StringIO()
    with patch.object(sys, "argv", ["balgap", *map(str, arguments)]), redirect_stdout(stdout):
        try:
            main()
        except SystemExit as system_exit:
            assert not system_exit.code, f"balgap {arguments} exited with {system_exit.code}"
    return stdout.getvalue()


def get_task_arguments(workspace):
    return ["--task", workspace / "task", "--preset", "smoke", "--device", "cpu"]


def read_detections(reference, workspace):
    """Return one row of (left, top, right, bottom, score, class index) per detection on the first test image."""
    model = balgap.load(reference, device="cpu", trust=True)
    detections = model.predict(workspace / "task" / "test" / "0.jpg", threshold=0)
    rows = np.column_stack([detections.boxes, detections.scores, detections.classes])
    return {"classes": list(model.classes), "threshold": model.threshold, "rows": rows.tolist()}


def read_gan_outputs(gan, workspace, output_directory):
    """Return the stored GAN's translations of the seed images. At random seed 5, a new fit would give other ones."""
    weights_path = workspace / "faster-rcnn" / "diversifiers" / f"{gan}.safetensors"
    run_cli(
        *("generate", *get_task_arguments(workspace), "--seed", 5, "--images", 4, "--out", output_directory),
        *("--plugin", PLUGIN_FILES / "variant_paster.py", "--paste", "variants", "--fg", gan),
        *("--set", f"fg.{gan}.load={weights_path}", "--set", f"fg.{gan}.share=1", *GAN_OPTIONS[gan].split()),
    )
    return np.stack([Image.open(path) for path in sorted(output_directory.rglob("*.jpg"))])


def read_leaderboard():
    return json.loads(run_cli("leaderboard", "--baseline", "lda", "--json"))


def read_report(output_path):
    """Return the data of the HTML report: its text without markup, and its embedded images."""
    run_cli("report", "--baseline", "lda", "--out", output_path)
    page = output_path.read_text(encoding="utf-8")
    return {
        "text": html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)),
        "visualizations": re.findall(r"data:image/jpeg;base64,([^\"']+)", page),
        "chart_count": len(re.findall(r"data:image/(?!jpeg)|<svg", page)),
    }


def create_runs(workspace):
    """Write the task, execute `RUNS` and name one model. Return the run ids by run name."""
    # These are the release's module paths. They do not follow later renames.
    from balgap.synthetic.demo import write_demo

    from balgap_plugins.detectors import MmdetOptions

    write_demo(workspace / "task", {"backgrounds": 6, "style": 4, "target": 3, "test": 5}, 1)
    config_path = workspace / "retinanet.py"
    config_path.write_text(MMDET_CONFIG.format(base=MmdetOptions().config.as_posix()), encoding="utf-8")

    run_ids = {}
    for name, options in RUNS.items():
        arguments = ["run", *get_task_arguments(workspace), *options.split(), "--name", name]
        if name == "mmdet":
            arguments += ["--set", f"detector.mmdet.config={config_path}"]
        run_ids[name] = json.loads(run_cli(*arguments, "--out", workspace / name, "--json"))["run_id"]
        if name in REPEATED_RUNS:
            run_cli(*arguments, "--seed", 1)
    run_cli("models", "promote", run_ids["lda"], MODEL_NAME)
    return run_ids


def assert_modules_are_from(release_directory):
    for name, module in list(sys.modules.items()):
        if re.match(r"balgap(_plugins|_registry|_configs)?(\.|$)", name):
            assert Path(module.__file__).is_relative_to(release_directory), f"{name} is {module.__file__}"


def write_release_data(release_directory, workspace):
    assert_modules_are_from(release_directory)
    run_ids = create_runs(workspace)
    for gan in GANS:
        np.save(workspace / f"{gan}.npy", read_gan_outputs(gan, workspace, workspace / f"{gan}-scenes"))
    expected = {
        "run_ids": run_ids,
        "detections": {name: read_detections(workspace / name, workspace) for name in RUNS},
        "models": json.loads(run_cli("models", "list", "--json")),
        "leaderboard": read_leaderboard(),
        "report": read_report(workspace / "report.html"),
    }
    assert_modules_are_from(release_directory)
    (workspace / "expected.json").write_text(json.dumps(expected), encoding="utf-8")


if __name__ == "__main__":
    write_release_data(*map(Path, sys.argv[1:]))
