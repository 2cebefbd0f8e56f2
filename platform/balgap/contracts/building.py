"""Builds plugins, and checks that each has the members of its kind and of its capabilities."""

from typing import TYPE_CHECKING, cast, get_protocol_members

from balgap.contracts import adaptation, detector, formats, generation, postprocessing
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import ConfiguredPlugin
from balgap_registry.plugin_spec import Kind, Part

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_KIND_PROTOCOLS: dict[Kind, type] = {
    "mask": generation.MaskPredictor,
    "fg": generation.Diversifier,
    "bg": generation.Simplifier,
    "paste": generation.Paster,
    "post": postprocessing.Postprocessor,
    "format": formats.Format,
}
_CAPABILITY_PROTOCOLS: dict[str, type] = {
    Capability.PROMPTS: generation.PromptableMaskPredictor,
    Capability.FIT: generation.FittedDiversifier,
    Capability.SCENE: generation.SceneDiversifier,
    Capability.TRAINABLE: detector.Trainable,
    Capability.TAPS: detector.AlignableDetector,
    Capability.ROIS: detector.RoiDetector,
    Capability.CONTEXT: detector.ContextDetector,
    Capability.CUTOUTS: detector.CutoutDetector,
    Capability.CROPS: detector.CropClassifier,
    Capability.REGIONS: adaptation.RegionScorer,
    Capability.ONNX: detector.ExportableDetector,
    Capability.ALIGNER: adaptation.Aligner,
    Capability.WRITE: formats.WritableFormat,
}
"""The other capabilities change how a run is planned, and add no member."""


def build_plugin[T](plugin: ConfiguredPlugin, protocol: TypeForm[T], *arguments: object) -> T:
    """Construct `plugin` from its options and `arguments`, and return it typed as `protocol`.

    Raises `BalgapError` if it lacks a member of its kind's protocol or of a capability that it declares.
    """
    instance = plugin.part.build(*arguments)
    for required_protocol in _list_protocols(plugin):
        _check_members(instance, required_protocol, f"The plugin {plugin.label}")
    return cast("T", instance)


def build_encoder(part: Part) -> detector.Encoder:
    """Construct the frozen encoder that a detector's options name, without its pretrained weights."""
    instance = part.build()
    _check_members(instance, detector.Encoder, f"The encoder {part.impl}")
    return cast("detector.Encoder", instance)


def _list_protocols(plugin: ConfiguredPlugin) -> list[type]:
    """Return every protocol that the plugin's kind, capabilities and options require of it."""
    kind = plugin.plugin.spec.kind
    protocols = [_CAPABILITY_PROTOCOLS[name] for name in sorted(plugin.provides) if name in _CAPABILITY_PROTOCOLS]
    if kind == "post" and Capability.ONNX in plugin.provides:
        protocols = [postprocessing.ExportablePostprocessor]
    elif kind == "detector":
        if Capability.TRAINABLE not in plugin.provides:
            protocols.append(detector.ClosedForm)
        if plugin.options.encoder() is not None:
            protocols.append(detector.EncoderDetector)
    elif kind == "da":
        if Capability.ALIGNER not in plugin.provides:
            protocols.append(adaptation.Refiner)
        elif Capability.CONTEXT in plugin.needs:
            protocols.append(adaptation.ContextAligner)
    else:
        protocols.append(_KIND_PROTOCOLS[kind])
    return protocols


def _check_members(instance: object, protocol: type, subject: str) -> None:
    """Raise a `BalgapError` that names `subject` and each member of `protocol` that `instance` lacks."""
    missing_members = sorted(name for name in get_protocol_members(protocol) if not hasattr(instance, name))
    if missing_members:
        raise BalgapError(
            f"{subject} lacks {', '.join(missing_members)}, which the protocol balgap.{protocol.__name__} requires. "
            f"Add the missing members to {type(instance).__name__}, or correct the `provides` of its PluginSpec."
        )
