"""The masks of the seed images: which ones are doubtful, and saving a correction where a run reads it."""

import itertools
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from balgap.datasets.archives import get_input_directory
from balgap.datasets.class_names import normalize_class_name
from balgap.datasets.feedback import write_durably
from balgap.datasets.seed_masks import load_seed_mask
from balgap.datasets.task import SeedImage
from balgap.imaging.geometry import mask_box
from balgap.imaging.io import read_image
from balgap.imaging.masks import get_border, write_mask
from balgap.imaging.transforms import resize
from balgap.structures import ImageSize, Mask, get_image_size
from balgap.workflows.candidates import Outline, trace_outline
from balgap.workflows.review_inputs import ReviewInputs
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError

BACKUP_DIRECTORY_NAME = ".replaced"
"""Under the masks directory. It is hidden, so a run does not read it."""
ANALYSIS_SIZE = 160
HISTOGRAM_BINS = 4
DOUBT_LIMITS = {
    "touches the image's border": 0.15,
    "is in several pieces": 0.1,
    "is more ragged than the others of its class": 0.2,
    "has other colours than the others of its class": 0.5,
}
"""By reason, the measurement from which a mask is marked as doubtful."""


@dataclass(frozen=True)
class MaskSummary:
    """What the page shows of one seed image's mask."""

    outline: Outline
    size: ImageSize
    """Of the mask, in whose pixels `outline` is."""
    box: tuple[float, ...] | None
    """The mask's xyxy bounding box in the pixels of the full-size image, unless the mask is rejected."""
    doubt: float = 0
    """At least 1 if there is a `doubt_reason`."""
    doubt_reason: str = ""
    is_corrected: bool = False


@dataclass(frozen=True)
class _MaskStatistics:
    border_fraction: float
    fragment_fraction: float
    """Of the area that lies outside the largest connected component."""
    solidity: float
    histogram: NDArray[np.float64]


