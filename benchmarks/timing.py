"""Measures the wall-clock time of a call or a command, and formats it as a row of a table."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

BALGAP_EXECUTABLE = Path(sys.executable).with_name("balgap")
ROUND_COUNT = 7

type Timer = Callable[[], float]
"""Takes one measurement, and returns its seconds."""


@dataclass(frozen=True)
class Timing:
    """One row of the table."""

    name: str
    seconds: float
    baseline_name: str = ""
    baseline_seconds: float = 0

    def format_row(self) -> str:
        """Return the row in Markdown."""
        baseline_cells = "| |"
        if self.baseline_name:
            speedup = self.baseline_seconds / self.seconds
            baseline_cells = f"{self.baseline_name} | {self.baseline_seconds:.3g} | {speedup:.2f}"
        return f"| {self.name} | {self.seconds:.3g} | {baseline_cells} |"


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median seconds of `repeat_count` calls. With three or more, that excludes the warm-up call."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def time_per_item[Item](function: Callable[[Item], object], items: Sequence[Item]) -> float:
    """Return the mean seconds of `function` over `items`, after a warm-up call."""
    function(items[0])
    return time_call(lambda: [function(item) for item in items]) / len(items)


def time_alternately(timers: Mapping[str, Timer]) -> dict[str, float]:
    """Return each timer's median over `ROUND_COUNT` rounds of all timers, so that a machine's drift affects all."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUND_COUNT)]
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in timers}


def time_command(*arguments: object) -> float:
    """Return the seconds that `balgap ARGUMENTS...` takes in a new process."""
    command = [BALGAP_EXECUTABLE, *map(str, arguments)]
    return time_call(partial(subprocess.run, command, check=True, capture_output=True))
