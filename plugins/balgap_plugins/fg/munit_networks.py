"""MUNIT's networks (Huang et al.), for one domain."""

from itertools import pairwise
from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.nn import functional

from balgap_plugins.fg.layers import (
    BLACK_LEVEL,
    OutputLayer,
    ResidualBlock,
    create_convolution,
    create_downsampling_layers,
)

if TYPE_CHECKING:
    from balgap_plugins.fg import MunitOptions

STYLE_DIM = 8
EXPOSURE_NORMALIZATION = 0.25
"""The fraction of the input's log exposure that a residual decoder removes."""
MAX_DISCRIMINATOR_SCALES = 3


class AutoEncoder(nn.Module):
    """The `content` and `style` encoders, and a decoder whose AdaIN parameters come from the style code."""

    def __init__(self, options: MunitOptions) -> None:
        super().__init__()
        width = options.width
        content_channels = 4 * width
        self.content = nn.Sequential(*create_downsampling_layers(width, 4))
        self.content.extend(ResidualBlock(content_channels) for _ in range(options.blocks))

        self.style = nn.Sequential(create_convolution(3, width, 7), nn.ReLU())
        for in_channels, out_channels in pairwise((width, 2 * width, *[content_channels] * 3)):
            self.style.extend([create_convolution(in_channels, out_channels, 4, stride=2), nn.ReLU()])
        self.style.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(content_channels, STYLE_DIM)])

        self.adain = nn.Sequential(
            nn.Linear(STYLE_DIM, content_channels),
            nn.ReLU(),
            nn.Linear(content_channels, content_channels),
            nn.ReLU(),
            nn.Linear(content_channels, 4 * options.blocks * content_channels),
        )
        self.blocks = nn.ModuleList(
            create_convolution(content_channels, content_channels, 3) for _ in range(2 * options.blocks)
        )
        self.up = nn.Sequential()
        for channels in (content_channels, 2 * width):
            convolution = create_convolution(channels, channels // 2, 5)
            self.up.extend([nn.Upsample(scale_factor=2), convolution, nn.GroupNorm(1, channels // 2), nn.ReLU()])
        for layer in (*self.style, *self.adain):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.to_image = OutputLayer(options)
        self.light = nn.Linear(STYLE_DIM, 4)

    def decode(self, content: Tensor, style: Tensor, input_images: Tensor) -> Tensor:
        """Return images with the `content` code, which was encoded from `input_images`, in the `style` code."""
        adain_parameters = self.adain(style).view(len(style), len(self.blocks), 2, -1, 1, 1)
        features = shortcut = content
        for index, convolution in enumerate(self.blocks):
            scale, bias = adain_parameters[:, index].unbind(1)
            features = functional.group_norm(convolution(features), features.shape[1]) * (1 + scale) + bias
            ends_block = index % 2 == 1
            if ends_block:
                features = shortcut = shortcut + features
            else:
                features = features.relu()
        return self.to_image(self.up(features), input_images, self._compute_log_gain(style, input_images))

    def _compute_log_gain(self, style: Tensor, input_images: Tensor) -> Tensor:
        """Return a residual decoder's exposure and white balance, as N x 3 x 1 x 1 log gains.

        Part of the input's exposure is removed. Otherwise the identity would reconstruct it without the style code,
        and all styles would give the same image.
        """
        exposure, white_balance = self.light(style).float()[..., None, None].split([1, 3], dim=1)
        input_exposure = (input_images - BLACK_LEVEL).mean(dim=(1, 2, 3), keepdim=True).log()
        return 0.5 * exposure + 0.1 * white_balance - EXPOSURE_NORMALIZATION * input_exposure


class MultiScaleDiscriminator(nn.ModuleList):
    """One patch discriminator per octave. A scale whose output would be smaller than 2x2 is omitted."""

    def __init__(self, options: MunitOptions) -> None:
        super().__init__()
        layer_count = 4 if options.size >= 128 else 3
        channels = [3, *(options.width * 2**depth for depth in range(layer_count))]
        for scale in range(MAX_DISCRIMINATOR_SCALES):
            if options.size >> (scale + layer_count) < 2:
                break
            network = nn.Sequential()
            for in_channels, out_channels in pairwise(channels):
                network.extend([create_convolution(in_channels, out_channels, 4, stride=2), nn.LeakyReLU(0.2)])
            network.append(nn.Conv2d(channels[-1], 1, 1))
            self.append(network)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return each scale's N x 1 x rows x columns scores."""
        outputs = []
        for network in self:
            outputs.append(network(images))
            images = functional.avg_pool2d(images, 3, 2, 1, count_include_pad=False)
        return outputs
