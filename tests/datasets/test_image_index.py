import os
import time
import unicodedata
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from balgap import BalgapError, ImageIndex

ROOT = Path("export")


def create_index(*names):
    return ImageIndex(ROOT / name for name in names)


@pytest.mark.parametrize(
    ("listed_name", "images"),
    [
        ("a.jpg", ["images/a.JPEG", "masks/a.jpg"]),
        ("a.jpg", ["a.jpg", "a.png", "A.jpg", "backup/a.jpg"]),
        ("C:\\data\\day2\\a.jpg", ["images/day2/a.jpg", "images/day1/a.jpg"]),
        ("../../upload/1/a.jpg", ["pictures/a.jpg"]),
        ("day1/a.jpg", ["a.jpg"]),
        ("a%20b.jpg", ["a%20b.jpg"]),
        ("a b.jpg", ["a%20b.jpg"]),
        ("caf%E9.jpg", [os.fsdecode(b"caf\xe9.jpg")]),
        ("v1.2", ["v1.2.png", "v1.png"]),
    ],
)
def test_listed_name_matches_the_first_image(listed_name, images):
    assert create_index(*images).find_by_name(listed_name, ROOT / "labels.json") == ROOT / images[0]


@given(st.text("aZéñ한 (),", min_size=1, max_size=8), st.sampled_from(["NFC", "NFD"]), st.booleans())
def test_match_is_invariant_to_unicode_form_and_percent_encoding(stem, form, is_quoted):
    file_name = unicodedata.normalize("NFD", f"{stem}.jpg")
    listed_name = unicodedata.normalize(form, file_name)
    listed_name = quote(listed_name) if is_quoted else listed_name
    assert create_index(file_name, "other.jpg").find_by_name(listed_name, ROOT / "labels.json") == ROOT / file_name


@pytest.mark.parametrize(
    ("label_file", "listed_name", "images"),
    [
        ("labels.json", "a.jpg", ["a.png"]),
        ("labels.json", "day2/a.jpg", ["day1/a.jpg"]),
        ("labels.json", "/data/day2/a.jpg", ["day1/a.jpg", "day2/b.jpg"]),
        ("labels.json", "day2/rgb/a.jpg", ["day1/rgb/a.jpg", "day2/rgb/b.jpg"]),
        ("labels.json", "a.png", ["rgb/b.png", "depth/a.png"]),
        ("day2/labels.json", "a.jpg", ["day1/a.jpg", "day2/b.jpg"]),
    ],
)
def test_missing_image_is_not_replaced_by_a_similar_name(label_file, listed_name, images):
    with pytest.raises(BalgapError, match="no such image"):
        create_index(*images).find_by_name(listed_name, ROOT / label_file)


def test_ambiguous_name_lists_the_candidates():
    with pytest.raises(BalgapError, match=r"could be .*x.a\.jpg or .*y.a\.jpg"):
        create_index("x/a.jpg", "y/a.jpg").find_by_name("a.jpg", ROOT / "labels.json")


@pytest.mark.parametrize(
    ("label_file", "images"),
    [
        ("labels/day2/a.txt", ["images/day2/a.jpg", "images/day1/a.jpg"]),
        ("day2/xml/a.xml", ["day2/rgb/a.jpg", "day1/rgb/a.jpg"]),
        ("xml/day2/a.xml", ["rgb/day2/a.jpg", "rgb/day1/a.jpg"]),
        ("Annotations/a.xml", ["JPEGImages/a.jpg", "SegmentationClass/a.png"]),
    ],
)
def test_label_file_matches_the_first_image(label_file, images):
    assert create_index(*images).find_by_label_file(ROOT / label_file) == ROOT / images[0]


@pytest.mark.parametrize(
    ("label_file", "images"),
    [
        ("labels/day2/a.txt", ["images/day1/a.jpg"]),
        ("day2/labels/a.txt", ["day1/images/a.jpg", "day2/images/b.jpg"]),
        ("day2/labels/a.txt", ["day1/images/a.jpg"]),
        ("day2/a.txt", ["day1/a.jpg", "day3/b.jpg"]),
        ("labels/a.txt", ["images/b.jpg", "runs/a.jpg"]),
    ],
)
def test_label_file_does_not_match_an_image_of_another_directory(label_file, images):
    with pytest.raises(BalgapError, match="no such image"):
        create_index(*images).find_by_label_file(ROOT / label_file)


def test_matching_takes_linear_time_for_equal_frame_names():
    scenes = [f"scene{index}" for index in range(2000)]
    start = time.process_time()
    index = create_index(*(f"{scene}/rgb/frame.jpg" for scene in scenes))
    matches = [index.find_by_label_file(ROOT / scene / "xml/frame.xml").parts[1] for scene in scenes]
    assert matches == scenes
    assert time.process_time() - start < 3
