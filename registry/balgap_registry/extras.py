"""Checks for the optional dependencies that balgap's extras install."""

from importlib.util import find_spec

from balgap_registry.errors import BalgapError


def require_extra(module_name: str, *, extra: str, feature: str) -> None:
    """Raise a `BalgapError` that names `feature` and the `extra` to install, unless `module_name` is installed."""
    if find_spec(module_name) is None:
        raise BalgapError(f"{feature} needs the package {module_name}. Install it, or balgap's extra [{extra}].")
