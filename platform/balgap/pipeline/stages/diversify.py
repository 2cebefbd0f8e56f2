"""Stages that fit diversifiers and generate the appearance variants of each cutout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from balgap.contracts import Diversifier, FittedDiversifier, build_plugin
from balgap.engine.concurrency import get_worker_count, map_in_threads
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import CropWindow
from balgap.imaging.io import read_image
from balgap.imaging.transforms import shrink
from balgap.imaging.visualization import contact_sheet, render_cutout, spread
from balgap.storage.artifacts import CutoutStore, VariantStore
from balgap.storage.diversifier_state import STATE_FILE, save_diversifier
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.datasets.task import Sample
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext
    from balgap.structures import Cutout, Image

MAX_STYLE_CROPS = 1000
MAX_STYLE_CROP_SIZE = 384
MIN_STYLE_CROP_SIZE = 8
RANDOM_CROP_SIZE = (192, 192)
RANDOM_CROPS_PER_IMAGE = 4
DEFAULT_PROBABILITY = 0.5
"""The fraction of variants that a diversifier changes if its options have no `share`."""
PREVIEW_ROWS = 11
PREVIEW_COLUMNS = 8


@dataclass(frozen=True, kw_only=True)
class FitDiversifier(Stage[Path]):
    """Fits a diversifier on the cutouts and on crops of real images. The output is the file of its state."""

    diversifier: ConfiguredPlugin
    cutouts: Stage[CutoutStore]
    style_samples: Sequence[Sample]
    role: str
    """The role that `style_samples` have in the task."""

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the fitted state to `STATE_FILE`, with the plugin's name and options."""
        if self.role != "style":
            name = self.diversifier.name
            ctx.note(f"The task has no `style` images, so {name} was fitted on crops of `{self.role}`.")
        diversifier = build_plugin(self.diversifier, FittedDiversifier)
        diversifier.fit(inputs.read(self.cutouts), self._sample_style_crops(ctx), ctx)
        save_diversifier(output_directory / STATE_FILE, self.diversifier, diversifier.state_dict())

    def read_output(self, directory: Path, record: StageRecord) -> Path:
        """Return the path of the safetensors file with the fitted state."""
        return directory / STATE_FILE

    def _sample_style_crops(self, ctx: StageContext) -> list[Image]:
        """Return up to `MAX_STYLE_CROPS` downscaled crops, spread evenly over `style_samples`."""
        samples = spread(self.style_samples, MAX_STYLE_CROPS)
        max_crops_per_image = MAX_STYLE_CROPS // len(samples)
        style_crops: list[Image] = []
        for index, sample in enumerate(samples):
            for crop in self._crop_image(sample, ctx.rng("style", index))[:max_crops_per_image]:
                if min(crop.shape[:2]) >= MIN_STYLE_CROP_SIZE:
                    style_crops.append(shrink(crop, MAX_STYLE_CROP_SIZE).copy())
        if not style_crops:
            raise BalgapError(
                f"Every image or box in `{self.role}` is under {MIN_STYLE_CROP_SIZE} pixels wide. Give larger images."
            )
        return style_crops

    def _crop_image(self, sample: Sample, rng: Generator) -> list[Image]:
        """Return the annotated boxes if there are any, else a whole style image, else random crops."""
        image = read_image(sample.image_file.path, 4 * MAX_STYLE_CROP_SIZE)
        if sample.annotations:
            boxes = (
                np.array([annotation.xyxy for annotation in sample.annotations])
                * image.shape[1]
                / sample.image_file.width
            )
            return [image[top:bottom, left:right] for left, top, right, bottom in boxes.clip(0).astype(int)]
        if self.role == "style":
            return [image]
        return [
            CropWindow.sample_random(image, RANDOM_CROP_SIZE, rng.uniform(1.5, 3), rng).crop(image)
            for _ in range(RANDOM_CROPS_PER_IMAGE)
        ]


@dataclass(frozen=True, kw_only=True)
class DiversifyCutouts(Stage[VariantStore]):
    """Generates `variant_count` variants of each cutout. Each diversifier changes its `share` of them, in order."""

    cutouts: Stage[CutoutStore]
    diversifiers: Sequence[ConfiguredPlugin]
    states: Sequence[Stage[Path] | Path | None]
    """For each diversifier: the stage that fits it, a user's file, or None if it has no state."""
    variant_count: int

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write each variant that a diversifier changed, and a preview grid."""
        cutouts = inputs.read(self.cutouts)
        variant_store = VariantStore(output_directory)
        state_paths = [state if isinstance(state, Path) else inputs.read(state) for state in self.states]
        diversifiers = list(map(_load_diversifier, self.diversifiers, state_paths, strict=True))
        preview_indices = set(spread(range(len(cutouts)), PREVIEW_ROWS))

        def write_variants(index: int) -> list[Image]:
            """Write the changed variants of cutout `index`, and return its row of the preview if it has one."""
            cutout = cutouts[index]
            variants = self._create_variants(cutout, index, diversifiers, ctx)
            for variant_index, variant in variants.items():
                variant_store.write_variant(index, variant_index, variant.image)
            preview_row = [cutout, *variants.values(), *[cutout] * PREVIEW_COLUMNS][:PREVIEW_COLUMNS]
            return list(map(render_cutout, preview_row)) if index in preview_indices else []

        rows = map_in_threads(write_variants, ctx.steps(len(cutouts)), get_worker_count(*diversifiers))
        tiles = list(chain.from_iterable(rows))
        captions = [cutouts.get_caption(index) for index in sorted(preview_indices) for _ in range(PREVIEW_COLUMNS)]
        ctx.picture("diversified", contact_sheet(tiles, PREVIEW_COLUMNS, 160, captions=captions))

    def _create_variants(
        self, cutout: Cutout, index: int, diversifiers: Sequence[Diversifier], ctx: StageContext
    ) -> dict[int, Cutout]:
        """Return those variants of cutout `index` that a diversifier changed, by variant index."""
        variants = [cutout] * self.variant_count
        for plugin, diversifier in zip(self.diversifiers, diversifiers, strict=True):
            rng = ctx.rng(plugin.name, index)
            probability = getattr(plugin.options, "share", DEFAULT_PROBABILITY)
            changed_count = max(1, round(probability * self.variant_count))
            for variant_index in rng.permutation(self.variant_count)[:changed_count]:
                variants[variant_index] = replace(cutout, image=diversifier.apply(variants[variant_index], rng))
        return {variant_index: variant for variant_index, variant in enumerate(variants) if variant is not cutout}

    def read_output(self, directory: Path, record: StageRecord) -> VariantStore:
        return VariantStore(directory)


def _load_diversifier(plugin: ConfiguredPlugin, state_path: Path | None) -> Diversifier:
    """Build `plugin`, and load the fitted state at `state_path` if there is one."""
    if state_path is None:
        return build_plugin(plugin, Diversifier)
    from safetensors.torch import load_file

    diversifier = build_plugin(plugin, FittedDiversifier)
    try:
        diversifier.load_state_dict(load_file(state_path))
    except RuntimeError as error:
        raise BalgapError(f"{state_path} does not match the options of {plugin.label}: {error}") from error
    return diversifier
