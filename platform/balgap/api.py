"""A Python function for each command. They import torch and MLflow only when they are called.

A function with `**flags` takes the flags of `balgap run` as keywords, such as `task="shelf"`, `fg="munit"`,
`set={"train.steps": 500}` or `config="shop.toml"`. `progress` shows the progress on standard error. Each function
returns what its command prints with `--json`, and raises `BalgapError` where the command exits with status 2.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.structures.leaderboard import LeaderboardRecord
from balgap.workflows.result_types import (
    DiffResult,
    EvaluationResult,
    GapResult,
    GenerationResult,
    MaskResult,
    PredictionResult,
    Question,
    RerunResult,
    RunResult,
    SweepResult,
)
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.config.request import Request
    from balgap.models.model import Model
    from balgap.workflows.compare_runs import LeaderboardFormat
    from balgap.workflows.question_selection import QuestionOrder

type PathName = PathLike[str] | str
type PathNames = PathName | Sequence[PathName]


def run(*, out: PathName | None = None, progress: bool = True, **flags: object) -> RunResult:
    """Train a detector, score it and record the run in MLflow. `out` also receives the result and the model."""
    from balgap.workflows.run import run_request
    from balgap.workflows.session_factory import open_session

    request = _create_request(flags)
    with open_session(show_progress=progress) as session:
        return run_request(session, request, Path(out) if out else None)


def sweep(
    file: PathName | None = None,
    *,
    task: PathNames = (),
    vary: Mapping[str, Sequence[object]] | None = None,
    repeats: int | None = None,
    dry_run: bool = False,
    ray: str | None = None,
    progress: bool = True,
    **flags: object,
) -> SweepResult:
    """Run every combination of choices, such as `bg=["none", "gray"]`, on each task, with `repeats` random seeds.

    `file` is a sweep file or the name of a built-in sweep. A run that MLflow already has is not repeated, and a
    failed run does not raise. `dry_run` only lists the runs and their stages. `ray` is a cluster's address or "local".
    `vary` has the values of any option or flag, such as `{"train.steps": [300, 900]}`.
    """
    from balgap.config.request import AXES
    from balgap.config.sweeps import expand_sweep
    from balgap.workflows.session_factory import open_session
    from balgap.workflows.sweep import describe_sweep, run_sweep

    if repeats is not None:
        _check_positive("repeats", repeats)
    for key in (*AXES, "preset"):
        choices = flags.get(key)
        if isinstance(choices, list | tuple):
            flags[key] = ",".join(choices)
    sweep_file = Path(file) if file else None
    requests = expand_sweep(_create_request(flags), sweep_file, repeats, _convert_to_paths(task), vary)
    workflow = describe_sweep if dry_run else run_sweep
    with open_session(show_progress=progress) as session:
        return workflow(session, requests, ray)


def gap(*, repeats: int = 3, progress: bool = True, **flags: object) -> GapResult:
    """Measure the foreground and background domain gaps of the pasted scenes, `repeats` times each."""
    from balgap.workflows.measure_gaps import measure_gaps
    from balgap.workflows.session_factory import open_session

    _check_positive("repeats", repeats)
    request = _create_request(flags)
    with open_session(show_progress=progress) as session:
        return measure_gaps(session, request, repeats)


def masks(*, out: PathName, progress: bool = True, **flags: object) -> MaskResult:
    """Write each seed image's mask to `out/<class>/<stem>.png`, white on the object, and a contact sheet."""
    from balgap.workflows.session_factory import open_session
    from balgap.workflows.write_masks import write_masks

    request = _create_request(flags)
    with open_session(show_progress=progress) as session:
        return write_masks(session, request, Path(out))


def generate(
    *, out: PathName, images: int | None = None, format: str = "coco", progress: bool = True, **flags: object
) -> GenerationResult:
    """Write pasted scenes with their labels to `out`, in a `format` such as "coco", "yolo" or "voc".

    `images` is their number; the default is the option `scenes.count`.
    """
    from balgap.config.request import Request
    from balgap.workflows.generate import generate_dataset
    from balgap.workflows.session_factory import open_session

    request = _create_request(flags)
    if images is not None:
        request = Request(set={"scenes.count": images}).with_defaults(request)
    with open_session(show_progress=progress) as session:
        return generate_dataset(session, request, format, Path(out))


def load(
    model: PathName,
    *,
    fast: bool = False,
    min_object_size: int | None = None,
    max_detections: int | None = None,
    device: str = "auto",
    trust: bool = False,
    plugin: PathNames = (),
) -> Model:
    """Load a model by its directory, its exported ONNX file, its run's id or `NAME@ALIAS`.

    `fast` leaves out the postprocessor, and runs the detector at the one image size that its run chose.
    `min_object_size` adds tiles until objects of that many pixels are found, and `max_detections` limits the detections
    per image; both replace the model's own values. `trust` allows a model whose config can execute code. `plugin` names
    Python files with the plugins that it needs.
    """
    from balgap.workflows.model_lookup import open_model

    plugin_files = _convert_to_paths(plugin)
    loaded_model = open_model(
        str(model), fast=fast, min_object_size=min_object_size, device=device, trust=trust, plugin_files=plugin_files
    )
    return loaded_model.override_limits(None, max_detections)


