"""Replaces a set of files in a directory atomically, while the directory and its other files stay in place.

The directory itself cannot be renamed: it may be a mount point or a working directory, or hold other files. So a
transaction has a hidden staging directory with the trees `.old` and `.new`, and a symbolic link `.current`:

1. Each affected path becomes a symbolic link through `.current`, which points at `.old`. Readers see the old files.
2. One rename points `.current` at `.new`. This is the commit: readers see the new files.
3. Each link is replaced by the file that it resolves to, or removed if it dangles.

Step 3 also rolls back an uncommitted transaction, so the next transaction applies it to any that a killed process
left. Without symbolic links (Windows, FAT), step 1 moves the old files aside and step 2 creates `.current` as a
marker. There, a killed process leaves an incomplete set until the next transaction repairs it.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from balgap.imaging.output_manifest import STAGING_PREFIX

DIRECTORY_LOCK_NAME = ".balgap.lock"
OLD_TREE, NEW_TREE, CURRENT_LINK, OWNER_LOCK_NAME = ".old", ".new", ".current", ".lock"


@dataclass(frozen=True)
class Transaction:
    """One replacement of files in the parent of `staging_directory`."""

    staging_directory: Path

    @property
    def new_tree(self) -> Path:
        """The directory to which the caller writes the new files."""
        return self.staging_directory / NEW_TREE

    def commit(self, prepare: Callable[[], Collection[str]]) -> None:
        """Move the files of `new_tree` into place, and delete the old files.

        `prepare` returns the relative paths of the old files, or raises to abort. It runs under the directory's
        lock, and must ensure that no other file is at a path that `new_tree` has.
        """
        with _lock_directory(self._directory):
            _recover_abandoned_transactions(self._directory)
            old_names = prepare()
            try:
                if self._create_current_link():
                    self._switch_by_links(old_names)
                else:
                    self._switch_by_renames(old_names)
            finally:
                self._materialize_current_tree()

    def dispose(self) -> None:
        """Complete a committed transaction or roll back an uncommitted one, and delete its staging directory."""
        self._materialize_current_tree()
        # Without `.current`, what is left of `.old` would be restored. So `.old` is deleted first.
        with suppress(FileNotFoundError):
            shutil.rmtree(self._old_tree)
        shutil.rmtree(self.staging_directory, ignore_errors=True)

    @property
    def _directory(self) -> Path:
        return self.staging_directory.parent

    @property
    def _old_tree(self) -> Path:
        return self.staging_directory / OLD_TREE

    @property
    def _current_link(self) -> Path:
        return self.staging_directory / CURRENT_LINK

    def _create_current_link(self) -> bool:
        """Point `.current` at the old tree, and return whether the file system supports that."""
        if os.name != "posix":
            return False
        try:
            self._current_link.symlink_to(OLD_TREE)
        except OSError:
            return False
        return True

    def _switch_by_links(self, old_names: Collection[str]) -> None:
        """Replace each output with a symbolic link, then switch all to the new tree with one rename."""
        temporary_link = self.staging_directory / ".link"
        for name in old_names:
            _create_parent(self._old_tree / name)
            try:
                os.link(self._directory / name, self._old_tree / name)
            except OSError:
                shutil.copy2(self._directory / name, self._old_tree / name)
        for name in sorted({*old_names, *list_relative_paths(self.new_tree)}):
            path = self._directory / name
            _create_parent(path)
            temporary_link.symlink_to(self._get_link_target(name))
            temporary_link.replace(path)
        temporary_link.symlink_to(NEW_TREE)
        temporary_link.replace(self._current_link)

    def _switch_by_renames(self, old_names: Collection[str]) -> None:
        """Move `old_names` to the old tree, then mark the transaction as switched."""
        for name in old_names:
            _create_parent(self._old_tree / name)
            (self._directory / name).replace(self._old_tree / name)
        self._current_link.touch()

    def _materialize_current_tree(self) -> None:
        """Replace this transaction's links with the files of the current tree. It is idempotent."""
        has_link = self._current_link.is_symlink()
        is_committed = self._current_link.readlink() == Path(NEW_TREE) if has_link else self._current_link.exists()
        current_tree = self.new_tree if is_committed else self._old_tree
        discarded_tree = self._old_tree if is_committed else self.new_tree

        for name in list_relative_paths(current_tree):
            path = self._directory / name
            if self._is_own_link(name) or not os.path.lexists(path):
                _create_parent(path)
                (current_tree / name).replace(path)
        if not (has_link or is_committed):
            return
        for name in list_relative_paths(discarded_tree):
            if self._is_own_link(name):
                (self._directory / name).unlink()
            with suppress(OSError):  # a directory that is not empty stays
                for parent in Path(name).parents[:-1]:
                    (self._directory / parent).rmdir()

    def _get_link_target(self, name: str) -> Path:
        """Return the relative target of the link at `name`, so that the directory can be moved."""
        return Path("../" * name.count("/"), self.staging_directory.name, CURRENT_LINK, name)

    def _is_own_link(self, name: str) -> bool:
        """Return whether `name` is a symbolic link into this transaction's staging directory."""
        path = self._directory / name
        return path.is_symlink() and self.staging_directory.name in path.readlink().parts


@contextmanager
def open_transaction(directory: Path) -> Iterator[Transaction]:
    """Yield a transaction on an existing directory, after disposing of those that killed processes left there."""
    transaction = Transaction(directory / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}")
    owner_lock = FileLock(transaction.staging_directory / OWNER_LOCK_NAME)
    try:
        with _lock_directory(directory):
            _recover_abandoned_transactions(directory)
            transaction.new_tree.mkdir(parents=True)
            owner_lock.acquire()
        yield transaction
    finally:
        owner_lock.release()
        with _lock_directory(directory):
            _recover_abandoned_transactions(directory)


def list_relative_paths(directory: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to `directory`, of all files and symbolic links under it."""
    paths = (root / name for root, _, file_names in directory.walk() for name in file_names)
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def _recover_abandoned_transactions(directory: Path) -> None:
    """Dispose of each transaction whose owner lock is free. The caller holds the directory's lock."""
    for staging_directory in sorted(directory.glob(f"{STAGING_PREFIX}*")):
        if not staging_directory.is_dir(follow_symlinks=False):
            continue
        try:
            with FileLock(staging_directory / OWNER_LOCK_NAME, timeout=0):
                pass
        except Timeout, PermissionError:  # its process is running, or is another user's
            continue
        Transaction(staging_directory).dispose()


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other processes' commits and recoveries in `directory`, and leave no lock file behind."""
    lock_path = directory / DIRECTORY_LOCK_NAME
    with FileLock(lock_path):
        try:
            yield
        finally:
            # A waiter that locks the unlinked file notices, and retries. Windows removes the file on release.
            with suppress(OSError):
                lock_path.unlink()


def _create_parent(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
