"""Conformance checks of format plugins."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from balgap.contracts import Format, WritableFormat, build_plugin
from balgap.imaging.discovery import list_files
from balgap.imaging.export import Export
from balgap.imaging.io import write_image
from balgap.structures import LabelledSet
from balgap.testing.assertions import require, require_pure
from balgap.testing.fixtures import SCENE_SIZE, Fixtures
from balgap_registry.capabilities import Capability
from balgap_registry.plugin_registry import ConfiguredPlugin

CLASS_NAMES = ("red block", "blåbær, 青")
UNRELATED_FILES = {"notes.txt": "Photos of Monday", "other.json": '{"a": 1}', "prices.csv": "a,b\n1,2"}


def check_format(plugin: ConfiguredPlugin, fixtures: Fixtures) -> Iterator[str]:
    """Yield each rule for formats once it has held."""
    unlabelled_directory = fixtures.create_directory()
    write_image(unlabelled_directory / "photo.jpg", fixtures.scenes[0].image)
    for name, text in UNRELATED_FILES.items():
        (unlabelled_directory / name).write_text(text)
    require(
        not build_plugin(plugin, Format).recognises(unlabelled_directory, list_files(unlabelled_directory)),
        "recognises returned True for a directory without labels, and would shadow other formats. Check the content.",
    )
    yield "it does not claim a directory without labels"
    if Capability.WRITE in plugin.provides:
        yield from _check_round_trip(build_plugin(plugin, WritableFormat[Export]), fixtures)


def _check_round_trip(label_format: WritableFormat[Export], fixtures: Fixtures) -> Iterator[str]:
    """Require that `write` is pure and that `read` returns its boxes. Yields each rule that holds."""
    directories: list[Path] = []

    def write_dataset(exports: list[Export]) -> dict[str, bytes]:
        directory = fixtures.create_directory() / "labels"
        directories.append(directory)
        label_format.write(iter(exports), CLASS_NAMES, directory)
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in list_files(directory)}

    size = (SCENE_SIZE, SCENE_SIZE)
    exports = [
        Export(f"photo {scene.group}", scene.image, size, scene.labels, scene.instances) for scene in fixtures.scenes
    ]
    require_pure("write", write_dataset, exports)
    yield "inputs stay unchanged, and the same labels give the same files"

    files = list_files(directories[0])
    require(label_format.recognises(directories[0], files), "recognises returned False for the output of write.")
    dataset = label_format.read(directories[0], files)
    require(isinstance(dataset, LabelledSet), f"read must return a balgap.LabelledSet, not {type(dataset).__name__}.")
    images = sorted(dataset.photos, key=lambda image: image.path)
    has_every_image = len(images) == len(exports) and all(image.path in files for image in images)
    require(has_every_image, "read must return each image once, with its path.")
    for image, scene in zip(images, fixtures.scenes, strict=True):
        require(
            tuple(box.name for box in image.boxes) == CLASS_NAMES, "read returned other class names than write got."
        )
        require(
            np.allclose([box.xyxy for box in image.boxes], scene.labels.boxes, atol=0.51),
            "read returned other boxes than write got. A Box is left, top, right and bottom in pixels.",
        )
    yield "what it writes reads back to the same boxes"
