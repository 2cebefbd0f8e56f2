"""Shows the progress of stages on standard error: as a bar in a terminal, and as periodic lines elsewhere."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from balgap.engine.executor import ProgressListener

FIRST_LOG_DELAY_SECONDS = 3
"""The time from the start of a stage to its first progress line where standard error is not a terminal."""
LOG_INTERVAL_SECONDS = 20
"""The minimum time between further progress lines."""
SPEED_WINDOW_SECONDS = 600
"""The period over which the speed is averaged. A step that takes longer gets no estimate of the remaining time."""


class ProgressDisplay(ProgressListener):
    """Renders the executor's events. The bar is visible while `progress_bar` is entered as a context manager."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.progress_bar = Progress(
            TextColumn("{task.description:<22}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            speed_estimate_period=SPEED_WINDOW_SECONDS,
        )
        self._task_id = self.progress_bar.add_task("reading the task", total=None)
        self._next_log_time = time.monotonic() + FIRST_LOG_DELAY_SECONDS

    def on_start(self, name: str) -> None:
        self._reset_bar(name)
        if self.progress_bar.disable:
            self.on_message(f"  {name}: started")

    def _reset_bar(self, name: str) -> None:
        self.progress_bar.remove_task(self._task_id)
        self._task_id = self.progress_bar.add_task(name, total=None)
        self._next_log_time = time.monotonic() + FIRST_LOG_DELAY_SECONDS

    def on_progress(self, completed_count: int, total_count: int, /) -> None:
        (task,) = self.progress_bar.tasks
        is_new_loop = task.total is None or completed_count < task.completed
        if is_new_loop:
            self.progress_bar.reset(self._task_id, total=total_count, completed=completed_count)
        self.progress_bar.update(self._task_id, completed=completed_count, total=total_count)

        if self.progress_bar.disable and time.monotonic() > self._next_log_time:
            self._next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
            estimate = f", {format_duration(task.time_remaining)} left" if task.time_remaining else ""
            self.on_message(f"  {task.description}: {completed_count}/{total_count}{estimate}")

    def on_finish(self, name: str, seconds: float, cached: bool) -> None:
        suffix = "  (cached)" if cached else ""
        self.on_message(f"{name:<22} {format_duration(seconds):>9}{suffix}")
        self._reset_bar("")

    def on_message(self, text: str) -> None:
        self._console.print(text)


def format_duration(seconds: float) -> str:
    """Format a duration in seconds or, from two minutes, in minutes."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
