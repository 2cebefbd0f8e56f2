"""A detector's output for one image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageOps

from balgap.structures.box_types import Boxes, as_boxes
from balgap.structures.drawing import draw_detections
from balgap.structures.images import Image, ImageSize
from balgap.structures.masks import InstanceMasks
from balgap_registry.extras import require_extra

if TYPE_CHECKING:
    import supervision

NO_TRACK_ID = -1


@dataclass(frozen=True)
class Detections:
    """N detected objects. Indexing with a boolean mask, an index array or a slice applies to every field."""

    boxes: Boxes
    classes: NDArray[np.int64]
    """Zero-based class indices."""
    scores: NDArray[np.float32]
    """Confidence scores from 0 to 1."""
    masks: InstanceMasks | None = None
    """Each object's visible pixels, if the model predicts them. `masks[i]` is a boolean array of the image's size."""
    class_names: tuple[str, ...] | None = None
    """All of the model's class names, by class index. `Model.predict` sets it."""
    track_ids: NDArray[np.int64] | None = None
    """With tracking, each object's id across the frames of a video, or `NO_TRACK_ID` if it has no confirmed track."""

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        """Join any number of sets of detections in one image. The result has masks and ids if every part has."""
        part_masks = [part.masks for part in parts if part.masks is not None]
        part_ids = [part.track_ids for part in parts if part.track_ids is not None]
        return Detections(
            np.concatenate([as_boxes(), *(part.boxes for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *(part.classes for part in parts)]),
            np.concatenate([np.zeros(0, np.float32), *(part.scores for part in parts)]),
            InstanceMasks.concatenate(part_masks) if parts and len(part_masks) == len(parts) else None,
            parts[0].class_names if parts else None,
            np.concatenate(part_ids) if parts and len(part_ids) == len(parts) else None,
        )

    @property
    def names(self) -> list[str]:
        """The class name of each detection. Without `class_names`, its class index as text."""
        return [self.class_names[index] if self.class_names else str(index) for index in self.classes.tolist()]

    @property
    def counts(self) -> Counter[str]:
        """The number of detections by class name. A class without detections counts 0."""
        return Counter(self.names)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, keep: NDArray[np.bool_ | np.int64] | slice) -> Detections:
        """Return the detections that a Boolean mask, an index array or a slice selects, in every field."""
        masks = None if self.masks is None else self.masks[keep]
        track_ids = None if self.track_ids is None else self.track_ids[keep]
        return Detections(self.boxes[keep], self.classes[keep], self.scores[keep], masks, self.class_names, track_ids)

    def transform(self, scale: tuple[float, float], offset: tuple[float, float], image_size: ImageSize) -> Detections:
        """Map each point (x, y) to (x, y) * `scale` + `offset` in an image of `image_size`, and clip boxes to it."""
        boxes = np.clip(self.boxes * np.tile(scale, 2) + np.tile(offset, 2), 0, np.tile(image_size, 2))
        masks = None if self.masks is None else self.masks.transform(scale, offset, image_size)
        return replace(self, boxes=boxes.astype(np.float32), masks=masks)

    def rescale(self, source_size: ImageSize, target_size: ImageSize) -> Detections:
        """Map the detections from an image of `source_size` to its resized copy of `target_size`."""
        scale = (target_size[0] / source_size[0], target_size[1] / source_size[1])
        return self.transform(scale, (0, 0), target_size)

    def sort_by_score(self) -> Detections:
        """Return the detections in descending order of score; ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def plot(self, image: Image | Pillow.Image | PathLike[str] | str) -> Pillow.Image:
        """Return a copy of the detections' `image`, upright, with masks, boxes, class names and scores.

        `image` is a path, a Pillow image or an RGB array. A notebook displays the result, which also has `save`.
        """
        if isinstance(image, str | PathLike):
            with Pillow.open(image) as opened_image:
                return self.plot(opened_image)
        if isinstance(image, Pillow.Image):
            image = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        class_names = self.class_names or [str(index) for index in range(self.classes.max(initial=0) + 1)]
        return Pillow.fromarray(draw_detections(image, self, class_names))

    def to_supervision(self) -> supervision.Detections:
        """Return a `supervision.Detections`, with the names in `data["class_name"]` and masks of the image's size."""
        require_extra("supervision", extra="track", feature="Detections.to_supervision")
        import supervision

        return supervision.Detections(
            xyxy=self.boxes,
            mask=None if self.masks is None else np.asarray(self.masks),
            confidence=self.scores,
            class_id=self.classes,
            tracker_id=self.track_ids,
            data={"class_name": np.array(self.names, str)},
        )
