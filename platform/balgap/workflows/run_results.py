"""Collects the outputs of a run's stages into its result and its output directory."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from balgap.config.resolver import GIVEN_MASKS
from balgap.datasets.coco_results import DETECTIONS_FILE_NAME, serialize_detections
from balgap.engine.executor import StageResults
from balgap.engine.stage import sort_topologically
from balgap.models.serialization import SavedModel
from balgap.pipeline.graph import Plan
from balgap.pipeline.stages.masks import PredictMasks
from balgap.storage.json_text import format_json
from balgap.tracking import schema
from balgap.workflows.bop_submission import BOP_DIRECTORY_NAME, has_bop_test_set, write_bop_submission
from balgap.workflows.detections_file import DetectionsWriter
from balgap.workflows.result_types import RunResult, StageSummary
from balgap.workflows.target_results import collect_target_results

DIVERSIFIER_DIRECTORY_NAME = "diversifiers"


def create_run_result(run_id: str, plan: Plan, stage_results: StageResults) -> RunResult:
    """Return the content of `result.json`, with the headline metrics first."""
    metadata = plan.read_model_metadata(stage_results)
    measurements: dict[str, object] = {"threshold": metadata.threshold}
    if metadata.min_object_size is not None:
        measurements["min_object_size"] = metadata.min_object_size
    divergences = stage_results.read(plan.gaps).divergences if plan.gaps else {}
    measurements |= divergences
    if plan.score:
        measurements |= stage_results.read(plan.score)
    measurements |= compute_gap_difference(divergences)
    measurements["seconds"] = sum_stage_seconds(stage_results)

    notes = collect_notes(plan, stage_results)
    notes.append(plan.describe_smallest_object(metadata.min_object_size))
    if not plan.task.test:
        notes.append("Accuracy is unmeasured, since the task has no test images.")
    result: dict[str, object] = {
        "run_id": run_id,
        **{key: measurements[key] for key in schema.HEADLINE_METRICS if key in measurements},
        "format": schema.RUN_FORMAT_VERSION,
        "task": plan.task.name,
        "synthetic": plan.task.synthetic,
        "preset": plan.stack.preset,
        "seed": plan.seed,
        "device": plan.device_signature,
        "stack": plan.stack.names,
        "mask_source": describe_mask_source(plan),
        "notes": notes,
        **measurements,
        **collect_target_results(plan, stage_results),
        "stages": summarize_stages(stage_results),
        "options": plan.stack.options,
    }
    return cast("RunResult", result)


def describe_mask_source(plan: Plan) -> str:
    """Return "given", the name of the mask predictor that the run uses, both joined by "+", or "none"."""
    stages = sort_topologically(plan.goals)
    predicted_count = sum(len(stage.seed_images) for stage in stages if isinstance(stage, PredictMasks))
    uses_cutouts = any(stage.key == plan.cutouts.key for stage in stages)
    sources = []
    if uses_cutouts and predicted_count < len(plan.task.seeds) + len(plan.task.distractors):
        sources.append(GIVEN_MASKS)
    if predicted_count:
        sources.append(plan.stack.mask.name)
    return "+".join(sources) or "none"


def compute_gap_difference(gaps: Mapping[str, float]) -> dict[str, float]:
    """Return `{"h_gap": |h_fg - h_bg|}`, or nothing if one of the two is unmeasured."""
    if "h_fg" not in gaps or "h_bg" not in gaps:
        return {}
    return {"h_gap": round(abs(gaps["h_fg"] - gaps["h_bg"]), 3)}


def collect_notes(plan: Plan, stage_results: StageResults) -> list[str]:
    """Return the distinct notes of the task and of the stages."""
    notes = []
    if plan.task.synthetic:
        notes.append("This task is synthetic: its scores say nothing about real images.")
    notes += plan.task.notes
    distractor_key = f"{plan.stack.paste.label}.distractors"
    if plan.task.distractors and plan.stack.options.get(distractor_key) == [0, 0]:
        notes.append(f"The distractor images are not pasted, because {distractor_key} is [0, 0].")
    for stage_result in stage_results.values():
        notes += stage_result.record.notes
    if plan.task.transductive:
        notes.append("Transductive: the target images include test images.")
    return list(dict.fromkeys(notes))


def summarize_stages(stage_results: StageResults) -> list[StageSummary]:
    """Return each stage's name, cache key and compute time, and whether it came from the cache."""
    return [
        {"name": result.stage.name, "key": key, "seconds": round(result.record.seconds, 2), "cached": result.cached}
        for key, result in stage_results.items()
    ]


def sum_stage_seconds(stage_results: StageResults) -> float:
    """Return the total compute time of the stages, including the original time of cached ones."""
    return round(sum(result.record.seconds for result in stage_results.values()), 1)


def write_run_artifacts(directory: Path, plan: Plan, stage_results: StageResults, result: RunResult) -> None:
    """Write a run's files to `directory`. They are copies, so that eviction from the cache loses nothing."""
    weights_directories = [stage_results.read(stage) for stage in (plan.model, plan.postprocessor) if stage]
    model_directory = directory / schema.MODEL_DIRECTORY_NAME
    SavedModel.write(model_directory, plan.read_model_metadata(stage_results), weights_directories)
    _copy_visualizations(directory / schema.VISUALIZATION_DIRECTORY_NAME, stage_results)
    if plan.task.test:
        _write_test_detections(directory / DETECTIONS_FILE_NAME, plan, stage_results)
    if has_bop_test_set(plan.task):
        write_bop_submission(directory / BOP_DIRECTORY_NAME, plan.task, stage_results.read(plan.plan_detection("test")))
    if plan.scenes:
        _copy_diversifier_states(directory / DIVERSIFIER_DIRECTORY_NAME, plan, stage_results)
    if plan.gaps:
        gap_directory = directory / schema.GAP_DIRECTORY_NAME
        gap_directory.mkdir()
        stage_results.read(plan.gaps).embeddings_path.copy_into(gap_directory)
    (directory / schema.RESULT_FILE_NAME).write_text(format_json(result, indent=1), encoding="utf-8")


def _write_test_detections(path: Path, plan: Plan, stage_results: StageResults) -> None:
    task = plan.task
    test_detections = stage_results.read(plan.plan_detection("test"))
    with DetectionsWriter(path, task.classes) as writer:
        for sample, detections in zip(task.test, test_detections, strict=True):
            writer.write_entries(serialize_detections(detections, sample.id, sample.name, task.class_ids, task.classes))


def _copy_diversifier_states(directory: Path, plan: Plan, stage_results: StageResults) -> None:
    for name, state in plan.diversifier_states.items():
        state_path = state if isinstance(state, Path) else stage_results.read(state)
        directory.mkdir(exist_ok=True)
        shutil.copyfile(state_path, directory / f"{name}.safetensors")


def _copy_visualizations(directory: Path, stage_results: StageResults) -> None:
    """Copy every stage's visualizations. A file name that an earlier stage used gets the stage's name as a prefix."""
    directory.mkdir()
    for stage_result in stage_results.values():
        for path in stage_result.visualizations:
            destination = directory / path.name
            if destination.exists():
                destination = directory / f"{stage_result.stage.name} {path.name}"
            shutil.copyfile(path, destination)
