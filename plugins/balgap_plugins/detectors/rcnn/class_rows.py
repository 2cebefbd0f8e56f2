"""Rearranges the classifier rows of a checkpoint for another list of classes."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from balgap import BalgapError

CLASSIFIER_SUFFIXES = ("fc_cls.weight", "fc_cls.bias")
"""These tensors have one row per class, and a last one for the background."""


def remap_class_rows(
    checkpoint: Mapping[str, Tensor], initial_state: Mapping[str, Tensor], checkpoint_classes: Sequence[int]
) -> dict[str, Tensor]:
    """Return `checkpoint` with the classifier row of class i taken from its row `checkpoint_classes[i]`.

    A class of index -1 keeps its row of `initial_state`, the model's own state.
    """
    state = dict(checkpoint)
    for name, initial_rows in initial_state.items():
        saved_rows = checkpoint.get(name)
        if (
            not name.endswith(CLASSIFIER_SUFFIXES)
            or saved_rows is None
            or saved_rows.shape[1:] != initial_rows.shape[1:]
        ):
            continue
        class_count, saved_class_count = len(initial_rows) - 1, len(saved_rows) - 1
        if len(checkpoint_classes) != class_count or not all(
            -1 <= row < saved_class_count for row in checkpoint_classes
        ):
            raise BalgapError(
                f"detector.faster-rcnn.checkpoint_classes={list(checkpoint_classes)}: expected {class_count} indices "
                f"from -1 to {saved_class_count - 1}. Correct it, or remove it to match the classes by name."
            )
        state[name] = initial_rows.clone()
        for row, saved_row in enumerate([*checkpoint_classes, saved_class_count]):
            if saved_row >= 0:
                state[name][row] = saved_rows[saved_row]
    return state
