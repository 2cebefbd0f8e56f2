"""The context of a running stage: random generators, progress, curves, notes and checkpoints."""

import math
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from balgap.engine.cache import StageRecord
from balgap.imaging.io import write_image
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.contracts import Stateful
    from balgap.structures import Image

MIN_CHECKPOINT_INTERVAL = 15.0
"""Minimum number of seconds between checkpoints."""
CHECKPOINT_INTERVAL_FACTOR = 20
"""The interval between checkpoints is at least this many times the duration of writing one."""
MAX_CURVE_POINTS = 100
CHECKPOINT_DIRECTORY = "resume"
VISUALIZATION_DIRECTORY = "pictures"


@dataclass
class StageContext:
    """Implements `balgap.Context` for a stage that writes to the directory `folder`."""

    directory: Path
    log: StageRecord
    seed: int | None = None
    stream: str = ""
    """Labels the stage's random generators, together with `seed`."""
    device: str = "cpu"
    reserve_bytes: Callable[[int], int] = lambda requested_bytes: requested_bytes
    """Asks the cache for a number of bytes, and returns how many it grants."""
    report_progress: Callable[[int, int], None] = lambda completed_count, total_count: None
    _loop_count: int = 0
    _start_time: float = field(default_factory=time.perf_counter)

    def rng(self, *item: int | str) -> Generator:
        """Return a generator that depends only on the random seed, the stream and `item`."""
        entropy = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in (self.stream, *item)]
        return np.random.default_rng([self.seed or 0, len(entropy), *entropy])

    def seed_torch(self, *item: int | str) -> None:
        """Seed torch's global generator, from which libraries such as mmdet draw, if torch is imported."""
        torch = sys.modules.get("torch")
        if torch is not None:
            # `torch.manual_seed` also seeds unused devices, which takes a millisecond.
            generator = torch.default_generator if self.device == "cpu" else torch
            generator.manual_seed(int(self.rng("torch", *item).integers(2**62)))

    def steps(self, n: int, **state: Stateful) -> Iterator[int]:
        """Yield `range(n)`, reporting progress and reseeding torch. `state` is checkpointed, and restored on resume."""
        self._loop_count += 1
        loop_index = self._loop_count
        checkpoint_path = self.directory / CHECKPOINT_DIRECTORY / f"{loop_index}.pt"
        first_step = self._restore_checkpoint(checkpoint_path, state) if state else 0
        next_checkpoint_time = time.perf_counter() + MIN_CHECKPOINT_INTERVAL
        for step in range(first_step, n):
            self.report_progress(step, n)
            self.seed_torch(loop_index, step)
            yield step
            step_end_time = time.perf_counter()
            if state and (step_end_time >= next_checkpoint_time or step == n - 1):
                self._save_checkpoint(checkpoint_path, step + 1, state)
                write_seconds = time.perf_counter() - step_end_time
                interval = max(MIN_CHECKPOINT_INTERVAL, CHECKPOINT_INTERVAL_FACTOR * write_seconds)
                next_checkpoint_time = time.perf_counter() + interval
        self.report_progress(n, n)

    def record(self, step: int, **values: float) -> None:
        """Append `values` to the curves of those names. Raises if one is not finite."""
        for name, value in values.items():
            if not math.isfinite(value):
                raise BalgapError(
                    f"{self.log.name}: {name} became {value} at step {step}. Lower the learning rate or loss weight."
                )
            self.log.curves.setdefault(name, []).append((step, float(value)))

    def note(self, text: str) -> None:
        """Add a message for the user, which is repeated on every cache hit."""
        if text not in self.log.notes:
            self.log.notes.append(text)

    def picture(self, name: str, image: Image) -> None:
        """Save `image` as the run's visualization `name`."""
        directory = self.directory / VISUALIZATION_DIRECTORY
        directory.mkdir(exist_ok=True)
        write_image(directory / f"{name}.jpg", image)

    def finalize_record(self) -> StageRecord:
        """Delete the checkpoints, and return the record with its total time and downsampled curves."""
        shutil.rmtree(self.directory / CHECKPOINT_DIRECTORY, ignore_errors=True)
        curves = {name: _downsample_curve(points) for name, points in self.log.curves.items()}
        return self._get_timed_record().model_copy(update={"curves": curves})

    def _get_timed_record(self) -> StageRecord:
        """Return a copy of the record whose `seconds` include this attempt's elapsed time."""
        elapsed_seconds = time.perf_counter() - self._start_time
        return self.log.model_copy(update={"seconds": self.log.seconds + elapsed_seconds})

    def _save_checkpoint(self, path: Path, next_step: int, state: Mapping[str, Stateful]) -> None:
        import torch

        path.parent.mkdir(exist_ok=True)
        state_dicts = {name: stateful.state_dict() for name, stateful in state.items()}
        checkpoint = {"step": next_step, "log": self._get_timed_record().model_dump_json(), "state": state_dicts}
        temporary_path = path.with_suffix(".new")
        with temporary_path.open("wb") as file:
            torch.save(checkpoint, file)
        temporary_path.replace(path)

    def _restore_checkpoint(self, path: Path, state: Mapping[str, Stateful]) -> int:
        """Load `state` from `path` and return the next step, or return 0 if the checkpoint is missing or corrupt."""
        if not path.exists():
            return 0
        import torch

        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except EOFError, OSError, RuntimeError, UnpicklingError:
            return 0
        for name, stateful in state.items():
            stateful.load_state_dict(checkpoint["state"][name])
        self.log = StageRecord.model_validate_json(checkpoint["log"])
        self._start_time = time.perf_counter()
        return checkpoint["step"]


def _downsample_curve(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Average consecutive (step, value) points into at most `MAX_CURVE_POINTS`, each at the last step of its chunk."""
    chunks = np.array_split(np.array(points), min(MAX_CURVE_POINTS, len(points)))
    return [(int(chunk[-1, 0]), float(chunk[:, 1].mean())) for chunk in chunks]
