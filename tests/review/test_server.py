import json
import os
import shutil
import signal
import subprocess
import time
from http.client import HTTPConnection
from queue import SimpleQueue
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

from balgap.datasets.seed_masks import load_seed_mask
from balgap.imaging.geometry import mask_box
from balgap.workflows.review_inputs import open_review_inputs
from balgap.workflows.session import Session
from helpers import BALGAP_COMMAND, create_rectangle_mask, write_file
from review_fixtures import IMAGE_SIZE, LEFT_BOX, RIGHT_BOX


def send_request(server, path, method="GET", body=None, **headers):
    """Return the status and the content. `path` is relative to the page unless it starts with a slash."""
    url = urlsplit(server.url)
    connection = HTTPConnection(url.netloc, timeout=60)
    content = json.dumps(body) if body else None
    full_path = path if path.startswith("/") else url.path + path
    connection.request(method, full_path, content, {"Content-Type": "application/json", **headers})
    response = connection.getresponse()
    result = response.status, response.read()
    connection.close()
    return result


def wait_for_state(server, condition):
    deadline = time.monotonic() + 60
    while not condition(state := json.loads(send_request(server, "api/state")[1])):
        assert time.monotonic() < deadline, state
        time.sleep(0.05)
    return state


def test_request_needs_the_token_a_loopback_host_and_the_same_origin(review_task):
    with review_task.serve() as server:
        [question, *_] = wait_for_state(server, lambda state: state["questions"])["questions"]
        path, body = f"api/answers/{question['id']}", {"answer": "yes"}
        statuses = [
            send_request(server, "/")[0],
            send_request(server, "/wrong/api/target/0/image?max_size=64")[0],
            send_request(server, f"/{path}", "PUT", body)[0],
            send_request(server, path, "PUT", body, Host="example.com")[0],
            send_request(server, path, "PUT", body, Origin="http://example.com")[0],
            send_request(server, path, "PUT", body, Origin="http://127.0.0.1:1")[0],
        ]
        assert statuses == [403] * 6
        assert not (review_task.directory / "feedback.json").exists()
        assert send_request(server, path, "PUT", body)[0] == 200


def test_address_given_to_the_browser_works_once(review_task, monkeypatch):
    urls = SimpleQueue()
    monkeypatch.setattr("webbrowser.open", urls.put)
    with review_task.serve() as server:
        server.open_browser()
        path = urlsplit(urls.get(timeout=30)).path
        assert path not in server.url
        assert [send_request(server, path)[0] for _ in range(2)] == [307, 403]


def test_invalid_requests_change_nothing(review_task):
    with review_task.serve() as server:
        prompt = {"points": [[150, 50]]}
        statuses = [
            send_request(server, "api/target/5/image?max_size=64")[0],
            send_request(server, "../app.py")[0],
            send_request(server, "api/target/0/outline", "POST", {"points": []})[0],
            send_request(server, "api/target/0/objects", "POST", {"prompt": prompt, "class_name": "milk"})[0],
            send_request(server, "api/seeds/0/mask", "PUT", {"points": [[1, 1]]})[0],
            send_request(server, "api/answers/unknown", "PUT", {"answer": "yes"})[0],
        ]
    assert statuses == [404, 404, 422, 400, 400, 400]
    assert sorted(path.name for path in review_task.directory.iterdir()) == ["seeds", "target"]


def test_copy_of_a_test_image_is_neither_asked_about_nor_served(review_task):
    test_directory = review_task.directory / "test"
    test_directory.mkdir()
    shutil.copy(review_task.directory / "target" / "day 1" / "0.png", test_directory / "a.png")
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "width": IMAGE_SIZE[0], "height": IMAGE_SIZE[1]}],
        "categories": [{"id": 1, "name": "coffee"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [20, 30, 50, 60]}],
    }
    write_file(test_directory / "annotations.json", labels)
    with review_task.serve() as server:
        state = wait_for_state(server, lambda state: state["is_search_complete"])
        while state["questions"]:
            path = f"api/answers/{state['questions'][0]['id']}"
            state = json.loads(send_request(server, path, "PUT", {"answer": "yes"})[1])
        assert send_request(server, "api/target/0/image?max_size=64")[0] == 400
        assert json.loads(send_request(server, "api/target/0")[1])["index"] > 0
    file_names = {entry["file_name"] for entry in review_task.read_feedback()}
    assert "day 1/4.png" in file_names
    assert "day 1/0.png" not in file_names


@pytest.mark.parametrize("name", ["two.png", "two_mask.png"])
def test_correction_backs_up_the_mask_file_that_it_supersedes(review_task, name):
    masks_directory = review_task.directory / "masks"
    mask = create_rectangle_mask(*RIGHT_BOX, *IMAGE_SIZE) * np.uint8(255)
    original_content = write_file(masks_directory / "coffee" / name, mask).read_bytes()
    with review_task.serve() as server:
        assert send_request(server, "api/seeds/1/mask", "PUT", {"points": [[40, 50]]})[0] == 200
    assert [path.read_bytes() for path in (masks_directory / ".replaced").rglob("*.png")] == [original_content]
    seed_image = Session().plan(review_task.create_request()).task.seeds[1]
    assert mask_box(load_seed_mask(seed_image, None)[0]) == LEFT_BOX


def test_first_question_precedes_the_search_of_5000_images(review_task):
    target_directory = review_task.directory / "target"
    for index in range(4995):
        os.link(target_directory / "day 1" / f"{index % 5}.png", target_directory / f"{index}.png")
    with review_task.serve() as server:
        state = wait_for_state(server, lambda state: state["questions"])
    assert state["image_count"] == 5000
    assert state["searched_count"] < 1000


@pytest.mark.parametrize(
    ("target_name", "expected_name"), [("target", "feedback.json"), ("night", "night.feedback.json")]
)
def test_each_target_directory_has_its_own_feedback_file(review_task, target_name, expected_name):
    shutil.copytree(review_task.directory / "target", review_task.directory / "night")
    request = review_task.create_request(target=review_task.directory / target_name)
    inputs = open_review_inputs(Session(), str(review_task.model_directory), request, trust=False)
    assert inputs.feedback_path == review_task.directory / expected_name


@pytest.mark.slow
def test_sigterm_stops_the_command_with_a_summary(review_task):
    command = [*BALGAP_COMMAND, *map(str, review_task.list_arguments()), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            server = SimpleNamespace(url=process.stdout.readline().split()[-1])
            [question, *_] = wait_for_state(server, lambda state: state["questions"])["questions"]
            send_request(server, f"api/answers/{question['id']}", "PUT", {"answer": "yes"})
        finally:
            process.send_signal(signal.SIGTERM)
        assert "feedback.json: 1." in process.stdout.read()
    assert process.returncode == 0
