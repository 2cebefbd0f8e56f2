"""Finds the installed plugins. One that fails to load is recorded, and does not affect the others."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

import pluggy

from balgap_registry import hookspecs
from balgap_registry.capabilities import validate_capabilities
from balgap_registry.errors import BalgapError, UnknownNameError, create_unknown_name_error
from balgap_registry.plugin_spec import API_VERSION, Kind, Options, Part, PluginSpec


@dataclass(frozen=True)
class Plugin:
    """A plugin's spec, with the distribution package that offers it."""

    spec: PluginSpec
    package: str
    version: str


@dataclass(frozen=True)
class BrokenPlugin:
    """An entry point that failed to load, and why."""

    name: str
    package: str
    reason: str


@dataclass(frozen=True)
class ConfiguredPlugin:
    """A plugin with its resolved options."""

    plugin: Plugin
    options: Options

    @property
    def name(self) -> str:
        return self.plugin.spec.name

    @property
    def label(self) -> str:
        """KIND.NAME, the prefix of its option names."""
        return f"{self.plugin.spec.kind}.{self.name}"

    @property
    def needs(self) -> frozenset[str]:
        """The roles and detector capabilities that it needs with these options."""
        return self.plugin.spec.needs | self.options.needs()

    @property
    def provides(self) -> frozenset[str]:
        return self.plugin.spec.provides

    @property
    def part(self) -> Part:
        return Part(self.plugin.spec.impl, self.options)


@dataclass
class PluginRegistry:
    """The available plugins of every kind."""

    plugins: list[Plugin] = field(default_factory=list)
    broken: list[BrokenPlugin] = field(default_factory=list)

    @classmethod
    def discover(cls, files: Iterable[Path] | None = None) -> PluginRegistry:
        """Load the plugins of the entry-point group `balgap`, and those of the Python `files`."""
        plugin_registry = cls()
        for entry_point in entry_points(group=hookspecs.PROJECT):
            package, version = (
                (entry_point.dist.name, entry_point.dist.version) if entry_point.dist else ("unknown", "")
            )
            try:
                plugin_registry.add_module(entry_point.load(), package, version)
            except (Exception, SystemExit) as error:
                plugin_registry.broken.append(
                    BrokenPlugin(entry_point.name, package, f"{type(error).__name__}: {error}")
                )
        plugin_registry.add_files(files or ())
        return plugin_registry

    def add_files(self, files: Iterable[Path]) -> None:
        """Load the plugins of Python `files`, each with its file name as the package name. A failure raises."""
        for path in files:
            if any(plugin.package == path.name for plugin in self.plugins):
                continue
            module = ModuleType("balgap_file_" + "".join(c if c.isalnum() else "_" for c in path.stem))
            module.__file__ = str(path.resolve())
            sys.modules[module.__name__] = module
            try:
                exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
                self.add_module(module, path.name, "file")
            except Exception as error:
                raise BalgapError(f"Cannot load the plugin file {path}: {type(error).__name__}: {error}") from error
            if not any(plugin.package == path.name for plugin in self.plugins):
                raise BalgapError(f"{path} offers no plugin. Mark a hook such as balgap_simplifiers with @hookimpl.")

    def add_module(self, module: object, package: str, version: str) -> None:
        """Add the plugins that the hooks of `module` return. A separate plugin manager isolates its failures."""
        manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        manager.check_pending()
        self.plugins += [Plugin(spec, package, version) for spec in _collect_specs(manager)]

    @property
    def failure_summary(self) -> str:
        """A line for each broken plugin, to append to a lookup error."""
        return "".join(f"\n{broken.package} failed to load: {broken.reason}" for broken in self.broken)

    def list_by_kind(self, kind: Kind) -> list[Plugin]:
        """Return the plugins of `kind`, in order of discovery."""
        return [plugin for plugin in self.plugins if plugin.spec.kind == kind]

    def find_by_name(self, name: str) -> list[Plugin]:
        """Return the plugins of any kind whose NAME or KIND.NAME is `name`. Raises if there is none."""
        if matches := [p for p in self.plugins if name in (p.spec.name, f"{p.spec.kind}.{p.spec.name}")]:
            return matches
        error = create_unknown_name_error("plugin", name, (plugin.spec.name for plugin in self.plugins))
        raise UnknownNameError(f"{error}{self.failure_summary}")

    def find(self, kind: Kind, name: str, prefer: str = "") -> Plugin:
        """Return the plugin NAME or PACKAGE/NAME of `kind`. The package `prefer` resolves an ambiguous name."""
        matches = [p for p in self.list_by_kind(kind) if name in (p.spec.name, f"{p.package}/{p.spec.name}")]
        matches = [plugin for plugin in matches if plugin.package == prefer] or matches
        if len(matches) > 1:
            full_names = " and ".join(f"{p.package}/{name}" for p in matches)
            raise BalgapError(f"The {kind} plugin {name!r} is ambiguous: {full_names}. Give one of them.")
        if not matches:
            error = create_unknown_name_error(f"{kind} plugin", name, (p.spec.name for p in self.list_by_kind(kind)))
            raise UnknownNameError(f"{error}{self.failure_summary}")
        return matches[0]


def _collect_specs(manager: pluggy.PluginManager) -> Iterator[PluginSpec]:
    """Call every hook of `manager`, and yield each spec after validating it."""
    for kind, hook in hookspecs.HOOK_NAMES.items():
        for specs in getattr(manager.hook, hook)():
            for spec in specs:
                if not isinstance(spec, PluginSpec) or spec.kind != kind:
                    raise TypeError(f"{hook} must return PluginSpec objects of kind {kind!r}, not {spec!r}")
                if not issubclass(spec.options, Options):
                    raise TypeError(f"The options of {spec.name} must be a subclass of balgap.Options")
                if spec.api > API_VERSION:
                    raise TypeError(f"{spec.name} needs plugin API {spec.api}, and this balgap has {API_VERSION}")
                validate_capabilities(kind, spec.name, spec.provides, spec.needs)
                yield spec
