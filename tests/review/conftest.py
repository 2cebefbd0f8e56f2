import pytest

from review_fixtures import ReviewTask


@pytest.fixture
def review_task(tmp_path):
    return ReviewTask.create(tmp_path)
