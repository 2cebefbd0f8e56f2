"""Copies every fourth image of a COCO directory, with its annotations.

Usage: `python -m benchmarks.subsample_coco SOURCE OUTPUT`. The `match` detector is too slow for a whole test set.
"""

import json
import shutil
import sys
from pathlib import Path

IMAGE_STRIDE = 4


def subsample_dataset(source_directory: Path, output_directory: Path) -> None:
    """Write every IMAGE_STRIDE-th image and a matching `annotations.json` to the new `output_directory`."""
    dataset = json.loads((source_directory / "annotations.json").read_bytes())
    images = dataset["images"][::IMAGE_STRIDE]
    image_ids = {image["id"] for image in images}
    annotations = [annotation for annotation in dataset["annotations"] if annotation["image_id"] in image_ids]

    output_directory.mkdir(parents=True)
    for image in images:
        shutil.copy(source_directory / image["file_name"], output_directory)
    subset = dataset | {"images": images, "annotations": annotations}
    (output_directory / "annotations.json").write_text(json.dumps(subset))


if __name__ == "__main__":
    subsample_dataset(*map(Path, sys.argv[1:]))
