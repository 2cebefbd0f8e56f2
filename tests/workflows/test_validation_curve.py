import pytest

from balgap.datasets.synthetic.demo import write_demo
from helpers import format_set_arguments, hash_weights, open_mlflow_client


@pytest.mark.slow
def test_val_logs_curves_and_leaves_weights_unchanged(balgap, task, tmp_path):
    write_demo(tmp_path / "other", {"backgrounds": 1, "style": 1, "target": 1, "test": 2}, 1)
    arguments = ["run", "--seeds", task / "seeds", "--preset", "smoke", "--da", "continue"]
    arguments += format_set_arguments("scenes.count=4", "train.steps=3", "da.continue.steps=2")
    balgap(*arguments, "--out", tmp_path / "without")
    result = balgap.json(*arguments, "--val", tmp_path / "other" / "test", "--out", tmp_path / "with")

    assert hash_weights(tmp_path / "with") == hash_weights(tmp_path / "without")
    client = open_mlflow_client()
    for key, step_count in (("train/val_map50", 3), ("continue/val_map", 5)):
        points = client.get_metric_history(result["run_id"], key)
        assert sorted(point.step for point in points) == list(range(step_count))
