"""A saved model's directory: `model.json` and safetensors files. It has no pickle and no stored import path."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from balgap.config.request import validate_model
from balgap.models.model_spec import ModelSpec
from balgap.models.postprocessing import PostprocessorSpec
from balgap.models.tiling.predictor import DEFAULT_MAX_DETECTIONS, MIN_OBJECT_SIZE_LIMIT
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin, PluginRegistry
from balgap_registry.plugin_spec import Kind

MODEL_FORMAT = 2
"""Format 1 has only `classes`, `threshold`, `detector` and `context`; the other keys' defaults describe it."""
METADATA_FILE = "model.json"


class UntrustedModelError(BalgapError):
    """A model that can execute code was opened without the caller's consent."""


class PluginMetadata(BaseModel):
    """A configured plugin as `model.json` stores it."""

    name: str
    package: str
    version: str
    options: dict[str, object]

    @classmethod
    def from_plugin(cls, configured_plugin: ConfiguredPlugin) -> PluginMetadata:
        """Describe a plugin. Of an option that is a path, only the file name is kept."""
        options = {name: value.name if isinstance(value, Path) else value for name, value in configured_plugin.options}
        plugin = configured_plugin.plugin
        return cls(name=configured_plugin.name, package=plugin.package, version=plugin.version, options=options)

    def replace_options(self, values: Mapping[str, object]) -> PluginMetadata:
        """Return a copy in which `values` replace the options of their names."""
        return self.model_copy(update={"options": {**self.options, **values}})

    def resolve_plugin(self, kind: Kind, plugin_registry: PluginRegistry) -> ConfiguredPlugin:
        """Return the installed plugin of this name and package, with the stored options."""
        for plugin in plugin_registry.list_by_kind(kind):
            if (plugin.spec.name, plugin.package) == (self.name, self.package):
                options = validate_model(plugin.spec.options, self.options, f"{kind}.{self.name}.")
                return ConfiguredPlugin(plugin, options)
        raise BalgapError(f"This model needs the {kind} plugin {self.name!r}. Install the package {self.package}.")


class ModelMetadata(BaseModel):
    """The content of `model.json`."""

    format: int = MODEL_FORMAT
    classes: list[str]
    threshold: float
    """The default minimum score of the whole model."""
    detector: PluginMetadata
    context: PluginMetadata | None = None
    """The aligner whose context vectors the detector uses."""
    post: PluginMetadata | None = None
    fast_threshold: float | None = None
    """The default minimum score without `post`, if the model has one."""
    fast_options: dict[str, object] = {}
    """The detector options that `--fast` replaces."""
    min_object_size: int | None = Field(None, ge=MIN_OBJECT_SIZE_LIMIT)
    """The long side in pixels of the smallest object for which tiles are added. None decides for each image."""
    max_detections: int = Field(DEFAULT_MAX_DETECTIONS, ge=1)
    """The maximum number of detections per image."""

    @classmethod
    def from_specs(cls, classes: Iterable[str], model_spec: ModelSpec, post: ConfiguredPlugin | None) -> ModelMetadata:
        """Describe a new model. Its thresholds are those of its plugins' specs."""
        detector_threshold = model_spec.detector.plugin.spec.threshold
        return cls(
            classes=list(classes),
            threshold=post.plugin.spec.threshold if post else detector_threshold,
            detector=PluginMetadata.from_plugin(model_spec.detector),
            context=PluginMetadata.from_plugin(model_spec.context) if model_spec.context else None,
            post=PluginMetadata.from_plugin(post) if post else None,
            fast_threshold=detector_threshold if post else None,
        )


@dataclass(frozen=True)
class SavedModel:
    """A model directory whose metadata has been read."""

    directory: Path
    metadata: ModelMetadata

    @classmethod
    def write(cls, directory: Path, metadata: ModelMetadata, weights_directories: Iterable[Path]) -> None:
        """Create `directory` with `metadata` and a copy of each safetensors file in `weights_directories`."""
        directory.mkdir(parents=True, exist_ok=True)
        for weights_directory in weights_directories:
            for path in weights_directory.glob("*.safetensors"):
                shutil.copyfile(path, directory / path.name)
        (directory / METADATA_FILE).write_text(metadata.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def open(cls, directory: Path) -> SavedModel:
        """Read the metadata in `directory`. A newer format is refused."""
        try:
            values = json.loads((directory / METADATA_FILE).read_bytes())
            if values["format"] > MODEL_FORMAT:
                raise BalgapError(
                    f"{directory} has model format {values['format']}: expected at most {MODEL_FORMAT}. Upgrade balgap."
                )
            return cls(directory, ModelMetadata.model_validate(values))
        except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
            raise BalgapError(f"{directory} is not a balgap model: {error}") from error

    def create_model_spec(self, plugin_registry: PluginRegistry, *, trust: bool, fast: bool = False) -> ModelSpec:
        """Resolve the detector's plugins, with `fast_options` if `fast`.

        `trust` allows a detector whose config can execute code.
        """
        metadata = self.metadata
        detector_metadata = metadata.detector.replace_options(metadata.fast_options if fast else {})
        detector = detector_metadata.resolve_plugin("detector", plugin_registry)
        if Capability.RUNS_CODE in detector.provides and not trust:
            raise UntrustedModelError(f"{self.directory} has a config that can run code. To allow it, pass --trust.")
        context = metadata.context.resolve_plugin("da", plugin_registry) if metadata.context else None
        return ModelSpec(detector, len(metadata.classes), context)

    def create_postprocessor_spec(self, plugin_registry: PluginRegistry) -> PostprocessorSpec | None:
        """Resolve the postprocessor's plugin, or return None if the model has none."""
        if self.metadata.post is None:
            return None
        return PostprocessorSpec(self.metadata.post.resolve_plugin("post", plugin_registry), len(self.metadata.classes))
