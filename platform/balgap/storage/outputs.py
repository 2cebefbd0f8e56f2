"""The one way in which a command writes `--out`, be it a directory or a file.

A command replaces only files that it wrote and that are unmodified, never one of its inputs, and does so atomically.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from balgap.imaging.output_manifest import Fingerprint, get_manifest_name, read_manifest
from balgap.storage.transaction import Transaction, list_relative_paths, open_transaction
from balgap_registry.errors import BalgapError

SYSTEM_FILE_NAMES = frozenset({"Thumbs.db", "desktop.ini"})


@contextmanager
def open_output_directory(
    directory: Path,
    command: str,
    *,
    expected_names: Iterable[str] = (),
    input_paths: Iterable[Path] = (),
    share_subdirectories: bool = False,
) -> Iterator[Path]:
    """Yield an empty directory, whose files replace the earlier output of `command` if the block does not raise.

    The files or subdirectories in `expected_names` are checked for conflicts before the block runs. `input_paths`
    are the files that the command reads. Unless `share_subdirectories`, a subdirectory of `directory` that receives
    files may hold no other files.
    """
    with _begin_transaction(directory) as transaction:
        previous_output = _PreviousOutput.read(directory, command)
        previous_output.check_replaceable([*expected_names, *previous_output.fingerprints])
        previous_output.check_inputs(input_paths)
        yield transaction.new_tree

        new_names = list_relative_paths(transaction.new_tree)
        fingerprints = {name: _compute_fingerprint(transaction.new_tree / name) for name in new_names}
        subdirectory_names = set() if share_subdirectories else {name.partition("/")[0] for name in new_names}

        def prepare() -> list[str]:
            # The user or another process may have written to the directory while the block ran.
            previous_output = _PreviousOutput.read(directory, command)
            previous_output.check_replaceable({*previous_output.fingerprints, *subdirectory_names})
            previous_output.check_replaceable(new_names, allow_directories=False)
            _write_manifest(transaction, command, fingerprints)
            return _select_existing(directory, [*previous_output.fingerprints, get_manifest_name(command)])

        transaction.commit(prepare)


@contextmanager
def open_output_file(path: Path, command: str, has_output_format: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block does not raise.

    An existing file that the manifest of `command` does not list is replaced only if it is empty or if
    `has_output_format` recognises its content as that command's. The command's other outputs stay.
    """
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout
        with tempfile.TemporaryDirectory() as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            yield temporary_path
            path.write_bytes(temporary_path.read_bytes())
        return
    if path.is_symlink():
        path = path.resolve()
    if path.is_dir():
        raise BalgapError(f"--out {path} is a directory; `balgap {command}` expects the path of a file.")
    if not path.parent.is_dir():
        raise BalgapError(f"The directory {path.parent} of --out does not exist. Create it, or choose another --out.")

    def check_replaceable() -> _PreviousOutput:
        previous_output = _PreviousOutput.read(path.parent, command)
        is_unlisted = path.name not in previous_output.fingerprints and path.is_file()
        if not (is_unlisted and (path.stat().st_size == 0 or has_output_format(path))):
            previous_output.check_replaceable([path.name], allow_directories=False)
        return previous_output

    with _begin_transaction(path.parent) as transaction:
        check_replaceable()
        temporary_path = transaction.new_tree / path.name
        yield temporary_path

        def prepare() -> list[str]:
            listed = check_replaceable().fingerprints
            fingerprints = {name: listed[name] for name in _select_existing(path.parent, listed)}
            _write_manifest(transaction, command, fingerprints | {path.name: _compute_fingerprint(temporary_path)})
            return _select_existing(path.parent, [path.name, get_manifest_name(command)])

        transaction.commit(prepare)


