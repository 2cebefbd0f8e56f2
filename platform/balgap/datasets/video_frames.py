"""Extracts seed images from a video into balgap's home, where they are addressed by the video's content."""

from pathlib import Path

from balgap.datasets.archives import create_directory_atomically
from balgap.datasets.input_store import get_input_directory
from balgap.imaging.frame_selection import select_frame_indices
from balgap.imaging.io import write_image
from balgap.imaging.video import read_video_frames
from balgap.storage.digests import compute_file_digest, compute_text_digest
from balgap_registry.errors import BalgapError

MAX_FRAMES_PER_VIDEO = 12
FRAME_SELECTION_VERSION = 1
"""Increment it when the selection or the frame count changes, so that stored frames are extracted again."""


def extract_seed_frames(video_path: Path) -> list[Path]:
    """Return the paths of up to `MAX_FRAMES_PER_VIDEO` frames, named `<video directory>/<video stem>_<index>.jpg`."""
    try:
        key = compute_text_digest(
            f"frames {FRAME_SELECTION_VERSION} {video_path.name} {compute_file_digest(video_path)}"
        )
        directory = get_input_directory(key) / video_path.resolve().parent.name
        if not directory.is_dir():
            frame_indices = select_frame_indices(video_path, MAX_FRAMES_PER_VIDEO)
            with create_directory_atomically(directory) as temporary_directory:
                for frame in read_video_frames(video_path):
                    if frame.index in frame_indices:
                        write_image(temporary_directory / f"{video_path.stem}_{frame.index:06}.jpg", frame.image)
    except OSError as error:
        raise BalgapError(f"Cannot extract frames from {video_path}: {error}.") from error
    return sorted(directory.glob("[!.]*.jpg"))
