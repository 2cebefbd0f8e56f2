"""CycleGAN (Zhu et al.). Domain 0 is the seed images and domain 1 the style images; generator i reads domain i."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from balgap import Cutout, Image
from balgap.nn import mixed_precision
from balgap_plugins.fg import gan
from balgap_plugins.fg.layers import (
    OutputLayer,
    ResidualBlock,
    create_convolution,
    create_downsampling_layers,
    create_instance_norm,
)

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.fg import CycleGanOptions

HISTORY_SIZE = 50


class ResnetGenerator(nn.Module):
    """Downsamples to stride 4, applies `options.blocks` residual blocks, and upsamples to an image."""

    def __init__(self, options: CycleGanOptions) -> None:
        super().__init__()
        layers = create_downsampling_layers(options.width, 3)
        layers += [ResidualBlock(4 * options.width) for _ in range(options.blocks)]
        for channels in (4 * options.width, 2 * options.width):
            if options.upsampling == "transposed":
                layers += [nn.ConvTranspose2d(channels, channels // 2, 3, stride=2, padding=1, output_padding=1)]
            else:
                layers += [nn.Upsample(scale_factor=2), create_convolution(channels, channels // 2, 3)]
            layers += [create_instance_norm(channels // 2), nn.ReLU()]
        self.body = nn.Sequential(*layers)
        self.to_image = OutputLayer(options)

    def forward(self, images: Tensor) -> Tensor:
        """Translate N x 3 x H x W images from -1 to 1 into images of the same shape and range."""
        return self.to_image(self.body(images), images)


class PatchDiscriminator(nn.Module):
    """The 70x70 PatchGAN. Its history of generated images is a buffer, so that it is checkpointed."""

    def __init__(self, options: CycleGanOptions) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3, options.width, 4, 2, 1), nn.LeakyReLU(0.2)]
        for depth, stride in enumerate((2, 2, 1), start=1):
            channels = options.width * 2**depth
            # Instance normalization removes exposure and colour, which are all that a residual generator changes.
            norm = nn.Identity() if options.residual else create_instance_norm(channels)
            layers += [nn.Conv2d(channels // 2, channels, 4, stride, 1), norm, nn.LeakyReLU(0.2)]
        self.body = nn.Sequential(*layers, nn.Conv2d(8 * options.width, 1, 4, 1, 1))
        self.history = nn.Buffer(torch.zeros(HISTORY_SIZE, 3, options.size, options.size))
        self.history_length = nn.Buffer(torch.zeros((), dtype=torch.long))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return one N x 1 x h x w map of patch scores, at stride 8, for N x 3 x H x W images."""
        return [self.body(images)]

    def sample_history(self, fakes: Tensor, rng: Generator) -> Tensor:
        """Store `fakes` and return a copy. Once the history is full, each is swapped with an old one half the time."""
        samples = fakes.detach().clone()
        for index, fake in enumerate(fakes.detach()):
            if self.history_length < HISTORY_SIZE:
                self.history[self.history_length] = fake
                self.history_length.add_(1)
            elif rng.random() < 0.5:
                history_index = int(rng.integers(HISTORY_SIZE))
                samples[index] = self.history[history_index]
                self.history[history_index] = fake
        return samples


class CycleGan(nn.Module):
    """Its state is `forth`, the generator from seed images to the style domain."""

    def __init__(self, options: CycleGanOptions) -> None:
        super().__init__()
        self.options = options
        self.forth = ResnetGenerator(options)

    def fit(self, seeds: Sequence[Cutout], style: Sequence[Image], ctx: Context) -> None:
        """Train both generators and discriminators. The learning rate decays linearly over the second half."""
        options = self.options
        seed_images = (cutout.image for cutout in seeds)
        domains = [gan.DomainDataset(images, options, ctx.device) for images in (seed_images, style)]
        torch.manual_seed(int(ctx.rng("weights").integers(2**62)))
        self.forth = ResnetGenerator(options)
        generators = nn.ModuleList([self.forth, ResnetGenerator(options)]).to(ctx.device)
        discriminators = [PatchDiscriminator(options) for _ in domains]
        discriminator_modules = nn.ModuleList(discriminators).to(ctx.device)
        generator_optimizer = gan.create_adam(generators, options.rate)
        discriminator_optimizer = gan.create_adam(discriminator_modules, options.rate)
        for step in ctx.steps(
            options.steps,
            generators=generators,
            discriminators=discriminator_modules,
            generator_optimizer=generator_optimizer,
            discriminator_optimizer=discriminator_optimizer,
        ):
            learning_rate = options.rate * min(1, 2 - 2 * step / options.steps)
            rng = ctx.rng(step)
            real = [domain.sample_batch(rng) for domain in domains]
            with mixed_precision(ctx.device):
                fake = [generators[1](real[1]), generators[0](real[0])]
                losses = _compute_generator_losses(generators, discriminators, real, fake)
            colour_loss = domains[0].compute_colour_loss(fake[0]) + domains[1].compute_colour_loss(fake[1])
            consistency_loss = options.cycle * (losses["cycle"] + losses["identity"] / 2)
            generator_loss = losses["adversarial"] + colour_loss + consistency_loss
            gan.step_optimizer(generator_optimizer, generator_loss, learning_rate)

            with mixed_precision(ctx.device):
                domain_losses = [
                    gan.compute_discriminator_loss(discriminator, real[i], discriminator.sample_history(fake[i], rng))
                    for i, discriminator in enumerate(discriminators)
                ]
            losses["discriminator"] = (domain_losses[0] + domain_losses[1]) / 2
            gan.step_optimizer(discriminator_optimizer, losses["discriminator"], learning_rate)
            ctx.record(step, **{name: loss.item() for name, loss in losses.items()})

    def apply(self, seed: Cutout, rng: Generator) -> Image:  # type: ignore[override]
        """Return the cutout's image translated to the style domain. The result does not depend on `rng`."""
        return gan.translate_image(seed.image, self.options, self.forth, next(self.parameters()).device)


def _compute_generator_losses(
    generators: nn.ModuleList, discriminators: Sequence[nn.Module], real: Sequence[Tensor], fake: Sequence[Tensor]
) -> dict[str, Tensor]:
    """Return the unweighted losses, each summed over both domains. `real[i]` and `fake[i]` are in domain i."""
    terms = {
        "adversarial": [gan.compute_lsgan_loss(discriminators[i](fake[i]), 1) for i in range(2)],
        "cycle": [functional.l1_loss(generators[i](fake[i]), real[1 - i]) for i in range(2)],
        "identity": [functional.l1_loss(generators[1 - i](real[i]), real[i]) for i in range(2)],
    }
    return {name: torch.stack(domain_terms).sum() for name, domain_terms in terms.items()}
