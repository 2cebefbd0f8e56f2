"""Builds a postprocessor from its plugin, and restores its weights."""

from dataclasses import dataclass
from pathlib import Path

from balgap.contracts import Postprocessor, build_plugin
from balgap.models.model_spec import load_weights
from balgap_registry.plugin_registry import ConfiguredPlugin

POSTPROCESSOR_WEIGHTS_FILE = "post.safetensors"


@dataclass(frozen=True)
class PostprocessorSpec:
    """Everything that determines a postprocessor's architecture."""

    plugin: ConfiguredPlugin
    class_count: int

    def build(self) -> Postprocessor:
        """Construct the postprocessor with untrained weights, without any download."""
        return build_plugin(self.plugin, Postprocessor, self.class_count)

    def load(self, directory: Path, device: str) -> Postprocessor:
        """Construct the postprocessor with the weights saved in `directory`, in evaluation mode on `device`."""
        postprocessor = self.build()
        load_weights(postprocessor, directory / POSTPROCESSOR_WEIGHTS_FILE)
        return postprocessor.to(device).eval()
