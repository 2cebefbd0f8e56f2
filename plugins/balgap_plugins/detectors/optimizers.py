"""The optimizers and learning rate schedules of the trainable detectors."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.optim import SGD, Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR

from balgap_plugins.detectors.muon import Muon

if TYPE_CHECKING:
    from balgap_plugins.detectors import OptimizerOptions

BACKBONE_LEARNING_RATE_FACTOR = 0.15
"""AdamW's learning rate for a pretrained backbone, relative to that of new layers."""
TRANSFORMER_LEARNING_RATE_FACTOR = 0.01
"""The same for the trainable blocks of DINOv2."""
MIN_MUON_DIMENSION = 64
"""Weights with fewer rows or columns, such as output layers and depthwise kernels, are updated by AdamW."""
MIN_CYCLE_STEPS = 20


def build_optimizer(
    options: OptimizerOptions,
    parameters: Iterable[nn.Parameter],
    steps: int,
    backbone_parameters: Iterable[nn.Parameter] = (),
    backbone_factor: float = BACKBONE_LEARNING_RATE_FACTOR,
) -> tuple[Optimizer, LRScheduler]:
    """Return the optimizer of `parameters`, and its learning rate schedule over `steps` steps.

    Except under SGD, those that are also in `backbone_parameters` use AdamW at `backbone_factor` times the rate.
    """
    if options.optimizer == "sgd":
        sgd = SGD(parameters, options.rate, momentum=0.9, weight_decay=5e-4)
        return sgd, StepLR(sgd, step_size=max(1, math.ceil(steps / 2)), gamma=0.1)

    pretrained = set(backbone_parameters)
    muon_group, adamw_group, backbone_group = [], [], []
    for parameter in parameters:
        is_matrix = parameter.ndim > 1 and min(parameter.flatten(1).shape) >= MIN_MUON_DIMENSION
        if parameter in pretrained:
            backbone_group.append(parameter)
        elif is_matrix and options.optimizer == "muon":
            muon_group.append(parameter)
        else:
            adamw_group.append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": muon_group, "orthogonal": True},
        {"params": adamw_group},
        {"params": backbone_group},
    ]
    optimizer = Muon(
        groups,
        options.rate,
        weight_decay=0.05,
        fused=True,
    )
    peak_learning_rates = [options.rate, options.rate, backbone_factor * options.rate]
    cycle_steps = max(steps, MIN_CYCLE_STEPS)
    return optimizer, OneCycleLR(optimizer, peak_learning_rates, cycle_steps, pct_start=0.15, cycle_momentum=False)
