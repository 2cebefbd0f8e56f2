"""`balgap serve`: an HTTP server that returns the detections in uploaded images."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi_swagger import patch_fastapi
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from balgap.models.model import Model, check_threshold
from balgap.workflows.prediction_entries import create_entries
from balgap_registry.errors import BalgapError

MAX_CONNECTIONS = 64
"""Further requests receive the status 503, so that uploads that wait for the model cannot exhaust the memory."""
BYTES_PER_MEGABYTE = 1_000_000
_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_REQUEST_BODY_SCHEMA = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {"type": "object", "required": ["file"], "properties": {"file": _BINARY_SCHEMA}}
        },
        "application/octet-stream": {"schema": _BINARY_SCHEMA},
    },
}


class Detection(BaseModel):
    """One object, in COCO's results format."""

    category_id: int = Field(description="The one-based index of the class.")
    category_name: str
    bbox: list[float] = Field(description="Left, top, width and height, in the upright image's pixels.")
    score: float
    segmentation: dict[str, object] | None = Field(None, description="The mask as COCO's RLE, if the model has masks.")


class Prediction(BaseModel):
    """The objects in one image, in descending order of score."""

    detections: list[Detection]
    counts: dict[str, int] = Field(description="The number of detections by class name.")
    threshold: float = Field(description="The minimum score that was applied.")


class Health(BaseModel):
    """The state of the server, and its model's classes and default threshold."""

    status: str = "ok"
    classes: list[str]
    threshold: float


def create_app(model: Model, *, threshold: float | None, max_upload_megabytes: float) -> FastAPI:
    """Return the ASGI application. `threshold` replaces the model's for requests that state none."""
    app = FastAPI(
        title="balgap",
        version=version("balgap"),
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        max_body_size=round(max_upload_megabytes * BYTES_PER_MEGABYTE),
    )
    # FastAPI's own page loads Swagger UI from a CDN; this one serves it from the installed package.
    patch_fastapi(app, swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None})
    # One inference already uses every core, and a single thread holds a single decoded image.
    inference_thread = ThreadPoolExecutor(max_workers=1)
    default_threshold = model.threshold if threshold is None else threshold

    def create_prediction(content: bytes, min_score: float) -> Prediction:
        detections = model.predict(content, min_score)
        entries = [Detection.model_validate(entry) for entry in create_entries(detections)]
        return Prediction(detections=entries, counts=detections.counts, threshold=min_score)

    @app.get("/health")
    async def get_health() -> Health:
        """Report that the model is loaded."""
        return Health(classes=list(model.classes), threshold=default_threshold)

    @app.post(
        "/predict",
        response_model_exclude_none=True,
        openapi_extra={"requestBody": _REQUEST_BODY_SCHEMA},
        responses={
            400: {"description": "The image or the threshold is invalid; `detail` names the cause."},
            413: {"description": f"The request is larger than {max_upload_megabytes:g} MB."},
        },
    )
    async def predict_image(
        request: Request,
        threshold: Annotated[str | None, Query(description="The minimum score from 0 to 1; also a form field.")] = None,
    ) -> Prediction:
        """Detect the objects in an image file, sent as the request's body or as the one file of a form."""
        try:
            content, form_threshold = await _read_upload(request)
            min_score = _parse_threshold(threshold or form_threshold, default_threshold)
            return await asyncio.wrap_future(inference_thread.submit(create_prediction, content, min_score))
        except BalgapError as error:
            raise HTTPException(400, str(error)) from error
        except ClientDisconnect as error:
            raise HTTPException(400, "The client disconnected during the upload.") from error

    return app


def open_listening_socket(host: str, port: int) -> socket.socket:
    """Bind to `host` and `port`. Port 0 selects a free port."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BalgapError(f"Cannot listen on --host {host} --port {port}: {error}. Choose another.") from error
    # Accepted connections inherit this. Without it, each response waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(app: FastAPI, listener: socket.socket, on_ready: Callable[[str], None] | None = None) -> None:
    """Answer requests on `listener` until Ctrl-C or SIGTERM. `on_ready` first receives the server's URL."""
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(app, log_level="warning", limit_concurrency=MAX_CONNECTIONS)
    with suppress(KeyboardInterrupt):
        if on_ready:
            on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        uvicorn.Server(config).run([listener])


async def _read_upload(request: Request) -> tuple[bytes, str | None]:
    """Return the uploaded file's content, and the form's `threshold` field if there is one."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.body(), None
    async with request.form() as form:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if len(files) != 1:
            raise BalgapError(f"The form has {len(files)} files: expected one image file.")
        threshold = form.get("threshold")
        return await files[0].read(), threshold if isinstance(threshold, str) else None


def _parse_threshold(text: str | None, default: float) -> float:
    if not text:
        return default
    try:
        threshold = float(text)
    except ValueError as error:
        raise BalgapError(f"threshold={text[:50]!r}: expected a score from 0 to 1.") from error
    check_threshold(threshold)
    return threshold
