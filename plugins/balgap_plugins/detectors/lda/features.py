"""The LDA detector's feature extractors: HOG, and principal components of DINOv2."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from balgap import Boxes, Image, resize, scale
from balgap_plugins.backbones import Dinov2Options, dinov2
from balgap_plugins.detectors.lda import hog

type GridShape = tuple[int, int]
"""Rows and columns of cells."""

MIN_LEVEL_CELLS = 6
"""Cells on the short side of the coarsest pyramid level."""
MAX_ENCODER_SIZE = 672


def compute_level_shapes(image: Image, long_side: int, levels_per_octave: int) -> list[GridShape]:
    """Return the shape of each pyramid level, from the finest, which spans `long_side` pixels, to the coarsest."""
    finest = np.array(image.shape[:2]) * long_side / max(image.shape[:2]) / hog.CELL_SIZE
    level_count = 1 + max(0, int(levels_per_octave * np.log2(finest.min() / MIN_LEVEL_CELLS)))
    shapes = [np.maximum(finest * 2 ** (-level / levels_per_octave), 1).round() for level in range(level_count)]
    return [(int(rows), int(columns)) for rows, columns in shapes]


class HogFeatures(nn.Module):
    """HOG, computed anew for each pyramid level."""

    channels = hog.CHANNELS

    def fit_projection(self, images: Sequence[Image]) -> None:
        """Do nothing: HOG has no parameters."""

    def compute_pyramid(self, image: Image, shapes: Sequence[GridShape]) -> list[Tensor]:
        """Return a channels x rows x columns feature map of the whole image for each of `shapes`."""
        levels = (resize(image, hog.CELL_SIZE * columns, hog.CELL_SIZE * rows) for rows, columns in shapes)
        return [hog.compute_hog(torch.from_numpy(level)[None])[0] for level in levels]

    def extract_windows(self, image: Image, boxes: Boxes, shapes: Sequence[GridShape]) -> list[Tensor]:
        """Return each box's features, warped to its shape. Crops have a one-cell margin for block normalization."""
        windows = []
        for (left, top, right, bottom), (rows, columns) in zip(boxes.tolist(), shapes, strict=True):
            crop_size = (round((right - left) * (1 + 2 / columns)), round((bottom - top) * (1 + 2 / rows)))
            centre = ((left + right - 1) / 2, (top + bottom - 1) / 2)
            crop = cv2.getRectSubPix(image, np.maximum(crop_size, 1), centre)
            (features,) = self.compute_pyramid(crop, [(rows + 2, columns + 2)])
            windows.append(features[:, 1:-1, 1:-1])
        return windows


class Dinov2Features(nn.Module):
    """The principal components of DINOv2's features. One feature map per image is resampled to every level."""

    channels = 48

    def __init__(self) -> None:
        super().__init__()
        self.encoder = dinov2.Dinov2Encoder(Dinov2Options(sides=(MAX_ENCODER_SIZE,)))
        self.projection = nn.Buffer(torch.zeros(dinov2.FEATURE_CHANNELS, self.channels))

    def fit_projection(self, images: Sequence[Image]) -> None:
        """Load the encoder's weights, and fit a whitening PCA to the patch features of `images`."""
        self.encoder.initialise()
        patches = torch.cat([self._encode_image(image).flatten(0, 1) for image in images])
        eigenvalues, eigenvectors = torch.linalg.eigh(patches.mT.cov())
        # 0.1 is about the standard deviation of HOG, for which the covariance's ridge is chosen.
        self.projection.copy_(0.1 * eigenvectors[:, -self.channels :] / eigenvalues[-self.channels :].sqrt())

    def compute_pyramid(self, image: Image, shapes: Sequence[GridShape]) -> list[Tensor]:
        """Return a channels x rows x columns feature map of the whole image for each of `shapes`."""
        long_side = min(MAX_ENCODER_SIZE, hog.CELL_SIZE * max(shapes[0]))
        features = self._compute_feature_map(scale(image, long_side / max(image.shape[:2])))
        return [functional.interpolate(features, shape, mode="bilinear", antialias=True)[0] for shape in shapes]

    def extract_windows(self, image: Image, boxes: Boxes, shapes: Sequence[GridShape]) -> list[Tensor]:
        """Return each box's features, pooled to its shape by RoIAlign."""
        features = self._compute_feature_map(scale(image, min(1, MAX_ENCODER_SIZE / max(image.shape[:2]))))
        cells_per_pixel = np.divide(features.shape[:1:-1], image.shape[1::-1])
        cell_boxes = torch.tensor(boxes * np.tile(cells_per_pixel, 2)).float()
        return [
            roi_align(features, [box[None]], shape, aligned=True)[0]
            for box, shape in zip(cell_boxes, shapes, strict=True)
        ]

    def _encode_image(self, image: Image) -> Tensor:
        """Return the encoder's rows x columns x channels features, after resizing to whole patches."""
        width, height = (dinov2.PATCH_SIZE * max(1, round(size / dinov2.PATCH_SIZE)) for size in image.shape[1::-1])
        pixels = torch.tensor(resize(image, width, height), device=self.projection.device).permute(2, 0, 1)
        return self.encoder.scenes(pixels[None])[0].float()

    def _compute_feature_map(self, image: Image) -> Tensor:
        """Return the projected features as 1 x channels x rows x columns, on the CPU."""
        return (self._encode_image(image) @ self.projection).permute(2, 0, 1)[None].cpu()
