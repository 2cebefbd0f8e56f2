"""Validates and decodes COCO's run-length encoding without building a mask of the image's size."""

import numpy as np
from numpy.typing import NDArray

from balgap.structures.annotations import RunLengthEncoding
from balgap.structures.images import Mask

_CHARACTER_OFFSET = 48
_VALUE_BIT_COUNT = 5
_VALUE_BITS = 0x1F
_SIGN_BIT = 0x10
_CONTINUATION_BIT = 0x20
_MAX_VALUE_BIT_COUNT = 35


def parse_run_lengths(encoding: RunLengthEncoding) -> NDArray[np.int64]:
    """Return the lengths of the alternating background and foreground runs.

    Raises `ValueError` unless they cover exactly the stated size. pycocotools does not check that.
    """
    counts = encoding["counts"]
    run_lengths = _decompress_counts(counts) if isinstance(counts, str) else [int(count) for count in counts]
    height, width = encoding["size"]
    if min(run_lengths, default=0) < 0 or sum(run_lengths) != width * height:
        raise ValueError(f"the run lengths of a {width}x{height} mask do not add up to its pixel count")
    return np.array(run_lengths, np.int64)


def decode_crop(encoding: RunLengthEncoding) -> tuple[int, int, Mask]:
    """Return the left and top pixel of the mask's bounding box, and the mask inside it; one pixel if it is empty."""
    height = encoding["size"][0]
    run_lengths = parse_run_lengths(encoding)
    ends = np.cumsum(run_lengths)[1::2]
    starts = ends - run_lengths[1::2]
    is_nonempty = ends > starts
    if not is_nonempty.any():
        return 0, 0, np.zeros((1, 1), bool)
    starts, ends = starts[is_nonempty], ends[is_nonempty]
    left, right = int(starts[0] // height), int((ends[-1] - 1) // height) + 1
    pixels = np.zeros((right - left) * height, bool)
    for start, end in zip(starts - left * height, ends - left * height, strict=True):
        pixels[start:end] = True
    columns = pixels.reshape(-1, height)
    rows = np.flatnonzero(columns.any(axis=0))
    return left, int(rows[0]), columns[:, rows[0] : rows[-1] + 1].T.copy()


def _decompress_counts(text: str) -> list[int]:
    """Decode COCO's text form: signed base-32 values, each after the third relative to the one two before it."""
    run_lengths: list[int] = []
    value, bit_count = 0, 0
    for character in text:
        code = ord(character) - _CHARACTER_OFFSET
        if not 0 <= code < 2 * _CONTINUATION_BIT or bit_count >= _MAX_VALUE_BIT_COUNT:
            raise ValueError(f"the run lengths of a mask have the invalid character {character!r}")
        value |= (code & _VALUE_BITS) << bit_count
        bit_count += _VALUE_BIT_COUNT
        if code & _CONTINUATION_BIT:
            continue
        if code & _SIGN_BIT:
            value -= 1 << bit_count
        if len(run_lengths) > 2:
            value += run_lengths[-2]
        run_lengths.append(value)
        value, bit_count = 0, 0
    if bit_count:
        raise ValueError("the run lengths of a mask are truncated")
    return run_lengths
