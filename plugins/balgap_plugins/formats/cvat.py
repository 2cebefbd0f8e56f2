"""CVAT's own XML: "CVAT for images 1.1" and "CVAT for video 1.1"."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from balgap import Box, ImageIndex, LabelledPhoto, LabelledSet, Options, image_size
from balgap_plugins.formats.label_files import (
    describe_skipped_shapes,
    filter_by_content,
    find_negative_images,
    parse_class_name,
    parse_flag,
    parse_image_size,
    report_parse_errors,
)
from balgap_plugins.formats.shapes import (
    Shape,
    check_mask_size,
    create_ellipse,
    create_mask,
    create_polygon,
    merge_shapes,
    rotate_box,
)

SHAPES_WITH_AREA = ("box", "polygon", "ellipse", "mask")


@dataclass
class CvatFormat:
    """Reads boxes, polygons, ellipses and masks, of images or of the tracks of a video's exported frames."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return any(_find_label_files(files))

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        image_index = ImageIndex(files)
        label_files = list(_find_label_files(files))
        skipped_shapes: Counter[str] = Counter()
        images: list[LabelledPhoto] = []
        for path in label_files:
            with report_parse_errors(path):
                root = ElementTree.parse(path).getroot()
                images += [_read_image(element, path, image_index, skipped_shapes) for element in root.findall("image")]
                images += _read_tracks(root, path, image_index, skipped_shapes)
        return LabelledSet(images, label_files=label_files, notes=describe_skipped_shapes(skipped_shapes))


def _find_label_files(files: Sequence[Path]) -> Iterator[Path]:
    return filter_by_content(files, ".xml", r"<annotations[\s>]", r"<(image|track)\s")


def _read_image(element: Element, path: Path, image_index: ImageIndex, skipped_shapes: Counter[str]) -> LabelledPhoto:
    name, subset = element.attrib["name"], element.get("subset")
    # A project's export has a directory for each subset, which the name leaves out.
    if subset and (path.parent / "images" / subset).is_dir():
        name = f"images/{subset}/{name}"
    image_path = image_index.find_by_name(name, path)
    boxes = _parse_objects(element, image_path, skipped_shapes)
    return LabelledPhoto(image_path, boxes, size=parse_image_size(element.get("width"), element.get("height")))


def _read_tracks(
    root: Element, path: Path, image_index: ImageIndex, skipped_shapes: Counter[str]
) -> list[LabelledPhoto]:
    """Return every exported frame. CVAT writes a track's interpolated shape on each frame that it spans."""
    elements_by_frame: defaultdict[int, list[Element]] = defaultdict(list)
    for track in root.findall("track"):
        for element in track:
            if not parse_flag(element.get("outside")):
                element.set("label", track.attrib["label"])
                elements_by_frame[int(element.attrib["frame"])].append(element)
    frames = []
    for frame_index, elements in sorted(elements_by_frame.items()):
        image_path = image_index.find_by_name(f"images/frame_{frame_index:06}", path)
        frames.append(LabelledPhoto(image_path, _parse_objects(elements, image_path, skipped_shapes)))
    return [*frames, *find_negative_images(frames)]


def _parse_objects(elements: Iterable[Element], image_path: Path, skipped_shapes: Counter[str]) -> tuple[Box, ...]:
    """Convert one image's shapes to objects. Grouped shapes of one class are one object, unless several are boxes."""
    groups: defaultdict[tuple[str, int | str], list[Element]] = defaultdict(list)
    for index, element in enumerate(elements):
        if element.tag not in SHAPES_WITH_AREA:
            skipped_shapes[element.tag] += 1
            continue
        group_id = element.get("group_id", "0")
        groups[parse_class_name(element.attrib["label"]), index if group_id == "0" else group_id].append(element)
    boxes = []
    for (class_name, _), group in groups.items():
        has_several_boxes = sum(element.tag == "box" for element in group) > 1
        for parts in [[element] for element in group] if has_several_boxes else [group]:
            box = merge_shapes(class_name, [_parse_shape(element, image_path) for element in parts])
            is_crowd, is_difficult = (_get_flag(parts[0], name) for name in ("is_crowd", "difficult"))
            boxes.append(replace(box, crowd=is_crowd, difficult=is_difficult))
    return tuple(boxes)


def _get_flag(element: Element, attribute_name: str) -> bool:
    return parse_flag(element.findtext(f"attribute[@name='{attribute_name}']"))


def _parse_shape(element: Element, image_path: Path) -> Shape:
    def get_numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation") or 0)
    match element.tag:
        case "box":
            left, top, right, bottom = get_numbers("xtl", "ytl", "xbr", "ybr")
            return Shape(rotate_box((left, top, right, bottom), degrees))
        case "polygon":
            return create_polygon([point.split(",") for point in element.attrib["points"].split(";")])
        case "ellipse":
            return create_ellipse(get_numbers("cx", "cy"), get_numbers("rx", "ry"), degrees)
        case _:
            column, row, width, height = map(round, get_numbers("left", "top", "width", "height"))
            return create_mask(_decode_mask(element.attrib["rle"], width, height), column, row, image_size(image_path))


def _decode_mask(rle: str, width: int, height: int) -> NDArray[np.bool_]:
    """Decode run lengths that alternate between background and object, row by row."""
    check_mask_size(width, height)
    counts = [int(count) for count in rle.split(",")]
    if sum(counts) != width * height:
        raise ValueError(f"the run lengths of a {width}x{height} mask add up to {sum(counts)}")
    is_object = np.arange(len(counts)) % 2 == 1
    return np.repeat(is_object, counts).reshape(height, width)
