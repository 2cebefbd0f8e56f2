"""Properties of a run's stage graph."""

from dataclasses import replace

import numpy as np
import pytest

from balgap.config.request import Request
from balgap.workflows.session import Session
from helpers import create_noise_image, create_smoke_plan, execute_stage, run_python, write_file


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    """A seed directory with 60 classes."""
    directory = tmp_path_factory.mktemp("many") / "seeds"
    for index in range(60):
        pixels = np.dstack([create_noise_image(index, 24, 24), np.full((24, 24), 255, np.uint8)])
        write_file(directory / f"class-{index}" / "0.png", np.pad(pixels, [(2, 2), (2, 2), (0, 0)]))
    return directory


def test_mask_stage_key_depends_on_the_device(tmp_path):
    write_file(tmp_path / "box" / "0.png", create_noise_image())
    plan = create_smoke_plan(seeds=tmp_path, mask="sam2")
    assert plan.masks.key != replace(plan, device_signature="another float16").masks.key


def test_scene_count_grows_with_the_class_count(many_classes):
    assert create_smoke_plan(seeds=many_classes).stack.options["scenes.count"] == 60


def test_explicit_scene_count_is_kept_and_missing_classes_are_reported(many_classes):
    plan = create_smoke_plan(seeds=many_classes, fg="none", set={"scenes.count": 2})
    assert plan.stack.options["scenes.count"] == 2
    (note,) = execute_stage(plan.scenes).record.notes
    assert "of 60 classes appear in no scene" in note


def test_equal_requests_are_planned_once(task):
    session = Session()
    assert session.plan(Request(task=task, seed=1)) is session.plan(Request(task=task, seed=1))
    assert session.plan(Request(task=task, seed=2)).seed == 2


def test_importing_the_graph_does_not_import_torch():
    assert run_python("import sys, balgap.pipeline.graph; print('torch' in sys.modules)").strip() == "False"
