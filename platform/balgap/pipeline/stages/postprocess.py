"""The stage that fits a postprocessor."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.engine.stage import Stage, StageInputs
from balgap.models.model_spec import save_weights
from balgap.models.postprocessing import POSTPROCESSOR_WEIGHTS_FILE, PostprocessorSpec
from balgap.storage.artifacts import CutoutStore, WeightsDirectory

if TYPE_CHECKING:
    from balgap.contracts import Postprocessor
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext


@dataclass(frozen=True, kw_only=True)
class FitPostprocessor(Stage[WeightsDirectory]):
    """Outputs a postprocessor's weights. No training stage depends on it, so changing `--post` trains nothing."""

    spec: PostprocessorSpec
    cutouts: Stage[CutoutStore]
    negatives: Stage[CutoutStore] | None

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Fit the postprocessor on `cutouts` and `negatives`, and write its weights."""
        import torch  # noqa: F401  (`ctx.seed_torch` has no effect until torch is imported)

        ctx.seed_torch("weights")
        postprocessor = self.spec.build().to(ctx.device).eval()
        postprocessor.fit(inputs.read(self.cutouts), inputs.read(self.negatives) or (), ctx)
        save_weights(postprocessor, output_directory, POSTPROCESSOR_WEIGHTS_FILE)

    def read_output(self, directory: Path, record: StageRecord) -> WeightsDirectory:
        return WeightsDirectory(directory)

    def load(self, inputs: StageInputs, device: str) -> Postprocessor:
        """Return the fitted postprocessor, for a running stage that depends on this one."""
        return self.spec.load(inputs.read(self), device)
