"""Options and plugin specs of the domain adapters."""

from pathlib import Path

from pydantic import Field

from balgap import Capability, Options, PluginSpec, hookimpl


class SwdaOptions(Options):
    weight: float = Field(0.1, gt=0)
    """Weight of the local and the global domain loss."""
    gamma: float = Field(5, ge=0)
    """Focusing parameter of the global discriminator's focal loss."""
    context: bool = False
    """Append the discriminators' context vectors to every RoI. The discriminators are then saved with the model."""

    def needs(self) -> frozenset[str]:
        return frozenset({Capability.CONTEXT} if self.context else ())


class ContinueOptions(Options):
    rounds: int = Field(2, ge=1)
    """Number of learning rate cycles; `selftrain` and `repaste` recompute their pseudo-labels before each."""
    steps: int = Field(250, ge=1)
    """Training steps per round."""
    rate: float = Field(0.4, gt=0)
    """Learning rate, relative to the detector's own."""


class SelfTrainOptions(ContinueOptions):
    threshold: float = Field(0.6, gt=0, lt=1)
    """Minimum score of a detection that becomes a pseudo-label."""
    doubt: float = Field(0.2, gt=0, le=1)
    """Minimum score of a detection under `threshold` that becomes an ignore region."""
    mix: float = Field(0.5, gt=0, lt=1)
    """Fraction of each batch that is target images."""


class MeanTeacherOptions(ContinueOptions):
    decay: float = Field(0.99, ge=0, lt=1)
    """The fraction of its weights that the teacher keeps in each step."""
    weight: float = Field(1, gt=0)
    """Weight of the distillation losses."""
    presence: float = Field(0.9, ge=0, le=1)
    """A class is distilled if the mean of the detector's five best scores on the target images is at least this."""
    images: int = Field(200, ge=1)
    """Maximum number of target images on which the presence of the classes is tested."""


class RepasteOptions(ContinueOptions):
    threshold: float = Field(0.6, gt=0, lt=1)
    """Minimum post-processed score of a detection that becomes a pseudo-label and a cutout."""
    doubt: float = Field(0.2, gt=0, le=1)
    """Minimum score of any other detection that becomes an ignore region. It is lower for a low-scoring class."""
    presence: float = Field(0.5, ge=0, le=1)
    """A class gets pseudo-labels if the mean score of its five best distinct detections is at least this."""
    images: int = Field(200, ge=1)
    """Maximum number of target images that are labelled."""
    cutouts: int = Field(48, ge=0)
    """Maximum number of cutouts per class and round."""
    scenes: int = Field(180, ge=1)
    """Number of new scenes per round."""
    mix: float = Field(0.5, gt=0, lt=1)
    """Fraction of each batch that is new scenes."""


class WhitenOptions(Options):
    statistics: Path | None = None
    """Directory of images whose background statistics replace the target's."""
    positives: int = Field(3, ge=2)
    """With --real, the number of labelled objects per class that are used."""


_ROUND_PRESETS: dict[str, dict[str, object]] = {
    "smoke": {"steps": 4},
    "quick": {"rounds": 1, "steps": 150},
    "paper": {"rounds": 1, "steps": 6000, "rate": 1},
    "gpu": {"steps": 1500},
}


def _extend_round_presets(**values_by_preset: dict[str, object]) -> dict[str, dict[str, object]]:
    """Return `_ROUND_PRESETS` with further values, so that a refiner takes as many steps as `continue`."""
    return {preset: values | values_by_preset.get(preset, {}) for preset, values in _ROUND_PRESETS.items()}


@hookimpl
def balgap_adapters() -> list[PluginSpec]:
    return [
        PluginSpec("da", "none", "No adaptation", f"{__name__}.self_training:NoAdaptation"),
        PluginSpec(
            "da",
            "swda",
            "Strong-weak alignment of local and global features",
            f"{__name__}.swda:Swda",
            SwdaOptions,
            {"paper": {"weight": 1, "context": True}},
            needs=frozenset({"target", Capability.TRAINABLE, Capability.TAPS}),
            provides=frozenset({Capability.ALIGNER}),
        ),
        PluginSpec(
            "da",
            "selftrain",
            "Self-training on pseudo-labels of the target images",
            f"{__name__}.self_training:SelfTraining",
            SelfTrainOptions,
            _ROUND_PRESETS,
            needs=frozenset({"target", Capability.TRAINABLE}),
        ),
        PluginSpec(
            "da",
            "meanteacher",
            "Soft targets from a moving average of the detector, on strongly augmented target images",
            f"{__name__}.mean_teacher:MeanTeacher",
            MeanTeacherOptions,
            _extend_round_presets(smoke={"decay": 0.5, "images": 4}, paper={"decay": 0.999}, gpu={"decay": 0.998}),
            needs=frozenset({"target", Capability.TRAINABLE, Capability.REGIONS}),
            api=2,
        ),
        PluginSpec(
            "da",
            "repaste",
            "Pastes the objects that the post-processed model finds in the target images, and onto those images",
            f"{__name__}.repaste:Repaste",
            RepasteOptions,
            _extend_round_presets(
                smoke={"scenes": 4, "images": 2},
                quick={"scenes": 120, "images": 60},
                paper={"scenes": 3000},
                gpu={"scenes": 6000, "images": 2000, "cutouts": 200},
            ),
            needs=frozenset({"target", "seeds", Capability.TRAINABLE, Capability.POSTPROCESSOR}),
            api=2,
        ),
        PluginSpec(
            "da",
            "continue",
            "The steps of selftrain, meanteacher and repaste without target images: their baseline",
            f"{__name__}.self_training:ContinuedTraining",
            ContinueOptions,
            _ROUND_PRESETS,
            needs=frozenset({Capability.TRAINABLE}),
        ),
        PluginSpec(
            "da",
            "whiten",
            "Whitens LDA's templates with the target's statistics; supervised with --real",
            f"{__name__}.whiten:Whitening",
            WhitenOptions,
            needs=frozenset({"target", Capability.WHITENING}),
            provides=frozenset({Capability.REAL}),
        ),
    ]
