"""Content digests of files and directories."""

import hashlib
from pathlib import Path

from balgap.imaging.discovery import list_files
from balgap_registry.errors import BalgapError

DIGEST_LENGTH = 24
"""Number of hexadecimal characters that are kept of a SHA-256 digest."""


def compute_text_digest(text: str) -> str:
    """Return the truncated SHA-256 digest of `text`."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return the truncated SHA-256 digest of the content of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def compute_path_digest(path: Path) -> str:
    """Return the digest of a file's content, or of the relative names and contents of a directory's files."""
    if path.is_file():
        return compute_file_digest(path)
    if not path.is_dir():
        raise BalgapError(f"An option names {path}, which does not exist. Expected a file or a directory.")
    lines = (f"{file.relative_to(path).as_posix()} {compute_file_digest(file)}" for file in list_files(path))
    return compute_text_digest("\n".join(lines))
