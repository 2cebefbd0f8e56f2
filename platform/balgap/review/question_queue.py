"""The questions of a running review. The feedback file is the only state that outlives the process."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Condition

from balgap.datasets.feedback import Answer, EntryKey, FeedbackEntry, Source, update_feedback
from balgap.storage.digests import compute_text_digest
from balgap.workflows.candidates import Candidate, CandidateFinder, Outline
from balgap.workflows.question_selection import CandidatePool, QuestionOrder
from balgap.workflows.review_inputs import ReviewInputs
from balgap_registry.errors import BalgapError

PENDING_QUESTION_COUNT = 3
"""The current question, and those whose images the page loads in advance."""
MAX_OPEN_CANDIDATES = 3000
"""The search pauses at this many, so that thousands of target images do not occupy the CPU for hours."""
POLL_INTERVAL = 0.25


@dataclass(frozen=True)
class QueueSnapshot:
    """A consistent view of a `QuestionQueue`."""

    questions: list[FeedbackEntry]
    answers: list[FeedbackEntry]
    searched_count: int
    is_search_complete: bool
    skipped_images: list[str]
    """Why each image was left out."""
    error: str
    """Why the search stopped, if the model failed."""


def get_entry_id(entry: FeedbackEntry) -> str:
    """Return the identifier by which the page refers to a question or an answer."""
    return compute_text_digest(repr(entry.key))


class QuestionQueue:
    """Serves questions while another thread, in `search_images`, is still finding candidates."""

    def __init__(self, inputs: ReviewInputs, order: QuestionOrder) -> None:
        self.finder = CandidateFinder(inputs)
        self._inputs = inputs
        self._condition = Condition()
        self._pool = CandidatePool(inputs.model.threshold, inputs.model_id, order=order, seed=inputs.graph.seed)
        self._entries = inputs.read_entries()
        self._pending: list[FeedbackEntry] = []
        self._unsearched_names = dict.fromkeys(self.finder.list_file_names())
        self._requested_name: str | None = None
        self._candidates_by_image: dict[str, list[Candidate]] = {}
        self._skipped_images: list[str] = []
        self._error = ""
        self._is_stopped = False

    def search_images(self, is_cpu_needed: Callable[[], bool]) -> None:
        """Find candidates until `stop` is called. While `is_cpu_needed()`, only a requested image is searched."""
        try:
            descriptors = self.finder.describe_entries(self._entries)
            with self._condition:
                self._pool.add_descriptors(descriptors)
            while (file_name := self._wait_for_next_image(is_cpu_needed)) is not None:
                self._search_image(file_name)
        except Exception as error:  # a plugin can raise anything, and the page must not wait forever
            logging.getLogger(__name__).exception("The search for candidates failed.")
            self._error = f"The search for candidates failed: {error}"

    def stop(self) -> None:
        """Make `search_images` return after the current image."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify()

    def take_snapshot(self) -> QueueSnapshot:
        """Return the next questions, which stay the same until they are answered, and the progress."""
        with self._condition:
            missing_count = PENDING_QUESTION_COUNT - len(self._pending)
            if missing_count > 0:
                self._pending += self._pool.select_questions(self._entries, missing_count, self._pending)
            return QueueSnapshot(
                list(self._pending),
                [entry for entry in self._entries if entry.answer is not None],
                len(self._candidates_by_image),
                not self._unsearched_names,
                list(self._skipped_images),
                self._error,
            )

    def request_candidates(self, file_name: str) -> list[Candidate] | None:
        """Return the candidates of an image, or None after moving it to the front of the search."""
        with self._condition:
            if file_name not in self._candidates_by_image:
                self._requested_name = file_name
                self._condition.notify()
            return self._candidates_by_image.get(file_name)

    def get_outline(self, entry: FeedbackEntry) -> Outline:
        """Return the outline of the candidate that `entry` is about, if it is known."""
        candidates = self._candidates_by_image.get(entry.file_name, ())
        return next((candidate.outline for candidate in candidates if candidate.entry.key == entry.key), [])

    def save_answer(self, question_id: str, answer: Answer, class_name: str | None = None) -> None:
        """Save the answer to a pending question. With "yes", `class_name` may name another class than the asked one."""
        with self._condition:
            question = next((entry for entry in self._pending if get_entry_id(entry) == question_id), None)
            if question is None:
                raise BalgapError("This question was already answered in another tab.")
            fields: dict[str, object] = {"answer": answer}
            if answer is Answer.YES and class_name not in (None, question.category_name):
                fields = {"answer": Answer.NO, "correct_category_name": class_name}
            self.append_entry(question.model_copy(update=fields))

    def append_entry(self, entry: FeedbackEntry) -> None:
        """Append an answered entry to the feedback file."""
        with self._condition:
            self._entries = update_feedback(self._inputs.feedback_path, lambda entries: [*entries, entry])
            self._remove_pending(entry.key)

    def undo_answer(self, answer_id: str) -> None:
        """Remove the last answer with this identifier from the feedback file, and ask its question again."""
        removed_entries: list[FeedbackEntry] = []

        def remove_answer(entries: list[FeedbackEntry]) -> Sequence[FeedbackEntry]:
            for index, entry in reversed(list(enumerate(entries))):
                if entry.answer is not None and get_entry_id(entry) == answer_id:
                    removed_entries.append(entries.pop(index))
                    break
            return entries

        with self._condition:
            self._entries = update_feedback(self._inputs.feedback_path, remove_answer)
            for entry in removed_entries:
                if entry.source is not Source.MANUAL and self._is_askable(entry):
                    self._remove_pending(entry.key)
                    self._pending.insert(0, entry.model_copy(update={"answer": None, "correct_category_name": None}))

    def _is_askable(self, entry: FeedbackEntry) -> bool:
        """Return whether an entry, which a script may have written, is about a target image and one of the classes."""
        if entry.file_name not in self._inputs.target_paths:
            return False
        try:
            self.finder.check_image(entry.file_name)
        except BalgapError:
            return False
        return entry.category_name in self._inputs.graph.task.classes

    def _remove_pending(self, key: EntryKey) -> None:
        self._pending = [entry for entry in self._pending if entry.key != key]

    def _wait_for_next_image(self, is_cpu_needed: Callable[[], bool]) -> str | None:
        """Block until an image should be searched and return its name; None once stopped or finished."""
        with self._condition:
            while self._unsearched_names and not self._is_stopped:
                if self._requested_name in self._unsearched_names:
                    return self._requested_name
                if len(self._pool) < MAX_OPEN_CANDIDATES + len(self._entries) and not is_cpu_needed():
                    return next(iter(self._unsearched_names))
                self._condition.wait(POLL_INTERVAL)
            return None

    def _search_image(self, file_name: str) -> None:
        """Add the image's candidates to the pool. An unreadable image is recorded as skipped."""
        try:
            candidates = self.finder.find_candidates(file_name)
        except BalgapError as error:
            candidates = []
            self._skipped_images.append(str(error))
        with self._condition:
            self._pool.add_candidates(candidates)
            self._candidates_by_image[file_name] = candidates
            del self._unsearched_names[file_name]
