"""Updates the absolute artifact URIs in an SQLite store after `BALGAP_HOME` was moved or copied."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

ARTIFACT_DIRECTORY_NAME = "artifacts"
SQLITE_TIMEOUT_SECONDS = 60

# MLflow has no API that changes these columns.
_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def relocate_artifacts(database_path: Path, stored_root_uri: str, home_directory: Path) -> None:
    """Point every artifact URI under `stored_root_uri` at the artifact directory of `home_directory`.

    A database inside `home_directory` always follows it, so a copy never writes into the original. A database
    elsewhere may be shared by several homes, and follows only if its artifacts have moved to this one. An artifact
    root that balgap did not choose is left unchanged, and nothing under `stored_root_uri` is ever modified.
    """
    new_root = home_directory / ARTIFACT_DIRECTORY_NAME
    stored_root = _get_uri_path(stored_root_uri)
    is_default_root = stored_root_uri.startswith("file:") and stored_root.name == ARTIFACT_DIRECTORY_NAME
    if not is_default_root or stored_root == _get_uri_path(new_root.as_uri()):
        return

    old_root = Path(url2pathname(stored_root_uri, require_scheme=True))
    with closing(sqlite3.connect(database_path, timeout=SQLITE_TIMEOUT_SECONDS)) as database, database:
        run_ids = [run_id for (run_id,) in database.execute("SELECT run_uuid FROM runs")]
        is_in_home = database_path.parent.resolve() == home_directory
        has_moved = not old_root.exists() and any((new_root / run_id).is_dir() for run_id in run_ids)
        if not (is_in_home or has_moved):
            return
        for run_id in run_ids:
            _copy_missing_directory(old_root / run_id, new_root / run_id)
        for table, column in _URI_COLUMNS:
            _replace_uri_prefix(database, table, column, stored_root, new_root)


def _copy_missing_directory(source: Path, destination: Path) -> None:
    """Recover a run whose artifacts an earlier version wrote to the old home after the move."""
    if source.is_dir() and not destination.exists():
        temporary_path = destination.with_suffix(".partial")
        shutil.copytree(source, temporary_path, dirs_exist_ok=True)
        temporary_path.rename(destination)


def _replace_uri_prefix(
    database: sqlite3.Connection, table: str, column: str, old_root: PurePosixPath, new_root: Path
) -> None:
    rows = database.execute(f"SELECT rowid, {column} FROM {table} WHERE {column} LIKE 'file:%'").fetchall()
    for row_id, uri in rows:
        path = _get_uri_path(uri)
        if path.is_relative_to(old_root):
            new_uri = (new_root / path.relative_to(old_root)).as_uri()
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (new_uri, row_id))


def _get_uri_path(uri: str) -> PurePosixPath:
    """Return the decoded path of a file URI, which may come from another operating system."""
    return PurePosixPath(unquote(urlsplit(uri).path))
