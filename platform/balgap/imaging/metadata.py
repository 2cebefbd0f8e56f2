"""Removes metadata, such as GPS coordinates, from JPEG and PNG files without decoding their pixels."""

import re

JPEG_SIGNATURE = b"\xff\xd8"
JPEG_END_OF_IMAGE = b"\xff\xd9"
JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
"""Matches neither a stuffed byte nor a restart marker, so a search skips entropy-coded data."""
JPEG_METADATA_CODES = frozenset({*range(0xE0, 0xF0), 0xFE})
"""The application segments and the comment."""
JPEG_COLOR_IDENTIFIERS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
"""They start the application segments that determine the decoded colors."""

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_PIXEL_CHUNKS = frozenset({b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP"})
PNG_CHUNK_OVERHEAD = 12
"""Bytes of a chunk's length, type and checksum."""


def strip_metadata(data: bytes) -> bytes | None:
    """Return a JPEG or PNG file with only what determines its pixels, or None if `data` has another format.

    The orientation tag is removed too. So is anything after the first image, such as a motion photo's video.
    """
    if data.startswith(JPEG_SIGNATURE):
        return _strip_jpeg_metadata(data)
    if data.startswith(PNG_SIGNATURE):
        return _strip_png_metadata(data)
    return None


def _strip_jpeg_metadata(data: bytes) -> bytes:
    retained_parts = []
    offset = 0
    while marker := JPEG_MARKER.search(data, offset):
        retained_parts.append(data[offset : marker.start()])
        if marker[0] == JPEG_END_OF_IMAGE:
            break
        segment_length = int.from_bytes(data[marker.end() : marker.end() + 2])
        offset = marker.end() + segment_length
        payload = data[marker.end() + 2 : offset]
        if marker[0][1] not in JPEG_METADATA_CODES or payload.startswith(JPEG_COLOR_IDENTIFIERS):
            retained_parts.append(data[marker.start() : offset])
    else:
        retained_parts.append(data[offset:])
    return b"".join([*retained_parts, JPEG_END_OF_IMAGE])


def _strip_png_metadata(data: bytes) -> bytes:
    retained_parts = [PNG_SIGNATURE]
    offset = len(PNG_SIGNATURE)
    chunk_type = b""
    while offset < len(data) and chunk_type != b"IEND":
        chunk_end = offset + int.from_bytes(data[offset : offset + 4]) + PNG_CHUNK_OVERHEAD
        chunk_type = data[offset + 4 : offset + 8]
        if chunk_type in PNG_PIXEL_CHUNKS:
            retained_parts.append(data[offset:chunk_end])
        offset = chunk_end
    return b"".join(retained_parts)
