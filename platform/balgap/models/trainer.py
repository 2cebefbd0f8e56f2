"""The training loop, which every detector and adapter shares."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import torch

from balgap.models.data_loader import BatchLoader, Mixture, Schedule, TrainingSource, schedule_batches
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.contracts import AlignableDetector, Aligner, Context, Detector, Trainable, TrainingHook
    from balgap.models.model_spec import ModelSpec
    from balgap.structures import Batch, Losses

MAX_GRADIENT_NORM = 5.0
VALIDATION_COUNT = 8
"""How often a training loop scores the validation images."""

type Validator = Callable[[Detector], Mapping[str, float]]
"""Returns a detector's scores on the validation images, and leaves the detector unchanged."""


@dataclass(frozen=True)
class TargetViews:
    """Unlabelled crops of the target images. The same index is the same crop in both sources."""

    weak: TrainingSource
    strong: TrainingSource | None = None


@dataclass
class LoadedStep[D: Trainable]:
    """Implements `balgap.TrainingStep`."""

    index: int
    model: D
    source: Batch
    _view_loaders: Mapping[str, BatchLoader]

    @cached_property
    def weak(self) -> Batch:
        return self._load_views("weak")

    @cached_property
    def strong(self) -> Batch:
        return self._load_views("strong")

    def _load_views(self, name: str) -> Batch:
        if name not in self._view_loaders:
            raise BalgapError(f'A hook reads `step.{name}`, so the `needs` of its adapter must list "target".')
        return self._view_loaders[name].load_batch(self.index)


@dataclass(frozen=True)
class Trainer:
    """Trains detectors of one architecture inside one stage."""

    model_spec: ModelSpec
    ctx: Context
    batch_size: int
    validator: Validator | None = None

    def fit[D: Trainable](
        self,
        detector: D,
        mixture: Mixture,
        step_count: int,
        *,
        learning_rate_scale: float = 1,
        loop_index: int = 0,
        first_step: int = 0,
        aligners: Sequence[Aligner] = (),
        hooks: Sequence[TrainingHook[D]] = (),
        target: TargetViews | None = None,
    ) -> None:
        """Train `detector` and `aligners` in place for `step_count` steps, and leave them in evaluation mode.

        `loop_index` distinguishes the calls of one stage, and `first_step` is where this call's curves begin.
        `target` has the unlabelled images for the aligners and the hooks.
        """
        ctx = self.ctx
        modules = torch.nn.ModuleList(cast("list[torch.nn.Module]", [detector, *aligners])).to(ctx.device).train()
        parameters = [parameter for parameter in modules.parameters() if parameter.requires_grad]
        optimizer, scheduler = detector.optimizer(parameters, step_count)
        hook_states = {f"hook_{index}": hook for index, hook in enumerate(hooks)}
        validation_interval = math.ceil(step_count / VALIDATION_COUNT)

        encoder = self.model_spec.get_encoder(detector)
        schedules = self._schedule_batches(mixture, target, step_count, loop_index)
        loaders = {name: BatchLoader(schedule, encoder, ctx.device) for name, schedule in schedules.items()}
        with ExitStack() as cleanup:
            for loader in loaders.values():
                cleanup.callback(loader.close)
            for index in ctx.steps(step_count, modules=modules, optimizer=optimizer, schedule=scheduler, **hook_states):
                step = LoadedStep(index, detector, loaders["source"].load_batch(index), loaders)
                losses = _compute_losses(step, aligners, hooks)
                total_loss = torch.stack(list(losses.values())).sum()
                loss_values = {name: loss.item() for name, loss in losses.items()}
                ctx.record(first_step + index, **{"loss": total_loss.item()} | loss_values)

                optimizer.zero_grad()
                total_loss.backward()
                # torch has no foreach kernels for MPS.
                torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=ctx.device != "mps")
                _step_optimizer(optimizer, learning_rate_scale)
                scheduler.step()
                for hook in hooks:
                    hook.after_step(step)

                remaining_step_count = step_count - 1 - index
                if self.validator and remaining_step_count % validation_interval == 0:
                    ctx.record(first_step + index, **self.validator(detector))
        modules.eval()

    def _schedule_batches(
        self, mixture: Mixture, target: TargetViews | None, step_count: int, loop_index: int
    ) -> dict[str, Schedule]:
        """Return the schedule of "source", and those of "weak" and "strong" where `target` has these views."""
        schedules = {"source": schedule_batches(mixture, step_count, self.batch_size, self.ctx, loop_index)}
        if target:
            schedules["weak"] = schedule_batches([(target.weak, 1)], step_count, self.batch_size, self.ctx, loop_index)
        if target and target.strong:
            schedules["strong"] = [[(target.strong, index) for _, index in samples] for samples in schedules["weak"]]
        return schedules


def _compute_losses[D: Trainable](
    step: LoadedStep[D], aligners: Sequence[Aligner], hooks: Sequence[TrainingHook[D]]
) -> Losses:
    """Return the detector's losses on the source batch, with those of the aligners and the hooks."""
    losses, source_taps = step.model.losses(step.source)
    if aligners:
        assert source_taps is not None, 'a detector that provides "taps" must return them from `losses`'
        target_taps = cast("AlignableDetector", step.model).taps(step.weak)
        for aligner in aligners:
            losses |= aligner.losses(source_taps, target_taps)
    for hook in hooks:
        hook_losses = hook.compute_losses(step)
        duplicate_names = sorted(losses.keys() & hook_losses.keys())
        if duplicate_names:
            raise BalgapError(
                f"{type(hook).__name__}.compute_losses returned {duplicate_names[0]!r}, which is already the name of "
                "another loss. Rename it."
            )
        losses |= hook_losses
    return losses


def _step_optimizer(optimizer: torch.optim.Optimizer, learning_rate_scale: float) -> None:
    """Take one step at a scaled learning rate, and restore the rate so that any scheduler still controls it."""
    scheduled_rates = [group["lr"] for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["lr"] = group["lr"] * learning_rate_scale
    optimizer.step()
    for group, learning_rate in zip(optimizer.param_groups, scheduled_rates, strict=True):
        group["lr"] = learning_rate
