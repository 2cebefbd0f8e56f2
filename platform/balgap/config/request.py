"""A request: the unresolved arguments of a run, from flags, a config file or Python."""

import tomllib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from balgap_registry.errors import BalgapError, create_unknown_name_error

FORMAT_VERSION = 1
"""Version of the config, sweep and task file formats."""
AXES = ("mask", "fg", "bg", "paste", "detector", "da", "post")


class Roles(BaseModel):
    """The directory of each role."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seeds: Path | None = None
    masks: Path | None = None
    backgrounds: Path | None = None
    distractors: Path | None = None
    style: Path | None = None
    target: Path | None = None
    real: Path | None = None
    test: Path | None = None


ROLES = tuple(Roles.model_fields)


class Request(Roles):
    """Each field is a flag of `balgap run` and a key of a config file. None means that it was not provided."""

    task: Path | None = None
    data: Path | None = None
    val: Path | None = None
    feedback: Path | None = None
    transductive: bool | None = None
    mask: str | None = None
    fg: str | None = None
    bg: str | None = None
    paste: str | None = None
    detector: str | None = None
    da: str | None = None
    post: str | None = None
    min_object_size: int | None = Field(None, ge=4)
    preset: str | None = None
    seed: int | None = Field(None, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None
    name: str | None = None
    plugin: list[Path] | None = None
    set: dict[str, object] = {}
    """Option values by dotted name."""
    origins: dict[str, Path] = {}
    """For each option that a file set, the directory of that file, against which a relative path is resolved."""

    @classmethod
    def from_mapping(cls, values: Mapping[str, object], file: Path | None = None) -> Request:
        """Validate `values` as a request. If they were read from `file`, paths are relative to its directory."""
        provided_values = {key: value for key, value in values.items() if value is not None}
        error_prefix = f"{file}: " if file else ""
        provided_values["set"] = _flatten_options(provided_values.get("set", {}), error_prefix)
        request = validate_model(cls, provided_values, error_prefix)
        if file is None:
            return request

        updates: dict[str, object] = {
            key: file.parent / value.expanduser() for key, value in request if isinstance(value, Path)
        }
        if request.plugin:
            updates["plugin"] = [file.parent / path.expanduser() for path in request.plugin]
        updates["origins"] = dict.fromkeys(request.set, file.parent)
        return request.model_copy(update=updates)

    def with_defaults(self, defaults: Request) -> Request:
        """Return this request, with the values of `defaults` wherever it has none."""
        provided_values = {key: value for key, value in self if value is not None}
        inherited_origins = {key: directory for key, directory in defaults.origins.items() if key not in self.set}
        merged_tables = {"set": defaults.set | self.set, "origins": inherited_origins | self.origins}
        return defaults.model_copy(update=provided_values | merged_tables)

    def with_config_file(self, config_path: Path | None) -> Request:
        """Return this request, with the values of the config file wherever it has none."""
        if config_path is None:
            return self
        return self.with_defaults(Request.from_mapping(read_toml(config_path), config_path))


def flatten_table(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each leaf of a nested table as (dotted key, value)."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def parse_assignment(text: str) -> tuple[str, object]:
    """Parse `KEY=VALUE`. The value is read as TOML if it is valid TOML, and is a string otherwise."""
    key, separator, value = text.partition("=")
    if not separator:
        raise BalgapError(f"--set {text!r}: expected KEY=VALUE, such as train.steps=500.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def validate_model[M: BaseModel](model: type[M], values: Mapping[str, object], prefix: str) -> M:
    """Build `model` from `values`. Raises a BalgapError that names each invalid key, preceded by `prefix`."""
    for key in values:
        if key not in model.model_fields:
            raise create_unknown_name_error("option", prefix + key, (prefix + name for name in model.model_fields))
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = [
            f"{prefix}{'.'.join(map(str, detail['loc']))}: {detail['msg']} (got {detail['input']!r})."
            for detail in error.errors()
        ]
        raise BalgapError("\n".join(lines)) from None


def read_toml(path: Path) -> dict[str, object]:
    """Read a config, sweep or task file, and check and remove its `format` key."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise BalgapError(f"Cannot read {path} as UTF-8 TOML: {error}") from error
    version = table.pop("format", FORMAT_VERSION)
    if isinstance(version, Mapping):
        raise BalgapError(f"{path}: `format` is the file's version. Put the options of label formats under [set].")
    if version != FORMAT_VERSION:
        raise BalgapError(
            f"{path} has format {version!r}, and this balgap reads format {FORMAT_VERSION}. Upgrade balgap."
        )
    return table


def list_builtin_files(category: str) -> dict[str, Path]:
    """Return the built-in files of `category` ("presets", "sweeps" or "tasks") by name."""
    directory = Path(str(files("balgap_configs") / category))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def _flatten_options(table: object, error_prefix: str) -> dict[str, object]:
    """Return a `set` table by dotted key. A key that is written both quoted and nested must have one value."""
    if not isinstance(table, Mapping):
        raise BalgapError(f"{error_prefix}`set` must be a table of options, not {table!r}.")
    options: dict[str, object] = {}
    for key, value in flatten_table(table):
        if key in options and options[key] != value:
            raise BalgapError(f"{error_prefix}{key} is set twice, to {options[key]!r} and {value!r}. Remove one.")
        options[key] = value
    return options
