"""Named models in MLflow's model registry: promotion, listing and look-up."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from balgap.tracking.run_lookup import find_run_by_short_id
from balgap.tracking.schema import MODEL_DIRECTORY_NAME
from balgap.tracking.store import TrackingStore, iterate_pages
from balgap_registry.errors import BalgapError

_RUN_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_ALIAS_PATTERN = re.compile(r"(?!latest$|v\d+$)[\w-]+", re.IGNORECASE | re.ASCII)
_VERSION_PATTERN = re.compile(r"v(\d{1,9})", re.ASCII)


class Promotion(TypedDict):
    """The model version that a run became. `alias` is empty if none was requested."""

    name: str
    version: int
    alias: str
    run_id: str


class ModelVersion(TypedDict):
    """One version of a named model. If its run was deleted, `task` is None and the scores are absent."""

    name: str
    version: int
    aliases: list[str]
    run_id: str
    task: str | None
    map50: NotRequired[float]
    map: NotRequired[float]


def download_model(store: TrackingStore, reference: str, destination: Path) -> Path:
    """Copy the model of a run ID or of `NAME@ALIAS` into `destination`, and return its directory."""
    with _convert_mlflow_errors(f"Cannot download the model {reference}"):
        artifacts = store.get_artifact_repository(resolve_run_id(store, reference))
        return Path(artifacts.download_artifacts(MODEL_DIRECTORY_NAME, str(destination)))


def promote_model(store: TrackingStore, reference: str, name_and_alias: str) -> Promotion:
    """Register a run's model as the next version of `NAME`, and point the optional `@ALIAS` at it.

    `reference` is a run ID, a run's output directory or another `NAME@ALIAS`. If the run is already a version of
    `NAME`, only the alias changes.
    """
    name, _, alias = name_and_alias.partition("@")
    if alias and not _ALIAS_PATTERN.fullmatch(alias):
        raise BalgapError(
            f"Invalid alias {alias!r}: expected letters, digits, _ and -, and neither `latest` nor a version like `v3`."
        )
    client = store.client
    with _convert_mlflow_errors(f"Cannot promote {reference}"):
        run = client.get_run(resolve_run_id(store, reference)).info
        if run.status != "FINISHED":
            raise BalgapError(f"Run {run.run_id} has no model: its status is {run.status}, expected FINISHED.")
        if _get_or_none(client.get_registered_model, name) is None:
            client.create_registered_model(name)
        # The name is compared here, so that user text never becomes part of a filter.
        run_versions = iterate_pages(client.search_model_versions, f"run_id = '{run.run_id}'")
        version = next((version for version in run_versions if version.name == name), None)
        if version is None:
            version = client.create_model_version(name, f"{run.artifact_uri}/{MODEL_DIRECTORY_NAME}", run.run_id)
        if alias:
            client.set_registered_model_alias(name, alias, str(version.version))
    return {"name": name, "version": int(version.version), "alias": alias, "run_id": run.run_id}


def list_models(store: TrackingStore) -> list[ModelVersion]:
    """Return a row for each model version, sorted by name and version."""
    client = store.client
    with _convert_mlflow_errors("Cannot list the models"):
        aliases_by_name = {model.name: model.aliases for model in iterate_pages(client.search_registered_models)}
        rows = [
            _describe_version(store, version, aliases_by_name.get(version.name, {}))
            for version in iterate_pages(client.search_model_versions)
            if version.run_id
        ]
    return sorted(rows, key=lambda row: (row["name"], row["version"]))


def _describe_version(store: TrackingStore, version: Any, version_by_alias: dict[str, str]) -> ModelVersion:
    version_number = int(version.version)
    aliases = [alias for alias, target in version_by_alias.items() if int(target) == version_number]
    row = ModelVersion(name=version.name, version=version_number, aliases=aliases, run_id=version.run_id, task=None)
    run = _get_or_none(store.client.get_run, version.run_id)
    if run is not None:
        row["task"] = run.data.params.get("task")
        for key in ("map50", "map"):
            if key in run.data.metrics:
                row[key] = run.data.metrics[key]
    return row


def resolve_run_id(store: TrackingStore, reference: str) -> str:
    """Return the run behind a run ID, an ID from the leaderboard, a model or output directory, or `NAME@ALIAS`."""
    if _RUN_ID_PATTERN.fullmatch(reference):
        return reference
    for metadata_path in (Path(reference, "MLmodel"), Path(reference, MODEL_DIRECTORY_NAME, "MLmodel")):
        if metadata_path.is_file():
            from mlflow.models import Model

            return str(Model.load(metadata_path).run_id)
    name, _, alias = reference.partition("@")
    version = _find_version(store, name, alias)
    if version is not None and version.run_id:
        return str(version.run_id)
    run = find_run_by_short_id(store, reference)
    if run is None:
        raise BalgapError(
            f"Unknown model or run {reference!r}: expected a model directory, an ID that `balgap leaderboard` shows, "
            "or a NAME@ALIAS that `balgap models list` shows."
        )
    return run.id


def _find_version(store: TrackingStore, name: str, alias: str) -> Any | None:
    """Look up one version of `name`. No alias and `latest` mean the newest version, and `v2` means version 2."""
    model = _get_or_none(store.client.get_registered_model, name)
    if model is None:
        return None
    if alias in ("", "latest"):
        return max(model.latest_versions or (), key=lambda version: int(version.version), default=None)
    version_match = _VERSION_PATTERN.fullmatch(alias)
    version_number = version_match[1] if version_match else model.aliases.get(alias)
    if version_number is None:
        return None
    return _get_or_none(store.client.get_model_version, name, str(version_number))


def _get_or_none(get_entity: Callable[..., Any], *keys: str) -> Any | None:
    """Call one of the MLflow client's `get_*` methods, and return None if `keys` identify nothing."""
    from mlflow.exceptions import MlflowException

    try:
        return get_entity(*keys)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise


@contextmanager
def _convert_mlflow_errors(message_prefix: str) -> Iterator[None]:
    """Raise MLflow's and the file system's errors as `BalgapError`."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except (MlflowException, OSError) as error:
        raise BalgapError(f"{message_prefix}: {error}") from error
