"""`balgap rerun`: repeats a recorded run, and names what has changed since."""

import json
from contextlib import suppress
from pathlib import Path

from balgap.config.request import AXES, Request, read_toml
from balgap.config.resolver import Resolver
from balgap.datasets.task_id import compute_task_id
from balgap.pipeline.graph import Plan
from balgap.reporting.redaction import redact_paths
from balgap.tracking import schema
from balgap.tracking.run_reader import RunRecord, read_json_artifact
from balgap.tracking.run_writer import format_param
from balgap.workflows.auto_balance import AUTO, INITIAL_PLUGINS, create_initial_plan, get_auto_axes
from balgap.workflows.diff_runs import find_run
from balgap.workflows.provenance import (
    create_input_manifest,
    create_software_tags,
    describe_input_differences,
    describe_software_differences,
)
from balgap.workflows.result_types import RerunResult
from balgap.workflows.run import record_run
from balgap.workflows.run_config import get_local_config_path
from balgap.workflows.session import Session, check_options_used
from balgap_registry.errors import BalgapError


def repeat_run(session: Session, reference: str, flags: Request, output_directory: Path | None = None) -> RerunResult:
    """Record a new run with the settings of the run `reference`, except for those that `flags` sets."""
    run = find_run(session.store, reference)
    request = flags.with_defaults(_restore_request(session, run, flags))
    changes_stack = flags.set or flags.preset or any(getattr(flags, axis) for axis in AXES)
    if changes_stack:
        request = request.model_copy(update={"name": flags.name})
    plan = create_initial_plan(session, request)
    check_options_used(request, [plan])

    differences = _describe_differences(session, run, plan, request)
    heading = f"Differences from run {run.id}:" if differences else f"The inputs and software are those of {run.id}."
    session.listener.on_message("\n  ".join([heading, *differences]))
    result = record_run(session, request, output_directory, tags={schema.RERUN_TAG: run.id})
    return {**result, "rerun_of": run.id, "differences": differences}


def _restore_request(session: Session, run: RunRecord, flags: Request) -> Request:
    """Return the run's request, with its recorded value for each plugin and option whose default is another now."""
    config_path = get_local_config_path(run.id)
    if config_path.exists():
        request = Request.from_mapping(read_toml(config_path), config_path)
    elif flags.task or flags.seeds or flags.real:
        keys = ("preset", "seed", "min_object_size")
        values = {key: _parse_param(run.params[key]) for key in keys if key in run.params}
        values |= {axis: AUTO for axis in INITIAL_PLUGINS if run.params[axis] == AUTO}
        values |= {"transductive": run.tags[schema.TRANSDUCTIVE_TAG] == "true", "name": run.tags[schema.NAME_TAG]}
        request = Request.from_mapping(values)
    else:
        raise BalgapError(
            f"The paths of run {run.id} are not stored in this BALGAP_HOME. "
            f"Give its task, {run.params['task']}, as --task DIR, or as --seeds DIR and the other roles."
        )
    session.plugin_registry.add_files(flags.plugin or request.plugin or ())
    request = Request(set=flags.set, origins=flags.origins).with_defaults(request)  # may replace a missing file

    # The resolver's own defaults depend on the paster and the detector, so those are restored first.
    for axis in ("paste", "detector", *AXES):
        if run.params[axis] not in (AUTO, _resolve_names_and_options(session, request)[0][axis]):
            request = request.model_copy(update={axis: run.params[axis]})
    auto_prefixes = tuple(f"{axis}." for axis in get_auto_axes(request))
    current_options = _resolve_names_and_options(session, request)[1]
    options = {}
    for key, text in run.params.items():
        is_option = key in current_options or key.startswith("format.")
        names_file = "@" in text or redact_paths(text) != text
        is_restorable = is_option and not (names_file or key in request.set or key.startswith(auto_prefixes))
        if is_restorable and text != format_param(current_options.get(key)):
            options[key] = _parse_param(text)
    return Request(set=options, origins=dict.fromkeys(options, Path())).with_defaults(request)


def _resolve_names_and_options(session: Session, request: Request) -> tuple[dict[str, str], dict[str, object]]:
    """Return the plugin names that `request` selects today, and their options."""
    updates = {axis: INITIAL_PLUGINS[axis] for axis in get_auto_axes(request)}
    stack = Resolver(request.model_copy(update=updates), session.plugin_registry).resolve_stack()
    return stack.names, stack.options


def _describe_differences(session: Session, run: RunRecord, plan: Plan, request: Request) -> list[str]:
    """Return a sentence for each input, setting, plugin and library of `plan` that is not that of `run`."""
    manifest = read_json_artifact(session.store, run.id, schema.INPUTS_FILE_NAME)
    differences = describe_input_differences(manifest, create_input_manifest(plan.task))
    if not differences and compute_task_id(plan.task) != run.tags[schema.TASK_ID_TAG]:
        differences.append("The task's content differs, although no changed file can be named.")

    auto_axes = get_auto_axes(request)
    settings = plan.stack.names | dict.fromkeys(auto_axes, AUTO)
    settings |= {"preset": plan.stack.preset, "seed": str(plan.seed), "device": plan.device_signature}
    settings["min_object_size"] = format_param(request.min_object_size)
    for key, value in plan.stack.options.items():
        if key.partition(".")[0] not in auto_axes:
            settings[key] = format_param(value)
    for key, text in settings.items():
        if run.params.get(key, text) != text:
            differences.append(f"{key} changed from {run.params[key]} to {text}.")
    return differences + describe_software_differences(run.tags, create_software_tags(plan))


def _parse_param(text: str) -> object:
    """Return the value of an MLflow parameter: a string is stored as it is, and any other value as JSON."""
    with suppress(ValueError):
        return json.loads(text)
    return text
