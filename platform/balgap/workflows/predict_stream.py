"""`balgap predict` on a camera or a URL: writes a line of JSON for each frame, as soon as it is processed."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from balgap.imaging.streams import StreamEndedError, StreamFrame, open_stream
from balgap.models.model import Model
from balgap.models.object_tracker import ObjectTracker
from balgap.storage.json_text import format_json
from balgap.workflows.prediction_entries import create_entries
from balgap.workflows.result_types import PredictionResult
from balgap_registry.errors import BalgapError

LINES_FILE_NAME = "detections.jsonl"


def write_stream_predictions(
    model: Model, source: int | str, output: Path | TextIO, *, threshold: float | None, frame_step: int, track: bool
) -> PredictionResult:
    """Process the camera index or URL `source` until it ends or the user presses Ctrl-C.

    `output` is an open file, or the directory for a new `detections.jsonl`. An interruption of the source is reported
    in the result's `unreadable`.
    """
    threshold = model.threshold if threshold is None else threshold
    tracker = ObjectTracker(threshold) if track else None
    if isinstance(output, Path):
        _check_no_recording(output / LINES_FILE_NAME)
    with ExitStack() as stack:
        frames = stack.enter_context(open_stream(source, frame_step))
        if isinstance(output, Path):
            output.mkdir(parents=True, exist_ok=True)
            output = stack.enter_context((output / LINES_FILE_NAME).open("a", encoding="utf-8"))
        return _write_lines(model, frames, output, threshold, frame_step, tracker)


def _check_no_recording(path: Path) -> None:
    """Raise if `path` already holds the detections of a stream."""
    if path.exists() and path.stat().st_size > 0:
        raise BalgapError(
            f"{path} has the detections of an earlier stream, which cannot be computed again. "
            "Move it, or choose another --out."
        )


def _write_lines(
    model: Model,
    frames: Iterator[StreamFrame],
    file: TextIO,
    threshold: float,
    frame_step: int,
    tracker: ObjectTracker | None,
) -> PredictionResult:
    """Write and flush a JSON line for each frame, until the stream ends or the user presses Ctrl-C."""
    result: PredictionResult = {"images": 0, "detections": 0, "threshold": threshold, "unreadable": []}
    result["dropped_frames"] = 0
    try:
        for frame in frames:
            image = frame.read_image()
            detections = model.predict(image, tracker.min_input_score if tracker else threshold)
            if tracker:
                detections = tracker.assign_ids(detections)
            record = {
                "frame": frame.index,
                "time": round(frame.timestamp, 3),
                "width": image.shape[1],
                "height": image.shape[0],
                "detections": create_entries(detections),
            }
            if tracker:
                record["counts"] = tracker.counts
            file.write(format_json(record) + "\n")
            file.flush()
            result["dropped_frames"] = frame.index // frame_step - result["images"]
            result["images"] += 1
            result["detections"] += len(detections)
    except StreamEndedError as error:
        result["unreadable"].append(str(error))
    except KeyboardInterrupt:
        pass  # the normal end of a live source
    if tracker:
        result["counts"] = dict(tracker.counts)
    return result
