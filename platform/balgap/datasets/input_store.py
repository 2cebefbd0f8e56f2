"""The files that are derived from inputs, under `BALGAP_HOME/inputs`: extracted archives and video frames."""

import atexit
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from balgap.engine.leases import Leases
from balgap.storage.paths import get_home_directory

ENTRY_NAME_LENGTH = 24


@dataclass(frozen=True)
class InputStore:
    """One directory per input, addressed by content. A deleted one is extracted again at its next use."""

    root: Path

    @classmethod
    def from_environment(cls) -> InputStore:
        """Return the store in `BALGAP_HOME`."""
        return cls(get_home_directory() / "inputs")

    def list_entries(self) -> dict[Path, int]:
        """Return the size in bytes of each entry by its directory, oldest first."""
        directories = sorted(
            self.root.glob("[0-9a-f]" * ENTRY_NAME_LENGTH + "*/"), key=lambda path: path.stat().st_mtime
        )
        return {
            directory: sum(path.stat().st_size for path in directory.rglob("[!.]*") if path.is_file())
            for directory in directories
        }

    def shrink(self, max_bytes: int) -> int:
        """Delete the oldest entries until at most `max_bytes` remain, and return the remaining size in bytes.

        Nothing is deleted while a process that has used the store is running.
        """
        if not self.root.is_dir():
            return 0
        with self._acquire_lock():
            list(self._leases.collect_expired())
            is_in_use = bool(self._leases.list_active())
            sizes = self.list_entries()
            total_bytes = sum(sizes.values())
            for directory, size in sizes.items():
                if is_in_use or total_bytes <= max_bytes:
                    break
                # Renamed first, so that a killed process never leaves half of an entry under its digest.
                shutil.rmtree(directory.rename(directory.with_suffix(".evicted")))
                total_bytes -= size
            return total_bytes

    def hold_until_exit(self) -> None:
        """Protect every entry from deletion until this process ends."""
        exit_stack = ExitStack()
        with self._acquire_lock():
            exit_stack.enter_context(self._leases.hold("inputs"))
        atexit.register(exit_stack.close)

    @property
    def _leases(self) -> Leases:
        return Leases(self.root / ".leases")

    def _acquire_lock(self) -> FileLock:
        return FileLock(self.root / ".leases" / "eviction")


_hold_store_once = cache(InputStore.hold_until_exit)


def get_input_directory(digest: str) -> Path:
    """Return the directory for the files that are derived from content with this digest, and keep it from eviction."""
    store = InputStore.from_environment()
    _hold_store_once(store)
    return store.root / digest[:ENTRY_NAME_LENGTH]
