import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from balgap.workflows.run_config import get_local_config_path
from helpers import PLUGIN_FILES, get_computed_stages, open_mlflow_client, write_file
from tracking_helpers import CONSTANT_DETECTOR_ARGUMENTS, log_run


@pytest.fixture
def recorded_run(balgap, task, isolated_tracking_store, tmp_path, monkeypatch):
    """A run of `private/shop`, started in `private` with relative paths, with its output in `private/out`."""
    shutil.copytree(task, tmp_path / "private" / "shop")
    plugin_path = (PLUGIN_FILES / "constant_detector.py").copy_into(tmp_path / "private")
    arguments = [plugin_path if isinstance(value, Path) else value for value in CONSTANT_DETECTOR_ARGUMENTS]
    monkeypatch.chdir(tmp_path / "private")
    result = balgap.json("run", "--task", "shop", *arguments, "--set", "detector.constant.scores=[0.9]", "--out", "out")
    monkeypatch.chdir(tmp_path)
    return result


@pytest.mark.slow
def test_rerun_without_a_cache_gives_equal_scores(balgap, recorded_run, isolated_home):
    (isolated_home / "cache").unlink()
    (row,) = balgap.json("leaderboard")
    result = balgap.json("rerun", row["stack"])
    assert {"paste", "gaps", "score"} <= get_computed_stages(result)
    assert result["differences"] == []
    assert all(result[key] == recorded_run[key] for key in ("per_class", "h_fg", "options"))


@pytest.mark.slow
def test_rerun_names_a_changed_seed_image_and_library(balgap, recorded_run):
    image_path = Path("private/shop/seeds/tin/0.jpg")
    write_file(image_path, np.array(Image.open(image_path)) // 2)
    open_mlflow_client().set_tag(recorded_run["run_id"], "version.numpy", "1.0")
    assert balgap.json("rerun", "private/out")["differences"] == [
        "Changed in seeds: tin/0.jpg.",
        f"The version of numpy changed from 1.0 to {np.__version__}.",
    ]


def test_corrected_mask_adds_a_row_to_the_same_table(balgap, recorded_run):
    mask = np.array(Image.open("private/shop/seeds/tin/masks/0.png").convert("L"))
    mask[: len(mask) // 2] = 0
    write_file(Path("corrections/tin/0.png"), mask)
    result = balgap.json("rerun", recorded_run["run_id"][:8], "--masks", "corrections")
    rows = balgap.json("leaderboard")
    assert len(rows) == 2 and rows[0]["task_id"] == rows[1]["task_id"]
    assert all(row["details"].startswith("data.masks=") for row in rows)
    assert balgap.json("diff", "private/out", result["run_id"])["differences"] == ["Changed in masks: tin/0.jpg."]


def test_shared_config_repeats_the_run_and_has_no_directory_name(balgap, recorded_run, isolated_home):
    shared_paths = [*Path("private/out").glob("*.*"), *isolated_home.glob("artifacts/**/*.json")]
    assert any(path.name == "inputs.json" for path in shared_paths)
    assert [path for path in shared_paths if "private" in path.read_text()] == []
    assert "private" not in str(open_mlflow_client().get_run(recorded_run["run_id"]).data.to_dictionary())
    result = balgap.json("run", "--config", "private/out/run-config.toml")
    assert not get_computed_stages(result)


def test_run_without_a_local_config_is_restored_from_its_parameters(balgap, recorded_run):
    get_local_config_path(recorded_run["run_id"]).unlink()
    assert "--task DIR" in balgap.error("rerun", recorded_run["run_id"])
    arguments = ["--task", "private/shop", "--plugin", "private/constant_detector.py"]
    result = balgap.json("rerun", recorded_run["run_id"], *arguments)
    assert (result["options"], result["differences"]) == (recorded_run["options"], [])
    assert not get_computed_stages(result)


def test_diff_shows_changed_settings_and_ap_by_class(balgap, isolated_home, tmp_path):
    run_ids = []
    for bg, params, score in (
        ("none", {"train.steps": 3}, 40),
        ("gray", {"train.steps": 9, "bg.gray.strength": 1}, 55),
    ):
        result_path = write_file(tmp_path / bg / "result.json", json.dumps({"per_class": {"tin": {"map50": score}}}))
        run_ids.append(log_run(bg, params=params, artifacts=result_path.parent))
    assert balgap.json("diff", *run_ids)["settings"] == {"bg": ["none", "gray"], "train.steps": ["3", "9"]}
    assert ["tin", "40.00", "55.00", "+15.00"] in [line.split() for line in balgap("diff", *run_ids).splitlines()]
