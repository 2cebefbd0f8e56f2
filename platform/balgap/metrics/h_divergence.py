"""The H-divergence of Yun et al., section III: how well a small CNN classifies two domains' patches."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn

from balgap.metrics.patch_sampling import Patches

if TYPE_CHECKING:
    from balgap.engine.context import StageContext

BATCH_SIZE = 64
EVALUATION_BATCH_SIZE = 512
LEARNING_RATE = 2e-3
MIN_GROUP_COUNT = 5
MAX_EMBEDDING_COUNT = 250
STATISTICS_PATCH_COUNT = 1000


@dataclass(frozen=True)
class Divergence:
    """A measured H-divergence."""

    value: float
    """From 0, for indistinguishable domains, to 2."""
    embeddings: NDArray[np.float16]
    """2 x N x 84: the last hidden layer for held-out patches of the source and the target."""


def compute_h_divergence(source: Patches, target: Patches, epochs: int, ctx: StageContext) -> Divergence | None:
    """Train a domain classifier, and return its H-divergence on held-out patches at the best validation epoch.

    Returns None if a domain has fewer than MIN_GROUP_COUNT groups to split.
    """
    if min(len(np.unique(domain.groups)) for domain in (source, target)) < MIN_GROUP_COUNT:
        return None
    rng = ctx.rng("divergence")
    splits = [_split_by_group(domain, rng, ctx.device) for domain in (source, target)]
    train, validation, test = zip(*splits, strict=True)
    ctx.seed_torch("divergence")
    classifier = _build_classifier(torch.cat([patches[:STATISTICS_PATCH_COUNT] for patches in train]))
    classifier = classifier.to(ctx.device).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(classifier.parameters(), LEARNING_RATE, fused=True)
    # Each batch is half source and half target, however many patches each has.
    domain_labels = torch.arange(2, device=ctx.device).repeat_interleave(BATCH_SIZE // 2)
    steps_per_epoch = max(1, sum(map(len, train)) // BATCH_SIZE)
    embedding_count = min(MAX_EMBEDDING_COUNT, *map(len, test))

    best_validation_value = -np.inf
    result = None
    for _ in ctx.steps(epochs):
        for _ in range(steps_per_epoch):
            batch = torch.cat([patches[rng.integers(len(patches), size=BATCH_SIZE // 2)] for patches in train])
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier(batch), domain_labels).backward()
            optimizer.step()
        with torch.inference_mode():
            validation_value = _evaluate_divergence(classifier, validation)
            if validation_value > best_validation_value:
                best_validation_value = validation_value
                embeddings = torch.stack([classifier[:-1](patches[:embedding_count]) for patches in test])
                result = Divergence(max(0, _evaluate_divergence(classifier, test)), embeddings.half().cpu().numpy())
    return result


class _Standardisation(nn.Module):
    """Converts NHWC patches to NCHW, standardised by the statistics of a sample of patches.

    With fixed statistics, the classifier barely learns from dark images.
    """

    def __init__(self, patches: Tensor) -> None:
        super().__init__()
        std, mean = torch.std_mean(patches.float())
        self.mean = mean.item()
        self.std = max(std.item(), 1)

    def forward(self, patches: Tensor) -> Tensor:
        """Map N x H x W x 3 patches to standardised float N x 3 x H x W."""
        return patches.permute(0, 3, 1, 2).float().sub_(self.mean).div_(self.std)


def _build_classifier(patches: Tensor) -> nn.Sequential:
    """Build a LeNet with two outputs, whose input is standardised by the statistics of `patches`."""
    # ReLU after pooling equals ReLU before it, on a quarter of the values.
    return nn.Sequential(
        _Standardisation(patches),
        *(nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 2)),
    )


def _split_by_group(patches: Patches, rng: Generator, device: str) -> list[Tensor]:
    """Split the patches into training, validation and test sets with 70, 10 and 20% of the groups."""
    groups = rng.permutation(np.unique(patches.groups))
    test_count = max(1, round(0.2 * len(groups)))
    validation_count = max(1, round(0.1 * len(groups)))
    test, validation, train = np.split(groups, [test_count, test_count + validation_count])
    splits = (patches.pixels[np.isin(patches.groups, split_groups)] for split_groups in (train, validation, test))
    return [torch.from_numpy(pixels).to(device) for pixels in splits]


def _evaluate_divergence(classifier: nn.Module, domains: tuple[Tensor, ...]) -> float:
    """Return 2 * (1 - source error rate - target error rate) on the patches of the two `domains`."""
    error_rates = []
    for domain_label, patches in enumerate(domains):
        predictions = torch.cat([classifier(batch).argmax(1) for batch in patches.split(EVALUATION_BATCH_SIZE)])
        error_rates.append((predictions != domain_label).float().mean().item())
    return 2 * (1 - sum(error_rates))
