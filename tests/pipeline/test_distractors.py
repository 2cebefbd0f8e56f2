import json

import numpy as np
import pytest
from PIL import Image

from helpers import create_rectangle_mask, format_set_arguments, write_file

OBJECT_COLOUR, DISTRACTOR_COLOUR = (30, 30, 220), (220, 30, 30)
SCENE_COUNT = 6


def create_rgba_cutout(colour):
    return np.dstack([np.full((80, 100, 3), colour), 255 * create_rectangle_mask()]).astype(np.uint8)


def find_colour(image, colour):
    return np.abs(image.astype(int) - colour).max(axis=2) < 40


@pytest.fixture
def generate_scenes(balgap, tmp_path):
    """A function that pastes one object and two distractors per scene, and returns each image with its COCO boxes."""
    write_file(tmp_path / "seeds" / "tile" / "0.png", create_rgba_cutout(OBJECT_COLOUR))
    write_file(tmp_path / "distractors" / "0.png", create_rgba_cutout(DISTRACTOR_COLOUR))
    write_file(tmp_path / "backgrounds" / "0.png", np.full((200, 200, 3), 128, np.uint8))
    options = ["objects=[1,1]", "distractors=[2,2]", "size=[0.2,0.3]", 'blends=["none"]']
    options += ["overlap=0", "occv2=0", "stacks=0", "lookalikes=0"]

    def generate(*arguments):
        balgap(
            *("generate", "--seeds", tmp_path / "seeds", "--backgrounds", tmp_path / "backgrounds", *arguments),
            *("--preset", "smoke", "--fg", "none", "--images", SCENE_COUNT, "--out", tmp_path / "scenes"),
            *format_set_arguments(*(f"paste.cutpaste.{option}" for option in options)),
        )
        dataset = json.loads((tmp_path / "scenes" / "annotations.json").read_bytes())
        assert [category["name"] for category in dataset["categories"]] == ["tile"]
        assert len(dataset["images"]) == SCENE_COUNT
        scenes = []
        for entry in dataset["images"]:
            boxes = [row["bbox"] for row in dataset["annotations"] if row["image_id"] == entry["id"]]
            scenes.append((np.array(Image.open(tmp_path / "scenes" / entry["file_name"])), boxes))
        return scenes

    return generate


def test_distractors_are_pasted_without_labels(generate_scenes, tmp_path):
    for image, boxes in generate_scenes("--distractors", tmp_path / "distractors"):
        assert find_colour(image, DISTRACTOR_COLOUR).sum() > 300
        ((left, top, width, height),) = np.int64(boxes)
        crop = image[top : top + height, left : left + width]
        assert find_colour(crop, OBJECT_COLOUR).mean() > 0.3
        assert not find_colour(crop, DISTRACTOR_COLOUR).any()


def test_scenes_lack_distractor_colour_without_the_flag(generate_scenes):
    for image, _ in generate_scenes():
        assert find_colour(image, OBJECT_COLOUR).any()
        assert not find_colour(image, DISTRACTOR_COLOUR).any()