def predict(
    model: Model | PathName,
    paths: PathNames | int,
    *,
    out: PathName | None = None,
    format: str | None = None,
    threshold: float | None = None,
    every: int = 1,
    track: bool = False,
    fast: bool = False,
    min_object_size: int | None = None,
    max_detections: int | None = None,
    device: str = "auto",
    trust: bool = False,
    plugin: PathNames = (),
    progress: bool = True,
) -> PredictionResult:
    """Write `detections.json` and visualizations to `out`, for the images, videos and directories in `paths`.

    `model` is a loaded model, or is passed to `load` with that function's keywords. `threshold` replaces its minimum
    score. With a `format`, the detections also become the dataset `out/labelled`. Of a video, one frame in `every` is
    processed, and `track` gives its objects ids and counts them. The result names the unreadable files.

    If `paths` is a camera index or a stream's URL, each processed frame becomes a line of `out/detections.jsonl` or,
    without `out`, of standard output. The call returns when the stream ends, or at Ctrl-C.
    """
    from balgap.models.model import check_threshold
    from balgap.workflows.predict_sources import predict_sources

    _check_positive("every", every)
    check_threshold(threshold)
    return predict_sources(
        partial(_resolve_model, model, fast, min_object_size, max_detections, device, trust, plugin),
        [paths] if isinstance(paths, str | PathLike | int) else list(paths),
        None if out is None else Path(out),
        format_name=format,
        threshold=threshold,
        frame_step=every,
        track=track,
        plugin_files=_convert_to_paths(plugin),
        show_progress=progress,
    )


def evaluate(
    *,
    test: PathName,
    model: Model | PathName | None = None,
    detections: PathName | None = None,
    set: Mapping[str, object] | None = None,
    threshold: float | None = None,
    fast: bool = False,
    min_object_size: int | None = None,
    max_detections: int | None = None,
    device: str = "auto",
    trust: bool = False,
    plugin: PathNames = (),
    progress: bool = True,
) -> EvaluationResult:
    """Score either a `model` or a file of `detections` in COCO's results format on the labelled images in `test`.

    `model` is a loaded model, or is passed to `load` with that function's keywords. `set` holds options of the label
    format, such as `{"format.bop.boxes": "amodal"}`. `threshold` is the minimum score for precision and recall, by
    default the model's. It does not change AP.
    """
    from balgap.models.model import check_threshold
    from balgap.workflows.evaluate import evaluate_detections, evaluate_model
    from balgap.workflows.session_factory import open_session

    check_threshold(threshold)
    with open_session(plugin_files=_convert_to_paths(plugin), show_progress=progress) as session:
        if detections and not model:
            if fast or min_object_size is not None or max_detections is not None:
                raise BalgapError("--fast, --min-object-size and --max-detections need --model, not --detections.")
            return evaluate_detections(session, Path(test), Path(detections), set or {}, threshold)
        if model and not detections:
            model = _resolve_model(model, fast, min_object_size, max_detections, device, trust, plugin)
            return evaluate_model(session, Path(test), model, set or {}, threshold)
    raise BalgapError("Pass either --detections or --model.")


def export(
    model: PathName,
    *,
    out: PathName,
    fast: bool = False,
    int8: bool = False,
    batch: bool = False,
    masks: bool = False,
    min_object_size: int | None = None,
    max_detections: int | None = None,
    trust: bool = False,
    plugin: PathNames = (),
    progress: bool = True,
) -> None:
    """Write a model, loaded as by `load`, to the ONNX file `out`, with its resizing, NMS and postprocessor.

    The file maps `image` to `boxes`, `scores` and `labels`. `masks` adds that output. With `batch`, it takes `images`
    and adds the output `image_indices`. `int8` quantizes the linear layers of its transformers.
    """
    from balgap.workflows.export_onnx import export_onnx
    from balgap.workflows.progress_listener import open_progress_listener

    with open_progress_listener(show_progress=progress) as listener:
        listener.on_start("export")
        loaded_model = _resolve_model(model, fast, min_object_size, max_detections, "cpu", trust, plugin)
        export_onnx(loaded_model, Path(out), int8=int8, batch=batch, masks=masks)


