"""Normalizes the image and category ids of COCO files, so that labels and results agree on them."""


def parse_coco_id(value: object) -> int | str:
    """Return the integer for an id written as 3, 3.0 or "3", and the text of any other id."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value)
    text = str(value)
    return int(text) if text.strip().isdecimal() else text
