"""The labelled image that a format plugin's `write` method receives."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.io import is_upright_srgb, read_image, write_image
from balgap.imaging.metadata import strip_metadata
from balgap.structures import Image, InstanceMasks, Labels


@dataclass(frozen=True)
class Export:
    """One image of a dataset that is being written, with its labels."""

    stem: str
    """A file name without a suffix, unique within the dataset."""
    source: Path | Image
    """The image's file, or its RGB pixels."""
    size: tuple[int, int]
    """The upright width and height in pixels, to which the boxes refer."""
    labels: Labels
    instances: NDArray[np.uint8] | None = None
    """The instance map, as in `Scene`."""
    masks: InstanceMasks | None = None
    """The predicted mask of each box, in an image of `size`. Unlike those of `instances`, they may overlap."""

    def save(self, folder: Path) -> Path:
        """Write the image to the directory `folder` as an upright RGB JPEG or PNG, and return its path.

        The file has no metadata, such as GPS coordinates. A source that is already such a file is not re-encoded.
        """
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(self.source, Path) and is_upright_srgb(self.source):
            data = strip_metadata(self.source.read_bytes())
            if data is not None:
                path = folder / f"{self.stem}{self.source.suffix.lower()}"
                path.write_bytes(data)
                return path
        path = folder / f"{self.stem}.jpg"
        image = read_image(self.source) if isinstance(self.source, Path) else self.source
        write_image(path, image)
        return path
