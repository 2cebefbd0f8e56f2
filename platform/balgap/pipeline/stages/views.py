"""The stage that takes fixed crops of real images at the scene size, so that their features can be cached too."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import CropWindow
from balgap.pipeline.real_crops import MAX_ZOOM, apply_strong_augmentation, read_for_cropping, scale_labels
from balgap.storage.artifacts import SceneRow, SceneStore, write_index, write_scene
from balgap.structures import ImageSize, Labels, Scene

if TYPE_CHECKING:
    from balgap.datasets.task import Sample
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MAX_VIEWS_PER_IMAGE = 8


class ViewRow(SceneRow):
    """The metadata of a stored view."""

    image_index: int
    scale: float
    """The size of the decoded image relative to its file's."""
    window: Sequence[int]
    """The fields of the `CropWindow` in the decoded image."""


class ViewStore(SceneStore):
    """Scenes that are crops of real images, with the position of each crop."""

    rows: Sequence[ViewRow]

    def project_labels(self, labels_per_image: Sequence[Labels]) -> list[Labels]:
        """Return the labels of each view, given each image's labels in its file's full-size pixels."""
        view_labels = []
        for row in self.rows:
            scaled_labels = scale_labels(labels_per_image[row["image_index"]], row["scale"])
            view_labels.append(CropWindow(*row["window"]).transform_labels(scaled_labels))
        return view_labels


@dataclass(frozen=True, kw_only=True)
class CropViews(Stage[ViewStore]):
    """Takes about `view_count` crops, at least one per image. All but an image's first are strongly augmented."""

    samples: Sequence[Sample]
    view_count: int
    size: ImageSize

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write each crop as a scene, with its image's index, its scale and its window."""
        views_per_image = min(max(round(self.view_count / len(self.samples)), 1), MAX_VIEWS_PER_IMAGE)
        rows: list[ViewRow] = []
        for index in ctx.steps(len(self.samples)):
            sample = self.samples[index]
            rng = ctx.rng(index)
            image = read_for_cropping(sample.image_file, self.size)
            scale = image.shape[1] / sample.image_file.width
            for view_index in range(views_per_image):
                is_augmented = view_index > 0
                zoom = rng.uniform(1, MAX_ZOOM) if is_augmented else 1
                window = CropWindow.sample_random(image, self.size, zoom, rng)
                crop = window.crop(image)
                if is_augmented:
                    crop = apply_strong_augmentation(crop, rng)
                scene = Scene(crop, window.transform_labels(sample.create_labels(scale)), sample.group)
                row = write_scene(output_directory, len(rows), scene)
                rows.append({**row, "image_index": index, "scale": scale, "window": astuple(window)})
        write_index(output_directory, rows)

    def read_output(self, directory: Path, record: StageRecord) -> ViewStore:
        return ViewStore(directory)
