"""Resolves a request into plugins and options. Precedence rises from defaults to preset, config file and flags."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pydantic_core import to_jsonable_python

from balgap.config.request import AXES, Request, flatten_table, list_builtin_files, read_toml, validate_model
from balgap.config.settings import Settings
from balgap.contracts import FittedOptions
from balgap.storage.digests import compute_path_digest, compute_text_digest
from balgap.storage.diversifier_state import read_diversifier_options
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError, create_unknown_name_error
from balgap_registry.plugin_registry import ConfiguredPlugin, PluginRegistry
from balgap_registry.plugin_spec import KINDS, Kind, Options

DEFAULT_PLUGINS = {
    "fg": "relight",
    "bg": "none",
    "paste": "cutpaste",
    "detector": "faster-rcnn",
    "da": "none",
    "post": "sam2",
}
GIVEN_MASKS = "given"
"""The value of `--mask` that keeps the provided masks and predicts only the missing ones."""
CLASSES_PER_SCENE_COUNT = 200
"""Above this many classes, a preset's `scenes.count` grows in proportion to the number of classes."""
PATH_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class Stack:
    """The configured plugins and the settings of a run. The chains `fg`, `bg` and `da` are empty for `none`."""

    mask: ConfiguredPlugin
    overrides_masks: bool
    """Whether `mask` also replaces the provided masks."""
    fg: tuple[ConfiguredPlugin, ...]
    bg: tuple[ConfiguredPlugin, ...]
    paste: ConfiguredPlugin
    detector: ConfiguredPlugin
    da: tuple[ConfiguredPlugin, ...]
    post: ConfiguredPlugin | None
    """None for `none`."""
    settings: Settings
    preset: str = field(compare=False)
    formats: tuple[ConfiguredPlugin, ...] = ()
    """The label formats for which options were set."""
    refiner_post: ConfiguredPlugin | None = None
    """The postprocessor of a refiner that needs one. It is `sam2` whatever `post` is, so `--post` trains nothing."""

    @property
    def plugins(self) -> list[ConfiguredPlugin]:
        """All configured plugins, in pipeline order."""
        plugins = [*itertools.chain.from_iterable(self._chains), *self.formats]
        uses_refiner_post = any("postprocessor" in adapter.needs for adapter in self.da)
        if uses_refiner_post and self.refiner_post and self.refiner_post != self.post:
            plugins.append(self.refiner_post)
        return plugins

    @property
    def _chains(self) -> list[tuple[ConfiguredPlugin, ...]]:
        """The plugins of each of `AXES`."""
        postprocessors = (self.post,) if self.post else ()
        return [(self.mask,), self.fg, self.bg, (self.paste,), (self.detector,), self.da, postprocessors]

    @property
    def names(self) -> dict[str, str]:
        """The value of each axis as it is written on the command line, such as `{"fg": "relight+munit"}`."""
        names = {
            axis: "+".join(plugin.name for plugin in chain) or "none"
            for axis, chain in zip(AXES, self._chains, strict=True)
        }
        if not self.overrides_masks:
            names["mask"] = GIVEN_MASKS
        return names

    @cached_property
    def options(self) -> dict[str, object]:
        """Every resolved option as JSON, by its `--set` name. A path appears as `NAME@DIGEST`, safe to share."""
        tables = self.settings.model_dump() | {plugin.label: plugin.options.model_dump() for plugin in self.plugins}
        return dict(flatten_table(to_jsonable_python(_map_values(tables, _redact_path), fallback=str)))


