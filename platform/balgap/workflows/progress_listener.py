"""Opens the progress display of a command. It does not import the pipeline, so that `predict` starts quickly."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from balgap.engine.executor import ProgressListener
from balgap.workflows.progress_display import ProgressDisplay


@contextmanager
def open_progress_listener(*, show_progress: bool) -> Iterator[ProgressListener]:
    """Yield a listener that shows progress on standard error, or one that ignores it.

    Meanwhile, standard output is redirected to standard error, so that no library can corrupt a JSON result.
    """
    with redirect_stdout(sys.stderr):
        if not show_progress:
            yield ProgressListener()
            return
        display = ProgressDisplay()
        with display.progress_bar:
            yield display
