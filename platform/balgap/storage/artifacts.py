"""The on-disk formats of stage outputs. Images are read on access, so memory does not grow with their number."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NewType, NotRequired, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.io import read_image, write_image
from balgap.structures import Cutout, Detections, Image, InstanceMasks, Labels, Scene, as_boxes

INDEX_FILE = "index.json"
MAX_CACHED_CUTOUTS = 512
MAX_CACHED_BACKGROUNDS = 256

MaskDirectory = NewType("MaskDirectory", Path)
"""Predicted masks, at the paths that `get_mask_path` gives."""
FeatureDirectory = NewType("FeatureDirectory", Path)
"""The cached feature maps of a sequence of images, which the data loader's `read_features` reads."""
WeightsDirectory = NewType("WeightsDirectory", Path)
"""A detector's weights, which its model spec loads."""


class CutoutRow(TypedDict):
    """The metadata of a stored cutout."""

    label: int
    box: NotRequired[list[float]]
    """The object's xyxy box in the source image. A mesh's render has no source image."""
    caption: NotRequired[str]


class BackgroundRow(TypedDict):
    """The metadata of a stored background."""

    group: int


class SceneRow(TypedDict):
    """The labels and the group of a stored scene. Boxes are xyxy."""

    boxes: list[list[float]]
    classes: list[int]
    ignored: list[list[float]]
    group: int


class DetectionsRow(TypedDict):
    """The stored detections of one image. The last two keys are present with masks."""

    boxes: list[list[float]]
    classes: list[int]
    scores: list[float]
    mask_regions: NotRequired[list[list[float]]]
    image_size: NotRequired[Sequence[int]]


class LazySequence[T](Sequence[T]):
    """A sequence of `length` items, each produced by `load_item(index)` on every access."""

    def __init__(self, length: int, load_item: Callable[[int], T]) -> None:
        self._indices = range(length)
        self._load_item = load_item

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        if isinstance(index, slice):
            return [self._load_item(item_index) for item_index in self._indices[index]]
        return self._load_item(self._indices[index])


