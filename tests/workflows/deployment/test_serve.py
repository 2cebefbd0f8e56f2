import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest
import requests

from helpers import create_noise_image, write_file
from rectangle_model import CLASSES, PLUGIN_FILE, create_image, encode_png

PNG = encode_png(create_image())
SHARED_KEYS = ("category_id", "category_name", "bbox", "segmentation")


def post_image(server, **options):
    return requests.post(f"{server.url}/predict", timeout=60, **options)


def read_resident_megabytes(process_id):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())[1]) / 1000


def test_api_command_line_onnx_file_and_server_agree(balgap, model, model_directory, onnx_path, server, tmp_path):
    image_path = write_file(tmp_path / "a.png", PNG)
    entry_lists = [post_image(server, data=PNG).json()["detections"]]
    for reference in (model_directory, onnx_path):
        balgap("predict", reference, image_path, "--plugin", PLUGIN_FILE, "--out", tmp_path / "out")
        entry_lists.append(json.loads((tmp_path / "out" / "detections.json").read_text(encoding="utf-8")))
    detections = model.predict(image_path)
    expected = [
        [1, "red", [18, 18, 28, 28], detections.masks.encode_rle(0)],
        [2, "grün", [82, 34, 28, 44], detections.masks.encode_rle(1)],
    ]
    assert detections.boxes.tolist() == [[18, 18, 46, 46], [82, 34, 110, 78]]
    for entries in entry_lists:
        assert [[entry[key] for key in SHARED_KEYS] for entry in entries] == expected
        assert [entry["score"] for entry in entries] == pytest.approx(detections.scores, abs=1e-5)


def test_default_address_is_loopback_and_health_names_the_classes(server):
    assert server.url.startswith("http://127.0.0.1:")
    health = requests.get(f"{server.url}/health", timeout=60).json()
    assert health == {"status": "ok", "classes": list(CLASSES), "threshold": 0.5}


@pytest.mark.parametrize(
    "options",
    [
        {"data": PNG, "params": {"threshold": 0.85}},
        {"data": PNG, "params": {"threshold": 0.85}, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"files": {"file": PNG}, "params": {"threshold": 0.85}},
        {"files": {"image": PNG}, "data": {"threshold": 0.85}},
    ],
)
def test_threshold_applies_to_bodies_and_forms(server, options):
    prediction = post_image(server, **options).json()
    assert (prediction["counts"], prediction["threshold"]) == ({"red": 1}, 0.85)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": b"not an image"}, "cannot identify image"),
        ({"data": encode_png(create_noise_image())[:5000]}, "truncated"),
        ({"data": b""}, "empty"),
        ({"files": {"first": PNG, "second": PNG}}, "2 files"),
        ({"data": PNG, "params": {"threshold": "nan"}}, "threshold=nan"),
        ({"files": {"file": PNG}, "data": {"threshold": "high"}}, "threshold='high'"),
        ({"data": PNG, "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
    ],
)
def test_invalid_upload_gets_400_with_its_cause(server, options, cause):
    response = post_image(server, **options)
    assert response.status_code == 400
    assert cause in response.json()["detail"]
    assert "/" not in response.json()["detail"]


def test_oversized_upload_is_refused_before_its_body_is_sent(server):
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/predict", headers={"Content-Length": "1000001"})
    assert connection.getresponse().status == 413
    connection.close()


def test_oversized_upload_without_a_declared_length_is_refused(server):
    assert post_image(server, data=iter([bytes(600_000)] * 2)).status_code == 413


def test_documentation_loads_only_from_the_server(server):
    page = requests.get(f"{server.url}/docs", timeout=60).text
    urls = re.findall(r'https?://[^"\s]+', page)
    assert urls and all(url.startswith(server.url) for url in urls)
    assert all(requests.get(url, timeout=60).ok for url in urls)
    assert requests.get(f"{server.url}/openapi.json", timeout=60).json()["paths"].keys() == {"/health", "/predict"}


def test_occupied_port_is_a_usage_error(balgap, onnx_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"--port {port}" in balgap.error("serve", onnx_path, "--port", port)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory use from /proc")
def test_eight_clients_make_1000_requests_with_flat_memory(server):
    def run_client(client_index, request_count):
        # A response that was meant for another client has another box.
        content = encode_png(create_image((client_index, 0, 40, 40), size=(320, 240))) + bytes(100_000)
        options = {"files": {"file": content}} if client_index % 2 else {"data": content}
        with requests.Session() as session:
            for _ in range(request_count):
                response = session.post(f"{server.url}/predict", timeout=60, **options)
                assert response.json()["detections"][0]["bbox"][0] == client_index + 2

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_client, range(8), [10] * 8))
        initial_megabytes = read_resident_megabytes(server.process_id)
        list(pool.map(run_client, range(8), [125] * 8))
    # Retaining each upload would add 100 MB.
    assert read_resident_megabytes(server.process_id) < initial_megabytes + 15
