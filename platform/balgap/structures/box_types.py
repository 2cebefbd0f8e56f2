"""The array type of bounding boxes."""

import numpy as np
from numpy.typing import NDArray

type Boxes = NDArray[np.float32]
"""N x 4: left, top, right, bottom in pixels, with (0, 0) at the corner of the first pixel."""


def as_boxes(rows: object = ()) -> Boxes:
    """Convert one box or a sequence of boxes to an N x 4 float32 array."""
    return np.asarray(rows, np.float32).reshape(-1, 4)
