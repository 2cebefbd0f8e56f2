import pytest

from balgap import BalgapError
from helpers import write_file
from label_fixtures import CUP_YOLO_ROW, create_coco, create_voc, read_dataset, write_images


def write_split(root, layout, split):
    """Write the image `<split>0.jpg` with its labels, and return the path that selects the split."""
    stem = f"{split}0"
    match layout:
        case "ultralytics":
            write_images(root, f"images/{split}/{stem}.jpg")
            write_file(root / f"labels/{split}/{stem}.txt", CUP_YOLO_ROW)
            write_file(root / "data.yaml", "names: [cup]")
            return root / "images" / split
        case "roboflow-yolo":
            write_images(root, f"{split}/images/{stem}.jpg")
            write_file(root / f"{split}/labels/{stem}.txt", CUP_YOLO_ROW)
            write_file(root / "data.yaml", "names: [cup]")
            return root / split
        case "roboflow-coco":
            write_images(root, f"{split}/{stem}.jpg")
            write_file(root / split / "_annotations.coco.json", create_coco(f"{stem}.jpg"))
            return root / split
        case "coco":
            write_images(root, f"{split}2017/{stem}.jpg")
            write_file(root / f"annotations/instances_{split}2017.json", create_coco(f"{stem}.jpg"))
            return root / f"{split}2017"
        case "coco-shared-images":
            write_images(root, f"images/{stem}.jpg")
            return write_file(root / f"annotations/{split}.json", create_coco(f"{stem}.jpg"))
        case "voc":
            write_images(root, f"JPEGImages/{stem}.jpg")
            write_file(root / f"Annotations/{stem}.xml", create_voc())
            return write_file(root / f"ImageSets/Main/{split}.txt", f"{stem}\r\n")
        case "cvat":
            write_images(root, f"images/{split}/a.jpg")
            box = '<box label="cup" xtl="10" ytl="20" xbr="50" ybr="60"/>'
            images = "".join(f'<image name="a.jpg" subset="{name}">{box}</image>' for name in ("train", "val"))
            write_file(root / "annotations.xml", f"<annotations>{images}</annotations>")
            return root / "images" / split


@pytest.fixture(params=["ultralytics", "roboflow-yolo", "roboflow-coco", "coco", "coco-shared-images", "voc", "cvat"])
def split_paths(request, tmp_path):
    return {split: write_split(tmp_path, request.param, split) for split in ("train", "val")}


def test_path_of_a_split_reads_only_that_split(split_paths, tmp_path):
    (image,) = read_dataset(split_paths["val"]).photos
    assert "val" in image.path.relative_to(tmp_path).as_posix()
    assert image.boxes[0].xyxy == pytest.approx((10, 20, 50, 60))


def test_root_is_an_error_that_lists_the_splits(split_paths, tmp_path):
    with pytest.raises(BalgapError, match="several splits") as error:
        read_dataset(tmp_path)
    assert str(error.value).splitlines()[1:] == [str(path) for path in split_paths.values()]


def test_image_directory_of_a_split_finds_its_labels(tmp_path):
    split_directory = write_split(tmp_path, "roboflow-yolo", "valid")
    assert [image.name for image in read_dataset(split_directory / "images").photos] == ["valid0.jpg"]


def test_unlabelled_test_directory_does_not_take_the_labels_of_its_parent(tmp_path):
    write_images(tmp_path, "test/a.jpg")
    write_file(tmp_path / "labels.json", create_coco())
    with pytest.raises(BalgapError, match="no labels in a known format"):
        read_dataset(tmp_path / "test")


def test_splits_that_only_the_yolo_config_names_are_not_merged(tmp_path):
    write_split(tmp_path, "ultralytics", "day")
    night_directory = write_split(tmp_path, "ultralytics", "night")
    config = write_file(tmp_path / "data.yaml", "train: images/day\nval: images/night\nnames: [cup]")
    assert [image.name for image in read_dataset(night_directory).photos] == ["night0.jpg"]
    with pytest.raises(BalgapError, match="several splits"):
        read_dataset(config)


def test_label_file_of_one_image_does_not_make_the_others_negatives(tmp_path):
    write_split(tmp_path, "voc", "train")
    write_split(tmp_path, "voc", "val")
    with pytest.raises(BalgapError, match="labels only one image"):
        read_dataset(tmp_path / "Annotations" / "val0.xml")
