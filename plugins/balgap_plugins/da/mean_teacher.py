"""A mean teacher with soft targets, after ALDI++ (Kay et al.).

A moving average of the detector scores regions of weak target views, and the detector learns to give the same
outputs on strong views.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from balgap import Losses, RegionScorer, RegionScores
from balgap_plugins.da.target_selection import estimate_class_presence, select_distinct_images

if TYPE_CHECKING:
    from balgap import Context, Training, TrainingStep
    from balgap_plugins.da import MeanTeacherOptions

MIN_REGRESSION_PROBABILITY = 0.8
"""The teacher's probability of a present class, from which a region's box deltas are distilled too."""
DISTILLED_ANCHOR_COUNT = 256
"""Per image, those that the teacher scores highest."""


@dataclass
class MeanTeacher:
    options: MeanTeacherOptions

    def refine(self, model: RegionScorer, training: Training, ctx: Context) -> None:
        """Train `model` against its moving average, and give it the average's weights."""
        options = self.options
        indices = select_distinct_images(training.target, training.target_groups, options.images, ctx.rng("images"))
        detections_per_image = training.detect_target(model, indices=indices)
        presence = estimate_class_presence(detections_per_image, len(training.class_names))
        is_present = (presence >= options.presence).tolist()
        absent_names = [name for name, flag in zip(training.class_names, is_present, strict=True) if not flag]

        hook = TeacherHook(model, is_present, options).to(ctx.device)
        for _ in range(options.rounds):
            training.fit(model, options.steps, rate=options.rate, hooks=[hook])
        model.load_state_dict(hook.teacher.state_dict())
        if absent_names:
            ctx.note(
                "meanteacher did not find these classes in the target images, so it trained them on the source "
                f"images alone: {', '.join(absent_names)}."
            )


class TeacherHook(nn.Module):
    """The `TrainingHook` that holds the teacher. As a module, it has the teacher's weights as its state."""

    def __init__(self, student: RegionScorer, is_present: Sequence[bool], options: MeanTeacherOptions) -> None:
        super().__init__()
        self.options = options
        self.teacher = deepcopy(student).eval()
        self.is_present = nn.Buffer(torch.tensor(is_present))

    def compute_losses(self, step: TrainingStep[RegionScorer]) -> Losses:
        """Return the student's distillation losses on the step's target views."""
        with torch.no_grad():
            teacher_scores = self.teacher.score_regions(step.weak)
        student_scores = step.model.score_regions(step.strong, teacher_scores.regions)
        losses = compute_distillation_losses(student_scores, teacher_scores, self.is_present)
        return {name: self.options.weight * loss for name, loss in losses.items()}

    def after_step(self, step: TrainingStep[RegionScorer]) -> None:
        """Move the teacher towards the student."""
        update_moving_average(cast("nn.Module", self.teacher), cast("nn.Module", step.model), self.options.decay)


@torch.no_grad()
def update_moving_average(average: nn.Module, module: nn.Module, decay: float) -> None:
    """Update the trainable parameters and the buffers of `average`. `AveragedModel` would include frozen ones."""
    for average_parameter, parameter in zip(average.parameters(), module.parameters(), strict=True):
        if parameter.requires_grad:
            average_parameter.lerp_(parameter, 1 - decay)
    for average_buffer, buffer in zip(average.buffers(), module.buffers(), strict=True):
        if buffer.is_floating_point():
            average_buffer.lerp_(buffer, 1 - decay)
        else:
            average_buffer.copy_(buffer)


def compute_distillation_losses(student: RegionScores, teacher: RegionScores, is_present: Tensor) -> Losses:
    """Return the divergences of the student's class, box and objectness outputs from the teacher's.

    `is_present` has one flag per class. No loss tells the other classes apart from the background.
    """
    teacher_log_probabilities = merge_absent_classes(teacher.class_logits, is_present)
    student_log_probabilities = merge_absent_classes(student.class_logits, is_present)
    class_loss = functional.kl_div(
        student_log_probabilities, teacher_log_probabilities, reduction="batchmean", log_target=True
    )
    is_object = 1 - teacher_log_probabilities[:, -1].exp() >= MIN_REGRESSION_PROBABILITY
    box_loss = ((student.box_deltas - teacher.box_deltas).abs().sum(dim=1) * is_object).mean()

    anchor_count = min(DISTILLED_ANCHOR_COUNT, teacher.objectness_logits.shape[1])
    teacher_logits, anchor_indices = teacher.objectness_logits.topk(anchor_count, dim=1)
    student_logits = student.objectness_logits.gather(1, anchor_indices)
    objectness_loss = functional.binary_cross_entropy_with_logits(student_logits, teacher_logits.sigmoid())
    return {"distil_class": class_loss, "distil_box": box_loss, "distil_objectness": objectness_loss}


def merge_absent_classes(class_logits: Tensor, is_present: Tensor) -> Tensor:
    """Return log probabilities of the present classes, and in the last column of the background or any other class.

    So a target image neither suppresses a class that the teacher misses, nor confirms its false positives.
    """
    log_probabilities = class_logits.log_softmax(dim=1)
    is_separate = functional.pad(is_present, (0, 1))
    merged = log_probabilities[:, ~is_separate].logsumexp(dim=1, keepdim=True)
    return torch.cat([log_probabilities[:, is_separate], merged], dim=1)
