"""Selects one mask per image among candidates, so that the images of a class show the same single object."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

CONFIDENT_PROMINENCE = 3
"""From this prominence, a candidate stands out and SAM needs no larger input size."""
MIN_OUTLIER_PROMINENCE = 2.5
"""An outlier at least this prominent is taken for an unusual view of the object, such as its back."""
MIN_SIMILARITY = 0.5
"""The cosine similarity from which two embeddings may be of one object."""
SIMILARITY_WEIGHT = 4
"""The weight of a candidate's similarity to the other images, relative to its prominence."""
CONSENSUS_ITERATIONS = 3
MIN_IMAGES_FOR_OUTLIERS = 3
OUTLIER_MARGIN = 0.12
"""How far an outlier's similarity lies below the median of its class."""
MAX_OUTLIER_SIMILARITY = 0.65
SIMILARITY_TOLERANCE = 0.05
"""Similarities that differ by less are taken as equal."""
PART_AREA_RANGE = (0.2, 0.8)
"""The fraction of a merged mask that one of its objects covers."""
MAX_SUSPECT_PART_AREA = 0.6
"""A larger part of a single object resembles the whole."""
MIN_CONTAINMENT = 0.9
"""The fraction of a part that lies inside the whole."""


@dataclass(frozen=True)
class Candidates:
    """The N candidate objects of one image."""

    masks: Tensor
    """N x H x W, boolean, at a low resolution."""
    prominence: Tensor
    """N scores, high for a central object that is segmented with confidence."""
    embeddings: Tensor
    """N unit vectors."""

    def __or__(self, other: Candidates) -> Candidates:
        """Concatenate two sets of candidates."""
        return Candidates(
            torch.cat([self.masks, other.masks]),
            torch.cat([self.prominence, other.prominence]),
            torch.cat([self.embeddings, other.embeddings]),
        )


def select_candidates(images: Sequence[Candidates]) -> list[int | None]:
    """Return the index of the object among each image's candidates, or None where none agrees with the class."""
    consensus = find_consensus(images)
    similarities = _compute_class_similarities(images, consensus)
    threshold = _compute_outlier_threshold(similarities, consensus)
    selected: list[int | None] = [None] * len(images)
    for image_index, index in consensus.items():
        candidates = images[image_index]
        if image_index not in similarities:
            selected[image_index] = index
        elif similarities[image_index][index] >= threshold:
            selected[image_index] = _split_merged_objects(candidates, index, similarities[image_index])
        else:
            selected[image_index] = _replace_outlier(candidates, index, similarities[image_index], threshold)
            other_embeddings = _stack_embeddings(images, consensus, excluded_index=image_index)
            if selected[image_index] is None and _is_unusual_view(candidates, index, other_embeddings):
                selected[image_index] = index

    suspects = [
        image_index
        for image_index, values in similarities.items()
        if selected[image_index] == consensus[image_index]
        and _may_merge_objects(images[image_index], consensus[image_index], values)
    ]
    # In many images of a class, a part that resembles the whole is a property of the object, such as a uniform surface.
    if len(suspects) <= len(images) // 3:
        for image_index in suspects:
            selected[image_index] = None
    return selected


def find_consensus(images: Sequence[Candidates]) -> dict[int, int]:
    """Map the index of each image with candidates to the candidate that is most prominent and most like the others'."""
    scores = [candidates.prominence for candidates in images]
    for _ in range(CONSENSUS_ITERATIONS):
        weights = [(4 * score).softmax(dim=0) for score in scores]
        means = torch.stack([weight @ image.embeddings for weight, image in zip(weights, images, strict=True)])
        other_means = (means.sum(dim=0) - means) / max(1, len(images) - 1)
        scores = [
            candidates.prominence + SIMILARITY_WEIGHT * candidates.embeddings @ other_mean
            for candidates, other_mean in zip(images, other_means, strict=True)
        ]
    return {image_index: int(score.argmax()) for image_index, score in enumerate(scores) if len(score)}


def find_images_to_retry(images: Sequence[Candidates]) -> dict[int, Tensor]:
    """Map the index of each image whose best candidate is unlike the class to the embedding to search it for."""
    consensus = find_consensus(images)
    if not consensus:
        return {}
    prominence = torch.stack([images[image_index].prominence[index] for image_index, index in consensus.items()])
    embeddings = _stack_embeddings(images, consensus)
    class_embedding = functional.normalize((2 * prominence).softmax(dim=0) @ embeddings, dim=0)
    is_plausible = (prominence >= CONFIDENT_PROMINENCE) | (embeddings @ class_embedding >= MIN_SIMILARITY)
    accepted = {image_index for image_index, flag in zip(consensus, is_plausible, strict=True) if flag}

    similarities = _compute_class_similarities(images, consensus)
    threshold = _compute_outlier_threshold(similarities, consensus)
    queries = {image_index: class_embedding for image_index in range(len(images)) if image_index not in accepted}
    for image_index, values in similarities.items():
        if image_index in accepted and values[consensus[image_index]] < threshold:
            queries[image_index] = _compute_mean_embedding(images, consensus, excluded_index=image_index)
    return queries


