"""Locates the directory that holds the stage cache and the MLflow store."""

import os
from pathlib import Path

from platformdirs import user_data_path


def get_home_directory() -> Path:
    """Return the absolute path of `BALGAP_HOME`, or else of balgap's directory in the user's data directory."""
    directory = os.environ.get("BALGAP_HOME") or user_data_path("balgap")
    return Path(directory).expanduser().resolve()
