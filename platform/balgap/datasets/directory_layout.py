"""Resolves the path of each role: from a task's subdirectories, from `task.toml`, and from flags."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field

from balgap.config.request import ROLES, Request, Roles, list_builtin_files, read_toml, validate_model
from balgap.datasets.archives import resolve_input_path
from balgap.datasets.unused_files import TASK_FILE_NAME, check_task_directory
from balgap.imaging.discovery import check_path_encoding
from balgap_registry.errors import BalgapError

ALL_ROLES = (*ROLES, "val")
"""A subdirectory of the task supplies any of `ROLES`. `val` needs a flag or a key of the task file."""
LABELLED_ROLES = ("real", "test", "val")
SCENE_ROLES = ("backgrounds", "style", "target", "real", "test", "val")
"""The roles from which `[scenes]` can select."""


class TaskFile(Roles):
    """The keys of `task.toml`."""

    val: Path | None = None
    name: str = ""
    synthetic: bool = False
    classes: list[str] | None = Field(None, min_length=1)
    views: int | None = Field(None, ge=1)
    aliases: dict[str, str] = Field(default_factory=dict)
    scenes: dict[str, list[str]] = Field(default_factory=dict)
    """By role, glob patterns for the subdirectories that are used."""


class Layout(TaskFile):
    """A task file with the flags applied, in which every role's path exists."""

    notes: tuple[str, ...] = ()
    """Messages about the entries of the task's directory that have no role."""
    replaces_target: bool = False
    """Whether `--target` replaces a different target directory of the task."""

    def get_role_paths(self) -> dict[str, Path]:
        """Return the path of each role that the task has."""
        return _get_role_paths(self)

    def is_selected(self, role: str, path: Path) -> bool:
        """Return whether `[scenes]` keeps the file `path` in `role`."""
        if role not in self.scenes:
            return True
        directory_names = path.absolute().relative_to(getattr(self, role).absolute(), walk_up=True).parts[:-1]
        return any(fnmatchcase(name, pattern) for name in directory_names for pattern in self.scenes[role])


def find_layout(request: Request) -> Layout:
    """Return the layout of `request.task`, with the roles that `request` gives directly taking precedence."""
    flag_paths = _get_role_paths(request)
    layout = _read_task_layout(request.task, request.data, flag_paths) if request.task else Layout()
    requested_paths = layout.get_role_paths() | flag_paths
    role_paths = {role: _resolve_role_path(role, path) for role, path in requested_paths.items()}

    training_path = requested_paths.get("seeds") or requested_paths.get("real")
    if training_path is None:
        notes = "".join(f"\n{note}" for note in layout.notes)
        raise BalgapError(f"The task has nothing to learn from. Give it `seeds` or `real`.{notes}")
    if "masks" in flag_paths and "seeds" not in role_paths:
        raise BalgapError(f"--masks {flag_paths['masks']} has no seed images to act on. Give --seeds DIR.")
    check_path_encoding(training_path.resolve())
    scenes = {role: patterns for role, patterns in layout.scenes.items() if role not in flag_paths}
    name = layout.name or training_path.resolve().parent.name
    replaces_target = bool(layout.target and request.target and layout.target.resolve() != request.target.resolve())
    return layout.model_copy(update={**role_paths, "scenes": scenes, "name": name, "replaces_target": replaces_target})


def _get_role_paths(roles: Request | TaskFile) -> dict[str, Path]:
    return {role: getattr(roles, role) for role in ALL_ROLES if getattr(roles, role)}


def _resolve_role_path(role: str, path: Path) -> Path:
    """Return the path from which `role` is read, after extracting it if it is in a zip archive."""
    check_path_encoding(path)
    resolved_path = resolve_input_path(path)
    if not resolved_path.exists():
        raise BalgapError(f"The {role} directory {str(path)!r} does not exist.")
    if role not in LABELLED_ROLES and not resolved_path.is_dir():
        raise BalgapError(f"`{role}` is the file {path}, expected a directory or a zip archive.")
    return resolved_path


def _read_task_layout(task: Path, data_directory: Path | None, flag_paths: Mapping[str, Path]) -> Layout:
    """Read the layout of `task`: a directory, a zip archive, a TOML file, or the name of a built-in task file."""
    check_path_encoding(task.resolve())
    task_path = resolve_input_path(task)
    if not task_path.exists():
        task_path = _find_builtin_task(task, data_directory)
    task_file_path = task_path / TASK_FILE_NAME if task_path.is_dir() else task_path
    task_file = _read_task_file(task_file_path) if task_file_path.exists() else TaskFile()

    root = data_directory or task_file_path.parent
    role_paths = {role: task_path / role for role in ROLES if (task_path / role).is_dir()}
    role_paths |= {role: root / path.expanduser() for role, path in _get_role_paths(task_file).items()}
    notes = check_task_directory(task_path, role_paths, flag_paths) if task_path.is_dir() else []
    name = task_file.name or task.resolve().stem
    return Layout(**dict(task_file) | role_paths | {"name": name, "notes": notes})


def _find_builtin_task(task: Path, data_directory: Path | None) -> Path:
    """Return the path of the built-in task file with the name of `task`."""
    builtin_tasks = list_builtin_files("tasks")
    if task.name not in builtin_tasks:
        raise BalgapError(f"The task {task} is no directory, no file, and none of: {', '.join(builtin_tasks)}.")
    if data_directory is None:
        raise BalgapError(f"The task {task.name} needs --data, the directory that holds its datasets.")
    return builtin_tasks[task.name]


def _read_task_file(path: Path) -> TaskFile:
    """Read and validate a task file."""
    values = read_toml(path)
    for role in ALL_ROLES:
        if values.get(role) == "":
            raise BalgapError(f"{path}: {role} is empty, expected a path. Give one, or remove the key.")
    task_file = validate_model(TaskFile, values, f"{path}: ")
    invalid_roles = sorted(set(task_file.scenes) - set(SCENE_ROLES))
    if invalid_roles:
        raise BalgapError(f"{path}: [scenes] has {', '.join(invalid_roles)}, expected only {', '.join(SCENE_ROLES)}.")
    return task_file
