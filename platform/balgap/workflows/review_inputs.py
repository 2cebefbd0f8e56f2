"""Opens what a review needs, without decoding the target images, of which there may be thousands."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from balgap.config.request import Request
from balgap.config.resolver import Resolver
from balgap.datasets.archives import resolve_input_path
from balgap.datasets.class_names import match_class_names
from balgap.datasets.directory_layout import Layout, find_layout
from balgap.datasets.feedback import FEEDBACK_FILE_NAME, FeedbackEntry, get_default_feedback_path, read_feedback
from balgap.datasets.loader import load_task
from balgap.datasets.task import Task
from balgap.engine.devices import get_device_signature, select_device
from balgap.imaging.discovery import list_photos
from balgap.models.model import Model
from balgap.pipeline.data_graph import DataGraph
from balgap.storage.digests import compute_file_digest
from balgap.workflows.model_lookup import open_model
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError

MODEL_ID_LENGTH = 12
_UNUSED_LAYOUT_KEYS = ("target", "backgrounds", "style", "val")


@dataclass(frozen=True)
class ReviewInputs:
    """A model, and the task about whose target images the user is asked."""

    request: Request
    layout: Layout
    graph: DataGraph
    """Its task has only the classes, the seed images, the distractors and the labelled images."""
    target_paths: dict[str, Path]
    """By `file_name`, which is relative to the target directory."""
    feedback_path: Path
    model: Model
    model_id: str
    class_names: tuple[str | None, ...]
    """The task's name of each of the model's classes, or None for a class that the task no longer has."""

    def read_entries(self) -> list[FeedbackEntry]:
        """Return the entries of the feedback file, which need not exist."""
        return read_feedback(self.feedback_path) if self.feedback_path.exists() else []


def open_review_inputs(session: Session, model_reference: str, request: Request, *, trust: bool) -> ReviewInputs:
    """Check the task and the feedback file, and then load the model. `request` needs only `target`."""
    session.plugin_registry.add_files(request.plugin or ())
    stack = Resolver(request, session.plugin_registry).resolve_stack()
    layout = _find_review_layout(request)
    target_paths = _list_target_images(layout)
    feedback_path = _get_feedback_path(request, layout)
    if feedback_path.exists():
        read_feedback(feedback_path)

    task = None
    if layout.seeds or layout.real:
        format_options = {key: value for key, value in request.set.items() if key.startswith("format.")}
        reduced_layout = layout.model_copy(update=dict.fromkeys(_UNUSED_LAYOUT_KEYS))
        task = load_task(reduced_layout, session.plugin_registry, format_options=format_options)
    device = select_device(request.device)
    model = open_model(model_reference, device=device, trust=trust, plugin_files=request.plugin)
    task = task or Task(model.classes)
    indices = match_class_names(model.classes, task.classes, layout.aliases, "The model")
    return ReviewInputs(
        request,
        layout,
        DataGraph(task, stack, request.seed or 0, get_device_signature(device)),
        target_paths,
        feedback_path,
        model,
        _compute_model_id(model, model_reference),
        tuple(task.classes[indices[name]] if indices[name] >= 0 else None for name in model.classes),
    )


def _find_review_layout(request: Request) -> Layout:
    if request.task or request.seeds or request.real:
        return find_layout(request.model_copy(update={"feedback": None}))
    if request.test:
        raise BalgapError("--test needs the task's classes. Pass --task DIR or --seeds DIR with it.")
    return Layout(target=resolve_input_path(request.target) if request.target else None)


def _list_target_images(layout: Layout) -> dict[str, Path]:
    """Return the selected target images by their path relative to the target directory."""
    if layout.target is None:
        raise BalgapError("A review needs target images. Pass --target DIR, or --task DIR with a `target` directory.")
    paths = [path for path in list_photos(layout.target) if layout.is_selected("target", path)]
    if not paths:
        raise BalgapError(f"`target` is {layout.target}, expected a directory with images.")
    return {path.relative_to(layout.target).as_posix(): path for path in paths}


def _get_feedback_path(request: Request, layout: Layout) -> Path:
    """Return `--feedback`, or else the task's file, or else a file beside the target directory.

    Images in two directories can have the same names, so each target directory has a file of its own.
    """
    if request.feedback:
        return request.feedback
    if request.task and not layout.replaces_target:
        return get_default_feedback_path(request.task)
    assert request.target is not None
    target = request.target.resolve()
    prefix = "" if target.name == "target" else f"{target.name}."
    return target.with_name(prefix + FEEDBACK_FILE_NAME)


def _compute_model_id(model: Model, model_reference: str) -> str:
    """Return a digest of an ONNX file, or else of the classes, the threshold and the detector's weights."""
    if model.detector is None:
        return compute_file_digest(Path(model_reference))[:MODEL_ID_LENGTH]
    import torch

    digest = hashlib.sha256(repr((model.classes, model.threshold)).encode())
    for _, tensor in sorted(model.detector.state_dict().items()):
        digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:MODEL_ID_LENGTH]
