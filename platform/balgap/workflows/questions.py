"""`balgap review --questions`: lists questions for a script or another tool to answer."""

from typing import cast

from balgap.config.request import Request
from balgap.workflows.candidates import CandidateFinder
from balgap.workflows.question_selection import RANDOM_SAMPLE_FRACTIONS, CandidatePool, QuestionOrder
from balgap.workflows.result_types import Question
from balgap.workflows.review_inputs import open_review_inputs
from balgap.workflows.session import Session
from balgap_registry.errors import BalgapError, create_unknown_name_error

MIN_IMAGE_COUNT = 200
"""Of a larger target set, a random sample is searched: this many images, or one for each question."""


def list_questions(
    session: Session,
    model_reference: str,
    request: Request,
    *,
    count: int,
    order: QuestionOrder = "informative",
    trust: bool = False,
) -> list[Question]:
    """Return up to `count` feedback entries without answers, leaving out what the feedback file already answers."""
    if count < 1:
        raise BalgapError(f"count={count!r}: expected an integer of at least 1.")
    if order not in RANDOM_SAMPLE_FRACTIONS:
        raise create_unknown_name_error("order", order, RANDOM_SAMPLE_FRACTIONS)
    inputs = open_review_inputs(session, model_reference, request, trust=trust)
    entries = inputs.read_entries()
    finder = CandidateFinder(inputs)
    pool = CandidatePool(inputs.model.threshold, inputs.model_id, order=order, seed=inputs.graph.seed)
    pool.add_descriptors(finder.describe_entries(entries))

    file_names = finder.list_file_names()
    min_image_count = min(len(file_names), max(MIN_IMAGE_COUNT, count))
    session.listener.on_start("find candidates")
    for index, file_name in enumerate(file_names):
        if index >= min_image_count and len(pool) >= count + len(entries):
            break
        session.listener.on_progress(index, max(min_image_count, index + 1))
        try:
            pool.add_candidates(finder.find_candidates(file_name))
        except BalgapError as error:
            session.listener.on_message(f"Skipped: {error}")
    return [cast("Question", question.to_dict()) for question in pool.select_questions(entries, count)]
