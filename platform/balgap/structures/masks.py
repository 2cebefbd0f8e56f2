"""Instance masks whose memory does not grow with the image."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from balgap.structures.annotations import RunLengthEncoding
from balgap.structures.box_types import Boxes, as_boxes
from balgap.structures.images import ImageSize, Mask


@dataclass(frozen=True)
class InstanceMasks:
    """N masks in one image, each stored as a small grid that is stretched over a region.

    `masks[i]` is a boolean array of the image's size, and `np.asarray(masks)` is all of them as N x height x width.
    """

    grids: tuple[NDArray[np.uint8], ...]
    """Foreground probabilities from 0 to 255, at any resolution."""
    regions: Boxes
    """The rectangle of the image that each grid covers. The mask is false outside it."""
    image_size: ImageSize

    @classmethod
    def from_arrays(cls, masks: Iterable[Mask], image_size: ImageSize) -> InstanceMasks:
        """Store boolean masks of `image_size` exactly, each cropped to its bounding box."""
        grids, regions = [], []
        for mask in masks:
            columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
            left, top, right, bottom = (
                (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if len(rows) else (0, 0, 1, 1)
            )
            grids.append(mask[top:bottom, left:right] * np.uint8(255))
            regions.append((left, top, right, bottom))
        return cls(tuple(grids), as_boxes(regions), image_size)

    @classmethod
    def concatenate(cls, parts: Sequence[InstanceMasks]) -> InstanceMasks:
        """Join one or more sets of masks of the same image."""
        grids = tuple(grid for part in parts for grid in part.grids)
        return cls(grids, np.concatenate([part.regions for part in parts]), parts[0].image_size)

    def __len__(self) -> int:
        return len(self.grids)

    def __iter__(self) -> Iterator[Mask]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, key: int | np.integer) -> Mask: ...
    @overload
    def __getitem__(self, key: NDArray[np.bool_ | np.int64] | slice) -> InstanceMasks: ...
    def __getitem__(self, key: int | np.integer | NDArray[np.bool_ | np.int64] | slice) -> Mask | InstanceMasks:
        """Return the height x width mask of an integer `key`, or the masks that an array or a slice selects."""
        if isinstance(key, int | np.integer):
            left, top, crop = self.get_crop(int(key))
            mask = np.zeros(self.image_size[::-1], bool)
            mask[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
            return mask
        indices = np.arange(len(self))[key]
        return InstanceMasks(tuple(self.grids[index] for index in indices), self.regions[indices], self.image_size)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.bool_]:
        """Return the masks as one N x height x width array."""
        return np.array(list(self), dtype or bool).reshape(len(self), *self.image_size[::-1])

    def get_crop(self, index: int) -> tuple[int, int, Mask]:
        """Return the left and top pixel of the mask's region, and the mask inside that region at full resolution."""
        import cv2

        grid = self.grids[index]
        region = self.regions[index].astype(float)
        # A pixel belongs to the region if its centre does.
        left, top, right, bottom = (math.floor(value + 0.5) for value in region.clip(0, self.image_size * 2))
        if right <= left or bottom <= top:
            return left, top, np.zeros((0, 0), bool)
        scale = np.divide(grid.shape[::-1], region[2:] - region[:2])
        offset = (np.add((left, top), 0.5) - region[:2]) * scale - 0.5
        pixel_to_grid = np.column_stack([np.diag(scale), offset])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(grid, pixel_to_grid, (right - left, bottom - top), None, flags, cv2.BORDER_REPLICATE)
        return left, top, crop > 127

    def encode_rle(self, index: int) -> RunLengthEncoding:
        """Return the mask in COCO's compressed run-length encoding, without building it at the image's size."""
        from pycocotools import mask as coco_mask

        width, height = self.image_size
        left, top, crop = self.get_crop(index)
        columns, rows = np.nonzero(np.diff(crop.T, axis=1, prepend=False, append=False))
        # A run that continues from the bottom of one column into the next gives the same offset twice.
        offsets, counts = np.unique((columns + left) * height + rows + top, return_counts=True)
        transitions = offsets[(counts == 1) & (offsets < width * height)]
        run_lengths = np.diff(transitions, prepend=0, append=width * height).tolist()
        encoding = coco_mask.frPyObjects({"size": [height, width], "counts": run_lengths}, height, width)
        return {"size": [height, width], "counts": encoding["counts"].decode()}

    def transform(
        self, scale: tuple[float, float], offset: tuple[float, float], image_size: ImageSize
    ) -> InstanceMasks:
        """Return the masks in an image of `image_size`, where a point (x, y) lies at (x, y) * `scale` + `offset`."""
        regions = self.regions * np.tile(scale, 2) + np.tile(offset, 2)
        return InstanceMasks(self.grids, regions.astype(np.float32), image_size)
