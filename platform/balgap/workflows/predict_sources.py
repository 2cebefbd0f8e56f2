"""`balgap predict`: validates the sources, and passes them to the workflow for a stream or to the one for files."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from os import PathLike
from pathlib import Path

from balgap.models.model import Model
from balgap.workflows.media import find_media_files, find_stream_source
from balgap.workflows.predict import check_trackable, write_predictions
from balgap.workflows.predict_stream import write_stream_predictions
from balgap.workflows.progress_listener import open_progress_listener
from balgap.workflows.result_types import PredictionResult
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import PluginRegistry


def predict_sources(
    load_model: Callable[[], Model],
    sources: Sequence[PathLike[str] | str | int],
    output_directory: Path | None,
    *,
    format_name: str | None,
    threshold: float | None,
    frame_step: int,
    track: bool,
    plugin_files: Sequence[Path],
    show_progress: bool,
) -> PredictionResult:
    """Write the predictions for `sources`: one camera index or URL, or images, videos and directories.

    `load_model` is called after the arguments are validated, since it is slow. Without an `output_directory`, a
    stream's predictions go to standard output.
    """
    stream_source = find_stream_source(sources)
    if stream_source is not None:
        if format_name:
            raise BalgapError(f"--format {format_name} needs image or video files, and received a camera or a stream.")
        output = output_directory or sys.stdout
        with redirect_stdout(sys.stderr):
            return write_stream_predictions(
                load_model(), stream_source, output, threshold=threshold, frame_step=frame_step, track=track
            )

    with open_progress_listener(show_progress=show_progress) as listener:
        media_files = find_media_files([Path(source) for source in sources if not isinstance(source, int)])
        if output_directory is None:
            raise BalgapError("--out is missing: expected the directory for detections.json and the visualizations.")
        if track:
            check_trackable(media_files)
        dataset_writer = None
        if format_name:
            from balgap.workflows.generate import build_dataset_writer

            dataset_writer = build_dataset_writer(PluginRegistry.discover(plugin_files), format_name)
        return write_predictions(
            load_model(),
            media_files,
            output_directory,
            threshold=threshold,
            frame_step=frame_step,
            track=track,
            dataset_writer=dataset_writer,
            listener=listener,
        )
