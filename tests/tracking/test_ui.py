import re
import urllib.request

import pytest

from helpers import write_file
from tracking_helpers import log_run, start_ui

pytestmark = pytest.mark.slow


def test_ui_sorts_runs_by_descending_score(isolated_home, browser):
    for bg, map50 in (("none", 61.5), ("gray", 83.5), ("blur", 72.5)):
        log_run(bg, 0, map50)
    with start_ui() as url:
        assert url.startswith("http://127.0.0.1:")
        page = browser.new_page(viewport={"width": 2200, "height": 800})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page.goto(url)
        score_cells = [page.get_by_text(score, exact=True) for score in ("83.5", "72.5", "61.5")]
        score_cells[-1].wait_for(timeout=90_000)
        y_coordinates = [cell.bounding_box()["y"] for cell in score_cells]
        assert y_coordinates == sorted(y_coordinates)
        column_names = " ".join(page.get_by_role("columnheader").all_inner_texts()).split()
        assert {"map50", "h_gap"} <= set(column_names)


def test_ui_does_not_import_from_the_working_directory(isolated_home, tmp_path):
    marker_path = tmp_path / "imported"
    for module_name in ("mlflow", "uvicorn"):
        write_file(tmp_path / "project" / f"{module_name}.py", f"open({str(marker_path)!r}, 'w').close()")
    with start_ui(tmp_path / "project") as url:
        assert not marker_path.exists()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url.partition("/#")[0] + "/health") as response:
            assert response.status == 200
