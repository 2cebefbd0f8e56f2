"""The trainable neck between a backbone and the detection heads."""

from torch import Tensor, nn


class Neck(nn.Module):
    """A 1x1 projection followed by two ConvNeXt-style residual blocks, the second one dilated."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.BatchNorm2d(in_channels, affine=False),
            nn.Dropout2d(0.2, inplace=True),
            nn.Conv2d(in_channels, channels, 1),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, channels, 5, padding=2 * dilation, dilation=dilation, groups=channels),
                nn.GroupNorm(1, channels),
                nn.Conv2d(channels, 2 * channels, 1),
                nn.GELU(),
                nn.Conv2d(2 * channels, channels, 1),
            )
            for dilation in (1, 2)
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature map after the projection, and the one after the last block."""
        projected = self.project(features)
        output = projected
        for block in self.blocks:
            output = output + block(output)
        return projected, output
