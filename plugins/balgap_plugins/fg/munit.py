"""MUNIT with the Laplacian loss (Yun et al., section IV B). Domain 0 is the seed images, domain 1 the style images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from balgap import Cutout, Image, weights_file
from balgap.nn import mixed_precision, normalise
from balgap_plugins.fg import gan
from balgap_plugins.fg.munit_networks import STYLE_DIM, AutoEncoder, MultiScaleDiscriminator

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.fg import MunitOptions

LEARNING_RATE_HALVING_STEPS = 100_000
WEIGHT_DECAY = 1e-4


def compute_laplacian_loss(images: Tensor, translations: Tensor) -> Tensor:
    """Return the MSE between the Laplacians after 4x4 pooling, which penalizes changed edges but not lighting."""
    pooled = functional.avg_pool2d(translations - images, 4).sum(dim=1)
    neighbours = pooled[:, :-2, 1:-1] + pooled[:, 2:, 1:-1] + pooled[:, 1:-1, :-2] + pooled[:, 1:-1, 2:]
    return (4 * pooled[:, 1:-1, 1:-1] - neighbours).square().mean()


class Munit(nn.Module):
    """Its state is `coders`, one autoencoder per domain."""

    def __init__(self, options: MunitOptions) -> None:
        super().__init__()
        self.options = options
        self.coders = self._create_autoencoders()

    def _create_autoencoders(self) -> nn.ModuleList:
        return nn.ModuleList(AutoEncoder(self.options) for _ in range(2))

    def _get_autoencoder(self, domain: int) -> AutoEncoder:
        return cast(AutoEncoder, self.coders[domain])

    def fit(self, seeds: Sequence[Cutout], style: Sequence[Image], ctx: Context) -> None:
        """Train both autoencoders and discriminators, alternating one step of each."""
        options = self.options
        seed_images = (cutout.image for cutout in seeds)
        domains = [gan.DomainDataset(images, options, ctx.device) for images in (seed_images, style)]
        torch.manual_seed(int(ctx.rng("weights").integers(2**62)))
        self.coders = self._create_autoencoders().to(ctx.device)
        discriminators = nn.ModuleList(MultiScaleDiscriminator(options) for _ in domains).to(ctx.device)
        vgg = _load_perceptual_network().to(ctx.device) if options.perceptual else None
        generator_optimizer = gan.create_adam(self.coders, options.rate, WEIGHT_DECAY)
        discriminator_optimizer = gan.create_adam(discriminators, options.rate, WEIGHT_DECAY)
        for step in ctx.steps(
            options.steps,
            generators=self.coders,
            discriminators=discriminators,
            generator_optimizer=generator_optimizer,
            discriminator_optimizer=discriminator_optimizer,
        ):
            learning_rate = options.rate * 0.5 ** (step // LEARNING_RATE_HALVING_STEPS)
            rng = ctx.rng(step)
            real_seed, real_style = (domain.sample_batch(rng) for domain in domains)
            with mixed_precision(ctx.device):
                forward_losses, fake_style = self._compute_generator_losses(0, real_seed, discriminators[1], vgg)
                reverse_losses, fake_seed = self._compute_generator_losses(1, real_style, discriminators[0], vgg)
            losses = {name: forward_losses[name] + reverse_losses[name] for name in forward_losses}
            if options.colours:
                style_colour_loss = domains[1].compute_colour_loss(fake_style)
                losses["colours"] = style_colour_loss + domains[0].compute_colour_loss(fake_seed)
            gan.step_optimizer(generator_optimizer, torch.stack(list(losses.values())).sum(), learning_rate)

            with mixed_precision(ctx.device):
                seed_loss = gan.compute_discriminator_loss(discriminators[0], real_seed, fake_seed)
                style_loss = gan.compute_discriminator_loss(discriminators[1], real_style, fake_style)
            losses["discriminator"] = seed_loss + style_loss
            gan.step_optimizer(discriminator_optimizer, losses["discriminator"], learning_rate)
            ctx.record(step, **{name: loss.item() for name, loss in losses.items()})

    def _compute_generator_losses(
        self, source_domain: int, images: Tensor, discriminator: nn.Module, vgg: nn.Module | None
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Translate `images` out of `source_domain` in random styles. Return the weighted losses and translations."""
        options = self.options
        source, target = self._get_autoencoder(source_domain), self._get_autoencoder(1 - source_domain)
        content, style = source.content(images), source.style(images)
        random_style = torch.randn(len(images), STYLE_DIM, device=images.device)
        translations = target.decode(content, random_style, images)
        recovered_content = target.content(translations)

        losses = {"adversarial": gan.compute_lsgan_loss(discriminator(translations), 1)}
        reconstructions = source.decode(content, style, images)
        losses["reconstruction"] = options.reconstruction * functional.l1_loss(reconstructions, images)
        cycle_reconstructions = source.decode(recovered_content, style, translations)
        losses["cycle"] = options.reconstruction * functional.l1_loss(cycle_reconstructions, images)
        losses["style"] = functional.l1_loss(target.style(translations).float(), random_style)
        losses["content"] = functional.l1_loss(recovered_content.float(), content.float())
        losses["laplacian"] = options.laplacian * compute_laplacian_loss(images, translations)
        if vgg is not None:
            losses["perceptual"] = options.perceptual * _compute_perceptual_loss(vgg, images, translations)
        return losses, translations

    def apply(self, seed: Cutout, rng: Generator) -> Image:  # type: ignore[override]
        """Return the cutout's image translated to the style domain, with a style code drawn from `rng`."""
        device = next(self.parameters()).device
        style = torch.tensor(rng.standard_normal((1, STYLE_DIM)), dtype=torch.float32, device=device)
        source, target = self._get_autoencoder(0), self._get_autoencoder(1)

        def generate_images(images: Tensor) -> Tensor:
            return target.decode(source.content(images), style, images)

        return gan.translate_image(seed.image, self.options, generate_images, device)


def _compute_perceptual_loss(vgg: nn.Module, images: Tensor, translations: Tensor) -> Tensor:
    """Return the MSE between the instance-normalized VGG features of two batches with values from -1 to 1."""
    features = [vgg(normalise((batch + 1) * 127.5)).float() for batch in (images, translations)]
    first, second = (functional.group_norm(feature_map, feature_map.shape[1]) for feature_map in features)
    return functional.mse_loss(first, second)


def _load_perceptual_network() -> nn.Module:
    """Return frozen VGG-16 up to relu5_3, without pool4, as in MUNIT's reference implementation."""
    import timm
    from safetensors.torch import load_file

    vgg = timm.create_model("vgg16")
    vgg.load_state_dict(load_file(weights_file("vgg16")))
    return (vgg.features[:23] + vgg.features[24:30]).requires_grad_(False).eval()