def _stack_embeddings(images: Sequence[Candidates], consensus: dict[int, int], excluded_index: int = -1) -> Tensor:
    """Stack the embeddings of the consensus candidates of all images but `excluded_index`."""
    included = [image_index for image_index in consensus if image_index != excluded_index]
    return torch.stack([images[image_index].embeddings[consensus[image_index]] for image_index in included])


def _compute_mean_embedding(images: Sequence[Candidates], consensus: dict[int, int], excluded_index: int) -> Tensor:
    """Return the unit mean of the consensus candidates of all images but `excluded_index`."""
    return functional.normalize(_stack_embeddings(images, consensus, excluded_index).sum(dim=0), dim=0)


def _compute_class_similarities(images: Sequence[Candidates], consensus: dict[int, int]) -> dict[int, Tensor]:
    """Map each image's index to its candidates' similarities to the other images. Empty if there are too few."""
    if len(consensus) < MIN_IMAGES_FOR_OUTLIERS:
        return {}
    return {
        image_index: images[image_index].embeddings @ _compute_mean_embedding(images, consensus, image_index)
        for image_index in consensus
    }


def _compute_outlier_threshold(similarities: dict[int, Tensor], consensus: dict[int, int]) -> float:
    """Return the similarity to the class below which a candidate is an outlier."""
    if not similarities:
        return -1
    median = torch.stack([values[consensus[image_index]] for image_index, values in similarities.items()]).median()
    return min(MAX_OUTLIER_SIMILARITY, float(median) - OUTLIER_MARGIN)


def _replace_outlier(candidates: Candidates, index: int, similarities: Tensor, threshold: float) -> int | None:
    """Return the best candidate that agrees with the class and is not a part of the outlier `index`, or None."""
    agrees = (similarities >= threshold) & (similarities >= similarities[index] + SIMILARITY_TOLERANCE)
    is_part = _compute_containment(candidates.masks)[:, index] > MIN_CONTAINMENT
    # A part that agrees far better than the whole is the object, merged with something else.
    is_eligible = agrees & (~is_part | (similarities >= similarities[index] + OUTLIER_MARGIN))
    return _select_best(candidates, similarities, is_eligible)


def _is_unusual_view(candidates: Candidates, index: int, other_embeddings: Tensor) -> bool:
    """Return whether the outlier `index` is prominent and resembles the object of at least one other image."""
    max_similarity = (other_embeddings @ candidates.embeddings[index]).max()
    return bool(candidates.prominence[index] >= MIN_OUTLIER_PROMINENCE and max_similarity >= MIN_SIMILARITY)


def _split_merged_objects(candidates: Candidates, index: int, similarities: Tensor) -> int:
    """Return one object of the candidate `index` if it merges two, and otherwise `index`.

    It merges two if it contains two disjoint candidates, of which one is as similar to the class as the whole.
    """
    containment = _compute_containment(candidates.masks)
    min_fraction, max_fraction = PART_AREA_RANGE
    is_part = (
        (containment[:, index] > MIN_CONTAINMENT)
        & (containment[index] >= min_fraction)
        & (containment[index] <= max_fraction)
    )
    are_disjoint = torch.maximum(containment, containment.mT) < 0.1
    cover_whole = containment[index, :, None] + containment[index] > max_fraction
    has_complement = (are_disjoint & cover_whole & is_part).any(dim=1)
    part_index = _select_best(
        candidates, similarities, is_part & has_complement & (similarities >= similarities[index])
    )
    return index if part_index is None else part_index


def _may_merge_objects(candidates: Candidates, index: int, similarities: Tensor) -> bool:
    """Return whether the candidate `index` is not confident and has a part as similar to the class as itself."""
    containment = _compute_containment(candidates.masks)
    area_fractions = containment[index]
    is_part = containment[:, index] > MIN_CONTAINMENT
    is_part &= (area_fractions >= PART_AREA_RANGE[0]) & (area_fractions <= MAX_SUSPECT_PART_AREA)
    is_equally_similar = similarities > similarities[index] - SIMILARITY_TOLERANCE
    return bool(candidates.prominence[index] < CONFIDENT_PROMINENCE and (is_part & is_equally_similar).any())


def _select_best(candidates: Candidates, similarities: Tensor, is_eligible: Tensor) -> int | None:
    """Return the index of the eligible candidate with the highest combined score, or None."""
    scores = candidates.prominence + SIMILARITY_WEIGHT * similarities
    return int(scores.masked_fill(~is_eligible, -torch.inf).argmax()) if is_eligible.any() else None


def _compute_containment(masks: Tensor) -> Tensor:
    """Return the N x N matrix whose entry (i, j) is the fraction of mask i that lies inside mask j."""
    flattened = masks.flatten(1).float()
    intersections = flattened @ flattened.mT
    return intersections / intersections.diag()[:, None].clamp(min=1)
