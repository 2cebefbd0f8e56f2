"""Tells masks from seed images, and matches each mask to its image."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from balgap.datasets.class_names import normalize_class_name
from balgap.datasets.image_files import inspect_images
from balgap.imaging.discovery import (
    MASK_DIRECTORY_NAMES,
    has_image_suffix,
    list_files,
    normalize_name,
    strip_mask_affix,
)
from balgap.imaging.io import open_image
from balgap.imaging.masks import GRAY_MASK_SCORE, compute_mask_score
from balgap_registry.errors import BalgapError

_LABEL_DIRECTORY_NAMES = frozenset(
    {"alpha", "annotations", "gt", "labels", "mattes", "seg", "segmentation", "segmentations", "segmentationclass"}
)
"""A file in one of these is a mask only if its content is one, and an image has its name."""
MAX_LISTED_MASKS = 10


def is_image_or_mask(path: Path) -> bool:
    """Return whether `path` has the suffix of an image format, or of BigBIRD's PBM masks."""
    return has_image_suffix(path) or path.suffix.lower() == ".pbm"


class _ImageIndex:
    """Finds the images to which a mask's file name may refer."""

    def __init__(self, image_paths: Iterable[Path]) -> None:
        self._paths_by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for path in image_paths:
            self._paths_by_name[normalize_name(path.stem)].append(path)
            self._paths_by_name[normalize_name(path.name)].append(path)

    def get_images(self, name: str) -> list[Path]:
        """Return the images whose stem or whole file name is `name`."""
        return self._paths_by_name.get(normalize_name(name), [])

    def get_candidates(self, mask_path: Path) -> list[Path]:
        """Return the images with the mask's stem or, if there are none, with that stem less its mask affix."""
        return self.get_images(mask_path.stem) or self.get_images(strip_mask_affix(mask_path.stem))


def pair_images_with_masks(paths: Sequence[Path], root: Path) -> dict[Path, Path | None]:
    """Return the mask, or None, of each seed image among the files `paths` under `root`, in the order of `paths`.

    A mask that belongs to no image is not in the result.
    """
    mask_paths = _find_masks(paths, root)
    image_paths = [path for path in paths if path not in mask_paths]
    index = _ImageIndex(image_paths)
    masks_by_image = _assign_masks({path: index.get_candidates(path) for path in sorted(mask_paths)})
    return {path: masks_by_image.get(path) for path in image_paths}


def match_corrections(masks_directory: Path, images_by_class: Mapping[str, Sequence[Path] | None]) -> dict[Path, Path]:
    """Return the file under the `masks` role for each seed image that has one.

    The files of a class whose images are None, because the task does not select it, are skipped. Any other file that
    matches no image raises a `BalgapError`.
    """
    indexes = {
        normalize_class_name(name): None if paths is None else _ImageIndex(paths)
        for name, paths in images_by_class.items()
    }
    index_of_all_classes = _ImageIndex(path for paths in images_by_class.values() for path in paths or ())
    candidates_by_mask: dict[Path, list[Path]] = {}
    for path in filter(is_image_or_mask, list_files(masks_directory, keep_masks=True)):
        directory_names = [normalize_class_name(name) for name in path.relative_to(masks_directory).parts[:-1]]
        class_name = next((name for name in directory_names if name in indexes), None)
        if class_name is not None:
            index = indexes[class_name]
            if index is not None:
                candidates_by_mask[path] = index.get_candidates(path)
        elif directory_names:
            candidates_by_mask[path] = []
        elif path.name != "masks.jpg":  # the overview that `balgap masks` writes
            candidates_by_mask[path] = index_of_all_classes.get_candidates(path)

    unmatched_paths = [path for path, candidates in candidates_by_mask.items() if not candidates]
    if unmatched_paths:
        listing = "".join(f"\n{path}" for path in unmatched_paths[:MAX_LISTED_MASKS])
        raise BalgapError(
            f"Files in `masks` that match no seed image: {len(unmatched_paths)}. "
            f"Name each one {masks_directory / '<class>' / '<image stem>.png'}, or remove it.{listing}"
        )
    return _assign_masks(candidates_by_mask)


