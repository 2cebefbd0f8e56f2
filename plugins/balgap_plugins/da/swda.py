"""Strong-weak distribution alignment (Saito et al.)."""

from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from balgap import Losses, Taps
from balgap.nn import mixed_precision, reverse_gradient

if TYPE_CHECKING:
    from balgap_plugins.da import SwdaOptions

HIDDEN_CHANNELS = 128


def compute_local_loss(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return the strong alignment loss: least squares at every position, on logits of the target domain."""
    return 0.5 * source_logits.sigmoid().square().mean() + 0.5 * (1 - target_logits.sigmoid()).square().mean()


def compute_global_loss(source_logits: Tensor, target_logits: Tensor, gamma: float) -> Tensor:
    """Return the weak alignment loss: a focal loss on N x 2 domain logits, which down-weights easy images."""
    domain_losses = []
    for domain, logits in enumerate((source_logits, target_logits)):
        log_probabilities = logits.log_softmax(dim=1)[:, domain]
        domain_losses.append(-((1 - log_probabilities.exp()) ** gamma * log_probabilities).mean())
    return torch.stack(domain_losses).mean()


class Swda(nn.Module):
    """A per-position domain discriminator on low-level features, and a per-image one on high-level features."""

    context_width = 2 * HIDDEN_CHANNELS

    def __init__(self, options: SwdaOptions, tap_channels: tuple[int, int]) -> None:
        super().__init__()
        self.options = options
        low_channels, high_channels = tap_channels
        self.local_body = nn.Sequential(
            nn.Conv2d(low_channels, 256, 1), nn.ReLU(), nn.Conv2d(256, HIDDEN_CHANNELS, 1), nn.ReLU()
        )
        self.local_head = nn.Conv2d(HIDDEN_CHANNELS, 1, 1)
        self.global_body = nn.Sequential()
        for in_channels, out_channels in pairwise((high_channels, 512, HIDDEN_CHANNELS, HIDDEN_CHANNELS)):
            convolution = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1, bias=False)
            self.global_body.extend([convolution, nn.BatchNorm2d(out_channels), nn.ReLU(), nn.Dropout(0.5)])
        self.global_head = nn.Linear(HIDDEN_CHANNELS, 2)

    def losses(self, source: Taps, target: Taps) -> Losses:
        """Return both discriminators' weighted losses. Their gradients reach the detector reversed."""
        # The domains share a batch: batch normalization of each alone would remove the difference between them.
        low = reverse_gradient(torch.cat([source.low, target.low]))
        high = reverse_gradient(torch.cat([source.high, target.high]))
        with mixed_precision(low.device):
            local_logits = self.local_head(self.local_body(low))
            global_logits = self.global_head(self.global_body(high).mean(dim=(2, 3)))
        batch_sizes = [len(source.low), len(target.low)]
        source_local, target_local = local_logits.float().split(batch_sizes)
        source_global, target_global = global_logits.float().split(batch_sizes)
        return {
            "swda_local": self.options.weight * compute_local_loss(source_local, target_local),
            "swda_global": self.options.weight * compute_global_loss(source_global, target_global, self.options.gamma),
        }

    def context(self, taps: Taps) -> Tensor:
        """Return N x `context_width`: each discriminator's mean hidden vector, computed from detached features."""
        # Running statistics, as at inference: those of a single-domain batch would remove the domain's signature.
        self.global_body.eval()
        with mixed_precision(taps.low.device):
            hidden_maps = self.local_body(taps.low.detach()), self.global_body(taps.high.detach())
        self.global_body.train(self.training)
        return torch.cat([hidden_map.mean(dim=(2, 3)) for hidden_map in hidden_maps], dim=1)
