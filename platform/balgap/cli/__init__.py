"""The command line, which alone prints results and exits. Commands import lazily, so that `--help` is fast."""

import signal
import sys
from io import TextIOWrapper

import typer

from balgap.cli import cache, compare, datasets, models, plugins, review, runs
from balgap_registry.errors import BalgapError

USAGE_ERROR_STATUS = 2

app = typer.Typer(
    help="From eight images of each object to a detector that finds them in clutter.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(runs.app)
app.add_typer(models.app)
app.add_typer(review.app)
app.add_typer(compare.app)
app.add_typer(datasets.app)
app.add_typer(models.registry_app, name="models")
app.add_typer(plugins.app, name="plugins")
app.add_typer(cache.app, name="cache")


def main() -> None:
    """Run the command in `sys.argv`. A user's mistake or an operating system error prints a message, no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that MLflow marks the run as killed
    if isinstance(sys.stdout, TextIOWrapper):
        # A class name need not fit the locale's encoding, and a file name need not be valid UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except BalgapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(USAGE_ERROR_STATUS)
    except OSError as error:
        if error.filename is None and error.strerror is None:
            raise
        path_suffix = f": {error.filename}" if error.filename else ""
        print(f"Error: {error.strerror}{path_suffix}", file=sys.stderr)
        sys.exit(USAGE_ERROR_STATUS)
