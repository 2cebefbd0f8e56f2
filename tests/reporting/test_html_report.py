import shutil

import pytest

from helpers import format_set_arguments


@pytest.mark.slow
def test_report_is_self_contained_and_escapes_names(balgap, task, isolated_tracking_store, browser, tmp_path):
    class_name, run_name = "<script>$x^$", "<script>alert(1)</script>"
    task_copy = shutil.copytree(task, tmp_path / "task")
    (task_copy / "seeds" / "tube").rename(task_copy / "seeds" / class_name)
    (task_copy / "task.toml").write_text(f'[aliases]\ntube = "{class_name}"')
    for extra_arguments in (["--name", run_name], ["--bg", "gray"]):
        balgap(
            "run", "--task", task_copy, "--preset", "smoke", *format_set_arguments("train.steps=4"), *extra_arguments
        )
    balgap("report", "--out", tmp_path / "report.html")

    page = browser.new_page()
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("script").count() == 0
    assert not [url for url in request_urls if url.startswith("http")]
    text = page.inner_text("body")
    assert class_name in text and run_name in text
    image_widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(image_widths) >= 6 and all(image_widths)
