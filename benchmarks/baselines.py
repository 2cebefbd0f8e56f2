"""The reference implementations against which balgap is timed."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from balgap import Image
from balgap.metrics.patch_sampling import Patches
from balgap.workflows.export_onnx import OPSET_VERSION
from balgap_plugins.detectors import MmdetOptions
from balgap_plugins.detectors.mmdet_config import read_config
from balgap_plugins.detectors.mmdet_model import Mmdet

EPOCH_COUNT = 12
RF_DETR_IMAGE_SIZE = 384

type Split = list[tuple[Tensor, Tensor]]
"""Normalised patches and their domain labels, for each of the two domains."""


def build_stock_mmdet_predictor(class_count: int) -> Callable[[Image], object]:
    """Return `predict` of mmdet's ResNet-50 FPN Faster R-CNN at a short side of 800, with random weights."""
    options = MmdetOptions.model_validate({"config": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "side": 1066})
    model = Mmdet(options, class_count)
    config_tensor = torch.tensor(list(read_config(options.config).encode()), dtype=torch.uint8)
    model.load_state_dict({"config": config_tensor}, strict=False)
    return torch.inference_mode()(model.eval().predict)


class RfDetrNano(nn.Module):
    """transformers' RF-DETR at the published size of Nano, 30.5 million parameters, with random weights."""

    def __init__(self) -> None:
        from transformers import RfDetrConfig, RfDetrDinov2Config, RfDetrForObjectDetection

        super().__init__()
        backbone_config = RfDetrDinov2Config(
            hidden_size=384,
            num_attention_heads=6,
            image_size=RF_DETR_IMAGE_SIZE,
            patch_size=16,
            num_windows=2,
            out_indices=[3, 6, 9, 12],
        )
        config = RfDetrConfig(backbone_config=backbone_config, decoder_layers=2, num_labels=91)
        self.network = RfDetrForObjectDetection(config)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(pixel_values=pixels)
        return output.logits, output.pred_boxes


def build_rf_detr_runners() -> dict[str, Callable[[], object]]:
    """Return, by runtime, a forward pass of RF-DETR-Nano. Resizing and decoding are left out, in its favour."""
    model = RfDetrNano().eval()
    pixels = torch.rand(1, 3, RF_DETR_IMAGE_SIZE, RF_DETR_IMAGE_SIZE)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            model, (pixels,), input_names=["pixels"], opset_version=OPSET_VERSION, verbose=False
        )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    return {
        "torch": partial(torch.inference_mode()(model), pixels),
        "onnxruntime": partial(session.run, None, {"pixels": pixels.numpy()}),
    }


def split_patches(source: Patches, target: Patches, rng: np.random.Generator) -> list[Split]:
    """Return the training, validation and test splits, with 70%, 10% and 20% of each domain's groups."""
    std, mean = torch.std_mean(torch.tensor(np.concatenate([source.pixels, target.pixels])).float())
    splits: list[Split] = [[], [], []]
    for domain_label, domain in enumerate((source, target)):
        groups = rng.permutation(np.unique(domain.groups))
        boundaries = [len(groups) * 7 // 10, len(groups) * 8 // 10]
        for split, split_groups in zip(splits, np.split(groups, boundaries), strict=True):
            pixels = torch.tensor(domain.pixels[np.isin(domain.groups, split_groups)]).permute(0, 3, 1, 2).contiguous()
            split.append(((pixels.float() - mean) / std, torch.full((len(pixels),), domain_label)))
    return splits


@torch.no_grad()
def sum_error_rates(classifier: nn.Module, split: Split) -> float:
    """Return the sum of the classifier's error rates on the two domains."""
    return sum((classifier(pixels).argmax(1) != labels).float().mean().item() for pixels, labels in split)


def compute_reference_h_divergence(source: Patches, target: Patches, random_seed: int) -> float:
    """Return the paper's H-divergence from a plain torch loop: as many updates as balgap, at twice its batch size."""
    torch.manual_seed(random_seed)
    train_split, validation_split, test_split = split_patches(source, target, np.random.default_rng(random_seed))
    classifier = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 2)),
    )
    optimizer = torch.optim.Adam(classifier.parameters(), 2e-3)
    loader = DataLoader(TensorDataset(*map(torch.cat, zip(*train_split, strict=True))), 128, shuffle=True)

    epoch_errors = []
    for _ in range(EPOCH_COUNT):
        for pixels, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier(pixels), labels).backward()
            optimizer.step()
        epoch_errors.append((sum_error_rates(classifier, validation_split), sum_error_rates(classifier, test_split)))
    _, test_error = min(epoch_errors)
    return 2 * (1 - test_error)
