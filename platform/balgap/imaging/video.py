"""Decodes and encodes video files with PyAV, which reports the decoding errors that OpenCV conceals."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from balgap.structures import Image
from balgap_registry.errors import BalgapError

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm"})
DEFAULT_FRAME_RATE = 25
DURATION_TOLERANCE_FRAMES = 3
"""How many frames a stream may end before its declared duration without counting as truncated."""
ENCODER_BITS_PER_PIXEL = 0.4


@dataclass(frozen=True)
class VideoFrame:
    """One upright RGB frame, with its zero-based index in the video and the video's frames per second."""

    image: Image
    index: int
    frame_rate: float


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported video container."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def estimate_frame_count(path: Path) -> int:
    """Return the frame count that the container declares, without decoding; 0 if it is unknown or unreadable."""
    try:
        with _open_video(path, []) as (container, stream):
            duration_seconds = (container.duration or 0) / 1_000_000
            return int(stream.frames or round(duration_seconds * _get_frame_rate(stream)))
    except BalgapError:
        return 0


def read_video_frames(path: Path, step: int = 1) -> Iterator[VideoFrame]:
    """Yield every `step`-th frame of a video, with the container's display rotation applied.

    A damaged or truncated video yields the frames before the damage, then raises a `BalgapError` that names the frame.
    """
    from av.error import FFmpegError

    demuxer_errors: list[str] = []
    with _open_video(path, demuxer_errors) as (container, stream):
        frame_rate = _get_frame_rate(stream)
        index = 0
        try:
            for frame in decode_frames(container, stream, demuxer_errors):
                if index % step == 0:
                    yield VideoFrame(convert_to_upright_rgb(frame), index, frame_rate)
                index += 1
        except (FFmpegError, DamagedStreamError) as error:
            reason = error.strerror if isinstance(error, FFmpegError) else error
            raise BalgapError(
                f"{path} is damaged at frame {index} ({reason}); the frames from there on were not read. "
                "Copy the video again, or re-encode it."
            ) from error
    if index == 0:
        raise BalgapError(f"{path} is not a readable video (it has no frames).")


class VideoWriter(ExitStack):
    """A context manager that encodes RGB frames to an MP4 file. The first frame creates the file and sets its size."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._stream: Any = None

    def write_frame(self, image: Image, frame_rate: float) -> None:
        """Append one frame. Only the first frame's `frame_rate` is used."""
        import av

        if self._stream is None:
            file = self.enter_context(self._path.open("wb"))
            container = self.enter_context(av.open(file, "w", format="mp4"))
            height, width = image.shape[:2]
            rate = Fraction(frame_rate).limit_denominator(100) or Fraction(1, 100)
            bit_rate = round(ENCODER_BITS_PER_PIXEL * width * height * max(frame_rate, DEFAULT_FRAME_RATE))
            self._stream = container.add_stream("mpeg4", rate, width=width, height=height, bit_rate=bit_rate)
            self.callback(self._encode_frame, None)  # flushes the encoder
        self._encode_frame(av.VideoFrame.from_ndarray(image, "rgb24"))

    def _encode_frame(self, frame: Any) -> None:
        self._stream.container.mux(self._stream.encode(frame))


class DamagedStreamError(Exception):
    """Frames are corrupt or missing, although FFmpeg returned no error code."""


@contextmanager
def _open_video(path: Path, demuxer_errors: list[str]) -> Iterator[tuple[Any, Any]]:
    """Yield the PyAV container and its main video stream. Errors logged while probing go to `demuxer_errors`."""
    import av

    with ExitStack() as stack:
        try:
            # With a file object, FFmpeg cannot interpret the file name as a URL.
            file = stack.enter_context(path.open("rb"))
            with _capture_error_log() as log_records:
                container = stack.enter_context(av.open(file))
        except (av.error.FFmpegError, OSError) as error:
            raise BalgapError(f"{path} is not a readable video ({error.strerror}).") from error
        demuxer_errors += [message for _, source, message in log_records if source == container.format.name]
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise BalgapError(f"{path} is not a readable video (it has no video stream with a supported codec).")
        yield container, stream


def decode_frames(container: Any, stream: Any, demuxer_errors: list[str]) -> Iterator[Any]:
    """Yield PyAV frames in presentation order, up to the first corrupt or missing one.

    A demuxer skips damaged data and only logs it. A gap in the timestamps locates the damage, but alone is no
    evidence of it, since the frame rate may be variable.
    """
    frame_interval = 1 / _get_frame_rate(stream)
    end_time = None
    for packet in _read_packets(container, stream, demuxer_errors):
        if packet.is_corrupt:
            raise DamagedStreamError("a packet is incomplete")
        for frame in packet.decode():
            if frame.is_corrupt:
                raise DamagedStreamError("the decoder reported errors")
            if frame.time is not None:
                if demuxer_errors and end_time is not None and frame.time > end_time + frame_interval / 2:
                    raise DamagedStreamError("frames are missing")
                end_time = frame.time + (float(frame.duration * stream.time_base) or frame_interval)
            yield frame

    if end_time is None:
        return
    if stream.duration:
        declared_end_time = float(((stream.start_time or 0) + stream.duration) * stream.time_base)
        is_truncated = end_time < declared_end_time - DURATION_TOLERANCE_FRAMES * frame_interval
    else:
        is_truncated = bool(demuxer_errors)
    if is_truncated:
        raise DamagedStreamError("the stream ends before its declared duration")


def _read_packets(container: Any, stream: Any, demuxer_errors: list[str]) -> Iterator[Any]:
    """Yield the packets of `stream`, and append the errors that the demuxer logs to `demuxer_errors`."""
    packets = container.demux(stream)
    while True:
        with _capture_error_log() as log_records:
            packet = next(packets, None)
        demuxer_errors += [message for _, source, message in log_records if source == container.format.name]
        if packet is None:
            return
        yield packet


@contextmanager
def _capture_error_log() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's error log as (level, source, message), and restore the host program's log settings."""
    from av import logging

    previous_level = logging.get_level()
    previous_skip_repeated = logging.get_skip_repeated()
    logging.set_level(logging.ERROR)
    logging.set_skip_repeated(False)
    try:
        with logging.Capture() as log_records:
            yield log_records
    finally:
        logging.set_skip_repeated(previous_skip_repeated)
        logging.set_level(previous_level)


def _get_frame_rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE)


def convert_to_upright_rgb(frame: Any) -> Image:
    """Convert a PyAV frame to RGB, and apply the right-angle rotation and reflection of its display matrix."""
    image = frame.to_ndarray(format="rgb24")
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is not None:
        # The matrix maps the row vector (x, y, 1) of a stored pixel to its displayed position.
        linear_part = np.frombuffer(bytes(display_matrix), np.int32).reshape(3, 3)[:2, :2]
        if abs(linear_part[0, 1]) > abs(linear_part[0, 0]):
            image = image.transpose(1, 0, 2)
            linear_part = linear_part[::-1]
        if linear_part[0, 0] < 0:
            image = image[:, ::-1]
        if linear_part[1, 1] < 0:
            image = image[::-1]
    return np.ascontiguousarray(image)
