"""The stage that describes a model's detections on unlabelled target images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import box_iou
from balgap.imaging.io import read_image
from balgap.imaging.transforms import shrink
from balgap.imaging.visualization import contact_sheet, spread
from balgap.metrics.view_coverage import ViewDescriptor, classify_view, select_missing_views
from balgap.pipeline.stages.precision import SampledPrecision
from balgap.storage.artifacts import CutoutStore
from balgap.structures import Cutout, Detections, Image, get_image_size
from balgap.structures.drawing import draw_detections
from balgap.structures.summaries import ClassSummary

if TYPE_CHECKING:
    from balgap.datasets.task import ImageFile, ReviewedBox
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MAX_IMAGE_SIZE = 1024
PREVIEW_COUNT = 12
PREVIEW_IMAGE_SIZE = 480
MAX_VIEW_PREVIEW_COUNT = 48
VIEW_PREVIEW_SIZE = 200
MAX_REFERENCE_COUNT = 48
CONFUSION_IOU_THRESHOLD = 0.7
CONFUSION_SCORE_RATIO = 0.5
"""Another class on the same box counts as a confusion if it has at least this fraction of the detection's score."""


@dataclass(frozen=True, kw_only=True)
class SummarizeTarget(Stage[dict[str, ClassSummary]]):
    """Outputs a summary for each class name, and draws the detections on `files`."""

    files: Sequence[ImageFile]
    detections: Stage[list[Detections]]
    class_names: Sequence[str]
    cutouts: Stage[CutoutStore] | None
    answers: Sequence[ReviewedBox]
    default_threshold: float
    precision: Stage[SampledPrecision] | None
    """Its threshold replaces `default_threshold`."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Record each class's detection counts, confusions and missing views at the model's threshold."""
        threshold = inputs.read(self.precision)["threshold"] if self.precision else self.default_threshold
        all_detections = inputs.read(self.detections)
        confident_detections = [detections[detections.scores >= threshold] for detections in all_detections]
        self._draw_detections(confident_detections, ctx)
        missing_views = self._find_missing_views(confident_detections, inputs.read(self.cutouts), ctx)

        confusions = Counter((answer.predicted_label, answer.label) for answer in self.answers)
        for confident, detections in zip(confident_detections, all_detections, strict=True):
            confusions.update(_find_confusions(confident, detections))
        confused_names: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for (label, other_label), count in confusions.most_common():
            if other_label not in (label, -1):
                confused_names[label][self.class_names[other_label]] = count
        detection_counts = Counter(label for item in confident_detections for label in item.classes.tolist())
        image_counts = Counter(label for item in confident_detections for label in set(item.classes.tolist()))
        ctx.log.result = {
            name: ClassSummary(
                detections=detection_counts[label],
                images=image_counts[label],
                confused_with=confused_names[label],
                rejected=confusions[label, -1],
                missing_views=missing_views.get(label, {}),
            )
            for label, name in enumerate(self.class_names)
        }

    def read_output(self, directory: Path, record: StageRecord) -> dict[str, ClassSummary]:
        """Return the recorded summaries by class name."""
        return cast("dict[str, ClassSummary]", record.result)

    def _draw_detections(self, detections_per_image: Sequence[Detections], ctx: StageContext) -> None:
        tiles, captions = [], []
        for file, detections in spread(list(zip(self.files, detections_per_image, strict=True)), PREVIEW_COUNT):
            image = read_image(file.path, PREVIEW_IMAGE_SIZE)
            tiles.append(draw_detections(image, detections, self.class_names, image.shape[1] / file.width))
            captions.append(file.path.name)
        ctx.picture("target-detections", contact_sheet(tiles, 3, 420, captions=captions))

    def _find_missing_views(
        self, detections_per_image: Sequence[Detections], cutouts: CutoutStore | None, ctx: StageContext
    ) -> dict[int, dict[str, int]]:
        """Return the kinds of view that `cutouts` lack by class index, and draw the detections that have them."""
        if not cutouts:
            return {}
        references: dict[int, list[ViewDescriptor]] = {}
        kinds_by_class: defaultdict[int, list[list[str]]] = defaultdict(list)
        previews: list[tuple[int, list[str], str, Image]] = []
        for index in ctx.steps(len(self.files)):
            file = self.files[index]
            image = read_image(file.path, MAX_IMAGE_SIZE)
            detections = detections_per_image[index].rescale((file.width, file.height), get_image_size(image))
            for crop in _crop_detections(image, detections):
                if crop.label not in references:
                    indices = spread(np.flatnonzero(cutouts.class_indices == crop.label).tolist(), MAX_REFERENCE_COUNT)
                    references[crop.label] = [ViewDescriptor.from_cutout(cutouts[item]) for item in indices]
                view = ViewDescriptor.from_cutout(crop)
                kinds = classify_view(view, references[crop.label], has_mask=detections.masks is not None)
                kinds_by_class[crop.label].append(kinds)
                if kinds:
                    previews.append((crop.label, kinds, file.path.name, shrink(crop.image, VIEW_PREVIEW_SIZE).copy()))

        missing_views = {label: select_missing_views(kinds) for label, kinds in kinds_by_class.items()}
        tiles, captions = [], []
        for label, kinds, file_name, tile in sorted(previews, key=lambda preview: preview[0]):
            if reported_kinds := [kind for kind in kinds if kind in missing_views[label]]:
                tiles.append(tile)
                captions.append(f"{file_name}: {self.class_names[label]}, {reported_kinds[0]}")
        if tiles:
            tiles, captions = spread(tiles, MAX_VIEW_PREVIEW_COUNT), spread(captions, MAX_VIEW_PREVIEW_COUNT)
            ctx.picture("missing-views", contact_sheet(tiles, 6, VIEW_PREVIEW_SIZE, captions=captions))
        return missing_views


def _find_confusions(confident: Detections, detections: Detections) -> list[tuple[int, int]]:
    """Return (class, other class) for each of `confident`, and each other class that scores high on the same box."""
    is_rival = box_iou(confident.boxes, detections.boxes) >= CONFUSION_IOU_THRESHOLD
    is_rival &= detections.scores >= CONFUSION_SCORE_RATIO * confident.scores[:, None]
    return [
        (label, other_label)
        for label, row in zip(confident.classes.tolist(), is_rival, strict=True)
        for other_label in set(detections.classes[row].tolist()) - {label}
    ]


def _crop_detections(image: Image, detections: Detections) -> list[Cutout]:
    """Return the pixels of each detection that has any, with its mask or else with a mask of its whole box."""
    cutouts = []
    for index, label in enumerate(detections.classes.tolist()):
        if detections.masks is None:
            left, top, right, bottom = detections.boxes[index].round().astype(int).tolist()
            mask = np.ones((max(0, bottom - top), max(0, right - left)), bool)
        else:
            left, top, mask = detections.masks.get_crop(index)
        if mask.any():
            cutouts.append(Cutout(image[top : top + mask.shape[0], left : left + mask.shape[1]], mask, label))
    return cutouts
