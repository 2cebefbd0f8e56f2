"""Versions of the installed distributions on which code depends, read from metadata without importing anything.

Results are kept for as long as `sys.path` is unchanged: an imported library keeps running in the version that was
loaded, even if it is upgraded on disk.
"""

import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import Distribution, PackageNotFoundError, distribution, distributions

PLATFORM_DISTRIBUTION = "balgap"
"""Covered by its source instead, so that upgrading MLflow or Typer invalidates no stage."""

_TOP_LEVEL_NAME = re.compile(r"^\w+(?=[/.])", re.MULTILINE)
_REQUIREMENT_NAME = re.compile(r"[\w.-]+")
_EXTRA_MARKER = re.compile(r"\bextra\s*==")

type SearchPath = tuple[str, ...]


def is_installed_package(package: str) -> bool:
    """Return whether the top-level `package` was installed from a wheel. Editable and local packages were not."""
    return package in _index_packages(tuple(sys.path))


def get_distribution_names(package: str) -> list[str]:
    """Return the names of the distributions that provide the top-level `package`, by default its own name."""
    providers = _index_packages(tuple(sys.path)).get(package, [])
    return [_get_name(provider) for provider in providers] or [package]


def get_dependency_versions(distribution_names: Iterable[str]) -> dict[str, str]:
    """Return the versions of these distributions and of their transitive requirements. Missing ones are omitted."""
    versions: dict[str, str] = {}
    pending_names = list(distribution_names)
    while pending_names:
        name = re.sub(r"[-_.]+", "-", pending_names.pop()).lower()
        if name in versions or name == PLATFORM_DISTRIBUTION:
            continue
        metadata = _read_metadata(name, tuple(sys.path))
        if metadata is not None:
            versions[name], requirement_names = metadata
            pending_names += requirement_names
    return versions


@cache
def _index_packages(search_path: SearchPath) -> dict[str, list[Distribution]]:
    """Map top-level import names to distributions. `packages_distributions` does so too, but stats every file."""
    providers: dict[str, list[Distribution]] = {}
    for provider in distributions(path=list(search_path)):
        for package in set(_TOP_LEVEL_NAME.findall(provider.read_text("RECORD") or "")):
            providers.setdefault(package, []).append(provider)
    return providers


@cache
def _get_name(provider: Distribution) -> str:
    return provider.name


@cache
def _read_metadata(name: str, search_path: SearchPath) -> tuple[str, list[str]] | None:
    """Return a distribution's version and the names of its requirements without extras, or None if it is missing."""
    try:
        metadata = distribution(name).metadata
    except PackageNotFoundError:
        return None
    requirements = [text for text in metadata.get_all("Requires-Dist", []) if not _EXTRA_MARKER.search(text)]
    return metadata["Version"], [_REQUIREMENT_NAME.findall(text)[0] for text in requirements]
