"""Starting from a saved model whose classes differ from the task's."""

import pytest
import torch

from balgap import BalgapError
from balgap_plugins.detectors.rcnn.class_rows import remap_class_rows
from helpers import create_smoke_plan, write_file

NAME = "roi_head.bbox_head.0.fc_cls.bias"


def test_rows_follow_their_classes_and_a_new_class_keeps_its_initial_row():
    state = remap_class_rows({NAME: torch.tensor([10.0, 11, 99])}, {NAME: torch.zeros(4)}, [1, -1, 0])
    assert state[NAME].tolist() == [11, 0, 10, 99]


def test_index_beyond_the_checkpoint_classes_is_refused():
    with pytest.raises(BalgapError, match="from -1 to 1"):
        remap_class_rows({NAME: torch.zeros(3)}, {NAME: torch.zeros(2)}, [2])


def test_model_directory_as_checkpoint_matches_classes_by_name(task, tmp_path):
    plan = create_smoke_plan(task=task)
    classes = plan.task.classes
    metadata = plan.model_metadata.model_copy(update={"classes": [classes[2].upper(), "removed", classes[0]]})
    write_file(tmp_path / "model" / "model.json", metadata.model_dump_json())
    weights_path = write_file(tmp_path / "model" / "weights.safetensors", b"")
    options = create_smoke_plan(task=task, set={"detector.faster-rcnn.checkpoint": tmp_path}).stack.detector.options
    assert (options.checkpoint, options.checkpoint_classes) == (weights_path, (2, -1, 0, -1, -1))
