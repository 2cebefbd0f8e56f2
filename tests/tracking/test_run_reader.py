import math

from balgap.tracking.run_reader import read_finished_runs
from balgap.tracking.store import TrackingStore
from tracking_helpers import log_run


def test_sql_query_agrees_with_search_runs(isolated_home):
    store = TrackingStore.open()
    client = store.client
    finished_ids = [log_run(seed=seed, name="o'brien é") for seed in range(2)]
    for step, value in ((5, 1.0), (9, 2.0), (7, 3.0)):
        client.log_metric(finished_ids[0], "train/loss", value, step=step)
    client.log_metric(finished_ids[0], "undefined", math.nan)
    client.delete_run(log_run())
    for experiment_id, status in [
        *[(store.experiment_id, status) for status in ("FAILED", "RUNNING", "FINISHED", "FINISHED", "FINISHED")],
        (client.create_experiment("other", isolated_home.as_uri()), "FINISHED"),
    ]:
        run = client.create_run(experiment_id, start_time=1, tags={"balgap.format": "1"})
        client.update_run(run.info.run_id, status)

    def serialize(run_id, data):
        params = {"post": "none"} | data.params
        return run_id, params, data.tags, {key: repr(value) for key, value in data.metrics.items()}

    expected_runs = client.search_runs([store.experiment_id], "attributes.status = 'FINISHED'", order_by=["start_time"])
    assert len(expected_runs) == 5 and store.database_path
    actual = [serialize(run.id, run) for run in read_finished_runs(store)]
    assert actual == [serialize(run.info.run_id, run.data) for run in expected_runs]
