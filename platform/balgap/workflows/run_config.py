"""A run's config file: one copy to share, without directory names, and one under BALGAP_HOME with absolute paths."""

import os
from collections.abc import Callable
from pathlib import Path

import tomlkit
from pydantic_core import to_jsonable_python

from balgap.config.request import FORMAT_VERSION, Request
from balgap.pipeline.graph import Plan
from balgap.storage.json_text import escape_surrogates
from balgap.storage.paths import get_home_directory
from balgap.workflows.auto_balance import get_auto_axes
from balgap.workflows.input_paths import find_paths

_SHARED_FILE_COMMENT = (
    "# Each path is reduced to its last component, and is looked up beside this file's directory.\n"
    "# A flag replaces it: balgap run --config THIS_FILE --task DIR\n"
)


def get_local_config_path(run_id: str) -> Path:
    """Return the path of the config file that has a run's absolute paths."""
    return get_home_directory() / "configs" / f"{run_id}.toml"


def write_run_configs(shared_path: Path, run_id: str, request: Request, plan: Plan) -> None:
    """Write the config file without directory names to `shared_path`, and the complete one to the home directory."""
    shared_path.write_text(_SHARED_FILE_COMMENT + _format_config(request, plan, _shorten_path), encoding="utf-8")
    local_path = get_local_config_path(run_id)
    local_path.parent.mkdir(parents=True, exist_ok=True)
    local_path.write_text(_format_config(request, plan, str), encoding="utf-8")


def _shorten_path(text: str) -> str:
    """Return an absolute path as `../NAME`, and any other text unchanged."""
    return f"../{Path(text).name}" if Path(text).is_absolute() and Path(text).name else text


def _format_config(request: Request, plan: Plan, format_text: Callable[[str], str]) -> str:
    """Return the TOML of `request`. `format_text` is applied to each absolute path and each text of an option."""

    def convert_value(value: object) -> object:
        if isinstance(value, list | tuple):
            return [convert_value(item) for item in value]
        if isinstance(value, Path):
            value = os.path.abspath(value)  # noqa: PTH100  `resolve` would rename a task that is a symbolic link.
        return format_text(value) if isinstance(value, str) else to_jsonable_python(value, fallback=str)

    flags = request.model_dump(exclude={"set", "origins"}, exclude_none=True)
    table = {"format": FORMAT_VERSION} | {key: convert_value(value) for key, value in flags.items()}
    table |= {"preset": plan.stack.preset, "seed": plan.seed}
    if request.name:
        table["name"] = escape_surrogates(request.name)
    table["set"] = {key: convert_value(value) for key, value in _select_options(request, plan).items()}
    return tomlkit.dumps(table)


def _select_options(request: Request, plan: Plan) -> dict[str, object]:
    """Return the request's options that have an effect, with a `Path` for each existing file that one names."""
    path_keys = {
        f"{plugin.label}.{name}"
        for plugin in plan.stack.plugins
        for name, value in plugin.options
        if any(find_paths(value))
    }
    auto_prefixes = tuple(f"{axis}." for axis in get_auto_axes(request))
    options = {}
    for key, value in request.set.items():
        if value is None or not (key in plan.stack.options or key.startswith(auto_prefixes)):
            continue
        options[key] = _locate_paths(value, request.origins.get(key, Path())) if key in path_keys else value
    return options


def _locate_paths(value: object, base_directory: Path) -> object:
    """Return `value` with a `Path` for each item that names an existing file under `base_directory`."""
    if isinstance(value, list | tuple):
        return [_locate_paths(item, base_directory) for item in value]
    path = base_directory / Path(str(value)).expanduser()
    return path if path.exists() else value
