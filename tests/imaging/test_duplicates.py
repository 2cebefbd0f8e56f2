import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from balgap.datasets.synthetic.clutter import generate_clutter_image
from balgap.imaging.duplicates import DuplicateIndex
from helpers import create_noise_image, write_file


@settings(max_examples=15)
@given(
    random_seed=st.integers(0, 1000),
    size=st.integers(100, 300),
    quality=st.integers(50, 95),
    transposition=st.sampled_from(Image.Transpose),
    mode=st.sampled_from(["RGB", "L"]),
)
def test_copy_is_matched_with_its_original(tmp_path_factory, random_seed, size, quality, transposition, mode):
    directory = tmp_path_factory.mktemp("images")
    rng = np.random.default_rng(random_seed)
    unrelated, original = (generate_clutter_image(200, rng)[:150] for _ in range(2))
    paths = [write_file(directory / "unrelated.png", unrelated), write_file(directory / "original.png", original)]
    copy = Image.fromarray(original).resize((size, size * 3 // 4)).transpose(transposition).convert(mode)
    copy.save(directory / "copy.jpg", quality=quality)
    index = DuplicateIndex([(path, b"") for path in paths])
    assert list(index.find_originals([(directory / "copy.jpg", b"")])) == [paths[1]]


def test_images_without_structure_are_not_matched(tmp_path):
    references = [np.full((80, 100, 3), 250, np.uint8), create_noise_image(0, 640, 480)]
    queries = [np.full((80, 100, 3), 255, np.uint8), create_noise_image(1, 640, 480)]
    images = [(write_file(tmp_path / f"{index}.bmp", pixels), b"") for index, pixels in enumerate(references + queries)]
    assert list(DuplicateIndex(images[:2]).find_originals(images[2:])) == [None, None]
