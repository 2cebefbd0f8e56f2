"""The stage that generates labelled scenes with a paster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.engine.concurrency import get_worker_count, map_in_threads
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.visualization import contact_sheet
from balgap.pipeline.scene_generation import SceneRecipe
from balgap.storage.artifacts import SceneRow, SceneStore, write_index, write_scene
from balgap.structures import Image, Scene
from balgap.structures.drawing import draw_boxes

if TYPE_CHECKING:
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext
    from balgap.models.data_loader import TrainingSource

PREVIEW_COUNT = 20
MAX_LISTED_CLASSES = 20


@dataclass(frozen=True, kw_only=True)
class PasteScenes(SceneRecipe, Stage[SceneStore]):
    """Generates `scene_count` scenes. Each depends only on its index, counted from `first_index`."""

    first_index: int
    """0 for the training scenes."""
    scene_count: int
    class_names: Sequence[str]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the scenes with their labels and instance maps and, if `first_index` is 0, a preview grid."""
        source = self.open_scenes(self.first_index + self.scene_count, inputs, ctx)

        def paste_scene(index: int) -> SceneRow:
            return write_scene(output_directory, index, source[self.first_index + index])

        worker_count = get_worker_count(source.paster, *source.pools.simplifiers, *source.diversifiers)
        write_index(output_directory, list(map_in_threads(paste_scene, ctx.steps(self.scene_count), worker_count)))
        if self.first_index == 0:
            scene_store = SceneStore(output_directory)
            self._report_missing_classes(scene_store, ctx)
            tiles = [self._draw_labels(scene) for scene in scene_store[:PREVIEW_COUNT]]
            ctx.picture("scenes", contact_sheet(tiles, 5, 336))

    def read_output(self, directory: Path, record: StageRecord) -> SceneStore:
        return SceneStore(directory)

    def _report_missing_classes(self, scenes: SceneStore, ctx: StageContext) -> None:
        pasted_classes = {label for index in range(len(scenes)) for label in scenes.read_labels(index).classes.tolist()}
        missing_classes = [name for index, name in enumerate(self.class_names) if index not in pasted_classes]
        if missing_classes:
            ellipsis = ", ..." if len(missing_classes) > MAX_LISTED_CLASSES else ""
            ctx.note(
                f"With scenes.count={self.scene_count}, {len(missing_classes)} of {len(self.class_names)} classes "
                f"appear in no scene: {', '.join(missing_classes[:MAX_LISTED_CLASSES])}{ellipsis}. Raise scenes.count."
            )

    def _draw_labels(self, scene: Scene) -> Image:
        class_indices = scene.labels.classes.tolist()
        captions = [self.class_names[index] for index in class_indices]
        return draw_boxes(scene.image, scene.labels.boxes, class_indices, captions)


@dataclass(frozen=True)
class StreamedScenes:
    """Training scenes that are pasted during training. They begin with those of `stored_scenes`."""

    stored_scenes: PasteScenes
    recipe: SceneRecipe
    """That of `stored_scenes`. As a field, it makes the paster's inputs readable by the training stage."""
    scene_count: int

    def open_source(self, name: str, inputs: StageInputs, ctx: StageContext) -> TrainingSource:
        """Return the scenes as a source for the trainer. `name` labels the random generator that shuffles it."""
        from balgap.models.data_loader import TrainingSource

        paste_ctx = replace(ctx, stream=self.stored_scenes.stream)
        return TrainingSource(name, self.recipe.open_scenes(self.scene_count, inputs, paste_ctx), is_streamed=True)
