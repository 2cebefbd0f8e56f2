"""Leases: claims on shared resources that expire when their process ends, even if it is killed."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout


@dataclass(frozen=True)
class Leases:
    """The leases in `directory`. Each is a text file, and is active while its process holds the matching lock."""

    directory: Path

    @contextmanager
    def hold(self, payload: str) -> Iterator[None]:
        """Hold a lease that stores `payload` for the duration of a `with` block."""
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{uuid.uuid4().hex}.lease"
        with FileLock(path.with_suffix(".lock")):
            path.write_text(payload, encoding="utf-8")
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
        path.with_suffix(".lock").unlink(missing_ok=True)

    def list_active(self) -> list[str]:
        """Return the payloads of the leases whose process is running."""
        return [payload for _, payload, is_active in self._scan_leases() if is_active]

    def collect_expired(self) -> Iterator[str]:
        """Yield the payloads of the leases whose process has died. Each is deleted once the caller has handled it."""
        for path, payload, is_active in self._scan_leases():
            if not is_active:
                yield payload
                path.unlink(missing_ok=True)
                path.with_suffix(".lock").unlink(missing_ok=True)

    def _scan_leases(self) -> Iterator[tuple[Path, str, bool]]:
        """Yield each lease's path, its text, and whether a process still holds its lock."""
        for path in sorted(self.directory.glob("*.lease")):
            try:
                with FileLock(path.with_suffix(".lock"), timeout=0):
                    is_active = False
            except Timeout:
                is_active = True
            try:
                yield path, path.read_text(encoding="utf-8"), is_active
            except FileNotFoundError:
                continue
