import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from balgap.datasets.feedback import Answer, FeedbackEntry
from balgap.workflows.candidates import Candidate
from balgap.workflows.question_selection import CandidatePool
from balgap.workflows.session import Session
from helpers import PLUGIN_FILES, write_file
from review_fixtures import ReviewTask


@pytest.fixture
def review_task(tmp_path):
    return ReviewTask.create(tmp_path)


def create_candidate(index, score, class_name="tea", runner_up_score=0.0):
    """Return a candidate in an image of its own, far from every other one."""
    entry = FeedbackEntry(file_name=str(index), bbox=(0, 0, 9, 9), category_name=class_name, score=score, model_id="m")
    return Candidate(entry, score, runner_up_score, np.float32([index]), [])


def create_pool(candidates, **options):
    pool = CandidatePool(0.5, "m", **options)
    pool.add_candidates(candidates)
    return pool


def answer_question(question, answer):
    return question.model_copy(update={"answer": answer})


def test_informative_questions_are_near_the_threshold_and_every_fifth_is_random():
    pool = create_pool(create_candidate(index, index / 200) for index in range(1, 200))
    questions = pool.select_questions([], 20)
    assert [question.source for question in questions] == (["informative"] * 4 + ["random"]) * 4
    assert all(0.4 < question.score < 0.6 for question in questions if question.source == "informative")
    assert all(question.score >= question.min_score == 0.25 for question in questions if question.source == "random")


@pytest.mark.parametrize(("answer", "min_score", "max_score"), [(Answer.NO, 0.7, 1), (Answer.YES, 0, 0.3)])
def test_answers_move_the_scores_that_are_asked_about(answer, min_score, max_score):
    pool = create_pool(create_candidate(index, index / 200) for index in range(1, 200))
    entries = [answer_question(question, answer) for question in pool.select_questions([], 10)]
    assert min_score < pool.select_questions(entries, 1)[0].score < max_score


def test_class_with_only_low_scores_is_asked_about_early():
    candidates = [create_candidate(index, 0.5) for index in range(50)]
    candidates += [create_candidate(index, 0.05, "coffee") for index in range(50, 55)]
    assert {question.category_name for question in create_pool(candidates).select_questions([], 2)} == {"tea", "coffee"}


def test_object_that_two_classes_claim_precedes_a_confident_one():
    candidates = [create_candidate(index, 0.95, runner_up_score=0.9 * (index % 2)) for index in range(40)]
    assert all(int(question.file_name) % 2 for question in create_pool(candidates).select_questions([], 4))


@given(st.lists(st.floats(0.02, 1), max_size=25), st.sampled_from(["informative", "random"]), st.integers(1, 25))
def test_each_candidate_is_asked_exactly_once(scores, order, first_count):
    classes = ("tea", "coffee")
    pool = create_pool((create_candidate(i, score, classes[i % 2]) for i, score in enumerate(scores)), order=order)
    entries = [answer_question(question, Answer.NO) for question in pool.select_questions([], first_count)]
    entries += pool.select_questions(entries, 100)
    assert sorted(int(entry.file_name) for entry in entries) == list(range(len(scores)))


def test_random_sample_is_not_biased_by_the_informative_questions():
    scores = np.linspace(0.25, 1, 150).tolist()
    candidates = [create_candidate(index, score) for index, score in enumerate(scores)]
    sampled_scores = [
        question.score
        for seed in range(15)
        for question in create_pool(candidates, seed=seed).select_questions([], 75)
        if question.source == "random"
    ]
    uncertain_fraction = np.mean(np.abs(np.subtract(scores, 0.5)) < 0.15)
    uncertain_count = sum(abs(score - 0.5) < 0.15 for score in sampled_scores)
    assert binomtest(uncertain_count, len(sampled_scores), uncertain_fraction).pvalue > 0.01


def test_command_prints_entries_without_answers_and_writes_nothing(balgap, review_task):
    questions = balgap.json(*review_task.list_arguments(), "--questions", 3)
    assert len(questions) == 3
    assert all(question["bbox"] == [20, 30, 50, 60] and "answer" not in question for question in questions)
    assert all((review_task.directory / "target" / question["file_name"]).exists() for question in questions)
    assert not (review_task.directory / "feedback.json").exists()


def test_answered_box_and_its_near_copies_are_not_asked_again(balgap, review_task):
    target_directory = review_task.directory / "target"
    shutil.copytree(target_directory / "day 1", target_directory / "day 2")
    answer = {"file_name": "day 2/1.png", "bbox": [21, 30, 49, 60], "category_name": "coffee", "answer": True}
    write_file(review_task.directory / "feedback.json", [answer])
    questions = balgap.json(*review_task.list_arguments(), "--questions", 50)
    assert sorted(question["file_name"][-5:] for question in questions) == ["0.png", "2.png", "3.png", "4.png"]


def test_target_directory_alone_suffices_and_an_unreadable_image_is_named(balgap, review_task):
    write_file(review_task.directory / "target" / "broken.jpg", b"not an image")
    arguments = ["--target", review_task.directory / "target", "--plugin", PLUGIN_FILES / "review_stubs.py"]
    result = balgap.call("review", review_task.model_directory, *arguments, "--questions", 9, "--json")
    assert len(json.loads(result.stdout)) == 5
    assert "broken.jpg" in result.stderr


def test_task_without_target_images_is_refused(balgap, review_task):
    shutil.rmtree(review_task.directory / "target")
    assert "--target" in balgap.error(*review_task.list_arguments(), "--questions", 1)


def test_answered_questions_are_accepted_by_a_run(balgap, review_task):
    questions = balgap.json(*review_task.list_arguments(), "--questions", 2)
    answers = [question | {"answer": answer} for question, answer in zip(questions, ("yes", "no"), strict=True)]
    write_file(review_task.directory / "feedback.json", answers)
    assert len(Session().plan(review_task.create_request()).task.feedback) == 2
