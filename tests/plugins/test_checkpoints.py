"""Checkpoints and mmdet configs that users provide."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from balgap import BalgapError
from balgap_plugins.detectors import FasterRcnnOptions, MmdetOptions
from balgap_plugins.detectors.mmdet_model import Mmdet
from balgap_plugins.detectors.rcnn.detector import FasterRcnn
from helpers import create_stage_context, write_file


def initialise_faster_rcnn(checkpoint):
    model = FasterRcnn(FasterRcnnOptions(backbone="resnet18", width=8, hidden=8, checkpoint=checkpoint), 2)
    model.initialise(create_stage_context(checkpoint.parent))
    return model


class FileCreator:
    """Creates a file when an unrestricted unpickler loads it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_unpickler_loads_tensors_without_calling_pickled_functions(tmp_path):
    marker, checkpoint = tmp_path / "marker", tmp_path / "checkpoint.pth"
    state = {"rpn_head.rpn_conv.bias": torch.arange(8.0)}
    torch.save({"state_dict": state, "message_hub": [FileCreator(marker), np.arange(3)]}, checkpoint)
    assert initialise_faster_rcnn(checkpoint).rpn_head.rpn_conv.bias.tolist() == list(range(8))
    assert not marker.exists()

    torch.load(checkpoint, weights_only=False)["message_hub"][0].close()
    assert marker.exists()


@pytest.mark.parametrize("contents", [torch.nn.Linear(1, 1), [1, 2], b"", b"hello, not a checkpoint"])
def test_file_without_state_dict_is_refused_by_name(tmp_path, contents):
    checkpoint = tmp_path / "other.pth"
    if isinstance(contents, bytes):
        checkpoint.write_bytes(contents)
    else:
        torch.save(contents, checkpoint)
    with pytest.raises(BalgapError, match=r"other\.pth"):
        initialise_faster_rcnn(checkpoint)


def test_faster_rcnn_refuses_mmdet_checkpoint_with_remedy(tmp_path):
    state = {"backbone.conv1.weight": torch.zeros(64, 3, 7, 7), "rpn_head.rpn_conv.bias": torch.zeros(8)}
    torch.save({"state_dict": state}, tmp_path / "coco.pth")
    with pytest.raises(BalgapError, match="--detector mmdet"):
        initialise_faster_rcnn(tmp_path / "coco.pth")


def test_mmdet_refuses_checkpoint_of_another_backbone(tmp_path):
    save_file({"backbone.conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "other.safetensors")
    with pytest.raises(BalgapError, match="0% of the backbone"):
        Mmdet(MmdetOptions(checkpoint=tmp_path / "other.safetensors"), 2).initialise(create_stage_context(tmp_path))


def test_mmdet_fingerprint_follows_edits_to_inherited_config(tmp_path):
    write_file(tmp_path / "base.py", "model = dict(depth=18)")
    options = MmdetOptions(config=write_file(tmp_path / "config.py", "_base_ = 'base.py'"))
    assert "18" in options.fingerprint()
    write_file(tmp_path / "base.py", "model = dict(depth=50)")
    assert "50" in options.fingerprint()
