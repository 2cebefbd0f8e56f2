"""Creates the session in which a workflow runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from balgap.workflows.progress_listener import open_progress_listener
from balgap.workflows.session import Session
from balgap_registry.plugin_registry import PluginRegistry


@contextmanager
def open_session(*, plugin_files: Sequence[Path] | None = None, show_progress: bool = True) -> Iterator[Session]:
    """Yield a session with the installed plugins and those of `plugin_files`.

    Meanwhile, standard output is redirected to standard error, so that no library can corrupt a JSON result.
    """
    with open_progress_listener(show_progress=show_progress) as listener:
        yield Session(PluginRegistry.discover(plugin_files), listener)
