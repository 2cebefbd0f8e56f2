"""`balgap run`: executes one request, and records it in MLflow."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from typing import cast

from balgap.config.request import Request
from balgap.datasets.task_id import compute_task_id
from balgap.engine.executor import StageResults
from balgap.engine.source_digest import compute_code_digest
from balgap.engine.stage import compute_digest, sort_topologically
from balgap.imaging.output_manifest import OUTPUT_ENTRIES
from balgap.pipeline.graph import Plan
from balgap.storage.json_text import escape_surrogates
from balgap.storage.outputs import open_output_directory
from balgap.tracking import schema
from balgap.tracking.pyfunc import write_pyfunc_metadata
from balgap.tracking.run_writer import format_metric_key, start_run
from balgap.workflows.auto_balance import AUTO, create_initial_plan, get_auto_axes, resolve_auto_axes
from balgap.workflows.bop_submission import BOP_DIRECTORY_NAME, has_bop_test_set
from balgap.workflows.input_paths import find_paths, list_input_paths, redact_directories
from balgap.workflows.provenance import (
    compute_test_set_id,
    create_data_params,
    create_input_manifest,
    create_software_tags,
)
from balgap.workflows.result_types import RunResult
from balgap.workflows.run_config import write_run_configs
from balgap.workflows.run_results import create_run_result, describe_mask_source, write_run_artifacts
from balgap.workflows.session import Session, check_options_used
from balgap_registry.capabilities import Capability


def run_request(session: Session, request: Request, output_directory: Path | None = None) -> RunResult:
    """Check that each option of `request` has an effect, and then call `record_run`."""
    check_options_used(request, [create_initial_plan(session, request)])
    return record_run(session, request, output_directory)


def record_run(
    session: Session, request: Request, output_directory: Path | None = None, *, tags: Mapping[str, str] | None = None
) -> RunResult:
    """Execute `request` as a new MLflow run with further `tags`. Its artifacts also go to `output_directory`."""
    initial_plan = create_initial_plan(session, request)
    plugin_names = _get_requested_plugin_names(initial_plan, request)
    # MLflow's table shows about 25 characters of a name, and the task's column is off screen.
    method_names = [plugin_names[axis] for axis in ("fg", "bg", "da") if plugin_names[axis] != "none"]
    run_name = request.name or f"{initial_plan.task.name}: {' '.join(method_names) or 'none'}"
    input_manifest = create_input_manifest(initial_plan.task)
    with (
        _open_artifact_directory(output_directory, initial_plan) as directory,
        start_run(session.store, escape_surrogates(run_name)) as run_writer,
    ):
        run_writer.log_params(
            {
                **plugin_names,
                "task": escape_surrogates(initial_plan.task.name),
                "preset": initial_plan.stack.preset,
                "seed": initial_plan.seed,
                "device": initial_plan.device_signature,
                "min_object_size": request.min_object_size,
                **create_data_params(input_manifest),
            }
        )
        run_writer.set_tags(_create_tags(initial_plan, request) | dict(tags or {}))
        run_writer.log_text(schema.INPUTS_FILE_NAME, json.dumps(input_manifest, indent=1))

        balanced = resolve_auto_axes(session, request)
        plan = balanced.plan
        chosen_names = {f"{axis}.chosen": plan.stack.names[axis] for axis in balanced.axes}
        run_writer.log_params(plan.stack.options | chosen_names)
        run_writer.set_tags(create_software_tags(plan) | {schema.MASK_SOURCE_TAG: describe_mask_source(plan)})

        with session.cache.pin(stage.key for stage in sort_topologically(plan.goals)):
            stage_results = session.execute(plan.goals, plan.device)
            result = create_run_result(run_writer.id, plan, StageResults({**stage_results, **balanced.probes}))
            result["notes"] = _redact_notes([*result["notes"], *balanced.reasons], plan, request)
            write_run_artifacts(directory, plan, stage_results, result)
        write_run_configs(directory / schema.CONFIG_FILE_NAME, run_writer.id, request, initial_plan)
        write_pyfunc_metadata(directory / schema.MODEL_DIRECTORY_NAME, run_writer.id, result["threshold"])

        for stage_result in stage_results.values():
            run_writer.log_curves(stage_result.record)
        run_writer.log_metrics(_collect_metrics(result))
        # MLflow renders the note as Markdown, in which indented text is literal.
        run_writer.set_tags({schema.NOTE_TAG: "\n\n".join(indent(note, "    ") for note in result["notes"])})
        run_writer.log_artifacts(directory)
    return result


def compute_run_key(initial_plan: Plan, request: Request) -> str:
    """Return a digest that is equal for runs that compute the same stages. `auto` is not yet resolved in the plan."""
    auto_balance_digest = compute_code_digest(resolve_auto_axes.__module__) if get_auto_axes(request) else ""
    plugin_names = _get_requested_plugin_names(initial_plan, request)
    return compute_digest([initial_plan.goals, initial_plan.task, plugin_names, auto_balance_digest])


@contextmanager
def _open_artifact_directory(output_directory: Path | None, plan: Plan) -> Iterator[Path]:
    """Yield an empty directory that becomes the run's `output_directory`, or is deleted if there is none."""
    if output_directory is None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield Path(temporary_directory)
        return
    # A loaded diversifier state is copied to the new output, so it may come from the previous one.
    copied_paths = {state for state in plan.diversifier_states.values() if plan.scenes and isinstance(state, Path)}
    input_paths = [path for path in list_input_paths(plan) if path not in copied_paths]
    expected_names = [*OUTPUT_ENTRIES["run"], schema.CONFIG_FILE_NAME]
    if has_bop_test_set(plan.task):
        expected_names.append(BOP_DIRECTORY_NAME)
    with open_output_directory(
        output_directory, "run", expected_names=expected_names, input_paths=input_paths
    ) as directory:
        yield directory


