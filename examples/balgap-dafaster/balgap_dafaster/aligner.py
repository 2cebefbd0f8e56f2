"""Domain-adaptive Faster R-CNN (Chen et al.): a domain classifier for each position, and one for each RoI."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from balgap import Losses, Taps
from balgap.nn import reverse_gradient
from balgap_dafaster import DaFasterOptions

SOURCE_LABEL, TARGET_LABEL = 0, 1


class DaFaster(nn.Module):
    """Image-level and instance-level domain classifiers behind a gradient reversal layer."""

    def __init__(self, options: DaFasterOptions, tap_channels: tuple[int, int], roi_width: int) -> None:
        super().__init__()
        self.loss_weight = options.weight
        self.image_classifier = nn.Sequential(nn.Conv2d(tap_channels[1], 256, 1), nn.ReLU(), nn.Conv2d(256, 1, 1))
        self.roi_classifier = nn.Sequential(nn.Linear(roi_width, 256), nn.ReLU(), nn.Dropout(0.5), nn.Linear(256, 1))

    def losses(self, source: Taps, target: Taps) -> Losses:
        """Return the three weighted losses, each averaged over the source and the target batch."""
        source_losses = self._compute_domain_losses(source, SOURCE_LABEL)
        target_losses = self._compute_domain_losses(target, TARGET_LABEL)
        return {name: self.loss_weight * (source_losses[name] + target_losses[name]) / 2 for name in source_losses}

    def _compute_domain_losses(self, features: Taps, domain_label: int) -> Losses:
        assert features.rois, 'the platform refuses a detector that does not provide "rois"'
        image_logits = self.image_classifier(reverse_gradient(features.high.float()))
        roi_logits = self.roi_classifier(reverse_gradient(features.rois().float())).view(len(image_logits), -1)
        image_probabilities = image_logits.sigmoid().mean(dim=(2, 3))
        return {
            "da_image": cross_entropy(image_logits, torch.full_like(image_logits, domain_label)),
            "da_instance": cross_entropy(roi_logits, torch.full_like(roi_logits, domain_label)),
            "da_consistency": (image_probabilities - roi_logits.sigmoid()).square().mean(),
        }
