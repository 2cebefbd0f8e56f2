import pytest

from helpers import format_set_arguments

REDUCED_OPTIONS = [
    *("scenes.count=120", "scenes.width=196", "scenes.height=196", "scenes.variants=8"),
    *("train.steps=200", "train.batch=4"),
    *(f"detector.faster-rcnn.{option}" for option in ("width=64", "hidden=128", "rois=32", "proposals=50")),
    "detector.faster-rcnn.sides=[280]",
]
# Means of release 0.1.0 over random seeds 0, 1 and 2, on a CPU in float32.
# `map50` was 78.0, 73.0 and 75.4, and `map` was 39.8, 35.1 and 41.9.
EXPECTED_MAP50, MAP50_TOLERANCE = 75.5, 5
EXPECTED_MAP, MAP_TOLERANCE = 38.9, 6


@pytest.mark.slow
def test_default_stack_reaches_expected_map_on_demo(balgap):
    result = balgap.json(
        "run", "--preset", "smoke", "--device", "cpu", "--seed", 0, *format_set_arguments(*REDUCED_OPTIONS)
    )
    assert result["map50"] == pytest.approx(EXPECTED_MAP50, abs=MAP50_TOLERANCE)
    assert result["map"] == pytest.approx(EXPECTED_MAP, abs=MAP_TOLERANCE)
