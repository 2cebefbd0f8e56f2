"""Collects what a run has learned about its model from unlabelled target images and from a user's answers."""

from typing import TypedDict

from balgap.engine.executor import StageResults
from balgap.metrics.gap_advice import recommend_next_step
from balgap.pipeline.feedback_graph import FeedbackGraph
from balgap.workflows.result_types import FeedbackResult, TargetResult


class TargetResults(TypedDict, total=False):
    """Keys of `result.json`. `target` needs target images and no test images."""

    target: TargetResult
    feedback: FeedbackResult


def collect_target_results(plan: FeedbackGraph, stage_results: StageResults) -> TargetResults:
    """Return the keys of `TargetResults` that the run has."""
    results: TargetResults = {}
    if plan.task.feedback:
        held_out_count = sum(answer.is_held_out for answer in plan.task.feedback)
        feedback = FeedbackResult(answers=len(plan.task.feedback), held_out=held_out_count, per_class={})
        if plan.sampled_precision:
            estimates = stage_results.read(plan.sampled_precision)
            feedback["per_class"] = estimates["per_class"]
            if "overall" in estimates:
                feedback["precision"] = estimates["overall"]
        results["feedback"] = feedback
    if plan.target_summary:
        target = TargetResult(images=len(plan.target_summary.files), per_class=stage_results.read(plan.target_summary))
        gaps = stage_results.read(plan.target_gaps).divergences if plan.target_gaps else {}
        if "h_fg" in gaps:
            target["h_fg"] = gaps["h_fg"]
        if "h_bg" in gaps:
            target["h_bg"] = gaps["h_bg"]
        if "h_fg" in gaps and "h_bg" in gaps:
            target["advice"] = recommend_next_step(gaps["h_fg"], gaps["h_bg"])
        results["target"] = target
    return results
