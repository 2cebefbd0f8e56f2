"""Static assertions: mypy verifies that each built-in plugin implements the protocol of each of its capabilities.

Nothing imports this module at run time.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import balgap
    from balgap_plugins.backbones.dinov2 import Dinov2Encoder
    from balgap_plugins.bg import simplifiers
    from balgap_plugins.da.mean_teacher import MeanTeacher, TeacherHook
    from balgap_plugins.da.repaste import Repaste
    from balgap_plugins.da.self_training import ContinuedTraining, NoAdaptation, SelfTraining
    from balgap_plugins.da.swda import Swda
    from balgap_plugins.da.whiten import Whitening
    from balgap_plugins.detectors.lda.detector import Lda
    from balgap_plugins.detectors.match import Match
    from balgap_plugins.detectors.mmdet_model import Mmdet
    from balgap_plugins.detectors.rcnn.detector import FasterRcnn
    from balgap_plugins.fg import identity
    from balgap_plugins.fg.cyclegan import CycleGan
    from balgap_plugins.fg.munit import Munit
    from balgap_plugins.fg.relight import Relight
    from balgap_plugins.masks.grabcut import GrabCut
    from balgap_plugins.masks.sam2 import Sam2
    from balgap_plugins.paste.cutpaste import CutPaste
    from balgap_plugins.paste.seed_images import SeedImagePaster
    from balgap_plugins.post.identity import Identity
    from balgap_plugins.post.sam2 import Sam2Postprocessor

    MASK_PREDICTORS: list[type[balgap.MaskPredictor]] = [GrabCut, Sam2]

    DIVERSIFIERS: list[type[balgap.Diversifier]] = [identity.Identity]
    SCENE_DIVERSIFIERS: list[type[balgap.SceneDiversifier]] = [Relight]
    FITTED_DIVERSIFIERS: list[type[balgap.FittedDiversifier]] = [Munit, CycleGan]
    SIMPLIFIERS: list[type[balgap.Simplifier]] = [
        simplifiers.Identity,
        simplifiers.Blur,
        simplifiers.Gray,
        simplifiers.Quantize,
        simplifiers.Vary,
        simplifiers.White,
    ]
    PASTERS: list[type[balgap.Paster]] = [CutPaste, SeedImagePaster]

    ENCODERS: list[type[balgap.Encoder]] = [Dinov2Encoder]
    TRAINABLE_DETECTORS: list[type[balgap.Trainable]] = [FasterRcnn, Mmdet]
    ROI_DETECTORS: list[type[balgap.RoiDetector]] = [FasterRcnn]
    CONTEXT_DETECTORS: list[type[balgap.ContextDetector]] = [FasterRcnn]
    EXPORTABLE_DETECTORS: list[type[balgap.ExportableDetector]] = [FasterRcnn]
    REGION_SCORERS: list[type[balgap.RegionScorer]] = [FasterRcnn]
    CROP_CLASSIFIERS: list[type[balgap.CropClassifier]] = [FasterRcnn]
    CLOSED_FORM_DETECTORS: list[type[balgap.ClosedForm]] = [Lda]
    CUTOUT_DETECTORS: list[type[balgap.CutoutDetector]] = [Match]

    CONTEXT_ALIGNERS: list[type[balgap.ContextAligner]] = [Swda]
    REFINERS: list[type[balgap.Refiner[balgap.Detector]]] = [NoAdaptation]
    TRAINABLE_REFINERS: list[type[balgap.Refiner[balgap.Trainable]]] = [ContinuedTraining, SelfTraining, Repaste]
    REGION_REFINERS: list[type[balgap.Refiner[balgap.RegionScorer]]] = [MeanTeacher]
    TRAINING_HOOKS: list[type[balgap.TrainingHook[balgap.RegionScorer]]] = [TeacherHook]
    LDA_REFINERS: list[type[balgap.Refiner[Lda]]] = [Whitening]

    POSTPROCESSORS: list[type[balgap.Postprocessor]] = [Identity]
    EXPORTABLE_POSTPROCESSORS: list[type[balgap.ExportablePostprocessor]] = [Sam2Postprocessor]
