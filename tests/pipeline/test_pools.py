"""Class sampling in the paster's pools."""

from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from balgap.pipeline.pools import sample_balanced_class
from helpers import create_stage_context


def sample_classes(class_count, scene_index, draw_count, random_seed=0):
    rng = create_stage_context(Path(), random_seed).rng(scene_index)
    return [sample_balanced_class(class_count, rng) for _ in range(draw_count)]


@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 4), st.integers(0, 2**32 - 1))
def test_each_class_is_sampled_equally_often(class_count, block_count, draw_count, random_seed):
    counts = Counter()
    for scene_index in range(class_count * block_count):
        counts.update(sample_classes(class_count, scene_index, draw_count, random_seed))
    assert counts == dict.fromkeys(range(class_count), block_count * draw_count)


def test_classes_of_a_scene_do_not_depend_on_earlier_scenes():
    in_sequence = [sample_classes(10, scene_index, 5) for scene_index in range(8)]
    assert sample_classes(10, 7, 5) == in_sequence[7]


def test_every_pair_of_classes_occurs_in_some_scene():
    assert len({tuple(sample_classes(4, scene_index, 2)) for scene_index in range(200)}) == 16
