import json
from pathlib import Path

import numpy as np
import pytest
from benchmarks.error_breakdown import ErrorBreakdown

from balgap import Detections
from balgap.datasets.task import Annotation, ImageFile, Sample
from benchmarks import accuracy
from helpers import PLUGIN_FILES


def create_breakdown(annotations, rows):
    table = np.array(rows, np.float32)
    detections = Detections(table[:, :4], table[:, 4].astype(np.int64), table[:, 5])
    return ErrorBreakdown([Sample(ImageFile(Path(), "", 900, 900), tuple(annotations))], [detections])


def test_each_detection_gets_one_error_type():
    annotations = [Annotation(0, (left, 0, left + 10, 10)) for left in (0, 100, 200, 300)]
    annotations.append(Annotation(0, (400, 0, 500, 100), crowd=True))
    rows = [
        (0, 0, 10, 10, 0, 0.9),
        (1, 0, 11, 10, 0, 0.8),
        (100, 0, 110, 10, 1, 0.8),
        (205, 0, 215, 10, 0, 0.8),
        (700, 0, 710, 10, 0, 0.8),
        (410, 0, 420, 10, 0, 0.8),
        (300, 0, 310, 10, 0, 0.1),
    ]
    counts = create_breakdown(annotations, rows).count_outcomes(0.5)
    assert counts == dict.fromkeys(("correct", "duplicate", "class", "localization", "background", "miss"), 1)


def test_gains_equal_hand_computed_ap_differences():
    annotations = [Annotation(0, (left, 0, left + 10, 10)) for left in (0, 100, 200)]
    rows = [(700, 0, 710, 10, 0, 0.9), (0, 0, 10, 10, 0, 0.8), (105, 0, 115, 10, 0, 0.7)]
    corrected_aps = {"background": 1 / 3, "localization": 4 / 9, "miss": 1 / 4, "class": 1 / 6, "duplicate": 1 / 6}
    expected = {kind: 100 * (value - 1 / 6) for kind, value in corrected_aps.items()}
    assert create_breakdown(annotations, rows).compute_gains() == pytest.approx(expected)


def test_target_split_separates_scored_and_adaptation_images(task, tmp_path):
    split = accuracy.create_split(task, "target", 1, tmp_path)
    scored_names = {path.name for path in split.scored_directory.glob("*.jpg")}
    adaptation_names = {path.name for path in split.adaptation_directory.iterdir()}
    assert len(scored_names) == len(adaptation_names) == 4
    assert not scored_names & adaptation_names


@pytest.mark.slow
def test_second_call_reuses_detections(task, tmp_path, monkeypatch):
    flags = f"--preset smoke --plugin {PLUGIN_FILES / 'constant_detector.py'} --detector constant"
    flags += " --set detector.constant.boxes=[[20,20,90,90]] --set detector.constant.scores=[0.9]"
    accuracy.main([task], tmp_path, stack=["plain="], flags=flags)
    results = json.loads((tmp_path / "target" / "results.json").read_bytes())
    run_result = json.loads((tmp_path / "target" / task.name / "plain-0" / "run" / "result.json").read_bytes())
    assert results["plain"][task.name]["0"]["map50"] == pytest.approx(run_result["map50"], abs=0.05)

    monkeypatch.delattr(accuracy.Candidate, "detect_objects")
    accuracy.main([task], tmp_path, stack=["plain="], flags=flags)
    assert json.loads((tmp_path / "target" / "results.json").read_bytes()) == results
