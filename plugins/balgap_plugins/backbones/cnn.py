"""Trainable ImageNet backbones: VGG-16, ResNet-18 and ResNet-50."""

import timm
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from balgap import weights_file
from balgap.nn import normalise

OUTPUT_STRIDE = 16
OUTPUT_CHANNELS = {"vgg16": (256, 512), "resnet18": (64, 256), "resnet50": (256, 1024)}
"""Channels of the low-level and the high-level feature map."""


class CnnBackbone(nn.Module):
    """Outputs the two feature maps that Saito et al. align: conv3_2 and conv5_3, or layer1 and layer3.

    The layers before conv3_1 or layer1 are frozen, as is batch normalization.
    """

    def __init__(self, architecture: str) -> None:
        super().__init__()
        self.architecture = architecture
        self.early, self.late = self._split_network(self._create_network())
        self.channels = OUTPUT_CHANNELS[architecture]
        frozen_layer_count = 10 if architecture == "vgg16" else 4
        self.early[:frozen_layer_count].requires_grad_(False)

    def _create_network(self) -> nn.Module:
        """Create timm's classification network, with random weights."""
        if self.architecture == "vgg16":
            return timm.create_model(self.architecture, mlp_ratio=0.001)  # its large classifier is unused
        return timm.create_model(self.architecture, norm_layer=lambda channels, **_: FrozenBatchNorm2d(channels))

    def _split_network(self, network: nn.Module) -> tuple[nn.Sequential, nn.Sequential]:
        """Return the layers up to the low-level feature map, and those from there to the high-level one."""
        children = dict(network.named_children())
        if self.architecture == "vgg16":
            layers = list(children["features"].children())
            return nn.Sequential(*layers[:14]), nn.Sequential(*layers[14:30])
        early_layers = [children[name] for name in ("conv1", "bn1", "act1", "maxpool", "layer1")]
        return nn.Sequential(*early_layers), nn.Sequential(children["layer2"], children["layer3"])

    def load_pretrained_weights(self) -> dict[str, Tensor]:
        """Load the ImageNet weights. Return all of them under timm's names, the classifier's included."""
        weights = load_file(weights_file(self.architecture))
        network = self._create_network()
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        matching = {name: tensor for name, tensor in weights.items() if shapes.get(name) == tensor.shape}
        network.load_state_dict(matching, strict=False)
        early, late = self._split_network(network)
        self.early.load_state_dict(early.state_dict())
        self.late.load_state_dict(late.state_dict())
        return weights

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the low-level and high-level feature maps of N x 3 x height x width RGB images from 0 to 255."""
        low = self.early(normalise(images))
        return low, self.late(low)