def serve(
    model: Model | PathName,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    threshold: float | None = None,
    max_upload_mb: float = 50,
    fast: bool = False,
    min_object_size: int | None = None,
    max_detections: int | None = None,
    device: str = "auto",
    trust: bool = False,
    plugin: PathNames = (),
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Answer `POST /predict`, `GET /health` and `GET /docs` until Ctrl-C or SIGTERM. There is no authentication.

    `model` is a loaded model, or is passed to `load` with that function's keywords. `threshold` replaces its minimum
    score. Port 0 selects a free port; `on_ready` receives the server's URL once the model is loaded.
    """
    from balgap.models.model import check_threshold
    from balgap.workflows.serve import create_app, open_listening_socket, run_server

    check_threshold(threshold)
    if not 0 < max_upload_mb < math.inf:
        raise BalgapError(f"max_upload_mb={max_upload_mb!r}: expected a positive number.")
    with open_listening_socket(host, port) as listener:
        model = _resolve_model(model, fast, min_object_size, max_detections, device, trust, plugin)
        run_server(create_app(model, threshold=threshold, max_upload_megabytes=max_upload_mb), listener, on_ready)


def select_questions(
    model: PathName,
    *,
    count: int,
    order: QuestionOrder = "informative",
    trust: bool = False,
    progress: bool = True,
    **flags: object,
) -> list[Question]:
    """Return `count` questions about `model`'s detections in the target images, as `balgap review --questions` does.

    Each is an entry of `feedback.json` without its `answer`. `order` is "informative" or "random".
    """
    from balgap.workflows.questions import list_questions
    from balgap.workflows.session_factory import open_session

    request = _create_request(flags)
    with open_session(show_progress=progress) as session:
        return list_questions(session, str(model), request, count=count, order=order, trust=trust)


def leaderboard(
    *,
    task: PathNames | None = None,
    across_tasks: bool = False,
    baseline: str | None = None,
    metric: str | None = None,
    out: PathName | None = None,
    format: LeaderboardFormat | None = None,
) -> list[LeaderboardRecord]:
    """Return a row for each stack on each task, best first, as `pandas.DataFrame` accepts them.

    With `across_tasks`, each stack has one row, with its score on each task. `task` selects tasks by name, directory
    or id. `baseline` is a stack's id or name, or choices such as "fg=none bg=none". `metric` is "map50", "map" or
    "voc_map50". `out` is a file for the leaderboard, as "csv" or "markdown" by `format` or else by its suffix.
    """
    from balgap.workflows.compare_runs import compare_stacks

    if format not in (None, "csv", "markdown"):
        raise BalgapError(f"format={format!r}: expected 'csv' or 'markdown'.")
    comparison = compare_stacks(_convert_to_names(task), baseline, metric=metric, across_tasks=across_tasks)
    if out:
        comparison.write_file(Path(out), format)
    return comparison.records


def report(
    *,
    out: PathName = "report.html",
    task: PathNames | None = None,
    baseline: str | None = None,
    metric: str | None = None,
) -> None:
    """Write the HTML page `out`, which compares the stacks across tasks and on each task. See `leaderboard`."""
    from balgap.workflows.compare_runs import write_report

    write_report(Path(out), _convert_to_names(task), baseline, metric)


def rerun(run: PathName, *, out: PathName | None = None, progress: bool = True, **flags: object) -> RerunResult:
    """Repeat `run`, an id from the leaderboard, an output directory or `NAME@ALIAS`, with any `flags` changed.

    The result's `differences` name each input, setting, plugin and library that is not as the run recorded it.
    """
    from balgap.workflows.rerun import repeat_run
    from balgap.workflows.session_factory import open_session

    request = _create_request(flags)
    with open_session(show_progress=progress) as session:
        return repeat_run(session, str(run), request, Path(out) if out else None)


def diff(first: PathName, second: PathName) -> DiffResult:
    """Compare the settings, inputs, software and scores of two runs, each named as for `rerun`."""
    from balgap.tracking.store import TrackingStore
    from balgap.workflows.diff_runs import diff_runs

    return diff_runs(TrackingStore.open(), str(first), str(second))


def _create_request(flags: Mapping[str, object]) -> Request:
    """Validate `flags`, and apply them over the config file that `flags["config"]` names, if any."""
    from balgap.config.request import Request

    config = cast("PathName | None", flags.get("config"))
    request = Request.from_mapping({name: value for name, value in flags.items() if name != "config"})
    return request.with_config_file(Path(config) if config else None)


def _resolve_model(
    model: Model | PathName,
    fast: bool,
    min_object_size: int | None,
    max_detections: int | None,
    device: str,
    trust: bool,
    plugin: PathNames,
) -> Model:
    """Load `model` unless it is loaded already, and apply the limits that are not None."""
    if isinstance(model, str | PathLike):
        model = load(model, fast=fast, min_object_size=min_object_size, device=device, trust=trust, plugin=plugin)
    elif fast and model.post:
        raise BalgapError("fast=True does not apply to a loaded model. Pass it to balgap.load.")
    return model.override_limits(min_object_size, max_detections)


def _convert_to_names(names: PathNames | None) -> list[str]:
    if isinstance(names, str | PathLike):
        return [str(names)]
    return [str(name) for name in names or ()]


def _convert_to_paths(names: PathNames) -> list[Path]:
    return [Path(names)] if isinstance(names, str | PathLike) else [Path(name) for name in names]


def _check_positive(parameter_name: str, value: int) -> None:
    if value < 1:
        raise BalgapError(f"{parameter_name}={value!r}: expected an integer of at least 1.")