class SeedMaskEditor:
    """Holds a summary of each seed image's mask, by its index in the task."""

    def __init__(self, inputs: ReviewInputs) -> None:
        self.summaries: dict[int, MaskSummary] = {}
        self.is_loaded = False
        self.error = ""
        self.has_saved_correction = False
        self.directory = inputs.layout.masks or _get_task_directory(inputs) / "masks"
        """Receives the corrections."""
        self._inputs = inputs
        self._seed_images = inputs.graph.task.seeds
        self._lock = Lock()

    def load_masks(self, session: Session) -> None:
        """Take the masks from the cache or predict them, as a run would. A failure is stored in `error`."""
        graph = self._inputs.graph
        try:
            directory = session.execute([graph.masks], graph.device).read(graph.masks) if graph.masks else None
            indices = range(len(self._seed_images))
            for _, class_indices in itertools.groupby(indices, lambda index: self._seed_images[index].label):
                summaries = _summarize_class({index: self._seed_images[index] for index in class_indices}, directory)
                with self._lock:
                    self.summaries = summaries | self.summaries
        except Exception as error:  # a plugin can raise anything, and the page must not wait forever
            if not isinstance(error, BalgapError):
                logging.getLogger(__name__).exception("Loading the masks failed.")
            self.error = f"Loading the masks failed: {error}"
        self.is_loaded = True

    def save_correction(self, index: int, mask: Mask) -> None:
        """Save the full-size `mask` of a seed image in the `masks` role. A file that it supersedes is backed up."""
        if self.directory.resolve().is_relative_to(get_input_directory("")):
            raise BalgapError("The `masks` directory is in a zip archive. Extract the archive to correct a mask.")
        seed_image = self._seed_images[index]
        path = self._get_correction_path(seed_image)
        superseded_paths = {path}
        if seed_image.is_mask_correction and seed_image.mask:
            superseded_paths.add(seed_image.mask.path)

        with self._lock, tempfile.TemporaryDirectory() as temporary_directory:
            encoded_path = Path(temporary_directory, "mask.png")
            write_mask(encoded_path, mask)
            for superseded_path in filter(Path.exists, superseded_paths):
                self._back_up_file(superseded_path)
            write_durably(path, encoded_path.read_bytes())
            for superseded_path in filter(Path.exists, superseded_paths):
                if not superseded_path.samefile(path):
                    superseded_path.unlink()
            summary = MaskSummary(trace_outline(mask), get_image_size(mask), mask_box(mask), is_corrected=True)
            self.summaries = self.summaries | {index: summary}
            self.has_saved_correction = True

    def get_relative_path(self, seed_image: SeedImage) -> Path:
        """Return the path of a seed image under the seeds directory, or only the file name of a video's frame."""
        path, seeds_directory = seed_image.image_file.path, self._inputs.layout.seeds
        if seeds_directory and path.is_relative_to(seeds_directory):
            return path.relative_to(seeds_directory)
        return Path(path.name)

    def _get_correction_path(self, seed_image: SeedImage) -> Path:
        """Return `<class>/<stem>.png`, with the subdirectories and the suffix that tell the image from others."""
        class_name = self._inputs.graph.task.classes[seed_image.label]
        image_path = seed_image.image_file.path
        directory_names = self.get_relative_path(seed_image).parts[:-1]
        subdirectories = [
            name for name in directory_names if normalize_class_name(name) != normalize_class_name(class_name)
        ]
        stem_count = sum(
            other.label == seed_image.label and other.image_file.path.stem.casefold() == image_path.stem.casefold()
            for other in self._seed_images
        )
        name = image_path.stem if stem_count == 1 else image_path.name
        return self.directory.joinpath(class_name, *subdirectories, f"{name}.png")

    def _back_up_file(self, path: Path) -> None:
        backup_path = self.directory / BACKUP_DIRECTORY_NAME / path.relative_to(self.directory)
        numbered_paths = (backup_path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
        write_durably(next(itertools.filterfalse(Path.exists, numbered_paths)), path.read_bytes())


def _get_task_directory(inputs: ReviewInputs) -> Path:
    """Return the task's directory or, for another kind of task, that of the feedback file."""
    task = inputs.request.task
    return task if task and task.is_dir() else inputs.feedback_path.parent


def _summarize_class(seed_images: dict[int, SeedImage], predicted_directory: Path | None) -> dict[int, MaskSummary]:
    """Summarize the masks of one class's seed images, comparing each with the others."""
    summaries, statistics = {}, {}
    for index, seed_image in seed_images.items():
        mask, rejection_reason = load_seed_mask(seed_image, predicted_directory)
        outline, size = trace_outline(mask), get_image_size(mask)
        if rejection_reason:
            summaries[index] = MaskSummary(outline, size, None, 100, rejection_reason)
            continue
        box = tuple(value * seed_image.image_file.width / size[0] for value in mask_box(mask))
        summaries[index] = MaskSummary(outline, size, box, is_corrected=seed_image.is_mask_correction)
        statistics[index] = _compute_statistics(seed_image, mask)

    for index, mask_statistics in statistics.items():
        summary = summaries[index]
        if not summary.is_corrected:
            others = [value for other_index, value in statistics.items() if other_index != index]
            doubt, reason = _compute_doubt(mask_statistics, others or [mask_statistics])
            summaries[index] = MaskSummary(summary.outline, summary.size, summary.box, doubt, reason)
    return summaries


def _compute_statistics(seed_image: SeedImage, mask: Mask) -> _MaskStatistics:
    """Return the mask's border coverage, fragmentation, solidity and normalized colour histogram."""
    import cv2

    image = read_image(seed_image.image_file.path, ANALYSIS_SIZE)
    coverage = resize(mask * np.uint8(255), *get_image_size(image))
    small_mask = coverage >= coverage.max() / 2
    area = small_mask.sum()
    _, _, components, _ = cv2.connectedComponentsWithStats(small_mask.astype(np.uint8))
    hull_area = cv2.contourArea(cv2.convexHull(np.argwhere(small_mask).astype(np.int32)))
    pixels = image[small_mask].astype(float)
    pixels = (pixels * 128 / max(1, pixels.mean())).clip(max=255)  # seed images differ in exposure
    histogram, _ = np.histogramdd(pixels, HISTOGRAM_BINS, [(0, 256)] * 3)
    return _MaskStatistics(
        float(get_border(small_mask).mean()),
        float(1 - components[1:, cv2.CC_STAT_AREA].max() / area),
        float(area / max(hull_area, area)),
        histogram / area,
    )


def _compute_doubt(statistics: _MaskStatistics, others: list[_MaskStatistics]) -> tuple[float, str]:
    """Return the largest ratio of a measurement to its limit, and the reason if that ratio is at least 1."""
    measurements = (
        statistics.border_fraction,
        statistics.fragment_fraction,
        float(np.median([other.solidity for other in others])) - statistics.solidity,
        1 - max(float(np.minimum(statistics.histogram, other.histogram).sum()) for other in others),
    )
    doubt, reason = max(
        (measurement / limit, reason)
        for measurement, (reason, limit) in zip(measurements, DOUBT_LIMITS.items(), strict=True)
    )
    return doubt, reason if doubt >= 1 else ""
