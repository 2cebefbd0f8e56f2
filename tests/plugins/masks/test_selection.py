import math

import torch

from balgap_plugins.masks.selection import Candidates, find_images_to_retry, select_candidates

WHOLE, LEFT_HALF, RIGHT_HALF, ELSEWHERE = (0, 10), (0, 5), (5, 10), (12, 16)


def create_candidates(*rows):
    """Each row is (range of mask columns, prominence, cosine similarity to the class's embedding)."""
    masks = torch.zeros(len(rows), 16, 16, dtype=torch.bool)
    for mask, ((start, stop), _, _) in zip(masks, rows, strict=True):
        mask[:, start:stop] = True
    prominence = torch.tensor([float(row[1]) for row in rows])
    embeddings = torch.tensor([[cosine, math.sqrt(1 - cosine**2)] for _, _, cosine in rows]).reshape(-1, 2)
    return Candidates(masks, prominence, embeddings)


def create_class(*rows):
    """Return one image with the candidates `rows`, followed by five that clearly show the object."""
    return [create_candidates(*rows), *[create_candidates((WHOLE, 4, 1))] * 5]


def test_consistent_class_needs_no_retry():
    images = create_class((WHOLE, 2, 0.8))
    assert find_images_to_retry(images) == {}
    assert select_candidates(images) == [0] * 6


def test_prominent_outlier_is_retried_with_the_class_embedding():
    queries = find_images_to_retry(create_class((WHOLE, 4, 0.3)))
    assert list(queries) == [0]
    torch.testing.assert_close(queries[0], torch.tensor([1.0, 0.0]))


def test_outlier_is_replaced_by_a_less_prominent_candidate_that_agrees():
    assert select_candidates(create_class((WHOLE, 4, 0.5), (ELSEWHERE, 1, 0.8)))[0] == 1


def test_outlier_without_an_alternative_is_left_out():
    assert select_candidates(create_class((WHOLE, 4, 0.3), (ELSEWHERE, 1, 0.4))) == [None, 0, 0, 0, 0, 0]


def test_prominent_unusual_view_is_kept():
    assert select_candidates(create_class((WHOLE, 4, 0.55)))[0] == 0


def test_two_merged_objects_are_split():
    assert select_candidates(create_class((WHOLE, 3, 0.8), (LEFT_HALF, 2, 0.7), (RIGHT_HALF, 2, 0.85)))[0] == 2


def test_object_is_not_split_into_less_similar_parts():
    assert select_candidates(create_class((WHOLE, 2.8, 0.8), (LEFT_HALF, 2, 0.6), (RIGHT_HALF, 2, 0.7)))[0] == 0


def test_suspected_merge_that_cannot_be_split_is_left_out():
    assert select_candidates(create_class((WHOLE, 2.8, 0.8), (LEFT_HALF, 2, 0.8)))[0] is None


def test_uniform_object_is_kept_although_its_parts_resemble_it():
    assert select_candidates([create_candidates((WHOLE, 2.8, 1), (LEFT_HALF, 2, 1))] * 6) == [0] * 6


def test_two_dissimilar_images_are_both_kept():
    assert select_candidates([create_candidates((WHOLE, 4, 1)), create_candidates((WHOLE, 4, 0))]) == [0, 0]


def test_image_without_candidates_is_retried_and_left_out():
    images = create_class()
    assert list(find_images_to_retry(images)) == [0]
    assert select_candidates(images)[0] is None
