"""`balgap diff`: compares the settings, inputs, software and scores of two recorded runs."""

from collections.abc import Mapping

from balgap.config.request import AXES
from balgap.reporting.redaction import redact_paths
from balgap.tracking import schema
from balgap.tracking.model_registry import resolve_run_id
from balgap.tracking.run_reader import RunRecord, read_finished_runs, read_json_artifact
from balgap.tracking.store import TrackingStore
from balgap.workflows.provenance import describe_input_differences, describe_software_differences
from balgap.workflows.result_types import DiffResult
from balgap_registry.errors import BalgapError

CLASS_METRICS = ("map50", "map")


def find_run(store: TrackingStore, reference: str) -> RunRecord:
    """Return the finished run behind a run ID, an ID from the leaderboard, an output directory or `NAME@ALIAS`."""
    run_id = resolve_run_id(store, reference)
    for run in read_finished_runs(store):
        if run.id == run_id:
            return run
    raise BalgapError(f"The MLflow store has no finished run {run_id}. `balgap leaderboard` lists those that it has.")


def diff_runs(store: TrackingStore, first_reference: str, second_reference: str) -> DiffResult:
    """Return what differs between two runs, and both runs' scores. None stands for a value that a run lacks."""
    first, second = find_run(store, first_reference), find_run(store, second_reference)
    manifests = [read_json_artifact(store, run.id, schema.INPUTS_FILE_NAME) for run in (first, second)]
    first_classes, second_classes = (
        read_json_artifact(store, run.id, schema.RESULT_FILE_NAME).get("per_class", {}) for run in (first, second)
    )
    return {
        "runs": [first.id, second.id],
        "settings": _diff_params(first, second),
        "differences": describe_input_differences(*manifests) + describe_software_differences(first.tags, second.tags),
        "scores": _pair_values(first.metrics, second.metrics, (*schema.HEADLINE_METRICS, *schema.SECONDARY_METRICS)),
        "per_class": {
            name: _pair_values(first_classes.get(name, {}), second_classes.get(name, {}), CLASS_METRICS)
            for name in first_classes | second_classes
        },
        "same_test_set": any(
            tag in first.tags and first.tags[tag] == second.tags.get(tag)
            for tag in (schema.TEST_SET_TAG, schema.TASK_ID_TAG)
        ),
    }


def _diff_params(first: RunRecord, second: RunRecord) -> dict[str, list[str | None]]:
    """Return the parameters that differ, without the options of a plugin that only one run has."""
    changed_axes = {axis for axis in AXES if first.params[axis] != second.params[axis]}
    differences = {}
    for key in sorted(first.params | second.params, key=lambda key: ("." in key, key)):
        values = [first.params.get(key), second.params.get(key)]
        is_implied = None in values and key.partition(".")[0] in changed_axes and not key.endswith(".chosen")
        if values[0] != values[1] and not is_implied:
            differences[key] = [value and redact_paths(value) for value in values]
    return differences


def _pair_values(
    first: Mapping[str, float], second: Mapping[str, float], keys: tuple[str, ...]
) -> dict[str, list[float | None]]:
    """Return `[first value, second value]` for each of `keys` that either has, with None for a missing one."""
    return {key: [first.get(key), second.get(key)] for key in keys if key in first or key in second}