@dataclass(frozen=True)
class _PreviousOutput:
    """The files that `command` last wrote to `directory`, according to its manifest."""

    directory: Path
    command: str
    fingerprints: Mapping[str, Fingerprint]
    is_manifest_damaged: bool

    @classmethod
    def read(cls, directory: Path, command: str) -> _PreviousOutput:
        """Read the manifest of the files that `command` last wrote to `directory`."""
        fingerprints = read_manifest(directory, command)
        return cls(directory, command, fingerprints or {}, is_manifest_damaged=fingerprints is None)

    def check_replaceable(self, names: Iterable[str], *, allow_directories: bool = True) -> None:
        """Raise unless each relative path in `names` is absent or holds only unmodified files of this output."""
        for name in names:
            for parent in Path(name).parents[:-1]:
                parent_path = self.directory / parent
                if os.path.lexists(parent_path) and not parent_path.is_dir(follow_symlinks=False):
                    raise self._create_conflict_error(parent.as_posix())
            path = self.directory / name
            if allow_directories and name not in self.fingerprints and path.is_dir(follow_symlinks=False):
                file_names = [f"{name}/{child}" for child in list_relative_paths(path) if _is_user_visible(child)]
            else:
                file_names = _select_existing(self.directory, [name])
            for file_name in file_names:
                if not _matches_fingerprint(self.directory / file_name, self.fingerprints.get(file_name)):
                    raise self._create_conflict_error(file_name)

    def check_inputs(self, input_paths: Iterable[Path]) -> None:
        """Raise if replacing this output would delete or overwrite one of the files in `input_paths`."""
        if not self.fingerprints:
            return
        resolved_directory = self.directory.resolve()
        output_paths = {resolved_directory / name for name in self.fingerprints}
        for path in input_paths:
            if path.resolve() in output_paths:
                raise BalgapError(
                    f"{path} is an input, and also part of the output that `balgap {self.command}` would replace "
                    f"in {self.directory}. Choose another --out."
                )

    def _create_conflict_error(self, name: str) -> BalgapError:
        if self.is_manifest_damaged:
            manifest_path = self.directory / get_manifest_name(self.command)
            cause = f"may not be from `balgap {self.command}`, whose list of files {manifest_path} is damaged"
        elif name in self.fingerprints:
            cause = f"was edited since `balgap {self.command}` wrote it"
        else:
            cause = f"was not written by `balgap {self.command}`"
        return BalgapError(f"{self.directory / name} {cause}. Move it, or choose another --out.")


@contextmanager
def _begin_transaction(directory: Path) -> Iterator[Transaction]:
    """Create `directory` and yield a transaction on it. A failure to do so becomes a `BalgapError`."""
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            transaction = stack.enter_context(open_transaction(directory.absolute()))
        except OSError as error:
            raise BalgapError(f"Cannot write to {directory}: {error.strerror}. Choose another --out.") from error
        yield transaction


def _write_manifest(transaction: Transaction, command: str, fingerprints: Mapping[str, Fingerprint]) -> None:
    (transaction.new_tree / get_manifest_name(command)).write_text(json.dumps(fingerprints), encoding="utf-8")


def _select_existing(directory: Path, names: Collection[str]) -> list[str]:
    return [name for name in names if os.path.lexists(directory / name)]


def _is_user_visible(name: str) -> bool:
    """Return whether a relative path is neither hidden nor a file that an operating system creates by itself."""
    parts = name.split("/")
    return parts[-1] not in SYSTEM_FILE_NAMES and not any(part.startswith(".") for part in parts)


def _compute_fingerprint(path: Path) -> Fingerprint:
    """Return the file's size, modification time in nanoseconds and SHA-256 digest."""
    status = path.stat()
    with path.open("rb") as file:
        return [status.st_size, status.st_mtime_ns, hashlib.file_digest(file, "sha256").hexdigest()]


def _matches_fingerprint(path: Path, expected: Fingerprint | None) -> bool:
    """Return whether `path` is a regular file with the expected size, and the expected timestamp or content."""
    if expected is None or not path.is_file(follow_symlinks=False):
        return False
    status = path.stat()
    if expected[:2] == [status.st_size, status.st_mtime_ns]:
        return True
    return expected[:1] == [status.st_size] and expected[2:] == _compute_fingerprint(path)[2:]
