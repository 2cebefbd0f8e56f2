import errno
import json
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from balgap import BalgapError
from balgap.storage.outputs import open_output_directory, open_output_file
from helpers import write_file

FILE_OPERATIONS = ("mkdir", "rmdir", "unlink", "link", "symlink", "rename", "replace", "open", "utime")
USER_FILES = {"notes.md": b"user", "other/a.txt": b"user"}
OUTPUT_NAMES = st.sets(st.sampled_from(["a.json", "b.json", "images/0.jpg", "images/1.jpg", "x/y/z.txt"]), min_size=1)


def write_output(directory, files, command="generate", **options):
    with open_output_directory(directory, command, **options) as staging_directory:
        for name, content in files.items():
            write_file(staging_directory / name, content)


def write_output_file(path, content, has_output_format=lambda path: False):
    with open_output_file(path, "report", has_output_format) as temporary_path:
        temporary_path.write_bytes(content)


def read_visible_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    names = [path.relative_to(directory).as_posix() for path in paths]
    return {name: (directory / name).read_bytes() for name in names if not name.startswith(".")}


def list_hidden_entries(directory):
    return sorted(path.name for path in directory.glob(".*"))


def recover(directory):
    """Start another command in `directory`, and abort it."""
    with suppress(ZeroDivisionError), open_output_directory(directory, "masks"):
        raise ZeroDivisionError


@contextmanager
def intercept_file_operations(callback, *, has_symlinks=True):
    """Call `callback` before each operation that can change the file system."""

    def wrap(name, function):
        def wrapper(*arguments, **keywords):
            callback()
            if name == "symlink" and not has_symlinks:
                raise OSError(errno.EPERM, "Operation not permitted")
            return function(*arguments, **keywords)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for name in FILE_OPERATIONS:
            patch.setattr(os, name, wrap(name, getattr(os, name)))
        yield


@pytest.mark.parametrize("has_symlinks", [True, False])
@settings(max_examples=3)
@example(old_names=set(), new_names={"a.json", "images/0.jpg"})
@example(old_names={"a.json", "x/y/z.txt"}, new_names={"a.json", "images/0.jpg"})
@given(old_names=OUTPUT_NAMES, new_names=OUTPUT_NAMES)
def test_kill_at_any_file_operation_leaves_the_old_or_the_new_output(has_symlinks, old_names, new_names):
    """A killed process runs no cleanup, so it leaves a copy of the directory as it was before that operation."""
    old_files, new_files = dict.fromkeys(old_names, b"old"), dict.fromkeys(new_names, b"new")
    expected_states = [USER_FILES | old_files, USER_FILES | new_files]
    with tempfile.TemporaryDirectory() as root:
        directory = Path(root, "out")
        for name, content in USER_FILES.items():
            write_file(directory / name, content)
        if old_files:
            write_output(directory, old_files)
        snapshots = []
        is_copying = False

        def take_snapshot():
            nonlocal is_copying
            if not is_copying:
                is_copying = True
                snapshots.append(shutil.copytree(directory, Path(root, str(len(snapshots))), symlinks=True))
                is_copying = False

        with intercept_file_operations(take_snapshot, has_symlinks=has_symlinks):
            write_output(directory, new_files)

        recovered_states = []
        for snapshot in snapshots:
            state_after_kill = read_visible_files(snapshot)
            recover(snapshot)
            recovered_states.append(read_visible_files(snapshot))
            assert recovered_states[-1] in expected_states
            assert not has_symlinks or state_after_kill == recovered_states[-1]
            assert not [path for path in snapshot.rglob("*") if path.is_symlink()]
            assert list_hidden_entries(snapshot) in ([], [".balgap-generate.json"])
            manifest_path = snapshot / ".balgap-generate.json"
            listed_names = json.loads(manifest_path.read_text()) if manifest_path.exists() else {}
            assert {*listed_names, *USER_FILES} == set(recovered_states[-1])
        assert [recovered_states[0], recovered_states[-1]] == expected_states


@pytest.mark.parametrize("has_symlinks", [True, False])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.EIO, "Input/output error")], ids=repr)
def test_exception_at_any_file_operation_leaves_the_old_or_the_new_output(tmp_path, has_symlinks, error):
    old_files = {"a.json": b"old", "x/y/z.txt": b"old"}
    new_files = {"a.json": b"new", "images/0.jpg": b"new"}
    for failing_index in count():
        directory = tmp_path / str(failing_index)
        write_output(directory, old_files)
        operation_indices = count()

        def raise_once(operation_indices=operation_indices, failing_index=failing_index):
            if next(operation_indices) == failing_index:
                raise error

        with suppress(type(error), BalgapError), intercept_file_operations(raise_once, has_symlinks=has_symlinks):
            write_output(directory, new_files)
        assert read_visible_files(directory) in (old_files, new_files)
        assert not [path for path in directory.glob("[!.]*") if path.is_symlink()]
        if next(operation_indices) <= failing_index:
            break
    assert failing_index > 20 and read_visible_files(directory) == new_files


