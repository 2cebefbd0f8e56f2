"""The part of a run's stage graph that leads from seed images to pasted scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from balgap.config.resolver import Stack
from balgap.datasets.task import Sample, SeedImage, Task
from balgap.engine.stage import Stage
from balgap.models.postprocessing import PostprocessorSpec
from balgap.pipeline.stages.backgrounds import GenerateBackgrounds, ResizeBackgrounds
from balgap.pipeline.stages.cutouts import ExtractCutouts
from balgap.pipeline.stages.diversify import DiversifyCutouts, FitDiversifier
from balgap.pipeline.stages.masks import CollectMasks, PredictMasks
from balgap.pipeline.stages.paste import PasteScenes
from balgap.pipeline.stages.postprocess import FitPostprocessor
from balgap.pipeline.stages.render import RenderMeshes
from balgap.storage.artifacts import BackgroundStore, CutoutStore
from balgap.structures import ImageSize
from balgap_registry.capabilities import Capability
from balgap_registry.plugin_registry import ConfiguredPlugin

MAX_PROCEDURAL_BACKGROUNDS = 300
STYLE_ROLES = ("style", "target", "backgrounds")
"""A diversifier is fitted on the first of these roles that the task has."""


@dataclass(frozen=True)
class DataGraph:
    """The stages that generate training data. A property is None where the run has no such stage."""

    task: Task
    stack: Stack
    seed: int
    """The random seed."""
    device_signature: str
    """The device signature: the device and its precision."""

    @property
    def device(self) -> str:
        """The torch device type."""
        return self.device_signature.split()[0]

    @property
    def scene_size(self) -> ImageSize:
        """The width and height of a training image."""
        return self.stack.settings.scenes.width, self.stack.settings.scenes.height

    @cached_property
    def real(self) -> Sequence[Sample]:
        """The labelled real samples that are used. A larger `real.fraction` gives a superset of a smaller one."""
        fraction = self.stack.settings.real.fraction
        sample_count = max(fraction > 0, round(fraction * len(self.task.real)))
        indices = np.random.default_rng(self.seed).permutation(len(self.task.real))[:sample_count]
        return [self.task.real[index] for index in sorted(indices)]

    @cached_property
    def masks(self) -> CollectMasks | None:
        """Predicts the masks that are missing, or all of them with an explicit `--mask`, in one stage per class."""
        seed_images = [
            seed_image
            for seed_image in (*self.task.seeds, *self.task.distractors)
            if self.stack.overrides_masks or not seed_image.has_mask
        ]
        if not seed_images:
            return None
        groups = groupby(seed_images, lambda seed_image: seed_image.label)
        return CollectMasks(name="masks", parts=[self._plan_class_masks(label, list(group)) for label, group in groups])

    @cached_property
    def renders(self) -> RenderMeshes | None:
        """Renders the task's meshes."""
        if not self.task.meshes:
            return None
        settings = self.stack.settings.meshes
        textures = self.backgrounds if settings.look == "texture" else None
        return RenderMeshes(
            name="render", meshes=self.task.meshes, class_names=self.task.classes, settings=settings, textures=textures
        )

    @cached_property
    def cutouts(self) -> Stage[CutoutStore]:
        """Cuts out the objects of the task's classes."""
        return self._plan_cutouts("cutouts", self.task.seeds, self.task.classes, self.renders)

    @cached_property
    def distractors(self) -> Stage[CutoutStore] | None:
        """Cuts out the objects that are pasted without a label."""
        return self._plan_cutouts("distractors", self.task.distractors, (), None) if self.task.distractors else None

    @cached_property
    def backgrounds(self) -> Stage[BackgroundStore]:
        """Provides the task's backgrounds, or procedural ones."""
        scene_size = max(self.scene_size)
        if self.task.backgrounds:
            return ResizeBackgrounds(name="backgrounds", samples=self.task.backgrounds, scene_size=scene_size)
        count = min(MAX_PROCEDURAL_BACKGROUNDS, self.stack.settings.scenes.count)
        return GenerateBackgrounds(name="backgrounds", count=count, scene_size=scene_size)

    @cached_property
    def diversifier_states(self) -> dict[str, Stage[Path] | Path]:
        """The state of each diversifier that provides "fit", by name: the user's file, or the stage that fits it."""
        return {
            plugin.name: getattr(plugin.options, "load", None) or self._plan_diversifier_fit(plugin)
            for plugin in self.stack.fg
            if Capability.FIT in plugin.provides
        }

    @cached_property
    def variants(self) -> DiversifyCutouts | None:
        """Generates the appearance variants of the cutouts."""
        if not self.stack.fg:
            return None
        return DiversifyCutouts(
            name="diversify",
            seed=self.seed,
            cutouts=self.cutouts,
            diversifiers=self.stack.fg,
            states=[self.diversifier_states.get(plugin.name) for plugin in self.stack.fg],
            variant_count=self.stack.settings.scenes.variants,
        )

    @cached_property
    def scenes(self) -> PasteScenes | None:
        """Pastes the training scenes. None if only real images are trained on, or if the detector takes cutouts."""
        has_objects = self.task.seeds or self.task.meshes
        uses_only_real_images = self.real and self.stack.settings.real.share == 1
        if not has_objects or uses_only_real_images or Capability.CUTOUTS in self.stack.detector.provides:
            return None
        return PasteScenes(
            name="paste",
            seed=self.seed,
            stream="paste",
            paster=self.stack.paste,
            first_index=0,
            scene_count=self.stack.settings.scenes.count,
            size=self.scene_size,
            class_names=self.task.classes,
            cutouts=self.cutouts,
            distractors=self.distractors,
            variants=self.variants,
            variant_count=self.stack.settings.scenes.variants,
            backgrounds=self.backgrounds,
            simplifiers=self.stack.bg,
            scene_diversifiers=[plugin for plugin in self.stack.fg if Capability.SCENE in plugin.provides],
        )

    def plan_postprocessor(self, plugin: ConfiguredPlugin) -> FitPostprocessor:
        """Return the stage that fits `plugin` on the cutouts, with the distractors as negatives."""
        return FitPostprocessor(
            name=f"fit post {plugin.name}",
            device_signature=self.device_signature,
            spec=PostprocessorSpec(plugin, len(self.task.classes)),
            cutouts=self.cutouts,
            negatives=self.distractors,
        )

    def _plan_class_masks(self, label: int, seed_images: Sequence[SeedImage]) -> PredictMasks:
        """Return the stage for one class or for the distractors. Its key has neither the class's index nor its name."""
        is_distractor = label < 0
        return PredictMasks(
            name="masks of distractors" if is_distractor else f"masks of class {self.task.classes[label]}",
            stream="masks",
            device_signature=self.device_signature,
            seed_images=[SeedImage(0, item.image_file, prompt_box=item.prompt_box) for item in seed_images],
            is_one_object=not is_distractor,
            predictor=self.stack.mask,
        )

    def _plan_cutouts(
        self, name: str, seed_images: Sequence[SeedImage], class_names: Sequence[str], renders: RenderMeshes | None
    ) -> ExtractCutouts:
        return ExtractCutouts(
            name=name,
            seed_images=seed_images,
            class_names=class_names,
            predicted_masks=self.masks,
            renders=renders,
            max_size=max(self.scene_size),
            fill_holes=self.stack.settings.masks.fill_holes,
        )

    def _plan_diversifier_fit(self, plugin: ConfiguredPlugin) -> FitDiversifier:
        role = next(role for role in STYLE_ROLES if getattr(self.task, role))
        # Fitting ignores `share`, so a fixed value keeps it out of the cache key.
        plugin = replace(plugin, options=plugin.options.model_copy(update={"share": 0.5}))
        return FitDiversifier(
            name=f"fit {plugin.name}",
            seed=self.seed,
            device_signature=self.device_signature,
            diversifier=plugin,
            cutouts=self.cutouts,
            style_samples=getattr(self.task, role),
            role=role,
        )
