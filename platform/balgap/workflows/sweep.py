"""Runs many requests on one cache, so that each shared stage is computed once."""

import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from balgap.config.request import AXES, Request
from balgap.engine.stage import Stage, sort_topologically
from balgap.pipeline.graph import Plan
from balgap.reporting.redaction import redact_paths
from balgap.tracking.run_reader import read_finished_runs
from balgap.tracking.schema import HEADLINE_METRICS, RUN_KEY_TAG
from balgap.workflows.auto_balance import create_initial_plan, resolve_auto_axes
from balgap.workflows.ray_cluster import ClusterSession, connect_to_cluster
from balgap.workflows.result_types import RunResult, SweepResult, SweepRun, SweepStage
from balgap.workflows.run import compute_run_key, record_run
from balgap.workflows.session import Session, check_options_used
from balgap_registry.errors import BalgapError, UnknownNameError


@dataclass
class _SweepRun:
    request: Request
    summary: SweepRun
    """The run's row in the sweep's result."""
    plan: Plan | None = None
    """None if the run is already recorded or its request is invalid."""
    key: str | None = None
    """Equal for runs that compute the same stages."""


def describe_sweep(session: Session, requests: Sequence[Request], ray: str | None = None) -> SweepResult:
    """Return a sweep's `runs` and the `stages` that they share, without computing any.

    With `ray`, the address of a cluster, the stage keys are those of its workers' device.
    """
    with _open_sweep_session(session, requests, ray) as sweep_session:
        runs = _plan_runs(sweep_session, requests)
    stages = [stage for run in runs if run.plan for stage in sort_topologically(run.plan.goals)]
    run_counts = Counter(stage.key for stage in stages)
    stage_names = {stage.key: stage.name for stage in stages}
    stage_summaries: list[SweepStage] = [
        {"name": name, "key": key, "runs": run_counts[key], "cached": session.cache.has_entry(key)}
        for key, name in stage_names.items()
    ]
    return {"runs": [run.summary for run in runs], "stages": stage_summaries}


def run_sweep(session: Session, requests: Sequence[Request], ray: str | None = None) -> SweepResult:
    """Run each request that MLflow has not recorded, on the Ray cluster at `ray` if provided.

    A failed run does not stop the others. Returns a summary of each of the `runs`, the `stages` that this process
    computed, and the elapsed `seconds`.
    """
    start_time = time.perf_counter()
    computed_stages: list[SweepStage] = []
    with _open_sweep_session(session, requests, ray) as sweep_session:
        runs = _plan_runs(sweep_session, requests)
        pending_runs = [run for run in runs if run.plan]
        with _precompute_on_cluster(sweep_session, pending_runs):
            for position, run in enumerate(pending_runs, 1):
                description = "{stack}, task {task}, random seed {seed}".format_map(run.summary)
                session.listener.on_message(f"\nRun {position} of {len(pending_runs)}: {description}")
                computed_stages += _execute_run(sweep_session, run)
    elapsed_seconds = round(time.perf_counter() - start_time, 1)
    return {"runs": [run.summary for run in runs], "stages": computed_stages, "seconds": elapsed_seconds}


@contextmanager
def _open_sweep_session(session: Session, requests: Sequence[Request], ray_address: str | None) -> Iterator[Session]:
    """Yield `session`, or a copy that computes on the Ray cluster at `ray_address` if provided."""
    if not ray_address:
        yield session
        return
    plugin_files = sorted({path for request in requests for path in request.plugin or ()})
    with connect_to_cluster(session, ray_address, plugin_files) as cluster_session:
        yield cluster_session


@contextmanager
def _precompute_on_cluster(session: Session, runs: Sequence[_SweepRun]) -> Iterator[None]:
    """On a cluster, compute the stages of all `runs` in parallel, and keep them cached until the context exits.

    Errors are ignored here: each recurs when its run executes, and is then recorded.
    """
    if not isinstance(session, ClusterSession):
        yield
        return
    goals: list[Stage] = []
    for run in runs:
        with suppress(Exception):
            goals += resolve_auto_axes(session, run.request).plan.goals
    with session.cache.pin(stage.key for stage in sort_topologically(goals)):
        session.compute_stages(goals)
        yield


