"""Converts detection scores to logits."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

SCORE_EPSILON = 1e-4


def compute_logits(scores: ArrayLike, min_score: float = SCORE_EPSILON) -> NDArray[np.float64]:
    """Return the log-odds of `scores`, clipped to [`min_score`, 1 - `SCORE_EPSILON`] so that all are finite."""
    probabilities = np.asarray(scores, np.float64).clip(min_score, 1 - SCORE_EPSILON)
    return np.log(probabilities / (1 - probabilities))
