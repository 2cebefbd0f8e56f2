"""Expands comma-separated plugin names and sweep files into the requests of single runs."""

import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from balgap.config.request import AXES, Request, flatten_table, list_builtin_files, parse_assignment, read_toml
from balgap_registry.errors import BalgapError, create_unknown_name_error

SWEEP_KEYS = (*AXES, "preset")
"""The keys whose value can be a comma-separated list of names."""


def expand_sweep(
    flags: Request,
    file: Path | None,
    repeats: int | None,
    tasks: Sequence[Path] = (),
    vary: Mapping[str, object] | None = None,
) -> list[Request]:
    """Return a request for each combination of task, plugins, preset, varied values and random seed.

    `vary` has a list of values for each option or flag. `file` is a sweep file or the name of a bundled one. The other
    arguments override its `[[runs]]` tables, which override its top-level keys. Random seeds count up from the
    requested one, and vary slowest.
    """
    flag_variations = _parse_variations(vary or {}, None)
    for key in flag_variations:
        if _has_value(flags, key):
            raise BalgapError(f"--vary {key} conflicts with another flag that sets {key}. Remove one of them.")
    file = _find_sweep_file(file) if file else None
    shared_table = read_toml(file) if file else {}
    run_tables = shared_table.pop("runs", [{}])
    file_repeats = shared_table.pop("repeats", 1)
    if not (isinstance(run_tables, list) and run_tables and all(isinstance(table, dict) for table in run_tables)):
        raise BalgapError(f"{file}: runs={run_tables!r}: expected one [[runs]] table for each run.")
    if type(file_repeats) is not int or file_repeats < 1:
        raise BalgapError(f"{file}: repeats={file_repeats!r}: expected an integer >= 1.")

    override_tasks = list(tasks) or ([flags.task] if flags.task else [])
    stack_requests = []
    for run_table in run_tables:
        request = flags.with_defaults(_parse_table(run_table, file).with_defaults(_parse_table(shared_table, file)))
        variations: dict[str, list[Request]] = {}
        for table in (shared_table, run_table):
            table_request = _parse_table(table, file)
            variations = {key: values for key, values in variations.items() if not _has_value(table_request, key)}
            variations |= _parse_variations(table.get("vary", {}), file)
        variations = {key: values for key, values in variations.items() if not _has_value(flags, key)}
        variations |= flag_variations
        for task in override_tasks or _parse_tasks(shared_table | run_table, file):
            for varied_request in _apply_variations(request.model_copy(update={"task": task}), variations):
                stack_requests += _expand_combinations(varied_request)
    return [
        request.model_copy(update={"seed": (request.seed or 0) + repeat_index})
        for repeat_index in range(repeats or file_repeats)
        for request in stack_requests
    ]


def parse_variation(text: str) -> tuple[str, list[object]]:
    """Parse `KEY=V1,V2`. Each value is read as in `--set`, and may be a list in brackets."""
    key, separator, values_text = text.partition("=")
    if not separator:
        raise BalgapError(f"--vary {text!r}: expected KEY=V1,V2, such as train.steps=300,900.")
    try:
        return key.strip(), tomllib.loads(f"values = [{values_text}]")["values"]
    except tomllib.TOMLDecodeError:
        return key.strip(), [parse_assignment(f"{key}={value}")[1] for value in values_text.split(",")]


def _parse_variations(table: object, file: Path | None) -> dict[str, list[Request]]:
    """Return, for each key of a `vary` table, one request per value that sets only that key."""
    source = f"{file}: vary" if file else "--vary"
    if not isinstance(table, Mapping):
        raise BalgapError(f"{source} is {table!r}: expected a table with a list of values for each option.")
    variations = {}
    for key, values in flatten_table(table):
        if not isinstance(values, list | tuple) or not values:
            raise BalgapError(f"{source} {key}={values!r}: expected a list of at least one value.")
        mappings = [{"set": {key: value}} if "." in key else {key: value} for value in values]
        variations[key] = [Request.from_mapping(mapping, file) for mapping in mappings]
    return variations


def _has_value(request: Request, key: str) -> bool:
    """Return whether `request` sets the option or flag `key`."""
    return key in request.set or dict(request).get(key) is not None


def _apply_variations(request: Request, variations: Mapping[str, Sequence[Request]]) -> list[Request]:
    """Return `request` with each combination of the varied values."""
    requests = [request]
    for overrides in variations.values():
        requests = [override.with_defaults(base_request) for base_request in requests for override in overrides]
    return requests


def _find_sweep_file(path: Path) -> Path:
    """Return `path` if it exists, or else the bundled sweep of that name."""
    if path.exists():
        return path
    bundled_files = list_builtin_files("sweeps")
    if path.name not in bundled_files:
        raise create_unknown_name_error("sweep", str(path), bundled_files)
    return bundled_files[path.name]


def _parse_table(table: dict[str, object], file: Path | None) -> Request:
    """Convert a table, except its `task` and `vary`, to a request in which each list of names is joined by commas."""
    joined_lists = {
        key: ",".join(map(str, names)) for key, names in table.items() if key in SWEEP_KEYS and isinstance(names, list)
    }
    return Request.from_mapping(table | joined_lists | {"task": None, "vary": None}, file)


def _parse_tasks(table: dict[str, object], file: Path | None) -> list[Path | None]:
    """Return the paths in a table's `task`, which is one path or a list, or `[None]` if the key is absent."""
    value = table.get("task")
    if value == []:
        raise BalgapError(f"{file}: task=[]: expected at least one task.")
    tasks = value if isinstance(value, list) else [value]
    return [Request.from_mapping({"task": task}, file).task for task in tasks]


def _expand_combinations(request: Request) -> list[Request]:
    """Return the Cartesian product of the request's comma-separated names."""
    names_by_key = {
        key: [name.strip() for name in getattr(request, key).split(",")] for key in SWEEP_KEYS if getattr(request, key)
    }
    combinations = product(*names_by_key.values())
    return [request.model_copy(update=dict(zip(names_by_key, names, strict=True))) for names in combinations]
