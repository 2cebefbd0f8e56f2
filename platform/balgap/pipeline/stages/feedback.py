"""The stages that turn a user's answers into labels and cutouts."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import box_iou, mask_box
from balgap.imaging.io import read_image
from balgap.imaging.transforms import resize
from balgap.models.predictor import MAX_INPUT_SIZE
from balgap.pipeline.box_segmentation import BoxSegmenter
from balgap.pipeline.feedback_labels import DUPLICATE_IOU_THRESHOLD, ImageFeedback, combine_feedback
from balgap.pipeline.stages.cutouts import draw_cutout_grid, store_cutout
from balgap.storage.artifacts import CutoutRow, CutoutStore, write_index
from balgap.structures import Boxes, Cutout, Detections, Image, Labels, Mask, as_boxes, get_image_size
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from collections.abc import Callable

    from balgap.datasets.task import ImageFile, ReviewedBox
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

LABELS_FILE = "labels.json"
MIN_MASK_BOX_IOU = 0.5
"""A mask whose bounding box has a lower IoU with its answer's box shows something else, and gives no cutout."""
MIN_CUTOUT_SIZE = 8
BORDER_MARGIN = 2
"""An object within this many pixels of the image's border is truncated. It is a label, but gives no cutout."""


class CutoutKind(StrEnum):
    """Where a cutout of a target image comes from."""

    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    PSEUDO_LABELLED = "pseudo-labelled"


@dataclass(frozen=True)
class FeedbackSamples:
    """The output of `ExtractFeedbackSamples`."""

    labels: list[Labels]
    """For each image, in the pixels that it has when it is read at `MAX_INPUT_SIZE`."""
    cutouts: dict[CutoutKind, CutoutStore]


@dataclass(frozen=True, kw_only=True)
class ExtractFeedbackSamples(Stage[FeedbackSamples]):
    """Labels `files` by `answers` and by a model's `detections`, and cuts out the objects and the negatives."""

    answers: Sequence[ReviewedBox]
    files: Sequence[ImageFile]
    """Distinct target images, which include those of `answers`."""
    detections: Stage[list[Detections]]
    score_threshold: float
    class_names: Sequence[str]
    mask_predictor: ConfiguredPlugin | None
    """Segments the answers that have no mask and that match no detection with one. None extracts no cutouts."""
    max_cutout_size: int
    usage: str
    """What the run does with the cutouts, as a sentence for its notes."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the labels of each image at its decoded size, and a cutout store for each `CutoutKind`."""
        detections_per_image = inputs.read(self.detections)
        answers_per_image = [[answer for answer in self.answers if answer.image_file == file] for file in self.files]
        feedback = combine_feedback(
            answers_per_image, detections_per_image, len(self.class_names), self.score_threshold
        )
        get_segmenter = cache(partial(BoxSegmenter, self.mask_predictor)) if self.mask_predictor else None
        rows: dict[CutoutKind, list[CutoutRow]] = {kind: [] for kind in CutoutKind}
        for kind in CutoutKind:
            (output_directory / kind).mkdir(exist_ok=True)

        label_rows = []
        for index in ctx.steps(len(self.files)):
            file, labels = self.files[index], feedback[index].labels
            image = read_image(file.path, MAX_INPUT_SIZE)
            scale = image.shape[1] / file.width
            label_rows.append(
                [(labels.boxes * scale).tolist(), labels.classes.tolist(), (labels.ignored * scale).tolist()]
            )
            if get_segmenter is None:
                continue
            for kind, cutout in _iterate_cutouts(
                image, file, feedback[index], detections_per_image[index], get_segmenter, ctx
            ):
                row = store_cutout(output_directory / kind, len(rows[kind]), cutout, self.max_cutout_size)
                class_name = self.class_names[cutout.label] if cutout.label >= 0 else "rejected"
                rows[kind].append(row | {"caption": f"{file.path.name}: {class_name}"})

        (output_directory / LABELS_FILE).write_text(json.dumps(label_rows), encoding="utf-8")
        for kind, kind_rows in rows.items():
            write_index(output_directory / kind, kind_rows)
            if kind_rows and kind is not CutoutKind.PSEUDO_LABELLED:
                ctx.picture(f"feedback-{kind}", draw_cutout_grid(CutoutStore(output_directory / kind)))
        ctx.note(
            f"The {len(self.answers)} answers gave {len(rows[CutoutKind.CONFIRMED])} cutouts of confirmed objects and "
            f"{len(rows[CutoutKind.REJECTED])} of rejected ones. {self.usage}"
        )

    def read_output(self, directory: Path, record: StageRecord) -> FeedbackSamples:
        labels = [
            Labels(as_boxes(boxes), np.array(classes, np.int64), as_boxes(ignored))
            for boxes, classes, ignored in json.loads((directory / LABELS_FILE).read_bytes())
        ]
        return FeedbackSamples(labels, {kind: CutoutStore(directory / kind) for kind in CutoutKind})


