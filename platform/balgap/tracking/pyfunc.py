"""MLflow's pyfunc flavor for a model directory. Saved `MLmodel` files name this module, so its path is fixed."""

import base64
import json
import os
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.models.model import Model
    from balgap.structures import Detections, Image

TRUST_VARIABLE = "BALGAP_TRUST"
"""Environment variable that is the pyfunc's `--trust`. `model_config` is unsuitable: a model supplies its defaults."""
_SERVING_VARIABLE = "_MLFLOW_IS_IN_SERVING_ENVIRONMENT"
"""Environment variable that MLflow's scoring server sets to "true"."""
_OUTPUT_COLUMN_TYPES = {
    "image": "long",
    "class": "string",
    "score": "double",
    "left": "double",
    "top": "double",
    "right": "double",
    "bottom": "double",
}


def write_pyfunc_metadata(model_directory: Path, run_id: str, threshold: float) -> None:
    """Write the files that `mlflow.pyfunc.load_model` and `mlflow models serve` need into `model_directory`."""
    from mlflow import models, pyfunc
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    signature = models.ModelSignature(
        inputs=Schema([ColSpec(AnyType(), "image")]),
        outputs=Schema([ColSpec(column_type, name) for name, column_type in _OUTPUT_COLUMN_TYPES.items()]),
        params=ParamSchema([ParamSpec("threshold", "double", float(threshold))]),
    )
    # Without this flag MLflow converts every input to a DataFrame, which fails for a list of pixel arrays.
    signature._is_signature_from_type_hint = True
    metadata = models.Model(run_id=run_id, signature=signature)
    pyfunc.add_to_model(metadata, loader_module=__name__, python_env="python_env.yaml")
    metadata.save(model_directory / "MLmodel")

    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    # JSON is a subset of YAML.
    (model_directory / "python_env.yaml").write_text(json.dumps(environment, indent=2), encoding="utf-8")
    (model_directory / "requirements.txt").write_text(f"balgap>={version('balgap')}\n", encoding="utf-8")


@dataclass(frozen=True)
class _PyfuncModel:
    model: Model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Return a DataFrame with a row for each detection, in which `image` is the index of the input image.

        `model_input` is one image, a list or batch of images, or a table whose first column holds them. An image is
        a height x width x 3 RGB array, a Pillow image, the bytes of an image file or their base64 text. Outside
        MLflow's scoring server it can also be a path.
        """
        import pandas as pd
        from mlflow.exceptions import MlflowException

        is_served = os.environ.get(_SERVING_VARIABLE, "").lower() in ("true", "1")
        threshold = (params or {}).get("threshold")
        rows = []
        for image_index, image in enumerate(_iterate_images(model_input)):
            try:
                detections = self._predict_image(image, threshold, allow_paths=not is_served)
            except BalgapError as error:
                # The scoring server hides the message of any other exception type from its client.
                error_type = MlflowException.invalid_parameter_value if is_served else BalgapError
                raise error_type(f"Image {image_index}: {error}") from error
            columns = (detections.classes, detections.scores.tolist(), detections.boxes.tolist())
            for class_index, score, box in zip(*columns, strict=True):
                rows.append((image_index, self.model.classes[class_index], score, *box))
        return pd.DataFrame(rows, columns=list(_OUTPUT_COLUMN_TYPES))

    def _predict_image(self, image: Any, threshold: float | None, *, allow_paths: bool) -> Detections:
        from PIL import Image as Pillow

        if isinstance(image, Pillow.Image):
            return self.model.predict(image, threshold)
        is_path = isinstance(image, os.PathLike) or (isinstance(image, str) and allow_paths and Path(image).exists())
        if is_path and allow_paths:
            return self.model.predict(image, threshold)
        if isinstance(image, str):
            image = _decode_base64(image, allow_paths=allow_paths)
        if isinstance(image, bytes):
            return self.model.predict(image, threshold)
        return self.model.predict(_convert_to_pixels(image), threshold)


def _iterate_images(model_input: object) -> Iterator[object]:
    """Yield the images of any container that a caller or MLflow's request parser passes."""
    import pandas as pd

    if isinstance(model_input, pd.DataFrame):
        yield from model_input.iloc[:, 0]
    elif isinstance(model_input, Mapping):
        if "image" not in model_input:
            raise BalgapError(f"The input has the keys {list(model_input)}: expected the key 'image'.")
        yield from _iterate_images(model_input["image"])
    elif isinstance(model_input, np.ndarray) and model_input.ndim == 0:
        yield model_input.item()
    elif isinstance(model_input, list | tuple | pd.Series | np.ndarray) and not _is_pixel_array(model_input):
        for item in model_input:
            yield from _iterate_images(item)
    else:
        yield model_input


def _is_pixel_array(value: object) -> bool:
    """Return whether `value` is numbers nested at most three deep, and so one image rather than a batch."""
    for _ in range(3):
        if not isinstance(value, list | tuple | np.ndarray) or len(value) == 0:
            break
        value = value[0]
    return isinstance(value, int | float | np.number)


def _convert_to_pixels(value: object) -> Image:
    """Convert integers in 0..255 to `uint8`, since JSON has no dtype. `Model.predict` validates the shape."""
    try:
        pixels = np.asarray(value)
    except ValueError as error:
        raise BalgapError("The pixel array is ragged: expected the shape height x width x 3.") from error
    if pixels.dtype.kind not in "iu":
        raise BalgapError(f"The pixel array has dtype {pixels.dtype}: expected integers from 0 to 255.")
    if pixels.size and (pixels.min() < 0 or pixels.max() > 255):
        raise BalgapError(f"The pixel values range from {pixels.min()} to {pixels.max()}: expected 0 to 255.")
    return pixels.astype(np.uint8, copy=False)


def _decode_base64(text: str, *, allow_paths: bool) -> bytes:
    """Decode base64 text, which may have line breaks or be a `data:` URI."""
    payload = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode("".join(payload.split()), validate=True)
    except ValueError as error:
        expected = "an existing path or base64" if allow_paths else "base64, since a served model reads no paths"
        raise BalgapError(f"Received {text[:200]!r}: expected {expected}.") from error


def _load_pyfunc(path: str) -> _PyfuncModel:
    """Load the model directory `path`. MLflow calls this function by name."""
    from balgap.models.model import load_model
    from balgap.models.serialization import UntrustedModelError

    try:
        return _PyfuncModel(load_model(Path(path), trust=os.environ.get(TRUST_VARIABLE) == "1"))
    except UntrustedModelError as error:
        raise UntrustedModelError(f"{error} With MLflow, set the environment variable {TRUST_VARIABLE}=1.") from None
