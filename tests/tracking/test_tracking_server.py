import os
import signal
import socket
import subprocess
import sys
import time

import pytest

import balgap as api
from tracking_helpers import log_run

STARTUP_TIMEOUT_SECONDS = 300


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def tracking_server(isolated_home, tmp_path, monkeypatch):
    """An MLflow server on loopback that also serves the artifacts."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path / 'server.db'}"]
    command += ["--artifacts-destination", str(tmp_path / "server-artifacts")]
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment |= {"MLFLOW_MODEL_CATALOG_URI": "", "PATH": ""}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as server:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not is_listening(port):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            yield
        finally:
            os.killpg(server.pid, signal.SIGTERM)


@pytest.mark.slow
def test_leaderboard_report_and_named_models_use_the_server(
    lda_output, tracking_server, balgap, isolated_home, tmp_path
):
    for seed, map50 in enumerate((70, 72)):
        log_run("none", seed, map50)
        run_id = log_run("gray", seed, map50 + 3, artifacts=lda_output)
    rows = balgap.json("leaderboard")
    assert [(row["bg"], row["map50"], row.get("difference")) for row in rows] == [("gray", 74, 3), ("none", 71, None)]
    balgap("report", "--out", tmp_path / "report.html")
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()
    balgap("models", "promote", run_id, "o'shop@live")
    assert api.load("o'shop@live", device="cpu").classes == api.load(lda_output, device="cpu").classes
    assert not (isolated_home / "mlflow.db").exists()
