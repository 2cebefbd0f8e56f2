"""Orders candidates as questions: the most informative first, interleaved with a uniform random sample.

A hash assigns each candidate to the random sample, or not, before any question is chosen. So the informative
questions, which remove the uncertain candidates first, do not bias that sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from balgap.datasets.feedback import Answer, EntryKey, FeedbackEntry, Source
from balgap.imaging.geometry import box_iou
from balgap.metrics.logits import compute_logits
from balgap.storage.digests import DIGEST_LENGTH, compute_text_digest
from balgap.structures import as_boxes
from balgap.workflows.candidates import SAME_OBJECT_IOU, Candidate, Descriptor

type QuestionOrder = Literal["informative", "random"]

RANDOM_SAMPLE_FRACTIONS: Mapping[QuestionOrder, float] = {"informative": 0.2, "random": 1}
RANDOM_MIN_SCORE_FRACTION = 0.5
"""The random sample reaches down to this fraction of the threshold, so that it can also justify a lower one."""
NEAR_COPY_DISTANCE = 0.035
"""Two candidates of one class whose descriptors are closer than this are asked about once."""
NOVELTY_DISTANCE = 0.15
"""A candidate is less informative if an answered one of its class is closer than this."""
TOP_SCORE_COUNT = 5
BOUNDARY_PRIOR_DEVIATION = 1.0
"""In logits: the uncertainty of a class's decision boundary before any answer."""


class CandidatePool:
    """The distinct candidates of one model. The order of questions is a function of them and of the answers."""

    def __init__(self, threshold: float, model_id: str, *, order: QuestionOrder = "informative", seed: int = 0) -> None:
        self._threshold = threshold
        self._model_id = model_id
        self._seed = seed
        self._random_fraction = RANDOM_SAMPLE_FRACTIONS[order]
        self._random_min_score = round(RANDOM_MIN_SCORE_FRACTION * threshold, 4)
        self._candidates_by_class: defaultdict[str, list[Candidate]] = defaultdict(list)
        self._random_ranks: dict[Candidate, float] = {}
        """Of the candidates in the random sample."""
        self._descriptors: dict[EntryKey, Descriptor] = {}

    def __len__(self) -> int:
        return sum(map(len, self._candidates_by_class.values()))

    def add_descriptors(self, descriptors: Mapping[EntryKey, Descriptor]) -> None:
        """Add the descriptors of earlier answers, so that their near copies are not asked about."""
        self._descriptors |= descriptors

    def add_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Add each candidate that is not a near copy of one in the pool."""
        for candidate in candidates:
            class_candidates = self._candidates_by_class[candidate.entry.category_name]
            descriptors = [other.descriptor for other in class_candidates]
            if _compute_min_distances([candidate.descriptor], descriptors)[0] < NEAR_COPY_DISTANCE:
                continue
            class_candidates.append(candidate)
            self._descriptors[candidate.entry.key] = candidate.descriptor
            digest = compute_text_digest(repr((self._seed, self._model_id, candidate.entry.key)))
            rank = int(digest, 16) / 16**DIGEST_LENGTH
            if rank < self._random_fraction and candidate.score >= self._random_min_score:
                self._random_ranks[candidate] = rank

    def select_questions(
        self, entries: Sequence[FeedbackEntry], count: int, pending: Sequence[FeedbackEntry] = ()
    ) -> list[FeedbackEntry]:
        """Return up to `count` questions that follow the answers in `entries` and the `pending` questions."""
        asked = [*(entry for entry in entries if entry.answer is not None), *pending]
        asked_in_round = [entry for entry in asked if entry.model_id == self._model_id and entry.score is not None]
        asked_by_image: defaultdict[str, list[FeedbackEntry]] = defaultdict(list)
        for entry in asked:
            asked_by_image[entry.file_name].append(entry)
        queues = [
            self._create_class_queue(name, asked, asked_in_round, asked_by_image) for name in self._candidates_by_class
        ]
        open_candidates = (candidate for queue in queues for candidate in queue.list_open_candidates())
        random_sample = [candidate for candidate in open_candidates if candidate in self._random_ranks]
        random_sample.sort(key=self._random_ranks.__getitem__, reverse=True)
        queues_by_class = dict(zip(self._candidates_by_class, queues, strict=True))

        source_counts = Counter(entry.source for entry in asked_in_round)
        questions: list[FeedbackEntry] = []
        while len(questions) < count:
            best_queue = max(queues, key=_ClassQueue.get_max_priority, default=None)
            has_informative = best_queue is not None and best_queue.get_max_priority() > 0
            is_random_due = source_counts[Source.RANDOM] + 1 <= self._random_fraction * (source_counts.total() + 1)
            fields: dict[str, object]
            if random_sample and (is_random_due or not has_informative):
                candidate = random_sample.pop()
                fields = {"source": Source.RANDOM, "min_score": self._random_min_score}
            elif best_queue is not None and has_informative:
                candidate = best_queue.get_best_candidate()
                fields = {"source": Source.INFORMATIVE}
            else:
                break
            queues_by_class[candidate.entry.category_name].mark_asked(candidate)
            questions.append(candidate.entry.model_copy(update=fields))
            source_counts[questions[-1].source] += 1
        return questions

    def _create_class_queue(
        self,
        class_name: str,
        asked: Sequence[FeedbackEntry],
        asked_in_round: Sequence[FeedbackEntry],
        asked_by_image: Mapping[str, Sequence[FeedbackEntry]],
    ) -> _ClassQueue:
        """Rate the class's candidates by uncertainty, and by distance from the boxes in `asked`."""
        candidates = self._candidates_by_class[class_name]
        class_keys = [entry.key for entry in asked if entry.category_name == class_name]
        asked_descriptors = [self._descriptors[key] for key in class_keys if key in self._descriptors]
        distances = _compute_min_distances([candidate.descriptor for candidate in candidates], asked_descriptors)
        for index, candidate in enumerate(candidates):
            asked_boxes = [entry.xyxy for entry in asked_by_image.get(candidate.entry.file_name, ())]
            if asked_boxes and box_iou(as_boxes(candidate.entry.xyxy), as_boxes(asked_boxes)).max() >= SAME_OBJECT_IOU:
                distances[index] = 0

        class_entries = [entry for entry in asked_in_round if entry.category_name == class_name]
        logits = _compute_logits([candidate.score for candidate in candidates])
        boundary = _estimate_boundary(logits, self._threshold, class_entries)
        runner_up_logits = _compute_logits([candidate.runner_up_score for candidate in candidates])
        # An object that a second class claims is in doubt however high its score is.
        margins = np.minimum(np.abs(logits - boundary), (boundary - runner_up_logits).clip(min=0))
        uncertainties = 1 / np.cosh(margins / 2) ** 2
        uncertainties[[candidate in self._random_ranks for candidate in candidates]] = 0
        return _ClassQueue(candidates, uncertainties, distances, len(class_entries))


