"""The capabilities that a plugin can list in `provides` and `needs`."""

from collections.abc import Collection
from enum import StrEnum

from balgap_registry.errors import create_unknown_name_error


class Capability(StrEnum):
    """Each member equals its string, so a `PluginSpec` takes either."""

    PROMPTS = "prompts"
    """A mask predictor that also takes box and point prompts: `PromptableMaskPredictor`."""
    FIT = "fit"
    """A diversifier that learns: `FittedDiversifier`."""
    SCENE = "scene"
    """A diversifier that also augments whole scenes: `SceneDiversifier`."""
    PHOTOS = "photos"
    """A paster that returns the seed images themselves, so `--fg` and `--bg` are refused."""
    TRAINABLE = "trainable"
    """A detector that the platform trains: `Trainable`."""
    TAPS = "taps"
    """A detector that exposes feature maps: `AlignableDetector`."""
    ROIS = "rois"
    """A detector that exposes RoI features: `RoiDetector`."""
    CONTEXT = "context"
    """A detector that accepts an aligner's context vectors: `ContextDetector`."""
    CUTOUTS = "cutouts"
    """A detector that is fitted on the cutouts: `CutoutDetector`."""
    ONNX = "onnx"
    """A detector or postprocessor that exports: `ExportableDetector` or `ExportablePostprocessor`."""
    CROPS = "crops"
    """A detector that scores boxes in magnified crops: `CropClassifier`."""
    REGIONS = "regions"
    """A detector whose raw outputs a teacher and a student compare: `RegionScorer`."""
    RUNS_CODE = "runs-code"
    """A detector whose saved models can execute code, and need `--trust`."""
    WHITENING = "whitening"
    """A detector with the interface of the built-in `lda`, whose templates `whiten` adapts."""
    ALIGNER = "aligner"
    """An adapter whose losses join the first training: `Aligner`."""
    REAL = "real"
    """An adapter that takes the `real` images in place of a closed-form detector's `fit`."""
    POSTPROCESSOR = "postprocessor"
    """In a refiner's `needs`: it calls `Training.detect_target` with `postprocess=True`."""
    WRITE = "write"
    """A format that also writes: `WritableFormat`."""


ROLE_NAMES = ("seeds", "masks", "backgrounds", "distractors", "style", "target", "real", "test")
"""The roles of a task's directories, which `needs` may also list."""

CAPABILITIES_BY_KIND: dict[str, frozenset[Capability]] = {
    "mask": frozenset({Capability.PROMPTS}),
    "fg": frozenset({Capability.FIT, Capability.SCENE}),
    "paste": frozenset({Capability.PHOTOS}),
    "detector": frozenset(
        {
            Capability.TRAINABLE,
            Capability.TAPS,
            Capability.ROIS,
            Capability.CONTEXT,
            Capability.CUTOUTS,
            Capability.ONNX,
            Capability.CROPS,
            Capability.REGIONS,
            Capability.RUNS_CODE,
            Capability.WHITENING,
        }
    ),
    "da": frozenset({Capability.ALIGNER, Capability.REAL}),
    "post": frozenset({Capability.ONNX}),
    "format": frozenset({Capability.WRITE}),
}


def validate_capabilities(kind: str, name: str, provides: Collection[str], needs: Collection[str]) -> None:
    """Raise an error that names the first unknown entry of a plugin's `provides` or `needs`.

    A name of the form PACKAGE/NAME is a third-party capability, and is always accepted.
    """
    checks: dict[str, tuple[Collection[str], Collection[str]]] = {
        "provides": (provides, CAPABILITIES_BY_KIND.get(kind, ())),
        "needs": (needs, [*ROLE_NAMES, *CAPABILITIES_BY_KIND["detector"], Capability.POSTPROCESSOR]),
    }
    for field_name, (entries, valid_entries) in checks.items():
        for entry in sorted(entries):
            if entry not in valid_entries and "/" not in entry:
                raise create_unknown_name_error(
                    f"capability in the `{field_name}` of {kind}.{name}:", str(entry), valid_entries
                )
