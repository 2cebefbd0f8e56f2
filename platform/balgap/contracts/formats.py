"""Protocols of the plugins that read and write labelled datasets."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from balgap.structures import LabelledSet, Labels


class ExportedImage(Protocol):
    """A labelled image that a format writes. `balgap.Export` implements it."""

    @property
    def stem(self) -> str: ...
    @property
    def size(self) -> tuple[int, int]: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def instances(self) -> NDArray[np.uint8] | None: ...
    def save(self, directory: Path, /) -> Path: ...


class Format(Protocol):
    """Reads one annotation format."""

    def recognises(self, directory: Path, files: Sequence[Path], /) -> bool:
        """Return whether `files`, which are all the files under `directory`, hold labels in this format."""

    def read(self, directory: Path, files: Sequence[Path], /) -> LabelledSet:
        """Return the labelled images among `files`, with boxes in the upright images' pixels."""


class WritableFormat[E: ExportedImage](Format, Protocol):
    """A format that provides "write". `E` is `balgap.Export`."""

    def write(self, images: Iterable[E], classes: Sequence[str], directory: Path, /) -> None:
        """Write the images and their labels under `directory`, which may not exist yet."""
