"""Validation before any work: every selected plugin must have input, and none may read test images."""

from collections.abc import Iterable
from pathlib import Path

from balgap.config.request import ROLES, Request
from balgap.config.resolver import GIVEN_MASKS, Stack
from balgap.datasets.directory_layout import Layout
from balgap.datasets.leaks import check_directory_leaks
from balgap.datasets.task import Task
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError


def validate_roles(stack: Stack, request: Request, layout: Layout) -> None:
    """Raise if `stack` needs a role that `layout` lacks, or if a flag of `request` has no effect. Reads no file."""
    for plugin in stack.plugins:
        for role in plugin.needs & set(ROLES):
            if getattr(layout, role) is None:
                raise BalgapError(
                    f"--{plugin.plugin.spec.kind} {plugin.name} needs `{role}` images, and the task has none. "
                    f"Give --{role} DIR."
                )
    _validate_real_data(stack, request, layout)
    distractor_key = f"{stack.paste.label}.distractors"
    if request.distractors and stack.options.get(distractor_key) == [0, 0] and distractor_key not in request.set:
        raise BalgapError(
            f"--distractors would paste nothing, because the preset {stack.preset} has {distractor_key}=[0, 0]. "
            f'Add --set "{distractor_key}=[1, 3]", or remove --distractors.'
        )
    has_style_source = layout.style or layout.target or layout.backgrounds
    for diversifier in stack.fg:
        needs_fitting = Capability.FIT in diversifier.provides and not getattr(diversifier.options, "load", None)
        if needs_fitting and not has_style_source:
            raise BalgapError(
                f"--fg {diversifier.name} is fitted on real images. Give --style, --target or --backgrounds."
            )


def validate_task(stack: Stack, task: Task) -> None:
    """Raise if `--mask` has no seed image to segment, or if a directory option contains a test image."""
    if stack.overrides_masks and not task.seeds:
        raise BalgapError(f"--mask {stack.mask.name} has no effect, because every object is a mesh. Remove it.")
    for plugin in stack.plugins:
        for name, value in plugin.options:
            if isinstance(value, Path) and value.is_dir():
                check_directory_leaks(value, task, option_name=f"{plugin.label}.{name}")


def validate_options_used(request: Request, stacks: Iterable[Stack]) -> None:
    """Raise if a `--set` flag of `request` configures a plugin that none of `stacks` uses."""
    used_keys = {key for stack in stacks for key in stack.options}
    for key in request.set:
        if key not in used_keys and key not in request.origins:
            kind, name, _ = key.split(".", 2)
            raise BalgapError(f"{key} has no effect, because {name} is not used. Add --{kind} {name}, or remove it.")


def _validate_real_data(stack: Stack, request: Request, layout: Layout) -> None:
    """Raise if the `real.*` options leave no training data, or conflict with the detector or the flags."""
    real_settings = stack.settings.real
    uses_real_images = layout.real is not None and real_settings.fraction > 0
    uses_seed_images = layout.seeds is not None and not (uses_real_images and real_settings.share == 1)
    for axis in ("mask", "fg", "bg", "paste"):
        name = getattr(request, axis)
        if not uses_seed_images and name not in (None, "none", GIVEN_MASKS):
            raise BalgapError(f"Only real images are trained on, so --{axis} {name} has no effect. Remove it.")
    if uses_real_images and Capability.CUTOUTS in stack.detector.provides:
        raise BalgapError(f"--detector {stack.detector.name} cannot use real images. Add --set real.fraction=0.")
    if real_settings.fraction == 0 and not layout.seeds:
        raise BalgapError("With real.fraction=0 and no seed images there is no training data. Give --seeds DIR.")
    real_keys = [key for key in request.set if key.startswith("real.")]
    if real_keys and not layout.real and real_settings.fraction > 0:
        raise BalgapError(f"{real_keys[0]} has no effect without labelled real images. Give --real DIR.")
