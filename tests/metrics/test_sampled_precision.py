import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest

from balgap.metrics.sampled_precision import calibrate_threshold, estimate_precision


def simulate_detections(count, rng):
    """Return scores, and whether each detection is correct, which is as likely as not at a score of `expit(0.4)`."""
    logits = rng.uniform(-1, 4, count)
    return expit(logits).astype(np.float32), rng.random(count) < expit(1.2 * (logits - 0.4))


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_interval_equals_scipy_exact_interval(outcomes):
    expected = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="exact")
    estimate = estimate_precision(np.array(outcomes))
    assert (estimate["low"], estimate["high"]) == pytest.approx((100 * expected.low, 100 * expected.high), abs=0.06)


@pytest.mark.parametrize("sample_size", [10, 40, 100])
def test_interval_covers_true_precision_at_the_threshold_that_the_sample_selected(sample_size):
    rng = np.random.default_rng(sample_size)
    scores, is_correct = simulate_detections(5000, rng)
    outcomes = []
    for _ in range(1000):
        indices = rng.choice(len(scores), sample_size, replace=False)
        threshold = calibrate_threshold(scores[indices], is_correct[indices]) or 0.5
        estimate = estimate_precision(is_correct[indices][scores[indices] >= threshold])
        outcomes.append(estimate["low"] <= 100 * is_correct[scores >= threshold].mean() <= estimate["high"])
    assert 0.93 <= np.mean(outcomes) <= 0.99


def test_threshold_converges_to_the_score_of_even_odds():
    assert calibrate_threshold(*simulate_detections(20_000, np.random.default_rng(0))) == pytest.approx(
        expit(0.4), abs=0.02
    )


@pytest.mark.parametrize("is_correct", [np.ones(40, bool), np.arange(40) < 20], ids=["no errors", "inverted"])
def test_uninformative_sample_gives_no_threshold(is_correct):
    assert calibrate_threshold(np.linspace(0.3, 0.9, 40, dtype=np.float32), is_correct) is None
