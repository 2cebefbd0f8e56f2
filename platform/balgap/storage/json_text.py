"""Serializes the JSON that users read."""

import json


def format_json(value: object, *, indent: int | None = None) -> str:
    """Return JSON text that keeps non-ASCII characters and can always be encoded as UTF-8. A path becomes a string."""
    return escape_surrogates(json.dumps(value, indent=indent, ensure_ascii=False, default=str))


def escape_surrogates(text: str) -> str:
    r"""Replace the surrogates that stand for non-UTF-8 bytes of a file name with escapes such as `\udce9`."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")
