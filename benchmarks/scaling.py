"""`python -m benchmarks.scaling`: time and memory with ten times the classes, backgrounds or test images."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from balgap.datasets.synthetic.demo import generate_random_object, write_demo
from benchmarks.timing import BALGAP_EXECUTABLE

BASE_COUNTS = {"classes": 11, "backgrounds": 200, "test": 15}
SHORT_RUN_ARGUMENTS = ["--set", "scenes.count=40", "--set", "train.steps=20", "--set", "gap.epochs=1"]
"""The default preset, less the work that does not depend on the task's size."""


def measure_run(counts: dict[str, int]) -> tuple[float, float]:
    """Return the seconds and the peak memory in GB of a run on a synthetic task. `counts` is like BASE_COUNTS."""
    rng = np.random.default_rng(0)
    objects = {f"box {index}": generate_random_object(rng) for index in range(counts["classes"])}
    with tempfile.TemporaryDirectory() as directory:
        task_directory = Path(directory, "task")
        write_demo(task_directory, {role: counts[role] for role in ("backgrounds", "test")}, 8, objects)
        command = [BALGAP_EXECUTABLE, "run", "--task", task_directory, *SHORT_RUN_ARGUMENTS]
        environment = os.environ | {"BALGAP_HOME": f"{directory}/home"}

        start_time = time.perf_counter()
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
        if wait_status:
            raise SystemExit(f"The run with {counts} exited with {os.waitstatus_to_exitcode(wait_status)}.")
        return time.perf_counter() - start_time, resource_usage.ru_maxrss / 1e6


def main() -> None:
    print("| Classes | Backgrounds | Test images | Seconds | GB |\n|---|---|---|---|---|")
    scaled_counts = [BASE_COUNTS | {name: 10 * count} for name, count in BASE_COUNTS.items()]
    for counts in (BASE_COUNTS, *scaled_counts):
        seconds, peak_gigabytes = measure_run(counts)
        print("|", " | ".join(map(str, counts.values())), f"| {seconds:.0f} | {peak_gigabytes:.1f} |", flush=True)


if __name__ == "__main__":
    main()
