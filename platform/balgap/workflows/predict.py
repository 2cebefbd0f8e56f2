"""`balgap predict`: streams detections, visualizations and labels for images and videos to a directory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from balgap.contracts import WritableFormat
from balgap.datasets.coco_results import DETECTIONS_FILE_NAME
from balgap.engine.executor import ProgressListener
from balgap.imaging.export import Export
from balgap.imaging.io import write_image
from balgap.imaging.output_manifest import OUTPUT_ENTRIES
from balgap.imaging.transforms import shrink
from balgap.imaging.video import VideoWriter, is_video
from balgap.models.model import Model
from balgap.models.object_tracker import ObjectTracker, check_tracker_installed
from balgap.storage.outputs import open_output_directory
from balgap.structures import Detections, Image, Labels
from balgap.structures.drawing import draw_detections
from balgap.tracking.schema import VISUALIZATION_DIRECTORY_NAME
from balgap.workflows.detections_file import SCORE_THRESHOLD_KEY, DetectionsWriter
from balgap.workflows.frame_prediction import FramePrediction, predict_frames
from balgap.workflows.media import Frame, MediaFile
from balgap.workflows.prediction_entries import create_entries
from balgap.workflows.result_types import PredictionResult
from balgap_registry.errors import BalgapError

DATASET_DIRECTORY_NAME = "labelled"
MAX_VISUALIZATION_SIZE = 1280
MIN_DRAWN_SCORE = 0.2
"""With a threshold lowered for scoring, boxes below this score would cover the image."""


def write_predictions(
    model: Model,
    media_files: Sequence[MediaFile],
    output_directory: Path,
    *,
    threshold: float | None,
    frame_step: int,
    track: bool,
    dataset_writer: WritableFormat[Export] | None,
    listener: ProgressListener,
) -> PredictionResult:
    """Write the detections with a score of at least `threshold` or the model's, and a visualization of each file.

    Of a video, every `frame_step`-th frame is processed. With a `dataset_writer`, the images and their detections
    also become a labelled dataset. An unreadable file is reported in the result, unless no file is readable.
    `track` gives the objects of each video ids, and counts them.
    """
    threshold = model.threshold if threshold is None else threshold
    with (
        open_output_directory(
            output_directory,
            "predict",
            expected_names=OUTPUT_ENTRIES["predict"],
            input_paths=[media_file.path for media_file in media_files],
        ) as directory,
        DetectionsWriter(directory / DETECTIONS_FILE_NAME, model.classes) as detections_writer,
    ):
        visualization_directory = directory / VISUALIZATION_DIRECTORY_NAME
        visualization_directory.mkdir()
        job = _PredictionJob(model, threshold, frame_step, track, detections_writer, visualization_directory)
        labelled_images = job.process_files(media_files, listener)
        if dataset_writer:
            dataset_writer.write(labelled_images, model.classes, directory / DATASET_DIRECTORY_NAME)
        else:
            for _ in labelled_images:
                pass
        if job.image_count == 0:
            raise BalgapError("\n".join(job.read_errors))
    result: PredictionResult = {
        "images": job.image_count,
        "detections": detections_writer.entry_count,
        "threshold": threshold,
        "unreadable": job.read_errors,
    }
    if track:
        result["counts"] = dict(job.track_counts)
    return result


def check_trackable(media_files: Sequence[MediaFile]) -> None:
    """Raise a `BalgapError` unless there is a video to track objects in, and the tracker is installed."""
    if not any(is_video(media_file.path) for media_file in media_files):
        raise BalgapError("--track needs a video, a camera or a stream, and received only images.")
    check_tracker_installed()


@dataclass
class _PredictionJob:
    """The settings and counters of one `write_predictions` call."""

    model: Model
    threshold: float
    frame_step: int
    track: bool
    detections_writer: DetectionsWriter
    visualization_directory: Path
    image_count: int = 0
    read_errors: list[str] = field(default_factory=list)
    track_counts: Counter[str] = field(default_factory=Counter)

    def process_files(self, media_files: Sequence[MediaFile], listener: ProgressListener) -> Iterator[Export]:
        """Write each frame's detections and visualization, and yield the frame with the detections as labels."""
        listener.on_start("predict")
        frame_count = sum(media_file.estimate_frame_count(self.frame_step) for media_file in media_files)
        worker_count = min(self.model.worker_count, frame_count)
        for media_file, predictions in predict_frames(self.model, media_files, self.frame_step, worker_count):
            tracker = ObjectTracker(self.threshold) if self.track and is_video(media_file.path) else None
            try:
                for labelled_image in self._process_file(media_file, predictions, tracker):
                    listener.on_progress(self.image_count, frame_count)
                    yield labelled_image
            except BalgapError as error:
                self.read_errors.append(str(error))
            if tracker:
                self.track_counts += tracker.counts

    def _process_file(
        self, media_file: MediaFile, predictions: Iterator[FramePrediction], tracker: ObjectTracker | None
    ) -> Iterator[Export]:
        """Write one file's detections and visualization, and yield each frame with its detections as labels."""
        stem = media_file.output_stem
        with VideoWriter(self.visualization_directory / f"{stem}.mp4") as video_writer:
            for prediction in predictions:
                frame = prediction.frame
                detections = self._select_detections(prediction.detections, tracker)
                self.image_count += 1
                self._write_entries(detections, media_file, frame)
                visualization = self._draw_detections(frame, detections)
                labels = Labels(detections.boxes, detections.classes)
                if frame.video_frame is None:
                    write_image(self.visualization_directory / f"{stem}.jpg", visualization)
                    yield Export(stem, media_file.path, frame.full_size, labels, masks=detections.masks)
                else:
                    video_writer.write_frame(visualization, frame.video_frame.frame_rate / self.frame_step)
                    frame_stem = f"{stem}~frame{frame.video_frame.index:06}"
                    yield Export(frame_stem, frame.image, frame.full_size, labels, masks=detections.masks)

    def _select_detections(self, detections: Detections, tracker: ObjectTracker | None) -> Detections:
        if tracker:
            return tracker.assign_ids(self.model.apply_threshold(detections, tracker.min_input_score))
        return self.model.apply_threshold(detections, self.threshold)

    def _write_entries(self, detections: Detections, media_file: MediaFile, frame: Frame) -> None:
        image_fields = {"image_id": self.image_count, "file_name": media_file.name}
        extra_fields = {SCORE_THRESHOLD_KEY: self.threshold}
        if frame.video_frame is not None:
            extra_fields["frame"] = frame.video_frame.index
        entries = create_entries(detections)
        self.detections_writer.write_entries({**image_fields, **entry, **extra_fields} for entry in entries)

    def _draw_detections(self, frame: Frame, detections: Detections) -> Image:
        image = shrink(frame.image, MAX_VISUALIZATION_SIZE)
        is_drawn = detections.scores >= min(MIN_DRAWN_SCORE, self.model.threshold)
        scale_factor = image.shape[1] / frame.full_size[0]
        return draw_detections(image, detections[is_drawn], self.model.classes, scale_factor)
