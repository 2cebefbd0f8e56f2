"""The table of `--fg auto` and `--bg auto` in docs/comparing.md, on stubbed H-divergences."""

import pytest

from balgap.config.request import Request
from balgap.workflows.auto_balance import GapProbe, resolve_auto_axes
from balgap.workflows.session import Session

METHODS = {
    "fg": [("none", None), ("relight", 1), ("relight", 1.6)],
    "bg": [("none", None), ("gray", 0.5), ("gray", 1), ("blur", None), ("vary", None)],
}
"""The name and strength of each candidate, in the order of the gaps in the tests' parameters."""


def get_method(name, options, axis):
    has_strength = name in ("relight", "gray")
    return name, options.get(f"{axis}.{name}.strength", 1) if has_strength else None


@pytest.fixture
def select_methods(task, monkeypatch):
    """A function that resolves `auto` where each of `METHODS` has the given gap, and returns the methods by axis."""

    def select(object_gaps, background_gaps, **flags):
        def measure_gap(probe, request, region):
            axis, gaps = ("fg", object_gaps) if region == "object" else ("bg", background_gaps)
            return gaps[METHODS[axis].index(get_method(getattr(request, axis), request.set, axis))]

        monkeypatch.setattr(GapProbe, "measure_gap", measure_gap)
        request = Request.from_mapping({"task": task, "preset": "smoke", "fg": "none", "bg": "none"} | flags)
        stack = resolve_auto_axes(Session(), request).plan.stack
        return {axis: get_method(stack.names[axis], stack.options, axis) for axis in METHODS}

    return select


@pytest.mark.parametrize(
    ("object_gaps", "background_gap", "expected_method"),
    [
        pytest.param([1.25, 0.5, 0.4], 1.0, ("none", None), id="balanced"),
        pytest.param([0.8, 0.3, 0.2], 1.5, ("none", None), id="larger background gap"),
        pytest.param([1.35, 1.1, 1.3], 1.0, ("relight", 1), id="default strength narrows most"),
        pytest.param([1.6, 1.4, 1.2], 1.0, ("relight", 1.6), id="high strength narrows most"),
        pytest.param([1.6, 1.5, 1.47], 1.0, ("none", None), id="improvement under 0.15"),
        pytest.param([1.85, 1.68, 1.8], 1.9, ("relight", 1), id="balanced but saturated"),
    ],
)
def test_fg_auto_follows_documented_rule(select_methods, object_gaps, background_gap, expected_method):
    assert select_methods(object_gaps, [background_gap], fg="auto")["fg"] == expected_method


@pytest.mark.parametrize(
    ("object_gap", "background_gaps", "expected_method"),
    [
        pytest.param(1.25, [1.0, 1.2, 1.25, 1.25, 0.5], ("none", None), id="balanced"),
        pytest.param(1.5, [0.8, 1.0, 1.4, 1.2, 1.5], ("gray", 1), id="gray is nearest"),
        pytest.param(1.5, [0.8, 1.0, 1.2, 1.4, 1.5], ("blur", None), id="blur is nearest"),
        pytest.param(1.5, [0.8, 1.1, 1.55, 1.6, 1.5], ("gray", 0.5), id="nearer ones exceed the object gap"),
        pytest.param(1.5, [0.8, 1.6, 1.7, 1.8, 1.5], ("none", None), id="all exceed the object gap"),
        pytest.param(1.95, [0.8, 1.3, 1.9, 1.85, 1.5], ("gray", 0.5), id="nearer ones are saturated"),
        pytest.param(0.8, [1.5, 0.8, 0.8, 0.8, 1.3], ("vary", None), id="vary narrows a larger background gap"),
        pytest.param(0.8, [1.5, 0.8, 0.8, 0.8, 1.4], ("none", None), id="vary narrows it by under 0.15"),
    ],
)
def test_bg_auto_follows_documented_rule(select_methods, object_gap, background_gaps, expected_method):
    assert select_methods([object_gap], background_gaps, bg="auto")["bg"] == expected_method


def test_bg_auto_uses_object_gap_after_diversification(select_methods):
    methods = select_methods([1.6, 1.1, 1.4], [1.0, 1.3, 1.5, 1.4, 1.0], fg="auto", bg="auto")
    assert methods == {"fg": ("relight", 1), "bg": ("none", None)}
