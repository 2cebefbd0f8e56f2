"""What each kind of plugin implements, and what the platform hands it.

A plugin's class takes its options as its first argument. It leaves its inputs unchanged, and takes all its
randomness from the generator or context that it is given.
"""

from balgap.contracts.adaptation import (
    Aligner,
    ContextAligner,
    Refiner,
    RegionScorer,
    RegionScores,
    SampleSource,
    Training,
    TrainingHook,
    TrainingStep,
)
from balgap.contracts.building import build_encoder, build_plugin
from balgap.contracts.context import Context, Stateful, TorchModule
from balgap.contracts.detector import (
    AlignableDetector,
    ClosedForm,
    ContextDetector,
    CropClassifier,
    CutoutDetector,
    Detector,
    Encoder,
    EncoderDetector,
    ExportableDetector,
    Predictor,
    RoiDetector,
    Trainable,
)
from balgap.contracts.formats import Format, WritableFormat
from balgap.contracts.generation import (
    Diversifier,
    DiversifierOptions,
    FittedDiversifier,
    FittedOptions,
    ImageSegmenter,
    MaskPredictor,
    Paster,
    Pools,
    PromptableMaskPredictor,
    SceneDiversifier,
    Simplifier,
)
from balgap.contracts.postprocessing import ExportablePostprocessor, Postprocessor

__all__ = [
    "AlignableDetector",
    "Aligner",
    "ClosedForm",
    "Context",
    "ContextAligner",
    "ContextDetector",
    "CropClassifier",
    "CutoutDetector",
    "Detector",
    "Diversifier",
    "DiversifierOptions",
    "Encoder",
    "EncoderDetector",
    "ExportableDetector",
    "ExportablePostprocessor",
    "FittedDiversifier",
    "FittedOptions",
    "Format",
    "ImageSegmenter",
    "MaskPredictor",
    "Paster",
    "Pools",
    "Postprocessor",
    "Predictor",
    "PromptableMaskPredictor",
    "Refiner",
    "RegionScorer",
    "RegionScores",
    "RoiDetector",
    "SampleSource",
    "SceneDiversifier",
    "Simplifier",
    "Stateful",
    "TorchModule",
    "Trainable",
    "Training",
    "TrainingHook",
    "TrainingStep",
    "WritableFormat",
    "build_encoder",
    "build_plugin",
]
