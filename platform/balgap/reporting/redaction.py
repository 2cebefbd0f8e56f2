"""Removes private directory names from stored parameters before they are shared."""

import json
import re
from pathlib import PureWindowsPath

_JSON_STRING_PATTERN = re.compile(r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*"')


def redact_paths(value: str) -> str:
    """Reduce an absolute POSIX or Windows path, or each one in a JSON list or object, to its file name."""
    if value.startswith(("[", "{")):
        return _JSON_STRING_PATTERN.sub(_redact_json_string, value)
    path = PureWindowsPath(value)  # Splits at both separators, whichever system stored the run.
    return path.name if path.root and path.name else value


def _redact_json_string(match: re.Match[str]) -> str:
    text = json.loads(match[0], strict=False)
    redacted_text = redact_paths(text)
    return match[0] if redacted_text == text else json.dumps(redacted_text)
