"""Prints what a run has learned about its model from target images and from a user's answers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from balgap.cli.display import print_table

if TYPE_CHECKING:
    from balgap.workflows.result_types import FeedbackResult, TargetResult
    from balgap.workflows.target_results import TargetResults


def print_target_results(result: TargetResults) -> None:
    """Print the keys `target` and `feedback` of a run's result, if it has them."""
    if "target" in result:
        _print_target(result["target"])
    if "feedback" in result:
        _print_feedback(result["feedback"])
    elif "target" in result:
        print("To measure precision and to improve the model, answer some questions with `balgap review`.")


def _print_target(target: TargetResult) -> None:
    print(f"On {target['images']} target images:")
    rows = []
    for name, summary in target["per_class"].items():
        confusions = _format_counts(summary["confused_with"])
        if summary["rejected"]:
            confusions.append(f"objects of no class ({summary['rejected']})")
        missing_views = _format_counts(summary["missing_views"])
        rows.append([name, summary["detections"], summary["images"], ", ".join(confusions), ", ".join(missing_views)])
    print_table(["class", "detections", "images", "confused with", "views that the seed images lack"], rows)
    gaps = [f"{key} {value:.2f}" for key in ("h_fg", "h_bg") if (value := target.get(key)) is not None]
    if gaps:
        print(f"Domain gaps to the target images: {', '.join(gaps)}. {target.get('advice', '')}".rstrip())


def _print_feedback(feedback: FeedbackResult) -> None:
    if "precision" not in feedback:
        return
    print("Precision on the random sample of answers:")
    rows = [
        [name, f"{estimate['precision']:.0f}", f"{estimate['low']:.0f} to {estimate['high']:.0f}", estimate["count"]]
        for name, estimate in [*feedback["per_class"].items(), ("all", feedback["precision"])]
    ]
    print_table(["class", "precision", "95% interval", "answers"], rows)


def _format_counts(counts: Mapping[str, int]) -> list[str]:
    return [f"{name} ({count})" for name, count in counts.items()]
