"""Adaptation by whitening (Sun and Saenko): the source's templates with the target's background statistics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from balgap import Boxes, Context, Image, Scene, Training
    from balgap_plugins.da import WhitenOptions
    from balgap_plugins.detectors.lda.detector import Lda
    from balgap_plugins.detectors.lda.statistics import BackgroundStatistics

CANDIDATE_REAL_WEIGHTS = (0, 0.2, 0.4, 0.6, 0.8, 1)
"""The weights of the real positives from which cross-validation chooses."""


@dataclass(frozen=True)
class _TemplatePositives:
    template: Tensor
    """A view into the model's whitened templates, channels x rows x columns."""
    positives: Tensor
    """The whitened real positives of the template's class, warped to its shape and flattened."""


@dataclass
class Whitening:
    options: WhitenOptions

    @torch.no_grad()
    def refine(self, model: Lda, training: Training, ctx: Context) -> None:
        """Recompute the filters of `model` under the target's statistics, with real positives if there are any."""
        target_statistics = model.estimate_statistics(training.target, ctx)
        statistics = target_statistics
        if self.options.statistics:
            statistics = model.estimate_statistics(self.options.statistics, ctx)
        source_distance = statistics.compute_distance(model.source_statistics)
        target_distance = statistics.compute_distance(target_statistics)
        ctx.record(0, statistics_from_source=source_distance, statistics_from_target=target_distance)
        ctx.note(
            f"The whitening statistics are {source_distance:.2f} from the source's "
            f"and {target_distance:.2f} from the target's."
        )
        if training.real:
            self._add_real_positives(model, training.real, statistics, ctx)
        model.update_filters(statistics, ctx)

    def _add_real_positives(
        self, model: Lda, real: Sequence[Scene], statistics: BackgroundStatistics, ctx: Context
    ) -> None:
        """Interpolate each template toward the mean of its class's real positives, by a cross-validated weight."""
        samples = self._sample_positives(real, ctx)
        pairs_by_class: dict[int, list[_TemplatePositives]] = {label: [] for label in samples}
        for shape, template_indices in model.group_templates_by_shape():
            whitening = statistics.compute_covariance_power(shape, -0.5)
            template_classes = template_indices // model.options.templates
            for label in samples.keys() & set(template_classes.tolist()):
                windows = [model.features.extract_windows(image, box, [shape])[0] for image, box in samples[label]]
                positives = (torch.stack(windows) - statistics.mean[:, None, None]).flatten(1) @ whitening
                for index in template_indices[template_classes == label].tolist():
                    template = model.whitened[index, :, : shape[0], : shape[1]]
                    pairs_by_class[label].append(_TemplatePositives(template, positives))

        class_pairs = [pairs for pairs in pairs_by_class.values() if pairs]
        scores = {
            weight: sum(_score_leave_one_out(pairs, weight) for pairs in class_pairs)
            for weight in CANDIDATE_REAL_WEIGHTS
        }
        real_weight = max(scores, key=scores.__getitem__)
        for pairs in class_pairs:
            for pair in pairs:
                adapted = _interpolate_template(pair.template, pair.positives, real_weight)
                pair.template.copy_(adapted.view(pair.template.shape))
        ctx.record(0, real_weight=real_weight)
        ctx.note(f"Cross-validation gave the real positives a weight of {real_weight}.")

    def _sample_positives(self, real: Sequence[Scene], ctx: Context) -> dict[int, list[tuple[Image, Boxes]]]:
        """Return at most `options.positives` random objects per class, each as its image and its 1 x 4 box."""
        samples: defaultdict[int, list[tuple[Image, Boxes]]] = defaultdict(list)
        for scene_index in ctx.rng("positives").permutation(len(real)).tolist():
            scene = real[scene_index]
            for box_index, label in enumerate(scene.labels.classes.tolist()):
                if len(samples[label]) < self.options.positives:
                    samples[label].append((scene.image, scene.labels.boxes[[box_index]]))
        return samples


def _interpolate_template(template: Tensor, positives: Tensor, real_weight: float) -> Tensor:
    """Return the unit vector that mixes the directions of `template` and of the mean of `positives`."""
    source_direction = functional.normalize(template.flatten().cpu(), dim=0)
    real_direction = functional.normalize(positives.sum(dim=0), dim=0)
    return functional.normalize((1 - real_weight) * source_direction + real_weight * real_direction, dim=0)


def _score_leave_one_out(pairs: Sequence[_TemplatePositives], real_weight: float) -> float:
    """Sum, over one class's positives, the highest response of the templates adapted without that positive."""
    positive_count = len(pairs[0].positives)
    best_responses = []
    for held_out in range(positive_count):
        is_training = torch.arange(positive_count) != held_out
        responses = [
            _interpolate_template(pair.template, pair.positives[is_training], real_weight) @ pair.positives[held_out]
            for pair in pairs
        ]
        best_responses.append(max(map(float, responses)))
    return sum(best_responses)
