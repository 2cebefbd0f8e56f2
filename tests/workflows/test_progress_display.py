import time

from balgap.workflows.progress_display import ProgressDisplay


def test_remaining_time_is_logged_when_each_step_takes_a_minute(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    display = ProgressDisplay()
    display.progress_bar.get_time = time.monotonic
    display.on_start("predict")
    for step in range(4):
        display.on_progress(step, 10)
        clock[0] += 60
    assert "predict: 3/10, 7.0 min left" in capsys.readouterr().err


def test_log_names_a_stage_at_its_start_and_shows_progress_within_seconds(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    display = ProgressDisplay()
    display.on_start("train")
    assert "train: started" in capsys.readouterr().err
    clock[0] += 4
    display.on_progress(1, 900)
    assert "train: 1/900" in capsys.readouterr().err
