"""The checks of `balgap plugins check`, for pytest: `check_plugin("fg.mine")` raises if the plugin breaks a rule."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from balgap.config.request import Request
from balgap.config.resolver import Resolver
from balgap.testing.assertions import ConformanceError, describe_exception
from balgap.testing.fixtures import Fixtures
from balgap_registry.plugin_registry import ConfiguredPlugin, PluginRegistry

__all__ = ["Finding", "check_plugin", "run_checks"]


@dataclass(frozen=True)
class Finding:
    """The outcome of one rule for one plugin."""

    plugin: str
    rule: str
    fault: str = ""
    """What is wrong and what to change; empty if the rule holds."""


def check_plugin(
    name: str, *, options: Mapping[str, object] | None = None, files: Sequence[PathLike[str] | str] = ()
) -> None:
    """Raise `AssertionError` if the plugin NAME or KIND.NAME violates a rule of its kind.

    `options` override its `smoke` preset, and `files` are plugin files as for `--plugin`.
    """
    findings = run_checks(PluginRegistry.discover(Path(file) for file in files), name, options or {})
    violations = [f"{finding.plugin}: {finding.fault}" for finding in findings if finding.fault]
    if violations:
        raise AssertionError("\n".join(violations))


def run_checks(plugin_registry: PluginRegistry, name: str, options: Mapping[str, object]) -> Iterator[Finding]:
    """Yield a finding for each rule. Rules build on one another, so a plugin's checks end at its first violation."""
    for plugin in plugin_registry.find_by_name(name):
        label = f"{plugin.spec.kind}.{plugin.spec.name}"
        request = Request(preset="smoke", set={f"{label}.{key}": value for key, value in options.items()})
        configured_plugin = Resolver(request, plugin_registry).configure_plugin(
            plugin.spec.kind, f"{plugin.package}/{plugin.spec.name}"
        )
        with tempfile.TemporaryDirectory() as directory:
            try:
                for rule in _check_rules(configured_plugin, Fixtures(Path(directory), plugin_registry)):
                    yield Finding(label, rule)
            except ConformanceError as error:
                yield Finding(label, "failed", str(error))
            except Exception as error:
                yield Finding(label, "failed", describe_exception(error))


def _check_rules(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Run the checks of the plugin's kind, and yield each rule once it has held."""
    from balgap.testing import format_checks, generation_checks, model_checks, postprocessor_checks

    checks_by_kind = {
        "mask": generation_checks.check_mask_predictor,
        "fg": generation_checks.check_diversifier,
        "bg": generation_checks.check_simplifier,
        "paste": generation_checks.check_paster,
        "detector": model_checks.check_detector,
        "da": model_checks.check_adapter,
        "post": postprocessor_checks.check_postprocessor,
        "format": format_checks.check_format,
    }
    return checks_by_kind[plugin.plugin.spec.kind](plugin, fixtures)
