"""The platform's own options, addressed as `SECTION.OPTION`."""

from typing import Annotated, Literal

from pydantic import Field

from balgap_registry.plugin_spec import Options

REAL_SHARE_IMAGE_COUNT = 100
"""The default `real.share` is the number of labelled images divided by this, up to `MAX_DEFAULT_REAL_SHARE`."""
MAX_DEFAULT_REAL_SHARE = 0.35

type Elevation = Annotated[float, Field(ge=-90, le=90)]
type PixelLength = Annotated[float, Field(ge=0)]


class Masks(Options):
    predictor: str = "sam2"
    """Mask predictor for the seed images that have no mask."""
    fill_holes: bool = False
    """Fill every hole in a mask, as the paper does."""


class Meshes(Options):
    views: int = Field(48, ge=1, le=1000)
    """Number of rendered views per mesh."""
    size: int = Field(192, ge=32, le=1024)
    """Width and height of a rendered view, in pixels."""
    up: Literal["auto", "x", "y", "z", "-x", "-y", "-z"] = "auto"
    """The axis that points up. `auto` is y for GLB, glTF and OBJ, and z for PLY and STL."""
    elevation: tuple[Elevation, Elevation] = (5, 85)
    """Range of the camera's angle above the horizon, in degrees."""
    azimuth: tuple[float, float] = (0, 360)
    """Range of the camera's angle around the up axis, in degrees."""
    look: Literal["own", "texture", "gray"] = "own"
    """Surface material: the mesh's own colours, crops of the backgrounds, or uniform gray."""


class Scenes(Options):
    count: int = Field(720, ge=1, le=1_000_000)
    """Number of pasted training images. Unless it is set, it grows with a large number of classes."""
    width: int = Field(336, ge=64, le=4096)
    """Scene width in pixels."""
    height: int = Field(336, ge=64, le=4096)
    """Scene height in pixels."""
    variants: int = Field(20, ge=2, le=200)
    """Number of appearance variants per cutout."""
    streamed: int = Field(0, ge=0, le=10_000_000)
    """If not 0, training uses this many scenes, pasted on the fly. The `count` stored ones then serve the gaps."""


class Train(Options):
    steps: int = Field(900, ge=1)
    """Number of optimizer steps."""
    batch: int = Field(4, ge=1, le=256)
    """Batch size, in images."""
    views: int = Field(288, ge=1)
    """Total number of fixed training crops of the target images, and likewise of the labelled real images."""


class Real(Options):
    fraction: float = Field(1, ge=0, le=1)
    """Fraction of the labelled real images that is used. Any value above 0 uses at least one image."""
    share: float | None = Field(None, gt=0, le=1)
    """Fraction of training samples that are real. 1 uses no scenes. Default: 0.01 per image, up to 0.35."""

    def get_sampling_weight(self, image_count: int) -> float:
        """Return `share`, or its default for `image_count` images. A few images sampled often would be overfitted."""
        return self.share or min(image_count / REAL_SHARE_IMAGE_COUNT, MAX_DEFAULT_REAL_SHARE)


class Gap(Options):
    patches: int = Field(10_000, ge=200, le=1_000_000)
    """Number of patches per H-divergence, half from each domain."""
    epochs: int = Field(6, ge=1)
    """Number of training epochs of the domain classifier."""


class Predict(Options):
    """Options of prediction."""

    max_detections: int = Field(1000, ge=1)
    """Maximum number of detections per image. It is stored with the model."""


class Score(Options):
    min_box: tuple[PixelLength, PixelLength] = (0, 0)
    """Minimum long and short side of a test box, in pixels. A smaller box is `difficult` for `voc_map50`."""
    voc: Literal["all-point", "11-point"] = "all-point"
    """Interpolation of the precision-recall curve in VOC's AP."""
    rank_by: Literal["map50", "map", "voc_map50"] = "map50"
    """The metric that orders the leaderboard."""


class Settings(Options):
    """All sections of the platform's options."""

    masks: Masks = Masks()
    meshes: Meshes = Meshes()
    scenes: Scenes = Scenes()
    train: Train = Train()
    real: Real = Real()
    gap: Gap = Gap()
    predict: Predict = Predict()
    score: Score = Score()
