"""Writes one run to MLflow."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from balgap.engine.cache import StageRecord
from balgap.tracking.schema import ERROR_TAG
from balgap.tracking.store import TrackingStore

MAX_VALUE_LENGTH = 6000
MAX_KEY_SEGMENT_LENGTH = 200

_ESCAPED_CHARACTER_PATTERN = re.compile(
    r"""
    [^\w .\-]              # a character that MLflow forbids, or the separator
    | ^\.(?![\w \-])       # a first dot that would give `.` or `..`, which MLflow treats as a path
    | \.(?=u[0-9a-f]{4})   # a dot that would be ambiguous with an escape sequence
    """,
    re.VERBOSE,
)


def format_param(value: object) -> str:
    """Return the text under which a parameter is stored: a string as it is, and any other value as JSON."""
    text = value if isinstance(value, str) else json.dumps(value)
    return text[:MAX_VALUE_LENGTH]


def format_metric_key(*segments: str) -> str:
    """Join `segments` with "/" into a valid MLflow key, writing a forbidden character as `.u` and its code point."""
    return "/".join(map(_escape_key_segment, segments))


def _escape_key_segment(segment: str) -> str:
    """Escape the characters that MLflow keys forbid. An overlong segment is cut and ends in a digest."""
    escaped = _ESCAPED_CHARACTER_PATTERN.sub(lambda match: f".u{ord(match[0]):04x}", segment)
    if len(escaped) <= MAX_KEY_SEGMENT_LENGTH:
        return escaped
    suffix = hashlib.sha256(escaped.encode()).hexdigest()[:8]  # Keeps truncated segments distinct.
    return escaped[: MAX_KEY_SEGMENT_LENGTH - len(suffix)] + suffix


@dataclass(frozen=True)
class RunWriter:
    """Logs values and files to the MLflow run `id`. Text is truncated to `MAX_VALUE_LENGTH` characters."""

    store: TrackingStore
    id: str

    def log_params(self, values: Mapping[str, object]) -> None:
        """Log parameters, each as the text that `format_param` returns."""
        from mlflow.entities import Param

        params = [Param(key, format_param(value)) for key, value in values.items()]
        self.store.client.log_batch(self.id, params=params)

    def set_tags(self, values: Mapping[str, str]) -> None:
        """Set tags, replacing their earlier values."""
        from mlflow.entities import RunTag

        tags = [RunTag(key, text[:MAX_VALUE_LENGTH]) for key, text in values.items()]
        self.store.client.log_batch(self.id, tags=tags)

    def log_metrics(self, values: Mapping[str, float]) -> None:
        """Log one value for each metric, at step 0."""
        self._log_points([(key, 0, value) for key, value in values.items()])

    def log_curves(self, record: StageRecord) -> None:
        """Log each time series of a stage, such as a loss, under the key `<stage name>/<series name>`."""
        for series_name, points in record.curves.items():
            key = format_metric_key(record.name, series_name)
            self._log_points([(key, step, value) for step, value in points])

    def log_artifacts(self, directory: Path) -> None:
        """Upload the contents of `directory` as the run's artifacts."""
        self.store.client.log_artifacts(self.id, str(directory))

    def log_text(self, file_name: str, text: str) -> None:
        """Upload `text` as the artifact `file_name`."""
        self.store.client.log_text(self.id, text, file_name)

    def _log_points(self, points: list[tuple[str, int, float]]) -> None:
        """Log (key, step, value) points as one batch of metrics."""
        from mlflow.entities import Metric

        timestamp_ms = round(1000 * time.time())
        if points:
            metrics = [Metric(key, value, timestamp_ms, step) for key, step, value in points]
            self.store.client.log_batch(self.id, metrics)


@contextmanager
def start_run(store: TrackingStore, name: str) -> Iterator[RunWriter]:
    """Create an MLflow run, and set its status to FINISHED, FAILED or KILLED when the context exits."""
    run_id = store.client.create_run(store.experiment_id, run_name=name).info.run_id
    writer = RunWriter(store, run_id)
    with store.run_leases.hold(run_id):
        try:
            yield writer
        except BaseException as error:
            writer.set_tags({ERROR_TAG: f"{type(error).__name__}: {error}"})
            store.client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        store.client.set_terminated(run_id)
