import json
import signal
import subprocess

import pytest
from playwright.sync_api import expect
from pycocotools import mask as coco_mask

from balgap.datasets.seed_masks import load_seed_mask
from balgap.imaging.geometry import mask_box
from balgap.workflows.session import Session
from helpers import BALGAP_COMMAND
from review_fixtures import CLASSES, IMAGE_SIZE, LEFT_BOX

expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):
    """A page of a laptop's size. A script error, a dialog or a request to another host fails the test."""
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    violations = []
    page.on("pageerror", lambda error: violations.append(error))
    page.on("dialog", lambda dialog: violations.append(dialog.message))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or violations.append(request.url))
    yield page
    page.close()
    assert violations == []


def press_and_wait(page, key, expected_answer_count):
    page.keyboard.press(key)
    expect(page.locator("#answer-counts")).to_have_text(f"{expected_answer_count} saved")


def get_question_file(page):
    expect(page.locator("#question-file")).to_be_visible()
    return page.inner_text("#question-file")


def get_screen_point(page, selector, x, y):
    """Return where the pixel (x, y) is on the screen, for an image that is centred in the element and fitted to it."""
    expect(page.locator(f"{selector} image")).to_be_visible()
    bounds = page.locator(selector).bounding_box()
    scale = min(bounds["width"] / IMAGE_SIZE[0], bounds["height"] / IMAGE_SIZE[1])
    return (
        bounds["x"] + bounds["width"] / 2 + scale * (x - IMAGE_SIZE[0] / 2),
        bounds["y"] + bounds["height"] / 2 + scale * (y - IMAGE_SIZE[1] / 2),
    )


def test_keys_save_yes_no_another_class_and_skip(review_task, page):
    with review_task.serve() as server:
        page.goto(server.url)
        file_names = []
        for count, key in enumerate("yn2s", 1):
            file_names.append(get_question_file(page))
            press_and_wait(page, key, count)
        expect(page.locator("#question-classes button").nth(1)).to_contain_text(CLASSES[1])
    entries = review_task.read_feedback()
    assert [entry["file_name"] for entry in entries] == file_names
    assert len(set(file_names)) == 4
    assert [entry["answer"] for entry in entries] == ["yes", "no", "no", "skip"]
    assert [entry.get("correct_category_name") for entry in entries] == [None, None, CLASSES[1], None]
    assert {(entry["category_name"], *entry["bbox"]) for entry in entries} == {("coffee", 20, 30, 50, 60)}


def test_reload_keeps_the_question_and_undo_returns_to_the_previous_one(review_task, page):
    with review_task.serve() as server:
        page.goto(server.url)
        first_file = get_question_file(page)
        page.click("#answer-yes")
        expect(page.locator("#answer-counts")).to_have_text("1 saved")
        second_file = get_question_file(page)
        page.reload()
        assert get_question_file(page) == second_file != first_file
        press_and_wait(page, "u", 0)
        assert get_question_file(page) == first_file
    assert review_task.read_feedback() == []


def test_click_adds_a_missed_object(review_task, page):
    with review_task.serve() as server:
        page.goto(server.url)
        file_name = get_question_file(page)
        page.keyboard.press("m")
        page.mouse.click(*get_screen_point(page, "#missed-canvas", 125, 75))
        expect(page.locator("#missed-classes button").first).to_be_enabled()
        press_and_wait(page, "2", 1)
        expect(page.locator("#missed-canvas .confirmed")).to_have_text(CLASSES[1])
    [entry] = review_task.read_feedback()
    assert coco_mask.area(entry.pop("segmentation")) == 60 * 60
    assert entry == {
        "file_name": file_name,
        "bbox": [120, 20, 60, 60],
        "category_name": CLASSES[1],
        "answer": "yes",
        "source": "manual",
        "format": 1,
    }


@pytest.mark.parametrize(("start", "end"), [((25, 85), (25, 85)), ((75, 95), (15, 25))], ids=["click", "box"])
def test_prompt_corrects_the_doubtful_mask_for_the_next_run(review_task, page, start, end):
    with review_task.serve() as server:
        page.goto(f"{server.url}#masks")
        expect(page.locator("#mask-file")).to_have_text("coffee/two.png")
        expect(page.locator("#mask-status")).to_contain_text("several pieces")
        page.mouse.move(*get_screen_point(page, "#mask-canvas", *start))
        page.mouse.down()
        page.mouse.move(*get_screen_point(page, "#mask-canvas", *end))
        page.mouse.up()
        expect(page.locator("#save-mask")).to_be_enabled()
        page.keyboard.press("Enter")
        expect(page.locator("#mask-status")).to_contain_text("Corrected")
    [seed_image] = [seed for seed in Session().plan(review_task.create_request()).task.seeds if seed.is_mask_correction]
    assert (seed_image.name, mask_box(load_seed_mask(seed_image, None)[0])) == ("coffee/two.png", LEFT_BOX)


@pytest.mark.slow
def test_sigkill_loses_no_answer_and_a_restart_resumes(review_task, page):
    command = [*BALGAP_COMMAND, *map(str, review_task.list_arguments()), "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(json.loads("".join(process.stdout.readline() for _ in range(3)))["url"])
            for count, key in enumerate("yny", 1):
                get_question_file(page)
                press_and_wait(page, key, count)
        finally:
            process.send_signal(signal.SIGKILL)
    expect(page.locator("#error")).to_contain_text("does not respond")
    assert [entry["answer"] for entry in review_task.read_feedback()] == ["yes", "no", "yes"]

    with review_task.serve() as server:
        page.goto(server.url)
        for count in (4, 5):
            get_question_file(page)
            press_and_wait(page, "y", count)
        expect(page.locator("#no-question")).to_contain_text("No questions are left")
    assert len({entry["file_name"] for entry in review_task.read_feedback()}) == 5