def write_index(directory: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write the metadata of the items in `directory`, one row per item."""
    (directory / INDEX_FILE).write_text(json.dumps(rows), encoding="utf-8")


def read_index[Row](directory: Path) -> list[Row]:
    """Return the rows that `write_index` wrote."""
    return json.loads((directory / INDEX_FILE).read_bytes())


def get_image_path(directory: Path, index: int) -> Path:
    """Return the path of a store's image `index`: a scene, a background, or the source image of a cutout."""
    return directory / f"{index}.jpg"


def get_mask_path(directory: Path, prediction_key: str) -> Path:
    """Return the path of the predicted mask, white on the object, of the seed image with that key."""
    return directory / f"{prediction_key}.png"


def write_cutout(directory: Path, index: int, cutout: Cutout) -> None:
    """Write the pixels of cutout `index`, with its mask as the alpha channel. Its row needs a "label"."""
    write_image(directory / f"{index}.png", np.dstack([cutout.image, cutout.mask * np.uint8(255)]))


class CutoutStore(LazySequence[Cutout]):
    """The cutouts in a directory. Their arrays are read-only, because they are cached and shared."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.rows: Sequence[CutoutRow] = read_index(directory)
        super().__init__(len(self.rows), lru_cache(MAX_CACHED_CUTOUTS)(self._read_cutout))

    @property
    def class_indices(self) -> NDArray[np.int64]:
        """The class index of each cutout."""
        return np.array([row["label"] for row in self.rows], np.int64)

    def get_caption(self, index: int) -> str:
        """Return the class and the source file of cutout `index`, for an image grid."""
        return self.rows[index].get("caption", "")

    def copy_cutout(self, index: int, directory: Path, new_index: int) -> CutoutRow:
        """Copy cutout `index` and its source image to `new_index` of the store in `directory`, and return its row."""
        (self.directory / f"{index}.png").copy(directory / f"{new_index}.png")
        get_image_path(self.directory, index).copy(get_image_path(directory, new_index))
        return self.rows[index]

    def read_source_image(self, index: int) -> tuple[Image, list[float]]:
        """Return the whole image that cutout `index` was cut from, and the object's xyxy box in it."""
        return read_image(get_image_path(self.directory, index)), self.rows[index]["box"]

    def _read_cutout(self, index: int) -> Cutout:
        pixels = read_image(self.directory / f"{index}.png", alpha=True)
        image = np.ascontiguousarray(pixels[..., :3])
        mask = pixels[..., 3] > 0
        image.flags.writeable = mask.flags.writeable = False
        return Cutout(image, mask, self.rows[index]["label"])


class VariantStore:
    """The diversified images of cutouts. A variant that no diversifier changed has no file."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def write_variant(self, cutout_index: int, variant_index: int, image: Image) -> None:
        """Store `image` as that variant of that cutout."""
        write_image(self._get_path(cutout_index, variant_index), image)

    def read_variant(self, cutout_index: int, variant_index: int) -> Image | None:
        """Return that variant of that cutout, or None if it equals the cutout."""
        path = self._get_path(cutout_index, variant_index)
        return read_image(path) if path.exists() else None

    def _get_path(self, cutout_index: int, variant_index: int) -> Path:
        return self.directory / f"{cutout_index}-{variant_index}.jpg"


class BackgroundStore(LazySequence[Image]):
    """The background images in a directory. Callers must not modify them, because they are cached and shared."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        rows: list[BackgroundRow] = read_index(directory)
        self.groups = [row["group"] for row in rows]
        read_background = lru_cache(MAX_CACHED_BACKGROUNDS)(lambda index: read_image(get_image_path(directory, index)))
        super().__init__(len(self.groups), read_background)


def write_scene(directory: Path, index: int, scene: Scene) -> SceneRow:
    """Write the image and instance map of scene `index`, and return its row for `write_index`."""
    write_image(get_image_path(directory, index), scene.image)
    if scene.instances is not None:
        np.save(directory / f"{index}.npy", _encode_run_lengths(scene.instances))
    labels = scene.labels
    return {
        "boxes": labels.boxes.tolist(),
        "classes": labels.classes.tolist(),
        "ignored": labels.ignored.tolist(),
        "group": scene.group,
    }


def _encode_run_lengths(instances: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return (height, width) followed by each run's (value, length). This is faster to write than a PNG."""
    values = instances.ravel()
    run_ends = np.append(np.flatnonzero(values[1:] != values[:-1]), values.size - 1)
    runs = np.column_stack([values[run_ends], np.diff(run_ends, prepend=-1)])
    return np.vstack([instances.shape, runs], dtype=np.int32)


class SceneStore(LazySequence[Scene]):
    """The scenes in a directory. Items carry their instance maps only if `instances` is true."""

    def __init__(self, directory: Path, *, instances: bool = False) -> None:
        self.directory = directory
        self.rows: Sequence[SceneRow] = read_index(directory)
        self._loads_instances = instances
        super().__init__(len(self.rows), self._read_scene)

    def get_image_path(self, index: int) -> Path:
        """Return the JPEG file of scene `index`."""
        return get_image_path(self.directory, index)

    def read_labels(self, index: int) -> Labels:
        """Return the labels of scene `index` without reading its image."""
        row = self.rows[index]
        return Labels(as_boxes(row["boxes"]), np.array(row["classes"], np.int64), as_boxes(row["ignored"]))

    def read_instances(self, index: int) -> NDArray[np.uint8] | None:
        """Return the instance map of scene `index`, or None if its paster gave none."""
        path = self.directory / f"{index}.npy"
        if not path.exists():
            return None
        encoded = np.load(path)
        shape, runs = encoded[0], encoded[1:]
        return runs[:, 0].astype(np.uint8).repeat(runs[:, 1]).reshape(shape)

    def _read_scene(self, index: int) -> Scene:
        instances = self.read_instances(index) if self._loads_instances else None
        return Scene(
            read_image(self.get_image_path(index)), self.read_labels(index), self.rows[index]["group"], instances
        )


def write_detections(directory: Path, detections_per_image: Sequence[Detections]) -> None:
    """Write the detections of a sequence of images, with their masks."""
    rows: list[DetectionsRow] = []
    for index, detections in enumerate(detections_per_image):
        row = DetectionsRow(
            boxes=detections.boxes.tolist(), classes=detections.classes.tolist(), scores=detections.scores.tolist()
        )
        if detections.masks is not None:
            np.savez_compressed(directory / f"{index}.npz", *detections.masks.grids)
            row |= {"mask_regions": detections.masks.regions.tolist(), "image_size": detections.masks.image_size}
        rows.append(row)
    write_index(directory, rows)


def read_detections(directory: Path) -> list[Detections]:
    """Return the detections that `write_detections` wrote."""
    rows: list[DetectionsRow] = read_index(directory)
    detections_per_image = []
    for index, row in enumerate(rows):
        masks = None
        if "mask_regions" in row:
            width, height = row["image_size"]
            with np.load(directory / f"{index}.npz") as grids:
                masks = InstanceMasks(tuple(grids.values()), as_boxes(row["mask_regions"]), (width, height))
        classes, scores = np.array(row["classes"], np.int64), np.array(row["scores"], np.float32)
        detections_per_image.append(Detections(as_boxes(row["boxes"]), classes, scores, masks))
    return detections_per_image
