"""Records the training steps that a run executes, and kills it at a chosen stage.

`python step_trace.py TRACE_PATH KILL_STAGE ARGUMENTS...` runs `balgap ARGUMENTS...` in that way. KILL_STAGE is
`NAME:LOOP`: a stage's name, and which of its loops is killed, counted from 1.
"""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from balgap.cli import main
from balgap.engine import context


def send_sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def trace_steps(monkeypatch, trace_path, kill_stage=None, kill=send_sigkill):
    """Append each step of a checkpointed loop to `trace_path`. Call `kill` two steps before the end of `kill_stage`."""
    original_steps = context.StageContext.steps

    def iterate_steps(self, step_count, **state):
        for step in original_steps(self, step_count, **state):
            if f"{self.log.name}:{self._loop_count}" == kill_stage and step == step_count - 2:
                kill()
            if state:
                with trace_path.open("a") as trace_file:
                    print(json.dumps([self.log.name, step]), file=trace_file)
            yield step

    monkeypatch.setattr(context, "MIN_CHECKPOINT_INTERVAL", 0)
    monkeypatch.setattr(context, "CHECKPOINT_INTERVAL_FACTOR", 0)
    monkeypatch.setattr(context.StageContext, "steps", iterate_steps)


def read_traced_steps(trace_path, stage_name):
    entries = map(json.loads, trace_path.read_text().splitlines())
    return [step for name, step in entries if name == stage_name]


if __name__ == "__main__":
    trace_steps(pytest.MonkeyPatch(), Path(sys.argv.pop(1)), sys.argv.pop(1))
    main()
