"""Estimates a detector's precision and score threshold from a random sample of its detections that a user judged."""

import numpy as np
from numpy.typing import NDArray

from balgap.metrics.logits import compute_logits
from balgap.structures.summaries import PrecisionEstimate

TAIL_PROBABILITY = 0.025
"""For a two-sided 95% interval."""
MIN_CALIBRATION_COUNT = 20
MIN_OUTCOME_COUNT = 3
"""Calibration needs at least this many true positives, and as many false positives."""
MIN_LOGIT_SEPARATION = 1e-4
NEWTON_STEP_COUNT = 10


def estimate_precision(is_correct: NDArray[np.bool_]) -> PrecisionEstimate:
    """Return the mean of one or more outcomes, with its Clopper-Pearson interval.

    That interval is conservative, which offsets the selection of the threshold on the same sample.
    """
    from scipy.special import betaincinv

    correct_count, incorrect_count = int(is_correct.sum()), int((~is_correct).sum())
    low = betaincinv(correct_count, incorrect_count + 1, TAIL_PROBABILITY) if correct_count else 0
    high = betaincinv(correct_count + 1, incorrect_count, 1 - TAIL_PROBABILITY) if incorrect_count else 1
    return {
        "precision": round(100 * correct_count / len(is_correct), 1),
        "low": round(100 * float(low), 1),
        "high": round(100 * float(high), 1),
        "count": len(is_correct),
    }


def calibrate_threshold(scores: NDArray[np.float32], is_correct: NDArray[np.bool_]) -> float | None:
    """Return the score at which a detection is as likely correct as not, within the range of `scores`.

    That threshold minimizes false positives plus discarded true positives. It comes from Platt scaling, whose two
    parameters cannot fit the sample's noise as a search over thresholds would. Returns None if the sample is too small,
    or if correctness does not increase with the score.
    """
    from scipy.special import expit

    correct_count = int(is_correct.sum())
    incorrect_count = len(scores) - correct_count
    if len(scores) < MIN_CALIBRATION_COUNT or min(correct_count, incorrect_count) < MIN_OUTCOME_COUNT:
        return None
    logits = compute_logits(scores)
    if logits[is_correct].mean() <= logits[~is_correct].mean() + MIN_LOGIT_SEPARATION:
        return None
    targets = np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / (incorrect_count + 2))

    features = np.column_stack([logits, np.ones_like(logits)])
    parameters = np.zeros(2)
    for _ in range(NEWTON_STEP_COUNT):
        probabilities = expit(features @ parameters)
        hessian = (features.T * probabilities * (1 - probabilities)) @ features
        parameters -= np.linalg.solve(hessian, features.T @ (probabilities - targets))
    slope, intercept = parameters
    if slope <= 0:
        return None
    return round(float(expit(np.clip(-intercept / slope, logits.min(), logits.max()))), 3)
