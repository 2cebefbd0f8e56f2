"""Summaries of a model that need no labels, as they appear in `result.json`."""

from typing import TypedDict


class PrecisionEstimate(TypedDict):
    """The fraction of `count` sampled detections that are correct, with its 95% interval, in percent."""

    precision: float
    low: float
    high: float
    count: int


class ClassSummary(TypedDict):
    """One class on the sampled target images, at the model's threshold."""

    detections: int
    images: int
    """The number of images with at least one detection."""
    confused_with: dict[str, int]
    """By other class: the detections on which it also scores high, plus the answers that corrected this class to it."""
    rejected: int
    """The number of answers that found no object of the task where the reviewed model saw this class."""
    missing_views: dict[str, int]
    """The number of detections by the way in which they differ from all seed images."""
