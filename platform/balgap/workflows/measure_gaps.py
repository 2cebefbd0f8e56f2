"""`balgap gap`: measures the domain gaps between pasted scenes and real images."""

import statistics
from typing import cast

from balgap.config.request import Request
from balgap.metrics.gap_advice import recommend_next_step
from balgap.workflows.auto_balance import GapProbe, create_initial_plan, resolve_auto_axes
from balgap.workflows.result_types import GapResult
from balgap.workflows.run_results import collect_notes, compute_gap_difference, sum_stage_seconds, summarize_stages
from balgap.workflows.session import Session, check_options_used
from balgap_registry.errors import BalgapError


def measure_gaps(session: Session, request: Request, repeat_count: int) -> GapResult:
    """Measure each gap `repeat_count` times, against the test images if there are any, else the target images."""
    check_options_used(request, [create_initial_plan(session, request)])
    balanced = resolve_auto_axes(session, request)
    plan = balanced.plan
    real_samples = plan.task.test or plan.task.target
    if plan.scenes is None or not real_samples:
        raise BalgapError("The gaps lie between pasted scenes and real images. Pass --seeds, and --test or --target.")
    # Target images have no labels, so a preliminary detector locates their objects.
    detection_stage = None if plan.task.test else GapProbe(session, request).detections
    stages = [
        plan.plan_gap_measurement(real_samples, detection_stage, regions, repeat_index)
        for repeat_index in range(repeat_count)
        for regions in (("fg", "bg"), ("object",))
    ]
    stage_results = session.execute(stages, plan.device)
    measurements = [stage_results.read(stage).divergences for stage in stages]

    gaps: dict[str, float] = {}
    for key in ("h_fg", "h_bg", "h_object"):
        values = [measurement[key] for measurement in measurements if key in measurement]
        if values:
            gaps[key] = round(statistics.mean(values), 3)
        if len(values) > 1:
            gaps[f"{key}_sd"] = round(statistics.stdev(values), 3)
    gaps |= compute_gap_difference(gaps)
    result = {
        **gaps,
        "advice": recommend_next_step(gaps["h_fg"], gaps["h_bg"])
        if "h_gap" in gaps
        else "Provide more or larger images.",
        "against": "test" if plan.task.test else "target",
        "seconds": sum_stage_seconds(stage_results),
        "notes": [*collect_notes(plan, stage_results), *balanced.reasons],
        "stages": summarize_stages(stage_results),
    }
    return cast("GapResult", result)
