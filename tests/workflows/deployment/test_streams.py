"""Cameras are mocks, and streams come from a server on loopback that each test starts."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import cv2
import pytest

import balgap as api
from balgap.imaging import streams
from balgap.models.model import Model
from helpers import write_file
from rectangle_model import PLUGIN_FILE, create_image, encode_video


@contextmanager
def serve_bytes(content, *, declared_length=None, stall=False):
    """Yield a URL that sends `content`, and then closes the connection or, with `stall`, leaves it silent."""
    is_finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if declared_length:
                self.send_header("Content-Length", str(declared_length))
            self.end_headers()
            self.wfile.write(content)
            if stall:
                is_finished.wait(60)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://user:secret@127.0.0.1:{server.server_port}/video?token=secret"
        finally:
            is_finished.set()
            server.shutdown()


def install_mock_camera(monkeypatch, rgb_images, *, is_opened=True):
    """Replace OpenCV's cameras with one that delivers `rgb_images` and fails. Return the event of its release."""
    results = ((True, image[..., ::-1].copy()) for image in rgb_images)
    is_released = threading.Event()
    camera = SimpleNamespace(
        isOpened=lambda: is_opened, read=lambda: next(results, (False, None)), release=is_released.set
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    return is_released


def parse_lines(text):
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]


def test_cut_live_stream_is_reported_and_its_lines_are_whole(balgap, model_directory):
    content = encode_video([create_image()] * 200, "mpegts")
    with serve_bytes(content[: len(content) // 2]) as url:
        result = balgap.call("predict", model_directory, url, "--plugin", PLUGIN_FILE, "--json")
    assert result.exit_code == 1
    assert "/video was interrupted after" in result.stderr
    assert "secret" not in result.stderr
    records = parse_lines(result.stdout)
    assert 50 < records[-1]["frame"] < 150
    assert all([entry["category_name"] for entry in record["detections"]] == ["red", "grün"] for record in records)


def test_silent_stream_times_out(model, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "TIMEOUT_SECONDS", 2)
    with serve_bytes(encode_video([create_image()] * 200, "mpegts"), stall=True) as url:
        result = api.predict(model, url, out=tmp_path, every=50)
    assert "no data for 2 seconds" in result["unreadable"][0]
    assert parse_lines((tmp_path / "detections.jsonl").read_text(encoding="utf-8"))[-1]["frame"] == 150


def test_url_of_a_video_file_loses_no_frame(model, tmp_path):
    content = encode_video([create_image()] * 20, "matroska")
    with serve_bytes(content, declared_length=len(content)) as url:
        result = api.predict(model, url, out=tmp_path)
    assert (result["images"], result["dropped_frames"], result["unreadable"]) == (20, 0, [])


def test_truncated_download_of_a_video_file_is_reported(model, tmp_path):
    content = encode_video([create_image()] * 40, "matroska")
    with serve_bytes(content[: len(content) * 2 // 3], declared_length=len(content)) as url:
        result = api.predict(model, url, out=tmp_path)
    assert 0 < result["images"] < 40
    assert "interrupted" in result["unreadable"][0]


def test_url_without_video_is_a_usage_error(model, tmp_path):
    with serve_bytes(b"text") as url, pytest.raises(api.BalgapError, match=r"stream http://127\.0\.0\.1:\d+/video "):
        api.predict(model, url, out=tmp_path)


def test_frames_that_arrive_during_inference_are_dropped(model, tmp_path, monkeypatch):
    is_predicting = threading.Event()
    lines_path = tmp_path / "detections.jsonl"
    visible_line_counts = []

    def generate_images():
        yield create_image()
        is_predicting.wait(60)
        yield from [create_image(green_box=None)] * 9

    def predict_slowly(self, *arguments, predict=Model.predict):
        is_predicting.set()
        is_released.wait(60)
        visible_line_counts.append(lines_path.read_bytes().count(b"\n"))
        return predict(self, *arguments)

    is_released = install_mock_camera(monkeypatch, generate_images())
    monkeypatch.setattr(Model, "predict", predict_slowly)
    result = api.predict(model, 0, out=tmp_path)
    records = parse_lines(lines_path.read_text(encoding="utf-8"))
    assert [record["frame"] for record in records] == [0, 9]
    assert [entry["category_name"] for entry in records[1]["detections"]] == ["red"]
    assert visible_line_counts == [0, 1]
    assert (result["dropped_frames"], result["unreadable"]) == (8, ["Camera 0 stopped after 10 frames."])


def test_ctrl_c_ends_a_camera_without_an_error_and_releases_it(model, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    is_released = install_mock_camera(monkeypatch, (create_image() for _ in iter(int, 1)))
    monkeypatch.setattr(Model, "predict", interrupt)
    assert api.predict(model, "0", out=tmp_path)["unreadable"] == []
    assert is_released.wait(10)


def test_invalid_stream_arguments_are_refused(model, tmp_path, monkeypatch):
    install_mock_camera(monkeypatch, [], is_opened=False)
    recording_path = write_file(tmp_path / "detections.jsonl", "{}\n")
    cases = [
        ({"paths": 3}, "Cannot open camera 3"),
        ({"paths": 0, "out": tmp_path}, "earlier stream"),
        ({"paths": ["0", tmp_path]}, "only input"),
        ({"paths": 0, "format": "coco"}, "--format coco"),
        ({"paths": f"file://{recording_path}"}, "scheme 'file'"),
    ]
    for arguments, message in cases:
        with pytest.raises(api.BalgapError, match=message):
            api.predict(model, **arguments)
    assert recording_path.read_text() == "{}\n"


def test_directory_named_like_a_camera_index_is_a_directory(model, tmp_path, monkeypatch):
    install_mock_camera(monkeypatch, [], is_opened=False)
    write_file(tmp_path / "0" / "a.png", create_image())
    monkeypatch.chdir(tmp_path)
    assert api.predict(model, "0", out="out", progress=False)["images"] == 1


def test_tracked_stream_has_ids_and_running_counts(model, capsys):
    pytest.importorskip("trackers")
    content = encode_video([create_image()] * 5 + [create_image(None, None)], "matroska")
    with serve_bytes(content, declared_length=len(content)) as url:
        result = api.predict(model, url, track=True)
    records = parse_lines(capsys.readouterr().out)
    assert [entry["track_id"] for entry in records[4]["detections"]] == [0, 1]
    assert records[5]["counts"] == result["counts"] == {"red": 1, "grün": 1}
