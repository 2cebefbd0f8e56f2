import shutil

import pytest

import balgap as api
from balgap.tracking.store import TrackingStore
from helpers import write_file
from tracking_helpers import log_run


@pytest.fixture
def old_home(tmp_path, monkeypatch):
    monkeypatch.setenv("BALGAP_HOME", str(tmp_path / "old höme"))
    return tmp_path / "old höme"


def list_paths(directory):
    return sorted(directory.rglob("*"))


def test_moved_home_keeps_named_models_and_report_images(lda_output, balgap, old_home, tmp_path, monkeypatch):
    import mlflow

    balgap("models", "promote", log_run(artifacts=lda_output), "shop@live")
    expected_classes = api.load("shop@live", device="cpu").classes
    balgap("report", "--out", tmp_path / "before.html")

    new_home = old_home.rename(tmp_path / "new home")
    monkeypatch.setenv("BALGAP_HOME", str(new_home))
    assert api.load("shop@live", device="cpu").classes == expected_classes
    balgap("report", "--out", tmp_path / "after.html")
    assert (tmp_path / "after.html").read_bytes() == (tmp_path / "before.html").read_bytes()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{new_home / 'mlflow.db'}")
    assert mlflow.pyfunc.load_model("models:/shop@live").metadata.run_id
    assert not old_home.exists()


def test_copied_home_never_writes_into_the_original(old_home, tmp_path, monkeypatch):
    artifacts = write_file(tmp_path / "out" / "file.txt", "content").parent
    log_run(artifacts=artifacts)
    original_paths = list_paths(old_home)
    new_home = shutil.copytree(old_home, tmp_path / "copy")
    monkeypatch.setenv("BALGAP_HOME", str(new_home))
    log_run(seed=1, artifacts=artifacts)
    assert list_paths(old_home) == original_paths
    assert len(list(new_home.rglob("file.txt"))) == 2


def test_artifacts_left_in_the_old_home_are_recovered(old_home, tmp_path, monkeypatch):
    run_id = log_run(artifacts=write_file(tmp_path / "out" / "file.txt", "content").parent)
    new_home = shutil.copytree(old_home, tmp_path / "new", ignore=shutil.ignore_patterns(run_id))
    monkeypatch.setenv("BALGAP_HOME", str(new_home))
    TrackingStore.open()
    assert (new_home / "artifacts" / run_id / "artifacts" / "file.txt").read_text() == "content"


@pytest.mark.parametrize("is_moved", [False, True])
def test_external_database_follows_only_moved_artifacts(is_moved, old_home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'team.db'}")
    run_id = log_run(artifacts=write_file(tmp_path / "out" / "file.txt", "content").parent)
    new_home = tmp_path / "new"
    if is_moved:
        old_home.rename(new_home)
    monkeypatch.setenv("BALGAP_HOME", str(new_home))
    expected_home = new_home if is_moved else old_home
    assert TrackingStore.open().client.get_run(run_id).info.artifact_uri.startswith(expected_home.as_uri())
