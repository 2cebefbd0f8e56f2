import hashlib
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from balgap.config.request import Request
from balgap.datasets.annotations import list_class_names, match_labels, read_labels
from balgap.engine.cache import StageRecord
from balgap.engine.context import StageContext
from balgap.storage.artifacts import CutoutStore
from balgap.workflows.session import Session
from balgap_registry.plugin_registry import PluginRegistry

ROOT = Path(__file__).parents[1]
PLUGIN_FILES = ROOT / "tests" / "plugin_files"
SHARED_DATA_DIRECTORY = ROOT.parent / "shared" / "data"
BALGAP_COMMAND = [sys.executable, "-c", "from balgap.cli import main; main()"]
requires_shared_data = pytest.mark.skipif(
    not SHARED_DATA_DIRECTORY.is_dir(), reason="needs the real exports in ../shared/data"
)


def write_file(path, content):
    """Write an array as an image, a dict or list as JSON, or text or bytes as they are. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    elif isinstance(content, dict | list):
        path.write_text(json.dumps(content), encoding="utf-8")
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def create_noise_image(seed=0, width=100, height=80):
    """Return an RGB image of uniform noise."""
    return np.random.default_rng(seed).integers(60, 200, (height, width, 3), np.uint8)


def create_rectangle_mask(left=20, top=10, right=70, bottom=60, width=100, height=80):
    """Return a boolean mask that is true inside a box."""
    mask = np.zeros((height, width), bool)
    mask[top:bottom, left:right] = True
    return mask


def format_set_arguments(*assignments):
    """Return the command-line arguments that apply each KEY=VALUE with --set."""
    return [argument for assignment in assignments for argument in ("--set", assignment)]


def create_stage_context(directory, seed=0):
    return StageContext(directory, StageRecord(name="test"), seed=seed)


def create_smoke_plan(**flags):
    """Return the plan for these flags, by default at the smoke preset."""
    return Session().plan(Request.from_mapping({"preset": "smoke"} | flags))


def execute_stage(stage):
    """Execute a stage on the CPU, and return its result."""
    return Session().execute([stage], "cpu")[stage.key]


def compute_cutouts(seeds, **flags):
    return CutoutStore(execute_stage(create_smoke_plan(seeds=seeds, **flags).cutouts).directory)


def read_boxes(directory):
    """Return each image's validated boxes as (class name, left, top, right, bottom), by file stem."""
    labelled = read_labels(directory, PluginRegistry.discover())
    names = list_class_names(labelled)
    return {
        sample.image_file.path.stem: [(names[box.label], *np.round(box.xyxy, 2).tolist()) for box in sample.annotations]
        for sample in match_labels(labelled, directory, names, {}).samples
    }


def get_computed_stages(result):
    """Return the names of the stages that a run did not read from the cache."""
    return {stage["name"] for stage in result["stages"] if not stage["cached"]}


def hash_weights(output_directory):
    """Return the SHA-256 of the model weights in a run's `--out` directory."""
    return hashlib.sha256((output_directory / "model" / "weights.safetensors").read_bytes()).hexdigest()


def open_mlflow_client():
    """Return MLflow's own client for the store in the current BALGAP_HOME."""
    from mlflow import MlflowClient

    uri = f"sqlite:///{os.environ['BALGAP_HOME']}/mlflow.db"
    return MlflowClient(uri, uri)


def search_mlflow_runs():
    client = open_mlflow_client()
    return client.search_runs([client.get_experiment_by_name("balgap").experiment_id])


def run_python(code, *arguments, **options):
    """Run Python code in a subprocess that must succeed, and return its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def compute_pycocotools_map(annotations, detections):
    """Return AP50 and AP in percent, computed by pycocotools from two COCO files."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    ground_truth = COCO(annotations)
    ground_truth.dataset.setdefault("info", {})
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(str(detections)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[1], 100 * evaluation.stats[0]


def install_plugin_package(package, site, monkeypatch):
    """Make the plugin package in directory `package` discoverable for one test, with its metadata in `site`."""
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    dist_info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    write_file(dist_info / "METADATA", f"Name: {project['name']}\nVersion: {project['version']}")
    entry_points = "".join(f"\n{name} = {module}" for name, module in project["entry-points"]["balgap"].items())
    write_file(dist_info / "entry_points.txt", "[balgap]" + entry_points)
    monkeypatch.syspath_prepend(site)
    monkeypatch.syspath_prepend(package)
    # Another test may have imported a package of the same name from another directory.
    for module_name in list(sys.modules):
        if module_name.partition(".")[0] in project["entry-points"]["balgap"].values():
            del sys.modules[module_name]