def _get_requested_plugin_names(plan: Plan, request: Request) -> dict[str, str]:
    """Return the plugin names by kind, with `auto` where the request has it."""
    return plan.stack.names | dict.fromkeys(get_auto_axes(request), AUTO)


def _redact_notes(notes: list[str], plan: Plan, request: Request) -> list[str]:
    """Return the notes without the names of private directories, since results and MLflow stores are shared."""
    known_paths = [*list_input_paths(plan), *find_paths(request)]
    return [escape_surrogates(note) for note in redact_directories(notes, known_paths)]


def _create_tags(plan: Plan, request: Request) -> dict[str, str]:
    tags = {
        schema.FORMAT_TAG: str(schema.RUN_FORMAT_VERSION),
        schema.RUN_KEY_TAG: compute_run_key(plan, request),
        schema.TASK_ID_TAG: compute_task_id(plan.task),
        schema.STACK_ID_TAG: compute_run_key(replace(plan, seed=0), request),
        schema.NAME_TAG: escape_surrogates(request.name or ""),
        schema.TARGET_DATA_TAG: ", ".join(_list_target_domain_data(plan, request)),
        schema.TRANSDUCTIVE_TAG: str(plan.task.transductive).lower(),
        schema.SYNTHETIC_TAG: str(plan.task.synthetic).lower(),
    }
    if plan.task.test:
        tags[schema.TEST_SET_TAG] = compute_test_set_id(plan.task)
    return tags


def _list_target_domain_data(plan: Plan, request: Request) -> list[str]:
    """Return the stored names of the kinds of target-domain data that the run uses."""
    has_fitted_diversifier = any(Capability.FIT in diversifier.provides for diversifier in plan.stack.fg)
    fits_on_target = has_fitted_diversifier and plan.task.target and not plan.task.style
    adapts_to_target = any("target" in adapter.needs for adapter in plan.stack.da)
    data_kinds = []
    if get_auto_axes(request) or fits_on_target or adapts_to_target:
        data_kinds.append("target photos")
    elif plan.object_size or plan.small_object_options:
        data_kinds.append("target sizes")
    if plan.real:
        data_kinds.append("real labels")
    if plan.task.feedback:
        data_kinds.append("feedback")
    return data_kinds


def _collect_metrics(result: RunResult) -> dict[str, float]:
    """Return the headline metrics, the scores of each class and the time of each stage, by MLflow key."""
    values = cast("Mapping[str, float]", result)
    metrics = {key: values[key] for key in (*schema.HEADLINE_METRICS, *schema.SECONDARY_METRICS) if key in values}
    for class_name, scores in result.get("per_class", {}).items():
        for key, score in cast("Mapping[str, float]", scores).items():
            metrics[format_metric_key(f"class {key}", class_name)] = score
    for stage in result["stages"]:
        metrics[format_metric_key("stage seconds", stage["name"])] = stage["seconds"]
    return metrics
