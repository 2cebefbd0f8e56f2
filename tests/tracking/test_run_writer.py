import pytest
from hypothesis import given
from hypothesis import strategies as st

from balgap.tracking.run_writer import format_metric_key

segments = st.text(".u02ef/ :é'", min_size=1, max_size=8) | st.text(min_size=1, max_size=300)


@pytest.mark.parametrize("name", ["s0.loss_cls", "Cola 0.5 l", ".hidden"])
def test_metric_key_preserves_dots(name):
    assert format_metric_key("train", name) == f"train/{name}"


@given(segments)
def test_mlflow_accepts_every_metric_key(name):
    from mlflow.entities import Metric
    from mlflow.utils.validation import _validate_batch_log_data

    keys = [format_metric_key("class map50", name), format_metric_key(name, "loss")]
    metrics, _, _ = _validate_batch_log_data([Metric(key, 1.0, 0, 0) for key in keys], [], [])
    assert [metric.key for metric in metrics] == keys


def test_distinct_names_have_distinct_metric_keys():
    names = ["a/b", "a.u002fb", ".", "..", ".u002e", "x" * 300 + "1", "x" * 300 + "2"]
    assert len({format_metric_key("class map50", name) for name in names}) == len(names)
