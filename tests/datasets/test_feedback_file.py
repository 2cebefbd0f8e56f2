import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from balgap import BalgapError
from balgap.datasets.feedback import FeedbackEntry, read_feedback, select_latest_answers, update_feedback

QUESTION = {"file_name": "a.jpg", "bbox": [10, 20, 30, 40], "category_name": "tea"}


def write_rows(directory, rows, encoding="utf-8"):
    path = directory / "feedback.json"
    path.write_text(json.dumps(rows), encoding=encoding)
    return path


@pytest.mark.parametrize(
    ("answer", "confirmed_class", "is_rejected"),
    [
        ("yes", "tea", False),
        (" YES", "tea", False),
        (True, "tea", False),
        ("tea", "tea", False),
        ("no", None, True),
        (False, None, True),
        ("coffee", "coffee", False),
        ("skip", None, False),
        (None, None, False),
        ("", None, False),
    ],
)
def test_answer_spellings_are_normalized(tmp_path, answer, confirmed_class, is_rejected):
    [entry] = read_feedback(write_rows(tmp_path, [QUESTION | {"answer": answer}]))
    assert (entry.confirmed_class, entry.is_rejected, entry.xyxy) == (confirmed_class, is_rejected, (10, 20, 40, 60))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_from_a_windows_script_is_read(tmp_path, encoding):
    [entry] = read_feedback(write_rows(tmp_path, [QUESTION | {"file_name": ".\\day 1\\a.jpg"}], encoding))
    assert entry.file_name == "day 1/a.jpg"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"bbox": [0, 0, -1, 5]}, "bbox.2"), ({"format": 2}, "upgrade balgap"), ({"answer": 0.5}, "answer")],
)
def test_invalid_entry_is_named(tmp_path, change, message):
    with pytest.raises(BalgapError, match=f"entry 2: .*{message}"):
        read_feedback(write_rows(tmp_path, [QUESTION, QUESTION | change]))


def test_last_answer_about_a_box_counts(tmp_path):
    rows = [QUESTION | {"answer": "yes"}, QUESTION | {"answer": "no"}, QUESTION]
    assert [entry.answer for entry in select_latest_answers(read_feedback(write_rows(tmp_path, rows)))] == ["no"]


def test_update_keeps_unknown_keys(tmp_path):
    path = write_rows(tmp_path, [QUESTION | {"answer": "yes", "note": "café"}])
    update_feedback(path, lambda entries: entries)
    assert json.loads(path.read_bytes()) == [QUESTION | {"answer": "yes", "note": "café", "format": 1}]


def test_update_leaves_an_unreadable_file_unchanged(tmp_path):
    path = tmp_path / "feedback.json"
    path.write_text("[{")
    with pytest.raises(BalgapError, match="as JSON"):
        update_feedback(path, lambda entries: [])
    assert path.read_text() == "[{"


def test_concurrent_updates_lose_no_entry(tmp_path):
    path = tmp_path / "feedback.json"

    def append_entry(index):
        update_feedback(path, lambda entries: [*entries, FeedbackEntry(**QUESTION | {"file_name": f"{index}.jpg"})])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(append_entry, range(12)))
    assert {entry.file_name for entry in read_feedback(path)} == {f"{index}.jpg" for index in range(12)}