def _execute_run(session: Session, run: _SweepRun) -> list[SweepStage]:
    """Execute and record `run`, update its summary, and return the stages that were not cached."""
    try:
        result = record_run(session, run.request)
    except BalgapError as error:
        run.summary |= {"status": "failed", "error": str(error)}
        session.listener.on_message(f"Failed: {error}")
        return []
    except Exception as error:  # A plugin can raise anything, and its author needs the traceback.
        traceback_text = traceback.format_exc()
        run.summary |= {"status": "failed", "error": repr(error), "traceback": traceback_text}
        session.listener.on_message(f"Failed:\n{traceback_text}")
        return []
    run.summary |= {"status": "finished", "run_id": result["run_id"]}
    _copy_headline_metrics(result, run.summary)
    return [
        SweepStage(name=stage["name"], key=stage["key"], seconds=stage["seconds"], cached=False)
        for stage in result["stages"]
        if not stage["cached"]
    ]


def _plan_runs(session: Session, requests: Sequence[Request]) -> list[_SweepRun]:
    """Plan each distinct request. An unknown name stops the sweep, and an invalid combination fails only its run."""
    runs: list[_SweepRun] = []
    for request, variations in zip(requests, _find_variations(requests), strict=True):
        summary = _create_summary(request, variations)
        try:
            plan = create_initial_plan(session, request)
            key = compute_run_key(plan, request)
        except UnknownNameError:
            raise
        except BalgapError as error:
            runs.append(_SweepRun(request, summary | {"status": "failed", "error": str(error)}))
            continue
        is_duplicate = any(run.key == key and run.request.task == request.task for run in runs)
        if not is_duplicate:
            used_variations = {
                name: value for name, value in variations.items() if "." not in name or name in plan.stack.options
            }
            summary = _create_summary(request, used_variations) | {"task": plan.task.name}
            runs.append(_SweepRun(request, summary, plan, key))
    plans = [run.plan for run in runs if run.plan]
    if not plans:
        raise BalgapError(runs[0].summary["error"])
    check_options_used(requests[0], plans)

    _skip_recorded_runs(session, runs)
    for run in runs:
        if "error" in run.summary:
            session.listener.on_message(f"{run.summary['stack']} cannot run: {run.summary['error']}")
    return runs


def _skip_recorded_runs(session: Session, runs: Sequence[_SweepRun]) -> None:
    """Clear the plan of each run that MLflow has as finished, and copy its metrics to the summary."""
    records_by_key = {record.tags[RUN_KEY_TAG]: record for record in read_finished_runs(session.store)}
    for run in runs:
        if run.key is not None and run.key in records_by_key:
            record = records_by_key[run.key]
            run.plan = None
            run.summary |= {"status": "recorded", "run_id": record.id}
            _copy_headline_metrics(record.metrics, run.summary)


def _find_variations(requests: Sequence[Request]) -> list[dict[str, str]]:
    """Return each request's flags and options that differ among the requests of the same name or plugins."""
    values_per_request = []
    for request in requests:
        flags = request.model_dump(exclude={*AXES, "task", "name", "seed", "plugin", "set", "origins"})
        if request.name:
            flags |= request.model_dump(include=set(AXES))
        values = {key: value for key, value in (flags | request.set).items() if value is not None}
        values_per_request.append({key: redact_paths(str(value)) for key, value in values.items()})
    labels = [_get_label(request) for request in requests]
    groups: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for label, texts in zip(labels, values_per_request, strict=True):
        groups[label].append(texts)
    return [
        {key: text for key, text in texts.items() if any(other.get(key) != text for other in groups[label])}
        for label, texts in zip(labels, values_per_request, strict=True)
    ]


def _get_label(request: Request) -> str:
    """Return the request's name, or else the plugins that it names."""
    return request.name or " ".join(f"{axis}={getattr(request, axis)}" for axis in AXES if getattr(request, axis))


def _create_summary(request: Request, variations: Mapping[str, str]) -> SweepRun:
    """Return the run's row with the status "missing". `variations` are appended to its stack's label."""
    description = " ".join([_get_label(request), *(f"{key}={value}" for key, value in variations.items())])
    return {
        "task": request.task.name if request.task else "",
        "stack": description.strip() or "defaults",
        "seed": request.seed or 0,
        "status": "missing",
    }


def _copy_headline_metrics(metrics: RunResult | Mapping[str, float], summary: SweepRun) -> None:
    for key in HEADLINE_METRICS:
        if key in metrics:
            summary[key] = metrics[key]