def test_working_directory_is_replaced_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_output(Path(), {"x/y/z.txt": b"old"})
    write_output(Path(), {"a.json": b"new"})
    assert sorted(path.name for path in Path().iterdir()) == [".balgap-generate.json", "a.json"]


def test_concurrent_commands_keep_each_others_staging_directory_and_output(tmp_path):
    with open_output_directory(tmp_path, "run") as staging_directory:
        write_file(staging_directory / "result.json", b"run")
        write_output(tmp_path, {"a.json": b"generate"})
    assert read_visible_files(tmp_path) == {"result.json": b"run", "a.json": b"generate"}


def test_file_created_during_the_command_is_not_overwritten(tmp_path):
    with pytest.raises(BalgapError, match="not written by"), open_output_directory(tmp_path, "run") as staging:
        write_file(staging / "result.json", b"run")
        write_file(tmp_path / "result.json", b"user")
    assert read_visible_files(tmp_path) == {"result.json": b"user"}


@pytest.mark.parametrize("name", ["images", "images/user.jpg", "images/0.jpg/user.txt"])
def test_user_file_in_an_output_subdirectory_is_a_conflict(tmp_path, name):
    write_file(tmp_path / name, b"user")
    with pytest.raises(BalgapError, match=name):
        write_output(tmp_path, {"images/0.jpg": b"new"})
    assert read_visible_files(tmp_path) == {name: b"user"}


def test_symbolic_link_in_the_output_directory_is_not_followed(tmp_path):
    write_file(tmp_path / "user" / "0.jpg", b"user")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "images").symlink_to(tmp_path / "user")
    with pytest.raises(BalgapError, match="images was not written"):
        write_output(tmp_path / "out", {"images/1.jpg": b"new"}, share_subdirectories=True)
    assert read_visible_files(tmp_path / "user") == {"0.jpg": b"user"}


def test_copied_output_with_new_timestamps_is_replaced(tmp_path):
    write_output(tmp_path, {"a.json": b"old"})
    os.utime(tmp_path / "a.json", (0, 0))
    write_output(tmp_path, {"a.json": b"new"})
    assert read_visible_files(tmp_path) == {"a.json": b"new"}


def test_edit_that_keeps_the_file_size_is_detected(tmp_path):
    write_output(tmp_path, {"a.json": b"old"})
    os.utime(write_file(tmp_path / "a.json", b"usr"), (0, 0))
    with pytest.raises(BalgapError, match="edited"):
        write_output(tmp_path, {"b.json": b"new"})


def test_manifest_without_digests_is_read(tmp_path):
    status = write_file(tmp_path / "a.json", b"old").stat()
    write_file(tmp_path / ".balgap-generate.json", {"a.json": [status.st_size, status.st_mtime_ns]})
    write_output(tmp_path, {"b.json": b"new"})
    assert read_visible_files(tmp_path) == {"b.json": b"new"}


@pytest.mark.parametrize("manifest", [b"", b"[]", b'{"a.json": 3}', b"\xff\x00{"])
def test_damaged_manifest_protects_existing_files(tmp_path, manifest):
    write_file(tmp_path / ".balgap-generate.json", manifest)
    write_file(tmp_path / "a.json", b"unknown")
    with pytest.raises(BalgapError, match="is damaged"):
        write_output(tmp_path, {"a.json": b"new"})
    write_output(tmp_path, {"b.json": b"new"})
    assert read_visible_files(tmp_path) == {"a.json": b"unknown", "b.json": b"new"}


def test_input_reached_through_a_symbolic_link_is_not_deleted(tmp_path):
    write_output(tmp_path / "out", {"images/0.jpg": b"old"})
    (tmp_path / "link.jpg").symlink_to(tmp_path / "out" / "images" / "0.jpg")
    with pytest.raises(BalgapError, match="is an input"):
        write_output(tmp_path / "out", {"a.json": b"new"}, input_paths=[tmp_path / "link.jpg"])


def test_output_file_replaces_only_its_own_previous_version(tmp_path):
    for name, content in (("a.html", b"1"), ("b.html", b"2"), ("a.html", b"3"), ("b.html", b"4")):
        write_output_file(tmp_path / name, content)
    assert read_visible_files(tmp_path) == {"a.html": b"3", "b.html": b"4"}


def test_edited_output_file_is_kept_although_its_format_is_recognised(tmp_path):
    write_output_file(tmp_path / "a.html", b"report")
    write_file(tmp_path / "a.html", b"report and notes")
    with pytest.raises(BalgapError, match="edited"):
        write_output_file(tmp_path / "a.html", b"new", has_output_format=lambda path: True)


def test_output_file_can_be_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_output_file(tmp_path / "pipe", b"report")
        assert reader.read() == b"report"
