"""The results of the Python API, which the command line prints with `--json`. An unmeasured key is absent."""

from typing import Literal, NotRequired, TypedDict

from balgap.structures.annotations import RunLengthEncoding
from balgap.structures.scores import DatasetScores, Scores
from balgap.structures.summaries import ClassSummary, PrecisionEstimate


class DomainGaps(TypedDict, total=False):
    """H-divergences between pasted and real patches, from 0 (indistinguishable) to 2 (always distinguished)."""

    h_fg: float
    h_bg: float
    h_gap: float
    """The absolute difference of `h_fg` and `h_bg`."""


class StageSummary(TypedDict):
    """One stage of a command, with its cache key and its original compute time."""

    name: str
    key: str
    seconds: float
    cached: bool


class TargetResult(TypedDict):
    """The model's detections on a sample of `images` target images, and the domain gaps to them."""

    images: int
    per_class: dict[str, ClassSummary]
    h_fg: NotRequired[float]
    h_bg: NotRequired[float]
    advice: NotRequired[str]


class FeedbackResult(TypedDict):
    """The number of answers, and the precision at the model's threshold on those that were held out of training."""

    answers: int
    held_out: int
    precision: NotRequired[PrecisionEstimate]
    per_class: dict[str, PrecisionEstimate]


class RunResult(Scores, DomainGaps):
    """The content of `result.json`. Scores and gaps need test images."""

    run_id: str
    format: int
    """The version of this structure."""
    task: str
    synthetic: bool
    preset: str
    seed: int
    device: str
    """The device and its precision."""
    stack: dict[str, str]
    """The plugin names, by kind."""
    mask_source: str
    """Where the seed images' masks came from: "given", the predictor that ran, both joined by "+", or "none"."""
    threshold: float
    min_object_size: NotRequired[int]
    """The object size in pixels down to which the model adds tiles."""
    seconds: float
    """The compute time of all stages, cached or not."""
    notes: list[str]
    per_class: NotRequired[dict[str, Scores]]
    precision_by_recall: NotRequired[dict[str, list[float]]]
    """By class, the precision at 51 evenly spaced recalls from 0 to 1, at an IoU of 0.5."""
    target: NotRequired[TargetResult]
    """What the model detects on the target images."""
    feedback: NotRequired[FeedbackResult]
    """The user's answers, and the precision that they show."""
    stages: list[StageSummary]
    options: dict[str, object]
    """Every resolved option, by dotted name."""


class RerunResult(RunResult):
    """The result of a run that repeats the run `rerun_of`."""

    rerun_of: str
    differences: list[str]
    """A sentence for each input, setting, plugin and library that is not as that run recorded it."""


class DiffResult(TypedDict):
    """A comparison of two `runs`. Each list has the first run's value and the second's; None is a missing one."""

    runs: list[str]
    settings: dict[str, list[str | None]]
    """The parameters that differ."""
    differences: list[str]
    """A sentence for each input, plugin and library that differs."""
    scores: dict[str, list[float | None]]
    per_class: dict[str, dict[str, list[float | None]]]
    same_test_set: bool


class SweepRun(Scores, DomainGaps):
    """One run of a sweep."""

    task: str
    stack: str
    seed: int
    status: Literal["missing", "recorded", "finished", "failed"]
    """A "recorded" run was already in MLflow. A "missing" one occurs only in a dry run."""
    run_id: NotRequired[str]
    seconds: NotRequired[float]
    error: NotRequired[str]
    traceback: NotRequired[str]


class SweepStage(TypedDict):
    """A stage that a sweep computed or, in a dry run, one that it needs, with the number of `runs` that share it."""

    name: str
    key: str
    cached: bool
    seconds: NotRequired[float]
    runs: NotRequired[int]


class SweepResult(TypedDict):
    """The runs and stages of a sweep, and its elapsed time unless it was a dry run."""

    runs: list[SweepRun]
    stages: list[SweepStage]
    seconds: NotRequired[float]


class GapResult(DomainGaps):
    """The mean of repeated gap measurements. A key that ends in `_sd` is their standard deviation."""

    h_fg_sd: NotRequired[float]
    h_bg_sd: NotRequired[float]
    h_object: NotRequired[float]
    """The gap on the objects' own pixels."""
    h_object_sd: NotRequired[float]
    advice: str
    against: Literal["test", "target"]
    """The role of the real images."""
    seconds: float
    notes: list[str]
    stages: list[StageSummary]


class EvaluationResult(DatasetScores):
    """The scores of a model, at its `threshold` where one applies, or of a file of detections."""

    threshold: NotRequired[float]
    notes: list[str]


class GenerationResult(TypedDict):
    """The numbers of images and boxes in a generated dataset, and its class names."""

    images: int
    boxes: int
    classes: list[str]
    notes: list[str]


class MaskResult(TypedDict):
    """The number of masks that were written, and the path of their contact sheet."""

    masks: int
    sheet: str
    notes: list[str]


class PredictionResult(TypedDict):
    """The numbers of images and video frames that were processed, and of detections with at least `threshold`."""

    images: int
    detections: int
    threshold: float
    unreadable: list[str]
    """An error message for each file that could not be read to its end."""
    counts: NotRequired[dict[str, int]]
    """With tracking: the number of distinct objects by class name."""
    dropped_frames: NotRequired[int]
    """Of a camera or a live stream: the frames that were skipped because the model was busy."""


class Question(TypedDict):
    """An entry of `feedback.json` without its `answer`."""

    file_name: str
    bbox: list[float]
    """Left, top, width and height in pixels of the upright image."""
    category_name: str
    score: float
    source: Literal["informative", "random"]
    min_score: NotRequired[float]
    """For a random question: the minimum score of the detections from which it was drawn."""
    model_id: str
    segmentation: NotRequired[RunLengthEncoding]
    format: int