@dataclass(frozen=True, kw_only=True)
class JoinCutouts(Stage[CutoutStore]):
    """Appends the feedback's cutouts of one `kind` to `cutouts`."""

    cutouts: Stage[CutoutStore] | None
    feedback: Stage[FeedbackSamples]
    kind: CutoutKind

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Copy the cutouts of both stores into one, with those of `cutouts` first."""
        rows: list[CutoutRow] = []
        for store in filter(None, (inputs.read(self.cutouts), inputs.read(self.feedback).cutouts[self.kind])):
            for index in range(len(store)):
                rows.append(store.copy_cutout(index, output_directory, len(rows)))
        write_index(output_directory, rows)

    def read_output(self, directory: Path, record: StageRecord) -> CutoutStore:
        return CutoutStore(directory)


def _iterate_cutouts(
    image: Image,
    file: ImageFile,
    feedback: ImageFeedback,
    detections: Detections,
    get_segmenter: Callable[[], BoxSegmenter],
    ctx: StageContext,
) -> Iterator[tuple[CutoutKind, Cutout]]:
    """Yield each usable object of `image`, a downscaled copy of `file`, with a mask of the size of `image`."""
    full_size, size = (file.width, file.height), get_image_size(image)
    scale = np.float32(size[0] / file.width)
    detections = detections.rescale(full_size, size)
    answers = [answer for answer in feedback.confirmed if not _is_truncated(as_boxes(answer.xyxy)[0] * scale, image)]
    answers += feedback.negatives
    boxes = as_boxes([answer.xyxy for answer in answers]) * scale
    masks = [_find_mask(answer, box, detections, image) for answer, box in zip(answers, boxes, strict=True)]
    missing_indices = [index for index, mask in enumerate(masks) if mask is None]
    if missing_indices:
        predicted_masks = get_segmenter().segment_boxes(image, boxes[missing_indices].tolist(), ctx)
        for index, predicted_mask in zip(missing_indices, predicted_masks, strict=True):
            masks[index] = predicted_mask
    for answer, box, mask in zip(answers, boxes, masks, strict=True):
        if mask is not None and _fits_box(mask, box):
            yield CutoutKind.CONFIRMED if answer.label >= 0 else CutoutKind.REJECTED, Cutout(image, mask, answer.label)

    pseudo_labels = feedback.pseudo_labels.rescale(full_size, size)
    for index, mask in enumerate(pseudo_labels.masks or ()):
        box = pseudo_labels.boxes[index]
        if not _is_truncated(box, image) and _fits_box(mask, box):
            yield CutoutKind.PSEUDO_LABELLED, Cutout(image, mask, int(pseudo_labels.classes[index]))


def _find_mask(answer: ReviewedBox, box: Boxes, detections: Detections, image: Image) -> Mask | None:
    """Return the answer's own mask at the size of `image`, or else that of a detection of the same `box`."""
    if answer.encoded_mask:
        return resize(_decode_mask(answer) * np.uint8(255), *get_image_size(image)) > 127
    overlaps = box_iou(box[None], detections.boxes)[0]
    if detections.masks is None or overlaps.max(initial=0) < DUPLICATE_IOU_THRESHOLD:
        return None
    return detections.masks[int(overlaps.argmax())]


def _decode_mask(answer: ReviewedBox) -> Mask:
    """Return the answer's run-length encoded mask at its image's full size."""
    from pycocotools import mask as coco_mask

    file = answer.image_file
    try:
        # pycocotools uses an array protocol that NumPy 2 has deprecated.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            mask = coco_mask.decode({"size": [file.height, file.width], "counts": answer.encoded_mask})
    except ValueError as error:
        raise BalgapError(
            f"The segmentation of an answer about {file.path} is not a valid run-length encoding. Remove that key."
        ) from error
    return np.ascontiguousarray(mask, bool)


def _fits_box(mask: Mask, box: Boxes) -> bool:
    """Return whether `mask` is large enough for a cutout, and its bounds overlap `box` by `MIN_MASK_BOX_IOU`."""
    if not mask.any():
        return False
    left, top, right, bottom = bounding_box = mask_box(mask)
    is_large_enough = max(right - left, bottom - top) >= MIN_CUTOUT_SIZE
    return is_large_enough and bool(box_iou(as_boxes(bounding_box), box[None])[0, 0] >= MIN_MASK_BOX_IOU)


def _is_truncated(box: Boxes, image: Image) -> bool:
    """Return whether the xyxy `box` is within `BORDER_MARGIN` pixels of the image's border."""
    return bool(min(*box[:2], *(get_image_size(image) - box[2:])) < BORDER_MARGIN)
