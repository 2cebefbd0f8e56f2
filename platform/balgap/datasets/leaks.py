"""Refuses a test image, or a copy of one, among the images that are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.imaging.discovery import list_photos
from balgap.imaging.duplicates import DuplicateIndex, compute_fingerprint
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.datasets.task import ImageFile, Task

__all__ = ["Leak", "LeakDetector", "check_directory_leaks", "check_role_leaks", "compute_fingerprint"]

TRAINING_ROLES = ("seeds", "distractors", "backgrounds", "style", "real", "target", "val")
MAX_LISTED_LEAKS = 10


@dataclass(frozen=True)
class Leak:
    """An image file, and the test image of which it is a copy."""

    path: Path
    test_path: Path


class LeakDetector:
    """Compares images with a task's test images. Build it once to check many images."""

    def __init__(self, task: Task) -> None:
        images = [sample.image_file for sample in task.test]
        self._paths_by_digest = {image.digest: image.path for image in images}
        self._index = DuplicateIndex([(image.path, image.fingerprint) for image in images])

    def find_leaks(self, images: Sequence[ImageFile]) -> list[Leak]:
        """Return a leak for each of `images` that equals a test image or is a converted copy of one."""
        test_paths = {image.path: self._paths_by_digest.get(image.digest) for image in images}
        unmatched = {image.path: image.fingerprint for image in images if test_paths[image.path] is None}
        test_paths.update(zip(unmatched, self._index.find_originals(list(unmatched.items())), strict=True))
        return [Leak(path, test_path) for path, test_path in test_paths.items() if test_path]

    def find_test_image(self, path: Path) -> Path | None:
        """Return the test image of which the image file at `path` is a copy, or None."""
        leaks = self.find_file_leaks([path])
        return leaks[0].test_path if leaks else None

    def find_file_leaks(self, paths: Sequence[Path]) -> list[Leak]:
        """Decode the image files at `paths`, and return their leaks."""
        from balgap.datasets.image_files import inspect_images

        return self.find_leaks(list(inspect_images(paths).values()))


def check_role_leaks(task: Task, *, allow_target: bool) -> bool:
    """Raise BalgapError if a role that is trained on or validated on holds a test image.

    With `allow_target`, the `target` role may hold test images. Returns whether it does.
    """
    if not task.test:
        return False
    detector = LeakDetector(task)
    is_transductive = False
    for role in TRAINING_ROLES:
        leaks = detector.find_leaks([item.image_file for item in getattr(task, role)])
        if leaks and role == "target" and allow_target:
            is_transductive = True
        elif leaks:
            remedy = "Remove them, or pass --transductive" if role == "target" else "Remove them"
            raise BalgapError(_format_leaks(leaks, f"`{role}`", remedy))
    return is_transductive


def check_directory_leaks(directory: Path, task: Task, *, option_name: str) -> None:
    """Raise BalgapError if `directory`, the value of the option `option_name`, holds a test image of `task`."""
    if not task.test:
        return
    leaks = LeakDetector(task).find_file_leaks(list_photos(directory))
    if leaks:
        raise BalgapError(_format_leaks(leaks, option_name, "Remove them"))


def _format_leaks(leaks: Sequence[Leak], location: str, remedy: str) -> str:
    """Format an error message that counts the leaks in `location` and lists the first few."""
    pairs = "".join(f"\n{leak.path} is a copy of {leak.test_path}" for leak in leaks[:MAX_LISTED_LEAKS])
    return f"Test images in {location}: {len(leaks)}, expected none, or the score would be false. {remedy}.{pairs}"