class _ClassQueue:
    """The priorities of one class's candidates, which fall as the class and similar candidates are asked about."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        uncertainties: NDArray[np.float64],
        distances: NDArray[np.float64],
        asked_count: int,
    ) -> None:
        self._candidates = candidates
        self._uncertainties = uncertainties
        self._distances = distances
        """To the nearest candidate that was asked about."""
        self._asked_count = asked_count

    def list_open_candidates(self) -> list[Candidate]:
        """Return the candidates about which neither a question nor a near copy of one was asked."""
        return [self._candidates[int(index)] for index in np.flatnonzero(self._distances >= NEAR_COPY_DISTANCE)]

    def get_max_priority(self) -> float:
        """Return the priority of the best candidate, which is 0 if no informative one is left."""
        return float(self._compute_priorities().max())

    def get_best_candidate(self) -> Candidate:
        """Return the candidate of the highest priority."""
        return self._candidates[int(self._compute_priorities().argmax())]

    def mark_asked(self, candidate: Candidate) -> None:
        """Lower the priorities after a question about `candidate`."""
        descriptors = [other.descriptor for other in self._candidates]
        self._distances = np.minimum(self._distances, _compute_min_distances(descriptors, [candidate.descriptor]))
        self._asked_count += 1

    def _compute_priorities(self) -> NDArray[np.float64]:
        """Return uncertainty times novelty for each candidate, discounted by the class's question count."""
        novelties = (self._distances / NOVELTY_DISTANCE).clip(max=1) * (self._distances >= NEAR_COPY_DISTANCE)
        return self._uncertainties * novelties / math.sqrt(1 + self._asked_count)


def _estimate_boundary(logits: NDArray[np.float64], threshold: float, entries: Sequence[FeedbackEntry]) -> float:
    """Return the logit at which a class's candidate is as likely right as wrong, as a MAP estimate from `entries`.

    The prior is the threshold, or the class's top scores if those are lower, so that a class that the model scores
    low is asked about too.
    """
    prior_mean = min(float(_compute_logits(threshold)), float(np.sort(logits)[-TOP_SCORE_COUNT:].mean()))
    boundaries = prior_mean + np.linspace(-6, 6, 121)
    answers = [entry for entry in entries if entry.answer in (Answer.YES, Answer.NO)]
    signs = np.array([1 if entry.answer is Answer.YES else -1 for entry in answers])
    margins = signs * (_compute_logits([entry.score or 0 for entry in answers]) - boundaries[:, None])
    losses = np.logaddexp(0, -margins).sum(axis=1) + ((boundaries - prior_mean) / BOUNDARY_PRIOR_DEVIATION) ** 2 / 2
    return float(boundaries[losses.argmin()])


def _compute_logits(scores: ArrayLike) -> NDArray[np.float64]:
    return compute_logits(scores, min_score=1e-6)


def _compute_min_distances(descriptors: Sequence[Descriptor], references: Sequence[Descriptor]) -> NDArray[np.float64]:
    """Return each descriptor's distance to the nearest of `references`, which is infinite if there is none."""
    from scipy.spatial.distance import cdist

    if not references:
        return np.full(len(descriptors), np.inf)
    return cdist(np.array(descriptors), np.array(references)).min(axis=1)
