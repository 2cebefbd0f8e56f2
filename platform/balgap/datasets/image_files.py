"""Decodes and hashes image files once, before any work is done on them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from balgap.datasets.task import ImageFile, Sample
from balgap.imaging.duplicates import THUMBNAIL_SIZE, compute_fingerprint
from balgap.imaging.io import decode_image, get_upright_size, open_image
from balgap.storage.digests import compute_file_digest
from balgap_registry.errors import BalgapError

DECODER_THREAD_COUNT = 4
MIN_GROUP_COUNT = 5
"""The fewest directories by which a set of images can be split for cross-validation."""


def inspect_images(paths: Sequence[Path]) -> dict[Path, ImageFile]:
    """Decode each image file, and return its description by path. One `BalgapError` names every unreadable file."""
    with ThreadPoolExecutor(DECODER_THREAD_COUNT) as pool:
        results = list(pool.map(_inspect_image, paths))
    errors = [str(result) for result in results if isinstance(result, BalgapError)]
    if errors:
        raise BalgapError("Repair or remove these files:\n" + "\n".join(errors))
    return {result.path: result for result in results if isinstance(result, ImageFile)}


def _inspect_image(path: Path) -> ImageFile | BalgapError:
    """Return the description of one image file, or the error that decoding it raises."""
    try:
        with open_image(path) as image:
            width, height = get_upright_size(image)
            thumbnail = decode_image(image, THUMBNAIL_SIZE, alpha=True)
            digest = compute_file_digest(path)
    except BalgapError as error:
        return error
    has_alpha_mask = bool(thumbnail[..., 3].min() < 128)
    return ImageFile(path, digest, width, height, has_alpha_mask, compute_fingerprint(thumbnail))


def assign_groups(paths: Sequence[Path]) -> list[int]:
    """Return a group index for each path: one group per directory or, with few directories, one per image."""
    directories = dict.fromkeys(path.parent for path in paths)
    if len(directories) < MIN_GROUP_COUNT:
        return list(range(len(paths)))
    group_indices = {directory: index for index, directory in enumerate(directories)}
    return [group_indices[path.parent] for path in paths]


def load_unlabelled_samples(paths: Sequence[Path]) -> tuple[Sample, ...]:
    """Decode each image file, and return it as a sample without annotations."""
    image_files = inspect_images(paths)
    return tuple(
        Sample(image_files[path], group=group) for path, group in zip(paths, assign_groups(paths), strict=True)
    )
