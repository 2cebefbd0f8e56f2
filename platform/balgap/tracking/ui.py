"""Serves MLflow's UI on loopback, with a saved view of the plugin columns and the scores."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from balgap.config.request import AXES
from balgap.storage.paths import get_home_directory
from balgap.tracking.relocation import ARTIFACT_DIRECTORY_NAME
from balgap.tracking.schema import HEADLINE_METRICS
from balgap.tracking.store import TrackingStore
from balgap_registry.errors import BalgapError

HOST = "127.0.0.1"
VIEW_NAME = "leaderboard"
STARTUP_TIMEOUT_SECONDS = 180
_SERVER_ENVIRONMENT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # The job workers use 2 GB of memory.
    "MLFLOW_MODEL_CATALOG_URI": "",  # Prevents a download.
    "PATH": "",  # Prevents a call to Docker.
}


@contextmanager
def serve_ui(store: TrackingStore, port: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Run MLflow's UI on `port`, or on a free port if it is 0, until the context exits.

    Yields the URL of the saved view and a function that blocks until the server exits. For a remote tracking server,
    nothing is started and the URL is that server's.
    """
    view_path = _save_view(store)
    if store.uri.startswith("http"):
        yield store.uri.rstrip("/") + view_path, lambda: None
        return
    port = _find_free_port(port)
    log_path = get_home_directory() / "ui.log"
    # `python -m` and uvicorn import from the working directory, where the user may have an `mlflow.py`.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty_directory:
        server = _start_server(store, port, Path(empty_directory), log_path)
        try:
            _wait_until_healthy(server, port, log_path)
            yield f"http://{HOST}:{port}{view_path}", server.wait
        finally:
            _stop_server(server)


def _start_server(store: TrackingStore, port: int, working_directory: Path, log_path: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store.uri, "--no-serve-artifacts"]
    command += ["--default-artifact-root", (get_home_directory() / ARTIFACT_DIRECTORY_NAME).as_uri()]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | _SERVER_ENVIRONMENT | {"MLFLOW_TRACKING_URI": store.uri}
    with log_path.open("wb") as log_file:
        return subprocess.Popen(
            command, cwd=working_directory, env=environment, stdout=log_file, stderr=log_file, start_new_session=True
        )


def _wait_until_healthy(server: subprocess.Popen[bytes], port: int, log_path: Path) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not _is_healthy(port):
        if server.poll() is not None or time.monotonic() > deadline:
            raise BalgapError(f"MLflow's UI did not start on port {port}. See its log, {log_path}.")
        time.sleep(0.2)


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    """Terminate the server together with its worker processes."""
    with suppress(ProcessLookupError):
        if os.name == "posix":
            os.killpg(server.pid, signal.SIGTERM)
        else:
            server.terminate()
    server.wait()


def _save_view(store: TrackingStore) -> str:
    """Store the run table's columns and sort order in the experiment, and return the view's URL path."""
    columns = [f"metrics.`{key}`" for key in HEADLINE_METRICS if key != "voc_map50"]
    columns += [f"params.`{key}`" for key in ("task", *AXES[1:], "preset", "seed")]
    state = {"selectedColumns": columns, "columnOrder": columns, "orderByKey": columns[0], "orderByAsc": False}
    view = {"name": VIEW_NAME, "createdAt": round(1000 * time.time()), "state": json.dumps(state)}
    store.client.set_experiment_tag(store.experiment_id, f"mlflow.sharedViewState.{VIEW_NAME}", json.dumps(view))
    return f"/#/experiments/{store.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW_NAME}"


def _find_free_port(requested_port: int) -> int:
    """Return `requested_port` if it is free, or any free port if it is 0."""
    try:
        with socket.create_server((HOST, requested_port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise BalgapError(f"--port {requested_port} is unavailable: {error.strerror}. Choose another port.") from error


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
    finally:
        connection.close()
