import unicodedata

import cv2
import numpy as np
import pytest
from PIL import Image

from balgap import BalgapError, read_image
from helpers import (
    compute_cutouts,
    create_noise_image,
    create_rectangle_mask,
    create_smoke_plan,
    execute_stage,
    write_file,
)

WHITE = np.uint8(255)
MASK_AT_BORDER = create_rectangle_mask(0, 10, 70, 60)
DISC_AREA = np.pi * 25**2


def draw_disc(random_seed):
    y, x = np.mgrid[:80, :100]
    is_disc = np.hypot(x - 50, y - 40) < 25
    return np.where(is_disc[..., None], np.uint8([200, 20, 20]), create_noise_image(random_seed) // 8 + 100)


def draw_cutout(random_seed=0, mask=None):
    return np.dstack([create_noise_image(random_seed), (create_rectangle_mask() if mask is None else mask) * WHITE])


def get_file_names(seeds_directory, **flags):
    """Return the mask's file name, or None, by the file name of each seed image."""
    seed_images = create_smoke_plan(seeds=seeds_directory, **flags).task.seeds
    return {image.image_file.path.name: image.mask and image.mask.path.name for image in seed_images}


@pytest.mark.parametrize("mask", [create_rectangle_mask(), MASK_AT_BORDER], ids=["inside", "at the border"])
@pytest.mark.parametrize(
    ("name", "paint"),
    [
        ("masks/a.png", lambda mask: mask * WHITE),
        ("masks/a.png", lambda mask: ~mask * WHITE),
        ("masks/a.png", lambda mask: mask.astype(np.uint8)),
        ("masks/a.png", lambda mask: draw_cutout(mask=mask)),
        (
            "masks/a.png",
            lambda mask: np.where(create_rectangle_mask(right=45, left=0), mask, 2 * mask).astype(np.uint16),
        ),
        ("masks/a.jpg", lambda mask: mask * WHITE),
        ("masks/A.png", lambda mask: mask * WHITE),
        ("masks/a_mask.pbm", lambda mask: ~mask),
        ("labels/a.png", lambda mask: mask * WHITE),
        ("a_mask.png", lambda mask: mask * WHITE),
        ("mask_a.png", lambda mask: mask * WHITE),
        ("a.png", lambda mask: mask * WHITE),
        ("a.png", lambda mask: mask.astype(np.uint8)),
        ("a.png", lambda mask: draw_cutout(mask=mask)),
        ("a.jpg", lambda mask: ~mask * WHITE),
    ],
)
def test_every_mask_convention_gives_the_same_cutout(tmp_path, mask, name, paint):
    image_path = write_file(tmp_path / "tin" / "a.bmp", create_noise_image())
    write_file(tmp_path / "tin" / name, paint(mask))
    (cutout,) = compute_cutouts(tmp_path)
    assert cutout.mask.all()
    assert np.array_equal(cutout.image.reshape(-1, 3), read_image(image_path)[mask])


@pytest.mark.parametrize("colour", [(200, 20, 20), (0, 0, 0), (30, 30, 30)])
@pytest.mark.parametrize("name", ["a.jpg", "a.bmp"])
def test_plain_object_on_white_is_not_taken_for_a_mask(tmp_path, name, colour):
    write_file(tmp_path / "tin" / name, np.where(create_rectangle_mask()[..., None], np.uint8(colour), WHITE))
    write_file(tmp_path / "tin" / "a.png", create_rectangle_mask() * WHITE)
    assert get_file_names(tmp_path) == {name: "a.png"}


def test_mask_or_depth_affix_without_a_matching_image_is_a_seed_image(tmp_path):
    names = ["blue_mask.png", "depth_gauge.png", "front.png"]
    for index, name in enumerate(names):
        write_file(tmp_path / "respirator" / name, draw_cutout(index))
    assert get_file_names(tmp_path) == dict.fromkeys(names)


def test_two_masks_of_one_image_are_an_error(tmp_path):
    write_file(tmp_path / "tin" / "a.jpg", create_noise_image())
    write_file(tmp_path / "tin" / "a_mask.png", create_rectangle_mask() * WHITE)
    write_file(tmp_path / "tin" / "masks" / "a.png", MASK_AT_BORDER * WHITE)
    with pytest.raises(BalgapError, match=r"a\.jpg has two masks"):
        create_smoke_plan(seeds=tmp_path)


def test_equal_stems_in_subdirectories_keep_their_own_masks(tmp_path):
    for index, side in enumerate(("back", "front")):
        write_file(tmp_path / "tin" / side / "a.jpg", create_noise_image(index))
        write_file(tmp_path / "tin" / side / "masks" / "a.png", create_rectangle_mask(right=60 + index) * WHITE)
    assert [cutout.mask.shape for cutout in compute_cutouts(tmp_path)] == [(50, 40), (50, 41)]


def test_alpha_is_the_mask_of_a_black_object(tmp_path):
    write_file(
        tmp_path / "tin" / "a.png", np.dstack([np.zeros((80, 100, 3), np.uint8), create_rectangle_mask() * WHITE])
    )
    assert compute_cutouts(tmp_path)[0].mask.shape == (50, 50)


def test_provided_masks_are_used_and_missing_masks_are_predicted(tmp_path):
    write_file(tmp_path / "tin" / "a.png", draw_disc(0))
    write_file(tmp_path / "tin" / "masks" / "a.png", create_rectangle_mask(5, 5, 15, 25) * WHITE)
    write_file(tmp_path / "tin" / "b.png", np.dstack([draw_disc(1), np.full((80, 100), WHITE)]))
    provided, predicted = compute_cutouts(tmp_path)
    assert provided.mask.shape == (20, 10)
    assert predicted.mask.sum() == pytest.approx(DISC_AREA, rel=0.06)
    assert compute_cutouts(tmp_path, mask="grabcut")[0].mask.sum() == pytest.approx(DISC_AREA, rel=0.06)


def test_empty_predicted_mask_is_named_and_not_trained_on(tmp_path):
    write_file(tmp_path / "tin" / "disc.png", draw_disc(0))
    write_file(tmp_path / "tin" / "blank.png", np.full((80, 100, 3), 90, np.uint8))
    stage_result = execute_stage(create_smoke_plan(seeds=tmp_path).cutouts)
    assert len(compute_cutouts(tmp_path)) == 1
    assert "tin/blank.png is not trained on" in stage_result.record.notes[0]


@pytest.mark.parametrize(
    "mask", [np.zeros((80, 100), np.uint8), create_rectangle_mask(width=90) * WHITE], ids=["empty", "size"]
)
def test_invalid_mask_is_an_error_that_names_both_files(tmp_path, mask):
    write_file(tmp_path / "tin" / "a.jpg", create_noise_image())
    write_file(tmp_path / "tin" / "masks" / "a.png", mask)
    with pytest.raises(BalgapError, match=r"a\.png.*a\.jpg"):
        compute_cutouts(tmp_path)


def test_hole_stays_open_except_in_the_paper_preset(tmp_path):
    write_file(
        tmp_path / "ring" / "a.png", draw_cutout(mask=create_rectangle_mask() & ~create_rectangle_mask(35, 25, 55, 45))
    )
    assert compute_cutouts(tmp_path)[0].mask.sum() == 50**2 - 20**2
    assert compute_cutouts(tmp_path, preset="paper")[0].mask.all()


def test_48_megapixel_seed_image_is_downscaled(tmp_path):
    (tmp_path / "tin").mkdir()
    Image.fromarray(draw_disc(0)).resize((8000, 6000), Image.Resampling.NEAREST).save(tmp_path / "tin" / "a.jpg")
    assert max(compute_cutouts(tmp_path)[0].mask.shape) == 140


@pytest.mark.parametrize("predictor", [None, "grabcut", "sam2"])
def test_seed_image_of_one_pixel_is_an_error(balgap, tmp_path, predictor):
    write_file(tmp_path / "seeds" / "tin" / "a.png", create_noise_image(width=1, height=1))
    arguments = ["--seeds", tmp_path / "seeds", "--preset", "smoke", "--images", 4, "--out", tmp_path / "scenes"]
    if predictor:
        arguments += ["--mask", predictor]
    else:
        write_file(tmp_path / "seeds" / "tin" / "masks" / "a.png", np.full((1, 1), WHITE))
    assert "a.png is 1x1" in balgap.error("generate", *arguments)


def test_class_without_images_is_an_error(tmp_path):
    write_file(tmp_path / "tin" / "a.png", draw_disc(0))
    write_file(tmp_path / "carton" / "notes.txt", "later")
    with pytest.raises(BalgapError, match="carton has no images"):
        create_smoke_plan(seeds=tmp_path)


def test_split_directories_are_merged_without_the_test_split(tmp_path):
    for index, name in enumerate(["train/tin/0", "train/carton/0", "valid/tin/0", "test/tin/1"]):
        write_file(tmp_path / f"{name}.png", draw_cutout(index))
    task = create_smoke_plan(seeds=tmp_path).task
    assert task.classes == ("carton", "tin")
    assert [seed_image.label for seed_image in task.seeds] == [0, 1, 1]
    assert "test/tin/1.png" in task.notes[0]


def test_class_may_be_called_train_or_masks(tmp_path):
    for index, name in enumerate(["train/a", "masks/a", "tin/a"]):
        write_file(tmp_path / f"{name}.png", draw_cutout(index))
    assert create_smoke_plan(seeds=tmp_path).task.classes == ("masks", "tin", "train")


def test_mask_directory_among_the_classes_is_an_error_unless_it_is_the_masks_role(tmp_path):
    write_file(tmp_path / "tin" / "a.jpg", create_noise_image())
    write_file(tmp_path / "masks" / "tin" / "a.png", create_rectangle_mask() * WHITE)
    with pytest.raises(BalgapError, match="--masks"):
        create_smoke_plan(seeds=tmp_path)
    assert get_file_names(tmp_path, masks=tmp_path / "masks") == {"a.jpg": "a.png"}


def test_edited_mask_replaces_the_predicted_mask(balgap, tmp_path):
    write_file(tmp_path / "seeds" / "tin é" / "a.png", draw_disc(0))
    balgap("masks", "--seeds", tmp_path / "seeds", "--mask", "grabcut", "--out", tmp_path / "masks")
    mask_path = tmp_path / "masks" / "tin é" / "a.png"
    assert read_image(mask_path)[[40, 0], [50, 0], 0].tolist() == [255, 0]
    write_file(mask_path, create_rectangle_mask(30, 30, 60, 50) * WHITE)
    assert compute_cutouts(tmp_path / "seeds", masks=tmp_path / "masks")[0].mask.shape == (20, 30)
    assert "edited" in balgap.error("masks", "--seeds", tmp_path / "seeds", "--out", tmp_path / "masks")


def test_mask_that_covers_the_corners_keeps_its_polarity_as_a_correction(balgap, tmp_path):
    frame = ~create_rectangle_mask()
    write_file(tmp_path / "seeds" / "frame" / "a.png", draw_cutout(mask=frame))
    balgap("masks", "--seeds", tmp_path / "seeds", "--out", tmp_path / "masks")
    assert np.array_equal(compute_cutouts(tmp_path / "seeds", masks=tmp_path / "masks")[0].mask, frame)


@pytest.mark.parametrize("predictor", [None, "grabcut"])
@pytest.mark.parametrize("name", ["Café/É.png", unicodedata.normalize("NFD", "café/é_mask.png"), "é.png"])
def test_correction_applies_across_case_unicode_form_and_predictor(tmp_path, name, predictor):
    write_file(tmp_path / "seeds" / "café" / "é.png", draw_disc(0))
    write_file(tmp_path / "masks" / name, create_rectangle_mask(30, 30, 60, 50) * WHITE)
    assert compute_cutouts(tmp_path / "seeds", masks=tmp_path / "masks", mask=predictor)[0].mask.shape == (20, 30)


@pytest.mark.parametrize("name", ["tin/b.png", "can/a.png"])
def test_correction_that_matches_no_image_is_an_error(tmp_path, name):
    write_file(tmp_path / "seeds" / "tin" / "a.png", draw_cutout())
    mask_path = write_file(tmp_path / "masks" / name, create_rectangle_mask() * WHITE)
    with pytest.raises(BalgapError, match="match no seed image") as error:
        create_smoke_plan(seeds=tmp_path / "seeds", masks=tmp_path / "masks")
    assert str(mask_path) in str(error.value)


def write_video(path):
    """Write four views of 10 frames each. Only the frames whose index ends in 4 or 5 are sharp."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (100, 80))
    for index in range(40):
        left = 20 * (index // 10)
        frame = np.where(
            create_rectangle_mask(left, 20, left + 30, 60)[..., None], create_noise_image() // 2, np.uint8(220)
        )
        writer.write(frame if index % 10 in (4, 5) else cv2.GaussianBlur(frame, (0, 0), 2))
    writer.release()


def test_video_gives_one_sharp_frame_of_each_view(tmp_path):
    write_video(tmp_path / "tin" / "clip.avi")
    task = create_smoke_plan(seeds=tmp_path).task
    frame_indices = [int(seed_image.image_file.path.stem.removeprefix("clip_")) for seed_image in task.seeds]
    assert [index // 10 for index in frame_indices] == [0, 1, 2, 3]
    assert {index % 10 for index in frame_indices} <= {4, 5}
    assert not task.notes


def test_video_of_a_live_photo_is_named_and_not_used(tmp_path):
    write_video(tmp_path / "tin" / "a.avi")
    write_file(tmp_path / "tin" / "a.png", draw_cutout())
    task = create_smoke_plan(seeds=tmp_path).task
    assert len(task.seeds) == 1
    assert "tin/a.avi" in task.notes[0]


def test_unreadable_video_is_an_error(tmp_path):
    write_file(tmp_path / "tin" / "a.png", draw_cutout())
    write_file(tmp_path / "tin" / "clip.mp4", b"")
    with pytest.raises(BalgapError, match=r"clip\.mp4"):
        create_smoke_plan(seeds=tmp_path)
