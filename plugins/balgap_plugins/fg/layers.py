"""The layers that MUNIT and CycleGAN share."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from balgap_plugins.fg import GanOptions

BLACK_LEVEL = -1.05
"""The zero of multiplicative gains. It lies just below the darkest pixel, -1, so that a gain can brighten that too."""


def create_convolution(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    """Return a convolution with reflection padding, whose output size is its input size divided by `stride`."""
    padding = (kernel_size - stride + 1) // 2
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, padding_mode="reflect")


def create_instance_norm(channels: int) -> nn.Module:
    """Return instance normalization without parameters."""
    return nn.GroupNorm(channels, channels, affine=False)


def create_downsampling_layers(width: int, kernel_size: int) -> list[nn.Module]:
    """Return the layers that map RGB to `4 * width` channels at stride 4."""
    convolutions = [
        create_convolution(3, width, 7),
        create_convolution(width, 2 * width, kernel_size, stride=2),
        create_convolution(2 * width, 4 * width, kernel_size, stride=2),
    ]
    layers: list[nn.Module] = []
    for convolution in convolutions:
        layers += [convolution, create_instance_norm(convolution.out_channels), nn.ReLU()]
    return layers


class ResidualBlock(nn.Sequential):
    """Two instance-normalized 3x3 convolutions with a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            create_convolution(channels, channels, 3),
            create_instance_norm(channels),
            nn.ReLU(),
            create_convolution(channels, channels, 3),
            create_instance_norm(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map N x C x H x W features to the same shape."""
        return features + super().forward(features)


class OutputLayer(nn.Module):
    """A generator's last layer. With `options.residual` it predicts a gain per pixel, initially near 1."""

    def __init__(self, options: GanOptions) -> None:
        super().__init__()
        self.is_residual = options.residual
        self.layer = create_convolution(options.width, 3, 7)
        if self.is_residual:
            nn.init.normal_(self.layer.weight, std=1e-3)
            nn.init.zeros_(self.layer.get_parameter("bias"))

    def forward(self, features: Tensor, input_images: Tensor, global_log_gain: Tensor | float = 0) -> Tensor:
        """Return RGB images from -1 to 1. A residual layer also multiplies them by `exp(global_log_gain)`."""
        output = self.layer(features).float()
        if not self.is_residual:
            return torch.tanh(output)
        # The per-channel term is bounded tightly, since another colour may mean another class.
        # So is the per-pixel term, which would appear as blotches.
        shading = output.mean(dim=1, keepdim=True)
        exposure = shading.mean(dim=(2, 3), keepdim=True)
        log_gain = torch.tanh(exposure) + 0.3 * torch.tanh(shading) + 0.1 * torch.tanh(output)
        return (input_images - BLACK_LEVEL) * (log_gain + global_log_gain).exp() + BLACK_LEVEL
