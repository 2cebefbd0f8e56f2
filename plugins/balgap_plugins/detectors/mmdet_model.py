"""A detector from an mmdet config. The config defines the model and its preprocessing; balgap trains it."""

import ast
import importlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from balgap import BalgapError, Batch, Detections, Image, Labels, Losses, scale, weights_file
from balgap_plugins.detectors.checkpoints import load_matching_tensors, read_checkpoint
from balgap_plugins.detectors.mmdet_compat import (
    MmdetModule,
    MMLogger,
    build_module,
    create_data_samples,
    reduce_losses,
)
from balgap_plugins.detectors.mmdet_config import adapt_config, get_pretrained_uri, read_config
from balgap_plugins.detectors.optimizers import build_optimizer

if TYPE_CHECKING:
    from torch.nn.modules.module import _IncompatibleKeys

    from balgap import Context
    from balgap_plugins.detectors import MmdetOptions

PINNED_BACKBONES = {"torchvision://resnet18": "resnet18", "torchvision://resnet50": "resnet50"}
"""The name of balgap's pinned ImageNet weights for each URI that a config may give."""


class Mmdet(nn.Module):
    """Wraps an mmdet model. The config's text is a buffer, so that a saved model needs no other file."""

    network: MmdetModule

    def __init__(self, options: MmdetOptions, class_count: int) -> None:
        super().__init__()
        self.options = options
        self.class_count = class_count

    def build_network(self, config_bytes: bytes) -> None:
        """Build `network` with random weights from the UTF-8 encoded result of `read_config`."""
        config = ast.literal_eval(config_bytes.decode())
        self.register_buffer("config", torch.tensor(list(config_bytes), dtype=torch.uint8))
        try:
            for module_name in config["imports"]:
                importlib.import_module(module_name)
            self.network = build_module(adapt_config(config["model"], self.class_count))
        except (ImportError, KeyError, TypeError, AssertionError, RuntimeError) as error:
            raise BalgapError(f"mmdet cannot build the model of {self.options.config.name}: {error}") from error

    def initialise(self, ctx: Context) -> None:
        """Build the network, and load the checkpoint or else the backbone's ImageNet weights."""
        config_text = read_config(self.options.config)
        self.build_network(config_text.encode())
        MMLogger.get_current_instance().setLevel("WARNING")  # at INFO it logs every tensor's name
        self.network.init_weights()
        backbone_uri = get_pretrained_uri(ast.literal_eval(config_text)["model"].get("backbone", {}))
        if self.options.checkpoint:
            self._load_checkpoint(self.options.checkpoint, ctx)
        elif backbone_uri in PINNED_BACKBONES:
            weights = load_file(weights_file(PINNED_BACKBONES[backbone_uri]))
            self.network.backbone.load_state_dict(weights, strict=False)
        elif backbone_uri:
            raise BalgapError(
                f"{self.options.config.name} initializes its backbone from {backbone_uri}, which balgap does not "
                "download. Set detector.mmdet.checkpoint to a checkpoint of this config."
            )

    def _load_checkpoint(self, path: Path, ctx: Context) -> None:
        """Load an mmdet checkpoint, or the weights of a saved model. Refuse one that leaves the backbone random."""
        state = {name.removeprefix("network."): tensor for name, tensor in read_checkpoint(path).items()}
        loaded_names = load_matching_tensors(self.network, state, path, ctx)
        sizes = {name: tensor.numel() for name, tensor in self.network.backbone.named_parameters("backbone")}
        loaded_fraction = sum(sizes[name] for name in loaded_names & sizes.keys()) / sum(sizes.values())
        if loaded_fraction < 0.5:
            raise BalgapError(
                f"detector.mmdet.checkpoint={path} matches {loaded_fraction:.0%} of the backbone weights of "
                f"{self.options.config.name}. Set detector.mmdet.config to the config that it was trained with."
            )

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Build the network from the stored config, and load its weights."""
        self.build_network(state_dict["config"].numpy().tobytes())
        return super().load_state_dict(state_dict, strict, assign)

    def optimizer(self, parameters: Iterable[nn.Parameter], steps: int) -> tuple[Optimizer, LRScheduler]:
        """Return the optimizer of `parameters`, and its learning rate schedule over `steps` steps."""
        return build_optimizer(self.options, parameters, steps)

    def losses(self, batch: Batch) -> tuple[Losses, None]:
        """Return the config's losses on a batch. No feature maps are exposed to aligners."""
        return reduce_losses(self._run_network(batch.images, batch.labels, "loss")), None

    def predict(self, image: Image) -> Detections:
        """Detect objects at the long side `options.side`, and return boxes in the pixels of `image`."""
        resized = scale(image, self.options.side / max(image.shape[:2]))
        pixels = torch.tensor(resized, device=self.get_buffer("config").device).permute(2, 0, 1)[None]
        (data_sample,) = self._run_network(pixels, [Labels()], "predict")
        instances = data_sample.pred_instances.cpu().numpy()
        scale_factors = np.divide(image.shape[1::-1], resized.shape[1::-1], dtype=np.float32)
        return Detections(instances.bboxes * np.tile(scale_factors, 2), instances.labels, instances.scores)

    def _run_network(self, images: Tensor, labels: Sequence[Labels], mode: Literal["loss", "predict"]) -> Any:
        """Preprocess N x 3 x height x width RGB images as the config says, and return mmdet's output for `mode`."""
        bgr_images = list(images.flip(1))
        data = {"inputs": bgr_images, "data_samples": create_data_samples(labels, images.shape[2:], images.device)}
        preprocessor = self.network.data_preprocessor.to(images.device)
        return self.network(**preprocessor(data, training=mode == "loss"), mode=mode)