class Resolver:
    """Looks up the plugins of one request and configures them with its option values."""

    def __init__(self, request: Request, plugin_registry: PluginRegistry) -> None:
        self.preset = request.preset or "default"
        preset_files = list_builtin_files("presets")
        if self.preset not in preset_files:
            raise create_unknown_name_error("preset", self.preset, preset_files)
        self.user_request = request
        self.merged_request = request.with_defaults(Request.from_mapping(read_toml(preset_files[self.preset])))
        self.merged_request = self.merged_request.with_defaults(Request.from_mapping(DEFAULT_PLUGINS))
        self.plugin_registry = plugin_registry
        self.option_tables: defaultdict[str, dict[str, object]] = defaultdict(dict)
        for key, value in self.merged_request.set.items():
            table_name, _, option_name = key.rpartition(".")
            self.option_tables[table_name or key][option_name] = value

    def resolve_stack(self) -> Stack:
        """Return the request's stack. Raises on an unknown name, an invalid value or incompatible plugins."""
        request = self.merged_request
        settings = self._resolve_settings()
        mask_name = None if request.mask == GIVEN_MASKS else request.mask
        paster = self.configure_plugin("paste", request.paste or "")
        diversifiers = self._resolve_chain("fg", request.fg)
        simplifiers = self._resolve_chain("bg", request.bg)
        detector = self.configure_plugin("detector", request.detector or "")
        if Capability.PHOTOS in paster.provides or Capability.CUTOUTS in detector.provides:
            if (self.user_request.fg and diversifiers) or (self.user_request.bg and simplifiers):
                uses_seed_images = Capability.PHOTOS in paster.provides
                flag = f"--paste {paster.name}" if uses_seed_images else f"--detector {detector.name}"
                raise BalgapError(f"With {flag} nothing is pasted, so --fg and --bg have no effect. Remove them.")
            diversifiers = simplifiers = ()
        stack = Stack(
            mask=self.configure_plugin("mask", mask_name or settings.masks.predictor),
            overrides_masks=mask_name is not None,
            fg=diversifiers,
            bg=simplifiers,
            paste=paster,
            detector=detector,
            da=self._resolve_chain("da", request.da),
            post=None if request.post == "none" else self.configure_plugin("post", request.post or ""),
            settings=settings,
            preset=self.preset,
            formats=self.resolve_formats(),
            refiner_post=self.configure_plugin("post", "sam2"),
        )
        self._validate_unused_tables(stack)
        _validate_adapters(stack)
        return stack

    def resolve_formats(self) -> tuple[ConfiguredPlugin, ...]:
        """Return the label formats for which the request sets options, such as `format.bop.boxes`."""
        labels = sorted(label for label in self.option_tables if label.startswith("format."))
        return tuple(self.configure_plugin("format", label.removeprefix("format.")) for label in labels)

    def scale_scene_count(self, stack: Stack, class_count: int) -> Stack:
        """Return `stack` with enough scenes for `class_count` classes, unless the user set `scenes.count`."""
        if "scenes.count" in self.user_request.set:
            return stack
        scenes = stack.settings.scenes
        proportional_count = math.ceil(scenes.count * class_count / CLASSES_PER_SCENE_COUNT)
        scenes = scenes.model_copy(update={"count": max(scenes.count, proportional_count, class_count)})
        return replace(stack, settings=stack.settings.model_copy(update={"scenes": scenes}))

    def configure_plugin(self, kind: Kind, name: str) -> ConfiguredPlugin:
        """Return the plugin `name` of `kind` with its options. A default name always means the built-in plugin."""
        is_default = not getattr(self.user_request, kind, None)
        plugin = self.plugin_registry.find(kind, name, prefer="balgap" if is_default else "")
        label = f"{kind}.{plugin.spec.name}"
        requested_values = self.option_tables.get(label, {})
        values = {**plugin.spec.presets.get(self.preset, {}), **requested_values}
        options = self._build_options(plugin.spec.options, values, label)
        if isinstance(options, FittedOptions) and options.load:
            # An option that the file lacks had its default during fitting, whatever the preset says now.
            stored_values = read_diversifier_options(options.load, plugin.spec.name)
            values = {"share": options.share} | stored_values | requested_values | {"load": options.load}
            options = self._build_options(plugin.spec.options, values, label)
        return ConfiguredPlugin(plugin, options)

    def _build_options[O: Options](self, model: type[O], values: dict[str, object], label: str) -> O:
        """Validate `values`, and make each path absolute from the directory of the file that set it."""
        options = validate_model(model, values, f"{label}.")
        resolved_values = {
            name: _resolve_paths(value, self.merged_request.origins.get(f"{label}.{name}", Path()))
            for name, value in options
        }
        return options.model_copy(update=resolved_values)

    def _resolve_chain(self, kind: Kind, text: str | None) -> tuple[ConfiguredPlugin, ...]:
        """Return the plugins of a `+`-separated list of names, in order and without `none`."""
        names = [name.strip() for name in (text or "").split("+")]
        chain = tuple(self.configure_plugin(kind, name) for name in names if name != "none")
        if len({plugin.name for plugin in chain}) < len(chain):
            raise BalgapError(f"--{kind} {text} names a plugin twice. Name it once, and change its options instead.")
        return chain

    def _resolve_settings(self) -> Settings:
        sections = {
            name: self._build_options(type(section), self.option_tables[name], name)
            for name, section in Settings()
            if name in self.option_tables
        }
        return Settings(**sections)

    def _validate_unused_tables(self, stack: Stack) -> None:
        """Validate the options of plugins that are not in `stack`, so that a misspelt name is still an error."""
        used_labels = Settings.model_fields.keys() | {plugin.label for plugin in stack.plugins}
        for label in sorted(self.option_tables.keys() - used_labels):
            kind, _, name = label.partition(".")
            if kind not in KINDS or not name:
                option_name = next(iter(self.option_tables[label]))
                key = label if label in self.merged_request.set else f"{label}.{option_name}"
                raise create_unknown_name_error("option", key, stack.options)
            self.configure_plugin(kind, name)


def _map_values(value: object, function: Callable[[object], object]) -> object:
    """Apply `function` to each leaf of nested mappings, lists and tuples."""
    if isinstance(value, Mapping):
        return {key: _map_values(item, function) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_map_values(item, function) for item in value)
    return function(value)


def _resolve_paths(value: object, base_directory: Path) -> object:
    """Return `value` with each `Path` in it made absolute from `base_directory`."""

    def resolve_path(leaf: object) -> object:
        return (base_directory / leaf.expanduser()).absolute() if isinstance(leaf, Path) else leaf

    return _map_values(value, resolve_path)


def _redact_path(value: object) -> object:
    """Replace a path by its last component and a digest, which tells two files of one name apart."""
    if isinstance(value, Path):
        return f"{value.name}@{compute_path_digest(value)[:PATH_DIGEST_LENGTH]}"
    if isinstance(value, str) and Path(value).is_absolute() and Path(value).name:
        return f"{Path(value).name}@{compute_text_digest(value)[:PATH_DIGEST_LENGTH]}"
    return value


def _validate_adapters(stack: Stack) -> None:
    """Raise if an adapter needs a capability that the detector lacks, or if an aligner follows a refiner."""
    follows_refiner = False
    for adapter in stack.da:
        missing_capabilities = adapter.needs - {"target", "real", "seeds", "postprocessor"} - stack.detector.provides
        if missing_capabilities:
            raise BalgapError(
                f"--da {adapter.name} needs a detector that provides {', '.join(sorted(missing_capabilities))}, "
                f"which {stack.detector.name} does not. Choose another detector or adapter."
            )
        is_aligner = Capability.ALIGNER in adapter.provides
        if is_aligner and follows_refiner:
            raise BalgapError(f"{adapter.name} acts during the first training, so it must come first in --da.")
        follows_refiner |= not is_aligner
