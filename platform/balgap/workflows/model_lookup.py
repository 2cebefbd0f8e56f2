"""Opens a model from a directory, an ONNX file, a run ID or a name in MLflow's model registry."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from balgap.models.model import Model, load_model
from balgap.models.serialization import METADATA_FILE
from balgap.tracking.schema import MODEL_DIRECTORY_NAME
from balgap_registry.errors import BalgapError


def open_model(
    reference: str,
    *,
    fast: bool = False,
    min_object_size: int | None = None,
    device: str = "auto",
    trust: bool = False,
    plugin_files: Sequence[Path] | None = None,
) -> Model:
    """Load a model directory, a run's `--out` directory, an exported ONNX file, a run ID or `NAME@ALIAS`.

    Only the last two open the MLflow store. The keyword arguments are those of `load_model`.
    """
    load_directory = partial(
        load_model, fast=fast, min_object_size=min_object_size, device=device, trust=trust, plugin_files=plugin_files
    )
    path = Path(reference)
    if path.is_dir():
        if (path / MODEL_DIRECTORY_NAME / METADATA_FILE).exists():
            path /= MODEL_DIRECTORY_NAME
        return load_directory(path)
    if path.is_file():
        from balgap.models.onnx_backend import load_onnx_model

        model = load_onnx_model(path, device=device)
        if fast and model.post:
            raise BalgapError(f"--fast cannot remove the postprocessor from {path}. Export the model with --fast.")
        return model.override_limits(min_object_size, None)
    if path.suffix.lower() == ".onnx":
        raise BalgapError(f"{path} does not exist. Create it with `balgap export`.")

    from balgap.tracking.model_registry import download_model
    from balgap.tracking.store import TrackingStore

    with tempfile.TemporaryDirectory() as download_directory:
        directory = download_model(TrackingStore.open(), reference, Path(download_directory))
        return load_directory(directory)
