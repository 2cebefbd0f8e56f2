"""Reads a user's checkpoint without executing it, and loads its tensors into a detector."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from balgap import BalgapError

if TYPE_CHECKING:
    from balgap import Context


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Return the tensors, by name, of a safetensors or `torch.save` file. No code in the file is executed."""
    try:
        contents = load_file(path) if path.suffix == ".safetensors" else _unpickle_restricted(path)
    except Exception as error:  # the unpickler raises arbitrary types on a file that is not a checkpoint
        raise BalgapError(
            f"Cannot load the checkpoint {path} as plain weights: {error}\n"
            "Provide a safetensors file, or a state_dict written by torch.save."
        ) from error
    state = contents.get("state_dict", contents) if isinstance(contents, Mapping) else None
    if not isinstance(state, Mapping):
        raise BalgapError(f"The checkpoint {path} holds no state_dict. Save model.state_dict(), not the model.")
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def load_matching_tensors(model: nn.Module, state: Mapping[str, Tensor], path: Path, ctx: Context) -> set[str]:
    """Copy into `model` each tensor of `state`, read from `path`, whose name and shape match. Return their names."""
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    matching = {name: tensor for name, tensor in state.items() if shapes.get(name) == tensor.shape}
    if not matching:
        raise BalgapError(
            f"No tensor in the checkpoint {path} matches this detector, whose names are like {next(iter(shapes))}. "
            "Provide a checkpoint of the same architecture."
        )
    model.load_state_dict(matching, strict=False)
    ctx.note(f"{len(matching)} of the detector's {len(shapes)} tensors were initialized from {path.name}.")
    return set(matching)


class _Placeholder:
    """Replaces every class and function that a pickle names, such as those of mmengine's logs."""

    def __init__(self, *args: object) -> None: ...
    def __setstate__(self, state: object) -> None: ...


def _unpickle_restricted(path: Path) -> object:
    """Run torch's weights-only unpickler, with a placeholder for each global that it does not allow."""
    try:
        global_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except ValueError:  # the format before torch 1.6, which predates mmengine's logs
        global_names = []
    with torch.serialization.safe_globals([(type("Placeholder", (_Placeholder,), {}), name) for name in global_names]):
        return torch.load(path, map_location="cpu", weights_only=True)
