"""Builds a detector from its plugins, and saves and restores its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.contracts import (
    AlignableDetector,
    Aligner,
    ContextAligner,
    ContextDetector,
    Detector,
    Encoder,
    EncoderDetector,
    RoiDetector,
    Stateful,
    build_plugin,
)
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.engine.context import StageContext

WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class ModelSpec:
    """Everything that determines a detector's architecture."""

    detector: ConfiguredPlugin
    class_count: int
    context: ConfiguredPlugin | None = None
    """The aligner whose context vectors the detector uses, and which is therefore part of the model."""

    def build(self) -> Detector:
        """Construct the detector with untrained weights, without any download."""
        detector = build_plugin(self.detector, Detector, self.class_count)
        if self.context:
            aligner = cast("ContextAligner", build_aligner(self.context, detector))
            cast("ContextDetector", detector).join_context(aligner)
        return detector

    def build_for_training(self, ctx: StageContext) -> Detector:
        """Construct the detector for training: pretrained layers are loaded, and the others seeded from `ctx`."""
        ctx.seed_torch("weights")
        detector = self.build()
        detector.initialise(ctx)
        return detector

    def load(self, directory: Path, device: str) -> Detector:
        """Construct the detector with the weights saved in `directory`, in evaluation mode on `device`."""
        detector = self.build()
        load_weights(detector, directory / WEIGHTS_FILE)
        return detector.to(device).eval()

    def replace_options(self, values: Mapping[str, object]) -> ModelSpec:
        """Return a copy in which `values` replace the detector's options of their names."""
        if not values:
            return self
        options = self.detector.options
        return replace(
            self, detector=replace(self.detector, options=options.model_validate({**dict(options), **values}))
        )

    def get_encoder(self, detector: Detector) -> Encoder | None:
        """Return the detector's frozen encoder, or None if its options name none."""
        if self.detector.options.encoder() is None:
            return None
        return cast("EncoderDetector", detector).encoder


def build_aligner(aligner: ConfiguredPlugin, detector: Detector) -> Aligner:
    """Construct an aligner for the feature maps of `detector`, which has the capabilities that it needs."""
    arguments: list[object] = [cast("AlignableDetector", detector).tap_channels]
    if Capability.ROIS in aligner.needs:
        arguments.append(cast("RoiDetector", detector).roi_width)
    return build_plugin(aligner, Aligner, *arguments)


def save_weights(module: Stateful, directory: Path, file_name: str = WEIGHTS_FILE) -> None:
    """Write the module's state as a safetensors file in `directory`."""
    from safetensors.torch import save_file

    state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    save_file(state, directory / file_name)


def load_weights(module: Stateful, path: Path) -> None:
    """Load the module's state from a safetensors file."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        module.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise BalgapError(f"The weights in {path} are damaged or belong to another model: {error}") from error
