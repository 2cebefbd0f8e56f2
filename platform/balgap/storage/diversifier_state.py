"""The file format of a fitted diversifier: safetensors, with the plugin's name and options in the metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = "1"
STATE_FILE = "state.safetensors"


def save_diversifier(path: Path, plugin: ConfiguredPlugin, state_dict: Mapping[str, Tensor]) -> None:
    """Write `state_dict` to `path`, with the options of `plugin` that affect fitting."""
    from safetensors.torch import save_file

    options_json = plugin.options.model_dump_json(exclude={"share", "load"})
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state_dict.items()}
    save_file(tensors, path, {"format": FORMAT_VERSION, "plugin": plugin.name, "options": options_json})


def read_diversifier_options(path: Path, plugin_name: str) -> dict[str, object]:
    """Return the options with which the file at `path` was fitted. Raises unless it belongs to `plugin_name`."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise BalgapError(f"Cannot read the fitted diversifier {path}: {error}") from error
    if metadata.get("plugin") != plugin_name:
        raise BalgapError(f"{path} holds {metadata.get('plugin', 'no diversifier')}, not {plugin_name}.")
    if metadata["format"] != FORMAT_VERSION:
        raise BalgapError(
            f"{path} has format {metadata['format']}, and this balgap reads {FORMAT_VERSION}. Upgrade balgap."
        )
    return json.loads(metadata["options"])
