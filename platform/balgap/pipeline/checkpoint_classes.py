"""Matches the classes of a saved model, from which a detector starts, with the task's classes by name."""

from collections.abc import Sequence
from dataclasses import replace

from balgap.config.resolver import Stack
from balgap.datasets.class_names import normalize_class_name
from balgap.models.model_spec import WEIGHTS_FILE
from balgap.models.serialization import METADATA_FILE, SavedModel
from balgap_registry.errors import BalgapError

RUN_MODEL_DIRECTORY_NAME = "model"


def match_checkpoint_classes(stack: Stack, class_names: Sequence[str]) -> Stack:
    """Return `stack` with the detector's option `checkpoint_classes` set, if its `checkpoint` is a saved model.

    That is a model directory, its weights file, or the `--out` directory of a run. A detector without that option is
    left unchanged.
    """
    options = stack.detector.options
    checkpoint = getattr(options, "checkpoint", None)
    if checkpoint is None or "checkpoint_classes" not in type(options).model_fields:
        return stack
    if checkpoint.is_dir():
        has_model_subdirectory = (checkpoint / RUN_MODEL_DIRECTORY_NAME / METADATA_FILE).is_file()
        directory = checkpoint / RUN_MODEL_DIRECTORY_NAME if has_model_subdirectory else checkpoint
        checkpoint = directory / WEIGHTS_FILE
        if not checkpoint.is_file():
            raise BalgapError(
                f"{stack.detector.label}.checkpoint={directory} has no {WEIGHTS_FILE}. Give a model directory."
            )
    updates: dict[str, object] = {"checkpoint": checkpoint}
    is_saved_model = checkpoint.name == WEIGHTS_FILE and checkpoint.with_name(METADATA_FILE).is_file()
    if is_saved_model and dict(options)["checkpoint_classes"] is None:
        saved_names = SavedModel.open(checkpoint.parent).metadata.classes
        saved_indices = {normalize_class_name(name): index for index, name in enumerate(saved_names)}
        updates["checkpoint_classes"] = tuple(saved_indices.get(normalize_class_name(name), -1) for name in class_names)
    return replace(stack, detector=replace(stack.detector, options=options.model_copy(update=updates)))
