"""Digests of the code that a stage runs, so that editing or upgrading it invalidates its results and no others.

A digest must describe the code in memory, which can differ from the file on disk. So each module's source is read once,
into a snapshot. `unload_edited_modules` renews snapshots together with the modules, and `check_sources_unchanged`
refuses to import a file that no longer matches its snapshot.
"""

import hashlib
import importlib
import json
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path

from balgap.engine.dependencies import get_dependency_versions, get_distribution_names, is_installed_package
from balgap.engine.imports import Import, find_module_file, get_top_level_package, parse_imports
from balgap_registry.errors import BalgapError

PLATFORM_PACKAGES = frozenset({"balgap", "balgap_registry"})
"""These cannot be reloaded, because their code does the reloading."""
BUILT_IN_PACKAGES = PLATFORM_PACKAGES | {"balgap_plugins"}


@dataclass(frozen=True)
class SourceSnapshot:
    """The content of a module's file when it first entered a cache key."""

    path: Path
    source: bytes

    def is_outdated(self) -> bool:
        """Return whether the file was edited or deleted since the snapshot."""
        return not self.path.is_file() or self.path.read_bytes() != self.source


_snapshots: dict[str, SourceSnapshot] = {}


def compute_code_digest(module: str) -> str:
    """Return a digest of `module` and of everything that it imports, transitively. Nothing is executed.

    Modules of its own package, of balgap, and of editable or local packages count by their source. Installed
    libraries count by their version and the versions of their requirements.
    """
    return _compute_code_digest(module, tuple(sys.path))


@cache
def _compute_code_digest(module: str, search_path: tuple[str, ...]) -> str:
    source_packages = BUILT_IN_PACKAGES | {get_top_level_package(module)}
    source_digests: dict[str, str] = {}
    packages = set()
    pending = [Import(module, "", "")]
    while pending:
        statement = pending.pop()
        package = get_top_level_package(statement.module)
        if package in sys.stdlib_module_names:
            continue
        packages.add(package)
        if package not in source_packages and is_installed_package(package):
            continue
        name = _resolve_defining_module(statement.module, statement.member)
        snapshot = _get_snapshot(name)
        if snapshot is not None and name not in source_digests:
            source_digests[name] = hashlib.sha256(snapshot.source).hexdigest()
            pending += _get_imports(name)

    distribution_names = [name for package in packages - BUILT_IN_PACKAGES for name in get_distribution_names(package)]
    content = json.dumps([source_digests, get_dependency_versions(distribution_names)], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def unload_edited_modules(plugin_packages: Iterable[str] = ()) -> bool:
    """Make later imports and later digests both use the plugin code that is now on disk.

    `plugin_packages` are top-level packages that may have been imported before they had a snapshot. Returns whether
    modules were removed from `sys.modules`, in which case the plugins must be discovered again.
    """
    importlib.invalidate_caches()
    edited_modules = _snapshot_loaded_modules(set(plugin_packages) - BUILT_IN_PACKAGES)
    for name, snapshot in list(_snapshots.items()):
        if name in sys.modules and get_top_level_package(name) in PLATFORM_PACKAGES:
            continue
        if snapshot.is_outdated() or find_module_file(name) != snapshot.path:
            edited_modules.add(name)
    if not edited_modules:
        return False

    unloaded_modules = _find_modules_to_unload(edited_modules)
    for name in edited_modules:
        _remove_bytecode(_snapshots.pop(name).path)
    for name in unloaded_modules:
        del sys.modules[name]
    for name in edited_modules:
        _get_snapshot(name)
    _compute_code_digest.cache_clear()
    return bool(unloaded_modules)


def check_sources_unchanged() -> None:
    """Raise if a module that is part of a cache key was edited before it was imported."""
    for name, snapshot in _snapshots.items():
        if name not in sys.modules and snapshot.is_outdated():
            raise BalgapError(
                f"{snapshot.path} was edited after this run was planned, so its results would be cached under the "
                "wrong key. Start the run again; finished stages are kept."
            )


def _get_snapshot(module: str) -> SourceSnapshot | None:
    """Return the source of `module` as this process first read it, or None if it has no file."""
    if module not in _snapshots:
        path = find_module_file(module)
        if path is None or not path.is_file():
            return None
        _snapshots[module] = SourceSnapshot(path, path.read_bytes())
    return _snapshots[module]


def _get_imports(module: str) -> list[Import]:
    snapshot = _get_snapshot(module)
    if snapshot is None or snapshot.path.suffix != ".py":
        return []
    is_package = snapshot.path.name == "__init__.py"
    return parse_imports(snapshot.source, module if is_package else module.rpartition(".")[0])


def _resolve_defining_module(module: str, member: str) -> str:
    """Return the module that defines `member` of `module`. A package that only re-exports it does not count."""
    snapshot = _get_snapshot(module)
    is_plain_module = snapshot is not None and snapshot.path.name != "__init__.py"
    if not member or is_plain_module:
        return module
    if _get_snapshot(f"{module}.{member}"):
        return f"{module}.{member}"
    for statement in _get_imports(module):
        source_package = get_top_level_package(statement.module)
        is_internal = source_package in BUILT_IN_PACKAGES or source_package == get_top_level_package(module)
        if statement.alias == member and statement.module != module and is_internal:
            return _resolve_defining_module(statement.module, statement.member)
    return module


def _snapshot_loaded_modules(packages: set[str]) -> set[str]:
    """Snapshot the loaded modules of `packages`. Return the new ones whose file is younger than this process."""
    # `logging` is imported before any plugin, and its start time is a portable lower bound on their import time.
    log_record = logging.makeLogRecord({})
    start_time = log_record.created - log_record.relativeCreated / 1000
    new_modules = [name for name in sys.modules.keys() - _snapshots.keys() if get_top_level_package(name) in packages]
    snapshots = {name: _get_snapshot(name) for name in new_modules}
    return {name for name, snapshot in snapshots.items() if snapshot and snapshot.path.stat().st_mtime > start_time}


def _find_modules_to_unload(edited_modules: set[str]) -> set[str]:
    """Return the loaded modules of each edited package and of each package that imports one.

    A single-file plugin has no `__spec__`. It stays loaded, because every session executes its file again.
    """
    loaded_modules = {name for name, module in sys.modules.copy().items() if getattr(module, "__spec__", None)}
    packages: set[str] = set()
    new_packages = {get_top_level_package(name) for name in edited_modules & loaded_modules}
    while new_packages:
        packages |= new_packages
        importers = [
            name
            for name in list(_snapshots)
            if any(get_top_level_package(statement.module) in new_packages for statement in _get_imports(name))
        ]
        new_packages = {get_top_level_package(name) for name in importers} - packages - PLATFORM_PACKAGES
    return {name for name in loaded_modules if get_top_level_package(name) in packages}


def _remove_bytecode(path: Path) -> None:
    """Delete a file's bytecode, which Python would reuse after an edit of equal size within the same second."""
    with suppress(OSError):
        Path(cache_from_source(str(path))).unlink()
