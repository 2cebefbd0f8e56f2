"""Recommends a next step from the foreground and background H-divergences."""

SATURATION_THRESHOLD = 1.8
"""Above this H-divergence, of at most 2, a further gap cannot be measured."""
IMBALANCE_THRESHOLD = 0.3
"""The difference from which two gaps are unbalanced: about three times the noise of one measurement."""


def recommend_next_step(h_fg: float, h_bg: float) -> str:
    """Return a sentence that says which domain gap to narrow, and with which flag."""
    if min(h_fg, h_bg) > SATURATION_THRESHOLD:
        return "Both gaps are saturated, so their balance means nothing: narrow both, or adapt with --da selftrain."
    if h_fg - h_bg > IMBALANCE_THRESHOLD:
        return "The foreground gap is the larger: diversify the objects with --fg, and then try simplifying with --bg."
    if h_bg - h_fg > IMBALANCE_THRESHOLD:
        return (
            "The background gap is the larger: do not simplify; use backgrounds more like the target's, or --bg vary."
        )
    return "The gaps are balanced: simplifying the backgrounds would only unbalance them."
