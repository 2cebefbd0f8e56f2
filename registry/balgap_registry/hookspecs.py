"""One pluggy hook for each kind of plugin. Each returns descriptions and imports nothing heavy."""

from collections.abc import Iterable

import pluggy

from balgap_registry.plugin_spec import Kind, PluginSpec

PROJECT = "balgap"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

HOOK_NAMES: dict[Kind, str] = {
    "mask": "balgap_mask_predictors",
    "fg": "balgap_diversifiers",
    "bg": "balgap_simplifiers",
    "paste": "balgap_pasters",
    "detector": "balgap_detectors",
    "da": "balgap_adapters",
    "post": "balgap_postprocessors",
    "format": "balgap_formats",
}


@hookspec
def balgap_mask_predictors() -> Iterable[PluginSpec]:
    """Methods for `--mask`, which follow `balgap.MaskPredictor`."""
    return ()


@hookspec
def balgap_diversifiers() -> Iterable[PluginSpec]:
    """Methods for `--fg`, which follow `balgap.Diversifier`."""
    return ()


@hookspec
def balgap_simplifiers() -> Iterable[PluginSpec]:
    """Methods for `--bg`, which follow `balgap.Simplifier`."""
    return ()


@hookspec
def balgap_pasters() -> Iterable[PluginSpec]:
    """Methods for `--paste`, which follow `balgap.Paster`."""
    return ()


@hookspec
def balgap_detectors() -> Iterable[PluginSpec]:
    """Methods for `--detector`, which follow `balgap.Trainable` or `balgap.ClosedForm`."""
    return ()


@hookspec
def balgap_adapters() -> Iterable[PluginSpec]:
    """Methods for `--da`, which follow `balgap.Aligner` or `balgap.Refiner`."""
    return ()


@hookspec
def balgap_postprocessors() -> Iterable[PluginSpec]:
    """Methods for `--post`, which follow `balgap.Postprocessor`."""
    return ()


@hookspec
def balgap_formats() -> Iterable[PluginSpec]:
    """Formats of labelled sets, which follow `balgap.Format`."""
    return ()
