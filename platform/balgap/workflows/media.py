"""Finds the images and videos that `predict` receives, and decodes them one frame at a time."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from balgap.imaging.discovery import list_files, list_photos
from balgap.imaging.io import image_size, read_image
from balgap.imaging.streams import is_stream_source
from balgap.imaging.video import VideoFrame, estimate_frame_count, is_video, read_video_frames
from balgap.models.predictor import MAX_INPUT_SIZE
from balgap.structures import Image, ImageSize, get_image_size
from balgap_registry.errors import BalgapError


@dataclass(frozen=True)
class Frame:
    """An image file's pixels, or one frame of a video."""

    image: Image
    full_size: ImageSize
    """The upright size in the file. A large image is decoded at a reduced size."""
    video_frame: VideoFrame | None = None


@dataclass(frozen=True)
class MediaFile:
    """An image or a video."""

    path: Path
    name: str
    """Its `file_name` in the detections: the path relative to the directory in which it was found."""
    output_stem: str
    """The unique, valid UTF-8 stem of the files that are written for it."""

    def read_frames(self, frame_step: int) -> Iterator[Frame]:
        """Yield the image, or every `frame_step`-th frame of the video."""
        if not is_video(self.path):
            yield Frame(read_image(self.path, MAX_INPUT_SIZE), image_size(self.path))
            return
        for video_frame in read_video_frames(self.path, frame_step):
            yield Frame(video_frame.image, get_image_size(video_frame.image), video_frame)

    def estimate_frame_count(self, frame_step: int) -> int:
        """Return about how many frames `read_frames` yields, without decoding them."""
        frame_count = estimate_frame_count(self.path) if is_video(self.path) else 1
        return max(1, math.ceil(frame_count / frame_step))


def find_stream_source(sources: Sequence[object]) -> int | str | None:
    """Return the camera index or URL among `sources`, which must then be the only source, or None."""
    streams = [source for source in sources if isinstance(source, int | str) and is_stream_source(source)]
    if streams and len(sources) > 1:
        raise BalgapError(f"A camera index or a stream's URL must be the only input; received {len(sources)} inputs.")
    return streams[0] if streams else None


def find_media_files(paths: Sequence[Path]) -> list[MediaFile]:
    """Return the files among `paths`, and the images and videos under the directories among them."""
    names: dict[Path, str] = {}
    for path in paths:
        if path.is_dir():
            image_paths = set(list_photos(path))
            media_paths = [child for child in list_files(path) if child in image_paths or is_video(child)]
            names |= {child: child.relative_to(path).as_posix() for child in media_paths}
        elif path.exists():
            names[path] = path.name
        else:
            raise BalgapError(f"{path} does not exist.")
    if not names:
        raise BalgapError(f"There are no images or videos in {', '.join(map(str, paths))}.")

    name_counts = Counter(names.values())
    output_stems = _create_unique_stems(list(names))
    return [
        MediaFile(path, name if name_counts[name] == 1 else path.as_posix(), output_stem)
        for (path, name), output_stem in zip(names.items(), output_stems, strict=True)
    ]


def _create_unique_stems(paths: Sequence[Path]) -> list[str]:
    """Return the paths' stems. Those that some file system treats as equal get the suffix `~<position>`."""
    stems = [os.fsencode(path.stem).decode("utf-8", "replace") for path in paths]
    while True:
        keys = [unicodedata.normalize("NFC", stem).casefold() for stem in stems]
        key_counts = Counter(keys)
        if len(key_counts) == len(stems):
            return stems
        stems = [stem if key_counts[keys[index]] == 1 else f"{stem}~{index + 1}" for index, stem in enumerate(stems)]
