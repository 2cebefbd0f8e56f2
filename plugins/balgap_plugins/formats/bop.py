"""Scenes of the BOP benchmark. Object 5 is the class `obj_000005`, as its mesh is named."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from balgap import BalgapError, Box, ImageIndex, LabelledPhoto, LabelledSet
from balgap_plugins.formats import BopOptions
from balgap_plugins.formats.label_files import read_json, report_parse_errors

MIN_VISIBLE_FRACTION = 0.1
"""BOP's own evaluation ignores an object that is less visible than this."""
BOX_KEYS = {"visible": "bbox_visib", "amodal": "bbox_obj"}
_GROUND_TRUTH_FILE = re.compile(r"scene_gt(?!_info|_coco)(?P<camera_suffix>_.+)?\.json")


@dataclass
class BopFormat:
    """Reads `scene_gt.json`, or `scene_gt_<camera>.json` for each camera, with its `scene_gt_info` file."""

    options: BopOptions

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return any(_GROUND_TRUTH_FILE.fullmatch(path.name) for path in files)

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        """Read every scene's `scene_gt` files, with visible or amodal boxes according to `options.boxes`."""
        image_index = ImageIndex(files)
        images: list[LabelledPhoto] = []
        for path in files:
            if match := _GROUND_TRUTH_FILE.fullmatch(path.name):
                images += _read_scene(path, match["camera_suffix"] or "", BOX_KEYS[self.options.boxes], image_index)
        note = f"BOP labels were read as {self.options.boxes} boxes (format.bop.boxes)."
        if self.options.boxes == "visible":
            note += " BOP's own evaluation defaults to amodal boxes: --set format.bop.boxes=amodal."
        scene_files = [path for path in files if path.name.startswith("scene_")]
        class_ids = {box.name: int(box.name.removeprefix("obj_")) for image in images for box in image.boxes}
        return LabelledSet(images, class_ids, label_files=scene_files, notes=[note])


def _read_scene(path: Path, camera_suffix: str, box_key: str, image_index: ImageIndex) -> Iterator[LabelledPhoto]:
    """Yield each frame of the `scene_gt` file `path`, with the boxes under `box_key` in its `scene_gt_info`."""
    image_directory = _find_image_directory(path, camera_suffix)
    info_path = path.with_name(f"scene_gt_info{camera_suffix}.json")
    objects_by_frame, info_by_frame = read_json(path), read_json(info_path)
    with report_parse_errors(path):
        object_ids = {frame: [int(entry["obj_id"]) for entry in objects] for frame, objects in objects_by_frame.items()}
    with report_parse_errors(info_path):
        for frame, frame_object_ids in object_ids.items():
            pairs = zip(frame_object_ids, info_by_frame[frame], strict=True)
            boxes = [_parse_box(object_id, info, box_key) for object_id, info in pairs]
            image_path = image_index.find_by_name(f"{image_directory}/{int(frame):06}", path)
            yield LabelledPhoto(image_path, tuple(box for box in boxes if box is not None))


def _find_image_directory(path: Path, camera_suffix: str) -> str:
    """Return the name of a camera's directory of colour images, or else of gray ones."""
    names = [f"rgb{camera_suffix}", f"gray{camera_suffix}"]
    names += [camera_suffix[1:]] if camera_suffix.startswith(("_rgb", "_gray")) else []
    for name in names:
        if (path.parent / name).is_dir():
            return name
    raise BalgapError(f"{path} has no image directory beside it. Expected one of: {', '.join(names)}.")


def _parse_box(object_id: int, info: Mapping[str, Any], box_key: str) -> Box | None:
    """Return None for an object that is out of view, whose box BOP gives as -1."""
    left, top, width, height = map(float, info[box_key])
    if width < 0:
        return None
    is_ignored = info.get("visib_fract", 1) < MIN_VISIBLE_FRACTION
    return Box(f"obj_{object_id:06}", (left, top, left + width, top + height), crowd=is_ignored)
