"""Resolves `--fg auto` and `--bg auto` from the foreground and background domain gaps.

The selection reads no labels and no test image: a preliminary detector locates the objects in the target images.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from balgap.config.request import AXES, Request
from balgap.engine.executor import StageResult
from balgap.metrics.gap_advice import IMBALANCE_THRESHOLD, SATURATION_THRESHOLD
from balgap.pipeline.graph import Plan
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError

AUTO = "auto"
MIN_IMPROVEMENT = 0.15
"""A candidate replaces the baseline only if it is better by more than this, the noise of an H-divergence."""
MAX_DIVERGENCE = 2
INITIAL_PLUGINS = {"fg": "relight", "bg": "none"}
TRAINING_SIZE_PREFIXES = ("scenes.count", "train.", "detector.")
"""The options that a probe leaves to its preset."""


@dataclass(frozen=True)
class Candidate:
    """A plugin and option values that `auto` may select for an axis."""

    axis: str
    name: str
    options: Mapping[str, float] = field(default_factory=dict)

    def apply_to(self, request: Request) -> Request:
        """Return `request` with this candidate selected."""
        values = {f"{self.axis}.{self.name}.{key}": value for key, value in self.options.items()}
        return request.model_copy(update={self.axis: self.name, "set": request.set | values})

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])


DIVERSIFIERS = (Candidate("fg", "none"), Candidate("fg", "relight"), Candidate("fg", "relight", {"strength": 1.6}))
"""The first is the baseline."""
BASELINE_BACKGROUND = Candidate("bg", "none")
SIMPLIFIERS = (Candidate("bg", "gray", {"strength": 0.5}), Candidate("bg", "gray"), Candidate("bg", "blur"))
BACKGROUND_AUGMENTATIONS = (Candidate("bg", "vary"),)


@dataclass(frozen=True)
class BalancedPlan:
    """A plan, with the `auto` axes that were resolved for it, the explanations, and the stages that they took."""

    plan: Plan
    axes: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    probes: Mapping[str, StageResult] = field(default_factory=dict)


def get_auto_axes(request: Request) -> tuple[str, ...]:
    """Return the axes that `request` sets to `auto`."""
    return tuple(axis for axis in INITIAL_PLUGINS if getattr(request, axis) == AUTO)


def create_initial_plan(session: Session, request: Request) -> Plan:
    """Validate `request` and return its plan, with each `auto` axis at its default plugin. No stage runs."""
    axes = get_auto_axes(request)
    plan = session.plan(request.model_copy(update={axis: INITIAL_PLUGINS[axis] for axis in axes}))
    if axes and not (plan.task.target and plan.scenes):
        raise BalgapError(f"--{axes[0]} auto compares pasted scenes with unlabelled images. Give --target DIR.")
    return plan


def resolve_auto_axes(session: Session, request: Request) -> BalancedPlan:
    """Return the final plan of `request`, after measuring the gaps and selecting a plugin for each `auto` axis."""
    initial_plan = create_initial_plan(session, request)
    axes = get_auto_axes(request)
    if not axes:
        return BalancedPlan(initial_plan)
    probe = GapProbe(session, request)
    request = request.model_copy(update=dict.fromkeys(axes, "none"))
    reasons = []
    for axis in axes:
        h_fg = probe.measure_gap(request, "object")
        h_bg = probe.measure_gap(request, "bg")
        select_candidate = _select_diversifier if axis == "fg" else _select_simplifier
        candidate, reason = select_candidate(probe, request, h_fg, h_bg)
        request = candidate.apply_to(request)
        gap_summary = f"The gaps were {h_fg:.2f} on objects and {h_bg:.2f} on backgrounds."
        reasons.append(f"--{axis} auto chose {candidate}. {gap_summary} {reason}")
    return BalancedPlan(session.plan(request), axes, tuple(reasons), probe.stage_results)


def _select_diversifier(probe: GapProbe, request: Request, h_fg: float, h_bg: float) -> tuple[Candidate, str]:
    """Return the diversifier with the smallest object gap, if that gap dominates or is saturated, and the reason."""
    if h_fg - h_bg <= IMBALANCE_THRESHOLD and h_fg <= SATURATION_THRESHOLD:
        return DIVERSIFIERS[0], "The object gap does not dominate."
    gaps = [probe.measure_gap(candidate.apply_to(request), "object") for candidate in DIVERSIFIERS]
    reason = f"The object gap with each method: {_format_gaps(DIVERSIFIERS, gaps)}."
    return DIVERSIFIERS[_find_significant_minimum(gaps)], reason


def _select_simplifier(probe: GapProbe, request: Request, h_fg: float, h_bg: float) -> tuple[Candidate, str]:
    """Return the background plugin that brings the background gap nearest to the object gap, and the reason."""
    if abs(h_fg - h_bg) <= IMBALANCE_THRESHOLD:
        return BASELINE_BACKGROUND, "That is balanced."
    alternatives = SIMPLIFIERS if h_fg > h_bg else BACKGROUND_AUGMENTATIONS
    candidates = (BASELINE_BACKGROUND, *alternatives)
    gaps = [h_bg, *(probe.measure_gap(candidate.apply_to(request), "bg") for candidate in alternatives)]
    # Beyond the object gap a simplifier only makes the scenes less realistic, and a saturated gap is uninformative.
    max_gap = min(h_fg, SATURATION_THRESHOLD) if h_fg > h_bg else h_bg
    imbalances = [abs(h_fg - gap) if gap <= max_gap else MAX_DIVERGENCE for gap in gaps]
    reason = f"The background gap with each method: {_format_gaps(candidates, gaps)}."
    return candidates[_find_significant_minimum(imbalances)], reason


def _find_significant_minimum(values: Sequence[float]) -> int:
    """Return the index of the minimum if it is below `values[0]` by more than `MIN_IMPROVEMENT`, else 0."""
    minimum = min(values)
    return values.index(minimum) if minimum < values[0] - MIN_IMPROVEMENT else 0


def _format_gaps(candidates: Sequence[Candidate], gaps: Sequence[float]) -> str:
    return ", ".join(f"{gap:.2f} with {candidate}" for candidate, gap in zip(candidates, gaps, strict=True))


class GapProbe:
    """Measures the gaps of requests against the target images, at the size of the `quick` preset."""

    def __init__(self, session: Session, request: Request) -> None:
        self.session = session
        self.stage_results: dict[str, StageResult] = {}
        self.preset = "smoke" if request.preset == "smoke" else "quick"
        default_request = request.model_copy(update={axis: None for axis in AXES if axis != "mask"})
        self.detections = self._create_plan(default_request).plan_detection("target")

    def measure_gap(self, request: Request, region: str) -> float:
        """Return the H-divergence of `region` between the scenes of `request` and the target images."""
        plan = self._create_plan(request)
        stage = plan.plan_gap_measurement(plan.task.target, self.detections, (region,))
        results = self.session.execute([stage], plan.device)
        self.stage_results = results | self.stage_results
        gap = results.read(stage).divergences.get(f"h_{region}")
        if gap is None:
            raise BalgapError(
                "A preliminary detector found objects in too few target images to measure the gaps. "
                "Give more target images, or set --fg and --bg explicitly."
            )
        return gap

    def _create_plan(self, request: Request) -> Plan:
        """Return the plan at the probe's size, with the labelled images removed so that no stage can read them."""
        options = request.set
        if self.preset != "smoke":
            options = {key: value for key, value in options.items() if not key.startswith(TRAINING_SIZE_PREFIXES)}
        plan = self.session.plan(request.model_copy(update={"preset": self.preset, "set": options, "da": None}))
        return replace(plan, task=replace(plan.task, test=(), real=(), val=(), feedback=()))
