"""Reads cameras and network streams. Of a live source, only the newest frame is delivered."""

import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from balgap.imaging.video import DamagedStreamError, convert_to_upright_rgb, decode_frames
from balgap.structures import Image
from balgap_registry.errors import BalgapError

URL_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "tcp", "udp")
TIMEOUT_SECONDS = 10
"""The longest wait for a connection, or for more data, before a stream counts as interrupted."""
READER_JOIN_TIMEOUT_SECONDS = 2


class StreamEndedError(BalgapError):
    """A live source stopped delivering frames, or a finite one is damaged or truncated."""


@dataclass(frozen=True)
class StreamFrame:
    """One frame of a stream. Its pixels are converted on demand, since most frames of a live source are dropped."""

    index: int
    """Zero-based, counting dropped frames too."""
    timestamp: float
    """The time at which the frame was received, in seconds since the Unix epoch."""
    read_image: Callable[[], Image]


def is_stream_source(source: object) -> bool:
    """Return whether `source` is a camera index or a URL. Digits that name an existing path are that path."""
    if isinstance(source, str):
        return ("://" in source or source.isdecimal()) and not Path(source).exists(follow_symlinks=False)
    return isinstance(source, int)


@contextmanager
def open_stream(source: int | str, frame_step: int = 1) -> Iterator[Iterator[StreamFrame]]:
    """Open a camera index or a URL, and yield an iterator over the frames whose index is a multiple of `frame_step`.

    A live source is read in a thread, and frames that arrive while the consumer is busy are dropped. A URL with a
    declared duration is a video file, and none of its frames is dropped. The iterator raises `StreamEndedError` after
    the last frame of a live source, or at the damage in a file.
    """
    if isinstance(source, int) or source.isdecimal():
        frames, is_live = _open_camera(int(source)), True
    else:
        frames, is_live = _open_url(source)
    selected_frames = (frame for frame in frames if frame.index % frame_step == 0)
    if not is_live:
        with closing(frames):
            yield selected_frames
        return
    with closing(_LatestFrameReader(selected_frames, frames.close)) as reader:
        yield reader.iterate_frames()


class _LatestFrameReader:
    """Consumes `frames` in a thread, keeps only the newest one, and calls `close_source` in that thread at the end."""

    def __init__(self, frames: Iterator[StreamFrame], close_source: Callable[[], None]) -> None:
        self._condition = threading.Condition()
        self._latest_frame: StreamFrame | None = None
        self._error: Exception | None = None
        self._is_closed = False
        self._thread = threading.Thread(target=self._read_frames, args=(frames, close_source), daemon=True)
        self._thread.start()

    def iterate_frames(self) -> Iterator[StreamFrame]:
        """Yield the newest frame whenever there is a new one. After the last, raise the source's error."""
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._latest_frame or self._error)
                frame, self._latest_frame = self._latest_frame, None
            if frame is None:
                assert self._error is not None
                raise self._error
            yield frame

    def close(self) -> None:
        """Stop the thread. If it is blocked on the network, it ends within `TIMEOUT_SECONDS`."""
        self._is_closed = True
        self._thread.join(READER_JOIN_TIMEOUT_SECONDS)

    def _read_frames(self, frames: Iterator[StreamFrame], close_source: Callable[[], None]) -> None:
        """Store each frame as the latest until the reader closes, and pass an error to the consumer."""
        try:
            for frame in frames:
                if self._is_closed:
                    return
                with self._condition:
                    self._latest_frame = frame
                    self._condition.notify()
        except Exception as error:  # raised again in the consumer's thread
            with self._condition:
                self._error = error
                self._condition.notify()
        finally:
            close_source()


def _open_camera(camera_index: int) -> Generator[StreamFrame]:
    import cv2

    capture = cv2.VideoCapture(camera_index)
    if not capture.isOpened():
        raise BalgapError(
            f"Cannot open camera {camera_index}, and no file has that name. "
            "Check that the camera is connected, and that this program may use it."
        )

    def read_frames() -> Generator[StreamFrame]:
        try:
            for index in itertools.count():
                has_frame, pixels = capture.read()
                if not has_frame:
                    raise StreamEndedError(f"Camera {camera_index} stopped after {index} frames.")
                yield StreamFrame(index, time.time(), partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB))
        finally:
            capture.release()

    return read_frames()


def _open_url(url: str) -> tuple[Generator[StreamFrame], bool]:
    """Return the frames at `url`, and whether the source is live."""
    import av

    display_url = _redact_url(url)
    try:
        container = av.open(url, timeout=TIMEOUT_SECONDS)
    except av.error.FFmpegError as error:
        # The chained error would show the URL's credentials.
        raise BalgapError(f"Cannot open the stream {display_url} ({error.strerror}).") from None
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise BalgapError(f"{display_url} has no video stream with a supported codec.")
    is_live = not container.duration

    def read_frames() -> Generator[StreamFrame]:
        frame_count = 0
        reason = "the sender closed it"
        with container:
            try:
                for frame in (
                    _decode_live_frames(container, stream) if is_live else decode_frames(container, stream, [])
                ):
                    yield StreamFrame(frame_count, time.time(), partial(convert_to_upright_rgb, frame))
                    frame_count += 1
                if not is_live:
                    return
            except av.error.ExitError:
                reason = f"no data for {TIMEOUT_SECONDS} seconds"
            except av.error.FFmpegError as error:
                reason = error.strerror
            except DamagedStreamError as error:
                reason = str(error)
        raise StreamEndedError(f"The stream {display_url} was interrupted after {frame_count} frames ({reason}).")

    return read_frames(), is_live


def _decode_live_frames(container: Any, stream: Any) -> Iterator[Any]:
    """Yield PyAV frames. Corrupt ones are skipped, since a live stream recovers at its next keyframe."""
    from av.error import InvalidDataError

    for packet in container.demux(stream):
        if packet.is_corrupt:
            continue
        with suppress(InvalidDataError):
            yield from (frame for frame in packet.decode() if not frame.is_corrupt)


def _redact_url(url: str) -> str:
    """Validate `url`, and return it without the user name, password and query, which may be credentials."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BalgapError("The stream's URL is malformed: expected a form such as rtsp://HOST:PORT/PATH.") from None
    if parts.scheme not in URL_SCHEMES:
        raise BalgapError(f"The URL has the scheme {parts.scheme!r}: expected one of {', '.join(URL_SCHEMES)}.")
    address = url.partition("://")[2].rpartition("@")[2].partition("?")[0]
    return f"{parts.scheme}://{address}"
