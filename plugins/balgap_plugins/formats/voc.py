"""Pascal VOC XML. Its box coordinates are inclusive and start at 1."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from balgap import Box, Export, ImageIndex, LabelledPhoto, LabelledSet, Options
from balgap_plugins.formats.label_files import (
    filter_by_content,
    find_negative_images,
    parse_flag,
    parse_image_size,
    report_parse_errors,
)
from balgap_plugins.formats.shapes import rotate_box

COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")


@dataclass
class VocFormat:
    """Reads one XML file per image, and writes `Annotations/` beside `JPEGImages/`."""

    options: Options

    def recognises(self, directory: Path, files: Sequence[Path]) -> bool:
        return any(_find_label_files(files))

    def read(self, directory: Path, files: Sequence[Path]) -> LabelledSet:
        image_index = ImageIndex(files)
        label_files = list(_find_label_files(files))
        images = [_read_label_file(path, image_index) for path in label_files]
        return LabelledSet([*images, *find_negative_images(images)], label_files=label_files)

    def write(self, photos: Iterable[Export], classes: Sequence[str], directory: Path) -> None:
        """Write the images, and an XML file for each with its boxes in 1-based inclusive pixels."""
        (directory / "Annotations").mkdir(parents=True)
        for image in photos:
            image_path = image.save(directory / "JPEGImages")
            root = _create_element("annotation", filename=image_path.name)
            root.append(_create_element("size", width=image.size[0], height=image.size[1], depth=3))
            for box, label in zip(image.labels.boxes.tolist(), image.labels.classes, strict=True):
                left, top, right, bottom = map(round, box)
                object_element = _create_element("object", name=classes[label], difficult=0)
                object_element.append(_create_element("bndbox", xmin=left + 1, ymin=top + 1, xmax=right, ymax=bottom))
                root.append(object_element)
            ElementTree.indent(root)
            ElementTree.ElementTree(root).write(directory / "Annotations" / f"{image_path.stem}.xml", "utf-8")


def _find_label_files(files: Sequence[Path]) -> Iterator[Path]:
    return filter_by_content(files, ".xml", r"<annotation[\s/>]")


def _read_label_file(path: Path, image_index: ImageIndex) -> LabelledPhoto:
    with report_parse_errors(path):
        root = ElementTree.parse(path).getroot()
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"the root element is <{root.tag}>; expected <annotation>")
        size = parse_image_size(root.findtext("{*}size/{*}width"), root.findtext("{*}size/{*}height"))
        boxes = tuple(map(_parse_object, root.findall("{*}object")))
        return LabelledPhoto(image_index.find_by_label_file(path), boxes, size=size)


def _parse_object(element: Element) -> Box:
    left, top, right, bottom = (float(_get_required_text(element, "bndbox", tag)) for tag in COORDINATE_TAGS)
    degrees = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    corners = rotate_box((min(left, right) - 1, min(top, bottom) - 1, max(left, right), max(top, bottom)), degrees)
    return Box(_get_required_text(element, "name"), corners, difficult=parse_flag(element.findtext("{*}difficult")))


def _get_required_text(element: Element, *tags: str) -> str:
    """Return the text of the descendant at the path `tags`. Raises `KeyError` if it is absent or blank."""
    text = (element.findtext("/".join(f"{{*}}{tag}" for tag in tags)) or "").strip()
    if not text:
        raise KeyError("/".join(tags))
    return text


def _create_element(tag: str, **children: object) -> Element:
    """Return the element `tag` with a text child for each keyword argument."""
    element = Element(tag)
    for child_tag, value in children.items():
        ElementTree.SubElement(element, child_tag).text = str(value)
    return element
