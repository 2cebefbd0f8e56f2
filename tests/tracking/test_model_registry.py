import functools
import json
import shutil

import pytest

import balgap as api
from balgap.tracking.store import TrackingStore
from helpers import write_file
from tracking_helpers import log_run


def test_purged_run_of_another_model_breaks_neither_lookup_nor_listing(lda_output, balgap, isolated_home):
    balgap("models", "promote", log_run(artifacts=lda_output), "shop@live")
    client = TrackingStore.open().client
    client.create_registered_model("purged")
    client.create_model_version("purged", str(isolated_home / "model"), run_id="0" * 32)
    assert api.load("shop@live", device="cpu").classes
    rows = balgap.json("models", "list")
    assert [(row["name"], row["task"]) for row in rows] == [("purged", None), ("shop", "shop")]
    assert "Cannot download" in balgap.error("export", "purged", "--out", isolated_home / "model.onnx")


def test_listing_reads_every_page(balgap, isolated_home, monkeypatch):
    from mlflow import MlflowClient

    for method_name in ("search_registered_models", "search_model_versions"):
        single_result_search = functools.partialmethod(getattr(MlflowClient, method_name), max_results=1)
        monkeypatch.setattr(MlflowClient, method_name, single_result_search)
    run_id = log_run()
    for name in ("a@x", "b@y", "c@z", "a@w"):
        balgap("models", "promote", run_id, name)
    rows = balgap.json("models", "list")
    assert [(row["name"], row["version"], sorted(row["aliases"])) for row in rows] == [
        ("a", 1, ["w", "x"]),
        ("b", 1, ["y"]),
        ("c", 1, ["z"]),
    ]


def test_reference_selects_alias_version_or_latest(lda_output, balgap, isolated_home, tmp_path):
    artifacts = shutil.copytree(lda_output / "model", tmp_path / "out" / "model").parent
    metadata = json.loads((artifacts / "model" / "model.json").read_text())
    for threshold, name in ((0.1, "o'shop@live"), (0.2, "o'shop")):
        write_file(artifacts / "model" / "model.json", metadata | {"threshold": threshold})
        balgap("models", "promote", log_run(artifacts=artifacts), name)
    expected_thresholds = {"@live": 0.1, "@v1": 0.1, "@v2": 0.2, "@latest": 0.2, "": 0.2}
    thresholds = {suffix: api.load(f"o'shop{suffix}", device="cpu").threshold for suffix in expected_thresholds}
    assert thresholds == expected_thresholds
    for unknown_reference in ("o'shop@v3", "o'shop@test", "o'sho", "missing/directory", "@live"):
        with pytest.raises(api.BalgapError, match="models list"):
            api.load(unknown_reference)
