"""Array types of images and binary masks."""

import numpy as np
from numpy.typing import NDArray

type Image = NDArray[np.uint8]
"""Height x width x 3, RGB."""
type Mask = NDArray[np.bool_]
"""Height x width, true on the object."""
type ImageSize = tuple[int, int]
"""Width and height in pixels."""


def get_image_size(image: Image | Mask) -> ImageSize:
    """Return the width and height of an image or mask array."""
    return image.shape[1], image.shape[0]
