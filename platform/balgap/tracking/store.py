"""Opens the MLflow store: SQLite under `BALGAP_HOME`, unless `MLFLOW_TRACKING_URI` names another."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from balgap.engine.leases import Leases
from balgap.storage.paths import get_home_directory
from balgap.tracking.relocation import ARTIFACT_DIRECTORY_NAME, relocate_artifacts
from balgap.tracking.schema import EXPERIMENT_NAME
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

DATABASE_FILE_NAME = "mlflow.db"


@dataclass(frozen=True)
class TrackingStore:
    """A connection to MLflow's tracking store and model registry."""

    uri: str
    client: Any
    """An `mlflow.MlflowClient`."""
    experiment_id: str
    """ID of the experiment that holds balgap's runs."""
    database_path: Path | None = None
    """The SQLite file, or None for any other backend."""

    @property
    def run_leases(self) -> Leases:
        """The leases that live runs on this machine hold on their IDs."""
        return Leases(get_home_directory() / "running")

    @classmethod
    def open(cls) -> TrackingStore:
        """Connect to the store, creating it if necessary and following a moved or copied `BALGAP_HOME`."""
        _configure_mlflow()
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        uri, database_path = _resolve_tracking_uri()
        try:
            # Processes that create one store concurrently crash each other.
            with FileLock(get_home_directory() / "mlflow.lock"):
                client = MlflowClient(uri, uri)
                experiment_id = _prepare_experiment(client, database_path)
        except MlflowException as error:
            raise BalgapError(f"Cannot open the MLflow store: {error.message}") from error
        store = cls(uri, client, experiment_id, database_path)
        store._terminate_abandoned_runs()
        return store

    def get_artifact_repository(self, run_id: str) -> ArtifactRepository:
        """Return a run's artifacts. The client's own methods cache their location, which is stale after a move."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        artifact_uri = self.client.get_run(run_id).info.artifact_uri
        return get_artifact_repository(artifact_uri, tracking_uri=self.uri)

    def _terminate_abandoned_runs(self) -> None:
        """Set the status KILLED on each run whose process died before it could do so."""
        from mlflow.exceptions import MlflowException

        for run_id in self.run_leases.collect_expired():
            try:
                if self.client.get_run(run_id).info.status == "RUNNING":
                    self.client.set_terminated(run_id, "KILLED")
            except MlflowException:  # The run was deleted, or belongs to another store.
                continue


def iterate_pages(search: Callable[..., Any], *arguments: object, **options: object) -> Iterator[Any]:
    """Yield every result of one of the MLflow client's paginated `search_*` methods."""
    page_token = None
    while True:
        page = search(*arguments, page_token=page_token, **options)
        yield from page
        page_token = page.token
        if not page_token:
            return


def _configure_mlflow() -> None:
    """Disable MLflow's telemetry, which it reads at import, and its console output."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    import mlflow  # noqa: F401  The import resets the level of its logger.

    for logger_name in ("mlflow", "alembic"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)


def _resolve_tracking_uri() -> tuple[str, Path | None]:
    """Return a tracking URI that is valid in any working directory, and its SQLite file if it has one."""
    from sqlalchemy import make_url

    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{get_home_directory() / DATABASE_FILE_NAME}"
    if not uri.startswith("sqlite:///"):
        return uri, None
    url = make_url(uri)
    database_path = Path(url.database or "")
    if not database_path.is_absolute():
        database_path = database_path.absolute()
        uri = url.set(database=str(database_path)).render_as_string()
    return uri, database_path


def _prepare_experiment(client: Any, database_path: Path | None) -> str:
    """Create, restore or relocate balgap's experiment as necessary, and return its ID."""
    experiment = client.get_experiment_by_name(EXPERIMENT_NAME)
    if experiment is None:
        artifact_uri = (get_home_directory() / ARTIFACT_DIRECTORY_NAME).as_uri() if database_path else None
        return str(client.create_experiment(EXPERIMENT_NAME, artifact_uri))
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    if database_path:
        relocate_artifacts(database_path, experiment.artifact_location, get_home_directory())
    return str(experiment.experiment_id)
