"""Lightweight descriptions of plugins: enough to list and validate them without importing their code."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict

from balgap_registry.errors import BalgapError

API_VERSION = 2
"""Incremented when the plugin API is extended."""

type Kind = Literal["mask", "fg", "bg", "paste", "detector", "da", "post", "format"]
KINDS: tuple[Kind, ...] = get_args(Kind.__value__)


class Options(BaseModel):
    """A plugin's options. The docstring under a field is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    predicting: ClassVar[tuple[str, ...]] = ()
    """For a trainable detector: the options that training does not read."""

    def needs(self) -> frozenset[str]:
        """Return the roles and capabilities that these values need in addition to the spec's `needs`."""
        return frozenset()

    def encoder(self) -> Part | None:
        """For a detector: return its frozen encoder, whose output the platform caches."""
        return None

    def select_size_options(self, object_fraction: float, *, fast: bool) -> Mapping[str, object]:
        """For a detector: return JSON values that replace options in the model, or with `fast` only under `--fast`.

        `object_fraction` is the long side of the task's small objects, as a fraction of the image's. The run measures
        it only if the result for 1 with `fast` is not empty. The weights must fit the new values.
        """
        return {}

    def fingerprint(self) -> str:
        """Return any other content that the cache key must cover, such as files that a named file includes."""
        return ""


@dataclass(frozen=True)
class Part:
    """A class, named as "module:Class", and the options that its constructor takes first."""

    impl: str
    options: Options

    def build(self, *args: object) -> Any:
        """Import the class, and return an instance built from the options and `args`."""
        try:
            constructor = pkgutil.resolve_name(self.impl)
        except Exception as error:  # importing a plugin runs its code
            raise BalgapError(f"Cannot import {self.impl}: {error}. Install what it needs.") from error
        return constructor(self.options, *args)


@dataclass(frozen=True)
class PluginSpec:
    """What a hook returns for each method that it offers."""

    kind: Kind
    name: str
    summary: str
    impl: str
    """"module:Class", imported at first use."""
    options: type[Options] = Options
    presets: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Option values by preset name."""
    needs: frozenset[str] = frozenset()
    """Roles of the task and capabilities of the detector."""
    provides: frozenset[str] = frozenset()
    api: int = 1
    """The lowest `API_VERSION` that it works with."""
    threshold: float = 0.6
    """For a detector or postprocessor: the default minimum score of a model whose scores it produces."""
