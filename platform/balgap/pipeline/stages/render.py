"""The stage that renders meshes into cutouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from balgap.engine.concurrency import get_worker_count, map_in_threads
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import mask_box
from balgap.pipeline.stages.cutouts import draw_cutout_grid
from balgap.storage.artifacts import BackgroundStore, CutoutRow, CutoutStore, write_cutout, write_index
from balgap.structures import Cutout
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.config.settings import Meshes
    from balgap.datasets.task import Mesh
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

GOLDEN_RATIO_CONJUGATE = 0.618034
MAX_CONCURRENT_MESH_BYTES = 2**25
"""Larger mesh files are rendered one at a time, to bound memory."""


@dataclass(frozen=True, kw_only=True)
class RenderMeshes(Stage[CutoutStore]):
    """Renders `settings.views` cutouts of each mesh."""

    meshes: Sequence[Mesh]
    class_names: Sequence[str]
    settings: Meshes
    textures: Stage[BackgroundStore] | None
    """The images for `meshes.look=texture`."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the rendered cutouts and a preview grid. Raises if a mesh covers no pixel in any view."""
        textures = inputs.read(self.textures)

        def render_mesh(index: int) -> list[Cutout]:
            return list(self._render_cutouts(self.meshes[index], textures, ctx.rng(index)))

        rows: list[CutoutRow] = []
        has_large_mesh = any(mesh.path.stat().st_size > MAX_CONCURRENT_MESH_BYTES for mesh in self.meshes)
        worker_count = 1 if has_large_mesh else get_worker_count()
        views_per_mesh = map_in_threads(render_mesh, ctx.steps(len(self.meshes)), worker_count)
        for views, mesh in zip(views_per_mesh, self.meshes, strict=True):
            if not views:
                raise BalgapError(f"The mesh {mesh.path} covers no pixel in any view. Remove its outlying parts.")
            for cutout in views:
                write_cutout(output_directory, len(rows), cutout)
                rows.append({"label": mesh.label, "caption": f"{self.class_names[mesh.label]}/{mesh.path.name}"})
        write_index(output_directory, rows)
        ctx.picture("renders", draw_cutout_grid(CutoutStore(output_directory)))

    def read_output(self, directory: Path, record: StageRecord) -> CutoutStore:
        return CutoutStore(directory)

    def _render_cutouts(self, mesh: Mesh, textures: BackgroundStore | None, rng: Generator) -> Iterator[Cutout]:
        """Yield a tightly cropped cutout for each view in which `mesh` is visible."""
        from balgap.imaging.meshes.renderer import MeshRenderer
        from balgap.imaging.meshes.surface import load_surface

        settings = self.settings
        surface = load_surface(mesh.path, settings.up, load_colours=settings.look == "own")
        renderer = MeshRenderer(surface, settings.size)
        for view_index in range(settings.views):
            # A Fibonacci lattice, which covers the requested part of the sphere evenly.
            height = np.interp((view_index + 0.5) / settings.views, (0, 1), np.sin(np.radians(settings.elevation)))
            azimuth = np.radians(np.interp((view_index + 0.5) * GOLDEN_RATIO_CONJUGATE % 1, (0, 1), settings.azimuth))
            texture = textures[int(rng.integers(len(textures)))] if textures else None
            image, mask = renderer.render_view(np.arcsin(height), azimuth, rng, texture)
            if mask.any():
                left, top, right, bottom = mask_box(mask)
                yield Cutout(image[top:bottom, left:right], mask[top:bottom, left:right], mesh.label)
