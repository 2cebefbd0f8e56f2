"""The base class of stages, and the one definition of what a cache key covers."""

import dataclasses
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, overload

from balgap.engine.dependencies import get_dependency_versions
from balgap.engine.source_digest import compute_code_digest
from balgap.storage.digests import compute_path_digest, compute_text_digest
from balgap_registry.plugin_registry import ConfiguredPlugin
from balgap_registry.plugin_spec import Options, Part

if TYPE_CHECKING:
    from balgap.engine.cache import Cache, StageRecord
    from balgap.engine.context import StageContext


EXECUTOR_MODULE = "balgap.engine.executor"
"""It and its imports, the stage context among them, take part in every stage."""


@dataclass(frozen=True, kw_only=True)
class Stage[Output = object](ABC):
    """One cached step of a run. A subclass is a frozen dataclass, and a field that holds a stage is a dependency.

    The cache key covers:

    - every field: a stage by its key, a file or directory by its content, a plugin by its code and options;
    - the code of the stage's module and of the executor, as `compute_code_digest` defines it, with library versions;
    - the random seed and stream.

    It never covers a path, a worker count, or a dataclass field with `compare=False`.
    """

    evict_first: ClassVar[bool] = False
    """Whether the output is large and reproducible, so that it is computed only on demand and evicted first."""

    name: str = field(compare=False)
    """Shown to users, and stored in MLflow keys."""
    seed: int | None = None
    """The random seed, or None for a stage that is the same for every random seed."""
    stream: str = ""
    """Stages of one stream draw the same random numbers, which pairs their runs. The default is `name`."""
    device_signature: str = ""
    """The device signature, for a stage whose result depends on the device and its precision."""

    @abstractmethod
    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Write the stage's files to `output_directory`, and any measurements to `ctx.log.result`.

        The directory may hold the files of an interrupted attempt. Import torch here, not at module level.
        """

    @abstractmethod
    def read_output(self, directory: Path, record: StageRecord) -> Output:
        """Return the output from what `run` wrote. Other code reads a stage's files only through this."""

    @property
    def optional_inputs(self) -> Sequence[Stage]:
        """The dependencies that are computed only if `select_optional_inputs` returns them."""
        return ()

    def select_optional_inputs(self, inputs: StageInputs) -> Sequence[Stage]:
        """Return those of `optional_inputs` that `run` reads. `inputs` has the outputs of `required_inputs`."""
        return self.optional_inputs

    @property
    def required_inputs(self) -> list[Stage]:
        """The dependencies that are always computed before this stage."""
        optional_keys = {stage.key for stage in self.optional_inputs}
        return [stage for stage in self.inputs if stage.key not in optional_keys]

    @property
    def key(self) -> str:
        """The cache key."""
        return self._key_and_inputs[0]

    @property
    def inputs(self) -> list[Stage]:
        """The stages in this stage's fields, at any depth of nesting, in field order."""
        return self._key_and_inputs[1]

    @cached_property
    def _key_and_inputs(self) -> tuple[str, list[Stage]]:
        """One traversal gives both, so that the dependencies are exactly the stages that the key covers."""
        dependencies: list[Stage] = []

        def serialize(value: object) -> object:
            if isinstance(value, Stage):
                dependencies.append(value)
            return _serialize_value(value)

        code = (
            compute_code_digest(type(self).__module__),
            type(self).__qualname__,
            compute_code_digest(EXECUTOR_MODULE),
        )
        content = (code, self.stream or self.name, list(_get_compared_fields(self).items()))
        return compute_text_digest(json.dumps(content, default=serialize, sort_keys=True)), dependencies


@dataclass(frozen=True)
class StageInputs:
    """Gives a running stage the outputs of its dependencies."""

    cache: Cache
    records: Mapping[str, StageRecord]

    @overload
    def read[Output](self, stage: Stage[Output]) -> Output: ...
    @overload
    def read[Output](self, stage: Stage[Output] | None) -> Output | None: ...
    def read[Output](self, stage: Stage[Output] | None) -> Output | None:
        """Return the output of `stage`, which is one of the running stage's fields. None gives None."""
        if stage is None:
            return None
        return stage.read_output(self.cache.get_directory(stage.key), self.records[stage.key])


def sort_topologically(goals: Iterable[Stage]) -> list[Stage]:
    """Return `goals` and their dependencies in depth-first topological order, each key once."""
    stages_by_key: dict[str, Stage] = {}

    def visit_stage(stage: Stage) -> None:
        if stage.key not in stages_by_key:
            for dependency in stage.inputs:
                visit_stage(dependency)
            stages_by_key[stage.key] = stage

    for goal in goals:
        visit_stage(goal)
    return list(stages_by_key.values())


def compute_digest(value: object) -> str:
    """Return the content digest of `value`, by the rules for a stage's fields."""
    return compute_text_digest(json.dumps(value, default=_serialize_value, sort_keys=True))


def _serialize_value(value: object) -> object:
    """Return what stands for `value` in a digest, for the types that JSON lacks."""
    match value:
        case Stage():
            return value.key
        case ConfiguredPlugin():
            return value.name, value.plugin.package, get_dependency_versions([value.plugin.package]), value.part
        case Part():
            module, _, class_name = value.impl.partition(":")
            return (
                compute_code_digest(module),
                class_name,
                compute_code_digest(type(value.options).__module__),
                value.options,
            )
        case Options():
            return dict(value), value.fingerprint()
        case Path():
            return compute_path_digest(value)
    return _get_compared_fields(value)


def _get_compared_fields(value: object) -> dict[str, object]:
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"Cannot compute the digest of a {type(value).__name__}")
    return {item.name: getattr(value, item.name) for item in dataclasses.fields(value) if item.compare}
