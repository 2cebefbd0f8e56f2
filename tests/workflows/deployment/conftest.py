import subprocess
from dataclasses import dataclass

import pytest

import balgap as api
from helpers import BALGAP_COMMAND
from rectangle_model import PLUGIN_FILE, write_model


@dataclass
class Server:
    url: str
    process_id: int


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("rectangle"))


@pytest.fixture(scope="session")
def model(model_directory):
    return api.load(model_directory, device="cpu", plugin=PLUGIN_FILE)


@pytest.fixture(scope="session")
def onnx_path(balgap, model_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    balgap("export", model_directory, "--plugin", PLUGIN_FILE, "--out", path)
    return path


@pytest.fixture(scope="session")
def server(onnx_path):
    """`balgap serve` on a free loopback port, with a limit of 1 MB. It must exit quietly on SIGTERM."""
    command = [*BALGAP_COMMAND, "serve", onnx_path, "--port", "0", "--max-upload-mb", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            first_line = process.stdout.readline()
            assert first_line, process.stderr.read()
            yield Server(first_line.split()[1].removesuffix("/predict"), process.pid)
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
