"""Reads balgap's finished runs from MLflow."""

import json
import math
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from balgap.tracking.relocation import SQLITE_TIMEOUT_SECONDS
from balgap.tracking.schema import FORMAT_TAG, RUN_FORMAT_VERSION
from balgap.tracking.store import TrackingStore, iterate_pages
from balgap_registry.errors import BalgapError

_FINISHED_RUNS_QUERY = """
    SELECT run_uuid FROM runs
    WHERE experiment_id = ? AND status = 'FINISHED' AND lifecycle_stage = 'active'
    ORDER BY start_time, run_uuid
"""


@dataclass(frozen=True)
class RunRecord:
    """The parameters, latest metric values and tags of one MLflow run."""

    id: str
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


def read_finished_runs(store: TrackingStore) -> list[RunRecord]:
    """Return the finished runs that balgap recorded, oldest first. A run in a newer format is an error."""
    all_runs = _query_database(store.database_path, store.experiment_id) if store.database_path else _search_runs(store)
    runs = [run for run in all_runs if FORMAT_TAG in run.tags]
    for run in runs:
        run.params.setdefault("post", "none")  # runs of the first release have no postprocessor
        if int(run.tags[FORMAT_TAG]) > RUN_FORMAT_VERSION:
            raise BalgapError(
                f"Run {run.id} has format {run.tags[FORMAT_TAG]}: expected at most {RUN_FORMAT_VERSION}. "
                "Upgrade balgap."
            )
    return runs


def read_json_artifact(store: TrackingStore, run_id: str, file_name: str) -> dict[str, Any]:
    """Return the content of one of a run's top-level JSON files, or an empty dictionary if the run has none."""
    repository = store.get_artifact_repository(run_id)
    if all(artifact.path != file_name for artifact in repository.list_artifacts()):
        return {}
    with tempfile.TemporaryDirectory() as directory:
        content: dict[str, Any] = json.loads(Path(repository.download_artifacts(file_name, directory)).read_bytes())
    return content


def _search_runs(store: TrackingStore) -> list[RunRecord]:
    """Read the finished runs through MLflow's API, which works with every backend."""
    runs = iterate_pages(
        store.client.search_runs, [store.experiment_id], "attributes.status = 'FINISHED'", order_by=["start_time ASC"]
    )
    return [RunRecord(run.info.run_id, run.data.params, run.data.metrics, run.data.tags) for run in runs]


def _query_database(database_path: Path, experiment_id: str) -> list[RunRecord]:
    """Return the same records as `_search_runs`, whose object for each value is too slow for 1,000 runs."""
    with closing(sqlite3.connect(database_path, timeout=SQLITE_TIMEOUT_SECONDS)) as database:
        runs = {run_id: RunRecord(run_id) for (run_id,) in database.execute(_FINISHED_RUNS_QUERY, [experiment_id])}
        for run_id, key, value in database.execute("SELECT run_uuid, key, value FROM params"):
            if run_id in runs:
                runs[run_id].params[key] = value
        for run_id, key, value in database.execute("SELECT run_uuid, key, value FROM tags"):
            if run_id in runs:
                runs[run_id].tags[key] = value
        for run_id, key, value, is_nan in database.execute("SELECT run_uuid, key, value, is_nan FROM latest_metrics"):
            if run_id in runs:
                runs[run_id].metrics[key] = math.nan if is_nan else value
    return list(runs.values())
