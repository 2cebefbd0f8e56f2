"""Protocols of the plugins that generate training scenes: mask predictors, diversifiers, simplifiers and pasters."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from pydantic import Field

from balgap.contracts.context import Context, Stateful
from balgap_registry.plugin_spec import Options

if TYPE_CHECKING:
    from numpy.random import Generator

    from balgap.structures import Cutout, Image, Mask, Scene


class MaskPredictor(Protocol):
    """Segments the object in seed images."""

    def predict(self, one_class: Sequence[Image], ctx: Context, /) -> list[Mask]:
        """Return a mask of its image's size for each of the seed images of one class."""


class ImageSegmenter(Protocol):
    """Segments objects in one image. Prompts are in the image's pixels."""

    def segment(
        self,
        *,
        box: Sequence[float] | None = None,
        points: Sequence[tuple[float, float]] = (),
        background_points: Sequence[tuple[float, float]] = (),
    ) -> Mask:
        """Return a mask, of the image's size, of the object in the xyxy `box` and under the (x, y) `points`.

        At least one of the two is given. The mask should exclude `background_points`, and may be empty.
        """


class PromptableMaskPredictor(MaskPredictor, Protocol):
    """A mask predictor that provides "prompts"."""

    def create_segmenter(self, image: Image, ctx: Context, /) -> ImageSegmenter:
        """Do the work that all prompts on `image` share, such as embedding it."""


class DiversifierOptions(Options):
    """Base class of a diversifier's options."""

    share: float = Field(0.5, gt=0, le=1)
    """The fraction of pasted objects to which this method is applied."""


class FittedOptions(DiversifierOptions):
    """Base class of the options of a diversifier that provides "fit"."""

    load: Path | None = None
    """A file that an earlier run wrote under `diversifiers/`, which is loaded instead of fitting."""


class Diversifier(Protocol):
    """Augments an object's appearance."""

    def apply(self, seed: Cutout, rng: Generator, /) -> Image:
        """Return a variant of `seed.image`, of the same size."""


class FittedDiversifier(Diversifier, Stateful, Protocol):
    """A diversifier that provides "fit"."""

    def fit(self, seeds: Sequence[Cutout], style: Sequence[Image], ctx: Context, /) -> None:
        """Learn from the cutouts and from crops of real images. Everything learned must be in `state_dict`."""


class SceneDiversifier(Diversifier, Protocol):
    """A diversifier that provides "scene"."""

    def finish(self, image: Image, rng: Generator, /) -> Image:
        """Return an augmented copy of a pasted scene, with its geometry unchanged."""


class Simplifier(Protocol):
    """Reduces the diversity of backgrounds."""

    def apply(self, image: Image, rng: Generator, /) -> Image:
        """Return the simplified background, of the same size."""


class Pools(Protocol):
    """The objects and backgrounds that a paster samples. No draw from `rng` depends on `--fg` or `--bg`."""

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of a scene."""

    @property
    def seeds(self) -> Sequence[Cutout]:
        """The cutouts of the seed images, without augmentation."""

    @property
    def distractors(self) -> Sequence[Cutout]:
        """The cutouts of the user's distractor images; often empty."""

    def pick(self, rng: Generator) -> int:
        """Sample an index into `seeds`, with classes equally frequent."""

    def variant(self, seed: int, rng: Generator) -> Cutout:
        """Sample a variant of `seeds[seed]`, diversified with the run's probabilities."""

    def photo(self, seed: int, rng: Generator) -> Scene:
        """Return the whole seed image of `seeds[seed]` with its box, padded and scaled to `size`."""

    def background(self, rng: Generator) -> tuple[Image, int]:
        """Sample a simplified background of `size`, and return it with its group."""

    def texture(self, width: int, height: int, rng: Generator) -> Image:
        """Sample a crop of a background that is not simplified."""


class Paster(Protocol):
    """Composes training scenes."""

    def scene(self, index: int, pools: Pools, ctx: Context, /) -> Scene:
        """Return the scene at `index`, which must not depend on the scenes generated before it."""
