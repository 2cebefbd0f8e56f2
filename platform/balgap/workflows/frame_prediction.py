"""Predicts on the frames of image and video files in order, several at a time where the model allows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from balgap.engine.concurrency import map_in_threads
from balgap.models.model import Model
from balgap.models.predictor import predict_file
from balgap.structures import Detections
from balgap.workflows.media import Frame, MediaFile
from balgap_registry.errors import BalgapError


@dataclass(frozen=True)
class FramePrediction:
    """A frame with its detections, to which no score threshold is applied."""

    frame: Frame
    detections: Detections


type FileEntry[Value] = tuple[MediaFile, Value | BalgapError]
"""One of a file's values, or the error that ended the file."""


def predict_frames(
    model: Model, media_files: Sequence[MediaFile], frame_step: int, worker_count: int
) -> Iterator[tuple[MediaFile, Iterator[FramePrediction]]]:
    """Yield each file with an iterator over its predictions, which raises the file's read error if it has one."""
    entries = map_in_threads(partial(_predict_frame, model), _read_frames(media_files, frame_step), worker_count)
    for media_file, file_entries in groupby(entries, key=lambda entry: entry[0]):
        yield media_file, map(_unwrap_prediction, file_entries)


def _read_frames(media_files: Sequence[MediaFile], frame_step: int) -> Iterator[FileEntry[Frame]]:
    for media_file in media_files:
        try:
            for frame in media_file.read_frames(frame_step):
                yield media_file, frame
        except BalgapError as error:
            yield media_file, error


def _predict_frame(model: Model, entry: FileEntry[Frame]) -> FileEntry[FramePrediction]:
    media_file, frame = entry
    if isinstance(frame, BalgapError):
        return media_file, frame
    try:
        if frame.video_frame is None:
            detections = predict_file(model.predictor, media_file.path, frame.image)
        else:
            (detections,) = model.predictor.predict_batch([frame.image])
    except BalgapError as error:
        return media_file, error
    return media_file, FramePrediction(frame, detections)


def _unwrap_prediction(entry: FileEntry[FramePrediction]) -> FramePrediction:
    _, prediction = entry
    if isinstance(prediction, BalgapError):
        raise prediction
    return prediction
