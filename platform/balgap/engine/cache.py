"""The stage cache: `<key>/` holds a stage's files, and `<key>.json` its record, which outlives their eviction."""

import math
import os
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, ValidationError

from balgap.engine.leases import Leases
from balgap.storage.digests import DIGEST_LENGTH, compute_text_digest
from balgap.storage.paths import get_home_directory
from balgap_registry.errors import BalgapError

GB = 10**9
DEFAULT_LIMIT_GB = 20
ENTRY_PATTERN = "[0-9a-f]" * DIGEST_LENGTH + "*/"


class StageRecord(BaseModel):
    """Everything that a run logs about a stage, so that a cache hit logs the same as a computation."""

    name: str
    seconds: float = 0
    bytes: int = 0
    manifest_digest: str = ""
    """Digest of the names and sizes of the entry's files, which reveals a truncated or deleted file."""
    evict_first: bool = False
    curves: dict[str, list[tuple[int, float]]] = {}
    notes: list[str] = []
    result: dict[str, object] = {}
    """The measurements that the stage returned."""


@dataclass(frozen=True)
class Cache:
    """Stage outputs under `root`, addressed by cache key. Several processes may share one cache."""

    root: Path
    limit: int
    """Maximum total size in bytes."""

    @classmethod
    def from_environment(cls) -> Cache:
        """Return the cache in `BALGAP_HOME`, limited to `BALGAP_CACHE_GB`."""
        text = os.environ.get("BALGAP_CACHE_GB") or str(DEFAULT_LIMIT_GB)
        try:
            limit_gb = float(text)
        except ValueError:
            limit_gb = math.nan
        if not 0 <= limit_gb < math.inf:
            raise BalgapError(f"BALGAP_CACHE_GB={text!r}: expected a non-negative number of gigabytes, such as 20.")
        return cls(get_home_directory() / "cache", int(limit_gb * GB))

    def get_directory(self, key: str) -> Path:
        """Return the directory of the finished entry `key`."""
        return self.root / key

    def get_partial_directory(self, key: str) -> Path:
        """Return the directory in which the entry `key` is computed, and from which an interrupted stage resumes."""
        return self.root / f"{key}.partial"

    def has_entry(self, key: str) -> bool:
        """Return whether the entry `key` is finished, has a readable record, and still has all its files in full."""
        record = self.read_record(key)
        if record is None or not self.get_directory(key).is_dir():
            return False
        try:
            return record.manifest_digest == _compute_manifest_digest(self.get_directory(key))
        except FileNotFoundError:  # another process is evicting it
            return False

    def acquire_lock(self, name: str) -> BaseFileLock:
        """Return the inter-process lock `name`, for use in a `with` statement."""
        return FileLock(self.root / "locks" / name)

    def read_record(self, key: str) -> StageRecord | None:
        """Return the record of `key`, or None if it is missing or corrupt."""
        try:
            return StageRecord.model_validate_json((self.root / f"{key}.json").read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def commit_entry(self, key: str, record: StageRecord) -> None:
        """Publish the partial directory of `key` as a finished entry, replacing a corrupt one."""
        partial_directory = self.get_partial_directory(key)
        record.bytes = sum(_get_file_sizes(partial_directory).values())
        record.manifest_digest = _compute_manifest_digest(partial_directory)
        with self.acquire_lock("eviction"):
            self._remove_directory(key)
        temporary_path = self.root / f"{key}.json.new"
        temporary_path.write_text(record.model_dump_json(), encoding="utf-8")
        temporary_path.replace(self.root / f"{key}.json")
        partial_directory.rename(self.get_directory(key))

    def mark_used(self, key: str) -> None:
        """Move the entry `key` to the end of the eviction order."""
        os.utime(self.get_directory(key))

    def pin(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        """Protect the entries `keys` from eviction for the duration of a `with` block."""
        return Leases(self.root / "pins").hold("\n".join(keys))

    def list_entries(self) -> dict[str, StageRecord]:
        """Return the records of finished and partial entries by directory name, in eviction order."""
        records: dict[str, StageRecord] = {}
        sort_keys: dict[str, tuple[bool, float, str]] = {}
        for directory in self.root.glob(ENTRY_PATTERN):
            try:
                record = self.read_record(directory.name)
                if record is None:
                    record = StageRecord(name="unfinished", bytes=sum(_get_file_sizes(directory).values()))
                sort_keys[directory.name] = (not record.evict_first, directory.stat().st_mtime, directory.name)
            except FileNotFoundError:  # another process has just finished or evicted it
                continue
            records[directory.name] = record
        return {name: records[name] for name in sorted(records, key=sort_keys.__getitem__)}

    def shrink(self, max_bytes: int) -> int:
        """Evict unpinned entries until the cache holds at most `max_bytes`, and return its size in bytes."""
        with self.acquire_lock("eviction"):
            records = self.list_entries()
            total_bytes = sum(record.bytes for record in records.values())
            pins = Leases(self.root / "pins")
            list(pins.collect_expired())
            for name, record in records.items():
                if total_bytes <= max_bytes:
                    break
                key = name.partition(".")[0]
                is_pinned = any(key in pinned_keys for pinned_keys in pins.list_active())
                if not is_pinned and self._remove_directory(name):
                    total_bytes -= record.bytes
            return total_bytes

    def _remove_directory(self, name: str) -> bool:
        """Delete the directory `name` and return whether it existed. The caller holds the eviction lock."""
        directory = self.root / name
        if not directory.exists():
            return False
        # Renamed first, so that a killed process never leaves half of an entry under its key.
        eviction_path = directory.with_suffix(".evicted")
        if directory != eviction_path:
            shutil.rmtree(eviction_path, ignore_errors=True)
            directory.rename(eviction_path)
        shutil.rmtree(eviction_path)
        return True


def _get_file_sizes(directory: Path) -> dict[str, int]:
    """Return the size in bytes of each file by relative path, without hidden files such as `.DS_Store`."""
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in paths}


def _compute_manifest_digest(directory: Path) -> str:
    """Return a digest of the names and sizes of the files in `directory`."""
    return compute_text_digest(repr(sorted(_get_file_sizes(directory).items())))