def _find_masks(paths: Sequence[Path], root: Path) -> set[Path]:
    """Return the masks among `paths`: by directory or suffix alone, or else by name and content together."""
    masks = {path for path in paths if path.suffix.lower() == ".pbm" or _is_under(path, root, MASK_DIRECTORY_NAMES)}
    remaining_paths = [path for path in paths if path not in masks]
    index = _ImageIndex(remaining_paths)
    for path in remaining_paths:
        other_paths = [other for other in index.get_images(path.stem) if other != path]
        siblings = [other for other in other_paths if other.parent == path.parent]
        image_stem = strip_mask_affix(path.stem)
        if image_stem != path.stem:
            is_mask = _is_mask_of_any(path, index.get_images(image_stem)) or _is_gray_mask(path)
        elif siblings:
            is_mask = _is_better_mask_than_any(path, siblings)
        else:
            is_mask = _is_under(path, root, _LABEL_DIRECTORY_NAMES) and _is_mask_of_any(path, other_paths)
        if is_mask:
            masks.add(path)
    return masks


def _is_under(path: Path, root: Path, directory_names: frozenset[str]) -> bool:
    """Return whether a directory between `root` and `path` has one of the lowercase `directory_names`."""
    return any(name.lower() in directory_names for name in path.relative_to(root).parts[:-1])


def _is_gray_mask(path: Path) -> bool:
    """Return whether a file is an opaque black-and-white image."""
    return compute_mask_score(path) >= GRAY_MASK_SCORE and not _has_alpha_mask(path)


def _is_mask_of_any(path: Path, image_paths: Sequence[Path]) -> bool:
    """Return whether the content of `path` is a mask for one of `image_paths`, and not an image in its own right."""
    if not image_paths:
        return False
    if _has_alpha_mask(path):
        return _is_alpha_of_any(path, image_paths)
    with open_image(path) as image:
        is_single_channel = len(image.getbands()) == 1 and image.mode != "P"
    return is_single_channel or compute_mask_score(path) > 0


def _is_better_mask_than_any(path: Path, sibling_paths: Sequence[Path]) -> bool:
    """Return whether `path` is the mask of a file with the same stem, which may itself be black and white."""
    if _has_alpha_mask(path):
        is_score_decisive = any(map(_is_gray_mask, sibling_paths))
        return not is_score_decisive and _is_alpha_of_any(path, sibling_paths)
    score = compute_mask_score(path)
    for sibling in sibling_paths:
        if _has_alpha_mask(sibling):
            if score >= GRAY_MASK_SCORE:
                return True
        elif score > compute_mask_score(sibling):
            return True
    return False


def _is_alpha_of_any(path: Path, image_paths: Sequence[Path]) -> bool:
    """Return whether one of `image_paths` is opaque and has the size of the transparent file `path`."""
    files = inspect_images([path, *image_paths])
    size = files[path].width, files[path].height
    return any(not file.has_alpha_mask and (file.width, file.height) == size for file in files.values())


def _has_alpha_mask(path: Path) -> bool:
    with open_image(path) as image:
        if not image.has_transparency_data:
            return False
    return inspect_images([path])[path].has_alpha_mask


def _assign_masks(candidates_by_mask: Mapping[Path, Sequence[Path]]) -> dict[Path, Path]:
    """Assign each mask to its nearest candidate image, and return the masks by image. Ties raise a `BalgapError`."""
    masks_by_image: dict[Path, Path] = {}
    for mask_path, candidates in candidates_by_mask.items():
        if not candidates:
            continue
        ranks = [_rank_candidate(mask_path, candidate) for candidate in candidates]
        image_path, *tied_paths = [path for path, rank in zip(candidates, ranks, strict=True) if rank == max(ranks)]
        if tied_paths:
            raise BalgapError(
                f"{mask_path} could be the mask of {image_path} or of {tied_paths[0]}. Give the images different names."
            )
        if image_path in masks_by_image:
            raise BalgapError(f"{image_path} has two masks: {masks_by_image[image_path]} and {mask_path}. Keep one.")
        masks_by_image[image_path] = mask_path
    return masks_by_image


def _rank_candidate(mask_path: Path, image_path: Path) -> tuple[int, bool]:
    """Rank an image by how few directory names differ from the mask's, then by whether the case of the stem agrees."""
    differing_names = set(mask_path.parent.parts) ^ set(image_path.parent.parts)
    return -len(differing_names), image_path.stem in mask_path.stem
