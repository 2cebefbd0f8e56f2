"""Runs the stages that the cache lacks, in dependency order."""

import errno
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from balgap.engine.cache import Cache, StageRecord
from balgap.engine.context import VISUALIZATION_DIRECTORY, StageContext
from balgap.engine.source_digest import check_sources_unchanged
from balgap.engine.stage import Stage, StageInputs, sort_topologically
from balgap_registry.errors import BalgapError

MIN_FREE_BYTES = 2**20
"""A stage that fails with less free disk space than this is reported as having filled the disk."""


class ProgressListener:
    """Receives progress events. This base class ignores them."""

    def on_start(self, name: str) -> None:
        """Handle the start of the stage or step `name`."""

    def on_progress(self, completed_count: int, total_count: int, /) -> None:
        """Handle progress within the current stage."""

    def on_finish(self, name: str, seconds: float, cached: bool) -> None:
        """Handle the end of the stage `name`, which took `seconds` when it was computed."""

    def on_message(self, text: str) -> None:
        """Handle a message for the user."""


@dataclass(frozen=True)
class StageResult:
    """A finished stage, with its record and its directory in the cache."""

    stage: Stage
    record: StageRecord
    directory: Path
    cached: bool
    """Whether it was a cache hit."""

    @property
    def visualizations(self) -> list[Path]:
        """The image files that the stage saved through `Context.picture`."""
        return sorted((self.directory / VISUALIZATION_DIRECTORY).glob("*.jpg"))


class StageResults(dict[str, StageResult]):
    """Finished stages by cache key, in dependency order."""

    def read[Output](self, stage: Stage[Output]) -> Output:
        """Return the typed output of `stage`. Pin the stage for as long as the output's files are in use."""
        result = self[stage.key]
        return stage.read_output(result.directory, result.record)


@dataclass
class Executor:
    """Computes stages on `device` and stores them in `cache`."""

    cache: Cache
    device: str = "cpu"
    listener: ProgressListener = field(default_factory=ProgressListener)
    computed_keys: list[str] = field(default_factory=list)
    """The keys of the stages that were cache misses."""

    def execute(self, goals: Sequence[Stage]) -> StageResults:
        """Return the results of `goals` and of their dependencies, computing those that the cache lacks."""
        stages = sort_topologically(goals)
        with self.cache.pin(stage.key for stage in stages):
            for stage in stages:
                if stage.evict_first and not any(stage is goal for goal in goals):
                    continue
                record = self.ensure_computed(stage)
                if stage.key not in self.computed_keys:
                    self.listener.on_finish(stage.name, record.seconds, cached=True)

        results = StageResults()
        for stage in stages:
            stored_record = self.cache.read_record(stage.key)
            if stored_record is not None:
                is_cached = stage.key not in self.computed_keys
                results[stage.key] = StageResult(stage, stored_record, self.cache.get_directory(stage.key), is_cached)
        return results

    def ensure_computed(self, stage: Stage) -> StageRecord:
        """Return the record of `stage`, after computing it and its inputs if they are missing or corrupt."""
        if not self.cache.has_entry(stage.key):
            input_records = {item.key: self.ensure_computed(item) for item in stage.required_inputs}
            for item in stage.select_optional_inputs(StageInputs(self.cache, input_records)):
                input_records[item.key] = self.ensure_computed(item)
            self.listener.on_start(stage.name)
            with self.cache.acquire_lock(stage.key):
                if not self.cache.has_entry(stage.key):
                    self._compute_stage(stage, StageInputs(self.cache, input_records))
        self.cache.mark_used(stage.key)
        record = self.cache.read_record(stage.key)
        assert record is not None
        return record

    def _compute_stage(self, stage: Stage, inputs: StageInputs) -> None:
        """Run `stage` in its partial directory, commit the cache entry, and shrink the cache to its limit."""
        check_sources_unchanged()
        output_directory = self.cache.get_partial_directory(stage.key)
        output_directory.mkdir(parents=True, exist_ok=True)
        ctx = StageContext(
            output_directory,
            StageRecord(name=stage.name, evict_first=stage.evict_first),
            seed=stage.seed,
            stream=stage.stream or stage.name,
            device=self.device,
            reserve_bytes=self._reserve_bytes,
            report_progress=self.listener.on_progress,
        )
        try:
            stage.run(output_directory, inputs, ctx)
            record = ctx.finalize_record()
            self.cache.commit_entry(stage.key, record)
        except Exception as error:
            # torch and safetensors report a full disk through their own exception types.
            has_errno = getattr(error, "errno", None) == errno.ENOSPC
            if has_errno or shutil.disk_usage(self.cache.root).free < MIN_FREE_BYTES:
                shutil.rmtree(output_directory, ignore_errors=True)
                raise BalgapError(
                    f"The disk that holds {self.cache.root} filled up during {stage.name}. Free some space, run "
                    "`balgap cache prune` or move BALGAP_HOME. Finished stages are kept."
                ) from error
            raise
        self.computed_keys.append(stage.key)
        self.listener.on_finish(stage.name, record.seconds, cached=False)
        self.cache.shrink(self.cache.limit)

    def _reserve_bytes(self, requested_bytes: int) -> int:
        """Evict entries to fit `requested_bytes`, and return how many fit the limit and half of the free disk space."""
        used_bytes = self.cache.shrink(max(0, self.cache.limit - requested_bytes))
        free_disk_bytes = shutil.disk_usage(self.cache.root).free
        return max(0, min(requested_bytes, self.cache.limit - used_bytes, free_disk_bytes // 2))
