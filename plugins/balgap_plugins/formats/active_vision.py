"""Scenes of the Active Vision dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from balgap import Box, ImageIndex, LabelledPhoto, LabelledSet, Options
from balgap_plugins.formats.label_files import filter_by_content, read_json, report_parse_errors

CLASS_MAP_FILE = "instance_id_map.txt"


@dataclass
class ActiveVisionFormat:
    """Reads the class map at the root and each scene's `annotations.json`."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return directory / CLASS_MAP_FILE in files

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        class_map = directory / CLASS_MAP_FILE
        with report_parse_errors(class_map):
            rows = [line.split() for line in class_map.read_text("utf-8-sig").splitlines() if line.strip()]
            class_names = {int(class_id): name for name, class_id in rows}
        image_index = ImageIndex(files)
        candidates = [path for path in files if path.name == "annotations.json"]
        scene_files = list(filter_by_content(candidates, ".json", '"bounding_boxes"'))
        images = [image for path in scene_files for image in _read_scene(path, class_names, image_index)]
        class_ids = {name: class_id for class_id, name in class_names.items()}
        return LabelledSet(images, class_ids, label_files=[class_map, *scene_files])


def _read_scene(path: Path, class_names: Mapping[int, str], image_index: ImageIndex) -> Iterator[LabelledPhoto]:
    frames = read_json(path)
    with report_parse_errors(path):
        for file_name, frame in frames.items():
            boxes = tuple(Box(class_names[int(row[4])], tuple(row[:4])) for row in frame["bounding_boxes"])
            yield LabelledPhoto(image_index.find_by_name(f"jpg_rgb/{file_name}", path), boxes)
