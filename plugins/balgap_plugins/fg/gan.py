"""What MUNIT and CycleGAN share in training and inference: data sampling, losses, updates and full-size output."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from balgap import Image, resize
from balgap_plugins.fg.layers import BLACK_LEVEL

if TYPE_CHECKING:
    from balgap_plugins.fg import GanOptions


class DomainDataset:
    """One domain's images, resized to squares slightly larger than `options.size`, and their colour statistics."""

    def __init__(self, images: Iterable[Image], options: GanOptions, device: str) -> None:
        self.options = options
        self.device = device
        load_size = options.size * 9 // 8
        self.pixels = torch.from_numpy(np.stack([resize(image, load_size, load_size) for image in images]))
        statistics = [_compute_colour_statistics(_normalize_pixels(chunk)) for chunk in self.pixels.split(64)]
        self.colour_statistics = torch.cat(statistics).to(device)

    def compute_colour_loss(self, images: Tensor) -> Tensor:
        """Return the weighted energy distance, up to a constant, from the colour statistics of `images` to these.

        A discriminator alone needs many thousands of steps to make a generator match them.
        """
        statistics = _compute_colour_statistics(images.float())
        within_distance = (statistics - statistics.roll(1, dims=0) + 1e-6).norm(dim=1).mean()
        between_distance = (statistics[:, None] - self.colour_statistics).norm(dim=2).mean()
        return self.options.colours * (2 * between_distance - within_distance)

    def sample_batch(self, rng: Generator) -> Tensor:
        """Return `options.batch` random crops as N x 3 x size x size, from -1 to 1, on the device."""
        size = self.options.size
        indices = rng.integers(len(self.pixels), size=self.options.batch)
        corners = rng.integers(self.pixels.shape[1] - size + 1, size=(len(indices), 2))
        crops = [self.pixels[index, y : y + size, x : x + size] for index, (y, x) in zip(indices, corners, strict=True)]
        return _normalize_pixels(torch.stack(crops).to(self.device))


def _compute_colour_statistics(images: Tensor) -> Tensor:
    """Return N x 6: each image's mean and standard deviation per channel."""
    return torch.cat([images.mean(dim=(2, 3)), images.std(dim=(2, 3))], dim=1)


def _normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert N x height x width x 3 uint8 to N x 3 x height x width from -1 to 1."""
    return pixels.permute(0, 3, 1, 2).float().contiguous() / 127.5 - 1


@torch.inference_mode()
def translate_image(
    image: Image, options: GanOptions, generator: Callable[[Tensor], Tensor], device: torch.device
) -> Image:
    """Run `generator` at `options.size`, and return the translation at the size of `image`.

    For a residual generator only the gain is upsampled, so the image keeps its full-resolution detail.
    """
    inputs = _normalize_pixels(torch.from_numpy(resize(image, options.size, options.size))[None].to(device))
    outputs = generator(inputs)
    if options.residual:
        # 2x2 pooling removes the checkerboard artifacts of the upsampling layers.
        gain = functional.avg_pool2d((outputs - BLACK_LEVEL) / (inputs - BLACK_LEVEL), 2)
        gain = functional.interpolate(gain, image.shape[:2], mode="bilinear")
        outputs = (_normalize_pixels(torch.tensor(image[None], device=device)) - BLACK_LEVEL) * gain + BLACK_LEVEL
    else:
        outputs = functional.interpolate(outputs, image.shape[:2], mode="bilinear", antialias=True)
    pixels = (outputs[0].permute(1, 2, 0) + 1) * 127.5
    return pixels.round().clamp(0, 255).byte().contiguous().cpu().numpy()


def compute_lsgan_loss(outputs: Sequence[Tensor], target: float) -> Tensor:
    """Return the mean squared error of a discriminator's `outputs` from `target`, summed over its scales."""
    return torch.stack([(output.float() - target).square().mean() for output in outputs]).sum()


def compute_discriminator_loss(discriminator: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Return the least-squares loss of `discriminator` on a batch of real and one of generated images."""
    return compute_lsgan_loss(discriminator(real), 1) + compute_lsgan_loss(discriminator(fake.detach()), 0)


def create_adam(module: nn.Module, learning_rate: float, weight_decay: float = 0) -> torch.optim.Adam:
    """Return Adam for the parameters of `module`, with the betas that both GANs' references use."""
    return torch.optim.Adam(module.parameters(), learning_rate, (0.5, 0.999), weight_decay=weight_decay, fused=True)


def step_optimizer(optimizer: torch.optim.Optimizer, loss: Tensor, learning_rate: float) -> None:
    """Take one step on `loss`, computing gradients only for the parameters of `optimizer`."""
    (group,) = optimizer.param_groups
    group["lr"] = learning_rate
    optimizer.zero_grad()
    loss.backward(inputs=group["params"])
    optimizer.step()
