"""Re-pasting, which narrows the foreground gap of Yun et al. with the target's own objects.

Objects that the post-processed model finds in the target images become cutouts, and those images become backgrounds.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from balgap import Cutout, Image, Labels, contact_sheet, draw_boxes, shrink, spread
from balgap_plugins.da import repaste_labels
from balgap_plugins.da.target_selection import estimate_class_presence, select_distinct_images

if TYPE_CHECKING:
    from balgap import Context, Detector, SampleSource, Trainable, Training
    from balgap_plugins.da import RepasteOptions

PREVIEW_IMAGE_COUNT = 12
PREVIEW_CUTOUT_COUNT = 96
PREVIEW_IMAGE_SIZE = 420
PREVIEW_CUTOUT_SIZE = 128
PREVIEW_BACKGROUND_VALUE = 40


@dataclass(frozen=True)
class LabelledTarget:
    """What one round takes from the target images."""

    labels_by_index: Mapping[int, Labels]
    cutouts: Sequence[Cutout]
    absent_class_names: Sequence[str]


@dataclass
class Repaste:
    options: RepasteOptions

    def refine(self, model: Trainable, training: Training, ctx: Context) -> None:
        """In each round, label the target images, paste new scenes from them, and train on all new scenes so far."""
        options = self.options
        indices = select_distinct_images(training.target, training.target_groups, options.images, ctx.rng("images"))
        sources: list[SampleSource] = []
        target = LabelledTarget({}, [], [])
        for round_index in range(options.rounds):
            target = self.label_target(model, training, indices, target.labels_by_index)
            source = training.create_scene_source(
                options.scenes, cutouts=target.cutouts, backgrounds=target.labels_by_index
            )
            sources.append(source)
            label_count = sum(len(labels.boxes) for labels in target.labels_by_index.values())
            ctx.record(round_index, pseudo_labels=label_count, cutouts=len(target.cutouts))
            _save_visualizations(f"repaste-{round_index + 1}", target, source, training, ctx)
            training.fit(model, options.steps, rate=options.rate, mix=options.mix, sources=sources)
        if target.absent_class_names:
            ctx.note(
                "repaste did not find these classes in the target images, so it pasted only their seed images: "
                f"{', '.join(target.absent_class_names)}."
            )

    def label_target(
        self, model: Detector, training: Training, indices: Sequence[int], earlier_labels: Mapping[int, Labels]
    ) -> LabelledTarget:
        """Label the target images at `indices`. An object or ignore region of `earlier_labels` is never background."""
        options = self.options
        images = training.target
        groups = training.target_groups
        candidates_per_image = training.detect_target(model, indices=indices, postprocess=True)
        frames = ((images[index], groups[index]) for index in indices)
        is_distinct_per_image = repaste_labels.find_distinct_objects(frames, candidates_per_image)
        distinct_per_image = [
            item[mask] for item, mask in zip(candidates_per_image, is_distinct_per_image, strict=True)
        ]
        presence = estimate_class_presence(distinct_per_image, len(training.class_names))
        is_present = presence >= options.presence
        ignore_thresholds = repaste_labels.compute_ignore_thresholds(presence, options.doubt)
        # The postprocessor drops the weakest candidates, among which are the objects of a class that the model misses.
        raw_per_image = [] if is_present.all() else training.detect_target(model, indices=indices)

        labels_by_index = {}
        cutouts_by_class = defaultdict(list)
        for position, (index, candidates) in enumerate(zip(indices, candidates_per_image, strict=True)):
            doubtful_boxes = [candidates.boxes[candidates.scores >= ignore_thresholds[candidates.classes]]]
            if raw_per_image:
                doubtful_boxes.append(repaste_labels.select_best_of_classes(raw_per_image[position], ~is_present).boxes)
            if index in earlier_labels:
                doubtful_boxes += [earlier_labels[index].boxes, earlier_labels[index].ignored]
            is_positive = repaste_labels.find_positives(candidates, is_present, options.threshold)
            labels = repaste_labels.create_labels(candidates[is_positive], np.concatenate(doubtful_boxes))
            labels_by_index[index] = labels

            distinct_positives = candidates[is_positive & is_distinct_per_image[position]]
            for cutout in repaste_labels.extract_cutouts(images[index], distinct_positives):
                cutouts_by_class[cutout.label].append(cutout)

        cutouts = [item for _, items in sorted(cutouts_by_class.items()) for item in spread(items, options.cutouts)]
        absent_class_names = [training.class_names[index] for index in np.flatnonzero(~is_present).tolist()]
        return LabelledTarget(labels_by_index, cutouts, absent_class_names)


def _save_visualizations(
    name: str, target: LabelledTarget, source: SampleSource, training: Training, ctx: Context
) -> None:
    """Save grids of the round's cutouts, of its labelled target images and of its first scenes."""
    class_names = training.class_names
    if target.cutouts:
        cutouts = spread(target.cutouts, PREVIEW_CUTOUT_COUNT)
        tiles = [np.where(item.mask[..., None], item.image, np.uint8(PREVIEW_BACKGROUND_VALUE)) for item in cutouts]
        captions = [class_names[cutout.label] for cutout in cutouts]
        ctx.picture(f"{name}-cutouts", contact_sheet(tiles, 12, PREVIEW_CUTOUT_SIZE, captions=captions))

    labelled_images = spread(list(target.labels_by_index.items()), PREVIEW_IMAGE_COUNT)
    tiles = [_draw_labels(training.target[index], labels, class_names) for index, labels in labelled_images]
    ctx.picture(f"{name}-labels", contact_sheet(tiles, 4, PREVIEW_IMAGE_SIZE))

    scenes = [source[index] for index in range(min(len(source), PREVIEW_IMAGE_COUNT))]
    tiles = [_draw_labels(scene.image, scene.labels, class_names) for scene in scenes]
    ctx.picture(f"{name}-scenes", contact_sheet(tiles, 4, PREVIEW_IMAGE_SIZE))


def _draw_labels(image: Image, labels: Labels, class_names: Sequence[str]) -> Image:
    """Return a reduced copy of `image` with its labels outlined and its ignore regions darkened."""
    preview = shrink(image, PREVIEW_IMAGE_SIZE)
    scale_factor = np.float32(preview.shape[1] / image.shape[1])
    darkened = preview.copy()
    for left, top, right, bottom in (labels.ignored * scale_factor).round().astype(int):
        darkened[top:bottom, left:right] = preview[top:bottom, left:right] // 2
    class_indices = labels.classes.tolist()
    captions = [class_names[index] for index in class_indices]
    return draw_boxes(darkened, labels.boxes * scale_factor, class_indices, captions)
