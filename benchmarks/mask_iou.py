"""Compares the output of `balgap masks` with the given masks: `python -m benchmarks.mask_iou SEEDS PREDICTED`."""

import statistics
import sys
from pathlib import Path

from balgap.datasets.class_directories import find_class_directories
from balgap.datasets.seed_images import find_seed_sources
from balgap.imaging.masks import read_mask

LOW_IOU_THRESHOLD = 0.8
MAX_MASK_SIZE = 2048


def compute_mask_iou(given_path: Path, predicted_path: Path) -> float:
    """Return the IoU of two mask files of one seed image. A rejected prediction has no file, and counts as 0."""
    if not predicted_path.exists():
        return 0
    given_mask = read_mask(given_path, MAX_MASK_SIZE)
    predicted_mask = read_mask(predicted_path, MAX_MASK_SIZE)
    return (given_mask & predicted_mask).sum() / (given_mask | predicted_mask).sum()


def main(seeds_directory: Path, predicted_directory: Path) -> None:
    ious = [
        compute_mask_iou(source.mask_path, predicted_directory / class_name / f"{source.image_path.stem}.png")
        for class_name, class_directories in find_class_directories(seeds_directory).items()
        for directory in class_directories
        for source in find_seed_sources(directory, 0)
        if source.mask_path
    ]
    low_iou_count = sum(iou < LOW_IOU_THRESHOLD for iou in ious)
    print(f"Mean IoU {statistics.mean(ious):.2f}; {low_iou_count} of {len(ious)} are under {LOW_IOU_THRESHOLD}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
